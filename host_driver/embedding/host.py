"""The host's side of training: one clock for the blocks, and an account of what it waited for."""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from nearmem.host_driver.blocks.base import Block, earliest
from nearmem.host_driver.blocks.dma.api import HOST, Dma, Rows, Traffic
from nearmem.host_driver.blocks.pool.api import Pooled
from nearmem.host_driver.embedding.threads import Threads
from nearmem.host_driver.timeline import Timeline
from nearmem.models.errors import HangError
from nearmem.models.learners.base import Floats
from nearmem.models.machine import Machine
from nearmem.models.units import PS_PER_NS, PS_PER_US

COMPUTE = "compute"
POOL = "pool"
"""The phase in which the devices wait for their bags to be pooled in the host's memory."""
_OWN_PHASES = ("sync", "upkeep", POOL)  # the host's share, whatever is in flight
_COUNTS = ("phases_ps", "host_share_ps", "counters", "wire_bytes")
CALLS = "calls"
"""Stands for a phase in `host_share_ps` while the host only waits for transfers to start."""


class _Flight(NamedTuple):
    ticket: int
    track: str
    name: str
    start_ps: int
    then: Callable[[], None] | None


class Host:
    """Time passes only in `wait` and `sleep`, each of which books it under a phase.

    Outside of compute, time in which no transfer is in flight is the host's share of what is
    exposed, and the rest is the links'.

    The DMA engines and the pooled `tables` affect each other only through the host. While one
    alone has work, the host sleeps on that one and the other follows. While both have, they advance
    together in quanta of its reaction time. Either way, both are at `now_ps` whenever it acts.
    """

    def __init__(
        self, machine: Machine, dma: Dma | None, tables: Block[Pooled] | None = None
    ) -> None:
        self._dma, self._tables = dma, tables
        self._blocks = [block for block in (dma, tables) if block]
        self.threads, self.timeline = Threads(machine.host), Timeline()
        self.reaction_ps = round(machine.host.reaction_ns * PS_PER_NS)
        self.call_ps = round(machine.device.transfer_us * PS_PER_US)
        self.phases_ps: Counter[str] = Counter()
        self.host_share_ps: Counter[str] = Counter()
        self.counters: Counter[str] = Counter()
        self.wire_bytes: Counter[str] = Counter()
        """The payload that each direction of each link has carried."""
        self.checksum = 0
        """See `Reference.checksum`."""
        self.on_wake: list[Callable[[], None]] = []
        """Each starts background work, whenever the driver is about to wait."""
        self.meter: Callable[[], Mapping[str, int]] = dict
        """Reads the counters of the host's memory, if that has any."""
        self._earlier: Counter[str] = Counter()
        self._tickets = itertools.count()
        self._unfinished: set[int] = set()
        self._flights: dict[int, _Flight] = {}
        self._requests: dict[int, Callable[[Pooled], None] | None] = {}
        self._timers: list[tuple[int, int, Callable[[], None]]] = []
        self._calls_ps: dict[tuple[int, bool], int] = {}  # when each thread's last call starts
        self._track_ends_ps: dict[str, int] = {}
        self._align()

    @property
    def dma(self) -> Dma:
        assert self._dma, "this host has no devices"
        return self._dma

    @property
    def now_ps(self) -> int:
        return self._blocks[0].now_ps

    @property
    def is_busy(self) -> bool:
        return bool(self._flights or self._requests or self._timers)

    @property
    def time_ps(self) -> int:
        """The time of the whole run, with what came before a checkpoint."""
        return self.phases_ps.total()

    @property
    def traffic(self) -> Traffic:
        counts = asdict(self._dma.traffic if self._dma else Traffic())
        return Traffic(**{key: count + self._earlier[key] for key, count in counts.items()})

    @property
    def readings(self) -> Counter[str]:
        """`meter`'s counters and the threads' `busy_ps`, with what came before a checkpoint."""
        counts = {**self.meter(), "busy_ps": self.threads.busy_ps}
        return Counter({key: count + self._earlier[key] for key, count in counts.items()})

    def account(self) -> dict[str, Any]:
        """What a checkpoint keeps of the time and bytes so far."""
        totals = {"traffic": asdict(self.traffic), "readings": self.readings}
        return {name: getattr(self, name) for name in _COUNTS} | totals

    def restore(self, account: Mapping[str, Any]) -> None:
        """Replaces everything that has been counted so far."""
        for name in _COUNTS:
            setattr(self, name, Counter(account.get(name, {})))
        self._earlier.subtract(asdict(self.traffic) | self.readings)
        self._earlier.update(account["traffic"] | account.get("readings", {}))
        self.timeline.spans.clear()

    def add_to_checksum(self, values: Floats) -> None:
        """Takes rows as they were read, or gradients as they were applied."""
        self.checksum = (self.checksum + int(values.view(np.uint32).sum(dtype=np.uint32))) % 2**32

    def transfer(
        self,
        name: str,
        device: int,
        source: Rows,
        target: Rows,
        *,
        background: bool = False,
        then: Callable[[], None] | None = None,
    ) -> int:
        """Starts a transfer, and calls `then` on hearing that it has finished."""
        self._unfinished.add(ticket := next(self._tickets))
        lane = ("out" if source.place == device else "in") + (", background" if background else "")
        for place, way in (source.place, "out"), (target.place, "in"):
            if place != HOST:
                self.wire_bytes[f"{place} {way}"] += source.size_bytes

        def start() -> None:
            flight = _Flight(ticket, f"device {device}/{lane}", name, self.now_ps, then)
            self._flights[self.dma.submit(device, source, target, background=background)] = flight

        self.at(self._call_end_ps(device, background), start)
        return ticket

    def expect(self, ticket: int, then: Callable[[Pooled], None] | None = None) -> None:
        """Calls `then` with the result, on hearing that this request to `tables` has finished."""
        self._requests[ticket] = then

    def at(self, time_ps: int, action: Callable[[], None]) -> None:
        if time_ps <= self.now_ps:
            action()
        else:
            heapq.heappush(self._timers, (time_ps, next(self._tickets), action))

    def have_finished(self, tickets: list[int]) -> bool:
        return self._unfinished.isdisjoint(tickets)

    def finish(self, phase: str, tickets: list[int]) -> None:
        """Waits for these transfers."""
        self.wait(phase, lambda: self.have_finished(tickets))

    def wait(self, phase: str, until: Callable[[], bool], deadline_ps: int | None = None) -> None:
        start_ps = self.now_ps
        while not until() and (deadline_ps is None or self.now_ps < deadline_ps):
            self._wake()
            if not until():
                self._take_events(
                    phase, earliest(self.threads.next_event_ps(self.now_ps), deadline_ps)
                )
        self.timeline.add("host/driver", phase, start_ps, self.now_ps)

    def sleep(self, phase: str, until_ps: int) -> None:
        start_ps = self.now_ps
        while self.now_ps < until_ps:
            self._wake()
            self._take_events(phase, until_ps)
        self.timeline.add("host/driver", phase, start_ps, self.now_ps)

    def _call_end_ps(self, device: int, background: bool) -> int:
        """When the software will have started a transfer. Each device has a thread for the
        foreground and one for the background, which make one call at a time. A call takes all the
        transfers that were asked for by its start, as a collective does."""
        start_ps = self._calls_ps.get((device, background), -1 - self.call_ps)
        if start_ps < (now_ps := self.now_ps):
            start_ps = self._calls_ps[device, background] = max(start_ps + self.call_ps, now_ps)
        return start_ps + self.call_ps

    def _wake(self) -> None:
        for start_work in self.on_wake:
            start_work()

    def _take_events(self, phase: str, deadline_ps: int | None) -> None:
        if deadline_ps is None and not self.is_busy:
            raise HangError(f"the policy waits in its {phase}, but has nothing under way")
        start_ps, links_are_busy = self.now_ps, bool(self._flights)
        deadline_ps = earliest(deadline_ps, self._timers[0][0] if self._timers else None)
        pooled = []
        if self._tables and (self._requests or not self._dma):
            poll_ps = start_ps + self.reaction_ps if links_are_busy else None
            pooled = self._tables.wait(earliest(deadline_ps, poll_ps))
            deadline_ps = self._tables.now_ps
        moved = self._dma.wait(deadline_ps) if self._dma else []
        self._align()
        now_ps = self.now_ps
        self.phases_ps[phase] += now_ps - start_ps
        if phase in _OWN_PHASES or (phase != COMPUTE and not links_are_busy):
            is_calling = self._unfinished and not links_are_busy and phase not in _OWN_PHASES
            self.host_share_ps[CALLS if is_calling else phase] += now_ps - start_ps
        for request in pooled:
            if take := self._requests.pop(request.ticket):
                take(request.values)
        for transfer in moved:
            ticket, track, name, begun_ps, then = self._flights.pop(transfer.ticket)
            self._unfinished.remove(ticket)
            self.timeline.add(track, name, max(begun_ps, self._track_ends_ps.get(track, 0)), now_ps)
            self._track_ends_ps[track] = now_ps
            if then:
                then()
        while self._timers and self._timers[0][0] <= now_ps:
            heapq.heappop(self._timers)[2]()

    def _align(self) -> None:
        if self._dma and self._tables and (lead_ps := self._tables.now_ps - self._dma.now_ps):
            (self._dma if lead_ps > 0 else self._tables).advance(abs(lead_ps))
