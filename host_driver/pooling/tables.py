"""Whole tables in the host's memory: asynchronous look-ups and updates, for any scheduler."""

import math
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial as bind
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.blocks.base import Completion
from nearmem.host_driver.blocks.pool.api import Job, Lookup, Pooled, PoolUnits, Update
from nearmem.host_driver.data.types import Bags
from nearmem.host_driver.platform import Access, Platform, Work
from nearmem.host_driver.pooling.commands import Deferrals, within_buffer
from nearmem.host_driver.pooling.layout import Layout, only
from nearmem.host_driver.pooling.partials import Partial, bag_counts, join
from nearmem.host_driver.pooling.pieces import Piece, StoredTable
from nearmem.models.errors import InputError
from nearmem.models.optimizers import SGD, Optimizer
from nearmem.models.reference.pool.table import ReferenceTable
from nearmem.models.tables import Ints, RowSource, distinct

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]


@dataclass(eq=False)
class Request:
    """A look-up or an update of one table, which the units and the CPU carry out between them."""

    table: int
    bags: Bags
    mode: str | None = None
    """None for anything but a look-up."""
    values: Pooled = None
    finished_ps: int | None = None
    then: Callable[[Pooled], object] | None = None
    """Is given the `values` when the request has finished."""

    jobs: list[tuple[Piece, Job, Partial | None]] = field(default_factory=list)
    reaches: list[tuple[Access, Ints, Work]] = field(default_factory=list)
    compute: Callable[[], None] | None = None
    """The values of the CPU's share, which are computed when the request starts."""
    partials: list[Partial] = field(default_factory=list)
    is_packed: bool = True
    started_ps: int = 0
    parts_left: int = 0

    def must_follow(self, earlier: "Request") -> bool:
        """A unit keeps its own jobs in order, but knows nothing of the CPU's work."""
        return bool(self.reaches or earlier.reaches) and None in (self.mode, earlier.mode)


class PlacedTables:
    """Tables that lie as `layouts` say, with first rows from `sources`. A row has
    `dim + state_size` columns: its values, and then the optimizer's state.

    The CPU is one more executor beside the `units`. It serves the tables that are on no unit, and
    the rows that a request marks. If the units lack the optimizer, it also reads each changed row
    and writes it back. Requests on one table take effect in the order made, so a look-up sees
    every earlier update. Without `values`, the work takes the same time but computes nothing.

    If it `defers`, the units update hot rows in their caches alone, until `write_back`. That is of
    no use to a caller that reads or writes rows after each step, which makes the units write back.
    """

    def __init__(
        self,
        platform: Platform,
        units: PoolUnits | None,
        layouts: Sequence[Layout],
        sources: Sequence[RowSource],
        optimizer: Optimizer = SGD,
        *,
        values: bool = True,
        defers: bool = False,
    ) -> None:
        self.platform, self.units, self.layouts = platform, units, layouts
        self.optimizer = optimizer
        self.in_unit = optimizer.name in (units or platform.machine.pool).optimizers
        """Whether the units apply the optimizer. `ReferenceTable` needs to know."""
        self.outstanding = 0
        self.table_bytes: Counter[int] = Counter()
        """The bytes of each table's commands and results."""
        self._clock, self._cpu, self._has_values = platform.clock, platform.cpu, values
        self._tables = [StoredTable(units, *each) for each in zip(layouts, sources, strict=True)]
        self._waiting = [deque[Request]() for _ in layouts]
        self._running = [set[Request]() for _ in layouts]
        self._jobs: dict[int, tuple[Request, int, Partial | None]] = {}
        self._deferrals = Deferrals(platform.machine.pool) if defers else None
        self._unit_free_ps: Counter[int] = Counter()
        if units:
            platform.attach(units, self._receive)

    def look_up(
        self, table: int, bags: Bags, mode: str = "sum", *, on_host: Mask | None = None
    ) -> Request:
        """Starts pooling `bags` by "sum", "mean" or "max". The CPU pools the indices that `on_host`
        marks, and its partial sum is added last. It is charged for having chosen them."""
        request, (cold, own) = Request(table, bags, mode), self._split(table, bags, on_host)
        stored = self._tables[table]
        layout, mode = stored.layout, "max" if mode == "max" else "sum"
        counted = len(bags.indices) * (on_host is not None and bool(layout.units))
        if len(cold.indices):
            shares = layout.lookups(cold), layout.columns()
            for piece, (first_bag, share), run in zip(stored.pieces, *shares, strict=True):
                if len(share.indices):
                    bagged = share.indices, share.offsets, share.weights
                    job = Lookup(piece.table, *bagged, mode=mode)
                    request.partials.append(Partial(first_bag, run[0], share.offsets))
                    request.jobs.append((piece, job, request.partials[-1]))
        if len(own.indices):
            request.partials.append(partial := Partial(0, 0, own.offsets))
            filled = int(np.count_nonzero(np.diff(own.offsets)))
            work = Work(pooled_bags=filled, pooled_bytes=4 * layout.shape.dim * filled)
            request.reaches.append((Access.READ, own.indices, work))
            if self._has_values:
                request.compute = bind(self._pool, stored, own, mode, partial)
        return self._queue(request, Work(counted_keys=counted, packed_keys=len(cold.indices)))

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
        is_sorted: bool = False,
    ) -> Request:
        """Starts a step of the optimizer, given the gradient of each bag's sum or mean. A `rate`
        of NaN moves the same bytes in the same time, but changes nothing. If it `is_sorted`, the
        CPU has been charged for that by `sort`.

        The rows that `on_host` marks stay in the CPU's cache, so every later request must mark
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
        request, (cold, own) = Request(table, bags), self._split(table, bags, on_host)
        stored, keys = self._tables[table], len(cold.indices) * self.in_unit
        if len(own.indices):
            self._change(request, Access.UPDATE, distinct(own.indices), len(own.indices))
        if keys:
            stored.is_trained, layout = True, stored.layout
            shares = zip(stored.pieces, layout.shares(cold), layout.columns(), strict=True)
            for piece, share, (first, end) in shares:
                if len(share.indices):
                    job = Update(
                        *(piece.table, share.indices, share.offsets, share.weights),
                        gradients=gradients[:, first:end],
                        learning_rate=0 if math.isnan(rate) else rate,
                        optimizer=self.optimizer.name,
                    )
                    parts = within_buffer(job, self.platform.machine.pool)
                    if self._deferrals and on_host is None:
                        parts = map(self._deferrals.allow, parts)
                    request.jobs += [(piece, part, None) for part in parts]
        elif len(cold.indices):
            self._change(request, Access.REWRITE, distinct(cold.indices), len(cold.indices))
        if request.reaches and not math.isnan(rate):
            own = own if self.in_unit else bags
            request.compute = bind(self._step, stored, own, gradients, rate, step)
        return self._queue(request, Work() if is_sorted else self._sorting(cold))

    def sort(self, table: int, bags: Bags, *, on_host: Mask | None = None) -> None:
        """Starts the part of an update that needs no gradients, which can overlap the look-up."""
        work = self._sorting(self._split(table, bags, on_host)[0])
        if work.sorted_keys:
            self._cpu.run("sort", work, lambda: None)

    def _sorting(self, bags: Bags) -> Work:
        """The CPU sorts the indices by row. It packs an entry for each, and one for each row."""
        if not self.in_unit:
            return Work()
        keys = len(bags.indices)
        return Work(sorted_keys=keys, packed_keys=keys + len(distinct(bags.indices)))

    def host_read(self, table: int, rows: Ints) -> Request:
        """Starts the CPU's own reading of these rows through its cache."""
        return self._queue(Request(table, Bags.none(0), reaches=[(Access.READ, rows, Work())]))

    def host_sum(self, table: int, gradients: int) -> Request:
        """Starts the CPU's adding up of so many rows of gradients."""
        self._change(
            request := Request(table, Bags.none(0)), Access.UPDATE, np.arange(0), gradients
        )
        return self._queue(request)

    def host_write(self, table: int, rows: Ints, stored: RowSource, gradients: int = 0) -> Request:
        """Starts the CPU's changing of these distinct rows to what `stored` has for them, for
        which it adds up so many `gradients`. No unit may be working on the table."""
        if self._has_values:
            self._tables[table][rows] = stored[rows]
        elif self.platform.machine.pool.cache_kib:
            self._tables[table].flush_caches(rows)
        access = Access.REWRITE if self.layouts[table].units else Access.UPDATE
        self._change(request := Request(table, Bags.none(0)), access, rows, gradients)
        return self._queue(request)

    def write_back(self) -> None:
        """Starts to write back the updated rows in the caches of the CPU and of the units. No
        update may be under way."""
        self.outstanding += 1
        self._cpu.write_back(bind(self._finish, Request(0, Bags.none(0))))
        units = set(self.units.deferring if self.units else ())
        for table, stored in enumerate(self._tables):
            if own := [piece for piece in stored.pieces if piece.table.unit in units]:
                jobs = [(piece, Update.write_back(piece.table), None) for piece in own]
                self._queue(Request(table, Bags.none(0), jobs=list(jobs)))
                units -= set(stored.layout.units)

    def read(self, table: int, rows: Ints) -> NDArray[Any]:
        """Rows as they are now, with their state, in no time. No update may be under way."""
        return self._tables[table][rows]

    def drain(self) -> None:
        while self.outstanding:
            self._clock.step()

    def _split(self, table: int, bags: Bags, on_host: Mask | None) -> tuple[Bags, Bags]:
        """The bags, cut down to the units' rows and to the CPU's."""
        layout, indices = self.layouts[table], bags.indices
        if len(indices) and not 0 <= indices.min() <= indices.max() < layout.shape.rows:
            rows = layout.shape.rows
            bad = indices[(indices < 0) | (indices >= rows)][0]
            raise InputError(f"index {bad} is out of range: expected 0 to {rows - 1}")
        if not layout.units:
            return Bags.none(bags.rows), bags
        if on_host is None or not on_host.any():
            return bags, Bags.none(bags.rows)
        return only(bags, np.flatnonzero(~on_host)), only(bags, np.flatnonzero(on_host))

    def _change(self, request: Request, access: Access, rows: Ints, gradients: int) -> None:
        """The CPU sorts the gradients by row, adds up those of each, and updates the row."""
        shape = self.layouts[request.table].shape
        work = Work(
            sorted_keys=gradients,
            added_bytes=gradients * shape.row_bytes,
            applied_bytes=len(rows) * (shape.row_bytes + shape.state_bytes),
        )
        request.reaches.append((access, rows, work))

    def _pool(self, table: StoredTable, bags: Bags, mode: str, partial: Partial) -> None:
        rows, places = np.unique(bags.indices, return_inverse=True)
        partial.values = self._on_host(table[rows]).look_up(
            places, bags.offsets, mode, bags.weights
        )

    def _step(
        self, table: StoredTable, bags: Bags, gradients: Floats, rate: float, step: int
    ) -> None:
        if not self._has_values:
            table.flush_caches(bags.indices)
            return
        rows, places = np.unique(bags.indices, return_inverse=True)
        self._on_host(stored := table[rows]).update(
            places, bags.offsets, gradients, rate, "sum", bags.weights, step
        )
        table[rows] = stored

    def _on_host(self, rows: NDArray[Any]) -> ReferenceTable:
        """The CPU computes as a unit does, so a row's place changes no bit of its update."""
        rule = type(self.optimizer).updated
        return ReferenceTable(rows, optimizer=self.optimizer, in_unit=self.in_unit, host_rule=rule)

    def _queue(self, request: Request, packing: Work | None = None) -> Request:
        """The CPU prepares the commands at once, even if the request has to wait for another."""
        self.outstanding += 1
        self._waiting[request.table].append(request)
        if packing and (request.jobs or packing.counted_keys):
            request.is_packed = False
            packing.stored_bytes = sum(job.command_bytes for _, job, _ in request.jobs)
            self._cpu.run("pack", packing, bind(self._packed, request))
        else:
            self._start_waiting(request.table)
        return request

    def _packed(self, request: Request) -> None:
        request.is_packed = True
        self._start_waiting(request.table)

    def _start_waiting(self, table: int) -> None:
        waiting, running = self._waiting[table], self._running[table]
        while waiting and waiting[0].is_packed and not any(map(waiting[0].must_follow, running)):
            running.add(request := waiting.popleft())
            request.started_ps, ended = self._clock.now_ps, bind(self._end_part, request)
            request.parts_left = max(len(request.jobs) + len(request.reaches), 1)
            if request.compute:
                request.compute()
            for piece, job, partial in request.jobs:
                piece.load(job.indices, to_change=isinstance(job, Update))
                self._jobs[piece.units.submit(job)] = request, piece.table.unit, partial
                self.table_bytes[table] += job.command_bytes + job.result_bytes
            for access, rows, work in request.reaches:
                self._cpu.reach(access, table, rows, work, ended)
            if not request.jobs and not request.reaches:
                self._cpu.run("nothing", Work(), ended)

    def _receive(self, completion: Completion[Pooled]) -> None:
        request, unit, partial = self._jobs.pop(completion.ticket)
        if partial:
            partial.values = completion.values
        name = f"{'look up' if request.mode else 'update'} table {request.table}"
        start_ps = max(request.started_ps, self._unit_free_ps[unit])
        self._unit_free_ps[unit] = end_ps = self._clock.now_ps
        self._clock.timeline.add(f"pooling units/unit {unit}", name, start_ps, end_ps)
        self._end_part(request)

    def _end_part(self, request: Request) -> None:
        request.parts_left -= 1
        if request.parts_left:
            return
        self._running[request.table].remove(request)
        if joined_bytes := self._join(request):
            self._cpu.run("join", Work(joined_bytes=joined_bytes), bind(self._finish, request))
        else:
            self._finish(request)
        self._start_waiting(request.table)

    def _join(self, request: Request) -> int:
        """Gives a look-up its values. Returns the bytes that the CPU reads to add or divide them,
        which are only the units' sums, since its own are in its registers."""
        if not request.mode:
            return 0
        layout, partials = self.layouts[request.table], request.partials
        dim = layout.shape.dim
        adds = layout.row_parts * bool(request.jobs) + len(request.reaches) > 1
        if self._has_values and all(partial.values is not None for partial in partials):
            request.values = join(dim, partials, request.bags.offsets, request.mode, adds=adds)
        if not adds and request.mode != "mean":
            return 0
        sums = sum(int(np.count_nonzero(job.lengths)) for _, job, _ in request.jobs)
        return 4 * dim * sums // layout.column_parts

    def _finish(self, request: Request) -> None:
        self.outstanding -= 1
        request.finished_ps, request.jobs, request.partials = self._clock.now_ps, [], []
        if request.then:
            request.then(request.values)
