"""When each rank's work ends, and how long the host waits for it."""

from collections.abc import Hashable, Iterable, Mapping

from nearmem.host_driver.blocks.dpu.api import PARTS
from nearmem.host_driver.timeline import Span, Timeline

Rank = Hashable


class Schedule:
    """Each rank does its work in order, and ranks work side by side.

    The time for which the host waits is booked under what the last rank was doing.
    """

    def __init__(self) -> None:
        self.now_ps = 0
        self.waited_ps = dict.fromkeys((*PARTS, "load"), 0)
        self.timeline = Timeline()
        self._queues: dict[Rank, list[Span]] = {}

    def add(self, part: str, durations_ps: Mapping[Rank, int]) -> None:
        """Work that starts once all of its ranks are free, and may last longer on some."""
        before = self._longest(durations_ps)
        start_ps = before[-1].end_ps if before else self.now_ps
        for rank, duration_ps in durations_ps.items():
            self._queues[rank] = [*before, Span("", part, start_ps, start_ps + duration_ps)]
        track = "dpus/kernel" if part == "kernel" else f"host/{part}"
        self.timeline.add(track, part, start_ps, start_ps + max(durations_ps.values()))

    def left_ps(self, ranks: Iterable[Rank]) -> int:
        spans = self._longest(ranks)
        return spans[-1].end_ps - self.now_ps if spans else 0

    def wait(self, ranks: Iterable[Rank], most_ps: int | None = None) -> None:
        deadline_ps = None if most_ps is None else self.now_ps + most_ps
        for span in self._longest(ranks):
            end_ps = min(span.end_ps, deadline_ps or span.end_ps)
            self.waited_ps[span.name] += end_ps - self.now_ps
            self.now_ps = end_ps

    def drain(self) -> None:
        self.wait(list(self._queues))

    def _longest(self, ranks: Iterable[Rank]) -> list[Span]:
        """The unfinished work of the rank that will be busy for longest."""
        queues = (queue for rank in ranks if (queue := self._queues.get(rank)))
        longest = max(queues, key=lambda queue: queue[-1].end_ps, default=[])
        return [span for span in longest if span.end_ps > self.now_ps]
