"""The one clock, on which the blocks, the CPU and the memory all advance together."""

import heapq
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from nearmem.host_driver.blocks.base import Block, Completion
from nearmem.host_driver.platform import Action, IdleError
from nearmem.host_driver.timeline import Timeline


class Process(Protocol):
    """A modelled part, whose rates are constant between two events."""

    def plan(self) -> float:
        """Sets its rates, and gives the time until its next event, which may be infinite."""

    def advance(self, duration_ps: int) -> list[Action]:
        """Gives the callbacks of the work that has ended in this time."""


@dataclass(order=True, slots=True)
class _Job:
    priority: int
    number: int
    left_ps: float = field(compare=False)
    then: Action = field(compare=False)
    share: float = field(compare=False)


class Queue:
    """Jobs that one part serves by priority, the lowest first, and then in order of arrival."""

    def __init__(self) -> None:
        self.jobs: list[_Job] = []
        self.given_ps = 0.0
        """The time of all jobs so far."""
        self._numbers = itertools.count()

    def add(self, priority: int, time_ps: float, then: Action, share: float = 0) -> None:
        """`share` is whatever the part needs to know of the job that it is serving."""
        self.given_ps += time_ps
        heapq.heappush(self.jobs, _Job(priority, next(self._numbers), time_ps, then, share))

    def next_ps(self, speed: float = 1) -> float:
        return self.jobs[0].left_ps / speed if self.jobs and speed else math.inf

    def serve(self, time_ps: float) -> list[Action]:
        ended = []
        if self.jobs:
            self.jobs[0].left_ps -= time_ps
        while self.jobs and self.jobs[0].left_ps < 1e-3:
            ended.append(heapq.heappop(self.jobs).then)
        return ended


@dataclass(eq=False)
class Attached:
    """A block on the clock. Its own time passes at `speed`, which the memory lowers while others
    use its DRAM."""

    block: Block[Any]
    take: Callable[[Completion[Any]], object]
    speed: float = 1.0

    def lead(self, duration_ps: float) -> tuple[list[Completion[Any]], int]:
        """Runs until it has finished some work. Gives that, and the time that has passed."""
        start_ps = self.block.now_ps
        end_ps = None if duration_ps == math.inf else start_ps + round(duration_ps * self.speed)
        done = self.block.wait(end_ps)
        passed_ps = math.ceil((self.block.now_ps - start_ps) / self.speed)
        return done, int(min(passed_ps, duration_ps) if done else duration_ps)

    def follow(self, duration_ps: int) -> list[Completion[Any]]:
        block, done = self.block, []
        end_ps = block.now_ps + round(duration_ps * self.speed)
        while block.outstanding and block.now_ps < end_ps:
            done += block.wait(end_ps)
        block.advance(max(end_ps - block.now_ps, 0))
        return done


class Clock:
    """Blocks affect each other only through the host and its memory. While one alone has work,
    the clock sleeps on that one. While several have, they advance together in quanta."""

    def __init__(self, quantum_ps: int) -> None:
        self.now_ps, self.timeline = 0, Timeline()
        self.processes: list[Process] = []
        self.blocks: list[Attached] = []
        self._quantum_ps = quantum_ps
        self._timers: list[tuple[int, int, Action]] = []
        self._numbers = itertools.count()

    def at(self, time_ps: int, action: Action) -> None:
        if time_ps <= self.now_ps:
            action()
        else:
            heapq.heappush(self._timers, (time_ps, next(self._numbers), action))

    def step(self, deadline_ps: int | None = None) -> None:
        end_ps = math.inf if deadline_ps is None else deadline_ps
        while self.now_ps < end_ps and not self._advance(end_ps):
            pass

    def _advance(self, end_ps: float) -> bool:
        """Goes on to the next event, and says whether anyone was told of it."""
        duration_ps = min(end_ps, self._timers[0][0] if self._timers else math.inf) - self.now_ps
        for process in self.processes:
            if (next_ps := process.plan()) < duration_ps:
                duration_ps = math.ceil(next_ps)
        busy = [each for each in self.blocks if each.block.outstanding and each.speed]
        done = {}
        if busy:
            most_ps = min(duration_ps, self._quantum_ps) if len(busy) > 1 else duration_ps
            done[busy[0]], duration_ps = busy[0].lead(most_ps)
        elif duration_ps == math.inf:
            raise IdleError("the host waits, but has nothing under way")
        for each in self.blocks:
            if each not in done:
                done[each] = each.follow(int(duration_ps))
        self.now_ps += int(duration_ps)
        actions = []
        for process in self.processes:
            actions += process.advance(int(duration_ps))
        while self._timers and self._timers[0][0] <= self.now_ps:
            actions.append(heapq.heappop(self._timers)[2])
        for each, completions in done.items():
            for completion in completions:
                each.take(completion)
        for action in actions:
            action()
        return bool(actions) or any(done.values())
