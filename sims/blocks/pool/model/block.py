"""The pooling units without RTL: values from NumPy, time from formulas."""

import math
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearmem.hdl.pool.interface import ways
from nearmem.host_driver.blocks.pool.api import Job, Lookup, PoolUnits, UnitTable
from nearmem.host_driver.blocks.pool.timing import UnitTimer
from nearmem.models.machine import Machine
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.reference.pool.unit import UPDATE_RULES, pool, uses_by_row
from nearmem.models.tables import ArrayRows, RowSource, SparseTable
from nearmem.models.timing.pool.estimates import channel_ps, latency_ps
from nearmem.models.units import PS_PER_US, period_ps
from nearmem.sims.blocks.pool.model.flows import Flow

_CHECKED_BATCH_US = 15
_CHECKED_STARVED_SHARE = 0.03
_DENSE_BYTES = 1 << 23
_ROWS_PER_USE = 16  # loading this many rows costs about as much as finding one in a SparseTable


class ModelPool(PoolUnits):
    """Without `values`, look-ups give None and updates change nothing."""

    def __init__(self, machine: Machine, ranks: int, *, values: bool = True) -> None:
        super().__init__(machine.pool, machine.dram.units(ranks, machine.pool.ranks_per_unit))
        self._machine, self._has_values = machine, values
        self._flow, self._latency_ps = Flow(machine, self.units), round(latency_ps(machine))
        self._timers = [UnitTimer(machine) for _ in range(self.units)]
        self._now_ps = self._jobs = self._traffic_bytes = 0
        self._contents: dict[UnitTable, SparseTable | NDArray[Any]] = {}
        self._uses = Counter[UnitTable]()
        self._running: dict[int, tuple[int, NDArray[np.float32] | None, int]] = {}

    @property
    def now_ps(self) -> int:
        return self._now_ps

    def back(self, table: UnitTable, source: RowSource) -> None:
        """Rows that have not been written come from `source` rather than being zero."""
        self._contents[table] = SparseTable(source)

    def load_rows(self, table: UnitTable, rows: ArrayLike, values: NDArray[Any]) -> None:
        table.check_rows(rows := np.asarray(rows, np.int64))
        self._content(table)[rows] = values

    def _read_rows(self, table: UnitTable, rows: ArrayLike) -> NDArray[Any]:
        table.check_rows(rows := np.asarray(rows, np.int64))
        return self._content(table)[rows]

    def _start(self, ticket: int, job: Job, gradient_address: int, *, flush: bool) -> None:
        unit = job.table.unit
        self._jobs += 1
        self._traffic_bytes += job.command_bytes + job.result_bytes
        time = self._timers[unit].time(job, gradient_address, flush=flush)
        self._flow.add(unit, ticket, time)
        # The bags that close in the last turn cross the channel when the unit has gone on.
        last_bytes = min(ways(job.table.dim) * job.table.pooled_bytes, job.result_bytes)
        turn_ps = time.working.unit_ps * ways(job.table.dim) / max(len(job.indices), 1)
        late_ps = max(channel_ps(self._machine, 0, last_bytes) - turn_ps, 0)
        self._running[ticket] = unit, self._compute(job), self._latency_ps + round(late_ps)

    def advance(self, duration_ps: int) -> None:
        end_ps = self._now_ps + duration_ps
        while self._now_ps < end_ps:
            self._sleep(end_ps)

    def counters(self, unit: int) -> dict[str, int]:
        busy_cycles = self._flow.busy_ps[unit] / period_ps(self._machine.pool.clock_mhz)
        return {**self._timers[unit].counters, "busy_cycles": round(busy_cycles)}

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
            unit, values, latency_ps = self._running.pop(ticket)
            self._end(unit, ticket)
            self._complete(ticket, values, self._now_ps + latency_ps)

    def _compute(self, job: Job) -> NDArray[np.float32] | None:
        """A unit runs its jobs in order, so their values can be had as they are submitted."""
        if not self._has_values or not (isinstance(job, Lookup) or len(job.indices)):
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
