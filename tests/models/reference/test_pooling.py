"""The pooling references, against scalar loops and values worked out by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearmem.models.reference.pool.fma import fma
from nearmem.models.reference.pool.table import ReferenceTable
from nearmem.models.reference.pool.unit import pool


def column(*values):
    return np.array(values, np.float32)[:, None]


@given(
    st.lists(st.integers(0, 40), max_size=5),
    st.sampled_from([1, 3]),
    st.sampled_from(["sum", "weighted", "max"]),
)
def test_pools_one_row_at_a_time(lengths, dim, kind):
    rng = np.random.default_rng(sum(lengths))
    table = rng.standard_normal((20, dim), np.float32)
    offsets = np.cumsum([0, *lengths])
    indices = rng.integers(20, size=offsets[-1])
    weights = rng.standard_normal(len(indices), np.float32) if kind == "weighted" else None
    expected = np.zeros((len(lengths), dim), np.float32)
    for use, bag in enumerate(np.repeat(np.arange(len(lengths)), lengths)):
        row = table[indices[use]]
        if kind == "max":
            expected[bag] = row if use == offsets[bag] else np.maximum(row, expected[bag])
        else:
            expected[bag] = fma(1 if weights is None else weights[use], row, expected[bag])
    got = pool(table, indices, offsets, "max" if kind == "max" else "sum", weights)
    assert got.tobytes() == expected.tobytes()


def test_an_int8_row_is_bytes_then_scale_then_bias():
    tail = np.array([0.5, -3], "<f4").view(np.uint8)
    table = np.array([[0, 7, 255, *tail]], np.uint8)
    assert pool(table, np.array([0]), np.array([0, 1])).tolist() == [[-3, 0.5, 124.5]]


@pytest.mark.parametrize(("row_parts", "expected"), [(1, 0), (2, 1), (3, 0)])
def test_parts_are_summed_apart_and_then_in_order(row_parts, expected):
    table = ReferenceTable(column(1e8, 1, -1e8), row_parts)
    assert table.look_up(np.arange(3), np.array([0, 3])).item() == expected


def test_a_split_bag_is_divided_once_by_its_whole_length():
    table = ReferenceTable(column(1, 10, 1, 0, 0), row_parts=2)
    assert table.look_up(np.array([0, 1, 2]), np.array([0, 3]), "mean").item() == 4


def test_a_part_with_none_of_a_bag_does_not_raise_its_maximum_to_zero():
    table = ReferenceTable(column(-1, -2, -3, -4), row_parts=2)
    got = table.look_up(np.array([3, 1]), np.array([0, 2, 2]), "max")
    assert got.ravel().tolist() == [-2, 0]


def test_a_rows_gradients_are_summed_before_it_changes():
    rows = column(2**24, 5)
    # Applied one by one, each gradient of -1 would be lost to rounding.
    ReferenceTable(rows).update(np.array([0, 0]), np.array([0, 1, 2]), column(-1, -1), rate=1)
    assert rows.ravel().tolist() == [2**24 + 2, 5]


def test_the_gradient_of_a_mean_is_shared_and_that_of_a_weighted_sum_is_scaled():
    rows, indices, offsets = column(0, 0), np.array([1, 0, 1, 1]), np.array([0, 0, 4])
    ReferenceTable(rows).update(indices, offsets, column(99, 8), 0.5, "mean")
    assert rows.ravel().tolist() == [-1, -3]
    ReferenceTable(rows).update(
        indices, offsets, column(99, 1), 1, weights=column(1, 2, 4, 8)[:, 0]
    )
    assert rows.ravel().tolist() == [-3, -16]
