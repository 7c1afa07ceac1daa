"""The simulated host with this computer's measured keys, against real programs on this computer."""

import time
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from dask.system import cpu_count

from nearmem.host_driver.data.generators import TraceGenerator
from nearmem.host_driver.data.limits import size_text
from nearmem.models.machine import Machine, load_machine
from nearmem.sims.bench.host import largest_table_bytes, measure_host, typical
from nearmem.sims.bench.host_file import measured_machine
from nearmem.sims.bench.published.figure import Figure
from nearmem.sims.bench.sgd import Sgd
from nearmem.sims.experiments.pool.run import PoolJob, run_pool
from nearmem.sims.setup import Setup

_LOOKUPS, _BATCH = 2**17, 2048
_WARMING_BYTES = 2**28
_PAGE_VALUES = 1024
_BUSY = "Other programs were running, so PyTorch's threads could not be timed together."
_SHORT_BAG = 10
_FRAMEWORK = (
    "PyTorch also spends time on each call and each bag outside its kernel. We do not model that, "
    "and it matters most for short bags."
)
_NEEDS_TORCH = "PyTorch is not installed. `pip install 'nearmem[torch]'` adds it."


class Case(NamedTuple):
    table_mib: float
    width: int
    alpha: float
    bag: int

    def __str__(self) -> str:
        law = f"Zipf {self.alpha:g}" if self.alpha else "uniform"
        return f"{size_text(self.table_mib * 2**20)}, width {self.width}, {law}, bags of {self.bag}"

    @property
    def generator(self) -> TraceGenerator:
        rows, bags = round(self.table_mib * 2**20) // (4 * self.width), _LOOKUPS // self.bag
        return TraceGenerator("zipf", self.alpha, rows, (self.bag,), -(-bags // _BATCH) * _BATCH)


# The measurement has none of these table sizes or bag sizes, and none of these skews.
CASES = (
    Case(0.375, 32, 0, 40),
    Case(0.375, 128, 0.9, 10),
    Case(3, 16, 0, 80),
    Case(3, 256, 0.6, 20),
    Case(20, 48, 0, 20),
    Case(20, 128, 1.1, 80),
    Case(100, 32, 0.9, 4),
    Case(100, 192, 0, 40),
    Case(400, 16, 0.6, 20),
    Case(400, 64, 0.9, 80),
    Case(400, 128, 0, 1),
    Case(1500, 32, 0, 80),
    Case(1500, 96, 1.1, 40),
    Case(1500, 256, 0.9, 10),
)


def figures(machine: Machine) -> Iterator[Figure]:
    """It begins from the default machine, whatever `machine` is."""
    table_bytes = largest_table_bytes()
    cases = [case for case in CASES if case.table_mib * 2**20 <= table_bytes]
    pytorch = _PyTorch(cases, table_bytes) if find_spec("torch") else None
    found = measure_host(
        None, table_bytes, meanwhile=pytorch.take_round if pytorch else lambda: None
    )
    mine = measured_machine(found, Machine())
    source = (
        f"PyTorch's `embedding_bag` on this computer ({found.cpu}), in nanoseconds a look-up. Ours "
        "is the run `host` of `nearmem pool` on the same indices, with the machine file from "
        "`nearmem machine --measure`. Nothing in that file is fitted to PyTorch or to these cases. "
        f"PyTorch takes {_BATCH:,} bags a call. Its rounds alternate with the measurement's and "
        "are averaged in the same way, since a shared computer's speed changes over time"
    )
    if pytorch:
        for threads, case, theirs in pytorch.lookups_ns():
            if threads > 1 and found.was_busy:
                continue
            what = f"{threads} thread{'s' * (threads > 1)}, {case}"
            ours = simulated_ns(case, load_machine(mine, {"host.threads": threads}))
            why = _FRAMEWORK * (case.bag <= _SHORT_BAG)
            yield Figure(source, what, _rounded(theirs), _rounded(ours), "ns", why=why)
        if found.was_busy:
            yield Figure(source, f"{mine.host.threads} threads", None, None, why=_BUSY)
    else:
        yield Figure(source, "every case", None, None, why=_NEEDS_TORCH)
    source = (
        "The SGD loops of `sims/bench/sgd.cpp` on one thread of this computer, in nanoseconds a "
        "value. Ours is `nearmem linear --algo cpu` with that file, whose rates come from samples "
        "of other shapes"
    )
    for what, theirs, ours in Sgd(20, seed=0).checks(load_machine(mine, {"host.threads": 1})):
        yield Figure(source, what, _rounded(theirs), _rounded(ours), "ns")


def simulated_ns(case: Case, machine: Machine) -> float:
    generator, job = case.generator, PoolJob(dim=case.width, batch=_BATCH, placement="table")
    result = run_pool(generator, job, Setup(machine=machine, engine="model", timing_only=True))
    return 1e9 * (result["host"].time_s or 0) / (generator.bags * case.bag)


class _PyTorch:
    """Times `embedding_bag` in rounds. Other indices of the same distribution first warm the
    caches, as in the simulation."""

    def __init__(self, cases: list[Case], size_bytes: int) -> None:
        import torch

        self._torch, self._indices = torch, cache(self._batches)
        self._values, self._random = torch.ones(size_bytes // 4), np.random.default_rng(0)
        counts = sorted({1, cpu_count()})
        self._times_ns = {(n, case): list[int]() for n in counts for case in cases}

    def take_round(self) -> None:
        usual = self._torch.get_num_threads()
        try:
            for (threads, case), own in self._times_ns.items():
                self._torch.set_num_threads(threads)
                table, warming_bytes = self._table(case), 4 * case.table_mib * 2**20
                steps = int(min(warming_bytes, _WARMING_BYTES) / _LOOKUPS / 4 / case.width)
                for step in range(2 + steps):
                    self._time_ns(case, table, 1 + step, threads)
                own.append(self._time_ns(case, table, 0, threads))
        finally:
            self._torch.set_num_threads(usual)

    def lookups_ns(self) -> Iterator[tuple[int, Case, float]]:
        """For each number of threads and case, the time of a look-up."""
        for (threads, case), own in self._times_ns.items():
            yield threads, case, typical(own) / (case.generator.bags * case.bag)

    def _table(self, case: Case) -> Any:
        """It lies elsewhere in the array each time, for the reason that `Gathers.move` gives."""
        size = case.generator.rows[0] * case.width
        first = _PAGE_VALUES * self._random.integers((len(self._values) - size) // _PAGE_VALUES + 1)
        return self._values[first : first + size].view(-1, case.width)

    def _time_ns(self, case: Case, table: Any, step: int, threads: int) -> int:
        clock = time.perf_counter_ns if threads > 1 else time.thread_time_ns
        batches, offsets = self._indices(case, step), case.bag * self._torch.arange(_BATCH)
        start_ns = clock()
        for indices in batches:
            self._torch.nn.functional.embedding_bag(indices, table, offsets, mode="sum")
        return clock() - start_ns

    def _batches(self, case: Case, step: int) -> Any:
        (bags,) = case.generator.batch(step, case.generator.bags).tables
        return self._torch.from_numpy(bags.indices).split(_BATCH * case.bag)


def _rounded(time_ns: float) -> float:
    return float(f"{time_ns:.3g}")
