"""The work that is under way on the ranks, and the simulated time that it takes."""

from collections import Counter, deque
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from nearmem.host_driver.timeline import Timeline

Job = TypeVar("Job")
# When several of these go on at once, the time is booked under the first.
BOOKED = ("kernel", "launch", "to_dpu", "from_dpu")


class Step(NamedTuple):
    """Steps that go on at once and have the same `shares` each get an equal part of it."""

    part: str
    duration_ps: int
    shares: Hashable | None = None


@dataclass
class _Work(Generic[Job]):
    job: Job
    lanes: dict[Hashable, deque[Step]]
    """For each lane, what is left of its steps."""


class Schedule(Generic[Job]):
    """A job has steps for each of its lanes, which are ranks. Lanes work side by side, and the job
    holds them all until the last has ended."""

    def __init__(self) -> None:
        self.clock_ps = 0
        """The time of everything, such as loading, which is no part that is booked."""
        self.parts_ps = dict.fromkeys(BOOKED, 0)
        self.timeline = Timeline()
        self._under_way: list[_Work[Job]] = []
        self._since_ps: dict[str, int] = {}

    @property
    def now_ps(self) -> int:
        """The time that has been booked."""
        return sum(self.parts_ps.values())

    @property
    def is_idle(self) -> bool:
        return not self._under_way

    def is_free(self, lanes: Iterable[Hashable]) -> bool:
        return not any(lane in work.lanes for lane in lanes for work in self._under_way)

    def left_ps(self, lanes: Iterable[Hashable]) -> int:
        """How long the busiest of some lanes would still take if it shared nothing."""
        queues = (work.lanes.get(lane, ()) for lane in lanes for work in self._under_way)
        return max((sum(step.duration_ps for step in steps) for steps in queues), default=0)

    def start(self, job: Job, steps: Mapping[Hashable, Iterable[Step]]) -> None:
        lanes = {
            lane: deque(step for step in each if step.duration_ps) for lane, each in steps.items()
        }
        self._under_way.append(_Work(job, lanes))

    def advance(self) -> list[Job]:
        """Lets time pass until some jobs have ended, and gives those. One must be under way."""
        while not (ended := [work for work in self._under_way if not any(work.lanes.values())]):
            self._end_a_step()
        self._under_way = [work for work in self._under_way if any(work.lanes.values())]
        return [work.job for work in ended]

    def _end_a_step(self) -> None:
        queues = self._queues()
        users = Counter(steps[0].shares for steps in queues)
        users[None] = 1
        passed_ps = min(steps[0].duration_ps * users[steps[0].shares] for steps in queues)
        parts = [part for part in BOOKED if any(steps[0].part == part for steps in queues)]
        for steps in queues:
            step = steps.popleft()
            if left_ps := step.duration_ps - passed_ps // users[step.shares]:
                steps.appendleft(step._replace(duration_ps=left_ps))
        self.clock_ps += passed_ps
        if parts:
            self._book(parts, passed_ps)

    def _queues(self) -> list[deque[Step]]:
        return [steps for work in self._under_way for steps in work.lanes.values() if steps]

    def _book(self, parts: list[str], passed_ps: int) -> None:
        """The timeline gets a span for as long as any rank is at a part."""
        self._since_ps = dict.fromkeys(parts, self.now_ps) | self._since_ps
        self.parts_ps[parts[0]] += passed_ps
        going_on = {steps[0].part for steps in self._queues()}
        for part in parts:
            if part not in going_on:
                track = "dpus/kernel" if part == "kernel" else f"host/{part}"
                self.timeline.add(track, part, self._since_ps.pop(part), self.now_ps)
