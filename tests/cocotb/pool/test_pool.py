import shutil
from pathlib import Path

import pytest

from nearmem.hdl.fpga.export.bundle import export_c
from nearmem.hdl.lib.design import block_design
from nearmem.host_driver.tools import ZIG, run_tool
from tests.cocotb.runner import run_testbench
from tests.hdl.pool import jobs

WITH_EXTRAS = [
    "adagrad",
    "adagrad_writes_nothing_after_a_fault",
    "a_state_comes_long_after_its_row",
    "a_read_fails_in_a_deferring_update",
    "a_write_back_fails",
    "a_reset_loses_deferred_rows_for_good",
    "a_driver_is_killed_within_a_packet",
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


@pytest.mark.parametrize("machine", ["COMPLETE", pytest.param("WIDE", marks=pytest.mark.full)])
def test_the_optional_parts_from_a_random_power_up(machine):
    run(machine, ["every_lookup", *WITH_EXTRAS], power_up_seed=1)


def test_the_c_driver_takes_over_a_cache_with_deferred_rows(tmp_path):
    design, caller = block_design("pool", jobs.COMPLETE), Path(__file__).parents[1] / "drivers"
    for name, text in export_c(design).items():
        (tmp_path / name).write_text(text)
    options = "-shared -fPIC -I . -o program.so nearmem_pool_driver.c"
    compiler = ["cc"] if shutil.which("cc") else [*ZIG, "cc"]
    run_tool([*compiler, *options.split(), caller / "pool.c"], tmp_path)
    case, env = "the_driver_takes_over_deferred_rows", {"C_PROGRAM": str(tmp_path / "program.so")}
    run_testbench(design, "tests.cocotb.drivers.pool", [case], env=env, power_up_seed=1)


@pytest.mark.full
def test_the_first_command_empties_all_of_a_larger_cache():
    """This case runs alone, as any other would have emptied the cache before it."""
    run("WIDE", ["a_reset_loses_deferred_rows_for_good"], power_up_seed=1)
