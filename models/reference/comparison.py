"""Comparing with a reference, bit for bit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearmem.models.errors import MismatchError

Arrays = Mapping[str, NDArray[Any]]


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
