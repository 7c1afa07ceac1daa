import pytest

from nearmem.hdl.lib.design import block_design
from tests.cocotb.runner import run_testbench
from tests.hdl.pool import jobs

WITH_EXTRAS = [
    "adagrad",
    "adagrad_writes_nothing_after_a_fault",
    "a_random_mix_with_faults",
    "a_serial_memory_that_prefers_reads",
    "a_serial_memory_that_prefers_writes",
]


def run(machine, cases, **options):
    design, env = block_design("pool", getattr(jobs, machine)), {"NEARMEM_TEST_MACHINE": machine}
    run_testbench(design, "tests.cocotb.pool.jobs", cases, env=env, **options)


@pytest.mark.parametrize(
    ("machine", "cases"),
    [
        ("SMALL", None),
        ("DEFAULT", ["every_lookup", "updates", "bus_errors"]),
        pytest.param("DEFAULT", None, marks=pytest.mark.full),
    ],
    ids=["fpga", "default", "default in full"],
)
def test_pooling_unit(machine, cases):
    run(machine, cases)


def test_the_cache_and_adagrad_from_a_random_power_up():
    run("COMPLETE", ["every_lookup", *WITH_EXTRAS], power_up_seed=1)
