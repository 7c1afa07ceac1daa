"""However a file was saved, the same arrays come out."""

import bz2
import gzip
import lzma
import re
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv
from scipy import sparse

from nearmem.host_driver.data import read_labelled, read_triples
from tests.host_driver.data import samples
from tests.host_driver.data.samples import TABLES, npy, npz, parquet_file, text
from tests.sizes import in_full


def _each_cell(change, separator=","):
    return lambda rows: text([[change(str(cell)) for cell in row] for row in rows], separator)


SAVED = {
    "gzip": lambda t: gzip.compress(t.encode()),
    "bzip2": lambda t: bz2.compress(t.encode()),
    "xz": lambda t: lzma.compress(t.encode(), preset=0),
    "byte-order mark": lambda t: t.encode("utf-8-sig"),
    "UTF-16": lambda t: t.encode("utf-16"),
    "UTF-16, big-endian": lambda t: f"\ufeff{t}".encode("utf-16-be"),
    "Windows-1252": lambda t: t.encode("cp1252"),
    "CRLF": lambda t: t.replace("\n", "\r\n"),
    "CR": lambda t: t.replace("\n", "\r"),
    "no last line end": lambda t: t[:-1],
    "blank lines": lambda t: "\n" + t.replace("\n", "\n\n  \n", 3) + "\n\n",
    "title": lambda t: "Export of March\n\n" + t,
    "comments": lambda t: "# made: today, by hand\n" + t + "# the end\n",
    "code fence": lambda t: f"```\n{t}```\n",
    "upper case": str.upper,
    "decomposed accent": lambda t: t.replace("ö", unicodedata.normalize("NFD", "ö"), 1),
    "all of Windows": lambda t: gzip.compress(t.replace("\n", "\r\n").encode("utf-16")),
}
TYPED = {
    "tabs": lambda rows: text(rows, "\t"),
    "bars": lambda rows: text(rows, "|"),
    "double colons": lambda rows: text(rows, "::"),
    "space after the comma": lambda rows: text(rows, ", "),
    "quoted": _each_cell('"{}"'.format),
    "quoted, with spaces": _each_cell('"{}"'.format, ", "),
    "decimal commas": _each_cell(lambda cell: cell.replace(".", ","), ";"),
    "quoted decimal commas": _each_cell(lambda cell: f'"{cell.replace(".", ",")}"'),
    "typographic minus": _each_cell(lambda cell: cell.replace("-", "−")),
    "foreign ids": _each_cell(
        lambda cell: (
            re.sub(r"^(Q|u)(\d)", r'"東京, Ж\2', cell) + '"' * bool(re.match(r"(Q|u)\d", cell))
        )
    ),
    "separator at the end": lambda rows: text([[*row, ""] for row in rows]),
    "padded title": lambda rows: text([["Report"] + [""] * (len(rows[0]) - 1), *rows]),
    "rows of separators": lambda rows: text([*rows[:5], [""] * len(rows[0]), *rows[5:], ["", ""]]),
    "Excel's sep line": lambda rows: "sep=;\n" + text(rows, ";"),
}


WIDE = "criteo", "criteo with a header", "avazu"


@pytest.mark.parametrize(
    ("kind", "share"),
    [
        *((kind, np.s_[:]) for kind in TABLES if kind not in WIDE),
        *((kind, np.s_[turn :: len(WIDE)]) for turn, kind in enumerate(WIDE)),
        *(in_full(kind, np.s_[:]) for kind in WIDE),
    ],
)
def test_tables(kind, share, write):
    """A wide table is slow to read, so in the quick run those take turns at the forms."""
    rows, read = TABLES[kind]
    clean = read(write(text(rows)))
    forms = {name: save(text(rows)) for name, save in SAVED.items()}
    forms |= {name: retype(rows) for name, retype in TYPED.items()}
    forms = dict([*forms.items()][share])
    assert [name for name, content in forms.items() if read(write(content, name)) != clean] == []


@pytest.mark.parametrize("read", [samples.labelled, samples.trace])
def test_libsvm(read, write):
    clean = samples.LIBSVM
    forms = {name: save(clean) for name, save in SAVED.items()} | {
        "from 0": re.sub(r"(\d+):", lambda found: f"{int(found[1]) - 1}:", clean),
        "qid": re.sub(r"(?m)^(\S+)", r"\1 qid:7", clean),
        "comment on each row": clean.replace("\n", " # id: 5:5\n"),
        "tabs": clean.replace(" ", " \t"),
        "labels 0 and 1": re.sub("(?m)^-1", "0", clean),
        "labels 2 and 10": re.sub(r"(?m)^\+1", "10", re.sub("(?m)^-1", "2.0", clean)),
        "labels in words": re.sub(r"(?m)^\+1", "spam", re.sub("(?m)^-1", "ham", clean)),
        "one label spelt twice": clean.replace("+1", "1.0", 3),
        "decimal commas": clean.replace(".", ","),
        "exponents": clean.replace("0.5", "5E-1"),
    }
    expected = read(write(clean))
    assert [name for name, content in forms.items() if read(write(content, name)) != expected] == []


def test_a_matrix_in_every_container(write):
    matrix = np.array(samples.NUMBERS, float)
    x, y = matrix[:, :-1], matrix[:, -1].astype(int)
    named = {"a": x[:, 0], "b": x[:, 1], "c": x[:, 2], "label": y}
    forms = [
        npy(matrix),
        npy(np.asfortranarray(matrix).astype(">f8")),
        gzip.compress(npy(np.roll(matrix, 1, axis=1))),
        npy(np.rec.fromarrays(named.values(), names=list(named))),
        npz(X=x, y=y, feature_names=np.array(list("abc"))),
        npz(np.savez_compressed, data=x, target=y[:, None] == 1),
        npz(**named),
        parquet_file(named | {"__index_level_0__": np.arange(30)}),
        parquet_file({"features": x.tolist(), "label": np.where(y, "yes", "no")}),
        text(samples.NUMBERS, "   "),
        "# a b c label\n" + text(samples.NUMBERS, " "),
        text([["", 0, 1, 2, "label"]] + [[n, *row] for n, row in enumerate(samples.NUMBERS)]),
    ]
    for content in forms:
        read, _ = read_labelled(write(content))
        np.testing.assert_array_equal(read.x, x)
        np.testing.assert_array_equal(read.y, y)


@pytest.mark.parametrize("kind", ["people", "criteo with a header", "ratings"])
def test_parquet(kind, write):
    rows, read = TABLES[kind]
    typed = csv.read_csv(pa.BufferReader(text(rows).encode()))
    assert read(write(parquet_file(typed))) == read(write(text(rows)))


def test_an_archive_holds_both_sets(write):
    x = np.arange(12.0).reshape(6, 2)
    y = np.arange(6) % 2
    train, test = read_labelled(
        write(npz(x_train=x[:4], y_train=y[:4], X_test=x[4:], y_test=y[4:]))
    )
    assert (train.x.tolist(), test.x.tolist()) == (x[:4].tolist(), x[4:].tolist())
    ids = np.array([[5, 0, 6], [6, 1, 7], [7, 0, 5]])
    graph = read_triples(write(npz(train=ids[:2], test=ids[2:])))
    assert graph.entities[graph.test[0, ::2]].tolist() == ["7", "5"]


def test_a_sparse_archive(write):
    x = sparse.csr_array(np.array([[0, 2.0, 0, 0], [0, 0, 3, 0]]))
    parts = {key: getattr(x, key) for key in ("data", "indices", "indptr", "shape")}
    read, _ = read_labelled(write(npz(**parts, format="csr", y=[1, -1])))
    assert (read.x.toarray().tolist(), read.y.tolist()) == (x.toarray().tolist(), [1, 0])
