"""What a whole table gives when it lies on several units: the order of additions, and training."""

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from nearmem.models.optimizers import SGD, Optimizer
from nearmem.models.reference.optimizers import updated
from nearmem.models.reference.pool.fma import NEW_NAN
from nearmem.models.reference.pool.unit import UPDATE_RULES, Floats, Ints, Rows, pool, uses_by_row


class WritableRows(Rows, Protocol):
    def __setitem__(self, indices: Ints, rows: NDArray[Any], /) -> None: ...


@dataclass(frozen=True)
class ReferenceTable:
    """A table whose row r lies in part r mod `row_parts`. A row's columns are its values, and
    then the optimizer's state.

    Splitting by column and replication change no bit, so they need no mention here.
    """

    rows: WritableRows
    row_parts: int = 1
    optimizer: Optimizer = SGD
    in_unit: bool = True
    """Whether the units apply the optimizer, if it is one that they can have. They round
    differently from the host's rules."""
    host_rule: Callable[[Optimizer, Floats, Floats, float, int], Floats] = updated
    """What applies the optimizer otherwise. By default, it is the reference's own version."""

    def look_up(
        self,
        indices: Ints,
        offsets: Ints,
        mode: str = "sum",
        weights: Floats | None = None,
        on_host: NDArray[np.bool_] | None = None,
    ) -> Floats:
        """Each part pools its share of a bag in index order. The parts that hold any of the bag
        are then pooled in part order, starting from the first, and a mean is divided last. The
        indices that `on_host` marks form one more part, the last. Joining keeps no NaN's payload.
        """
        parts, count = indices % self.row_parts, self.row_parts
        if on_host is not None and len(indices) and on_host.all():
            count = 1
        elif on_host is not None and on_host.any():
            parts, count = np.where(on_host, count, parts), count + 1
        if count == 1:
            pooled = self._pool(indices, offsets, mode, weights)
        else:
            pooled = np.zeros_like(self._pool(indices[:0], offsets * 0, mode, None))
            started = np.zeros((len(pooled), 1), np.bool_)
            for part in range(count):
                own = np.flatnonzero(parts == part)
                edges = np.searchsorted(own, offsets)
                factors = None if weights is None else weights[own]
                share = self._pool(indices[own], edges, mode, factors)
                present = np.diff(edges)[:, None] > 0
                with np.errstate(all="ignore"):
                    is_max = mode == "max"
                    joined = np.where(share > pooled, share, pooled) if is_max else pooled + share
                pooled = np.where(present, np.where(started, joined, share), pooled)
                started |= present
            pooled[np.isnan(pooled)] = NEW_NAN
        with np.errstate(all="ignore"):
            return pooled / _counts(offsets) if mode == "mean" else pooled

    def update(
        self,
        indices: Ints,
        offsets: Ints,
        gradients: Floats,
        rate: float,
        mode: str = "sum",
        weights: Floats | None = None,
        step: int = 1,
    ) -> None:
        """One step, given a gradient for each bag. A row's gradients are summed in index order,
        wherever the row lies, and then it changes once. A `rate` of NaN changes nothing."""
        if math.isnan(rate) or not len(indices):
            return
        if mode == "mean":
            gradients = gradients / _counts(offsets)
        used, bags, ends, factors = uses_by_row(indices, offsets, weights)
        sums = pool(gradients, bags, ends, "sum", factors)
        self.rows[used] = self.stepped(used, sums, rate, step)

    def stepped(self, used: Ints, sums: Floats, rate: float, step: int) -> Floats:
        """What a step makes of these distinct rows, given the sum of each one's gradients."""
        if self.in_unit and (rule := UPDATE_RULES.get(self.optimizer.name)):
            return rule(self.rows[used], sums, rate)
        return self.host_rule(self.optimizer, self.rows[used], sums, rate, step)

    def _pool(self, indices: Ints, offsets: Ints, mode: str, weights: Floats | None) -> Floats:
        return pool(self._values, indices, offsets, "max" if mode == "max" else "sum", weights)

    @cached_property
    def _values(self) -> Rows:
        width, state_size = self.rows[np.arange(0)].shape[1], self.optimizer.state_size
        if not state_size(width):
            return self.rows
        dim = bisect.bisect_left(range(width), width, lo=1, key=lambda dim: dim + state_size(dim))
        return _FirstColumns(self.rows, dim)


@dataclass(frozen=True)
class _FirstColumns:
    rows: Rows
    count: int

    def __getitem__(self, indices: Ints) -> NDArray[Any]:
        return self.rows[indices][:, : self.count]


def _counts(offsets: Ints) -> Floats:
    return np.maximum(np.diff(offsets), 1).astype(np.float32)[:, None]
