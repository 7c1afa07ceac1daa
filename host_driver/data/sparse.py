"""Rows that list their indices: LIBSVM's text, and text with a bag of ids on each line.

scikit-learn's LIBSVM reader names no line in its errors, and refuses the repeated and unsorted
indices that a trace has. The tests compare this one with it.
"""

import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.data import limits
from nearmem.host_driver.data.classes import Labels
from nearmem.host_driver.data.source import Source
from nearmem.host_driver.data.spelling import is_number, plain, shown
from nearmem.models.errors import InputError

_BLOCK_LINES = 1 << 12
_LIBSVM_ROW = re.compile(r"""\s*[^\s:;"]+\s+(?i:qid|[0-9]+):[^\s:]+(\s+\S+:\S*)*\s*$""")
_PAIRS = re.compile(
    r"(?:[0-9]{1,18}+:[+-]?+(?:[0-9]++[.,]?+[0-9]*+|[.,][0-9]++)(?:[eE][+-]?+[0-9]++)?+(?:\s++|$))*+",
    re.ASCII,
)
_QUERY = re.compile(r"(?i)\sqid:\S+")
_WHOLE_NUMBERS = re.compile(r"(?:[-+](?=1\b))?(?:[0-9]{1,18}+(?: *+[,;\t] *+| ++|$))++")
_GAP = re.compile(r" *+([,;\t]) *+| ++")
_FEWEST_NUMBERED_LINES = 5
_FLAGS = ({"0", "1"}, {"-1", "1"}, {"-1", "+1"})


@dataclass(frozen=True)
class SparseRows:
    """Row r has `indices[offsets[r]:offsets[r + 1]]`, with the same slice of `values`."""

    name: str
    form: str
    labels: Sequence[str]
    offsets: NDArray[np.int64]
    indices: NDArray[np.int64]
    values: NDArray[np.float64]
    width: int | None = None
    """The number of columns, if the format fixes it. The indices then count from 0."""
    lines: Sequence[int] = ()
    """Each row's line, if the file is text."""

    def __post_init__(self) -> None:
        if not len(self):
            raise InputError(f"{self.name}: expected rows of data, but found none")

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def at(self, row: int) -> str:
        return f"{self.name}, " + (f"line {self.lines[row]}" if self.lines else f"row {row + 1}")

    def at_entry(self, entry: int) -> str:
        return self.at(int(np.searchsorted(self.offsets, entry, side="right")) - 1)

    def require_indices_below(self, limit: int, what: str) -> None:
        if (over := self.indices >= limit).any():
            entry = int(over.argmax())
            raise InputError(
                f"{self.at_entry(entry)}: index {self.indices[entry]:,} is over the limit of "
                f"{limit:,} {what}; number them without gaps"
            )

    def label_column(self) -> Labels:
        def fault(row: int, expected: str, advice: str) -> InputError:
            return InputError(
                f"{self.at(row)}, column label: expected {expected}, "
                f"but found {shown(self.labels[row])}" + f"; {advice}" * bool(advice)
            )

        if not self.labels:
            raise InputError(f"{self.name}: expected labels too, in an array called y")
        return Labels(self.name, "label", *_numbered(self.labels), fault)


def is_libsvm(source: Source) -> bool:
    lines = [line.partition("#")[0][:1000] for line in source.first_lines]
    lines = lines or [source.content[:1000].decode(errors="ignore")]
    rows = [line.rsplit(None, len(line) == 1000)[0] for line in lines if len(line.split()) > 1]
    return sum(bool(_LIBSVM_ROW.match(row)) for row in rows) >= max(1, len(rows) / 2)


def read_libsvm(source: Source) -> SparseRows:
    """Reads lines of the form `label [qid:n] index:value … [# comment]`."""
    name, titles = source.name, _title_lines(source)
    needed_bytes = len(source.content) + 32 * source.content.count(b":")
    limits.require_memory(f"{name}: reading it", needed_bytes)
    labels, lines, lengths, blocks = [], [], [], [np.empty(0)]
    remaining = (each for each in _lines(source) if each[0] > titles)
    while block := list(islice(remaining, _BLOCK_LINES)):
        texts = []
        for number, line in block:
            label, *rest = (_QUERY.sub("", line) if "d:" in line.lower() else line).split(None, 1)
            pairs = "".join(rest)
            if ":" in label:
                raise InputError(
                    f"{name}, line {number}: expected a label first, but found {shown(label)}"
                )
            if not _PAIRS.fullmatch(pairs):
                raise _bad_pair(name, [(number, pairs)])
            labels.append(label)
            lines.append(number)
            lengths.append(pairs.count(":"))
            texts.append(pairs)
        numbers = " ".join(texts).replace(":", " ").replace(",", ".").strip()
        blocks.append(np.fromstring(numbers, sep=" "))
        if np.abs(blocks[-1]).max(initial=0) > np.finfo(np.float32).max:
            raise _bad_pair(name, list(zip(lines[-len(texts) :], texts, strict=True)))
    # A float holds every index exactly that is within the limits.
    indices = np.concatenate([block[0::2].astype(np.int64) for block in blocks])
    values = np.concatenate([block[1::2] for block in blocks])
    form = ["LIBSVM", *source.remarks] + [f"text above line {titles + 1} skipped"] * bool(titles)
    offsets = np.cumsum([0, *lengths])
    return SparseRows(name, ", ".join(form), labels, offsets, indices, values, lines=lines)


def _bad_pair(name: str, rows: Sequence[tuple[int, str]]) -> InputError:
    def is_good(pair: str) -> bool:
        value = pair.partition(":")[2].replace(",", ".")
        return bool(_PAIRS.fullmatch(pair)) and abs(float(value)) <= float(np.finfo(np.float32).max)

    bad = ((number, pair) for number, pairs in rows for pair in pairs.split() if not is_good(pair))
    number, pair = next(bad, rows[0])
    return InputError(
        f"{name}, line {number}: expected index:value, a whole number and a finite one, "
        f"but found {shown(pair)}"
    )


def _title_lines(source: Source) -> int:
    """The number of lines of prose at the top."""
    lines = [line.partition("#")[0] for line in source.first_lines]
    labels = {line.split()[0] for line in lines if _LIBSVM_ROW.match(line)}
    titles = 0
    for number, line in enumerate(lines, 1):
        if words := line.split():
            if words[0] in labels or is_number(words[0]) or re.search(r"\s[0-9]+:", line):
                break
            titles = number
    return titles


def is_bags(source: Source) -> bool:
    """Whether the lines hold only whole numbers, and vary too much in length to be a table."""
    rows = [line for _, line in islice(_lines(source), len(source.first_lines))]
    if not rows or not all(map(_WHOLE_NUMBERS.fullmatch, rows)):
        return False
    if len({mark for row in rows for mark in _GAP.findall(row)}) > 1:
        return False  # one mark parts the columns, and another the ids in a cell
    lengths = Counter(len(re.findall("[0-9]+", row)) for row in rows)
    return max(lengths.values()) <= len(rows) * (0.9 if len(lengths) > 3 else 0.6)


def read_bags(source: Source, has_header: bool, *, labelled: bool) -> SparseRows:
    """Reads a bag from each line. Whole numbers are rows of the table, and words are numbered.

    If the lines are `labelled`, each starts with its label.
    """
    name, form = source.name, ["a bag on each line", *source.remarks]
    limits.require_memory(f"{name}: reading it", 24 * len(source.content))
    lines = dict(islice(_lines(source), has_header, None))
    lines = {n: line.strip('"[]') for n, line in lines.items()}  # a table's only column
    marks = [mark for mark in "\t|^,;" if mark.encode() in source.content]
    by_numbers = 2 * sum(bool(re.fullmatch(r"[-+.0-9\s,;|^]*", row)) for row in lines.values())
    are_numbers = by_numbers > len(lines)
    separator = re.compile(r"[\s,;|^]" if are_numbers or not marks else marks[0])
    bags = [[*filter(None, map(str.strip, separator.split(line)))] for line in lines.values()]
    labels = [bag[0] if bag else "" for bag in bags]
    is_flag = len(bags) >= _FEWEST_NUMBERED_LINES and {*labels} in _FLAGS
    if labelled or is_flag:
        bags = [bag[1:] for bag in bags]
        form.append("with its label first" if labelled else "leaving out the label that is first")
    if not are_numbers:
        indices = _numbered([word for bag in bags for word in bag])[0]
    else:
        for place, (number, bag) in enumerate(zip(lines, bags, strict=True)):
            if bad := [word for word in bag if not (word.isdecimal() and len(word) <= 18)]:
                raise InputError(
                    f"{name}, line {number}: expected whole numbers, but found {shown(bad[0])}"
                    + "; if this line is a header, say --header" * (place == 0 and not has_header)
                )
        firsts = [int(bag[0]) for bag in bags if bag]
        if len(firsts) >= _FEWEST_NUMBERED_LINES and firsts[0] < 2 and (np.diff(firsts) == 1).all():
            bags = [bag[1:] for bag in bags]
            form.append("leaving out the first number of each, which counts the lines")
        indices = np.array([int(word) for bag in bags for word in bag], np.int64)
    offsets, width = np.cumsum([0, *map(len, bags)]), int(indices.max(initial=0)) + 1
    ones = np.ones(len(indices))
    return SparseRows(name, ", ".join(form), labels, offsets, indices, ones, width, list(lines))


def _lines(source: Source) -> Iterator[tuple[int, str]]:
    """The lines that hold data, with their numbers and without comments."""
    for number, raw in enumerate(io.BytesIO(source.content), 1):
        if (line := plain(raw.partition(b"#")[0].decode())) and not line.startswith("```"):
            yield number, line


def _numbered(words: Sequence[str]) -> tuple[NDArray[np.int64], list[str]]:
    """Each word's index among the distinct words, and those in order of first appearance."""
    codes: dict[str, int] = {}
    return np.array([codes.setdefault(word, len(codes)) for word in words], np.int64), list(codes)
