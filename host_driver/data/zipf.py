"""Zipf's law over any number of rows, in time and memory that depend on the draws alone."""

import numpy as np
from numpy.typing import NDArray

# Odd, so that multiplying by one permutes the words of any width (SplitMix64's constants).
_MULTIPLIERS = (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)


def draw_ranks(rng: np.random.Generator, alpha: float, rows: int, count: int) -> NDArray[np.int64]:
    """Ranks from 0 to `rows` - 1, where rank k has a weight of (k + 1) ** -alpha.

    This is rejection-inversion (Hörmann and Derflinger, ACM TOMACS 6(3), 1996), which is exact:
    draw from the area under x ** -alpha, round x to k, and keep k if the draw fell in the part
    of k's strip whose area is k's weight. Nearly all draws do.
    """
    low, high = _area(np.array([1.5, rows + 0.5]), alpha) - (1, 0)
    two = np.array(2.0)
    surely_kept = two - _area_inverse(_area(two + 0.5, alpha) - two**-alpha, alpha)
    ranks = np.empty(count, np.int64)
    filled = 0
    while filled < count:
        area = high + rng.random(count - filled) * (low - high)
        x = _area_inverse(area, alpha)
        k = np.clip(np.floor(x + 0.5), 1, rows)
        kept = k - x <= surely_kept
        doubt = np.flatnonzero(~kept)
        kept[doubt] = area[doubt] >= _area(k[doubt] + 0.5, alpha) - k[doubt] ** -alpha
        k = k[kept]
        ranks[filled : filled + len(k)] = k - 1
        filled += len(k)
    return ranks


def scatter(
    ranks: NDArray[np.int64], rows: int, keys: NDArray[np.uint64], *, back: bool = False
) -> NDArray[np.int64]:
    """Each rank's row, under the permutation of `range(rows)` that its key selects. With `back`,
    it is each row's rank."""
    bits, step = max(1, (rows - 1).bit_length()), _restore if back else permute
    values = step(ranks.astype(np.uint64), keys, bits)
    # Following a permutation's cycle until it is back in range permutes that range.
    outside = np.flatnonzero(values >= rows)
    while len(outside):
        values[outside] = again = step(values[outside], keys[outside], bits)
        outside = outside[again >= rows]
    return values.view(np.int64)


def permute(values: NDArray[np.uint64], keys: NDArray[np.uint64], bits: int) -> NDArray[np.uint64]:
    """Scrambles words of so many bits, in place."""
    for turn, multiplier in enumerate(_MULTIPLIERS):
        values += keys >> np.uint64(12 * turn)
        values *= np.uint64(multiplier)
        values &= np.uint64((1 << bits) - 1)
        values ^= values >> np.uint64((bits + 1) // 2)
    return values


def _restore(values: NDArray[np.uint64], keys: NDArray[np.uint64], bits: int) -> NDArray[np.uint64]:
    for turn, multiplier in reversed(list(enumerate(_MULTIPLIERS))):
        values ^= values >> np.uint64((bits + 1) // 2)
        values *= np.uint64(pow(multiplier, -1, 1 << 64))
        values -= keys >> np.uint64(12 * turn)
        values &= np.uint64((1 << bits) - 1)
    return values


def _area(x: NDArray[np.float64], alpha: float) -> NDArray[np.float64]:
    """The integral of t ** -alpha from 1 to x, in a form that stays accurate near alpha = 1."""
    return np.log(x) if alpha == 1 else np.expm1((1 - alpha) * np.log(x)) / (1 - alpha)


def _area_inverse(area: NDArray[np.float64], alpha: float) -> NDArray[np.float64]:
    if alpha == 1:
        return np.exp(area)
    with np.errstate(divide="ignore"):  # a steep law's whole area, once rounded, lies at infinity
        return np.exp(np.log1p(np.maximum(area * (1 - alpha), -1)) / (1 - alpha))
