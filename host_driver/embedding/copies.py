"""The hardware's copy of a table whose true rows are kept, and changed, by someone else."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from nearmem.models.learners.base import Floats
from nearmem.models.tables import Ints

_Number = TypeVar("_Number", bound=np.generic)
_VALUES_AT_ONCE = 1 << 18  # few enough to stay in the processor's cache


class Copy:
    """What the hardware should hold of one table, and so the reference that it is checked against.

    Indexing it gives rows as they are stored: the values, and then the optimizer's state.
    """

    def __init__(self, name: str, values: Floats, state: Floats) -> None:
        self.name, self.values, self.state = name, values.copy(), state
        self.rows, self.dim = values.shape
        self.is_used = np.zeros(self.rows, np.bool_)
        """For each row, whether it has been looked up or changed."""

    def __getitem__(self, rows: Ints) -> Floats:
        values = self.values.take(rows, axis=0)
        return np.hstack([values, self.state.take(rows, axis=0)]) if self.state.size else values

    def __setitem__(self, rows: Ints, stored: Floats) -> None:
        put_rows(self.values, rows, stored[:, : self.dim])
        self.is_used[rows] = True
        if self.state.size:
            self.state[rows] = stored[:, self.dim :]

    def differing(self, truth: Floats, among: Ints | None = None) -> NDArray[np.int64]:
        """The rows in which `truth` differs by any bit, of those in `among` or of all."""
        ours, theirs = self.values.view(np.int32), truth.view(np.int32)
        found: list[Ints] = [np.arange(0)]
        step = max(_VALUES_AT_ONCE // self.dim, 1)
        for first in range(0, self.rows if among is None else len(among), step):
            if among is None:
                differs = ours[first : first + step] != theirs[first : first + step]
            else:
                some = among[first : first + step]
                differs = ours.take(some, axis=0) != rows_of(theirs, some)
            if differs.any():
                places = first + np.flatnonzero(differs.any(axis=1))
                found.append(places if among is None else among[places])
        return np.concatenate(found, dtype=np.int64)


def rows_of(matrix: NDArray[_Number], rows: Ints) -> NDArray[_Number]:
    """`take` is several times faster than indexing, but first copies a strided matrix whole."""
    return matrix.take(rows, axis=0) if matrix.flags.c_contiguous else matrix[rows]


def put_rows(matrix: Floats, rows: Ints, values: Floats) -> None:
    """`matrix[rows] = values`, which is faster if each row is moved as one item."""
    if matrix.flags.c_contiguous:
        row = np.dtype((np.void, matrix.shape[1] * matrix.itemsize))
        matrix.view(row)[:, 0][rows] = np.ascontiguousarray(values).view(row)[:, 0]
    else:
        matrix[rows] = values
