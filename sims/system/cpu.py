"""The host's threads, which read, add, sort, count and update at the machine's rates."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nearmem.host_driver.platform import Access, Action, Work
from nearmem.host_driver.pooling.layout import Layout
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.tables import Ints
from nearmem.models.timing.pool.card import link_gb_per_s
from nearmem.models.units import PS_PER_NS
from nearmem.sims.system.clock import Clock, Queue
from nearmem.sims.system.events import Event, Part
from nearmem.sims.system.ledger import Ledger
from nearmem.sims.system.memory.addresses import lay_out
from nearmem.sims.system.memory.controllers import Controllers, Mode, Traffic, thinning
from nearmem.sims.system.memory.core import Core
from nearmem.sims.system.memory.sharing import Memory

_FIRST, _ROWS, _BACKGROUND = range(3)
_TRACKS = "host/threads", "host/rows", "host/background"
_READS = Event.HIT_BYTE, Event.MISSED_BYTE
_EVENTS = {
    "packed_keys": Event.PACKED_KEY,
    "counted_keys": Event.COUNTED_KEY,
    "sorted_keys": Event.SORTED_KEY,
    "queue_operations": Event.QUEUE_OPERATION,
    "pooled_bags": Event.POOLED_BAG,
    "pooled_bytes": Event.POOLED_BYTE,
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


class _Stay(NamedTuple):
    """A job's time in one memory, and the part of that in which it uses the ranks."""

    memory: Memory
    time_ps: float
    rank_ps: float


class Cpu:
    """A job is split evenly over the threads. Its time on them, which the ledger's costs give,
    overlaps its time in memory, and it ends when both have passed.

    The devices use the `main` memory, the host's tables lie in its `own` DRAM, and the units' in
    `dram`. All three may be the same. If `dram` is another, a row of it that misses the cache
    crosses the link, and is then cached and updated as if it were the host's own.
    """

    def __init__(
        self, clock: Clock, ledger: Ledger, main: Memory, own: Memory, dram: Memory
    ) -> None:
        self.lookups = Counter[str]()
        """The "hits" and "misses" of its look-ups in the cache, in 64 B lines."""
        self._clock, self._ledger, self._main, self._dram = clock, ledger, main, dram
        self._own = own
        self.threads, self._ends_ps = Queue(), [0] * len(_TRACKS)
        self._reaches: list[tuple[Access, _Reach]] = []
        self._thread_ps, self._cache_ps = map(ledger.event_ps, (Part.THREADS, Part.CACHE))
        self.place([])

    def place(
        self,
        layouts: Sequence[Layout],
        fetches: Sequence[float] | None = None,
        *,
        is_trained: bool = False,
    ) -> None:
        """Takes the tables that `reach` names, and empties the cache. Given the `fetches` from
        each in a usual batch, only a sample of the addresses is followed, which saves time."""
        self._layouts, self._home = layouts, self._own
        if self._ledger.machine.spills(sum(layout.shape.packed_bytes for layout in layouts)):
            self._home, self._ledger.has_far_memory = self._dram, True
        if self._home is not self._dram:
            layouts = [Layout(layout.shape, "host", ()) for layout in layouts]
        machine = self._home.machine
        self._spans = lay_out(layouts, machine.dram.page_bytes)
        shapes = [layout.shape for layout in layouts]
        self._core = Core(machine.host, shapes, self._spans, is_trained=is_trained)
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
        stays = []
        if work.read_bytes or work.written_bytes:
            times_ps = self._main.stream(work.read_bytes, work.written_bytes, work.row_bytes)
            stays.append(_Stay(self._main, *times_ps))
        priority, events = _BACKGROUND if background else _FIRST, _events([work])
        if work.is_prefetched:
            self._hide_reads(events)
        share = work.threads / self._ledger.members(Part.THREADS) if work.threads else 1
        self._queue(name, priority, events, stays, [then], share)

    def reach(self, access: Access, table: int, rows: Ints, work: Work, then: Action) -> None:
        self._reaches.append((access, _Reach(table, rows, work, then)))

    def write_back(self, then: Action) -> None:
        if self._cache:
            self._queue("write back", _ROWS, {}, [self._counted(self._cache.flush())], [then])
        else:
            then()

    def plan(self) -> float:
        """Starts on the rows of several tables at once, so that the memory's queues stay full."""
        if self._reaches and not (self.threads.jobs and self.threads.jobs[0].priority < _ROWS):
            groups, seen = defaultdict(list), Counter[tuple[Access, int]]()
            for access, reach in self._reaches:
                is_far = self._home is not self._dram and bool(self._layouts[reach.table].units)
                groups[access, is_far, seen[access, reach.table]].append(reach)
                seen[access, reach.table] += 1
            self._reaches = []
            for (access, is_far, _), group in groups.items():
                self._start(access, group, is_far=is_far)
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

    def _start(self, access: Access, group: Sequence[_Reach], *, is_far: bool) -> None:
        events, stays = _events(each.work for each in group), []
        if rows := [(each.table, each.rows) for each in group if len(each.rows)]:
            spans = self._addresses(rows, access is not Access.READ)
            if access is Access.REWRITE:
                hits, (misses, stay) = 0, self._rewrite(rows)
            else:
                ahead_ps = sum(job.left_ps for job in self._home.cpu.jobs)
                traffic = self._controllers().access(*spans, Mode(access), ahead_ps)
                hits, misses, stay = traffic.hits, traffic.misses, self._counted(traffic)
            stays = [stay]
            if is_far and misses:
                stays = self._cross(access, rows, BURST_BYTES * misses, stay)
            if is_far or self._home is not self._own:
                events[Event.FAR_MISSED_BYTE] += BURST_BYTES * misses
            reached = sum(len(own) for _, own in rows)
            for event, count in self._core.reach(reached, *spans, hits, misses).items():
                events[event] += round(count)
            if access is Access.READ:
                self.lookups.update(hits=hits, misses=misses)
        name = "lookup" if access is Access.READ else "update"
        self._queue(name, _ROWS, events, stays, [each.then for each in group])

    def _cross(
        self, access: Access, rows: Sequence[tuple[int, Ints]], size_bytes: int, stay: _Stay
    ) -> list[_Stay]:
        """What it takes to fetch these bytes across the link, together with the `stay` that is
        counted already. The CPU cannot load from a card, so the card's DMA engine copies the rows
        to the host's DRAM, and copies rewritten ones back."""
        far, is_rewrite = self._dram, access is Access.REWRITE
        widths = [self._layouts[table].shape.row_bursts * BURST_BYTES for table, _ in rows]
        row_bytes = round(np.average(widths, weights=[len(own) for _, own in rows]))
        stays = [] if is_rewrite else [stay]
        time_ps, rank_ps = stay[1:] if is_rewrite else far.stream(size_bytes, 0, row_bytes)
        if far.machine.card.enabled:
            copied = (2 * size_bytes, 2 * size_bytes) if is_rewrite else (0, size_bytes)
            stays.append(
                _Stay(self._own, *self._own.stream(*copied, self._own.machine.dram.page_bytes))
            )
            time_ps = max(time_ps, size_bytes * PS_PER_NS / link_gb_per_s(far.machine, row_bytes))
        return [*stays, _Stay(far, time_ps + far.machine.cxl.round_trip_ps, rank_ps)]

    def _rewrite(self, rows: Iterable[tuple[int, Ints]]) -> tuple[int, _Stay]:
        """Gives the bursts that it reads, and their time on the busiest channel and rank."""
        memory, machine = self._dram, self._dram.machine
        counts, channels = np.zeros((machine.units, 3)), machine.dram.channels
        for table, own in rows:
            layout = self._layouts[table]
            in_part = np.bincount(own % layout.row_parts, minlength=layout.row_parts)
            each = [[piece.stored_bursts] * 2 + [2] for piece in layout.pieces()]
            counts[list(layout.units)] += in_part[layout.parts(), None] * each
        for unit in np.flatnonzero(counts[:, 0]).tolist():
            memory.count(*counts[unit].tolist(), unit=unit)
        by_channel = counts.reshape(-1, channels, 3).sum(axis=0)
        busiest = by_channel.max(axis=0) * channels
        link_ps = machine.cxl.burst_ps * counts[:, 0].sum()
        time_ps = max(memory.time_ps(*busiest), link_ps)
        most = counts.max(axis=0) * len(counts)
        rank_ps = memory.rank_ps(memory.time_ps(*most), most[2])
        time_ps = max(time_ps, rank_ps) + machine.host.memory_latency_ns * PS_PER_NS
        return int(counts[:, 0].sum()), _Stay(memory, time_ps, rank_ps)

    def _addresses(self, rows: Iterable[tuple[int, Ints]], with_state: bool) -> tuple[Ints, Ints]:
        spans = [self._spans[table][with_state].of(own) for table, own in rows]
        addresses, sizes = map(np.concatenate, zip(*spans, strict=True))
        return addresses, sizes

    def _controllers(self) -> Controllers:
        self._cache = self._cache or Controllers(self._home.machine, thinning=self._thinning)
        return self._cache

    def _counted(self, traffic: Traffic) -> _Stay:
        home = self._home
        home.count(traffic.reads, traffic.writes, traffic.activates)
        return _Stay(home, traffic.time_ps, home.rank_ps(traffic.time_ps, traffic.activates))

    def _queue(
        self,
        name: str,
        priority: int,
        events: Mapping[Event, int],
        stays: Sequence[_Stay],
        thens: Sequence[Action],
        share_of_threads: float = 1,
    ) -> None:
        clock, queued_ps = self._clock, self._clock.now_ps
        threads_ps = cache_ps = 0.0
        for event, count in events.items():
            self._ledger.counts[event, None] += count
            threads_ps += count * self._thread_ps.get(event, 0)
            cache_ps += count * self._cache_ps.get(event, 0)
        threads_ps = max(threads_ps / share_of_threads, cache_ps)
        parts_left = 1 + sum(stay.time_ps > 0 for stay in stays)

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
        for memory, memory_ps, rank_ps in stays:
            if memory_ps:
                memory.cpu.add(priority, memory_ps, end_part, rank_ps / memory_ps)


def _events(works: Iterable[Work]) -> defaultdict[Event, int]:
    events: defaultdict[Event, int] = defaultdict(int)
    for work in works:
        for name, event in _EVENTS.items():
            if count := getattr(work, name):
                events[event] += count
    return events
