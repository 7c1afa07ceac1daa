import pytest

from nearmem.models import energy
from nearmem.models.machine import load_machine
from nearmem.models.machine.energy import EnergyConfig

DEFAULT = load_machine("recnmp")


def test_a_second_of_ddr4_by_hand():
    counts = {"activates": 1e6, "read_bytes": 1e9, "written_bytes": 2e9}
    assert energy.dram(DEFAULT, ranks=2, time_s=1, **counts) == pytest.approx(
        {
            "dram_activate": 3.45e-3,
            "dram_read": 8 * 5.73e-3,
            "dram_write": 16 * 4.98e-3,
            "dram_standby": 0.826,
            "dram_refresh": 2 * 693e-9 / 7.8e-6,
        }
    )


def test_a_busy_dpu_draws_what_upmem_says():
    work = {"instructions": 350e6, "bank_bytes": 700e6, "link_bytes": 0}
    parts = energy.dpus(DEFAULT, dpus=1, time_s=1, **work)
    assert sum(parts.values()) == pytest.approx(1.2 / 8, rel=0.01)


def test_bytes_from_an_expander_cross_its_link_too():
    assert energy.channel(load_machine("server"), 1e9) == pytest.approx({"channel": 0.148})
    assert energy.channel(load_machine("cxl"), 1e9)["cxl"] == pytest.approx(0.0352)


def everything(machine):
    moved = {"read_bytes": 640, "written_bytes": 640}
    return energy.combined(
        energy.plain_memory(machine, ranks=1, time_s=1, row_bytes=128, **moved),
        energy.pooling_units(machine, units=1, time_s=1, adds=1, multiplies=1, cache_bursts=1),
        energy.host(machine, thread_s=1, cache_bytes=1),
        energy.pcie(machine, 1),
        energy.gpus(machine, devices=2, time_s=3, busy_s=1),
        energy.dpus(machine, dpus=1, time_s=1, instructions=1, bank_bytes=1, link_bytes=1),
    )


@pytest.mark.parametrize("key", EnergyConfig.model_fields)
def test_each_constant_moves_one_part(key):
    cxl = load_machine("cxl")
    doubled = load_machine(cxl, {f"energy.{key}": 2 * getattr(cxl.energy, key)})
    before, after = everything(cxl), everything(doubled)
    (moved,) = (name for name in before if after[name] != before[name])
    assert moved[:3] == key[:3]
    assert before[moved] < after[moved] <= 2.000001 * before[moved]


def test_parts_add_up_by_name_and_empty_ones_go():
    assert energy.combined({"a": 1, "b": 0}, {"a": 2, "c": 4}) == {"a": 3, "c": 4}
    assert everything(DEFAULT)["gpu_idle"] == 2 * 2 * 25
