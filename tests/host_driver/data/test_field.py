"""Logs and traces in the shapes that the field ships. All their values are made up."""

import csv
import io
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearmem.host_driver.data import read_click_log, read_labelled, read_ratings, read_trace
from nearmem.models.errors import InputError
from tests.host_driver.data.samples import CRITEO_HEADER, npz, parquet_file, text
from tests.host_driver.data.test_advice import FLAG, options
from tests.host_driver.data.test_traces import bags

FILES = Path(__file__).parents[2] / "fixtures" / "inputs" / "field"
N = range(24)
LISTS = [[(7 * n + 13 * k) % 40 + 90 for k in range(n % 5)] for n in range(1, 25)]
WORDS = ["Drama", "War", "Film-Noir", "Children's", "Comedy"]
TAGS = [[WORDS[(n + k * (1 + n // 5 % 4)) % 5] for k in range(1 + n % 3)] for n in N]


def numbered(lists):
    rows = {}
    return [[rows.setdefault(each, len(rows) + 1) for each in bag] for bag in lists]


def table(separator=",", header=True, **columns):
    writer = csv.writer(stream := io.StringIO(), delimiter=separator)
    writer.writerows([list(columns)] * header + list(zip(*columns.values(), strict=True)))
    return stream.getvalue()


def joined(lists, mark=" ", form="{}"):
    return [mark.join(map(form.format, bag)) for bag in lists]


def sizes(trace):
    return [len(each.indices) for each in trace.tables]


def advice(read, path):
    with pytest.raises(InputError) as caught:
        read(path)
    return FLAG.findall(str(caught.value).removeprefix(str(path)))


@pytest.mark.parametrize(
    ("name", "lookups", "said"),
    [
        ("history.inter", [24, 24, 144], "with a bag in each cell of seen:token_seq: 192 look-ups"),
        ("ragged_lists.parquet", [20, 85], "each of user_id, viewed, with a bag in each cell of v"),
        ("fields.txt", [74, 74, 20], "leaving out column 4 (column 4 is like a label): 168 look"),
        ("encoded_clicks.csv", [40] * 6, "leaving out label: 240 look-ups"),
        ("no_label.csv", [20] * 3, "a table for each of shop_id, item_id, region: 60 look-ups"),
    ],
)
def test_tables_of_ids(name, lookups, said):
    trace = read_trace(FILES / name)
    assert sizes(trace) == lookups
    assert said in trace.description


SPELT = {
    **{repr(mark): joined(LISTS, mark) for mark in (" ", ",", ", ", "|", "^", ";", "\x02")},
    "with letters": joined(LISTS, " ", "N{}"),
    "hashed": joined([[each * 0x9E3779B97F4A7C15 % 2**64 for each in bag] for bag in LISTS]),
    "negative": joined(LISTS, ",", "-{}"),
    "pandas": list(map(str, LISTS)),
    "pandas, of text": [str([f"a, {each}" for each in bag]) for bag in LISTS],
    "NumPy": [str(np.array(bag, int)) for bag in LISTS],
    "NumPy's scalars": [str(list(np.array(bag))) for bag in LISTS],
    "tuples": [str(tuple(bag)) for bag in LISTS],
    "PostgreSQL": [f"{{{cell}}}" for cell in joined(LISTS, ",")],
    "gaps in words": [cell or "NULL" for cell in joined(LISTS, "^")],
}


@pytest.mark.parametrize("spelling", SPELT)
@pytest.mark.parametrize(("separator", "header"), [(",", True), ("\t", False)])
def test_a_list_in_a_cell_is_a_bag(write, spelling, separator, header):
    content = table(separator, header, who=[f"u{n % 7}" for n in N], seen=SPELT[spelling])
    assert bags(read_trace(write(content))) == [[[1 + n % 7] for n in N], numbered(LISTS)]


@settings(max_examples=25)
@given(
    st.lists(st.lists(st.integers(-5, 2**64), max_size=4), min_size=1, max_size=6),
    st.sampled_from(" ,|^;"),
)
def test_any_lists_come_back(write, lists, mark):
    lists = [[1, 2, 3], *lists]
    content = table(user_id=range(len(lists)), seen=joined(lists, mark))
    assert bags(read_trace(write(content)))[1] == numbered(lists)


@pytest.mark.parametrize("kind", [pa.list_, pa.large_list])
@pytest.mark.parametrize("item", [pa.int32(), pa.uint64(), pa.float64(), pa.string()])
def test_parquet_lists_with_nulls(write, kind, item):
    column = pa.array([[5, None, 6], None, [], [6]]).cast(kind(item))
    weights = [[0.5], [], None, [0.1, 0.2]]
    trace = read_trace(write(parquet_file({"seen": column, "weight": weights, "no": [[]] * 4})))
    assert bags(trace) == [[[1, 2], [], [], [2]]]
    assert "leaving out weight, no" in trace.description


def test_lists_of_one_length(write):
    ids, y = np.array([[7, 8], [8, 9], [7, 7]]), [0, 1, 0]
    fixed = pa.array(ids.tolist(), pa.list_(pa.int64(), 2))
    for content in (
        parquet_file({"seen": fixed, "label": y}),
        npz(seen=ids, label=y),
        table(seen=joined(ids), label=y),
    ):
        path = write(content)
        assert bags(read_trace(path)) == [[[1, 2], [2, 3], [1, 1]]]
        as_bag, as_numbers = (
            read_labelled(path, None, options([flag]))[0].x for flag in advice(read_labelled, path)
        )
        assert as_bag.toarray().tolist() == [[0, 1, 1, 0], [0, 0, 1, 1], [0, 2, 0, 0]]
        assert as_numbers.tolist() == ids.tolist()


def test_one_list_among_many_single_ids(write):
    cells = [f"{n % 50}" for n in range(5000)]
    cells[4001] = "3^4^5"
    assert sizes(read_trace(write(table(label=[0, 1] * 2500, seen=cells)))) == [5002]


def test_ids_of_three_digits_are_no_thousands(write):
    lists = [[100 + each for each in bag] or [500] for bag in LISTS]
    content = table(label=[n % 2 for n in N], seen=joined(lists, ","))
    assert bags(read_trace(write(content))) == [numbered(lists)]


def test_mind(write):
    shown = [[f"N{n % 4}-{n % 2}", f"N{n % 6}-0"] for n in N]
    content = table(
        "\t",
        False,
        impression=range(1, 25),
        user=[f"U{n}" for n in N],
        time=[f"11/{n + 1}/2019 9:05:58 AM" for n in N],
        history=joined(LISTS[::-1], " ", "N{}"),
        shown=joined(shown),
    )
    trace = read_trace(write(content))
    assert bags(trace)[1:] == [numbered(LISTS[::-1]), numbered([n % 4, n % 6] for n in N)]
    assert "columns 1, 3 (the rows are numbered in column 1; times are in" in trace.description


USERS, ITEMS = [n % 7 + 10 for n in N], [n * n % 11 + 900 for n in N]
TIMES = [1511544070 + 977 * n for n in N]
TITLES = [f"{WORDS[n % 5]} of {n}th Street, The ({1980 + n})" for n in N]


@pytest.mark.parametrize(
    ("header", "more"),
    [
        (False, {"stars": [1 + n % 5 for n in N], "t": TIMES}),
        (False, {"stars": [1.0 + n % 5 for n in N], "t": [1000 * t for t in TIMES]}),
        (False, {"clicked": [n % 2 for n in N], "title": TITLES}),
        (False, {"day": [f"{n + 1} Nov 2019" for n in N], "on": ["09 13, 2009"] * 24}),
        (True, {"play_duration": ITEMS, "date": [20200705] * 24, "ratio": [n / 7 for n in N]}),
        (True, {"is_click": [0, 1] * 12, "is_like": [1, 0] * 12, "time_ms": ITEMS}),
        (True, {"title": TITLES[:3] * 8, "when": ["2020-07-05 00:08:23.438"] * 24}),
        (True, {"when": [str(TIMES[: 1 + n % 3]) for n in N], "ratings": joined(LISTS)}),
        (True, {"rating:float": USERS, "at:float_seq": joined(LISTS)}),
        (True, {"vector": [str([n / 7, 0.5]) for n in N], "target": [0, 1] * 12}),
        (True, {"I": ["3,5", "2,25"] * 12, "dense_0": USERS, "empty": [""] * 24}),
    ],
)
def test_what_is_no_id_is_left_out(write, header, more):
    trace = read_trace(write(table(",", header, user=USERS, item=ITEMS, **more)))
    assert bags(trace) == [numbered([each] for each in ids) for ids in (USERS, ITEMS)]
    assert f"leaving out {', '.join(more) if header else 'columns 3, 4'}" in trace.description


def test_ids_are_renumbered_whatever_their_size(write):
    ids = [2**64 - 1, 2**64 - 2, -(2**63), 2**64 - 1, 0]
    trace = read_trace(write(table(target=ids, code=["7_1", "7_2", "7_1", "8_1", "7_1"])))
    assert bags(trace) == [[[1], [2], [3], [1], [4]], [[1], [2], [1], [3], [1]]]
    assert [each.rows for each in trace.tables] == [5, 4]


@pytest.mark.parametrize("header", [[], [CRITEO_HEADER]])
def test_an_encoded_criteo_log_keeps_its_counts(write, header):
    rows = [[n % 2, *((n * k) % 9 for k in range(39))] for n in N]
    assert sizes(read_trace(write(text(header + rows)))) == [24] * 26


def test_words_are_a_bag_by_their_separator_or_their_name(write):
    for name, mark in (("kind", "|"), ("kind", ","), ("genres", ", "), ("tags", " ")):
        content = table(user=USERS, **{name: joined(TAGS, mark)})
        assert bags(read_trace(write(content)))[1] == numbered(TAGS)


@pytest.mark.parametrize(
    ("lists", "mark"),
    [(TAGS, " "), (TAGS, ", "), (LISTS, "_"), ([[1 + n % 3, 200 + n] for n in N], ",")],
)
def test_doubt_about_lists_is_a_question(write, lists, mark):
    path = write(table(user=USERS, kind=joined(lists, mark)))
    split, whole, without = (read_trace(path, options([f])) for f in advice(read_trace, path))
    assert (bags(split)[1], sizes(whole), sizes(without)) == (numbered(lists), [24, 24], [24])


@pytest.mark.parametrize(
    ("content", "lookups"),
    [
        ("3 9 4\n2 7 5\n8 2 6\n", [9]),
        (table(user=USERS, place=["red car", "big blue bus"] * 12), [24, 60]),
        (table(user=USERS, pair=["3,5", "7"] * 12), [24, 36]),
    ],
)
def test_the_read_line_offers_the_other_reading(write, content, lookups):
    (flag,) = FLAG.findall(read_trace(path := write(content)).description.rpartition(": ")[0])
    assert sizes(read_trace(path, options([flag]))) == lookups


def test_a_first_row_with_an_empty_bag_is_no_title(write):
    assert bags(read_trace(write("u1\t\nu2\t3 4\nu1\t4\n")))[1] == [[], [1, 2], [2]]


def test_a_column_that_is_named_is_used(write):
    path = write(table(t=TIMES, user=USERS, time=TIMES, y=[0, 1] * 12))
    assert sizes(read_trace(path, options(["--columns time,y"]))) == [24, 24]


def test_a_label_before_each_bag_is_no_look_up(write):
    lists = [bag for bag in LISTS if bag]
    content = text(([n % 2 * 2 - 1, *bag] for n, bag in enumerate(lists)), " ")
    assert bags(read_trace(write(content))) == [lists]


def test_lists_that_cannot_be_read_are_refused_by_name(write):
    cut_short = table(user=[1, 2], seen=["[1 2]", str(np.arange(2000))])
    with pytest.raises(InputError, match="line 3, column seen: expected a whole list"):
        read_trace(write(cut_short))
    for odd in ([[[1]], [[2, 3]]], [{"a": 1}, {"a": 2}], [[0.5], [0.5, 0.1]]):
        path = write(parquet_file({"x": [0.5, 1], "odd": odd, "label": [0, 1]}))
        (flag,) = advice(read_labelled, path)
        assert flag == "--columns odd:skip,..."
        assert read_labelled(path, None, options([flag]))[0].x.tolist() == [[0.5], [1]]


def test_bags_under_dlrm_and_linear(write):
    train = write('price,seen,label\n0.5,"7,8,9",0\n1.234,,1\n2,"8,7",1\n')
    test = write('price,seen,label\n1,"9,6",0\n', "test")
    log, held = read_click_log(train, test)
    assert (bags(log.trace), bags(held.trace)) == ([[[1, 2, 3], [], [2, 1]]], [[[3, 0]]])
    assert log.ids[0].tolist() == ["(unseen)", "7", "8", "9"]
    samples, held = read_labelled(train, test)
    assert samples.x.toarray().tolist() == [[0.5, 0, 1, 1, 1], [1.234, 0, 0, 0, 0], [2, 0, 1, 1, 0]]
    assert held.x.toarray().tolist() == [[1, 1, 0, 0, 1]]


def test_the_advice_for_an_encoded_log_gives_every_table():
    (flag,) = advice(read_click_log, path := FILES / "encoded_clicks.csv")
    assert sizes(read_click_log(path, None, options([flag]))[0].trace) == [40] * 6


def test_linear_asks_about_lists_of_ids():
    path = FILES / "index_lists.txt"
    rows = np.loadtxt(path, int)
    as_ids, as_numbers = (
        read_labelled(path, None, options([flag]))[0] for flag in advice(read_labelled, path)
    )
    assert as_ids.x.indices.reshape(-1, 5).tolist() == as_numbers.x.tolist() == rows[:, 1:].tolist()
    assert (as_ids.x.data == 1).all() and as_ids.y.tolist() == (rows[:, 0] > 0).tolist()
    flag = advice(read_labelled, path := FILES / "fields.txt")[0]
    assert read_labelled(path, None, options([flag]))[0].x.sum() == 168


AGES, CHILDREN = [20 + n * 7 % 50 for n in N], [n % 4 for n in N]


@pytest.mark.parametrize(
    ("header", "first"),
    [
        (True, {"RowNumber": [n * 5 % 24 for n in N]}),
        (True, {"PassengerId": TIMES}),
        (True, {"record": range(1, 25)}),
        (False, {"n": range(1001, 1025)}),
    ],
)
def test_linear_leaves_out_what_numbers_the_rows(write, header, first):
    content = table(",", header, **first, age=AGES, children=CHILDREN, label=[0, 1] * 12)
    assert read_labelled(write(content))[0].x.T.tolist() == [AGES, CHILDREN]


def test_linear_gives_each_id_a_feature(write):
    x = read_labelled(write(table(user_id=USERS, age=AGES, label=[0, 1] * 12)))[0].x.toarray()
    assert (x[:, 0].tolist(), x[:, 1:].argmax(axis=1).tolist()) == (AGES, [1 + n % 7 for n in N])


def test_measurements_may_rise_along_a_row(write):
    columns = {"a": AGES, "b": [150 + n % 9 for n in N], "c": ITEMS}
    samples, _ = read_labelled(write(table(",", False, **columns, y=[0, 1] * 12)))
    assert samples.x.T.tolist() == list(columns.values())


@pytest.mark.parametrize("name", ["field/pairs.txt", "implicit.csv", "all_ones.txt"])
def test_implicit_feedback_is_named_and_the_advice_works(cli, name):
    path = FILES.parent / name
    with pytest.raises(InputError, match="implicit feedback") as caught:
        read_ratings(path)
    (flag,) = FLAG.findall(str(caught.value))
    outcome = cli("embed", path, *flag.split(), "--devices", 2, "--steps", 1, "--engine", "model")
    assert re.search("look-ups in .* into 2 tables", outcome.err) and outcome.status == 0
