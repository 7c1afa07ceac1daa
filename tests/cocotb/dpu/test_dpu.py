import pytest

from nearmem.hdl.lib.design import block_design
from nearmem.models.machine import Machine, load_machine
from tests.cocotb.runner import run_testbench


def test_dpu():
    run_testbench(block_design("dpu", Machine()), "tests.cocotb.dpu.programs")


def test_admm_over_the_cocotb_bus():
    run_testbench(block_design("dpu", Machine()), "tests.cocotb.dpu.linear")


def test_in_other_systems_from_a_random_power_up():
    run_testbench(block_design("dpu", Machine()), "tests.cocotb.dpu.systems", power_up_seed=1)


@pytest.mark.full
def test_the_preset_upmem_from_a_random_power_up():
    design, env = block_design("dpu", load_machine("upmem")), {"NEARMEM_TEST_MACHINE": "upmem"}
    run_testbench(design, "tests.cocotb.dpu.systems", env=env, power_up_seed=2)
