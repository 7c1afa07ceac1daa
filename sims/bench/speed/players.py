"""Plays a tape under each simulator that cannot run a whole workload in reasonable time.

Each returns the cycles that it timed and their wall time, and checks the block's outputs against
the tape. None pays for a DRAM or link model, nor for its start-up.
"""

import ctypes
import importlib.util
import json
import shutil
import time
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

from amaranth.hdl import Module
from amaranth.sim import Simulator, SimulatorContext

from nearmem.hdl.lib.design import Design
from nearmem.hdl.lib.netlist import port_pins, to_rtlil, to_verilog
from nearmem.models.errors import MismatchError, ToolError
from nearmem.sims.bench.speed.tape import Cycle, require_output, split
from nearmem.sims.native.build import pins_of, simulator_library
from nearmem.sims.native.bus import load_library
from nearmem.sims.native.options import NativeOptions

TRIES = 3
"""A short measurement is the best of this many, since other work on the computer only slows it."""


def play_bare(design: Design, world: Path, tape: Path) -> tuple[int, float]:
    """One instance in a loop of its own, under Verilator, or under CXXRTL where that is missing."""
    options = NativeOptions(backend="verilator" if shutil.which("verilator") else "cxxrtl")
    library = load_library(simulator_library(design, world, options))
    recorded = tape.read_bytes()
    lead, _ = split(recorded, pins_of(design), 0)
    cycles, time_s, times_s = ctypes.c_uint64(), ctypes.c_double(), []
    for _ in range(TRIES):
        results = ctypes.byref(cycles), ctypes.byref(time_s)
        if library.nm_play(recorded, lead[-1].end_byte, len(recorded), *results):
            raise MismatchError(f"in the bare loop, {library.nm_message().decode()}")
        times_s.append(time_s.value)
    return cycles.value, min(times_s)


def play_amaranth(design: Design, tape: Path, cycles: int) -> tuple[int, float]:
    pins, m, marks_s = pins_of(design), Module(), []
    m.submodules.core = component = design.component()
    values = [value for _, value in port_pins(component)]
    lead, timed = split(tape.read_bytes(), pins, cycles)

    async def play(context: SimulatorContext, stretch: list[Cycle]) -> None:
        for cycle in stretch:
            for index, value in cycle.inputs.items():
                context.set(values[index], value)
            for index, value in cycle.outputs.items():
                got = context.get(values[index].as_unsigned())
                require_output("Amaranth's simulator", pins[index], got, value)
            await context.tick("sync")
        marks_s.append(time.perf_counter())

    async def bench(context: SimulatorContext) -> None:
        for pin, value in zip(pins, values, strict=True):
            if not pin.is_output:
                context.set(value, 0)
        await play(context, lead)
        await play(context, timed)

    simulator = Simulator(m)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()
    return len(timed), marks_s[1] - marks_s[0]


def has_icarus() -> bool:
    return bool(shutil.which("iverilog") and importlib.util.find_spec("cocotb"))


def play_icarus(design: Design, tape: Path, cycles: int) -> tuple[int, float]:
    """Under cocotb. Works in the tape's folder."""
    from cocotb_tools.runner import get_runner

    folder = tape.parent
    (folder / "top.v").write_text(to_verilog(to_rtlil(design.component(), "top")[0]))
    job = {"tape": tape.name, "cycles": cycles, "pins": [astuple(p) for p in pins_of(design)]}
    (folder / "job.json").write_text(json.dumps(job))
    runner, log = get_runner("icarus"), folder / "icarus.log"
    runner.build(
        sources=[folder / "top.v"],
        hdl_toplevel="top",
        build_dir=folder,
        build_args=["-g2005"],
        timescale=("1ns", "1ps"),
        log_file=log,
    )
    (timing := folder / "timing.json").unlink(missing_ok=True)
    with suppress(SystemExit):  # how the runner may report a failed test
        runner.test(f"{__package__}.under_cocotb", "top", build_dir=folder, log_file=log)
    if not timing.exists():
        kind = MismatchError if MismatchError.__name__ in (text := log.read_text()) else ToolError
        raise kind(f"cocotb failed on the {design.name} block:\n{text[-2000:]}")
    timed, time_s = json.loads(timing.read_text())
    return timed, time_s
