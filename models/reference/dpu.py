"""The DPU's own arithmetic, bit for bit: the sigmoid, the products, the steps and rounding."""

import math
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike, NDArray

ONE = 1 << 16  # in Q16.16
_INTERVAL = ONE // 16
_KNOT_ONE = 1 << 18
_KNOTS = np.array([round((1 + math.tanh(i / 32)) / 2 * _KNOT_ONE) for i in range(257)])


def sigmoid(x: ArrayLike) -> NDArray[np.int64]:
    """1 / (1 + exp(-x)), from Q16.16 to Q16.16, within 1e-4.

    The function is rounded to 18 fractional bits at the multiples of 1/16 from 0 to 16. |x|,
    held below 16, is interpolated between those, and rounded half up. A negative x gives one
    minus that.
    """
    x = np.asarray(x, np.int64)
    knot, beyond = np.divmod(np.minimum(np.abs(x), 16 * ONE - 1), _INTERVAL)
    weighted = _KNOTS[knot] * (_INTERVAL - beyond) + _KNOTS[knot + 1] * beyond
    unit = _KNOT_ONE * _INTERVAL // ONE
    upper = (weighted + unit // 2) // unit
    return np.asarray(np.where(x < 0, ONE - upper, upper))


def narrow_product(
    a: int, b: int, *, a_byte: int, b_byte: int, a_signed: bool, b_signed: bool, shift_bytes: int
) -> int:
    """One byte of each 32-bit word multiplied, and moved up by whole bytes, modulo 2**32."""
    left = int.from_bytes([a.to_bytes(4, "little")[a_byte]], signed=a_signed)
    right = int.from_bytes([b.to_bytes(4, "little")[b_byte]], signed=b_signed)
    return int(left * right * 256**shift_bytes % 2**32)


def sum_with_carry(a: int, b: int, carry: int | None, *, subtracts: bool) -> tuple[int, int]:
    """One word of a longer sum or difference, and its carry. The lowest word has no `carry`.

    In a difference, a carry of 1 means that nothing was borrowed.
    """
    if subtracts:
        difference = a - b - (carry == 0)
        return difference % 2**32, int(difference >= 0)
    total = a + b + (carry or 0)
    return total % 2**32, total >> 32


def multiply_step(total: int, a: int, b: int, bit: int) -> tuple[int, bool]:
    """`total` plus what one bit of `b` adds to a * b, and whether `b` has no higher bit."""
    return (total + a * (b & 2**bit)) % 2**32, b < 2 ** (bit + 1)


def divide_step(rest: int, divisor: int) -> int:
    """One step of restoring division, which leaves the quotient's next bit at the bottom."""
    fits = 2 * rest >= divisor
    return (2 * rest - fits * divisor + fits) % 2**32


def dot_product(total: int, a: int, b: int, *, a_bits: int) -> int:
    """`total` plus the products of the signed numbers of `a_bits` in the 64 bits of `a` with as
    many 16-bit ones in `b`, modulo 2**64."""
    left = np.array([a], "<u8").view(f"<i{a_bits // 8}").tolist()
    right = np.array([b], "<u8").view("<i2").tolist()
    return int(total + sum(x * y for x, y in zip(left, right, strict=False))) % 2**64


def rounding_shift(value: int, bits: int) -> int:
    """The signed 64 bits of `value` over 2**bits, rounded half up and saturated, as a word."""
    exact = Fraction(int.from_bytes(value.to_bytes(8), signed=True), 2**bits)
    return min(max(math.floor(exact + Fraction(1, 2)), -(2**31)), 2**31 - 1) % 2**32
