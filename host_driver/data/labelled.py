"""Samples of two classes, for a linear model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from nearmem.host_driver.data import limits
from nearmem.host_driver.data.classes import two_classes
from nearmem.host_driver.data.opening import (
    Rows,
    announce,
    only_tables,
    open_sets,
    origin,
    returning_memory,
)
from nearmem.host_driver.data.options import Files, ReadOptions
from nearmem.host_driver.data.sparse import SparseRows
from nearmem.host_driver.data.spelling import shown
from nearmem.host_driver.data.types import Labelled
from nearmem.models.errors import InputError


@returning_memory()
def read_labelled(
    train: Files, test: Files | None = None, options: ReadOptions | None = None
) -> tuple[Labelled, Labelled | None]:
    """The test set gets the training set's features: those that only it has are dropped."""
    options = options or ReadOptions()
    training, testing = open_sets(train, test, options, "samples")
    split = sum(map(len, training))
    if isinstance(first := training[0], SparseRows):
        files = _only_sparse([*training, *testing], options)
        x, detail = _from_sparse_rows(files, len(training))
        labels = [rows.label_column() for rows in files]
        y, classes = two_classes(labels[: len(training)], labels[len(training) :])
    else:
        from nearmem.host_driver.data.tables.features import features_of
        from nearmem.host_driver.data.tables.one_hot import feature_matrix

        tables = [only_tables(each, f"columns as in {first.name}") for each in (training, testing)]
        features = features_of(tables[0], tables[1], options, "linear")
        y, classes = features.labels()
        x, detail = feature_matrix(features, options.hashed)
    if sparse.issparse(x):
        _compact(x)
    description = (
        f"{origin(training)}: {split:,} samples of {x.shape[1]:,} features, "
        f"{y[:split].mean():.1%} of class {shown(classes[1])} and the rest {shown(classes[0])}; "
        f"{detail}"
    )
    if not testing:
        announce(description)
        return Labelled(x, y, classes, description), None
    held = Labelled(x[split:], y[split:], classes, f"{origin(testing)}: {len(y) - split:,} samples")
    announce(description, held.description)
    return Labelled(x[:split], y[:split], classes, description), held


def _only_sparse(contents: Sequence[Rows], options: ReadOptions) -> list[SparseRows]:
    first = contents[0]
    if options.columns or options.hashed or options.label not in (None, "1"):
        raise InputError(
            f"{first.name}: --label, --columns and --hash are for tables, but this is {first.form}"
        )
    for each in contents:
        if not isinstance(each, SparseRows):
            raise InputError(
                f"{each.name}: expected sparse rows as in {first.name}, but it is {each.form}"
            )
    return [each for each in contents if isinstance(each, SparseRows)]


def _from_sparse_rows(files: Sequence[SparseRows], training_files: int) -> tuple[Any, str]:
    for rows in files:
        rows.require_indices_below(limits.FEATURES, "features")
    base = int(not any(rows.width is None and (rows.indices == 0).any() for rows in files))
    matrices = [_matrix(rows, base if rows.width is None else 0) for rows in files]
    width = max(matrix.shape[1] for matrix in matrices[:training_files])
    if not width:
        raise InputError(f"{files[0].name}: expected features, but found only labels")
    detail = f"indices from {base if files[0].width is None else 0}"
    if dropped := sum(np.count_nonzero(matrix.indices >= width) for matrix in matrices):
        detail += f", less {dropped:,} test values beyond the last feature"
    for matrix in matrices:
        matrix.resize(matrix.shape[0], width)
    x = sparse.vstack(matrices, format="csr") if len(matrices) > 1 else matrices[0]
    return x, detail


def _matrix(rows: SparseRows, base: int) -> Any:
    width = rows.width or int(rows.indices.max(initial=base - 1)) + 1 - base
    if width > limits.FEATURES:
        raise InputError(f"{rows.name}: {width:,} features, over the limit of {limits.FEATURES:,}")
    shape = len(rows), width
    matrix = sparse.csr_array((rows.values, rows.indices - base, rows.offsets), shape, copy=True)
    matrix.sort_indices()
    if not matrix.has_canonical_format:
        twice = np.diff(matrix.indices, prepend=-1) == 0
        twice[rows.offsets[rows.offsets < len(twice)]] = False
        entry = int(twice.argmax())
        raise InputError(
            f"{rows.at_entry(entry)}: expected each index once, "
            f"but found {matrix.indices[entry] + base} again"
        )
    return matrix


def _compact(x: Any) -> None:
    """Gives equal matrices one form, so that their fingerprints are equal too."""
    x.sum_duplicates()
    x.eliminate_zeros()
    if x.nnz < 2**31:
        x.indices, x.indptr = (each.astype(np.int32, copy=False) for each in (x.indices, x.indptr))
