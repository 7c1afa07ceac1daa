"""From the first lines of a table: its separator, where it starts, and whether it has a header."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from nearmem.host_driver.data import limits
from nearmem.host_driver.data.options import ReadOptions
from nearmem.host_driver.data.source import Source
from nearmem.host_driver.data.spelling import (
    LABEL_NAMES,
    MISSING,
    NUMBER,
    RATING_NAMES,
    TRIPLE_NAMES,
    decimal_mark,
    is_number,
    key_of,
    shown,
)
from nearmem.models.errors import InputError

# In order of preference: the commas of a table with semicolons may be decimal marks.
SEPARATORS = {"\t": "TSV", ";": "CSV with semicolons", ",": "CSV", "::": "text with ::"}
SEPARATORS |= {"|": "text with |", " ": "text with spaces"}
_KNOWN_NAMES = LABEL_NAMES.union(*TRIPLE_NAMES.values(), *RATING_NAMES.values())
_DIGIT = re.compile("[0-9]")
_IDS = re.compile(r"""[0-9]['"]?[ ,;|^]+['"]?[\w-]{0,20}[0-9]""")
_RECBOLE_NAME = re.compile(r"(?i).+:(token|float)(_seq)?")


class NoTable(InputError):
    """The lines do not divide into columns, or many of them differ in their number."""


class Record(NamedTuple):
    first_line: int
    """Lines above it."""
    end_line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


@dataclass(frozen=True)
class Dialect:
    separator: str
    width: int
    header: tuple[str, ...] | None
    titles: int
    """Lines of text above the table."""
    first_line: int
    """Lines above the data."""
    decimal: str | None
    stated_rows: int | None
    """The number of rows, if the first line holds nothing but that, as OpenKE's files do."""
    is_ragged: bool


def is_remark(line: str) -> bool:
    """A comment, or the fence around text that was copied from a page."""
    return line.lstrip().startswith(("#", "```"))


def remark_sign(line: str) -> str:
    """Tells `# a comment` from `#hashtag`, since a file may have one beside the other."""
    return re.sub(r"(?s)^\s*(#? ?).*", r"\1", line)


def sniff(source: Source, options: ReadOptions) -> Dialect:
    separator, width, records = _split(source, options)
    if width > limits.COLUMNS:
        raise InputError(
            f"{source.name}: {width:,} columns, over the limit of {limits.COLUMNS:,}; "
            "LIBSVM's form takes more"
        )
    full = [i for i, record in enumerate(records) if _is_row(record, width)]
    top = full[0] if full else 0
    body = [records[i].cells for i in full[1:]]
    # R writes no name above the row names, so its header is one short at the start, not the end.
    names = records[top].cells
    if len(names) == width - 1 and any(len(row) == width and row[-1] for row in body):
        names = ["", *names]
    has_header = options.header
    if has_header is None:
        has_header = _is_header(names, body, options)
    if has_header is None:
        raise InputError(
            f"{source.name}, line {records[top].first_line + 1}: these numbers could be a header "
            "or data; say --header or --no-header"
        )
    stated_rows = None
    if (
        not has_header
        and top == 1
        and re.fullmatch("[0-9]{1,18}", separator.join(records[0].cells))
    ):
        stated_rows = int(records[0].cells[0])
    elif not has_header:
        # Only a header shows that what stands above it is not damaged data.
        signs = {remark_sign(row[0]) for row in body} - {""}
        top = next((i for i in range(top) if not _is_title(records[i], signs)), top)
        if top and options.header is None and _is_commented_header(records[top - 1], width):
            top, has_header, names = top - 1, True, records[top - 1].cells
    first = records[top]
    return Dialect(
        separator,
        width,
        tuple(name.lstrip("# ") for name in _padded(names, width)) if has_header else None,
        top,
        first.end_line if has_header else first.first_line,
        options.decimal or _decimal_mark(body),
        stated_rows,
        is_ragged=len(full) < 0.8 * len(records),
    )


def _decimal_mark(body: list[list[str]]) -> str | None:
    """The commas of a column with lists such as 3,9,4 say nothing about numbers."""
    marked = [(i, cell) for row in body for i, cell in enumerate(row[:200]) if not cell.isdecimal()]
    lists = {i for i, cell in marked if cell.count(",") > 1 and not re.match(NUMBER["point"], cell)}
    return decimal_mark(cell for i, cell in marked if i not in lists)


def _split(source: Source, options: ReadOptions) -> tuple[str, int, list[Record]]:
    """The separator that gives the most lines the same number of cells."""
    lines = source.first_lines
    best: tuple[float, str, int, list[Record]] | None = None
    for separator in ["\t"] if options.format == "tsv" else SEPARATORS:
        if separator == " " and best and best[0] >= 0.5:
            break  # spaces occur in any table
        if separator != " " and not any(separator in line for line in lines):
            continue
        records = _records(lines, separator)
        plain = [each for each in records if not is_remark(each.cells[0])] or records
        widths = Counter(len(each.cells) for each in plain if len(each.cells) > 1)
        if widths:
            count, width = max((count, width) for width, count in widths.items())
            if best is None or count / len(plain) > best[0]:
                best = count / len(plain), separator, width, records
    if best is None:
        first = next(((n, line) for n, line in enumerate(lines, 1) if line.strip()), None)
        number, found = (first[0], shown(first[1].strip())) if first else (1, "no short line")
        raise NoTable(
            f"{source.name}, line {number}: expected LIBSVM's `label index:value …`, or columns "
            f"separated by commas, tabs, semicolons or spaces, but found {found}"
        )
    return best[1:]


def _records(lines: list[str], separator: str) -> list[Record]:
    if separator == " ":
        lines = [" ".join(line.split()) + "\n" for line in lines]
    elif separator == "::":
        lines, separator = [line.replace("::", "\t") for line in lines], "\t"
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    records, first_line = [], 0
    try:
        for row in reader:
            record = Record(first_line, reader.line_num, [cell.strip() for cell in row])
            first_line = reader.line_num
            if any(record.cells):
                records.append(record)
    except csv.Error:  # a cell of absurd length; the lines above it must do
        pass
    return records


def _padded(names: list[str], width: int) -> list[str]:
    return (names + [""] * width)[:width]


def _is_row(record: Record, width: int) -> bool:
    """A header or data, rather than a title that a spreadsheet padded to the table's width."""
    first = record.cells[0]
    # Some programs end each row of data with a separator, but not the header.
    fits = len(record.cells) == width or (len(record.cells) == record.filled == width - 1 > 2)
    if not fits or first.startswith("# "):
        return False
    is_id = is_number(first) or re.fullmatch("[A-Za-z][0-9]+", first) is not None
    return record.filled > max(1, width // 2) or is_id


def _is_title(record: Record, signs_of_data: set[str]) -> bool:
    if is_remark(first := record.cells[0]):
        return remark_sign(first) not in signs_of_data
    return record.filled == 1 and not is_number(first)


def _is_commented_header(record: Record, width: int) -> bool:
    """NumPy's savetxt writes its header as a comment."""
    return record.filled == width and not any(map(is_number, record.cells))


def _is_header(first: list[str], body: list[list[str]], options: ReadOptions) -> bool | None:
    """Whether the first row differs from its columns as a header does. None means doubt."""
    if any(map(_RECBOLE_NAME.fullmatch, first)):
        return True
    if not body:
        has_names = _known_names(first) > 1 or any(name.endswith(("_id", "Id")) for name in first)
        return not any(map(is_number, first)) and (len(first) > 3 or has_names)
    # The last columns of a wide table matter too, as the label is often there.
    width = min(map(len, [first, *body]))
    picked = [i for i in range(width) if i < 50 or i >= width - 50]
    columns = {i: [row[i] for row in body] for i in picked}
    novel = [i for i in picked if first[i] not in columns[i]]
    asked = {key_of(each.partition(":")[0]) for each in (options.label or "", *options.columns)}
    if any(key_of(first[i]) in asked - {""} and not first[i].isdigit() for i in novel):
        return True
    numeric = [first[i] for i in picked if _are_numbers(columns[i]) and _is_given(first[i])]
    numbers = [cell for cell in numeric if is_number(cell) or _is_list_of_numbers(cell)]
    if numeric and not numbers:
        return True
    if numbers:
        named = any(key_of(first[i]) in LABEL_NAMES - {"y"} for i in novel)
        return named or _is_numbered_header(first, columns, len(numbers) < len(numeric))
    # Names stand above ids such as u17. Three columns may be triples, in which words do so too.
    coded = [i for i in picked if _are_codes(columns[i]) and _is_given(first[i])]
    has_lists = any(_IDS.search(cell) for i in coded for cell in columns[i])
    is_telling = has_lists or (len(coded) > 1 and len(first) != 3)
    if is_telling and not any(_DIGIT.search(first[i]) for i in coded):
        return True
    if _known_names([first[i] for i in novel]) >= (2 if len(first) == 3 else 1):
        return True
    few = {i: count for i in picked if (count := len(set(columns[i]))) <= len(body) // 5}
    # A value of the data may come again in another letter case, and a head may come as a tail.
    known = {i: {cell.casefold() for cell in columns[i]} for i in picked}
    if len(first) == 3:
        known = dict.fromkeys(picked, set().union(*known.values()))
    if not set(few) <= set(novel) or 2 * sum(first[i].casefold() in known[i] for i in few) > len(
        few
    ):
        return False
    return len(few) > 2 or (2 in few.values() and len(first) != 3)


def _is_numbered_header(
    first: list[str], columns: dict[int, list[str]], has_names: bool
) -> bool | None:
    """Columns may be named by years, or by the numbers that a data frame gives them."""
    run = [cell for cell in first if is_number(cell)]
    if len(run) < 2 or not _count_up(run):
        return False
    is_index = int(run[0]) <= 1
    if has_names or (is_index and len(run) >= 5):
        return True
    below = [(first[i], column) for i, column in columns.items() if first[i].isdecimal()]
    if len(below) < 3 or len(below[0][1]) < 4:
        return False
    if sum(not any(map(str.isdecimal, column)) for _, column in below) >= 2:
        return True
    strays = 0
    for name, column in below:
        values = [int(cell) for cell in column if re.fullmatch("[0-9]{1,18}", cell)]
        strays += not values or not min(values) - 1 <= int(name) <= max(values) + 1
    return None if strays >= 2 or any(not any(map(str.isdecimal, c)) for _, c in below) else False


def _known_names(names: Sequence[str]) -> int:
    return sum(key_of(name).removesuffix("id") in _KNOWN_NAMES for name in names)


def _is_list_of_numbers(cell: str) -> bool:
    return re.fullmatch(r"[0-9]+([;|^][0-9]+)+", cell) is not None


def _is_given(cell: str) -> bool:
    return cell.strip("[](){}").lower() not in MISSING


def _are_numbers(column: list[str]) -> bool:
    given = [cell for cell in column[:50] if _is_given(cell)]
    return sum(map(is_number, given)) > len(given) / 2


def _are_codes(column: list[str]) -> bool:
    given = [cell for cell in column[:50] if _is_given(cell)]
    return len(given) > 1 and all(map(_DIGIT.search, given))


def _count_up(texts: list[str]) -> bool:
    if not all(re.fullmatch("[0-9]{1,6}", text) for text in texts):
        return False
    return all(int(b) == int(a) + 1 for a, b in pairwise(texts))
