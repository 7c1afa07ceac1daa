"""The host's threads, which read, add, sort, count and update at the machine's rates."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nearmem.host_driver.platform import Access, Action, Work
from nearmem.host_driver.pooling.layout import Layout
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.tables import Ints
from nearmem.models.units import PS_PER_NS
from nearmem.sims.system.clock import Clock, Queue
from nearmem.sims.system.events import Event, Part
from nearmem.sims.system.ledger import Ledger
from nearmem.sims.system.memory.addresses import lay_out
from nearmem.sims.system.memory.controllers import Controllers, Mode, Traffic, thinning
from nearmem.sims.system.memory.sharing import Memory

_FIRST, _ROWS, _BACKGROUND = range(3)
_TRACKS = "host/threads", "host/rows", "host/background"
_READS = Event.HIT_BYTE, Event.MISSED_BYTE
_EVENTS = {
    "packed_keys": Event.PACKED_KEY,
    "counted_keys": Event.COUNTED_KEY,
    "sorted_keys": Event.SORTED_KEY,
    "queue_operations": Event.QUEUE_OPERATION,
    "stored_bytes": Event.STORED_BYTE,
    "joined_bytes": Event.JOINED_BYTE,
    "added_bytes": Event.ADDED_BYTE,
    "applied_bytes": Event.APPLIED_BYTE,
    "trained_samples": Event.TRAINED_SAMPLE,
    "dense_values": Event.DENSE_VALUE,
    "sparse_values": Event.SPARSE_VALUE,
    "barrier_waits": Event.BARRIER_WAIT,
    "cached_bytes": Event.HIT_BYTE,
    "read_bytes": Event.MISSED_BYTE,
}


class _Reach(NamedTuple):
    table: int
    rows: Ints
    work: Work
    then: Action


class Cpu:
    """A job is split evenly over the threads. Its time on them, which the ledger's costs give,
    overlaps its time in memory, and it ends when both have passed.

    The devices use the `main` memory, and placed tables lie in `dram`, which may be the same.
    """

    def __init__(self, clock: Clock, ledger: Ledger, main: Memory, dram: Memory) -> None:
        self.lookups = Counter[str]()
        """The "hits" and "misses" of its look-ups in the cache, in 64 B lines."""
        self._clock, self._ledger, self._main, self._dram = clock, ledger, main, dram
        self.threads, self._ends_ps = Queue(), [0] * len(_TRACKS)
        self._reaches: list[tuple[Access, _Reach]] = []
        self._thread_ps, self._cache_ps = map(ledger.event_ps, (Part.THREADS, Part.CACHE))
        self.place([])

    def place(self, layouts: Sequence[Layout], fetches: Sequence[float] | None = None) -> None:
        """Takes the tables that `reach` names, and empties the cache. Given the `fetches` from
        each in a usual batch, only a sample of the addresses is followed, which saves time."""
        machine = self._ledger.machine
        self._layouts, self._spans = layouts, lay_out(layouts, machine.dram.page_bytes)
        self._cache: Controllers | None = None
        self._thinning = 1
        if fetches is not None:
            size_bytes = np.dot(fetches, [layout.shape.row_bytes for layout in layouts])
            self._thinning = thinning(machine, sum(fetches), size_bytes)

    def preload(self, rows: Mapping[int, Ints], *, updated: bool) -> None:
        """Puts rows of each table into the cache, as work before the run would have."""
        mode = Mode.PRELOAD_UPDATED if updated else Mode.PRELOAD
        self._controllers().access(*self._addresses(rows.items(), updated), mode)

    def run(self, name: str, work: Work, then: Action, *, background: bool = False) -> None:
        times_ps = 0.0, 0.0
        if work.read_bytes or work.written_bytes:
            times_ps = self._main.stream(work.read_bytes, work.written_bytes, work.row_bytes)
        priority, events = _BACKGROUND if background else _FIRST, _events([work])
        if work.is_prefetched:
            self._hide_reads(events)
        share = work.threads / self._ledger.members(Part.THREADS) if work.threads else 1
        self._queue(name, priority, events, self._main, times_ps, [then], share)

    def reach(self, access: Access, table: int, rows: Ints, work: Work, then: Action) -> None:
        self._reaches.append((access, _Reach(table, rows, work, then)))

    def write_back(self, then: Action) -> None:
        if self._cache:
            times_ps = self._counted(self._cache.flush())
            self._queue("write back", _ROWS, {}, self._dram, times_ps, [then])
        else:
            then()

    def plan(self) -> float:
        """Starts on the rows of several tables at once, so that the memory's queues stay full."""
        if self._reaches and not (self.threads.jobs and self.threads.jobs[0].priority < _ROWS):
            groups, seen = defaultdict(list), Counter[tuple[Access, int]]()
            for access, reach in self._reaches:
                groups[access, seen[access, reach.table]].append(reach)
                seen[access, reach.table] += 1
            self._reaches = []
            for (access, _), group in groups.items():
                self._start(access, group)
        return self.threads.next_ps()

    def advance(self, duration_ps: int) -> list[Action]:
        return self.threads.serve(duration_ps)

    def _hide_reads(self, events: defaultdict[Event, int]) -> None:
        """The bytes that arrive while the threads compute cost them no time."""
        times_ps = {event: n * self._thread_ps.get(event, 0) for event, n in events.items()}
        waiting_ps = sum(times_ps.pop(event, 0) for event in _READS)
        share = min(sum(times_ps.values()) / waiting_ps, 1) if waiting_ps else 0
        for event in _READS:
            events[Event.PREFETCHED_BYTE] += (hidden := round(share * events[event]))
            events[event] -= hidden

    def _start(self, access: Access, group: Sequence[_Reach]) -> None:
        events, times_ps = _events(each.work for each in group), (0.0, 0.0)
        if rows := [(each.table, each.rows) for each in group if len(each.rows)]:
            if access is Access.REWRITE:
                hits, (misses, times_ps) = 0, self._rewrite(rows)
            else:
                spans = self._addresses(rows, access is Access.UPDATE)
                ahead_ps = sum(job.left_ps for job in self._dram.cpu.jobs)
                traffic = self._controllers().access(*spans, Mode(access), ahead_ps)
                hits, misses, times_ps = traffic.hits, traffic.misses, self._counted(traffic)
            events[Event.HIT_BYTE] += BURST_BYTES * hits
            events[Event.MISSED_BYTE] += BURST_BYTES * misses
            if access is Access.READ:
                self.lookups.update(hits=hits, misses=misses)
        name = "lookup" if access is Access.READ else "update"
        self._queue(name, _ROWS, events, self._dram, times_ps, [each.then for each in group])

    def _rewrite(self, rows: Iterable[tuple[int, Ints]]) -> tuple[int, tuple[float, float]]:
        """Gives the bursts that it reads, and their time on the busiest channel and rank."""
        memory, channels = self._dram, self._ledger.machine.dram.channels
        counts = np.zeros((self._ledger.members(Part.RANKS), 3))
        for table, own in rows:
            layout = self._layouts[table]
            in_part = np.bincount(own % layout.row_parts, minlength=layout.row_parts)
            each = [[piece.stored_bursts] * 2 + [2] for piece in layout.pieces()]
            counts[list(layout.units)] += in_part[layout.parts(), None] * each
        for unit in np.flatnonzero(counts[:, 0]).tolist():
            memory.count(*counts[unit].tolist(), unit=unit)
        by_channel = counts.reshape(-1, channels, 3).sum(axis=0)
        busiest = by_channel.max(axis=0) * channels
        link_ps = self._ledger.machine.cxl.burst_ps * counts[:, 0].sum()
        time_ps = max(memory.time_ps(*busiest), link_ps)
        most = counts.max(axis=0) * len(counts)
        rank_ps = memory.rank_ps(memory.time_ps(*most), most[2])
        time_ps = max(time_ps, rank_ps) + self._ledger.machine.host.memory_latency_ns * PS_PER_NS
        return int(counts[:, 0].sum()), (time_ps, rank_ps)

    def _addresses(self, rows: Iterable[tuple[int, Ints]], with_state: bool) -> tuple[Ints, Ints]:
        spans = [self._spans[table][with_state].of(own) for table, own in rows]
        addresses, sizes = map(np.concatenate, zip(*spans, strict=True))
        return addresses, sizes

    def _controllers(self) -> Controllers:
        self._cache = self._cache or Controllers(self._ledger.machine, thinning=self._thinning)
        return self._cache

    def _counted(self, traffic: Traffic) -> tuple[float, float]:
        self._dram.count(traffic.reads, traffic.writes, traffic.activates)
        return traffic.time_ps, self._dram.rank_ps(traffic.time_ps, traffic.activates)

    def _queue(
        self,
        name: str,
        priority: int,
        events: Mapping[Event, int],
        memory: Memory,
        times_ps: tuple[float, float],
        thens: Sequence[Action],
        share_of_threads: float = 1,
    ) -> None:
        clock, queued_ps, (memory_ps, rank_ps) = self._clock, self._clock.now_ps, times_ps
        threads_ps = cache_ps = 0.0
        for event, count in events.items():
            self._ledger.counts[event, None] += count
            threads_ps += count * self._thread_ps.get(event, 0)
            cache_ps += count * self._cache_ps.get(event, 0)
        threads_ps = max(threads_ps / share_of_threads, cache_ps)
        parts_left = 1 + (memory_ps > 0)

        def end_part() -> None:
            nonlocal parts_left
            if not (parts_left := parts_left - 1):
                start_ps = max(queued_ps, self._ends_ps[priority])
                clock.timeline.add(_TRACKS[priority], name, start_ps, clock.now_ps)
                self._ends_ps[priority] = clock.now_ps
                for then in thens:
                    then()

        is_free = priority == _BACKGROUND and not threads_ps  # so it need not wait for its turn
        self.threads.add(-1 if is_free else priority, threads_ps, end_part)
        if memory_ps:
            memory.cpu.add(priority, memory_ps, end_part, rank_ps / memory_ps)


def _events(works: Iterable[Work]) -> defaultdict[Event, int]:
    events: defaultdict[Event, int] = defaultdict(int)
    for work in works:
        for name, event in _EVENTS.items():
            if count := getattr(work, name):
                events[event] += count
    return events
