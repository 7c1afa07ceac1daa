import pytest

from nearmem.hdl.lib.design import block_design
from nearmem.models.machine import load_machine
from tests.cocotb.runner import run_testbench
from tests.sizes import in_full

DEPEND_ON_THE_WIDTH = [
    "lengths_alignments_and_page_edges/stall=0.4",
    "gather_and_scatter",
    "an_aligned_page_is_one_request_and_an_unaligned_one_is_split",
]


def run(module, preset, settings=(), testcase=None, thinning=1, **options):
    machine = load_machine(preset, settings)
    env = {"TAGS": str(machine.dma.tags), "THINNING": str(thinning)}
    design = block_design("dma", machine)
    run_testbench(design, f"tests.cocotb.dma.{module}", testcase, env, **options)


@pytest.mark.parametrize(
    ("preset", "thinning", "cases"),
    [("fpga", 24, None), ("default", 72, DEPEND_ON_THE_WIDTH), in_full("default", 24, None)],
    ids=["fpga", "default", "default in full"],
)
def test_transfers(preset, thinning, cases):
    run("transfers", preset, testcase=cases, thinning=thinning)


def test_faults():
    run("faults", "fpga")


def test_restarts():
    run("restarts", "fpga", power_up_seed=1)


def test_32_tags_at_run_time():
    run("tags", "fpga", ["dma.tags=64"])


def test_systems_of_others_from_a_random_power_up():
    run("systems", "fpga", power_up_seed=1)
