"""The host's side of training: its transfers, and an account of what it waited for."""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from nearmem.host_driver.blocks.base import Completion
from nearmem.host_driver.blocks.dma.api import Dma, Rows, Traffic
from nearmem.host_driver.platform import IdleError, Platform
from nearmem.models.errors import HangError
from nearmem.models.learners.base import Floats
from nearmem.models.units import PS_PER_NS, PS_PER_US

COMPUTE = "compute"
POOL = "pool"
"""The phase in which the devices wait for their bags to be pooled in the host's memory."""
_OWN_PHASES = ("sync", "upkeep", POOL)  # the host's share, whatever is in flight
_COUNTS = ("phases_ps", "host_share_ps", "counters")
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
    """

    def __init__(self, platform: Platform, dma: Dma | None = None) -> None:
        self._platform, self._dma, machine = platform, dma, platform.machine
        self.clock, self.cpu, self.timeline = platform.clock, platform.cpu, platform.clock.timeline
        self.reaction_ps = round(machine.host.reaction_ns * PS_PER_NS)
        self.call_ps = round(machine.device.transfer_us * PS_PER_US)
        self.phases_ps: Counter[str] = Counter()
        self.host_share_ps: Counter[str] = Counter()
        self.counters: Counter[str] = Counter()
        self.checksum = 0
        """See `Reference.checksum`."""
        self.on_wake: list[Callable[[], None]] = []
        """Each starts background work, whenever the driver is about to wait."""
        self._earlier: Counter[str] = Counter()
        self._tickets = itertools.count()
        self._unfinished: set[int] = set()
        self._flights: dict[int, _Flight] = {}
        self._calls_ps: dict[tuple[int, bool], int] = {}  # when each thread's last call starts
        self._track_ends_ps: dict[str, int] = {}
        if dma:
            platform.attach(dma, self._land)

    @property
    def dma(self) -> Dma:
        assert self._dma, "this host has no devices"
        return self._dma

    @property
    def now_ps(self) -> int:
        return self.clock.now_ps

    @property
    def time_ps(self) -> int:
        """The time of the whole run, with what came before a checkpoint."""
        return self.phases_ps.total()

    @property
    def traffic(self) -> Traffic:
        counts = asdict(self._dma.traffic if self._dma else Traffic())
        return Traffic(**{key: count + self._earlier[key] for key, count in counts.items()})

    def account(self) -> dict[str, Any]:
        """What a checkpoint keeps of the time and bytes so far."""
        totals = {"traffic": asdict(self.traffic), "counts": self._platform.counts()}
        return {name: getattr(self, name) for name in _COUNTS} | totals

    def restore(self, account: Mapping[str, Any]) -> None:
        """Replaces everything that has been counted so far."""
        for name in _COUNTS:
            setattr(self, name, Counter(account.get(name, {})))
        self._earlier.subtract(asdict(self.traffic))
        self._earlier.update(account["traffic"])
        self._platform.restore(account)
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

        def start() -> None:
            flight = _Flight(ticket, f"device {device}/{lane}", name, self.now_ps, then)
            self._flights[self.dma.submit(device, source, target, background=background)] = flight

        self.clock.at(self._call_end_ps(device, background), start)
        return ticket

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
                self._step(phase, deadline_ps)
        self.timeline.add("host/driver", phase, start_ps, self.now_ps)

    def sleep(self, phase: str, until_ps: int) -> None:
        self.wait(phase, lambda: False, until_ps)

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

    def _step(self, phase: str, deadline_ps: int | None) -> None:
        start_ps, links_are_busy = self.now_ps, bool(self._flights)
        is_calling = bool(self._unfinished)
        try:
            self.clock.step(deadline_ps)
        except IdleError:
            raise HangError(f"the policy waits in its {phase}, but has nothing under way") from None
        self.phases_ps[phase] += (passed_ps := self.now_ps - start_ps)
        if phase in _OWN_PHASES:
            self.host_share_ps[phase] += passed_ps
        elif phase != COMPUTE and not links_are_busy:
            self.host_share_ps[CALLS if is_calling else phase] += passed_ps

    def _land(self, transfer: Completion[None]) -> None:
        ticket, track, name, begun_ps, then = self._flights.pop(transfer.ticket)
        self._unfinished.remove(ticket)
        start_ps = max(begun_ps, self._track_ends_ps.get(track, 0))
        self.timeline.add(track, name, start_ps, self.now_ps)
        self._track_ends_ps[track] = self.now_ps
        if then:
            then()
