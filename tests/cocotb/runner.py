"""Runs a cocotb testbench on the Verilog that `nearmem export` writes.

`NEARMEM_COCOTB_SIM` names the simulator: icarus, the default, or verilator.
"""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from cocotb_tools.check_results import get_results
from cocotb_tools.runner import get_runner

from nearmem.hdl.fpga.export import bundle, export_verilog
from nearmem.host_driver.cache import cached
from tests.cocotb import power_up

_EXPORT = Path(bundle.__file__).parent
_PROGRAMS = {"icarus": "iverilog", "verilator": "verilator"}
_BUILD_ARGS = {"icarus": [], "verilator": [f"-Wno-{rule}" for rule in bundle.LINT_WAIVERS]}


def run_testbench(design, module, testcase=None, env=None, power_up_seed=None):
    """Fails unless `module` has tests (those named by `testcase`), and all of them pass.

    With a `power_up_seed`, every register and memory word starts with a random value.
    """
    source = exported_verilog(design)
    if power_up_seed is not None:
        source = _randomized(source, power_up_seed)
    run_on_sources([source], source.stem, module, testcase, env)


def run_on_sources(sources, top, module, testcase=None, env=None, build_args=None):
    """`build_args` maps a simulator's name to more options for it."""
    simulator = os.environ.get("NEARMEM_COCOTB_SIM", "icarus")
    if simulator not in _PROGRAMS:
        pytest.fail(f"NEARMEM_COCOTB_SIM={simulator}: expected {' or '.join(_PROGRAMS)}")
    if not shutil.which(_PROGRAMS[simulator]):
        pytest.fail(f"{simulator} is not installed; `make test` installs Icarus")
    runner, more_args = get_runner(simulator), (build_args or {}).get(simulator, [])

    def build(folder):
        options = [*_BUILD_ARGS[simulator], *more_args]
        runner.build(sources=sources, hdl_toplevel=top, build_dir=folder, build_args=options)

    built = cached(f"{top}-{simulator}-cocotb", [*sources, *more_args, Path(__file__)], build)
    with tempfile.TemporaryDirectory() as folder:
        results = runner.test(
            test_module=module,
            hdl_toplevel=top,
            hdl_toplevel_lang="verilog",
            testcase=testcase,
            seed=1,
            extra_env={"COCOTB_LOG_LEVEL": "WARNING", **(env or {})},
            build_dir=built,
            test_dir=folder,
        )
        # The runner can return normally after a failure.
        tests, failures = get_results(results)
    assert tests and not failures, f"{failures} of {tests} cocotb tests failed"


def exported_verilog(design):
    top = f"nearmem_{design.name}"

    def export(folder):
        (folder / f"{top}.v").write_text(export_verilog(design))

    writers = [*sorted(_EXPORT.glob("*.py")), *sorted(_EXPORT.glob("templates/*.v.j2"))]
    inputs = [design.top, design.config.model_dump_json(), *design.sources(), *writers]
    return cached(f"{design.name}-verilog", inputs, export) / f"{top}.v"


def _randomized(source, seed):
    def write(folder):
        (folder / source.name).write_text(power_up.with_random_state(source.read_text(), seed))

    return cached("power-up", [source, str(seed), Path(power_up.__file__)], write) / source.name
