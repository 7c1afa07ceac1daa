"""A table's columns as the features of a linear model."""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from nearmem.host_driver.data.tables import cells
from nearmem.host_driver.data.tables.features import Features, Field
from nearmem.models.errors import InputError

LEAST_COUNT = 10
"""A click log's rarer values share one feature a column, as is usual for Criteo's."""


def feature_matrix(features: Features, hashed: int | None) -> tuple[Any, str]:
    """The matrix, which is sparse if there are categories, and its description."""
    description = features.description()
    if features.log:
        return _one_hot(features, _log_fields(features), hashed, LEAST_COUNT), description
    numbers = np.column_stack([np.empty((len(features), 0)), *features.numbers()])
    if gaps := _fill_gaps(numbers, features.training_rows):
        what = "missing number takes" if gaps == 1 else "missing numbers take"
        description += f"; {gaps:,} {what} the training mean"
    if not features.categorical:
        if hashed:
            raise InputError(f"{features.tables[0].name}: --hash needs columns of categories")
        return numbers, description
    ones = _one_hot(features, map(features.field, features.categorical), hashed, 1)
    return sparse.hstack([sparse.csr_array(numbers), ones], format="csr"), description


def _fill_gaps(numbers: NDArray[np.float64], training_rows: int) -> int:
    """Replaces each NaN with its column's mean over the training rows, and counts them."""
    gaps = np.isnan(numbers)
    for place in np.flatnonzero(gaps.any(axis=0)):
        known = numbers[:training_rows, place][~gaps[:training_rows, place]]
        numbers[gaps[:, place], place] = known.mean() if len(known) else 0
    return int(gaps.sum())


def _log_fields(features: Features) -> Iterator[Field]:
    """Every column as categories. A count's is its sign and its number of binary digits."""
    for counts in features.numbers():
        digits = np.sign(counts) * np.frexp(np.ceil(np.abs(counts)))[1]
        yield Field(*cells.categories([pa.array(digits + 0.0)], fold_case=False))
    yield from map(features.field, features.categorical)


def _one_hot(
    features: Features, fields: Iterator[Field], hashed: int | None, least_count: int
) -> Any:
    columns, bags, width = [], [], 0
    for place, (codes, values, offsets) in enumerate(fields):
        if hashed:
            hashes = [zlib.crc32(f"{place}:{value}".encode()) for value in values.to_pylist()]
            feature_of, width = np.array(hashes) % hashed, hashed
        else:
            end = features.training_rows if offsets is None else offsets[features.training_rows]
            counts = np.bincount(codes[:end], minlength=len(values))
            feature_of, width = _vocabulary(counts >= least_count, width)
        if offsets is None:
            columns.append(feature_of.astype(np.int32)[codes])
        else:
            bags.append((feature_of.astype(np.int32)[codes], offsets))
    if columns:
        indices = np.stack(columns, axis=1).reshape(-1)
        kind = np.int32 if len(indices) < 2**31 else np.int64
        bags.append((indices, np.arange(0, len(indices) + 1, len(columns), dtype=kind)))
    first, *rest = (
        sparse.csr_array((np.ones(len(each), np.float32), each, starts), (len(features), width))
        for each, starts in bags
    )
    return sum(rest, first)


def _vocabulary(common: NDArray[np.bool_], first: int) -> tuple[NDArray[np.int64], int]:
    """Feature `first` for the rare and unseen values, and the next ones for the common."""
    return first + common * common.cumsum(), first + 1 + int(common.sum())
