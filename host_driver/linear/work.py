"""How much of each batch falls to each tasklet. That decides both its bytes and its time."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nearmem.host_driver.linear.formats import Array
from nearmem.host_driver.linear.layout import PIECE, RUN, Layout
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
    place: Array
    """Where the scratchpad holds its weight during the batch, or -1."""

    def places_of(self, keys: Array, layout: Layout) -> Array:
        """The place of each non-zero's weight, given the `column_keys` that were dealt."""
        own_keys = self.batch * layout.padded_width + self.feature
        return np.asarray(self.place[np.searchsorted(own_keys, keys)])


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
    if layout.kernel.is_resident:
        return Columns(batch, feature, count, tasklet, feature)
    # The bank is written in words of two weights, so one tasklet must have both.
    seconds = np.flatnonzero(keys[1:] // 2 == keys[:-1] // 2) + 1
    tasklet[seconds] = tasklet[seconds - 1]
    # To gather a weight takes one DMA, which pays from its second use on.
    rank = np.empty_like(feature)
    rank[np.lexsort((-count, batch))] = np.arange(len(keys)) - np.searchsorted(batch, batch)
    place = np.where((count > 1) & (rank < layout.places), rank, -1)
    return Columns(batch, feature, count, tasklet, place)


def held_in_rows(rows: Any, places: Array) -> Array:
    """How many non-zeros of each row find their weight in the scratchpad."""
    return np.asarray(np.diff(np.append(0, np.cumsum(places >= 0))[rows.indptr]))


@dataclass(frozen=True)
class WorkCounts:
    """Each array is DPUs × batches × tasklets. If it has fewer DPUs or batches than the job,
    they stand for the rest in turn."""

    layout: Layout
    samples: Array
    row_pieces: Array
    """Dense: pieces of its rows. Sparse: full runs before the last of each list in a row."""
    row_values: Array
    columns: Array
    column_pieces: Array
    column_values: Array
    gathered: Array
    fetched_values: Array
    """Those of a sparse kernel's `row_values` that have to fetch their weight from the bank."""

    @classmethod
    def of(cls, shards: Shards, layout: Layout, batches: int) -> "WorkCounts":
        tasklets = layout.kernel.tasklets
        samples = -((layout.first_samples - layout.batch) // tasklets)
        if shards.is_sparse:
            counts = _sparse_counts(shards, layout)
            return cls(layout, np.broadcast_to(samples, counts[0].shape), *counts)
        part, columns = np.diff(layout.row_ranges).ravel(), np.diff(layout.column_ranges).ravel()
        by_row = samples, samples * pieces(part), samples * part
        by_column = columns, pieces(columns), columns * layout.batch, 0, 0
        # Dense batches differ only in where the streams' buffers run out, and that repeats.
        shape = 1, min(batches, layout.kernel.stream_bytes // 8), tasklets
        return cls(layout, *(np.broadcast_to(each, shape) for each in by_row + by_column))

    @property
    def gather_bytes(self) -> Array:
        return np.asarray(2 * self.layout.kernel.gathers + 4 * self.gathered)

    @property
    def row_bytes(self) -> Array:
        kernel = self.layout.kernel
        if not kernel.is_sparse:
            return np.asarray(8 * self.samples + 2 * self.row_values)
        header_bytes = (2 + 4 * kernel.gathers) * self.samples
        entry_bytes = (2 + kernel.value_bytes) * self.row_values + 2 * self.fetched_values
        return np.asarray(header_bytes + entry_bytes)

    @property
    def column_bytes(self) -> Array:
        kernel = self.layout.kernel
        if not kernel.is_sparse:
            return 2 * self.column_values
        header_bytes = kernel.index_bytes + (kernel.index_bytes + 2) * self.columns
        return np.asarray(header_bytes + (2 + kernel.value_bytes) * self.column_values)

    def stream_bytes(self, batches: int) -> Array:
        """The room for each tasklet's stream, which is its greatest length on any DPU."""
        step_bytes = self.gather_bytes + self.row_bytes + self.column_bytes
        longest = step_bytes.sum(axis=1, dtype=np.int64).max(axis=0)
        return np.asarray(8 * -(-longest * batches // (8 * self.samples.shape[1])))

    def bank_bytes(self, batches: int) -> int:
        """A stream's last refill may read past its end."""
        beyond = self.layout.kernel.refill_bytes
        return self.layout.streams_at + int(self.stream_bytes(batches).sum()) + beyond


def pieces(values: Array) -> Array:
    return -(-values // PIECE)


def _full_runs(nonzeros: Array, run: int = RUN) -> Array:
    return np.asarray(np.maximum(nonzeros - 1, 0) // run)


def _sparse_counts(shards: Shards, layout: Layout) -> list[Array]:
    batches, dpus, size = shards.labels.shape
    tasklets = layout.kernel.tasklets
    counts = np.zeros((7, batches, dpus, tasklets), np.int32)
    stride = max(_NONZEROS_AT_A_TIME * batches // shards.x.nnz, 1)
    for first in range(0, batches, stride):
        rows = shards.x[first * dpus * size : (first + stride) * dpus * size]
        lengths, row = np.diff(rows.indptr), np.arange(rows.shape[0])
        row_owners = row // size * tasklets + row % size % tasklets
        columns = deal_columns(keys := column_keys(rows, layout), layout)
        column_owners = columns.batch * tasklets + columns.tasklet
        held, gatherers = lengths, columns.batch[:0]
        if layout.kernel.gathers:
            held = held_in_rows(rows, columns.places_of(keys, layout))
            gatherers = (columns.batch * tasklets + columns.place % tasklets)[columns.place >= 0]
        shares = (
            (row_owners, _full_runs(held) + _full_runs(lengths - held, RUN // 2)),
            (row_owners, lengths),
            (column_owners, None),
            (column_owners, _full_runs(columns.nonzeros)),
            (column_owners, columns.nonzeros),
            (gatherers, None),
            (row_owners, lengths - held),
        )
        for total, share in zip(counts[:, first : first + stride], shares, strict=True):
            total.reshape(-1)[:] = np.bincount(*share, total.size)
    return list(counts.swapaxes(1, 2))
