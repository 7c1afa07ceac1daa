"""Runs a block's workload in each way, and sets the rates side by side."""

import importlib
import json
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nearmem.hdl.lib.design import block_design
from nearmem.host_driver import progress
from nearmem.host_driver.tools import cores, run_tool
from nearmem.models.errors import MismatchError
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.sims.bench.speed import WAYS, players, workloads
from nearmem.sims.native.build import backend_for
from nearmem.sims.native.options import BACKENDS, NativeOptions, Tape
from nearmem.sims.report.quantities import scaled
from nearmem.sims.result import Result, Run
from nearmem.sims.setup import Setup, Stopwatch

_BARE_CYCLES = 500_000
_LEAST_SLOW_CYCLES = 200
_WIDE = 4  # times the units, so that each of two cores has full vectors
_PLAYED = ("bare", "amaranth", "icarus")


def bench_speed(
    setup: Setup, blocks: Sequence[str], ways: Sequence[str] = WAYS, scale: float = 1
) -> Result:
    """`scale` multiplies the sizes of the workloads."""
    ways = [way for way in WAYS if way in ways and _is_possible(way)]
    runs, sentences, jobs = [], [], {}
    for block in blocks:
        with TemporaryDirectory() as folder:
            bench = _Bench(block, setup, scale, Path(folder, "tape"))
            runs += (own := bench.run(ways))
        jobs[block] = bench.description
        sentences.append(_sentence(block, own[0]))
    sentences.append(f"`nearmem --help` takes {scaled(_help_s(), 's')}.")
    config = setup.config(blocks=list(blocks), ways=ways, scale=scale, jobs=jobs)
    return Result(command="bench speed", config=config, runs=runs, verdict=" ".join(sentences))


class _Bench:
    def __init__(self, block: str, setup: Setup, scale: float, tape: Path) -> None:
        self._block, self._setup, self._tape = block, setup, tape
        self._workload = workload = workloads.WORKLOADS[block]
        self._size = max(round(scale * workload.size), 1)
        self._slow_cycles = max(round(min(scale, 1) * workload.slow_cycles), _LEAST_SLOW_CYCLES)
        self._design = block_design(block, setup.machine)
        self._backend = backend_for(self._design, NativeOptions(threads=1), workload.units).name
        self.description = workload.description.format(self._size)

    def run(self, ways: Sequence[str]) -> list[Run]:
        """The default backend always runs, and comes first, since the others are set against it."""
        ways = list(dict.fromkeys([self._backend, *ways]))
        runs: dict[str, Run] = {}
        with progress.task(f"Timing the {self._block} block", len(ways) + 1) as advance:
            # Besides the tape, this leaves everything built and loaded.
            taped = self._whole(tape=Tape(self._tape, _BARE_CYCLES))
            advance(1)
            for way in ways:
                runs |= dict(self._measure(way))
                advance(1)
        for way, run in runs.items():
            run.name = f"{self._block}/{way}"
            same_job = runs["wide"] if way.startswith("wide") else taped
            if run.digest not in (None, same_job.digest) and way != "tenfold":
                raise MismatchError(f"{run.name} ends with another digest than {self._backend}")
        _add_ratios(runs, self._backend)
        return list(runs.values())

    def _measure(self, way: str) -> Iterator[tuple[str, Run]]:
        if way in _PLAYED:
            yield way, self._played(way)
        elif way == "two-cores":
            yield way, _best(lambda: self._whole(threads=2))
        elif way == "wide":
            for name, threads in ("wide", 1), ("wide-two-cores", 2):
                yield name, self._whole(threads=threads, times_units=_WIDE)
        elif way == "model":
            yield way, _best(lambda: self._whole(engine="model"))
        elif way == "tenfold":
            # A long run meets its share of other work on the computer, so the short one is a mean
            # of runs around it, not their best.
            before, long, after = (self._apart(n * self._size) for n in (1, 10, 1))
            yield "onefold", replace(before, wall_s=(before.wall_s + after.wall_s) / 2)
            yield "tenfold", long
        else:
            yield way, _best(lambda: self._whole(backend=way))

    def _whole(
        self,
        *,
        engine: str = "rtl",
        backend: str | None = None,
        threads: int = 1,
        times_units: int = 1,
        tape: Tape | None = None,
    ) -> Run:
        native = NativeOptions(backend=backend, threads=threads, tape=tape)
        setup = replace(self._setup, engine=engine, native=native, checkpoints=None)
        with progress.listening(progress.Listener()):  # or each repeat would say what it read
            run = self._workload.run(self._size, times_units * self._workload.units, setup)
        bursts = (run.counters.get("fetched_bytes") or 0) / BURST_BYTES
        return _timed(run.to_json(), {"bursts_per_s": bursts / run.wall_s} if bursts else {})

    def _apart(self, size: int) -> Run:
        """In a new process, whose peak memory is this run's own."""
        job = [self._block, str(size), str(self._setup.seed), self._setup.machine.model_dump_json()]
        run = json.loads(run_tool([sys.executable, "-m", workloads.__name__, *job]))
        return _timed(run, run["metrics"])

    def _played(self, way: str) -> Run:
        design, tape = self._design, self._tape
        native = importlib.import_module(f"nearmem.sims.blocks.{self._block}.native")
        world = Path(native.__path__[0], "world.h")
        play: dict[str, Callable[[], tuple[int, float]]] = {
            "bare": lambda: players.play_bare(design, world, tape),
            "amaranth": lambda: players.play_amaranth(design, tape, self._slow_cycles),
            "icarus": lambda: players.play_icarus(design, tape, self._slow_cycles),
        }
        cycles, wall_s = play[way]()
        return Run(name=way, engine="rtl", time_s=None, rtl_cycles=cycles, wall_s=wall_s)


def _best(measure: Callable[[], Run]) -> Run:
    return min((measure() for _ in range(players.TRIES)), key=lambda run: run.wall_s)


def _timed(run: dict[str, Any], metrics: dict[str, float | None]) -> Run:
    """Keeps only those keys of a run that say how fast it was, and that it was right."""
    keys = ("name", "engine", "verified", "digest", "time_s", "link_bytes", "rtl_cycles", "wall_s")
    parts = ("breakdown_s", "rtl_parts", "modelled_parts")
    return Run(**{key: run[key] for key in keys + parts}, metrics=metrics)


def _add_ratios(runs: dict[str, Run], backend: str) -> None:
    rates = {way: run.rtl_cycles / run.wall_s for way, run in runs.items() if run.rtl_cycles}
    for way, rate in rates.items():
        runs[way].metrics = {"cycles_per_s": rate, **runs[way].metrics}
        if "amaranth" in rates and way in (*BACKENDS, *_PLAYED):
            runs[way].metrics["times_amaranth"] = rate / rates["amaranth"]
        if "verilator" in rates and way in BACKENDS:
            runs[way].metrics["times_verilator"] = rate / rates["verilator"]
        if "bare" in rates and way in BACKENDS:
            runs[way].metrics["share_of_bare"] = rate / rates["bare"]
    for way in runs.keys() & {"two-cores", "model"}:
        runs[way].metrics["speedup"] = runs[backend].wall_s / runs[way].wall_s
    if "wide" in runs:
        two_cores = runs["wide-two-cores"]
        two_cores.metrics["speedup"] = runs["wide"].wall_s / two_cores.wall_s
    if "tenfold" in runs:
        runs["tenfold"].metrics["slowdown"] = runs["tenfold"].wall_s / runs["onefold"].wall_s


def _is_possible(way: str) -> bool:
    lacking = {
        "verilator": not shutil.which("verilator") and "Verilator on PATH",
        "icarus": not players.has_icarus() and "Icarus on PATH, and cocotb",
        "two-cores": cores() < 2 and "two cores",
        "wide": cores() < 2 and "two cores",
    }.get(way)
    if lacking:
        progress.note(f"{way} is left out: it needs {lacking}.")
    return not lacking


def _sentence(block: str, run: Run) -> str:
    rate, times = run.rtl_cycles / run.wall_s, run.metrics.get("times_amaranth")
    beside = f", {times:,.0f}× Amaranth's simulator" if times else ""
    return f"The {block} block runs {scaled(rate)} cycles a second on one core{beside}."


def _help_s() -> float:
    times_s = []
    for _ in range(players.TRIES):
        with (stopwatch := Stopwatch()).running():
            run_tool([sys.executable, "-m", "nearmem", "--help"])
        times_s.append(stopwatch.total_s)
    return min(times_s)
