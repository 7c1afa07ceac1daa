"""What a reader guesses is checked against the data. The inputs have the shapes of public files."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import sparse

from nearmem.host_driver.data import (
    ReadOptions,
    read_click_log,
    read_labelled,
    read_ratings,
    read_trace,
    read_triples,
)
from nearmem.models.errors import InputError
from tests.host_driver.data import samples
from tests.host_driver.data.samples import NUMBERS, PEOPLE, TRIPLES, npz, text
from tests.host_driver.data.test_traces import bags

INPUTS = Path(__file__).parents[2] / "fixtures" / "inputs"


@pytest.mark.parametrize(
    ("read", "files", "said"),
    [
        (read_labelled, "pandas_header.csv", ": 8 samples of 2 features"),
        (read_labelled, "years.csv", ": 16 samples of 3 features"),
        (read_labelled, "id_column.csv", "of 1 features.* leaving out customerID, RowNumber"),
        (read_labelled, "class_feature.csv", r"column class \(another choice is --label survived"),
        (read_labelled, "gap.csv", "1 missing number takes the training mean"),
        (read_labelled, "label_second.csv", "label in column Survived"),
        (read_labelled, "weka.arff", r"\(ARFF\): 20 samples of 2 features"),
        (read_trace, "numeric_ids.csv", "leaving out rating: .* into 3 tables"),
        (read_trace, "bags_ragged.txt", "28 look-ups in 8 bags a table, into 1 table"),
        (read_triples, "many_relations.tsv", "4 entities and 12 relations"),
        (read_triples, "many_relations_htr.tsv", "4 entities and 12 relations, in columns 1, 3, 2"),
        (read_triples, "triples_first_row.tsv", "42 triples to train, 0 to validate, 2 to test"),
        (read_triples, "htr.txt", "13 entities and 2 relations"),
        (read_triples, "train2id.txt", "13 entities and 2 relations"),
        (read_triples, "recbole.kg", "13 entities and 2 relations"),
        (read_triples, "graph.nt", "13 entities and 2 relations"),
        (read_triples, "unseen_train.tsv unseen_test.tsv", "4 of the test triples have an entity"),
    ],
)
def test_what_is_read(notes, read, files, said):
    read(*(INPUTS / name for name in files.split()))
    assert re.search(said, notes[-1])


@pytest.mark.parametrize(
    ("read", "files", "message"),
    [
        (read_labelled, "vw.dat", "Vowpal Wabbit"),
        (read_labelled, "ffm_even.txt", "libffm"),
        (read_labelled, "short_row.csv", "line 9: expected 4 columns, but found 3"),
        (read_labelled, "free_text.csv", "the values of text do not repeat"),
        (read_labelled, "dot_train.csv dot_test.csv", "differently: .*'>50k', and .*'>50k.'"),
        (read_trace, "address.trace", "a trace of memory addresses"),
        (read_ratings, "implicit.csv", "no column is a rating"),
        (read_ratings, "all_ones.txt", "every rating in column 3 is the same"),
    ],
)
def test_what_is_refused(read, files, message):
    with pytest.raises(InputError, match=message):
        read(*(INPUTS / name for name in files.split()))


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("1 | price:.23 sqft:.25 age:.05", "Vowpal Wabbit"),
        ("-1 2.0 'tag |words the quick fox", "Vowpal Wabbit"),
        ("1|f height:1.5 length:2", "Vowpal Wabbit"),
        ("1\t0:3:1\t1:9:1", "libffm"),
        ("1 price:0.2 rooms:3", "features have names"),
        ("0x12345680 R", "memory addresses"),
        ("LD 0x7ffe4", "memory addresses"),
        ("0x7f3a: W 0x7ffd2c", "memory addresses"),
        (" L 04222cac,8", "memory addresses"),
        ("20,READ,0x1f00", "memory addresses"),
        ("R 1048576", "memory addresses"),
        ("@prefix ex: <http://example.org/> .", "Turtle"),
        ("%%MatrixMarket matrix coordinate real general", "Matrix Market"),
    ],
)
def test_other_formats_are_named(write, line, name):
    with pytest.raises(InputError, match=name):
        read_trace(write(f"{line}\n" * 9))


@pytest.mark.parametrize("separator", ["|", " | ", ",", " "])
def test_tables_are_not_taken_for_other_formats(write, separator):
    rows = [[n % 2, "RW"[n % 2], f"12:{n % 3}0:00", n] for n in range(9)]
    options = ReadOptions(label="1")
    assert read_labelled(write(text(rows, separator)), None, options)[0].x.shape == (9, 8)


def test_a_missing_number_takes_the_training_mean(write):
    content = "x,label\n1,0\n,1\nNA,0\n?,1\nnull,0\n4,1\n"
    train, test = read_labelled(write(content), write("x,label\n,0\n9,1\n", "test"))
    assert (train.x.ravel().tolist(), test.x.ravel().tolist()) == ([1, *[2.5] * 4, 4], [2.5, 9])
    assert "5 missing numbers" in train.description


def test_a_null_is_missing_but_a_nan_is_a_fault_outside_a_click_log(write):
    def table(gap):
        return write(samples.parquet_file({"x": [1.0, gap], "c": ["a", "b"], "y": [0, 1]}))

    assert read_labelled(table(None))[0].x[1, 0] == 1
    assert read_click_log(table(np.nan))[0].dense[1, 0] == 0
    with pytest.raises(InputError, match="row 2, column x: expected a finite number"):
        read_labelled(table(np.nan))


def test_free_text_with_a_few_repeats_is_left_out_unless_it_is_asked_for(write):
    path = write(text([["note", "x", "label"]] + [[f"see {n % 29}", -n, n % 2] for n in range(30)]))
    assert read_labelled(path)[0].x.shape == (30, 1)
    assert read_labelled(path, None, ReadOptions(columns="note,x"))[0].x.shape == (30, 31)


def test_codes_that_are_mostly_numbers_are_categories(write):
    rows = [[f"PC {n % 7}" if n % 3 == 0 else n % 5, n % 2] for n in range(30)]
    assert read_labelled(write(text([["ticket", "label"], *rows])))[0].x.shape == (30, 13)


def test_the_header_of_r_has_no_name_for_the_row_names(write):
    rows = [PEOPLE[0], *([n, *row] for n, row in enumerate(PEOPLE[1:], 1))]
    assert samples.labelled(write(text(rows))) == samples.labelled(write(text(PEOPLE)))


@pytest.mark.parametrize("header", [range(4), range(2018, 2022), [1990, 1991, 1992, "died"]])
def test_a_header_of_numbers(write, header):
    assert samples.labelled(write(text([header, *NUMBERS]))) == samples.labelled(
        write(text(NUMBERS))
    )


def test_comments_beside_rows_that_start_with_a_hash(write):
    rows = "".join(f"#t{n % 2},{n},{n % 2}\n" for n in range(6))
    options = ReadOptions(label="3")
    assert len(read_labelled(write(f"# tags\n{rows}# end\n"), None, options)[0].y) == 6
    with pytest.raises(InputError, match="line 1: expected 3 columns"):
        read_labelled(write(f"#t0,1\n{rows}"), None, options)


def test_arff(write):
    head = "% note\n" * 400 + "@RELATION r\n@attribute 'the size' real\n@attribute grade {1,2}\n"
    head += "@attribute city string\n@attribute class {no,yes}\n@data\n"
    rows = "1,2,'La, \\'Paz',no\n% note\n?,1,Oslo,yes % note\n3, 1, 'Oslo', yes\n"
    read, _ = read_labelled(write(head + rows))
    expected = [[1, 0, 1, 0, 0, 1, 0], [2, 0, 0, 1, 0, 0, 1], [3, 0, 0, 1, 0, 0, 1]]
    assert (read.x.toarray().tolist(), read.y.tolist()) == (expected, [0, 1, 1])
    with pytest.raises(InputError, match="line 411, column the size"):
        read_labelled(write(head + rows + "inf,1,Oslo,no\n"))
    with pytest.raises(InputError, match="sparse ARFF"):
        read_labelled(write(head + "{0 1, 3 yes}\n"))


def test_n_triples_without_their_literals(write):
    content = '# note\n<a> <p> _:b1 .\n<a> <name> "A \\" <b> ."@en .\n\n_:b1\t<q> <a> <graph> .\n'
    graph = read_triples(write(content))
    assert (graph.entities.tolist(), graph.train.tolist()) == (
        ["<a>", "_:b1"],
        [[0, 0, 1], [1, 1, 0]],
    )
    assert "leaving out 1 whose object is a literal" in graph.description
    with pytest.raises(InputError, match="line 6: expected N-Triples"):
        read_triples(write(content + "<a> <p>\n"))


@given(st.permutations(range(3)), st.integers(2, 40), st.integers(2, 40), st.booleans())
def test_heads_and_tails_share_their_ids(write, order, entities, relations, as_numbers):
    assume(not as_numbers or not 0.8 < relations / entities < 1.25)
    entity, relation = ("", "") if as_numbers else ("e", "r")
    rows = [
        [f"{entity}{n % entities}", f"{relation}{n // 2 % relations}", f"{entity}{-n % entities}"]
        for n in range(80)
    ]
    graph = read_triples(write(text([row[place] for place in order] for row in rows)))
    assert (len(graph.entities), len(graph.relations)) == (entities, relations)


def test_numbers_that_overlap_by_chance_do_not_move_the_relation(write):
    rows = [[n % 40, n % 30, 100 + n] for n in range(90)]
    assert len(read_triples(write(text(rows))).relations) == 30


def test_a_folder_from_openke(write):
    write("2\n0 1 0\n1 2 1\n", "graph/train2id.txt")
    write("1\n0\t2 0 1\n", "graph/test2id_all.txt")
    graph = read_triples(write("1\n2 0 1\n", "graph/test2id.txt").parent)
    assert (graph.train.tolist(), graph.test.tolist()) == ([[0, 0, 1], [1, 1, 2]], [[2, 1, 0]])
    with pytest.raises(InputError, match=r"line 1: .* which is 2, but found 3; is the file cut"):
        read_triples(write("3\n0 1 0\n1 2 1\n"))


def test_weights_are_not_relations(write):
    rows = [["source", "target", "weight"], *([h, t, "0.5"] for h, _, t in TRIPLES)]
    with pytest.raises(InputError, match="column weight holds fractions"):
        read_triples(write(text(rows)))


def test_a_matrix_for_each_table(write):
    matrices = {str(n): np.arange(2 * size).reshape(2, size) for n, size in enumerate((3, 1))}
    assert bags(read_trace(write(npz(**matrices)))) == [[[0, 1, 2], [3, 4, 5]], [[0], [1]]]


def test_a_sparse_matrix_without_labels_is_a_trace(tmp_path):
    sparse.save_npz(path := tmp_path / "x.npz", sparse.csr_array([[0, 1, 1], [1, 0, 0]]))
    assert bags(read_trace(path)) == [[[1, 2], [0]]]
    with pytest.raises(InputError, match="expected labels too"):
        read_labelled(path)


def test_the_arrays_of_dlrm(write):
    arrays = {"X_cat": [[7.0, 1], [7, 2]], "X_int": [[0], [3]], "y": [0, 1], "counts": [8, 3]}
    log, _ = read_click_log(write(npz(**arrays)))
    assert (bags(log.trace), log.y.tolist()) == ([[[1], [1]], [[1], [2]]], [0, 1])
    np.testing.assert_allclose(log.dense, np.log([[1], [4]]))
    assert "leaving out 'counts'" in log.description


@given(
    st.lists(st.lists(st.integers(2, 10**9), min_size=1, max_size=5), min_size=1, max_size=6),
    st.sampled_from([" ", ",", "\t", ", "]),
)
def test_bags_come_back_exactly(write, rows, separator):
    assert bags(read_trace(write(text(rows, separator)), ReadOptions(format="bags"))) == [rows]


def test_a_number_that_counts_the_lines_is_no_look_up(write):
    rows = [[9] * (1 + n) for n in range(6)]
    assert bags(read_trace(write(text(([n, *row] for n, row in enumerate(rows)), " ")))) == [rows]


def test_generators_archives_and_libsvm_load_no_large_library(write):
    script = (
        "import sys; from nearmem.host_driver import data\n"
        "for source in sys.argv[1:]: data.read_trace(source)\n"
        "assert not {'scipy', 'psutil'} & {*sys.modules}\n"
        "data.read_labelled(source)\n"
        "assert not {'pyarrow', 'sklearn'} & {*sys.modules}"
    )
    files = write(npz(indices=[[1, 2]]), "archive"), write(samples.LIBSVM)
    subprocess.run([sys.executable, "-c", script, "zipf:bags=4", *files], check=True)
