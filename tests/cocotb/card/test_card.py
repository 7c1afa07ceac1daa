import pytest

from nearmem.hdl.card.design import card_design
from nearmem.models.machine import load_machine
from tests.cocotb.card.machines import SMALL, run_on_card
from tests.cocotb.runner import run_testbench
from tests.sizes import in_full


def test_rings_and_registers():
    env = {"NEARMEM_TEST_MACHINE": SMALL.model_dump_json()}
    run_testbench(card_design(SMALL), "tests.cocotb.card.rings", env=env, power_up_seed=1)


@pytest.mark.parametrize("module", ["training", "mishaps"])
@pytest.mark.parametrize("length", ["short", in_full("whole")])
def test_behind_the_pcie_core(module, length):
    run_on_card(SMALL, module, env={"LENGTH": length}, power_up_seed=1)


@pytest.mark.full
def test_a_driver_may_be_killed_at_any_write():
    kills = {"KILLS": " ".join(map(str, range(40)))}
    run_on_card(SMALL, "mishaps", ["a_driver_follows_one_that_was_killed"], kills)


@pytest.mark.full
@pytest.mark.parametrize(
    "settings",
    [
        "card.units=4 pool.lanes=8 dma.data_bits=512 pool.reads_in_flight=256 card.ring_kib=16",
        "card.units=3 pool.lanes=2 dma.data_bits=64 pool.cache_kib=0 pool.gradient_kib=0",
        "pool.lanes=16 dma.data_bits=256 card.ring_kib=1",
    ],
)
def test_longer_training_on_other_cards(settings):
    machine = load_machine(SMALL, ["card.address_bits=20", *settings.split()])
    run_on_card(machine, "training", env={"SCALE": "3"}, power_up_seed=2)
