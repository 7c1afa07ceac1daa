"""How much of each batch falls to each tasklet. That decides both its bytes and its time."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nearmem.host_driver.linear.formats import Array
from nearmem.host_driver.linear.layout import PIECE, RUN, STREAM_BYTES, Layout
from nearmem.host_driver.linear.shards import Shards

_COLUMN_COST = 4
"""Besides its non-zeros, a column costs about as much as this many of them."""
_NONZEROS_AT_A_TIME = 1 << 20


class Columns(NamedTuple):
    """The non-empty columns of consecutive sparse batches, in order."""

    batch: Array
    feature: Array
    nonzeros: Array
    tasklet: Array


def column_keys(rows: Any, layout: Layout) -> Array:
    """Gives each non-zero a number that sorts by batch and then by feature."""
    starts = np.arange(rows.shape[0] // layout.batch) * layout.padded_width
    return np.asarray(starts.repeat(np.diff(rows.indptr[:: layout.batch])) + rows.indices)


def deal_columns(keys: Array, layout: Layout) -> Columns:
    """Cuts each batch's columns into one run for each tasklet, of about equal cost."""
    keys, count = np.unique(keys, return_counts=True)
    batch, feature = np.divmod(keys, layout.padded_width)
    cost = count + _COLUMN_COST
    totals = np.bincount(batch, cost).astype(np.int64)
    middles = np.cumsum(cost) - cost // 2 - 1 - (np.cumsum(totals) - totals)[batch]
    tasklet = middles * layout.kernel.tasklets // totals[batch]
    if not layout.kernel.is_resident:
        # The bank is written in words of two weights, so one tasklet must have both.
        seconds = np.flatnonzero(keys[1:] // 2 == keys[:-1] // 2) + 1
        tasklet[seconds] = tasklet[seconds - 1]
    return Columns(batch, feature, count, tasklet)


@dataclass(frozen=True)
class WorkCounts:
    """Each array is DPUs × batches × tasklets. If it has fewer DPUs or batches than the job,
    they stand for the rest in turn."""

    layout: Layout
    samples: Array
    row_pieces: Array
    """Dense: pieces of its rows. Sparse: full runs before the last of each row."""
    row_values: Array
    columns: Array
    column_pieces: Array
    column_values: Array

    @classmethod
    def of(cls, shards: Shards, layout: Layout, batches: int) -> "WorkCounts":
        tasklets = layout.kernel.tasklets
        samples = -((layout.first_samples - layout.batch) // tasklets)
        if shards.is_sparse:
            counts = _sparse_counts(shards, layout)
            return cls(layout, np.broadcast_to(samples, counts[0].shape), *counts)
        part, columns = np.diff(layout.row_ranges).ravel(), np.diff(layout.column_ranges).ravel()
        by_row = samples, samples * pieces(part), samples * part
        by_column = columns, pieces(columns), columns * layout.batch
        # Dense batches differ only in where the streams' buffers run out, and that repeats.
        shape = 1, min(batches, STREAM_BYTES // 8), tasklets
        return cls(layout, *(np.broadcast_to(each, shape) for each in by_row + by_column))

    @property
    def row_bytes(self) -> Array:
        kernel = self.layout.kernel
        if not kernel.is_sparse:
            return np.asarray(8 * self.samples + 2 * self.row_values)
        nonzero_bytes = kernel.index_bytes + kernel.value_bytes
        return np.asarray(kernel.index_bytes * self.samples + nonzero_bytes * self.row_values)

    @property
    def column_bytes(self) -> Array:
        kernel = self.layout.kernel
        if not kernel.is_sparse:
            return 2 * self.column_values
        header_bytes = kernel.index_bytes + (kernel.index_bytes + 2) * self.columns
        return np.asarray(header_bytes + (2 + kernel.value_bytes) * self.column_values)

    def stream_bytes(self, batches: int) -> Array:
        """The room for each tasklet's stream, which is its greatest length on any DPU."""
        longest = (self.row_bytes + self.column_bytes).sum(axis=1, dtype=np.int64).max(axis=0)
        return np.asarray(8 * -(-longest * batches // (8 * self.samples.shape[1])))

    def bank_bytes(self, batches: int) -> int:
        """A stream's last refill may read past its end."""
        beyond = self.layout.kernel.refill_bytes
        return self.layout.streams_at + int(self.stream_bytes(batches).sum()) + beyond


def pieces(values: Array) -> Array:
    return -(-values // PIECE)


def _full_runs(nonzeros: Array) -> Array:
    return np.asarray(np.maximum(nonzeros - 1, 0) // RUN)


def _sparse_counts(shards: Shards, layout: Layout) -> list[Array]:
    batches, dpus, size = shards.labels.shape
    tasklets = layout.kernel.tasklets
    counts = np.zeros((5, batches, dpus, tasklets), np.int32)
    stride = max(_NONZEROS_AT_A_TIME * batches // shards.x.nnz, 1)
    for first in range(0, batches, stride):
        rows = shards.x[first * dpus * size : (first + stride) * dpus * size]
        lengths, row = np.diff(rows.indptr), np.arange(rows.shape[0])
        row_owners = row // size * tasklets + row % size % tasklets
        columns = deal_columns(column_keys(rows, layout), layout)
        column_owners = columns.batch * tasklets + columns.tasklet
        for total, owners, amounts in zip(
            counts[:, first : first + stride],
            (row_owners,) * 2 + (column_owners,) * 3,
            (_full_runs(lengths), lengths, None, _full_runs(columns.nonzeros), columns.nonzeros),
            strict=True,
        ):
            total.reshape(-1)[:] = np.bincount(owners, amounts, total.size)
    return list(counts.swapaxes(1, 2))
