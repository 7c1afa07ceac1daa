"""Following the advice in an error gives the data that the user meant."""

import gzip
import re
import shlex
from argparse import ArgumentParser

import pytest

from nearmem.cli.reading import add_reading_arguments
from nearmem.host_driver.data import limits
from nearmem.host_driver.data.options import ReadOptions
from nearmem.models.errors import InputError
from nearmem.models.settings import built
from tests.host_driver.data.samples import (
    LIBSVM,
    NUMBERS,
    PEOPLE,
    RATINGS,
    TRIPLES,
    clicks,
    labelled,
    npz,
    ratings,
    text,
    trace,
    triples,
)

FLAG = re.compile(r"--(?:no-)?header|--\w+ (?:'[^']*'|[^\s;]*[^\s;,])")
BARE_RATINGS = text(RATINGS[1:])
FLAGGED = [[n, n % 2, "ab"[n // 15], n * 0.5] for n in range(30)]
WHOLE = [[n % 2, 30 + n, 500 + 7 * n] for n in range(9)]
SORTED = [[f"a{n}", f"b{n}", f"r{n % 2}"] for n in range(30)]


def options(flags):
    add_reading_arguments(parser := ArgumentParser())
    return built(ReadOptions, parser.parse_args(shlex.split(" ".join(flags))))


def columns(rows, *order):
    return text([row[place] for place in order] for row in rows)


CASES = {
    "a label in the middle": (
        labelled,
        text([["n", "has left", "sex", "x"], *FLAGGED]),
        text([["n", "label", "sex", "x"], *FLAGGED]),
    ),
    "a column called class that has many": (
        labelled,
        text([["class", "lived", "sex", "x"], *FLAGGED]),
        text([["n", "label", "sex", "x"], *FLAGGED]),
    ),
    "a name with a comma": (
        labelled,
        text([["n", "left, or not", "sex", "x"], *FLAGGED], ";"),
        text([["n", "label", "sex", "x"], *FLAGGED]),
    ),
    "two edges": (labelled, "0,5,1\n1,6,0\n", "label,a,b\n0,5,1\n1,6,0\n"),
    "numbers as names": (labelled, text([[0, 1, 2], *WHOLE]), text(WHOLE)),
    "a word over numbers": (labelled, text([["size", 5, 9, 0], *NUMBERS]), text(NUMBERS)),
    "a number over words": (
        labelled,
        text([[10, 50, 90, "kind"], *([*row[:3], "ab"[row[3]]] for row in NUMBERS)]),
        text(NUMBERS),
    ),
    "a decimal mark": (labelled, "x;label\n1,234;0\n5;1\n", "x,label\n1234,0\n5,1\n"),
    "two columns of codes": (
        labelled,
        "a,b,label\n1,2,0\n1,2,1\nx,y,0\n",
        "a,b,label\np,p,0\np,p,1\nx,y,0\n",
    ),
    "a table like another format": (
        labelled,
        "0xa0,R,0\n0xb0,W,1\n0xa0,W,1\n0xc0,R,0\n",
        "a,b,label\np,R,0\nq,W,1\np,W,1\nr,R,0\n",
    ),
    "numbers as categories": (clicks, "a,b,label\n7,.5,0\n8,2,1\n", "a,b,label\np,.5,0\nq,2,1\n"),
    "lists of ids with a label": (
        labelled,
        "1 3 9 4\n-1 1\n1 8 2\n-1 0 1 2 3 4\n",
        "1 3:1 4:1 9:1\n-1 1:1\n1 2:1 8:1\n-1 0:1 1:1 2:1 3:1 4:1\n",
    ),
    "bags of one index": (trace, "3\n9\n", npz(indices=[[3], [9]])),
    "baskets": (
        trace,
        "a b,c\nd\nc,d,a b\nc\n",
        npz(indices=[0, 1, 2, 1, 2, 0, 1], lengths=[2, 1, 3, 1]),
    ),
    "bags below a header": (trace, "ids\n3\n9\n", npz(indices=[[3], [9]])),
    "a time before the rating": (ratings, columns(RATINGS[1:], 0, 1, 3, 2), BARE_RATINGS),
    "ratings and more": (ratings, columns(RATINGS[1:], 0, 1, 2, 3, 3), BARE_RATINGS),
    "numbered ratings": (
        ratings,
        text([n, *row[:3]] for n, row in enumerate([[n % 3, n % 7, n % 5] for n in range(30)])),
        text([n % 3, n % 7, n % 5] for n in range(30)),
    ),
    "a foreign header": (triples, "wer,wie,wen\n" + text(TRIPLES), text(TRIPLES)),
    "triples and more": (triples, columns(TRIPLES, 0, 2, 1, 1), text(TRIPLES)),
    "no shared ids": (triples, text(SORTED), columns(SORTED, 0, 2, 1)),
}


@pytest.mark.parametrize("case", CASES)
def test_the_first_flag_that_is_named_works(write, case):
    read, content, meant = CASES[case]
    path, flags = write(content), []
    for _ in range(3):
        try:
            found = read(path, options(flags))
            break
        except InputError as error:
            flags.append(FLAG.findall(str(error).removeprefix(str(path)))[0])
    assert flags
    assert found == read(write(meant))


def test_a_column_that_the_data_do_not_show_is_left_to_the_user(write):
    path = write(
        text([["who", "rating", "movie", "day"], *([u, r, i, t] for u, i, r, t in RATINGS[1:])])
    )
    with pytest.raises(InputError, match="--columns USER,movie,rating, choosing from who, rat"):
        ratings(path)
    assert ratings(path, options(["--columns who,movie,rating"])) == ratings(write(BARE_RATINGS))


def test_a_log_of_other_columns(write):
    path = write(text(PEOPLE))
    with pytest.raises(InputError, match="--format clicks reads a log of any columns"):
        clicks(path, options(["--format criteo"]))
    assert clicks(path, options(["--format clicks"]))


@pytest.mark.parametrize(
    ("content", "advice", "follow", "meant"),
    [
        (re.sub(r" (\d)", r" 0:\1", LIBSVM), "remove the field", (r" 0:", " "), LIBSVM),
        (
            "1 a:1 b:2\n0 b:1 a:3\n",
            "number the features",
            ("[ab]", lambda f: str(ord(f[0]) - 96)),
            "1 1:1 2:2\n0 1:3 2:1\n",
        ),
        (text(NUMBERS) + "Total,1,2,3\n", "delete them", ("Total.*\n", ""), text(NUMBERS)),
        (
            text(PEOPLE) + "1,2,Oslo,\n",
            "delete the rows that have none",
            (".*,\n", ""),
            text(PEOPLE),
        ),
        ("x,y\n1,0\nnan,1\n3,1\n", "leave the cell blank", ("nan", ""), "x,y\n1,0\n2,1\n3,1\n"),
        ("x,y\n$1,0\n$2,1\n", "write a plain number", (r"\$", ""), "x,y\n1,0\n2,1\n"),
        (f"1 {10**12}:1\n0 1:1\n", "number them without gaps", ("10+", "2"), "1 2:1\n0 1:1\n"),
    ],
    ids=range(7),
)
def test_an_edit_that_is_advised_works(write, content, advice, follow, meant):
    with pytest.raises(InputError, match=advice):
        labelled(write(content))
    assert labelled(write(re.sub(*follow, content))) == labelled(write(meant))


def test_a_file_that_unpacks_too_far_is_read_uncompressed(write, monkeypatch):
    monkeypatch.setattr(limits, "FREELY_EXPANDED_BYTES", 1000)
    content = b"1 1:1\n0 1:2\n" * 5000
    with pytest.raises(InputError, match="store it uncompressed"):
        labelled(write(gzip.compress(content)))
    assert labelled(write(content))
