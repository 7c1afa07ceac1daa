"""The pooling units without RTL: values from NumPy, time from fitted formulas."""

import math
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearmem.host_driver.blocks.pool.api import Job, Lookup, PoolUnits, UnitTable
from nearmem.models.machine import Machine
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.reference.pool.unit import UPDATE_RULES, pool, uses_by_row
from nearmem.models.tables import ArrayRows, RowSource, SparseTable
from nearmem.models.timing.pool.cache import CacheTags
from nearmem.models.timing.pool.costs import CacheUse, Phase, Traffic
from nearmem.models.timing.pool.pattern import Geometry
from nearmem.models.units import PS_PER_US, period_ps
from nearmem.sims.blocks.pool.model import cache
from nearmem.sims.blocks.pool.model.fit import Fit, geometry_of
from nearmem.sims.blocks.pool.model.flows import Flow

_CHECKED_BATCH_US = 15
_CHECKED_STARVED_SHARE = 0.03
_DENSE_BYTES = 1 << 23
_ROWS_PER_USE = 16  # loading this many rows costs about as much as finding one in a SparseTable


class ModelPool(PoolUnits):
    """Without `values`, look-ups give None and updates change nothing."""

    def __init__(self, machine: Machine, ranks: int, *, values: bool = True) -> None:
        super().__init__(machine.pool, machine.dram.units(ranks, machine.pool.ranks_per_unit))
        self._fit = Fit(machine)
        self._machine, self._has_values = machine, values
        self._flow = Flow(
            self.units, machine.dram.channels, machine.pool.command_bursts * machine.cxl.burst_ps
        )
        self._tags = [CacheTags(machine.pool.cache_lines) for _ in range(self.units)]
        self._geometries: dict[UnitTable, Geometry] = {}
        self._now_ps = self._jobs = self._traffic_bytes = 0
        self._contents: dict[UnitTable, SparseTable | NDArray[Any]] = {}
        self._uses = Counter[UnitTable]()
        self._running: dict[int, tuple[NDArray[np.float32] | None, int]] = {}
        self._counters = [Counter[str]() for _ in range(self.units)]

    @property
    def now_ps(self) -> int:
        return self._now_ps

    def back(self, table: UnitTable, source: RowSource) -> None:
        """Rows that have not been written come from `source` rather than being zero."""
        self._contents[table] = SparseTable(source)

    def load_rows(self, table: UnitTable, rows: ArrayLike, values: NDArray[Any]) -> None:
        table.check_rows(rows := np.asarray(rows, np.int64))
        self._content(table)[rows] = values

    def read_rows(self, table: UnitTable, rows: ArrayLike) -> NDArray[Any]:
        table.check_rows(rows := np.asarray(rows, np.int64))
        return self._content(table)[rows]

    def submit(self, job: Job) -> int:
        self._check(job)
        table, ticket = job.table, self._new_ticket()
        self.on_start(ticket, job)
        if table not in self._geometries:
            self._geometries[table] = geometry_of(self._machine, table)
        costs, traffic = self._fit.costs(job), Traffic(job.command_bytes, job.result_bytes)
        flushing, use = self._use_cache(job)
        cost = costs.of(self._geometries[table], job.indices, job.lengths, traffic, use)
        self._counters[table.unit].update(cost.counters)
        self._jobs, self._traffic_bytes = self._jobs + 1, self._traffic_bytes + sum(traffic)
        self._flow.add(table.unit, ticket, flushing + cost.phases)
        self._running[ticket] = self._compute(job), round(costs.latency_ps)
        return ticket

    def _use_cache(self, job: Job) -> tuple[list[Phase], CacheUse | None]:
        """Returns the phase in which the cache is emptied, if it must be, and what it then does."""
        config, unit, flushing = self._machine.pool, job.table.unit, []
        if not config.cache_kib:
            return [], None
        tags = self._tags[unit]
        if self._must_flush(unit):
            tags.flush()
            flushing.append(Phase(config.cache_lines * period_ps(config.clock_mhz)))
        if isinstance(job, Lookup):
            return flushing, cache.look_up(tags, job)
        return flushing, cache.update(tags, job, self._gradient_area(unit, job.gradient_bytes))

    def advance(self, duration_ps: int) -> None:
        end_ps = self._now_ps + duration_ps
        while self._now_ps < end_ps:
            self._sleep(end_ps)

    def counters(self, unit: int) -> dict[str, int]:
        busy_cycles = self._flow.busy_ps[unit] / period_ps(self._machine.pool.clock_mhz)
        return {**self._counters[unit], "busy_cycles": round(busy_cycles)}

    def remarks(self) -> list[str]:
        flow, config = self._flow, self._machine.pool
        # The flow knows little of the units' buffers, which matter when they hold whole jobs.
        buffer_bytes = (config.command_bursts + config.result_bursts) * BURST_BYTES
        # Behind a link they matter more, because they let both of its directions work at once.
        buffer_bytes *= 4 if self._machine.cxl.enabled else 1
        has_small_jobs = self._traffic_bytes < self._jobs * buffer_bytes
        is_starved = flow.starved_ps > _CHECKED_STARVED_SHARE * sum(flow.busy_ps)
        is_short = flow.active_ps < flow.stretches * _CHECKED_BATCH_US * PS_PER_US
        reasons = {
            f"batches that take the pooling units less than {_CHECKED_BATCH_US} µs": is_short,
            "small jobs that wait for the memory channel": has_small_jobs and is_starved,
        }
        if not (found := [reason for reason, applies in reasons.items() if applies]):
            return []
        return [
            f"With {' and '.join(found)}, this run is outside the range in which --engine model "
            "was checked against the RTL's time. Confirm it under --engine rtl."
        ]

    def _sleep(self, deadline_ps: int | None) -> None:
        ended = self._flow.step(math.inf if deadline_ps is None else deadline_ps)
        self._now_ps = int(self._flow.now_ps)
        for ticket in ended:
            values, latency_ps = self._running.pop(ticket)
            self._complete(ticket, values, self._now_ps + latency_ps)

    def _compute(self, job: Job) -> NDArray[np.float32] | None:
        """A unit runs its jobs in order, so their values can be had as they are submitted."""
        if not self._has_values:
            return None
        content = self._content(job.table, len(job.indices))
        if isinstance(job, Lookup):
            pooled = pool(content, job.indices, job.offsets, job.mode, job.weights)
            return np.ascontiguousarray(pooled[:, : job.table.dim])
        rows, bags, offsets, weights = uses_by_row(job.indices, job.offsets, job.weights)
        sums = pool(job.gradients, bags, offsets, "sum", weights)
        content[rows] = UPDATE_RULES[job.optimizer](content[rows], sums, job.learning_rate)
        return None

    def _content(self, table: UnitTable, uses: int = 0) -> SparseTable | NDArray[Any]:
        """A small table that is much used becomes a plain matrix, which is quicker."""
        if table not in self._contents:
            zeros = np.broadcast_to(table.dtype.type(0), (table.rows, table.columns))
            self.back(table, ArrayRows(zeros))
        content = self._contents[table]
        if isinstance(content, SparseTable) and table.rows * table.stride_bytes <= _DENSE_BYTES:
            self._uses[table] += uses
            if self._uses[table] * _ROWS_PER_USE > table.rows:
                content = self._contents[table] = content[np.arange(table.rows)]
        return content
