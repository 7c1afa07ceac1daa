"""A bad or doubtful file is refused with its place and what would do, and nothing else escapes."""

import gzip
import io
import pickle
import tracemalloc
import zipfile
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import strategies as st

from nearmem.host_driver.data import ReadOptions, limits, read_labelled, read_triples
from nearmem.models.errors import InputError
from tests.host_driver.data.samples import (
    CRITEO,
    LIBSVM,
    NUMBERS,
    RATINGS,
    TABLES,
    TRIPLES,
    clicks,
    labelled,
    npy,
    npz,
    parquet_file,
    ratings,
    text,
    trace,
    triples,
)
from tests.sizes import given_some

TOP = 'Title\n\nx,note,label\n1,"two\nlines",0\n\n,,\n2,b,1\n3,c,0\n'
PARQUET = parquet_file({"x": [1.0, 2.0], "c": ["a", "b"], "label": [0, 1]})
FAULTS = [
    (labelled, TOP + "NaN,d,1\n", "line 10, column x: expected a finite number, but found 'NaN'"),
    (labelled, TOP + "1e999,d,1\n", "line 10, column x: expected a finite number"),
    (labelled, TOP + "4,d,2\n", "line 10, column label: expected one of two classes, '0' or '1'"),
    (labelled, TOP + "4,d,\n", "line 10, column label: expected a label"),
    (labelled, TOP + "4,d", "line 10: expected 3 columns, but found 2 in '4,d'; is the file cut"),
    (labelled, TOP + "4,d,1,1\n5,e,1\n", "line 10: expected 3 columns, but found 4"),
    (labelled, TOP + '4,"d,1\n5,e,0\n6,f",1\n', "line 10, column note: .* is a quote left open"),
    (labelled, TOP + "x,note,label\n", "line 10: expected data, but found the header again"),
    (ratings, "1,2,3\n" * 11 + "Total,22,33\n", "line 12: expected data, but found totals"),
    (labelled, TOP + "4,\0,1\n", "line 10: found a NUL byte"),
    (labelled, "x,label\n$5,0\n$6,1\n", r"line 2, column x: .*'\$5'; write a plain number"),
    (labelled, "x,label\n.5,0\n1.5,1\n#DIV/0!,1\n", "line 4, column x: .* if it is missing$"),
    (labelled, "abc,2,0\n" + "5,3,1\n6,4,0\n7,4,0\n", "line 1, column 1: expected a finite"),
    (labelled, "1,2\n" + text(NUMBERS), "line 1: expected 4 columns, but found 2"),
    (labelled, "x,label\n1,a\n2,A\n", "expected two classes in column label, but every label is"),
    (labelled, "5,2,a\n6,2,b\n7,2,c\n8,2,a\n", "line 3, column 3: .* 3 classes in all"),
    (labelled, "0,5,1\n1,6,0\n", "column 1 or column 3 could be the label; say --label 1 or"),
    (labelled, "0,5,1\n1,6,2\n1,7,3\n", "column 1 or column 3 could be the label"),
    (labelled, "x;label\n1,234;0\n5;1\n", "line 2, column x: .*--decimal point or --decimal comma"),
    (labelled, "x\tlabel\n5\t1\n1.234\t0\n", "line 3, column x: .*--decimal point or"),
    (labelled, "a,b,c,label\n", "expected rows of data, but found none"),
    (trace, "shop_id,region\n", "expected rows of data, but found none"),
    (trace, "x,label\n.5,0\n.7,1\n", "expected columns of ids, but found only amounts"),
    (labelled, " \n", "the file is empty"),
    (labelled, "hello\n", "line 1: expected LIBSVM's"),
    (labelled, LIBSVM + "\n# c\n1 3:nan\n", "line 33: expected index:value, .* found '3:nan'"),
    (labelled, LIBSVM + "1 3:1e99\n", "line 31: expected index:value"),
    (labelled, LIBSVM + "1 -3:1\n", "line 31: expected index:value"),
    (labelled, LIBSVM + "1 3:1 12", "line 31: expected index:value, .* found '12'"),
    (labelled, LIBSVM + "3:1 4:1\n", "line 31: expected a label first"),
    (labelled, LIBSVM + "1 7:1 3:1 7:2\n", "line 31: expected each index once, but found 7 again"),
    (labelled, LIBSVM + "3 1:1\n", "line 31, column label: expected one of two classes"),
    (labelled, gzip.compress(LIBSVM.encode())[:-20], "gzip file is cut off or damaged"),
    (labelled, LIBSVM.encode("utf-16")[:-1], "expected text in UTF-8, UTF-16"),
    (labelled, LIBSVM.encode("utf-16-le"), "UTF-16 with a byte-order mark.* save it as UTF-8"),
    (labelled, "<!DOCTYPE html>\n", "a web page"),
    (labelled, npy(np.ones((9, 3)))[:-8], "expected 216 bytes .* but found 208"),
    (labelled, npz(x=np.ones((9, 3)), y=np.ones(9))[:-30], "cut off or damaged"),
    (labelled, npz(x=np.ones((9, 3)), y=np.ones(8)), r"all of one length, but found 'x' \[9, 3\]"),
    (labelled, npz(x=[[1, 2], [3, np.inf]], y=[0, 1]), "row 2, column x2: expected a finite"),
    (labelled, PARQUET[:-9], "Parquet file is cut off or damaged"),
    (clicks, text(CRITEO, "\t")[:-50], "line 30: expected 40 columns"),
    (clicks, text(NUMBERS), "expected columns of categories, but all hold numbers"),
    (clicks, LIBSVM, "expected a click log, in columns, but it is LIBSVM"),
    (ratings, text(RATINGS) + "u1,7,good,5\n", "line 32, column rating: expected a finite number"),
    (ratings, text(RATINGS) + ",7,1,5\n", "line 32, column userId: expected a user"),
    (ratings, text([u, i, t, r] for u, i, r, t in RATINGS[1:]), "unlike a rating.*--columns"),
    (ratings, text(RATINGS[:5]), "expected 10 ratings or more"),
    (triples, text(TRIPLES) + "Q1,,Q2\n", "line 41, column 2: expected a relation"),
    (triples, "Q1,knows\n" + text(TRIPLES), "line 1: expected 3 columns, but found 2"),
    (triples, "wer,wie,wen\n" + text(TRIPLES), "line 1: .* say --header or --no-header"),
    (triples, text(TRIPLES) + f"{'Q' * 5000},knows,Q1\n", "over the limit of 4,096 for an id"),
]


@pytest.mark.parametrize(("read", "content", "message"), FAULTS, ids=[f[2] for f in FAULTS])
def test_faults(write, read, content, message):
    path = write(content)
    with pytest.raises(InputError, match=message) as caught:
        read(path)
    assert str(caught.value).startswith(str(path))


def test_flags_settle_doubt(write):
    clean = triples(write(text(TRIPLES)))
    assert triples(write("wer,wie,wen\n" + text(TRIPLES)), ReadOptions(header=True)) == clean
    swapped = write(text([h, t, r] for h, r, t in TRIPLES))
    assert triples(swapped, ReadOptions(columns="1,3,2")) == clean
    read, _ = read_labelled(write("0,5,1\n1,6,0\n"), None, ReadOptions(label="3"))
    assert read.y.tolist() == [1, 0]
    read, _ = read_labelled(write("n,label\n,0\n5,1\n"), None, ReadOptions(format="clicks"))
    assert read.x.sum(axis=1).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "lable"}, "unknown column 'lable'; did you mean 'label'"),
        ({"columns": "9"}, "no column '9'; expected a number from 1 to 3"),
        ({"format": "parquet"}, "does not start as one"),
        ({"format": "criteo"}, "expected Criteo's 40 columns, but found 3"),
        ({"format": "triples"}, "--format triples does not fit"),
        ({"format": "libsmv"}, "did you mean 'libsvm'"),
        ({"hashed": 10**12}, "from 1 to 268,435,456"),
    ],
)
def test_options_that_do_not_fit(write, options, message):
    with pytest.raises(InputError, match=message):
        labelled(write(TOP), ReadOptions(**options))


def test_files_that_do_not_fit_each_other(write, tmp_path):
    for read, train, test, message in [
        (read_labelled, LIBSVM, "0 1:1\n", "test, line 1, column label: expected one of two"),
        (read_labelled, LIBSVM, TOP, "test: expected sparse rows"),
        (read_labelled, text(NUMBERS), "1,2,0\n", "test, line 1: expected 4 columns as in"),
        (read_labelled, TOP, "x,label\n1,0\n", "test: unknown column 'note'"),
        (read_triples, text(TRIPLES), text(TRIPLES).upper(), "none of its relations occurs"),
    ]:
        with pytest.raises(InputError, match=message):
            read(write(train), write(test, "test"))
    with pytest.raises(InputError, match="expected a file, but this is a folder"):
        labelled(tmp_path)
    with pytest.raises(InputError, match="No such file"):
        labelled(tmp_path / "absent")
    with pytest.raises(InputError, match=r"expected train\.txt or the like"):
        triples(tmp_path)


def test_nothing_is_unpickled(write, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    objects = np.array([Trap()])
    for content in (pickle.dumps(Trap()), npy(objects), npz(indices=objects)):
        with pytest.raises(InputError, match="could run code"):
            trace(write(content))
    assert not (tmp_path / "sprung").exists()


def _boastful_header(shape):
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
    return stream.getvalue()


def _zipped(content):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", content)
    return stream.getvalue()


def _one_long_text_many_times():
    return pa.DictionaryArray.from_arrays(np.zeros(50_000, np.int32), ["x" * 2000])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: f"1 {10**12}:1\n0 1:1\n", "line 1: index 1,000,000,000,000 is over the limit"),
        (lambda: _boastful_header((10**6, 10**6)), "expected 8,000,000,000,000 bytes"),
        (lambda: _zipped(_boastful_header((10**12, 0))), "cut off or damaged"),
        (lambda: gzip.compress(b"1 1:1\n" * 10**6) * 100, "over the limit of 200 times"),
        (lambda: _zipped(bytes(30 << 20)), "over the limit of 200 times"),
        (lambda: parquet_file({"x": np.zeros(3 << 20, np.int8)}), "over the limit of 200 times"),
        (lambda: parquet_file({"x": _one_long_text_many_times()}), "over the limit of 200 times"),
        (lambda: "1," * 70_000 + "1\n", "70,001 columns, over the limit of 65,536"),
    ],
)
def test_limits_come_before_memory(write, monkeypatch, make, message):
    monkeypatch.setattr(limits, "FREELY_EXPANDED_BYTES", 1 << 20)
    path = write(make())
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            labelled(path)
        assert tracemalloc.get_traced_memory()[1] < 24 << 20
    finally:
        tracemalloc.stop()


def test_more_than_the_computer_holds():
    with pytest.raises(InputError, match="about 1024 TiB of memory, but this computer has"):
        limits.require_memory("it", 1 << 50)


SEEDS = [(text(rows[:12]).encode(), read) for rows, read in TABLES.values()] + [
    (TOP.encode(), labelled),
    (LIBSVM[:99].encode(), labelled),
    (LIBSVM[:99].encode("utf-16"), trace),
    (gzip.compress(TOP.encode(), mtime=0), labelled),
    (npy(np.eye(2)), trace),
    (npy(np.array(NUMBERS[:4])), labelled),
    (npz(np.savez_compressed, indices=[1, 2, 3], lengths=[[1], [2]]), trace),
    (PARQUET, labelled),
    (b"@relation r\n@attribute 'a b' real\n@attribute y {p,q}\n@data\n1,p\n?,'q'\n", labelled),
    (b'<a> <p> <b> .\n<b> <p> "c" .\n_:d <q> <a> .\n', triples),
    (b"3\n0 1 0\n1 2 1\n2 0 0\n", triples),
    (b"0 5\n1 2 3\n2 4 5 6\n3 9 9 9 9\n4\n", trace),
    (b"0,1,2\n0,35,.5\n1,40,.7\n0,,.1\n1,44,.2\n", labelled),
    (b'u,seen,y\n1,"[1, 2]",0\n2,[],1\n1,"[3]",0\n', labelled),
    (b"3 4;a|b;7;0\n5;b;8;1\n6 7 8;;7;1\n", trace),
    (npz(a=[[1, 2], [3, 4]], b=[[5], [6]]), trace),
]
_JUNK = [b"", b'"', b"\n", b",", b";", b"\t", b":", b"#", b" ", b"-", b"nan", b"9" * 30, b"\xff"]


@given_some(
    st.sampled_from(SEEDS),
    st.lists(
        st.tuples(
            st.integers(0, 5000),
            st.sampled_from([0, 1, 1, 5, 5000]),
            st.sampled_from(_JUNK) | st.binary(min_size=1, max_size=1),
        ),
        max_size=4,
    ),
    st.sampled_from([None, None, None, labelled, clicks, ratings, triples, trace]),
    examples=(200, 600),
)
def test_damage_gives_data_or_an_input_error(write, seed, edits, other_reader):
    content, read = seed
    for place, removed, inserted in edits:
        place %= len(content) + 1
        content = content[:place] + inserted + content[place + removed :]
    with suppress(InputError):
        assert len((other_reader or read)(write(content))) == 64
