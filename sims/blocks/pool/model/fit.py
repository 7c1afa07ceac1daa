"""Measures the coefficients of `costs.py` on the RTL, once for each machine and shape of row."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, NamedTuple, cast

import numpy as np

from nearmem.hdl.pool.interface import CHUNK_VALUES, RowFormat, chunks, row_bursts, ways
from nearmem.host_driver.blocks.pool.api import Job, Lookup, PoolUnits, UnitTable, Update
from nearmem.host_driver.blocks.pool.driver import PoolDriver
from nearmem.models.machine import Machine
from nearmem.models.tables import Ints
from nearmem.models.timing.pool.costs import Curve, LookupCosts, Traffic, UpdateCosts
from nearmem.models.timing.pool.estimates import lane_cycles
from nearmem.models.timing.pool.pattern import Geometry
from nearmem.sims.blocks.pool.native import open_bus
from nearmem.sims.fitting import fitted

Costs = LookupCosts | UpdateCosts

_PROBE_BURSTS = 8192  # several refresh intervals
_PROBE_BAG = 16
_REPEATS = 32
_SHORT_JOB_ROWS = (32, 256)
_TABLE_BYTES = 1 << 32


def geometry_of(machine: Machine, table: UnitTable) -> Geometry:
    cycles = lane_cycles(machine, chunks(table.dim))
    if table.row_format is RowFormat.INT8:  # a pass for the bias too, and a cycle for the weight
        cycles = 2 * cycles + 1
    bursts = row_bursts(table.dim, table.row_format)
    return Geometry(
        machine, table.address, bursts, cycles, ways(table.dim), chunks(table.state_size)
    )


def without_adagrad(machine: Machine) -> Machine:
    return _with_pool(machine, rowwise_adagrad=False)


def _with_pool(machine: Machine, **keys: Any) -> Machine:
    return machine.model_copy(update={"pool": machine.pool.model_copy(update=keys)})


class _Kind(NamedTuple):
    """What a job's costs depend on, besides the machine."""

    chunks: int
    row_format: RowFormat
    state_bursts: int
    weighted: bool
    optimizer: str | None
    """None for a look-up."""


class Fit:
    """The costs for one machine. Each is measured at its first use, and then kept in the cache.

    They are measured on a unit without a cache, whose hits the costs then allow for.
    """

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._known: dict[_Kind, Costs] = {}

    def costs(self, job: Job) -> Costs:
        table, optimizer = job.table, job.optimizer if isinstance(job, Update) else None
        shape = chunks(table.dim), table.row_format, chunks(table.state_size)
        return self._costs(_Kind(*shape, job.weights is not None, optimizer))

    def _costs(self, kind: _Kind) -> Costs:
        if kind not in self._known and kind.optimizer is None:
            self._known[kind] = LookupCosts(**self._measured(kind, _Probe.lookup))
        elif kind not in self._known:
            reads = cast(LookupCosts, self._costs(kind._replace(optimizer=None)))
            values = self._measured(kind, lambda probe: probe.update(reads))
            self._known[kind] = replace(UpdateCosts(**values), reads=reads)
        return self._known[kind]

    def _measured(self, kind: _Kind, measure: Callable[["_Probe"], Costs]) -> Any:
        is_adagrad = kind.optimizer == "rowwise-adagrad"
        machine = _with_pool(self._machine, cache_kib=0, rowwise_adagrad=is_adagrad)

        def probe() -> dict[str, Any]:
            ranks = machine.dram.channels * machine.pool.ranks_per_unit
            with PoolDriver(open_bus(machine, ranks), machine) as units:
                return asdict(measure(_Probe(units, machine, kind)))

        host = {"reaction_ns", "memory_efficiency", "write_efficiency"}
        parts = {"pool": True, "dram": True, "host": host}
        if machine.cxl.enabled:
            parts["cxl"] = True
        return fitted(
            "pool", [repr(kind), machine.model_dump_json(include=cast(Any, parts))], probe
        )


class _Probe:
    """Jobs on one unit, each made to meet one limit. Values do not matter, so none are loaded."""

    def __init__(self, units: PoolUnits, machine: Machine, kind: _Kind) -> None:
        self._units, self._weighted, self._optimizer = units, kind.weighted, kind.optimizer or "sgd"
        state_size = min(kind.state_bursts, 1) + max(kind.state_bursts - 1, 0) * CHUNK_VALUES
        shape = kind.chunks * CHUNK_VALUES, kind.row_format, state_size
        stride_bytes = UnitTable(0, 0, 0, *shape).stride_bytes
        rows = max(min(_TABLE_BYTES, units.capacity_bytes // 2) // stride_bytes, 1)
        self._table = units.allocate(0, rows, *shape)
        self._geometry = geometry_of(machine, self._table)
        full_turn = _PROBE_BAG * self._geometry.ways
        self._count = max(_PROBE_BURSTS // self._geometry.row_bursts // full_turn, 2) * full_turn
        self._rng = np.random.default_rng(0)

    def lookup(self) -> LookupCosts:
        singles = [self._lookup(rows) for rows in self._scattered()[:_REPEATS, None]]
        alone_ps = self._time_ps(singles[0])
        each_ps = (self._time_ps(*singles) - alone_ps) / (len(singles) - 1)

        def row_ps(rows: Ints, bag: int = _PROBE_BAG) -> float:
            return (self._time_ps(self._lookup(rows, bag)) - alone_ps) / (len(rows) - 1)

        scattered, one_bank = self._scattered(), self._in_banks(1)
        open_pages, one_row = self._dense(), np.zeros(self._count, np.int64)
        scattered_ps, open_ps = row_ps(scattered), row_ps(open_pages)
        crowded_ps, pattern = row_ps(one_row), self._geometry.pattern
        # As in a skewed trace whose two hottest rows meet in a bank.
        choices = self._rng.choice(3, self._count, p=[0.3, 0.1, 0.6])
        rivals = np.choose(choices, [one_bank[0], one_bank[1], scattered])
        switching_ps = max(row_ps(rivals) - pattern(rivals).hottest * crowded_ps, 0)
        costs = LookupCosts(
            latency_ps=alone_ps - each_ps,
            job_ps=max(each_ps - scattered_ps, 1),
            turn_ps=row_ps(open_pages[: self._count // 4], self._count),
            miss_ps=scattered_ps / pattern(scattered).misses,
            by_crowding=_curve((pattern(open_pages).crowding, open_ps), (1, crowded_ps)),
            switch_ps=switching_ps / (pattern(rivals).switches or 1),
            by_conflicts=_curve(
                # Queues absorb somewhat more conflicts than chance brings.
                (1.5 * pattern(scattered).conflicts, scattered_ps),
                (pattern(one_bank).conflicts, row_ps(one_bank)),
            ),
        )
        return replace(costs, by_size=self._tails(costs, self._lookup))

    def update(self, reads: LookupCosts) -> UpdateCosts:
        singles = [self._update(rows) for rows in self._scattered()[:_REPEATS, None]]
        each_ps = (self._time_ps(*singles) - reads.latency_ps) / len(singles)
        costs = UpdateCosts(
            reads,
            each_ps - 2 * reads.miss_ps,
            0,
            [[0], [0]],
            is_adagrad=self._optimizer == "rowwise-adagrad",
        )

        few_rows = np.arange(self._count) % min(self._geometry.ways, self._table.rows)
        stored_ps = self._unexplained_ps(costs, self._update(self._rng.permutation(few_rows), 1))
        # With a row as dear as two gradients, the probes below never wait for the adder.
        guess_ps = 2 * reads.miss_ps
        costs = replace(costs, gradient_ps=stored_ps / self._count, by_conflicts=[[0], [guess_ps]])
        points = []
        for rows in self._dense(), self._scattered(), self._in_banks(2), self._in_banks(1):
            rows = np.unique(rows[: self._count // 2])
            extra_ps = self._unexplained_ps(costs, self._update(self._rng.permutation(rows))) / len(
                rows
            )
            points.append((self._geometry.pattern(rows).conflicts, guess_ps + extra_ps))
        costs = replace(costs, by_conflicts=_curve(*points))
        return replace(costs, by_size=self._tails(costs, self._update))

    def _tails(self, costs: Costs, job_of: Callable[[Ints, int], Job]) -> Curve:
        """The probes above, of one row and of `_count`, have their tails in their own figures."""
        points = [(0.0, 0.0), (math.log(self._count), 0.0)]
        for size in (size for size in _SHORT_JOB_ROWS if size < self._count):
            rows = self._rng.integers(self._table.rows, size=(self._count // 2 // size or 1, size))
            jobs = [job_of(own, max(size // 32, 2)) for own in rows[:_REPEATS]]
            points.append((math.log(size), self._unexplained_ps(costs, *jobs) / len(jobs)))
        return _curve(*points)

    def _unexplained_ps(self, costs: Costs, *jobs: Job) -> float:
        """How much longer these jobs take, one after another, than `costs` has it."""
        each = (costs.of(self._geometry, job.indices, job.lengths, Traffic()) for job in jobs)
        modelled_ps = sum(phase.unit_ps for cost in each for phase in cost.phases)
        return self._time_ps(*jobs) - costs.latency_ps - modelled_ps

    def _scattered(self) -> Ints:
        return self._rng.integers(self._table.rows, size=self._count)

    def _dense(self) -> Ints:
        """Rows from one page of each bank, so that none is ever closed."""
        rows = min(int(self._geometry.banks * self._geometry.rows_per_page), self._table.rows)
        return self._rng.integers(max(rows, 1), size=self._count)

    def _in_banks(self, banks: int) -> Ints:
        geometry = self._geometry
        pages = self._scattered() // geometry.rows_per_page // geometry.banks * geometry.banks
        pages += self._rng.integers(banks, size=self._count)
        return np.ceil(pages * geometry.rows_per_page).astype(np.int64) % self._table.rows

    def _lookup(self, rows: Ints, bag: int = _PROBE_BAG) -> Lookup:
        weights = np.ones(len(rows), np.float32) if self._weighted else None
        return Lookup(
            self._table, rows, np.append(np.arange(0, len(rows), bag), len(rows)), weights
        )

    def _update(self, rows: Ints, bag: int = _PROBE_BAG) -> Update:
        bags = self._lookup(rows, bag)
        gradients = np.zeros((len(bags.lengths), self._table.dim), np.float32)
        used = rows, bags.offsets, bags.weights
        return Update(
            self._table, *used, gradients=gradients, learning_rate=1, optimizer=self._optimizer
        )

    def _time_ps(self, *jobs: Job) -> int:
        start_ps = self._units.now_ps
        for job in jobs:
            self._units.submit(job)
        self._units.drain()
        return self._units.now_ps - start_ps


def _curve(*points: tuple[float, float]) -> Curve:
    return [list(map(float, axis)) for axis in zip(*sorted(points), strict=True)]
