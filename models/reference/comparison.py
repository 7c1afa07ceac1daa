"""Comparing with a reference, bit for bit or to rounding."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearmem.models.errors import MismatchError

Arrays = Mapping[str, NDArray[Any]]
_FLOAT32 = np.finfo(np.float32)


def digest_of(arrays: Arrays) -> str:
    """SHA-256 of the arrays' little-endian bytes, in name order."""
    digest = hashlib.sha256()
    for name in sorted(arrays):
        array = np.asarray(arrays[name])
        little = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
        digest.update(little.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def require_same_bits(what: str, ours: Arrays, reference: Arrays) -> None:
    """Raises MismatchError, naming the first value of `ours` that differs from the reference's."""
    if set(ours) != set(reference):
        raise MismatchError(f"{what}: got {sorted(ours)}, but expected {sorted(reference)}")
    for name in sorted(ours):
        got, expected = np.ascontiguousarray(ours[name]), np.ascontiguousarray(reference[name])
        if (got.shape, got.dtype) != (expected.shape, expected.dtype):
            raise MismatchError(
                f"{what}: {name} is {got.dtype}{list(got.shape)}, "
                f"but the reference's is {expected.dtype}{list(expected.shape)}"
            )
        wrong = np.argwhere(got.view(f"u{got.itemsize}") != expected.view(f"u{got.itemsize}"))
        if len(wrong):
            first = tuple(wrong[0].tolist())
            raise MismatchError(
                f"{what}: {len(wrong)} of {got.size} values of {name} differ from the reference; "
                f"{name}{list(first)} is {got[first].item()!r}, not {expected[first].item()!r}"
            )


def rounding_bound(magnitudes: NDArray[Any], terms: NDArray[Any]) -> NDArray[Any]:
    """The most by which two float32 sums of the same terms can differ, whatever their order.

    Row i has `terms[i]` terms, whose absolute values add up to `magnitudes[i]`. Each of the two
    sums errs by at most half an epsilon of that for each term (Higham, Accuracy and Stability of
    Numerical Algorithms, chapter 4). The margin allows for a few products on the way.
    """
    roundings = (terms[:, None] + 4).astype(np.float32)
    return np.asarray(roundings * (_FLOAT32.eps * magnitudes + _FLOAT32.smallest_normal))


@np.errstate(all="ignore")
def are_within(bound: NDArray[Any], ours: NDArray[Any], theirs: NDArray[Any]) -> bool:
    """Whether all values differ by at most `bound`. Two that are not finite count as equal."""
    is_near = np.abs(ours - theirs) <= bound
    return bool(is_near.all() or (is_near | ~(np.isfinite(ours) | np.isfinite(theirs))).all())
