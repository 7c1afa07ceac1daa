"""The clock, the tickets and the waiting that every block's API shares."""

import bisect
import itertools
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

from nearmem.host_driver.blocks.bus import Bus
from nearmem.models.errors import DeviceError, InputError

Values = TypeVar("Values")


@dataclass(frozen=True, eq=False)
class Completion(Generic[Values]):
    """The end of one piece of work."""

    ticket: int
    values: Values
    """What the work gave: a DPU's `Launch`, a look-up's pooled rows, or None."""
    finished_ps: int
    """When the host learnt of it."""


def earliest(*times_ps: int | None) -> int | None:
    """The first of some deadlines, where None stands for never."""
    return min((each for each in times_ps if each is not None), default=None)


class Block(ABC, Generic[Values]):
    """Hardware that works asynchronously: `submit` returns a ticket, and `wait` a Completion.

    Each block has a `submit` of its own, which calls `_new_ticket`. An engine calls `_complete`
    or `_fail` for each ticket, from `_collect` or `_sleep`.
    """

    bus: Bus | None = None
    """The way to the RTL or to the board. A model has none."""

    def __init__(self) -> None:
        self.outstanding = 0
        """The number of tickets that `wait` has yet to answer."""
        self._tickets = itertools.count()
        self._completions: list[Completion[Values]] = []
        self._failures: deque[DeviceError] = deque()

    @property
    @abstractmethod
    def now_ps(self) -> int:
        """The host's simulated time."""

    @abstractmethod
    def advance(self, duration_ps: int) -> None:
        """Lets the host's time pass. Submitted work goes on meanwhile."""

    def wait(self, deadline_ps: int | None = None) -> list[Completion[Values]]:
        """Lets time pass until some work has finished, but never past the deadline.

        It returns everything that has finished since the last call, and an empty list if the
        deadline came first. Work that failed raises DeviceError, and the other completions are
        kept for the next call. To wait for ever with nothing outstanding is an InputError.
        """
        if deadline_ps is None and not self.outstanding:
            raise InputError("nothing to wait for: submit some work first")
        self._collect()
        while not self._failures:
            now_ps = self.now_ps
            known = bisect.bisect_right(self._completions, now_ps, key=_finished_ps)
            if known or (deadline_ps is not None and deadline_ps <= now_ps):
                done, self._completions = self._completions[:known], self._completions[known:]
                self.outstanding -= known
                return done
            self._sleep(earliest(deadline_ps, *map(_finished_ps, self._completions[:1])))
            self._collect()
        self.outstanding -= 1
        raise self._failures.popleft()

    def drain(self) -> list[Completion[Values]]:
        """Waits for all outstanding work."""
        done = []
        while self.outstanding:
            done += self.wait()
        return done

    @property
    def rtl_cycles(self) -> int:
        """The cycles of RTL that were really evaluated, over all instances."""
        return self.bus.rtl_cycles if self.bus else 0

    def close(self) -> None:
        """Frees the simulator or the board."""
        if self.bus:
            self.bus.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _new_ticket(self) -> int:
        self.outstanding += 1
        return next(self._tickets)

    def _complete(self, ticket: int, values: Values, finished_ps: int) -> None:
        """`finished_ps` may lie ahead, and `wait` then keeps the completion until that time."""
        bisect.insort(self._completions, Completion(ticket, values, finished_ps), key=_finished_ps)

    def _withdraw(self, ticket: int) -> None:
        """Drops the completion of work that the block submitted for itself, if it succeeded."""
        kept = [each for each in self._completions if each.ticket != ticket]
        self.outstanding -= len(self._completions) - len(kept)
        self._completions = kept

    def _fail(self, error: DeviceError) -> None:
        self._failures.append(error)

    def _collect(self) -> None:
        """Takes note of the work that has ended, without letting time pass."""

    @abstractmethod
    def _sleep(self, deadline_ps: int | None) -> None:
        """Lets time pass until something has happened, or until the deadline."""


def _finished_ps(completion: Completion[Values]) -> int:
    return completion.finished_ps
