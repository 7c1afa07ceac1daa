"""Jobs queued on pooling units that share channels, as a flow: time jumps from event to event."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from nearmem.models.timing.pool.costs import Phase


@dataclass
class _QueuedPhase:
    phase: Phase
    ticket: int | None
    """Set on a job's last phase."""
    left: float = 1.0


class Flow:
    """Each unit works through its phases in order. Those on a channel share it evenly, except
    that none takes more than it can use; a phase that gets less slows down in proportion.
    Each direction of a CXL link is shared in the same way, by the units of all channels."""

    def __init__(self, units: int, channels: int, buffer_ps: float = 0) -> None:
        """`buffer_ps` is the link's time to fill a command buffer, or 0 if there is no link."""
        self.now_ps = 0.0
        self.busy_ps = [0.0] * units
        self.starved_ps = 0.0
        """How much of all the units' busy time went to waiting for a channel or the link."""
        self.active_ps, self.stretches = 0.0, 0
        """The time in which any unit was busy, and the number of unbroken stretches in it."""
        self._queues: list[deque[_QueuedPhase]] = [deque() for _ in range(units)]
        self._channels, self._buffer_ps = channels, buffer_ps
        self._known_ps: dict[int, float] | None = None  # the lengths, until a phase comes or goes

    def add(self, unit: int, ticket: int, phases: Sequence[Phase]) -> None:
        self.stretches += not any(self._queues)
        queue, queued = self._queues[unit], [_QueuedPhase(phase, None) for phase in phases]
        if self._buffer_ps and queue and queue[-1].left == 1:
            self._send_early(queue[-1], queued[0])
        queued[-1].ticket = ticket
        queue.extend(queued)
        self._known_ps = None

    def _send_early(self, earlier: _QueuedPhase, later: _QueuedPhase) -> None:
        """A job's start fills the command buffer while the link carries the last job's results."""
        down_ps, up_ps = earlier.phase.link_ps
        later_down_ps, later_up_ps = later.phase.link_ps
        moved_ps = min(later_down_ps, self._buffer_ps, max(up_ps - down_ps, 0))
        earlier.phase = earlier.phase._replace(link_ps=(down_ps + moved_ps, up_ps))
        later.phase = later.phase._replace(link_ps=(later_down_ps - moved_ps, later_up_ps))

    def step(self, end_ps: float) -> list[int]:
        """Runs to the end of the next phase, or to `end_ps`. Returns the jobs that ended."""
        lengths_ps = self._known_ps = (
            self._lengths_ps() if self._known_ps is None else self._known_ps
        )
        ends = (self._queues[unit][0].left * length for unit, length in lengths_ps.items())
        step_ps = min(min(ends, default=math.inf), end_ps - self.now_ps)
        self.now_ps = end_ps if step_ps == end_ps - self.now_ps else self.now_ps + step_ps
        self.active_ps += step_ps if lengths_ps else 0
        ended = []
        for unit, length_ps in lengths_ps.items():
            work = self._queues[unit][0]
            self.busy_ps[unit] += step_ps
            self.starved_ps += step_ps * (1 - work.phase.unit_ps / length_ps)
            if work.left * length_ps > step_ps + 1:
                work.left -= step_ps / length_ps
                continue
            self._known_ps = None
            if (ticket := self._queues[unit].popleft().ticket) is not None:
                ended.append(ticket)
        return ended

    def _lengths_ps(self) -> dict[int, float]:
        """For each busy unit, how long the whole of its phase would take at its present share."""
        lengths_ps: dict[int, float] = {}
        for channel in range(self._channels):
            units = range(channel, len(self._queues), self._channels)
            phases = {unit: self._queues[unit][0].phase for unit in units if self._queues[unit]}
            lengths_ps |= _shared({unit: phase[:2] for unit, phase in phases.items()})
        for direction in range(2 if self._buffer_ps else 0):
            lengths_ps = _shared(
                {
                    unit: (length_ps, self._queues[unit][0].phase.link_ps[direction])
                    for unit, length_ps in lengths_ps.items()
                }
            )
        return lengths_ps


def _shared(demands: dict[int, tuple[float, float]]) -> dict[int, float]:
    """How long each unit takes when all share one resource, given its time otherwise and the time
    for which it needs the resource."""
    lengths_ps, spare = {}, 1.0
    by_appetite = sorted(demands.items(), key=lambda each: each[1][1] / each[1][0])
    for position, (unit, (alone_ps, needed_ps)) in enumerate(by_appetite):
        share = spare / (len(demands) - position)
        lengths_ps[unit] = max(alone_ps, needed_ps / share)
        spare -= needed_ps / lengths_ps[unit]
    return lengths_ps
