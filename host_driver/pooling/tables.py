"""Whole tables on the pooling units: asynchronous look-ups and updates, for any scheduler."""

import math
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial as bind
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.blocks.base import Block, Completion, earliest
from nearmem.host_driver.blocks.pool.api import Job, Lookup, Pooled, PoolUnits, Update
from nearmem.host_driver.data.types import Bags
from nearmem.host_driver.pooling.bypass import Bypass
from nearmem.host_driver.pooling.host import CachedRows, HostQueue, HostWork
from nearmem.host_driver.pooling.layout import Layout, only
from nearmem.host_driver.pooling.partials import Partial, bag_counts, join
from nearmem.host_driver.pooling.pieces import Piece, StoredTable
from nearmem.host_driver.timeline import Timeline
from nearmem.models.errors import InputError
from nearmem.models.machine import Machine
from nearmem.models.optimizers import SGD, Optimizer
from nearmem.models.reference.pool.table import ReferenceTable
from nearmem.models.tables import Ints, RowSource, distinct

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]
_NO_ROWS = np.arange(0)


@dataclass(eq=False)
class _Request:
    ticket: int
    table: int
    bags: Bags
    mode: str | None
    """None for an update."""
    for_units: Bags
    for_host: Bags | None
    """The same bags, cut down to the rows that the host serves, if there are any."""
    uses_host: bool
    started_ps: int = 0
    parts_left: int = 0
    arrived_ps: int = 0
    partials: list[Partial] = field(default_factory=list)

    def must_follow(self, earlier: "_Request") -> bool:
        """A unit keeps its own jobs in order, but knows nothing of the host's work."""
        return (self.uses_host or earlier.uses_host) and None in (self.mode, earlier.mode)


class PlacedTables(Block[Pooled]):
    """Tables that lie on `units` as `layouts` say, with first rows from `sources`. A row has
    `dim + state_size` columns: its values, and then the optimizer's state.

    Requests on one table take effect in the order made, so a look-up sees every earlier update.
    If the units lack the optimizer, the host reads each changed row and writes it back. Given a
    `cache`, the host can also serve some rows of each request itself. Without `values`, which
    suits units that skip them too, its work takes the same time but computes nothing.
    """

    def __init__(
        self,
        units: PoolUnits,
        machine: Machine,
        layouts: Sequence[Layout],
        sources: Sequence[RowSource],
        timeline: Timeline | None = None,
        optimizer: Optimizer = SGD,
        *,
        cache: CachedRows | None = None,
        values: bool = True,
    ) -> None:
        super().__init__()
        self.units, self.layouts, self.timeline = units, layouts, timeline or Timeline()
        self.optimizer = optimizer
        self.in_unit = optimizer.name in units.optimizers
        """Whether the units apply the optimizer. `ReferenceTable` needs to know."""
        self.host = HostQueue(machine, layouts, cache, self.timeline)
        self.unit_bytes: Counter[int] = Counter()
        """The bytes of commands and results that have crossed each unit's channel."""
        self.table_bytes: Counter[int] = Counter()
        """The same bytes, by table."""
        self.command_bytes = 0
        """Those of them that went to the units."""
        self._machine, self._has_values = machine, values
        self._tables = [StoredTable(units, *each) for each in zip(layouts, sources, strict=True)]
        self._waiting = [deque[tuple[_Request, Callable[[], None]]]() for _ in layouts]
        self._running = [set[_Request]() for _ in layouts]
        self._jobs: dict[int, tuple[_Request, int, Partial | None]] = {}
        self._ending: list[tuple[int, _Request]] = []
        self._unit_free_ps = [0] * units.units
        self._paused_ps = 0  # for how long the units have stood still for the host

    @property
    def now_ps(self) -> int:
        return self.units.now_ps + self._paused_ps

    @property
    def channel_bytes(self) -> Counter[int]:
        """What has crossed each channel, both ways, besides the misses of the host's cache."""
        totals, rewritten = Counter[int](), self.host.rewritten_bytes
        for unit, size_bytes in (self.unit_bytes + rewritten + rewritten).items():
            totals[unit % self._machine.dram.channels] += size_bytes
        return totals

    def look_up(
        self, table: int, bags: Bags, mode: str = "sum", *, on_host: Mask | None = None
    ) -> int:
        """Starts pooling `bags` by "sum", "mean" or "max", and returns a ticket. The host pools
        the indices that `on_host` marks, and its partial sum is added last."""
        request = self._open(table, bags, mode, on_host)
        return self._queue(request, bind(self._start_lookup, request))

    def update(
        self,
        table: int,
        bags: Bags,
        gradients: Floats,
        rate: float,
        mode: str = "sum",
        step: int = 1,
        *,
        on_host: Mask | None = None,
    ) -> int:
        """Starts a step of the optimizer, given the gradient of each bag's sum or mean, and returns
        a ticket. A `rate` of NaN moves the same bytes in the same time, but changes nothing.

        The rows that `on_host` marks stay in the host's cache, so every later request must mark
        them too. The arrays must not change until the update has finished.
        """
        if mode not in ("sum", "mean"):
            raise InputError(f"cannot train through mode {mode!r}; expected 'sum' or 'mean'")
        if math.isnan(rate):
            gradients = np.broadcast_to(np.float32(0), gradients.shape)
            if bags.weights is not None:
                bags = replace(bags, weights=np.ones_like(bags.weights))
        elif mode == "mean":
            gradients = gradients / bag_counts(bags.offsets)
        request = self._open(table, bags, None, on_host)
        return self._queue(request, bind(self._start_update, request, gradients, rate, step))

    def host_read(self, table: int, rows: Ints) -> int:
        """Starts the host's own reading of these rows through its cache, and returns a ticket."""
        return self._host_only(table, False, cached=rows)

    def host_sum(self, table: int, gradients: int) -> int:
        """Starts the host's adding up of so many rows of gradients, and returns a ticket."""
        return self._host_only(table, True, gradients=gradients)

    def host_write(self, table: int, rows: Ints, stored: RowSource, gradients: int = 0) -> int:
        """Starts the host's changing of these distinct rows to what `stored` has for them, and
        returns a ticket. If it sums `gradients` to do so, that overlaps its use of the DRAM. No
        unit may be working on the table."""
        if self._has_values:
            self._tables[table][rows] = stored[rows]
        elif self._machine.pool.cache_kib:
            self._tables[table].flush_caches(rows)
        if self.layouts[table].units:
            return self._host_only(table, True, rewritten=rows, gradients=gradients)
        return self._host_only(table, True, cached=rows)

    def read(self, table: int, rows: Ints) -> NDArray[Any]:
        """Rows as they are now, with their state, in no time. No update may be under way."""
        return self._tables[table][rows]

    def advance(self, duration_ps: int) -> None:
        end_ps = self.now_ps + duration_ps
        self._collect()
        while self.now_ps < end_ps and (self._ending or self.host.queue or any(self._waiting)):
            self._sleep(end_ps)
            self._collect()
        self.units.advance(max(end_ps - self.now_ps, 0))

    def _collect(self) -> None:
        now_ps = self.now_ps
        ended = [request for end_ps, request in self._ending if end_ps <= now_ps]
        self._ending = [each for each in self._ending if each[0] > now_ps]
        for request in ended:
            self._end_part(request, now_ps)
        self.host.start(now_ps)

    def _sleep(self, deadline_ps: int | None) -> None:
        host, now_ps = self.host, self.now_ps
        host_ps = [end_ps for end_ps, _ in self._ending] + [host.free_ps] * bool(host.queue)
        deadline_ps = earliest(deadline_ps, *host_ps)
        if now_ps < host.memory_free_ps:
            self._paused_ps += (earliest(deadline_ps, host.memory_free_ps) or 0) - now_ps
            return
        for done in self.units.wait(deadline_ps and deadline_ps - self._paused_ps):
            self._receive(done)

    def _open(self, table: int, bags: Bags, mode: str | None, on_host: Mask | None) -> _Request:
        layout, indices = self.layouts[table], bags.indices
        if len(indices) and not 0 <= indices.min() <= indices.max() < layout.shape.rows:
            rows = layout.shape.rows
            bad = indices[(indices < 0) | (indices >= rows)][0]
            raise InputError(f"index {bad} is out of range: expected 0 to {rows - 1}")
        if not layout.units:
            on_host = np.ones(len(indices), np.bool_)
        for_units, for_host = bags, None
        if on_host is not None and on_host.any():
            for_units, for_host = (only(bags, np.flatnonzero(own)) for own in (~on_host, on_host))
        uses_host = for_host is not None or (mode is None and not self.in_unit)
        return _Request(self._new_ticket(), table, bags, mode, for_units, for_host, uses_host)

    def _queue(self, request: _Request, start: Callable[[], None]) -> int:
        self._waiting[request.table].append((request, start))
        self._start_waiting(request.table)
        return request.ticket

    def _start_waiting(self, table: int) -> None:
        waiting, running = self._waiting[table], self._running[table]
        while waiting and not any(map(waiting[0][0].must_follow, running)):
            request, start = waiting.popleft()
            request.started_ps = request.arrived_ps = self.now_ps
            start()
            if request.parts_left:
                running.add(request)
            else:
                self._finish(request)

    def _start_lookup(self, request: _Request) -> None:
        table, mode = self._tables[request.table], "max" if request.mode == "max" else "sum"
        if len(indices := request.for_units.indices):
            layout, machine = table.layout, self._machine
            bypass = Bypass(machine, layout, indices) if machine.pool.cache_kib else None
            shares = layout.lookups(request.for_units), layout.parts(), layout.columns()
            for piece, (first_bag, share), part, run in zip(table.pieces, *shares, strict=True):
                if len(share.indices):
                    job = Lookup(
                        *(piece.table, share.indices, share.offsets, share.weights),
                        mode=mode,
                        bypass=bypass.of(part, share.indices) if bypass else None,
                    )
                    self._submit(request, piece, job, Partial(first_bag, run[0], share.offsets))
        if (own := request.for_host) is not None:
            request.partials.append(partial := Partial(0, 0, own.offsets))
            if self._has_values:
                rows, places = np.unique(own.indices, return_inverse=True)
                partial.values = self._on_host(table[rows]).look_up(
                    places, own.offsets, mode, own.weights
                )
            self._give_host(request, False, own.indices)

    def _start_update(self, request: _Request, gradients: Floats, rate: float, step: int) -> None:
        table, own, cold = self._tables[request.table], request.for_host, request.for_units
        if request.uses_host:
            cached = cold.indices[:0] if own is None else distinct(own.indices)
            summed = _NO_ROWS if self.in_unit else cold.indices
            self._give_host(request, True, cached, distinct(summed), len(summed))
            own = own if self.in_unit else request.bags
            if own is not None and self._has_values and not math.isnan(rate):
                rows, places = np.unique(own.indices, return_inverse=True)
                self._on_host(stored := table[rows]).update(
                    places, own.offsets, gradients, rate, "sum", own.weights, step
                )
                table[rows] = stored
        if self.in_unit and len(cold.indices):
            table.is_trained = True
            shares = zip(
                table.pieces, table.layout.shares(cold), table.layout.columns(), strict=True
            )
            for piece, share, (first, end) in shares:
                if len(share.indices):
                    job = Update(
                        *(piece.table, share.indices, share.offsets, share.weights),
                        gradients=gradients[:, first:end],
                        learning_rate=0 if math.isnan(rate) else rate,
                        optimizer=self.optimizer.name,
                    )
                    self._submit(request, piece, job, None)

    def _on_host(self, rows: NDArray[Any]) -> ReferenceTable:
        """The host computes as a unit does, so a row's place changes no bit of its update."""
        rule = type(self.optimizer).updated
        return ReferenceTable(rows, optimizer=self.optimizer, in_unit=self.in_unit, host_rule=rule)

    def _host_only(self, table: int, is_update: bool, **work: Any) -> int:
        """A request without bags, which keeps its place among the table's as an update does."""
        bags = Bags.none(self.layouts[table].shape.rows)
        request = _Request(self._new_ticket(), table, bags, None, bags, None, uses_host=True)
        return self._queue(request, bind(self._give_host, request, is_update, **work))

    def _give_host(
        self,
        request: _Request,
        is_update: bool,
        cached: Ints = _NO_ROWS,
        rewritten: Ints = _NO_ROWS,
        gradients: int = 0,
    ) -> None:
        def then(end_ps: int) -> None:
            self._ending.append((end_ps, request))

        if len(cached) or len(rewritten) or gradients:
            gradient_bytes = gradients * self.layouts[request.table].shape.row_bytes
            self.host.queue.append(
                HostWork(
                    request.table, is_update, self.now_ps, cached, rewritten, gradient_bytes, then
                )
            )
            request.parts_left += 1

    def _submit(self, request: _Request, piece: Piece, job: Job, partial: Partial | None) -> None:
        piece.load(job.indices, to_change=isinstance(job, Update))
        unit, size_bytes = piece.table.unit, job.command_bytes + job.result_bytes
        self._jobs[self.units.submit(job)] = request, unit, partial
        self.command_bytes += job.command_bytes
        self.unit_bytes[unit] += size_bytes
        self.table_bytes[request.table] += size_bytes
        request.parts_left += 1
        if partial:
            request.partials.append(partial)

    def _receive(self, completion: Completion[Pooled]) -> None:
        request, unit, partial = self._jobs.pop(completion.ticket)
        if partial:
            partial.values = completion.values
        name = f"{'look up' if request.mode else 'update'} table {request.table}"
        start_ps = max(request.started_ps, self._unit_free_ps[unit])
        end_ps = self._unit_free_ps[unit] = completion.finished_ps + self._paused_ps
        self.timeline.add(f"pooling units/unit {unit}", name, start_ps, end_ps)
        self._end_part(request, end_ps)

    def _end_part(self, request: _Request, end_ps: int) -> None:
        request.parts_left -= 1
        request.arrived_ps = max(request.arrived_ps, end_ps)
        if not request.parts_left:
            self._running[request.table].remove(request)
            self._finish(request)
            self._start_waiting(request.table)

    def _finish(self, request: _Request) -> None:
        layout, bags, partials = self.layouts[request.table], request.bags, request.partials
        pooled, buffer_bytes, sums_bytes = None, 0, 0
        if request.mode:
            on_host, dim = request.for_host is not None, layout.shape.dim
            parts = layout.row_parts * (not on_host or len(request.for_units.indices) > 0)
            adds = parts + on_host > 1
            if self._has_values and all(partial.values is not None for partial in partials):
                pooled = join(dim, partials, bags.offsets, request.mode, adds=adds)
            if adds or request.mode == "mean":
                # The host's own sums are in its registers, so it reads only those of the units.
                sent = partials[: len(partials) - on_host]
                sums = sum(int(np.count_nonzero(np.diff(each.offsets))) for each in sent)
                buffer_bytes = 4 * dim * len(bags) * parts
                sums_bytes = 4 * dim * sums // layout.column_parts
        end_ps = self.host.join(request.table, request.arrived_ps, buffer_bytes, sums_bytes)
        self._complete(request.ticket, pooled, end_ps)
