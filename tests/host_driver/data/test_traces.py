import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearmem.host_driver.data import read_click_log, read_trace, write_trace
from nearmem.host_driver.data.types import Bags, Trace, fingerprint
from nearmem.models.errors import InputError
from tests.host_driver.data.samples import CRITEO, npy, npz, text

INDICES = [4, 1, 1, 7, 0, 2]


def bags(trace):
    return [
        [bag.tolist() for bag in np.split(table.indices, table.offsets[1:-1])]
        for table in trace.tables
    ]


@pytest.mark.parametrize(
    "layout",
    [
        {"offsets": [0, 2, 2, 5]},
        {"offsets": [0, 2, 2, 5, 6]},
        {"Lengths": np.array([2.0, 0, 3, 1])},
        {"lengths": np.array([2, 0, 3, 1], np.uint8), "offsets": [0, 2, 2, 5]},
    ],
)
def test_one_table(write, layout):
    trace = read_trace(write(npz(indices=INDICES, **layout)))
    assert (bags(trace), trace.tables[0].rows) == ([[[4, 1], [], [1, 7, 0], [2]]], 8)


@pytest.mark.parametrize(
    "layout",
    [
        {"lengths": [[2, 1], [3, 0]]},
        {"lengths": [2, 1, 3, 0], "keys": ["user", "item"]},
        {"offsets": [0, 2, 3, 6, 6], "tables": 2},
        {"offsets": [0, 2, 3, 6], "rows": [5, 8]},
    ],
)
def test_torchrec_layout(write, layout):
    trace = read_trace(write(npz(values=INDICES, weights=np.arange(6) / 2, **layout)))
    assert bags(trace) == [[[4, 1], [1]], [[7, 0, 2], []]]
    assert [table.rows for table in trace.tables] == [5, 8]
    assert trace.tables[1].weights.tolist() == [1.5, 2, 2.5]


def test_a_row_of_indices_a_bag(write):
    assert bags(read_trace(write(npy(np.reshape(INDICES, (2, 3)))))) == [[[4, 1, 1], [7, 0, 2]]]


def test_libsvm_keeps_order_repeats_and_a_huge_index(write):
    trace = read_trace(write(f"0 5:1 2:0.5 5:1\n0\n7 {10**12}:1\n"))
    assert bags(trace) == [[[4, 1, 4], [], [10**12 - 1]]]
    assert (trace.tables[0].rows, trace.tables[0].weights.tolist()) == (10**12, [1, 0.5, 1, 1])


def test_a_click_log_has_a_table_a_category(write):
    path = write(text(CRITEO))
    assert fingerprint(read_trace(path)) == fingerprint(read_click_log(path)[0].trace)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, "expected a list of indices with offsets or lengths"),
        ({"offsets": [1, 3]}, r"offsets\[0\] is 1; expected 0"),
        ({"offsets": [0, 4, 3]}, r"offsets\[2\] is 3; expected no less than the one before"),
        ({"offsets": [0, 7]}, r"offsets\[1\] is 7; expected at most 6"),
        ({"offsets": [0, 1.5]}, r"offsets\[1\] is 1.5; expected a whole number"),
        ({"offsets": []}, "expected offsets to be a list of positions"),
        ({"lengths": [2, 3]}, "expected lengths to add up to 6, .* but they give 5"),
        ({"lengths": [7, -1]}, r"lengths\[1\] is -1"),
        ({"lengths": [2**62] * 4 + [6]}, r"lengths\[0\] is \d+; expected at most 6"),
        ({"lengths": [2, 4], "offsets": [0, 3]}, "offsets and lengths disagree"),
        ({"lengths": [1, 2, 3], "tables": 2}, "for each of 2 tables, but found 3"),
        ({"lengths": [[3], [3]], "tables": 3}, "3 by tables, 2 by lengths"),
        ({"lengths": [6], "tables": 10**12}, "expected 1 to 4,096"),
        ({"lengths": [3, 3], "rows": [5, 7]}, r"indices\[3\] is 7; expected less than 7"),
        ({"lengths": [6], "weight": [1] * 6}, "unknown array 'weight'; did you mean 'weights'"),
        ({"lengths": [6], "weights": [1] * 5}, "expected a weight for each index"),
        ({"lengths": [6], "weights": [1] * 5 + [np.nan]}, r"weights\[5\] is nan"),
        ({"lengths": [1], "indices": [-1]}, r"indices\[0\] is -1"),
        ({"lengths": [1], "indices": [2**50]}, "the limit on a table's rows"),
    ],
)
def test_bad_archives(write, arrays, message):
    with pytest.raises(InputError, match=message):
        read_trace(write(npz(**{"indices": INDICES, **arrays})))


@given(st.data(), st.integers(1, 3), st.integers(1, 4), st.booleans())
def test_what_is_written_is_read(tmp_path, data, tables, count, weighted):
    def table():
        lengths = data.draw(st.lists(st.integers(0, 3), min_size=count, max_size=count))
        indices = np.arange(sum(lengths))
        weights = indices.astype(np.float32) if weighted else None
        return Bags(99, indices, np.cumsum([0, *lengths]), weights)

    trace = Trace(tuple(table() for _ in range(tables)), "")
    write_trace(tmp_path / "trace.npz", trace)
    assert fingerprint(read_trace(tmp_path / "trace.npz")) == fingerprint(trace)


def test_tables_keep_their_names_and_widths_and_short_ones_get_empty_bags(tmp_path):
    user = Bags(9, np.array([4, 1]), np.array([0, 2]), name="user", dim=16)
    trace = Trace((user, Bags(9, np.array([7, 0, 2]), np.array([0, 1, 3]))), "")
    write_trace(tmp_path / "trace.npz", trace)
    read = read_trace(tmp_path / "trace.npz")
    assert bags(read) == [[[4, 1], []], [[7], [0, 2]]]
    assert [(t.name, t.dim) for t in read.between(1, 2).tables] == [("user", 16), (None, None)]
    assert fingerprint(read) == fingerprint(trace)


def test_a_width_changes_the_fingerprint_and_a_name_does_not():
    plain, named, wide = (
        fingerprint(read_trace({"indices": INDICES, "lengths": [6], **more}))
        for more in ({}, {"keys": ["user"]}, {"dims": 8})
    )
    assert plain == named != wide


@pytest.mark.parametrize(
    "source",
    [{"indices": INDICES, "offsets": [0, 3]}, np.reshape(INDICES, (2, 3)), [[4, 1, 1], [7, 0, 2]]],
)
def test_arrays_in_memory(source):
    assert bags(read_trace(source)) == [[[4, 1, 1], [7, 0, 2]]]


@pytest.mark.parametrize("source", [None, 3, {}, [], [1, 2], {"indices": [[1], [2, 3]]}, [["a"]]])
def test_what_is_no_trace(source):
    with pytest.raises(InputError, match="the trace: "):
        read_trace(source)


@pytest.mark.parametrize("batch", [0, [2, 2], 1.5])
def test_a_batch_is_one_positive_number(batch):
    bags = {"indices": [[1, 2], [3, 4]]}
    assert (read_trace(bags).batch, read_trace(bags | {"batch": 2}).batch) == (None, 2)
    with pytest.raises(InputError, match="batch"):
        read_trace(bags | {"batch": batch})
