"""CSV, TSV and their kin, parsed by Arrow into columns of text."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from nearmem.host_driver.data import limits
from nearmem.host_driver.data.options import ReadOptions
from nearmem.host_driver.data.source import Source
from nearmem.host_driver.data.spelling import is_number, shown
from nearmem.host_driver.data.tables.dialect import (
    SEPARATORS,
    NoTable,
    is_remark,
    remark_sign,
    sniff,
)
from nearmem.host_driver.data.tables.frame import DataFrame
from nearmem.models.errors import InputError

_TOTAL = re.compile(
    r"(?i)(grand )?(totals?|totale|totaal|sum|summe|somme|gesamt\w*|合[计計]|итого):?"
)


def read_delimited(source: Source, options: ReadOptions) -> DataFrame:
    dialect = sniff(source, options)
    source, separator = _with_plain_separator(source, dialect.separator)
    # The text, its copy in columns, and for each cell an offset and what it is turned into.
    count = min(source.content.count(b"\n") * dialect.width, len(source.content))
    limits.require_memory(f"{source.name}: reading it", 2 * len(source.content) + 16 * count)
    body = _Body(source, separator, dialect.width, dialect.first_line, dialect.is_ragged)
    form = [SEPARATORS[dialect.separator], "a header" if dialect.header else "no header"]
    if dialect.stated_rows is not None:
        form.append("the number of rows on its first line")
    elif dialect.titles:
        form.append(f"{dialect.titles} title line{'s' * (dialect.titles > 1)} skipped")
    if dialect.decimal == "comma":
        form.append("decimal commas")
    table = DataFrame(
        source.name,
        ", ".join([*form, *source.remarks]),
        dialect.header,
        _without_empty_rows(body.parse()).columns,
        body.line_of,
        dialect.decimal,
        separator,
        states_its_rows=dialect.stated_rows is not None,
    )
    if dialect.stated_rows not in (None, len(table)):
        raise InputError(
            f"{source.name}, line 1: expected {dialect.width} columns, or the number of rows, "
            f"which is {len(table):,}, but found {dialect.stated_rows}; is the file cut off?"
        )
    if b'"' in source.content:
        _require_closed_quotes(table, separator)
    _require_one_header(table)
    _require_no_totals(table)
    return table


def _with_plain_separator(source: Source, separator: str) -> tuple[Source, str]:
    """Arrow takes one character as the separator, and a quote only straight after it."""
    content = source.content
    if separator == "::":
        content, separator = content.replace(b"::", b"\t"), "\t"
    elif separator == " ":
        content = b"\n".join(b" ".join(line.split()) for line in io.BytesIO(content)) + b"\n"
    elif separator.encode() + b' "' in content:
        content = content.replace(separator.encode() + b' "', separator.encode() + b'"')
    return replace(source, content=content), separator


@dataclass(frozen=True)
class _Body:
    """The text below the header."""

    source: Source
    separator: str
    width: int
    first_line: int
    is_ragged: bool

    def parse(self) -> Any:
        faulty = []
        remarks: dict[str, Any] = {}  # the first that starts with each sign

        def judge(row: Any) -> str:
            if not row.text.strip(f" \t\xa0{self.separator}"):
                return "skip"
            if is_remark(row.text):
                remarks.setdefault(remark_sign(row.text), row)
                return "skip"
            faulty.append(row)
            return "error"

        names = [str(index) for index in range(self.width)]
        start = self._start()
        if start == len(self.source.content):
            return pa.table({})
        try:
            rows = arrow_csv.read_csv(
                pa.BufferReader(pa.py_buffer(self.source.content)[start:]),
                arrow_csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=limits.LINE_BYTES
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.separator, newlines_in_values=True, invalid_row_handler=judge
                ),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            raise self._fault(faulty[0] if faulty else None, start) from None
        # Where rows of data start with `#` too, such a line is a damaged row, and no comment.
        for sign, row in remarks.items():
            pattern = r"^\s*# " if sign == "# " else r"^\s*#([^ ]|$)"
            if sign and pc.any(pc.match_substring_regex(rows.column(0), pattern)).as_py():
                raise self._fault(row, start)
        return rows

    def _fault(self, row: Any, start: int) -> InputError:
        content = self.source.content
        if row is None:
            opened = re.compile(rb'(?m)^[^"\n]*+(?:"[^"\n]*+"[^"\n]*+)*+"').search(content, start)
            if opened:
                return InputError(f"{self.source.at(opened.start())}: a quote is never closed")
            most = limits.size_text(limits.LINE_BYTES)
            return InputError(f"{self.source.name}: expected rows of at most {most}")
        text = row.text.rstrip("\n").encode() + b"\n"
        offset = start if content.startswith(text, start) else content.find(b"\n" + text, start) + 1
        advice = ""
        if "\n" in row.text:
            advice = "; is a quote left open?"
        elif offset + len(text) == len(content) and row.actual_columns < self.width:
            advice = "; is the file cut off?"
        return (NoTable if self.is_ragged else InputError)(
            f"{self.source.at(offset)}: expected {self.width} columns, "
            f"but found {row.actual_columns} in {shown(row.text)}{advice}"
        )

    def line_of(self, row: int) -> int:
        """Arrow does not tell a row's line, so it is counted when a message needs it."""
        with suppress(csv.Error, StopIteration):
            return next(islice(self._lines_of_rows(), row, None))
        return self.first_line + row + 1

    def _lines_of_rows(self) -> Iterator[int]:
        lines = islice(io.BytesIO(self.source.content), self.first_line, None)
        reader = csv.reader(map(bytes.decode, lines), delimiter=self.separator)
        above = 0
        for row in reader:
            if len(row) == self.width and any(map(str.strip, row)):
                yield self.first_line + above + 1
            above = reader.line_num

    def _start(self) -> int:
        return sum(map(len, islice(io.BytesIO(self.source.content), self.first_line)))


def _without_empty_rows(rows: Any) -> Any:
    empty = np.ones(len(rows), bool)
    for column in rows.columns:
        empty &= np.asarray(pc.equal(pc.utf8_trim_whitespace(column), ""))
        if not empty.any():
            return rows
    return rows.filter(~empty) if len(rows) else rows


def _require_closed_quotes(table: DataFrame, separator: str) -> None:
    """Two stray quotes make one cell of all the rows between them."""
    for index, column in enumerate(table.columns):
        broken = np.flatnonzero(pc.match_substring(column, "\n"))
        separators = np.asarray(pc.count_substring(column.take(broken), separator))
        if len(rows := broken[separators >= len(table.columns) - 1]):
            raise table.fault(int(rows[0]), index, "one value", "is a quote left open?")


def _require_one_header(table: DataFrame) -> None:
    """Files that were joined end to end repeat their header."""
    if table.header is None:
        return
    same = np.ones(len(table), bool)
    for name, column in zip(table.header, table.columns, strict=True):
        same &= np.asarray(pc.equal(column, name))
        if not same.any():
            return
    raise InputError(f"{table.at(int(same.argmax()))}: expected data, but found the header again")


def _require_no_totals(table: DataFrame) -> None:
    """A spreadsheet's last row may be one word, and the sums of the columns."""
    first = table.columns[0]
    if (
        not _TOTAL.fullmatch(str(first[-1]).strip())
        or pc.index(first, first[-1]).as_py() < len(first) - 1
    ):
        return
    rest = [text for column in table.columns[1:] if (text := str(column[-1]).strip())]
    if rest and all(map(is_number, rest)):
        raise InputError(
            f"{table.at(len(table) - 1)}: expected data, but found totals; delete them"
        )
