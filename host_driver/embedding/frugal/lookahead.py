"""The look-ahead: for each row, the steps to come that will read it from the host."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.embedding.arrays import groups, grown
from nearmem.host_driver.embedding.frugal.queue import NEVER
from nearmem.host_driver.embedding.frugal.step import Step
from nearmem.models.learners.base import Ints


@dataclass(frozen=True)
class Reads:
    """Where one step's rows come from."""

    step: Step
    from_host: NDArray[np.bool_]
    """For each use. The others read the owner's own copy."""
    owner_alone: NDArray[np.bool_]
    """For each row, whether its only writer is an owner that keeps a copy."""
    copy_was_old: NDArray[np.bool_]
    """For each row, before this step."""
    host_rows: Ints
    read_again: Ints
    """For each of `host_rows`, the next step to read it from the host: a row's reads are a list."""


class LookAhead:
    """Steps enter in order and leave in order. `window` holds those in between."""

    def __init__(self) -> None:
        self.window: dict[int, Reads] = {}
        self._copy_is_old = np.zeros(0, bool)
        self._first_read = np.arange(0)
        self._last_read = np.arange(0)
        self._last_place = np.zeros(0, np.int32)

    def next_read(self, rows: Ints) -> Ints:
        """The least of each row's read set, or NEVER."""
        return self._first_read[rows]

    def enter(self, step: Step) -> Ints:
        """Returns the rows whose read set was empty, and now holds this step."""
        self._reserve(int(step.rows.max(initial=-1)) + 1)
        was_old = self._copy_is_old[step.rows]
        is_current = step.kept & ~was_old
        owner_alone = (
            step.kept & (np.diff(step.first_use) == 1) & step.by_owner[step.first_use[:-1]]
        )
        self._copy_is_old[step.rows] = ~owner_alone & (not step.is_frozen)
        from_host = ~(step.by_owner & is_current[step.row_of])
        rows = step.rows[~(owner_alone & is_current)]

        is_first = self._first_read[rows] == NEVER
        self._append(rows[~is_first], step.number)
        self._first_read[rows[is_first]] = step.number
        self._last_read[rows], self._last_place[rows] = step.number, np.arange(len(rows))
        again = np.full(len(rows), NEVER)
        self.window[step.number] = Reads(step, from_host, owner_alone, was_old, rows, again)
        new_rows: NDArray[np.int64] = rows[is_first]
        return new_rows

    def leave(self, number: int) -> Reads:
        reads = self.window.pop(number)
        self._first_read[reads.host_rows] = reads.read_again
        return reads

    def old_copies(self) -> Ints:
        """The rows that another device has written since their owner did, before the window."""
        is_old = self._copy_is_old.copy()
        for reads in reversed(self.window.values()):
            is_old[reads.step.rows] = reads.copy_was_old
        return np.flatnonzero(is_old)

    def mark_old(self, rows: Ints) -> None:
        self._reserve(int(rows.max(initial=-1)) + 1)
        self._copy_is_old[rows] = True

    def _append(self, rows: Ints, number: int) -> None:
        by_distance = groups(number - 1 - self._last_read[rows], len(self.window))
        for distance, which in enumerate(by_distance):
            self.window[number - 1 - distance].read_again[self._last_place[rows[which]]] = number

    def _reserve(self, rows: int) -> None:
        self._copy_is_old = grown(self._copy_is_old, rows)
        self._first_read = grown(self._first_read, rows, NEVER)
        self._last_read = grown(self._last_read, rows)
        self._last_place = grown(self._last_place, rows)
