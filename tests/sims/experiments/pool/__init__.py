import nearmem
from tests import recnmp


def compare_pooling(trace, machine=None, **options):
    """On the preset recnmp, unless `machine` names another."""
    return nearmem.compare_pooling(trace, machine=recnmp(machine), **options)
