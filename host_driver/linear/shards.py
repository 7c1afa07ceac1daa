"""Dealing samples out to DPUs, in batches."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearmem.host_driver.linear.formats import FEATURE_BITS, Array, is_sparse


@dataclass(frozen=True)
class Shards:
    """Every DPU has as many batches, all of one size: rows of zeros fill the last."""

    x: Any
    """Rows go by batch, then DPU, then sample."""
    labels: Array
    """Batches × DPUs × samples."""

    @classmethod
    def deal(
        cls, x: Any, y: Array, dpus: int, batch: int, seed: int, by_label: bool = False
    ) -> "Shards":
        """Shuffles the samples once, so that every DPU gets the same mix of classes.

        With `by_label`, the first DPUs get the negative samples and the last the positive ones.
        """
        batches = math.ceil(len(y) / (dpus * batch))
        places = np.full(batches * batch * dpus, -1)
        rng = np.random.default_rng(seed)
        places[: len(y)] = shuffled = rng.permutation(len(y))
        if by_label:
            # Place p is on DPU p % dpus. The DPU that gets both classes gets them mixed.
            by_dpu = np.lexsort((rng.random(len(y)), np.arange(len(y)) % dpus))
            places[by_dpu] = shuffled[np.argsort(y[shuffled], kind="stable")]
        order = places.reshape(batches, batch, dpus).swapaxes(1, 2)
        rows, is_filler = x[order.reshape(-1)], order.reshape(-1) < 0
        if is_sparse(rows):
            rows.data[np.repeat(is_filler, np.diff(rows.indptr))] = 0
            rows.eliminate_zeros()
        else:
            rows[is_filler] = 0
        return cls(rows, y[order])

    def in_fixed_point(self) -> "Shards":
        if not self.is_sparse:
            return replace(self, x=_features(self.x))
        x = self.x
        return replace(self, x=type(x)((_features(x.data), x.indices, x.indptr), x.shape))

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self.x)

    def rows_of(self, dpu: int) -> Any:
        batches, dpus, size = self.labels.shape
        firsts = (np.arange(batches) * dpus + dpu) * size
        return self.x[np.add.outer(firsts, np.arange(size)).reshape(-1)]


def _features(values: Array) -> Array:
    return np.asarray(np.rint(values * (1 << FEATURE_BITS)), np.int16)
