"""The ledger's arithmetic, by hand."""

import pytest

from nearmem.models.machine import load_machine
from nearmem.models.machine.energy import EnergyConfig
from nearmem.sims.system.events import Event, Part
from nearmem.sims.system.ledger import Ledger
from tests import recnmp


def test_a_second_of_ddr4():
    ledger = Ledger(machine := recnmp(), ranks=2)
    ledger.add(Event.ACTIVATE, 1e6)
    ledger.add(Event.HOST_READ_BYTE, 1e9)
    ledger.add(Event.HOST_WRITTEN_BYTE, 2e9)
    assert ledger.energy_parts_j(1e12) == pytest.approx(
        {
            "channel": 24e-3 * machine.energy.channel_pj_per_bit,
            "dram_activate": 3.45e-3,
            "dram_read": 8 * 5.73e-3,
            "dram_write": 16 * 4.98e-3,
            "dram_standby": 0.826,
            "dram_refresh": 2 * 693e-9 / 7.8e-6,
        }
    )
    busy_ps = {Part.CHANNELS: 3e12 / 19.2, Part.RANKS: 1.5e12 / 19.2, Part.ACTIVATES: 13e6 / 4.8e-3}
    assert ledger.busy_ps() == pytest.approx(busy_ps)
    assert ledger.bottleneck(2e11) == "the memory channels, 78% busy"
    assert ledger.bottleneck(2e11, {"a latency": 1.9e11}) == "a latency"


def test_the_busiest_member_sets_a_parts_time():
    ledger = Ledger(recnmp({"dram.channels": 2}), ranks=4)
    for unit in (0, 2):
        ledger.add(Event.RESULT_BYTE, 19_200, unit)
    ledger.add(Event.HOST_READ_BYTE, 19_200)
    assert ledger.busy_ps()[Part.CHANNELS] == pytest.approx(2.5e6)
    assert ledger.bottleneck(2.5e6).endswith("the busiest has 1.7× the mean load")


def test_a_device_is_idle_while_it_does_not_compute():
    ledger = Ledger(recnmp(), devices=2)
    ledger.add(Event.COMPUTE_PS, 2e12)
    assert ledger.energy_parts_j(3e12) == pytest.approx({"gpu_compute": 700, "gpu_idle": 100})


@pytest.mark.parametrize("key", [key for key in EnergyConfig.model_fields if "dpu" not in key])
def test_each_constant_moves_one_part(key):
    def parts_j(machine):
        ledger = Ledger(machine, ranks=1, units=1, devices=1)
        ledger.counts.update({(event, None): 1 for event in Event})
        return ledger.energy_parts_j(1e6)

    cxl = load_machine("cxl")
    doubled = load_machine(cxl, {f"energy.{key}": 2 * getattr(cxl.energy, key)})
    before, after = parts_j(cxl), parts_j(doubled)
    (moved,) = (name for name in before if after[name] != before[name])
    assert moved[:3] == key[:3]
    assert before[moved] < after[moved] <= 2.000001 * before[moved]
