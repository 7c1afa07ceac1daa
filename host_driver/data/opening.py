"""Recognising a file by its content."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from nearmem.host_driver import progress
from nearmem.host_driver.data import tensors
from nearmem.host_driver.data.arrays import Archive, read_npy, read_npz, sparse_rows
from nearmem.host_driver.data.foreign import refuse_by_lines
from nearmem.host_driver.data.options import FORMATS_BY_SIGNATURE, File, Files, ReadOptions, listed
from nearmem.host_driver.data.source import Source, as_text, load
from nearmem.host_driver.data.sparse import SparseRows, is_bags, is_libsvm, read_bags, read_libsvm
from nearmem.models.errors import InputError

if TYPE_CHECKING:
    from nearmem.host_driver.data.tables.frame import DataFrame

Rows: TypeAlias = "DataFrame | SparseRows"
Job = Literal["samples", "a trace", "ratings", "triples"]

_JOBS_OF_FORMAT = {
    "ratings": ["ratings"],
    "triples": ["triples"],
    **dict.fromkeys(("bags", "libsvm", "clicks", "criteo", "avazu"), ("samples", "a trace")),
}
_ARFF = re.compile(rb"(?i)(\s*+%.*+)*+\s*@relation\b")
_N_TRIPLES = re.compile(rb"(\s*+#.*+)*+\s*(<[^>\s]*>|_:\S+)[ \t]*<[^>\s]*>.*\.[ \t]*(#.*)?\n")


@contextmanager
def returning_memory() -> Iterator[None]:
    """Arrow would keep what a reader has freed, about twice the file's size, for the whole run."""
    yield
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()


def open_file(file: File, options: ReadOptions, job: Job) -> "Rows | Archive":
    if job not in _JOBS_OF_FORMAT.get(options.format or "", [job]):
        raise InputError(f"{file}: this job reads {job}, so --format {options.format} does not fit")
    source = load(file)
    with progress.task(f"Reading {Path(file).name}"):
        if source.content.startswith(b"\x93NUMPY"):
            return read_npy(source)
        if tensors.TORCH_START.match(source.content):
            return tensors.read_torch(source)
        if tensors.SAFETENSORS_START.match(source.content):
            return tensors.read_safetensors(source)
        if source.content.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            return read_npz(source)
        if source.content.startswith((b"PAR1\x15", b"PAR1\x00")):
            from nearmem.host_driver.data.tables.parquet import read_parquet

            return read_parquet(source)
        if options.format in FORMATS_BY_SIGNATURE:
            raise InputError(f"{file}: --format {options.format}, but it does not start as one")
        source = as_text(source)
        return _read_text(source, options, job)


def _read_text(source: Source, options: ReadOptions, job: Job) -> Rows:
    is_arff = _ARFF.match(source.content)
    if options.format == "libsvm" or (not (options.format or is_arff) and is_libsvm(source)):
        return read_libsvm(source)
    if options.format == "bags" or (
        job == "a trace" and options == ReadOptions() and is_bags(source)
    ):
        return read_bags(source, bool(options.header), labelled=job == "samples")
    from nearmem.host_driver.data.tables import arff, delimited, dialect, ntriples

    if is_arff:
        return arff.read_arff(source, options)
    if options.format in (None, "triples") and _N_TRIPLES.match(source.content[: 1 << 16]):
        return ntriples.read_ntriples(source)
    if options.format is None and not options.columns:
        refuse_by_lines(source.name, source.first_lines)
    try:
        return delimited.read_delimited(source, options)
    except dialect.NoTable as error:
        line = {"a trace": "a bag of ids", "samples": "a label and then ids"}.get(job)
        advice = f"; if each line is {line}, say --format bags" if line else ""
        raise InputError(f"{error}{advice}") from None


def as_rows(content: "Rows | Archive") -> Rows:
    """The samples in an archive: a matrix, sparse or not, or an array for each column."""
    if not isinstance(content, Archive):
        return content
    if {"data", "indices", "indptr"} <= content.arrays.keys():
        return sparse_rows(content)
    from nearmem.host_driver.data.tables.matrices import table_of

    return table_of(content)


class Sets(NamedTuple):
    train: list[Rows]
    test: list[Rows]


def open_sets(train: Files, test: Files | None, options: ReadOptions, job: Job) -> Sets:
    """Opens the files of both sets. One archive may hold both, as `x_train` and `x_test`, say."""
    if not listed(train):
        raise InputError("expected a file to train on")
    sets = Sets([], [])
    for files, word, found in ((train, "train", sets.train), (test, "test", sets.test)):
        for file in listed(files):
            content = open_file(file, options, job)
            if not isinstance(content, Archive):
                found.append(content)
                continue
            found.append(as_rows(content.split(word) or content))
            if not listed(test) and content.split("train") and (held := content.split("test")):
                sets.test.append(as_rows(held))
    return sets


def only_tables(contents: Sequence[Rows], expected: str) -> list["DataFrame"]:
    for content in contents:
        if isinstance(content, SparseRows):
            raise InputError(f"{content.name}: expected {expected}, but it is {content.form}")
    return [content for content in contents if not isinstance(content, SparseRows)]


def origin(contents: Sequence["Rows | Archive"]) -> str:
    """The files' names and forms, for a description."""
    names = " + ".join(Path(content.name).name for content in contents)
    return f"{names} ({'; '.join(dict.fromkeys(content.form for content in contents))})"


def announce(train: str, test: str | None = None) -> None:
    progress.note(f"Read {train}" + (f". To test, {test}" if test else ""))
