"""Each export's C driver, against its exported Verilog, from a random power-up."""

import shutil
from pathlib import Path

import pytest

from nearmem.hdl.fpga.export.bundle import export_c
from nearmem.hdl.lib.design import BLOCKS, block_design
from nearmem.host_driver.tools import ZIG, run_tool
from nearmem.models.machine import load_machine
from tests.cocotb.drivers.dpu import TASKLETS
from tests.cocotb.runner import run_testbench

HERE = Path(__file__).parent


@pytest.mark.parametrize("block", BLOCKS)
def test_the_c_driver_runs_a_job(cli, tmp_path, block):
    design = block_design(block, load_machine("fpga"))
    for name, text in export_c(design).items():
        (tmp_path / name).write_text(text)
    if block == "dpu":
        options = "--machine", "fpga", "--tasklets", TASKLETS, "--image", tmp_path
        assert cli("kernel", HERE.parent / "dpu" / "kernel.c", *options).status == 0
    compiler = ["cc"] if shutil.which("cc") else [*ZIG, "cc"]
    sources = HERE / f"{block}.c", f"nearmem_{block}_driver.c"
    options = "-std=c99 -O2 -Wall -Werror -shared -fPIC -I . -o program.so"
    run_tool([*compiler, *options.split(), *sources], tmp_path)
    env = {"C_PROGRAM": str(tmp_path / "program.so")}
    run_testbench(design, f"tests.cocotb.drivers.{block}", env=env, power_up_seed=1)
