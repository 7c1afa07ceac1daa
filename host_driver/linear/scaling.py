"""Bringing features of any size to where fixed point, and one step size for all, can work."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nearmem.host_driver.linear.formats import FEATURE_LIMIT, Array, is_sparse
from nearmem.models.errors import InputError

_DENSE_FROM = 1 / 3
"""The share of non-zeros from which the dense kernel takes less time and memory."""


@dataclass(frozen=True)
class Scaling:
    """The DPUs see (x − offsets) / scales."""

    offsets: Array
    scales: Array

    def undo(self, weights: Array) -> tuple[Array, float]:
        """The coefficients and intercept that do to raw features what `weights` do to scaled."""
        coefficients = weights[:-1] / self.scales
        return coefficients, float(weights[-1] - coefficients @ self.offsets)


def scaled(x: Any, rescale: bool = True) -> tuple[Any, Scaling]:
    """`x` as float32, with a last column of ones for the bias."""
    if is_sparse(x):
        from scipy import sparse

        x = sparse.csr_array(x, copy=True)
        x.sum_duplicates()
        x.eliminate_zeros()
        if not is_one_hot(x) and x.nnz >= _DENSE_FROM * x.shape[0] * x.shape[1]:
            x = x.toarray()
    if not rescale:
        _require_in_range(x)
        scaling = Scaling(np.zeros(x.shape[1]), np.ones(x.shape[1]))
    else:
        x, scaling = _scale_sparse(x) if is_sparse(x) else _standardise(x)
    ones = np.ones((x.shape[0], 1), np.float32)
    if is_sparse(x):
        return sparse.hstack([x, sparse.csr_array(ones)], format="csr", dtype=np.float32), scaling
    return np.hstack([x, ones], dtype=np.float32), scaling


def is_one_hot(x: Any) -> bool:
    """Whether `x` is sparse and all its non-zeros are 1, so that indices say everything."""
    return bool(is_sparse(x) and (x.data == 1).all())


def _require_in_range(x: Any) -> None:
    if (largest := abs(x).max()) > FEATURE_LIMIT:
        raise InputError(
            f"a feature is {largest:g} in size, but unscaled ones must lie within "
            f"±{FEATURE_LIMIT:g}; leave scaling on"
        )


def _standardise(x: Array) -> tuple[Array, Scaling]:
    """Mean 0 and variance 1, or less where an outlier would otherwise saturate."""
    x = np.array(x, np.float64)
    # Squares of raw values could overflow. A constant column becomes exactly 1, and then 0.
    sizes = _or_one(np.maximum(x.max(axis=0), -x.min(axis=0)))
    x /= sizes
    means = x.mean(axis=0)
    x -= means
    deviations = np.sqrt(np.einsum("sf,sf->f", x, x) / len(x))
    farthest = np.maximum(x.max(axis=0), -x.min(axis=0))
    spreads = _or_one(np.maximum(deviations, farthest / FEATURE_LIMIT))
    x /= spreads
    return x, Scaling(means * sizes, _or_one(spreads * sizes))


def _scale_sparse(x: Any) -> tuple[Any, Scaling]:
    """Zeros stay zeros, and ones stay ones: a column's non-zeros get a mean square of 1."""
    from scipy import sparse

    width = x.shape[1]
    if is_one_hot(x):
        return x, Scaling(np.zeros(width), np.ones(width))
    x = x.astype(np.float64)
    counts, sizes = np.bincount(x.indices, minlength=width), np.zeros(width)
    np.maximum.at(sizes, x.indices, np.abs(x.data))
    x.data /= sizes[x.indices]
    spreads = np.sqrt(np.bincount(x.indices, x.data**2, width) / _or_one(counts))
    scales, offsets = np.maximum(spreads, 1 / FEATURE_LIMIT), np.zeros(width)
    x.data /= scales[x.indices]
    scales = _or_one(scales * sizes)

    # A numeric column among one-hot ones is nearly full already, so centring it costs little.
    full = np.flatnonzero((2 * counts > x.shape[0]) & (spreads < 1))
    if len(full):
        block, inner = _standardise(x[:, full].toarray())
        offsets[full] = inner.offsets * scales[full]
        scales[full] *= inner.scales
        x.data[np.isin(x.indices, full)] = 0
        part = sparse.csr_array(block)
        x = x + sparse.csr_array((part.data, full[part.indices], part.indptr), x.shape)
    return x, Scaling(offsets, scales)


def _or_one(values: Array) -> Array:
    return np.where(values > 0, values, 1.0)
