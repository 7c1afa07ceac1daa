"""The hardware's copy of a table whose true rows are kept, and changed, by someone else."""

from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.data.types import Bags
from nearmem.models.learners.base import Floats, Ints
from nearmem.models.optimizers import Optimizer
from nearmem.models.reference.pool.table import ReferenceTable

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
        self.values[rows], self.is_used[rows] = stored[:, : self.dim], True
        if self.state.size:
            self.state[rows] = stored[:, self.dim :]

    def differing(self, truth: Floats, among: Ints | None = None) -> Ints:
        """The rows in which `truth` differs by any bit, of those in `among` or of all."""
        ours, theirs, found = self.values.view(np.int32), truth.view(np.int32), [np.arange(0)]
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
        return np.concatenate(found)


class Update(NamedTuple):
    """One step of the optimizer on one table."""

    copy: Copy
    bags: Bags
    gradients: Floats
    """A row for each bag."""
    rate: float
    step: int
    rows: Ints
    """The distinct rows of the bags, in rising order."""
    summed: int
    """The number of gradients that the host has had to add up first."""

    def outcome(self, optimizer: Optimizer, *, in_unit: bool) -> Floats:
        """`rows` as they will be stored afterwards, by the reference."""
        stored, bags = self.copy[self.rows], self.bags
        places = np.searchsorted(self.rows, bags.indices)
        with np.errstate(all="ignore"):
            ReferenceTable(stored, 1, optimizer, in_unit).update(
                places, bags.offsets, self.gradients, self.rate, "sum", bags.weights, self.step
            )
        return stored


def rows_of(matrix: NDArray[_Number], rows: Ints) -> NDArray[_Number]:
    """`take` is several times faster than indexing, but first copies a strided matrix whole."""
    return matrix.take(rows, axis=0) if matrix.flags.c_contiguous else matrix[rows]
