"""Jobs queued on pooling units that share channels, as a flow: time jumps from event to event."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from nearmem.host_driver.blocks.pool.timing import JobTime, Phase
from nearmem.models.machine import Machine
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.timing.pool.estimates import channel_ps


@dataclass(slots=True)
class _Queued:
    """What is left of a phase."""

    unit_ps: float
    down_bytes: float
    up_bytes: float
    ticket: int
    is_receiving: bool
    length_ps: float = math.inf
    """How long the rest would take at its present share."""


class Flow:
    """Each unit works through its phases in order. Those on a channel share it evenly, except that
    none takes more than it can use, and that gradients go to one unit after another. A phase that
    gets less slows down in proportion. Each direction of a CXL link is shared in the same way, by
    the units of all channels."""

    def __init__(self, machine: Machine, units: int) -> None:
        self.now_ps = 0.0
        self.busy_ps = [0.0] * units
        self.starved_ps = 0.0
        """How much of all the units' busy time went to waiting for a channel or the link."""
        self.active_ps, self.stretches = 0.0, 0
        """The time in which any unit was busy, and the number of unbroken stretches in it."""
        self._queues = [deque[_Queued]() for _ in range(units)]
        self._channels, self._link_ps = machine.dram.channels, machine.cxl.busy_ps(1, 0)
        self._down_ps, self._up_ps = channel_ps(machine, 1, 0), channel_ps(machine, 0, 1)
        self._buffer_bytes = machine.pool.command_bursts * BURST_BYTES
        self._changed = set[int]()  # the channels on which a phase has come or gone

    def add(self, unit: int, ticket: int, job: JobTime) -> None:
        self.stretches += not any(self._queues)
        queue, phases = self._queues[unit], [_Queued(*job.working, ticket, is_receiving=False)]
        if job.receiving != Phase(0):
            phases.insert(0, _Queued(*job.receiving, ticket, is_receiving=True))
        if queue:
            self._send_early(queue[-1], phases[0])
        queue.extend(phases)
        self._changed.add(unit % self._channels)

    def _send_early(self, earlier: _Queued, later: _Queued) -> None:
        """A job's start fills the command buffer in time that the last job leaves unused."""
        used_ps = earlier.down_bytes * self._down_ps + earlier.up_bytes * self._up_ps
        spare_bytes = max(earlier.unit_ps - used_ps, 0) / self._down_ps
        if self._link_ps:
            spare_bytes = (
                max(earlier.unit_ps / self._link_ps, earlier.up_bytes) - earlier.down_bytes
            )
        moved_bytes = max(min(later.down_bytes, self._buffer_bytes, spare_bytes), 0)
        earlier.down_bytes += moved_bytes
        later.down_bytes -= moved_bytes

    def step(self, end_ps: float) -> list[int]:
        """Runs to the end of the next phase, or to `end_ps`. Returns the jobs that ended."""
        heads = [(unit, queue[0]) for unit, queue in enumerate(self._queues) if queue]
        if self._changed:
            self._plan([own for _, own in heads])
        step_ps = min(
            min((own.length_ps for _, own in heads), default=math.inf), end_ps - self.now_ps
        )
        self.now_ps = end_ps if step_ps == end_ps - self.now_ps else self.now_ps + step_ps
        self.active_ps += step_ps if heads else 0
        ended = []
        for unit, own in heads:
            self.busy_ps[unit] += step_ps
            self.starved_ps += step_ps * (1 - own.unit_ps / own.length_ps)
            if own.length_ps > step_ps + 1:
                left = 1 - step_ps / own.length_ps
                own.unit_ps *= left
                own.down_bytes *= left
                own.up_bytes *= left
                own.length_ps -= step_ps
                continue
            self._changed.add(unit % self._channels)
            if not self._queues[unit].popleft().is_receiving:
                ended.append(own.ticket)
        return ended

    def _plan(self, heads: Sequence[_Queued]) -> None:
        for channel in range(self._channels) if self._link_ps else self._changed:
            own = [queue[0] for queue in self._queues[channel :: self._channels] if queue]
            for each in own:
                each.length_ps = each.unit_ps
            _share(own, self._down_ps, self._up_ps)
        if self._link_ps:
            _share(heads, self._link_ps, 0)
            _share(heads, 0, self._link_ps)
        self._changed.clear()


def _share(phases: Sequence[_Queued], down_ps: float, up_ps: float) -> None:
    """Lengthens the phases so that they fit one resource, which takes so long over a byte."""

    def needed_ps(phase: _Queued) -> float:
        return phase.down_bytes * down_ps + phase.up_bytes * up_ps

    working = [each for each in phases if not each.is_receiving]
    working.sort(key=lambda each: needed_ps(each) / each.length_ps)
    receiving = sorted((each for each in phases if each.is_receiving), key=lambda each: each.ticket)
    spare, rivals = 1.0, len(working) + bool(receiving and down_ps)
    for place, phase in enumerate([*working, *receiving]):
        if need_ps := needed_ps(phase):
            share = max(spare / max(rivals - place, 1), 1e-9)
            phase.length_ps = max(phase.length_ps, need_ps / share)
            spare -= need_ps / phase.length_ps
