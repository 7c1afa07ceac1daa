"""IEEE 754 binary32 fused multiply-add, which NumPy lacks."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

NEW_NAN = np.uint32(0xFFC00000).view(np.float32)
"""What inf - inf and 0 × inf give, as on x86."""
_QUIET_BIT = np.uint32(0x00400000)
_TIE_SHIFT = np.uint32(4)  # keeps 28 bits: all that lie below half of a float32's last place


def fma(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> NDArray[np.float32]:
    """a × b + c, rounded once, to nearest even. The arguments broadcast.

    The first NaN among c, a and b comes out, made quiet.
    """
    x, y, z = (np.asarray(each, np.float32) for each in (a, b, c))
    with np.errstate(all="ignore"):
        # The product is exact in float64, but the sum is not. Rounding it twice goes wrong only
        # if the first rounding lands on a float32 tie, and every tie ends in many zeros.
        total = np.asarray(np.multiply(x, y, dtype=np.float64) + z)
        result = total.astype(np.float32)
        doubtful = np.flatnonzero(total.view(np.int64).astype(np.uint32) << _TIE_SHIFT == 0)
        if len(doubtful):
            operands = (each.flat[doubtful] for each in np.broadcast_arrays(x, y, z))
            result.flat[doubtful] = _rounded_to_odd(*operands)
    if np.isnan(result).any():
        # Processors differ in the NaN that they choose, so it is chosen here.
        choices = [z, x, y, result]
        chosen = np.select([np.isnan(each) for each in choices], [z, x, y, NEW_NAN], result)
        return quieted(chosen)
    return result


def _rounded_to_odd(
    x: NDArray[np.float32], y: NDArray[np.float32], z: NDArray[np.float32]
) -> NDArray[np.float64]:
    """x × y + z, such that a second rounding is right (Boldo and Melquiond, IEEE Transactions on
    Computers, 2008)."""
    product, addend = np.multiply(x, y, dtype=np.float64), z.astype(np.float64)
    total = product + addend
    # Knuth's two-sum gives exactly what the sum lost, or NaN if it is not finite.
    kept = total - product
    lost = (product - (total - kept)) + (addend - kept)
    bits = total.view(np.int64)
    bits -= lost * total < 0  # it was rounded away from zero, so step back
    bits |= np.abs(lost) > 0
    return np.asarray(total, np.float64)


def quieted(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """`values` with the quiet bit of every NaN set."""
    return np.where(
        np.isnan(values), (values.view(np.uint32) | _QUIET_BIT).view(np.float32), values
    )
