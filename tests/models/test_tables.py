"""Tables that cost only the rows touched."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearmem.models.reference.pool.unit import pool
from nearmem.models.tables import (
    ROW_FORMATS,
    ArrayRows,
    RowSlots,
    SeededRows,
    SparseTable,
    stable_order,
)

ROWS = np.array([0, 1, 2, 10**12, 1])


def widen(stored):
    return pool(stored, np.arange(len(stored)), np.arange(len(stored) + 1))


@pytest.mark.parametrize("row_format", ROW_FORMATS)
def test_a_seeded_row_depends_on_seed_table_and_row_alone(row_format):
    rows = widen(SeededRows(0, 0, 20, row_format)[ROWS])
    assert rows.shape == (5, 20) and np.abs(rows).max() <= 0.126
    assert len(np.unique(rows, axis=0)) == 4
    np.testing.assert_array_equal(widen(SeededRows(0, 0, 20, row_format)[ROWS[3:]]), rows[3:])
    for other in SeededRows(1, 0, 20, row_format), SeededRows(0, 1, 20, row_format):
        assert (widen(other[ROWS]) != rows).any(axis=1).all()


@pytest.mark.parametrize("row_format", ROW_FORMATS)
def test_columns_are_a_slice_of_the_widened_rows(row_format):
    seeded, every = SeededRows(0, 0, 40, row_format), np.arange(9)
    for source in seeded, ArrayRows(seeded[every]):
        cut = source.columns(4, 30).columns(3, 9)
        np.testing.assert_array_equal(widen(cut[every]), widen(seeded[every])[:, 7:13])


@given(st.lists(st.lists(st.integers(0, 9) | st.integers(0, 2**62), max_size=30), max_size=6))
def test_a_sparse_table_behaves_as_a_dictionary(writes):
    initial, expected = SeededRows(0, 0, 1), {}
    table = SparseTable(initial)
    for step, rows in enumerate(writes):
        table[np.array(rows, np.int64)] = np.full((len(rows), 1), step, np.float32)
        expected |= dict.fromkeys(rows, step)
    assert table.written().tolist() == sorted(expected)
    asked = np.array([*expected, *range(12)])
    wanted = [expected.get(row, initial[np.array([row])].item()) for row in asked.tolist()]
    assert table[asked].ravel().tolist() == wanted


def test_slots_survive_growth():
    slots, rng = RowSlots(), np.random.default_rng(0)
    added = np.concatenate([slots.add(rng.integers(50_000, size=3000) << 20) for _ in range(10)])
    np.testing.assert_array_equal(slots.find(added), np.arange(len(slots)))
    assert (slots.find(added + 1) == -1).all()


@given(st.lists(st.integers(0, 3) | st.integers(0, 2**62), max_size=30))
def test_stable_order_is_numpys(values):
    values = np.array(values, np.int64)
    assert stable_order(values).tolist() == np.argsort(values, kind="stable").tolist()
