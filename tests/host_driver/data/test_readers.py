"""The values that each reader gives."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from nearmem.host_driver.data import (
    ReadOptions,
    read_click_log,
    read_labelled,
    read_ratings,
    read_triples,
    sparse,
)
from tests.host_driver.data import samples
from tests.host_driver.data.samples import AVAZU, CRITEO, RATINGS, TRIPLES, text

numbers = st.floats(-1e30, 1e30)


@given(st.lists(st.dictionaries(st.integers(0, 50), numbers), max_size=8))
def test_libsvm_agrees_with_scikit_learn(write, monkeypatch, rows):
    monkeypatch.setattr(sparse, "_BLOCK_LINES", 3)
    lines = [
        f"{n % 2} " + " ".join(f"{index}:{row[index]!r}" for index in sorted(row))
        for n, row in enumerate([{3: 1.0}, {}, *rows])
    ]
    path = write("\n".join(lines))
    ours, (x, y) = read_labelled(path)[0], load_svmlight_file(path)
    np.testing.assert_array_equal(ours.x.toarray(), x.toarray())
    np.testing.assert_array_equal(ours.y, y)


def test_test_files_take_the_training_width(write, notes):
    files = write("1 2:5 9:1\n", "wider"), write("-1 1:7\n", "narrower")
    train, test = read_labelled(write("1 3:2 1:1\n-1\n"), files)
    assert train.x.toarray().tolist() == [[1, 0, 2], [0, 0, 0]]
    assert (test.x.toarray().tolist(), test.y.tolist()) == ([[0, 5, 0], [7, 0, 0]], [1, 0])
    assert notes == [
        "Read file (LIBSVM): 2 samples of 3 features, 50.0% of class '1' and the rest '-1'; "
        "indices from 1, less 1 test values beyond the last feature. "
        "To test, wider + narrower (LIBSVM): 2 samples"
    ]


def test_a_zero_in_one_file_sets_the_base_of_all(write):
    train, test = read_labelled(write("1 0:1 2:1\n0 1:1\n"), write("1 2:4\n", "test"))
    assert (train.x.shape, test.x.toarray().tolist()) == ((2, 3), [[0, 0, 4]])


@given(
    st.lists(st.tuples(numbers, numbers), min_size=4, max_size=10),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ",")]),
)
def test_numbers_come_back_exactly(write, rows, style):
    separator, mark = style
    cells = [[*(repr(v).replace(".", mark) for v in row), n % 2] for n, row in enumerate(rows)]
    content = text([["a", "b", "label"], [f"0{mark}5", 1, 1], *cells], separator)
    assert read_labelled(write(content))[0].x[1:].tolist() == list(map(list, rows))


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        (["1,234.5", "2,000"], None, [1234.5, 2000]),
        (["1.234,5", "2.000"], None, [1234.5, 2000]),
        (["1\xa0234,5", "-,5"], None, [1234.5, -0.5]),
        (["1'234.5", "１２"], None, [1234.5, 12]),
        (["0,125", "1,234"], None, [0.125, 1.234]),
        (["1,234", "5"], "comma", [1.234, 5]),
        (["1,234", "5"], "point", [1234, 5]),
    ],
)
def test_marks_in_numbers(write, cells, decimal, expected):
    content = text([["x", "label"], *zip(cells, (0, 1), strict=True)], ";")
    read, _ = read_labelled(write(content), None, ReadOptions(decimal=decimal))
    assert read.x[:, 0].tolist() == expected


@given(st.lists(st.text('ab,;"\t #é東', min_size=1).map("x{}y".format), min_size=2, max_size=6))
def test_ids_come_back_exactly(write, names):
    rows = [[head, "r", tail] for head in names for tail in names[:2]]
    csv.writer(stream := io.StringIO()).writerows([["head", "relation", "tail"], *rows])
    graph = read_triples(write(stream.getvalue()))
    assert graph.entities[graph.train[:, ::2]].tolist() == [row[::2] for row in rows]


def test_categories_become_features(write):
    train = write("id,size,colour,Class\n1,1.5,red,b\n2,0,blue,a\n3,2,RED ,B\n")
    test = write("class\tcolour\tsize\na\tgreen\t4\nb\tblue\t5\n", "test")
    ours, held = read_labelled(train, test)
    assert ours.x.toarray().tolist() == [[1.5, 0, 1, 0], [0, 0, 0, 1], [2, 0, 1, 0]]
    assert held.x.toarray().tolist() == [[4, 1, 0, 0], [5, 0, 0, 1]]
    assert (ours.y.tolist(), ours.classes) == ([1, 0, 1], ("a", "b"))
    assert ours.description.endswith("leaving out id")


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ("c,1", [[7, 3], [8, 4]]),
        ("A:cat", [[0, 1, 0], [0, 0, 1]]),
        ("c:cat,...", [[3, 0, 1, 0], [4, 0, 0, 1]]),
    ],
)
def test_chosen_columns(write, columns, expected):
    options = ReadOptions(label="B", columns=columns)
    x = read_labelled(write("a,b,c\n3,0,7\n4,1,8\n"), None, options)[0].x
    assert (x if isinstance(x, np.ndarray) else x.toarray()).tolist() == expected


@pytest.mark.parametrize("header", ["", "edible,cap,gills,odour\n"])
def test_a_header_over_nothing_but_text(write, header):
    rows = [["ep"[n % 2], "xyz"[n % 3], "y", "abcd"[n % 4]] for n in range(40)]
    assert len(read_labelled(write(header + text(rows)))[0].y) == 40


def test_click_log(write):
    row = [1, "", -1, 7, *[0] * 10, *["68fd1e64"] * 26]
    other = [0, *row[1:-1], ""]
    train, test = read_click_log(write(text([row, other])), write(text([[*row[:-1], "ff"]]), "t"))
    np.testing.assert_allclose(train.dense[0, :4], [0, -np.log(2), np.log(8), 0], rtol=1e-6)
    assert train.ids[-1].tolist() == ["(unseen)", "68fd1e64", ""]
    assert [log.trace.tables[-1].indices.tolist() for log in (train, test)] == [[1, 2], [0]]
    assert [table.rows for table in test.trace.tables] == [2] * 25 + [3]
    assert (train.y.tolist(), test.trace.tables[0].offsets.tolist()) == ([1, 0], [0, 1])


@pytest.mark.parametrize("hashed", [None, 1_001_472])
def test_a_click_has_an_index_for_each_column(write, hashed):
    path = write(text(CRITEO * 4))
    train, test = read_labelled(path, write(text(CRITEO[5:9]), "t"), ReadOptions(hashed=hashed))
    assert set(np.diff(train.x.indptr)) == {39}
    columns = list(zip(*CRITEO * 4, strict=True))[1:]
    common = sum(column.count(value) >= 10 for column in columns for value in set(column))
    assert train.x.shape[1] == (hashed or common + 39)
    assert (train.x[5:9] != test.x).nnz == 0
    assert len({tuple(row) for row in train.x.indices.reshape(-1, 39)}) == len(CRITEO)


def test_avazu_by_name_and_by_shape(write):
    log, _ = read_click_log(write(text(AVAZU)))
    assert (len(log.ids), log.dense.shape) == (22, (30, 0))
    assert log.ids[0].tolist() == ["(unseen)", "00", "01", "02"]
    for rows in (AVAZU[1:], [[*reversed(row), "note"] for row in AVAZU]):
        assert samples.clicks(write(text(rows))) == samples.clicks(write(text(AVAZU)))


def test_every_tenth_rating_is_held_out(write):
    train, test = read_ratings(write(text([row[::-1] for row in RATINGS])))
    held = zip(test.users[test.user], test.items[test.item], test.rating, strict=True)
    assert list(held) == [(user, str(item), rating) for user, item, rating, _ in RATINGS[10::10]]
    assert len(train.rating) == 27


def test_ratings_share_ids_with_their_test_file(write):
    options = ReadOptions(columns="3,1", label="2")
    train, test = read_ratings(write("x 5 ann\ny 3 bob\n"), write("y 4 cy\n", "test"), options)
    assert train.users.tolist() == ["ann", "bob", "cy"]
    assert (test.user.tolist(), test.item.tolist(), test.rating.tolist()) == ([2], [1], [4])


def test_a_folder_of_splits(write):
    write(text(TRIPLES[:30], "\t"), "graph/Train.TXT")
    write(text(TRIPLES[30:34]), "graph/wn18-dev.csv")
    write("not triples", "graph/test_negatives.txt")
    graph = read_triples(write(text(TRIPLES[34:], " "), "graph/test.txt").parent)
    rows = np.concatenate([graph.train, graph.valid, graph.test])
    assert (len(graph.train), len(graph.valid), len(graph.test)) == (30, 4, 6)
    assert [
        [graph.entities[h], graph.relations[r], graph.entities[t]] for h, r, t in rows
    ] == TRIPLES


def test_ids_keep_their_case_and_the_user_is_told(write, notes):
    graph = read_triples(write("Rose is red\nrose is red\n"))
    assert graph.entities.tolist() == ["Rose", "rose", "red"]
    assert "differ from others only in case" in notes[0]


def test_real_files(data):
    train, test = read_labelled(data / "a9a/a9a", data / "a9a/a9a.t")
    assert (train.x != load_svmlight_file(data / "a9a/a9a")[0]).nnz == 0
    assert test.x.shape == (16281, 123)
    graph = read_triples(data / "codex-s")
    assert (len(graph.entities), len(graph.relations), len(graph.test)) == (2034, 42, 1828)
    assert len(read_ratings(data / "movielens/ratings.csv")[1].rating) == 10_000
    assert read_click_log(data / "criteo/with_header.csv")[0].dense.shape == (200, 13)


def test_criteo_features_are_few_and_predict(data):
    held_out = [data / "criteo/dev.csv", data / "criteo/test.csv"]
    train, test = read_labelled(data / "criteo/train.csv", held_out)
    model = LogisticRegression(C=0.1, solver="liblinear").fit(train.x, train.y)
    assert roc_auc_score(test.y, model.decision_function(test.x)) >= 0.69
    assert train.x.shape[1] < 2000
