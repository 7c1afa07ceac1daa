"""Small array tools that the scheduler's parts share."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.data.types import Bags
from nearmem.models.learners.bags import join
from nearmem.models.learners.base import Batch, Ints
from nearmem.models.tables import GOLDEN

_Array = TypeVar("_Array", bound=NDArray[Any])


def groups(labels: NDArray[np.integer[Any]], count: int) -> list[Ints]:
    """For each label below `count`, where it occurs, in rising order."""
    order = labels.astype(np.uint16).argsort(kind="stable")  # 16 bits get a radix sort
    ends = np.bincount(labels, minlength=count).cumsum().tolist()
    return [order[start:end] for start, end in pairwise([0, *ends])]


def run_starts(values: Ints) -> NDArray[np.bool_]:
    """Whether each value differs from the one before it."""
    starts = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


def grown(array: _Array, size: int, fill: int = 0) -> _Array:
    """`array`, or a copy with room for `size` entries. Doubling keeps the copying linear."""
    if size <= len(array):
        return array
    larger = np.full_like(array, fill, shape=max(size, 2 * len(array)))
    larger[: len(array)] = array
    return cast(_Array, larger)


def scrambled(keys: Ints) -> NDArray[np.uint64]:
    """Knuth's multiplicative hash. Its high bits are the good ones."""
    return keys.view(np.uint64) * GOLDEN


def is_among(values: Ints, others: Ints) -> NDArray[np.bool_]:
    """`np.isin` for values of 0 or more, by sorting, which is several times faster."""
    ordered = np.append(np.sort(others), -1)
    return np.asarray(ordered[np.searchsorted(ordered[:-1], values)] == values)


def join_bags(parts: Sequence[Bags]) -> Bags:
    """The bags of one or more `parts` of one table, one after another."""
    if len(parts) == 1:
        return parts[0]
    every = join([Batch(each.indices, each.offsets, each.weights) for each in parts])
    return Bags(parts[0].rows, every.keys, every.offsets, every.weights)
