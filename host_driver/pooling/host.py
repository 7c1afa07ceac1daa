"""The time of the host's own work on rows, beside that of the units."""

from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from nearmem.host_driver.pooling.layout import Layout
from nearmem.host_driver.timeline import Timeline
from nearmem.models.machine import Machine
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.tables import Ints
from nearmem.models.timing.pool import estimates as timing


class HostTime(NamedTuple):
    total_ps: int
    memory_ps: int
    """The part of it in which the host uses the memory channels."""


class CachedRows(Protocol):
    """The host's way to the tables through its cache. `rows` is by table."""

    def look_up(self, rows: Mapping[int, Ints], ahead_ps: int = 0) -> HostTime: ...

    def update(self, rows: Mapping[int, Ints]) -> HostTime: ...

    def flush(self) -> int: ...


@dataclass(frozen=True)
class HostWork:
    """The host's share of one request."""

    table: int
    is_update: bool
    queued_ps: int
    cached: Ints
    """The rows that it reaches through its cache, and that stay there."""
    rewritten: Ints
    """The distinct rows that it updates for the units, and so writes straight back."""
    gradient_bytes: int
    then: Callable[[int], None]
    """Is told when the work will have ended."""


class HostQueue:
    """The host's threads, which do queued work in order, several tables at a time.

    The host has priority on the channels and the ranks. While it reads or writes DRAM, until
    `memory_free_ps`, all units stand still. What it serves from its cache overlaps their work.
    """

    def __init__(
        self,
        machine: Machine,
        layouts: Sequence[Layout],
        cache: CachedRows | None,
        timeline: Timeline,
    ) -> None:
        self.free_ps = self.memory_free_ps = 0
        self.spent_ps = Counter[str]()
        """By "join", "rows" and "memory", which is the part of "rows" that stops the units."""
        self.rewritten_rows, self.rewritten_bytes = Counter[int](), Counter[int]()
        """By unit. Each was read once and written once."""
        self.joined_bytes = 0
        self.queue = deque[HostWork]()
        self._machine, self._layouts = machine, layouts
        self._cache, self._timeline = cache, timeline
        self._joined_ps = 0

    def start(self, now_ps: int) -> None:
        """Begins the next work if the threads are free: as much as names no table twice."""
        if not self.queue or now_ps < self.free_ps:
            return
        is_update, group = self.queue[0].is_update, dict[int, HostWork]()
        while self.queue and self.queue[0].is_update == is_update:
            if self.queue[0].table in group:
                break
            work = self.queue.popleft()
            group[work.table] = work
        total_ps, memory_ps = self._time(group, is_update, now_ps)
        self.free_ps, self.memory_free_ps = now_ps + total_ps, now_ps + memory_ps
        self.spent_ps.update(rows=total_ps, memory=memory_ps)
        self._timeline.add("host/rows", "update" if is_update else "lookup", now_ps, self.free_ps)
        for work in group.values():
            work.then(now_ps + total_ps)

    def join(self, table: int, arrived_ps: int, buffer_bytes: int, sums_bytes: int) -> int:
        """When the host will have gone over a request's results. That comes before queued work."""
        start_ps = max(self._joined_ps, arrived_ps)
        duration_ps = timing.join_ps(self._machine, buffer_bytes, sums_bytes)
        self._joined_ps = start_ps + duration_ps
        if duration_ps:
            self.free_ps = max(self.free_ps, start_ps) + duration_ps
        self.joined_bytes += sums_bytes
        self.spent_ps["join"] += duration_ps
        self._timeline.add("host/join", f"table {table}", start_ps, self._joined_ps)
        return self._joined_ps

    def write_back_ps(self) -> int:
        """Writes the changed rows in the cache to DRAM, and gives the time that this takes."""
        return self._cache.flush() if self._cache else 0

    def _time(self, group: Mapping[int, HostWork], is_update: bool, now_ps: int) -> HostTime:
        total_ps = memory_ps = 0
        if cached := {table: work.cached for table, work in group.items() if len(work.cached)}:
            assert self._cache, "the host serves rows only if it is given its cache"
            ahead_ps = now_ps - max(work.queued_ps for work in group.values())
            cache = self._cache
            total_ps, memory_ps = (
                cache.update(cached) if is_update else cache.look_up(cached, ahead_ps)
            )
        rows, bursts = Counter[int](), Counter[int]()
        for table, work in group.items():
            if not len(work.rewritten):
                continue
            layout = self._layouts[table]
            counts = np.bincount(work.rewritten % layout.row_parts, minlength=layout.row_parts)
            for unit, part, piece in zip(
                layout.units, layout.parts(), layout.pieces(), strict=True
            ):
                rows[unit] += int(counts[part])
                bursts[unit] += int(counts[part]) * piece.stored_bursts
        rewrite_ps = 0
        if rows.total():
            self.rewritten_rows += rows
            self.rewritten_bytes += Counter({unit: BURST_BYTES * bursts[unit] for unit in bursts})
            rewrite_ps = timing.rewrite_ps(self._machine, bursts, rows)
        gradient_bytes = sum(work.gradient_bytes for work in group.values())
        summing_ps = timing.host_cache_ps(self._machine, gradient_bytes)
        return HostTime(total_ps + max(rewrite_ps, summing_ps), memory_ps + rewrite_ps)
