"""Descriptors as flows, which share engines, wires and host memory between two events."""

import heapq
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import inf

import numpy as np

from nearmem.hdl.dma.interface import DESCRIPTORS_IN_FLIGHT, Queue
from nearmem.host_driver.blocks.dma.api import HOST, Transfer
from nearmem.models.machine import Machine
from nearmem.models.units import PS_PER_NS
from nearmem.sims.blocks.dma.model.costs import Cost, Costs


@dataclass(slots=True, eq=False)
class Flow:
    ticket: int
    transfer: Transfer
    cost: Cost
    is_fetched: bool = False
    left: float = 1.0
    """The share of its rows that has yet to move."""
    own_speed: float = 0.0
    """In shares a picosecond, as far as its own engine and link decide."""
    speed: float = 0.0


class Flows:
    """A descriptor is rung, fetched, moved when those before it have been, and completed.

    An engine's two classes share a direction as its arbiter has them; reads come before writes
    on the wire; and all flows through an overloaded host memory slow down alike. What peers send
    beyond a wire's rate queues up before it, and delays their completions.
    """

    def __init__(self, machine: Machine, devices: int, costs: Costs, seed: int) -> None:
        self._costs, self._burst = costs, machine.dma.foreground_burst
        self._doorbell_ps = machine.pcie.doorbell_ns * PS_PER_NS
        self._jitter_ps = machine.pcie.jitter_ns * PS_PER_NS
        self._random = np.random.default_rng(seed)
        self._queues: list[list[deque[Flow]]] = [[deque() for _ in Queue] for _ in range(devices)]
        self._moving: list[Flow] = []
        self._timers: list[tuple[float, int, Callable[[Flow], None], Flow]] = []
        self._order = itertools.count()
        self._changed: set[int] = set()
        self._now_ps, self._next_end_ps, self._host_is_full = 0.0, inf, False
        self._next_to_end: Flow | None = None
        self._wire_loads: dict[int, float] = {}
        self._wire_backlogs_ps: dict[int, float] = {}
        self._completion_ps: dict[tuple[int, int], float] = {}
        self.completed: deque[Flow] = deque()
        """Those whose completion has reached the host."""

    def submit(self, ticket: int, transfer: Transfer) -> None:
        flow = Flow(ticket, transfer, self._costs.of(transfer))
        self._after(self._doorbell_ps, self._ring, flow)

    def run(self, end_ps: float, *, until_completion: bool = False) -> float:
        """Returns the time at which it stopped."""
        while not (until_completion and self.completed):
            timer_ps = self._timers[0][0] if self._timers else inf
            if self._changed and timer_ps > self._now_ps:
                self._share()
            event_ps = min(timer_ps, self._next_end_ps)
            self._move(min(event_ps, end_ps))
            if event_ps > end_ps or event_ps == inf:
                break
            if event_ps == timer_ps:
                *_, action, flow = heapq.heappop(self._timers)
                action(flow)
            elif self._next_to_end:
                self._end(self._next_to_end)
        return self._now_ps

    def _after(self, delay_ps: float, action: Callable[[Flow], None], flow: Flow) -> None:
        heapq.heappush(self._timers, (self._now_ps + delay_ps, next(self._order), action, flow))

    def _queue_of(self, flow: Flow) -> deque[Flow]:
        return self._queues[flow.transfer.near.place][flow.transfer.queue]

    def _ring(self, flow: Flow) -> None:
        queue = self._queue_of(flow)
        queue.append(flow)
        if len(queue) <= DESCRIPTORS_IN_FLIGHT:
            self._fetch(flow)

    def _fetch(self, flow: Flow) -> None:
        trips = flow.cost.fetches + (not flow.transfer.is_write)
        stall_ps = self._jitter_ps and self._random.random() * self._jitter_ps
        delay_ps = flow.cost.lead_ps + self._queueing_ps(flow, trips) + stall_ps
        self._after(delay_ps, self._arrive, flow)

    def _queueing_ps(self, new: Flow, trips: int) -> float:
        """What its trips to the host lose behind requests that are already in flight."""
        device, wait_ps = new.transfer.near.place, 0.0
        for flow in self._moving:
            shares_link = flow.transfer.near.place == device and not flow.transfer.is_write
            if flow.speed and (shares_link or self._host_is_full):
                each_ps = flow.cost.in_flight / flow.speed - self._costs.trip_ps
                wait_ps = max(wait_ps, min(trips * each_ps, flow.left / flow.speed))
        return wait_ps

    def _arrive(self, flow: Flow) -> None:
        flow.is_fetched = True
        if self._queue_of(flow)[0] is flow:
            self._start(flow)

    def _start(self, flow: Flow) -> None:
        self._moving.append(flow)
        self._changed.add(flow.transfer.near.place)

    def _end(self, flow: Flow) -> None:
        self._moving.remove(flow)
        self._next_end_ps = inf
        self._changed.add(flow.transfer.near.place)
        self._complete(flow)
        queue = self._queue_of(flow)
        queue.popleft()
        if len(queue) >= DESCRIPTORS_IN_FLIGHT:
            self._fetch(queue[DESCRIPTORS_IN_FLIGHT - 1])
        if queue and queue[0].is_fetched:
            queue[0].cost = queue[0].cost._replace(engine_ps=queue[0].cost.following_ps)
            self._start(queue[0])

    def _complete(self, flow: Flow) -> None:
        done_ps = self._now_ps + self._costs.trip_ps / 2
        if self._wire_backlogs_ps:
            done_ps += max(self._wire_backlogs_ps.get(wire, 0) for wire, _ in _wires(flow))
        queue = flow.transfer.near.place, flow.transfer.queue
        self._completion_ps[queue] = done_ps = max(done_ps, self._completion_ps.get(queue, 0))
        heapq.heappush(self._timers, (done_ps, next(self._order), self.completed.append, flow))

    def _move(self, time_ps: float) -> None:
        if not self._now_ps < time_ps < inf:
            return
        elapsed_ps, self._now_ps = time_ps - self._now_ps, time_ps
        for flow in self._moving:
            flow.left -= flow.speed * elapsed_ps
        loads, backlogs_ps = self._wire_loads, self._wire_backlogs_ps
        for wire in loads.keys() | backlogs_ps.keys():
            backlog_ps = backlogs_ps.pop(wire, 0) + (loads.get(wire, 0) - 1) * elapsed_ps
            if backlog_ps > 0:
                backlogs_ps[wire] = backlog_ps

    def _share(self) -> None:
        for device in self._changed:
            heads = [q[0] if q and q[0].is_fetched else None for q in self._queues[device]]
            self._share_direction(heads[2:], *self._share_direction(heads[:2], 1.0, 1.0))
        self._changed.clear()
        host = sum(flow.own_speed * flow.cost.host_ps for flow in self._moving)
        self._host_is_full, soonest_ps, has_peers = host > 1, inf, False
        for flow in self._moving:
            is_peer = flow.transfer.far.place != HOST
            has_peers |= is_peer
            flow.speed = flow.own_speed if is_peer or host <= 1 else flow.own_speed / host
            if flow.speed and flow.left < soonest_ps * flow.speed:
                soonest_ps, self._next_to_end = max(flow.left, 0) / flow.speed, flow
        self._next_end_ps = self._now_ps + soonest_ps
        loads: dict[int, float] = {}
        self._wire_loads = loads
        if has_peers or self._wire_backlogs_ps:
            for flow in self._moving:
                for wire, busy_ps in _wires(flow):
                    loads[wire] = loads.get(wire, 0) + flow.speed * busy_ps

    def _share_direction(
        self, classes: list[Flow | None], up: float, down: float
    ) -> tuple[float, float]:
        """Takes what it needs of the shares of the two wires that are free. Returns the rest."""
        engine_ps = up_ps = down_ps = 0.0
        mix = [
            (f, w / f.cost.requests) for f, w in zip(classes, (self._burst, 1), strict=True) if f
        ]
        if not mix:
            return up, down
        for flow, share in mix:
            engine_ps += share * flow.cost.engine_ps
            up_ps += share * flow.cost.up_ps
            down_ps += share * flow.cost.down_ps
        rate = min(1 / engine_ps, max(up, 0) / up_ps)
        if not mix[0][0].transfer.is_write:
            rate = min(rate, down / down_ps)
        for flow, share in mix:
            flow.own_speed = share * rate
        return up - rate * up_ps, down - rate * down_ps


def _wires(flow: Flow) -> Iterator[tuple[int, float]]:
    """Each wire that it uses, and for how long. A device's two are numbered side by side."""
    near, far, cost = flow.transfer.near.place, flow.transfer.far.place, flow.cost
    yield 2 * near, cost.up_ps
    yield 2 * near + 1, cost.down_ps
    if far != HOST:
        yield 2 * far + flow.transfer.is_write, cost.peer_ps
