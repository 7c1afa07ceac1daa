import nearmem
from tests import recnmp


def compare_pooling(trace, machine=None, placement="units", **options):
    """On the preset recnmp, unless `machine` names another, and on the units unless `placement`
    says otherwise."""
    return nearmem.compare_pooling(trace, machine=recnmp(machine), placement=placement, **options)
