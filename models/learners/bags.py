"""Sums into bags and back out of them, each taken strictly in order."""

from collections.abc import Sequence

import numpy as np

from nearmem.models.learners.base import Batch, Floats, Ints

_WORTH_SCIPY = 1 << 15  # values; for fewer, importing SciPy takes longer than all of a run's sums


def join(batches: Sequence[Batch]) -> Batch:
    """The bags of all `batches`, one after another."""
    keys = np.concatenate([batch.keys for batch in batches])
    sizes = np.concatenate([[0], *(np.diff(batch.offsets) for batch in batches)])
    if all(batch.weights is None for batch in batches):
        return Batch(keys, np.cumsum(sizes))
    weights = [
        np.ones(len(b.keys), np.float32) if b.weights is None else b.weights for b in batches
    ]
    return Batch(keys, np.cumsum(sizes), np.concatenate(weights))


class Pooling:
    """`batch`'s bags over `count` rows, where key i of the batch stands for row `places[i]`."""

    def __init__(self, batch: Batch, places: Ints, count: int) -> None:
        self._batch, self._places, self._count = batch, places, count

    def forward(self, rows: Floats) -> Floats:
        """The sum of each bag's rows."""
        batch = self._batch
        if batch.weights is None and (np.diff(batch.offsets) == 1).all():
            bags = rows.take(self._places, axis=0)
            bags += 0  # as any sum from zero does, this makes -0 into 0
            return bags
        if batch.weights is None:
            return sum_runs(rows, batch.offsets, self._places)
        return sum_runs(rows[self._places] * batch.weights[:, None], batch.offsets)

    def backward(self, for_bags: Floats) -> Floats:
        """For each row, the sum of the gradients of the bags that hold it."""
        offsets, weights = self._batch.offsets, self._batch.weights
        if weights is not None:
            for_bags = np.repeat(for_bags, np.diff(offsets), axis=0) * weights[:, None]
            offsets = np.arange(len(weights) + 1)
        if len(self._places) * for_bags.shape[1] < _WORTH_SCIPY:
            return _scattered(
                np.repeat(for_bags, np.diff(offsets), axis=0), self._places, self._count
            )
        from scipy import sparse

        ones = np.ones(len(self._places), np.float32)
        holds = sparse.csc_array((ones, self._places, offsets), (self._count, len(for_bags)))
        for_rows: Floats = holds @ for_bags
        return for_rows


def sum_runs(rows: Floats, offsets: Ints, places: Ints | None = None) -> Floats:
    """Sum i is of `rows[places[offsets[i]:offsets[i + 1]]]`, from first to last.

    SciPy adds a sparse row's terms in the order stored, where `np.add.reduceat` may pair them up.
    Its factors are all 1, so a compiler that fuses the multiply and the add changes no bit.
    """
    places = np.arange(len(rows)) if places is None else places
    if len(places) * rows.shape[1] < _WORTH_SCIPY:
        runs = np.arange(len(offsets) - 1)
        return _scattered(rows[places], np.repeat(runs, np.diff(offsets)), len(runs))
    from scipy import sparse

    ones = np.ones(len(places), np.float32)
    sums: Floats = sparse.csr_array((ones, places, offsets), (len(offsets) - 1, len(rows))) @ rows
    return sums


def _scattered(terms: Floats, targets: Ints, count: int) -> Floats:
    sums = np.zeros((count, terms.shape[1]), terms.dtype)
    np.add.at(sums, targets, terms)
    return sums
