"""What the DPUs compute for a linear model: bit for bit, and again in floating point.

Arrays of weights have a row for each worker, and the bias in their last column.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearmem.models.reference.dpu import sigmoid

Array = NDArray[Any]


class Scaled(NamedTuple):
    """Multiplying by a constant in fixed point: a gain for each class, then a shift right."""

    gains: Array
    shift: int


class Fixed:
    """Features have 10 fraction bits, weights 20, margins 16 and residuals 14."""

    dtype: type = np.int64

    def __init__(self) -> None:
        self.saturations = 0

    def rounded(self, weights: Array) -> Array:
        """The nearest real numbers that a DPU can hold."""
        return self.real(self.held(weights))

    def held(self, weights: Array) -> Array:
        fixed: Array = np.clip(np.floor(weights * 2**20 + 0.5), -(2**30), 2**30 - 1).astype(
            np.int64
        )
        return fixed

    def real(self, weights: Array) -> Array:
        return weights / 2**20

    def scaled(self, class_weights: tuple[float, float], factor: float) -> Scaled:
        exponent = max(math.frexp(max(class_weights) * factor)[1], -27)
        gains = [round(math.ldexp(weight * factor, 14 - exponent)) for weight in class_weights]
        return Scaled(np.array(gains), 4 - exponent)

    def residuals(self, loss: str, dots: Array, labels: Array, by: Scaled) -> Array:
        margins = self._saturated(_nearest(dots, 14), 31)
        if loss == "svm":
            sign = 2 * labels - 1
            return np.where(sign * margins < 2**16, -sign * by.gains[labels], 0)
        errors = _nearest(sigmoid(margins), 2) - labels * 2**14
        return _nearest(errors * by.gains[labels], 14)

    def stepped(self, weights: Array, sums: Array, by: Scaled, keys: Array | None) -> Array:
        steps = _nearest(sums, by.shift) if by.shift > 0 else sums * 2**-by.shift
        return self._saturated(weights - steps, 30, keys)

    def pulled(self, weights: Array, anchors: Array, share: float) -> Array:
        return weights + _nearest((anchors - weights) * min(int(share * 2**15), 2**15 - 1), 15)

    def gradient(self, sums: Array, by: Scaled) -> Array:
        return sums / 2.0 ** (20 + by.shift)

    def _saturated(self, values: Array, bits: int, keys: Array | None = None) -> Array:
        """Values with equal `keys` are copies of one, and count once."""
        if -(2**bits) <= values.min(initial=0) and values.max(initial=0) < 2**bits:
            return values
        clipped = np.clip(values, -(2**bits), 2**bits - 1)
        over = clipped != values
        self.saturations += int(over.sum()) if keys is None else len(np.unique(keys[over]))
        return clipped


def _nearest(values: Array, bits: int) -> Array:
    rounded: Array = (values + (1 << bits - 1)) >> bits
    return rounded


class Floating:
    """The same steps with nothing rounded."""

    dtype: type = np.float64

    def rounded(self, weights: Array) -> Array:
        return weights

    held = real = rounded

    def scaled(self, class_weights: tuple[float, float], factor: float) -> Scaled:
        return Scaled(np.array(class_weights) * factor, 0)

    def residuals(self, loss: str, dots: Array, labels: Array, by: Scaled) -> Array:
        sign = 2 * labels - 1
        chances = (1 + np.tanh(dots / 2)) / 2  # the sigmoid, in a form that cannot overflow
        errors = -sign * (sign * dots < 1) if loss == "svm" else chances - labels
        return np.asarray(errors * by.gains[labels])

    def stepped(self, weights: Array, sums: Array, by: Scaled, keys: Array | None) -> Array:
        return np.asarray(weights - sums)

    def pulled(self, weights: Array, anchors: Array, share: float) -> Array:
        return np.asarray(weights + (anchors - weights) * share)

    def gradient(self, sums: Array, by: Scaled) -> Array:
        return sums


@dataclass
class Batches:
    """Every worker's samples. Rows of `x` go by batch, then worker, then sample."""

    x: Any
    labels: Array
    """Batches × workers × samples."""
    loss: str
    arithmetic: Fixed | Floating

    def __post_init__(self) -> None:
        self.count, self.workers, self.size = self.labels.shape
        self.width: int = self.x.shape[1]
        self.labels = self.labels.astype(np.int64)
        kind = _DenseRows if isinstance(self.x, np.ndarray) else _SparseRows
        self._rows = kind(self.x, self.labels.shape, self.arithmetic.dtype)

    def step(self, weights: Array, batch: int, by: Scaled) -> None:
        """Each worker takes one step of SGD on its own row of `weights`, in place."""
        keys, sums = self._rows.sums(batch, self._residuals(weights, batch, by))
        flat, where = weights.reshape(-1), slice(None) if keys is None else keys
        flat[where] = self.arithmetic.stepped(flat[where], sums, by, keys)

    def sums(self, weights: Array, batch: int, by: Scaled) -> Array:
        """Gives the sum of feature × residual for each worker and feature."""
        keys, sums = self._rows.sums(batch, self._residuals(weights, batch, by))
        whole: Array = np.zeros(weights.size, self.arithmetic.dtype)
        whole[slice(None) if keys is None else keys] = sums
        return whole.reshape(weights.shape)

    def _residuals(self, weights: Array, batch: int, by: Scaled) -> Array:
        dots = self._rows.dots(batch, weights)
        return self.arithmetic.residuals(self.loss, dots, self.labels[batch].reshape(-1), by)


class _DenseRows:
    def __init__(self, x: Array, shape: tuple[int, ...], dtype: type) -> None:
        self._x = x.reshape(*shape, -1)

    def dots(self, batch: int, weights: Array) -> Array:
        return np.asarray(np.einsum("wsf,wf->ws", self._x[batch], weights).reshape(-1))

    def sums(self, batch: int, residuals: Array) -> tuple[Array | None, Array]:
        x = self._x[batch]
        return None, np.einsum("wsf,ws->wf", x, residuals.reshape(len(x), -1)).reshape(-1)


class _SparseRows:
    """Touches only the weights that a batch holds, so a step's cost does not grow with the rest."""

    def __init__(self, x: Any, shape: tuple[int, ...], dtype: type) -> None:
        _, workers, size = shape
        self._rows = workers * size
        self._starts, self._values, self._lengths = x.indptr, x.data, np.diff(x.indptr)
        owners = np.arange(x.shape[0]) // size % workers
        self._keys = np.repeat(owners * x.shape[1], self._lengths) + x.indices
        self._scratch: Array = np.zeros(workers * x.shape[1], dtype)

    def dots(self, batch: int, weights: Array) -> Array:
        starts = self._starts[batch * self._rows :][: self._rows + 1]
        span = slice(starts[0], starts[-1])
        # The zero at the end gives an empty last row somewhere to start.
        products = np.append(weights.take(self._keys[span]) * self._values[span], 0)
        dots = np.add.reduceat(products, starts[:-1] - starts[0])
        return np.where(starts[1:] > starts[:-1], dots, 0)

    def sums(self, batch: int, residuals: Array) -> tuple[Array | None, Array]:
        """The place in the flat weights of each non-zero, and the sum for that place."""
        first, end = batch * self._rows, (batch + 1) * self._rows
        span = slice(self._starts[first], self._starts[end])
        keys = self._keys[span]
        terms = residuals.repeat(self._lengths[first:end]) * self._values[span]
        np.add.at(self._scratch, keys, terms)
        sums = self._scratch.take(keys)
        self._scratch[keys] = 0
        return keys, sums
