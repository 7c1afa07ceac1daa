"""The reference multiply-add, against the C library."""

import ctypes
import ctypes.util

import numpy as np
import pytest

from nearmem.models.reference.pool.fma import fma

EDGES = np.array(
    [0, 1, 0x7FFFFF, 0x800000, 0x33800000, 0x3F7FFFFF, 0x3F800001, 0x7F7FFFFF, 0x7F800000], "u4"
)


def libm_fma(a, b, c):
    fmaf = ctypes.CDLL(ctypes.util.find_library("m")).fmaf
    fmaf.restype, fmaf.argtypes = ctypes.c_float, [ctypes.c_float] * 3
    return np.array(list(map(fmaf, a.tolist(), b.tolist(), c.tolist())), np.float32)


def random_bits():
    return np.random.default_rng(0).integers(2**32, size=(3, 30_000), dtype="u4").view("f4")


def cancelling():
    a, b = np.random.default_rng(1).standard_normal((2, 30_000), np.float32)
    return a, b, -(a * b)


def edges():
    values = np.concatenate([EDGES, EDGES | 0x80000000]).view("f4")
    return [axis.ravel() for axis in np.meshgrid(values, values, values)]


@pytest.mark.parametrize("inputs", [random_bits, cancelling, edges])
def test_equals_the_c_library(inputs):
    a, b, c = inputs()
    ours, theirs = fma(a, b, c), libm_fma(a, b, c)
    numbers = ~np.isnan(theirs)
    np.testing.assert_array_equal(ours[numbers].view("u4"), theirs[numbers].view("u4"))
    assert np.isnan(ours[~numbers]).all()


@pytest.mark.parametrize(
    ("a", "b", "c", "expected"),
    [
        (0x7F800001, 0x7FC00002, 0xFF800003, 0xFFC00003),
        (0x7F800001, 0x7FC00002, 0, 0x7FC00001),
        (0, 0x7FC00002, 0, 0x7FC00002),
        (0, 0x7F800000, 0, 0xFFC00000),
    ],
)
def test_chooses_its_nan(a, b, c, expected):
    assert fma(*np.array([[a], [b], [c]], "u4").view("f4")).view("u4") == expected


@pytest.mark.parametrize("sign", [1, -1])
def test_rounds_once_where_float64_would_round_twice(sign):
    # The product is 1 - 2^-46, so the sum lies just short of a tie whose even side is above it.
    a, b, c = sign * (1 + 2.0**-23), 1 - 2.0**-23, sign * (2.0**24 + 2)
    assert fma(a, b, c) == c
    assert np.float32(a * b + c) != c
