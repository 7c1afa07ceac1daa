"""The host's part of a look-up: joining the units' results, and dividing a mean."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nearmem.models.tables import Ints

Floats = NDArray[np.float32]
_JOINED_NAN = np.copysign(np.float32(np.nan), np.float32(-1))  # the NaN that the units make


@dataclass
class Partial:
    """One piece's result, and where it belongs."""

    first_bag: int
    first_column: int
    offsets: Ints
    values: Floats | None = None


def join(dim: int, partials: Sequence[Partial], offsets: Ints, mode: str, *, adds: bool) -> Floats:
    """A row for each bag of `offsets`. If a bag's rows may lie in several partials, the host
    `adds` these in their order. Otherwise it only sets them side by side."""
    pooled = np.zeros((len(offsets) - 1, dim), np.float32)
    begun = defaultdict[int, NDArray[np.bool_]](lambda: np.zeros(len(pooled), np.bool_))
    with np.errstate(all="ignore"):
        for partial in partials:
            assert partial.values is not None
            bags = slice(partial.first_bag, partial.first_bag + len(partial.values))
            place = pooled[bags, partial.first_column :][:, : partial.values.shape[1]]
            if adds:
                present = partial.offsets[1:] > partial.offsets[:-1]
                _merge(place, begun[partial.first_column][bags], partial.values, present, mode)
            else:
                place[:] = partial.values
        if adds:
            # Which of two NaNs an addition keeps is up to the host's processor.
            pooled[np.isnan(pooled)] = _JOINED_NAN
        if mode == "mean":
            pooled /= bag_counts(offsets)
    return pooled


def bag_counts(offsets: Ints) -> Floats:
    """A column of what each bag's mean is divided by. An empty bag stays zero."""
    return np.diff(offsets).clip(1).astype(np.float32).reshape(-1, 1)


def _merge(
    pooled: Floats, begun: NDArray[np.bool_], values: Floats, present: NDArray[np.bool_], mode: str
) -> None:
    later = (present & begun)[:, None]
    if mode == "max":
        np.copyto(pooled, values, where=later & (values > pooled))
    else:
        np.add(pooled, values, out=pooled, where=later)
    first = present & ~begun
    pooled[first] = values[first]
    begun |= present
