"""Which columns of a table are the label, the numbers and the categories, and their values."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from nearmem.host_driver.data.classes import two_classes
from nearmem.host_driver.data.options import ReadOptions
from nearmem.host_driver.data.spelling import is_number
from nearmem.host_driver.data.tables import cells, lists
from nearmem.host_driver.data.tables.frame import DataFrame, Gaps
from nearmem.host_driver.data.tables.kinds import TYPES, Kind, Use, kind_of, kind_when_named
from nearmem.host_driver.data.tables.label import (
    find_label,
    likely_outcome,
    named_outcomes,
    no_label,
    other_labels,
)
from nearmem.host_driver.data.tables.layouts import known_layout
from nearmem.models.errors import InputError

_LOGS = {"criteo": "a Criteo log", "avazu": "an Avazu log", "clicks": "a click log"}
_FEW_CATEGORIES = 5
_FIRST_ROWS = 500
_MEANINGS = {
    "bag": "for lists of ids",
    "cat": "for one id a cell",
    "num": "for numbers",
    "skip": "to leave it out",
}


class Field(NamedTuple):
    """A column of categories or of bags."""

    codes: NDArray[np.int32]
    values: cells.Column
    offsets: NDArray[np.int64] | None = None
    """Where each row's codes start, unless every row has one."""


@dataclass(frozen=True)
class Features:
    """The columns of training and test tables, read end to end. Indices are the first table's."""

    tables: Sequence[DataFrame]
    training_rows: int
    log: str | None
    """`criteo`, `avazu` or `clicks`, for a click log."""
    label: int | None
    kinds: dict[int, Kind]
    options: ReadOptions
    use: Use

    def __len__(self) -> int:
        return sum(map(len, self.tables))

    def of_type(self, *types: str) -> list[int]:
        return [index for index, kind in self.kinds.items() if kind.type in types]

    @property
    def numeric(self) -> list[int]:
        return self.of_type("num")

    @property
    def categorical(self) -> list[int]:
        return self.of_type("cat", "bag")

    def description(self) -> str:
        first, numeric, bags = self.tables[0], self.numeric, self.of_type("bag")
        text = f"{len(numeric):,} numeric and {len(self.categorical):,} categorical columns"
        if self.log:
            text = f"{_LOGS[self.log]} of {text}"
        elif self.use == "trace":
            each = "each of " * (len(self.categorical) > 1)
            text = f"a table for {each}{first.named(self.categorical)}"
        if bags:
            text += f", with a bag in each cell of {first.named(bags)}"
        if self.label is not None and self.use != "trace":
            text += f", label in column {first.title(self.label)}"
            if others := self._other_labels():
                text += f" (another choice is {others})"
        used = [] if self.use == "trace" else [self.label, *numeric]
        return text + first.left_out([*used, *self.categorical]) + self.reasons() + self._hints()

    def reasons(self) -> str:
        """Why columns are left out, in brackets."""
        columns: dict[str, list[int]] = {}
        for index, kind in self.kinds.items():
            if kind.type == "skip" and kind.reason:
                columns.setdefault(kind.reason, []).append(index)
        reasons = [reason.format(self.tables[0].named(each)) for reason, each in columns.items()]
        return f" ({'; '.join(reasons)})" if reasons else ""

    def _hints(self) -> str:
        """A flag for the likeliest other reading, if there is one."""
        table, used = self.tables[0], self.of_type("num", "cat", "bag")
        if several := [index for index, kind in self.kinds.items() if kind.choices]:
            flag = self.typed(several[:1], "bag")
            return f"; if {table.named(several[:1])} holds lists, say {flag}"
        if self.log or self.options.columns:
            return ""
        if self.use != "trace" and (whole := _nameless_whole(table, self.numeric)):
            return f"; whole numbers are measurements unless you say {self.typed(whole, 'cat')}"
        is_bare = self.use == "trace" and table.separator and not table.header
        is_bare = is_bare and _nameless_whole(table, used) == used
        return "; if each line is one bag, say --format bags" if is_bare else ""

    def labels(self) -> tuple[NDArray[np.uint8], tuple[str, str]]:
        if self.label is None:
            raise no_label(self.tables[0])
        files = [table.labels(index) for table, index in self._parts(self.label)]
        training = np.cumsum([len(table) for table in self.tables]) <= self.training_rows
        count = int(training.sum())
        others = len(files[0].texts) != 2 and self._other_labels()
        advice = f"to predict another column, say {others}" if others else ""
        return two_classes(files[:count], files[count:], advice)

    def _other_labels(self) -> str:
        if self.label is None or self.options.label is not None:
            return ""
        return other_labels(self.tables[0], self.label)

    def numbers(self) -> Iterator[NDArray[np.float64]]:
        """The values of each numeric column and of each place in a vector. NaN is missing."""
        for index in self.numeric:
            content = lists.content_of(self.tables[0].columns[index][:_FIRST_ROWS])
            if content == "fractions" or (content == "ids" and not self.log):
                yield from self._vectors(index).T
            else:
                yield self._numbers(index)

    def _vectors(self, index: int) -> NDArray[np.float64]:
        parts, width, skip = [], None, f"to leave it out, say {self.typed([index], 'skip')}"
        for table, values, offsets in self._items(index):
            sizes = np.diff(offsets)
            width = int(sizes[0]) if width is None else width
            numbers = cells.plain_numbers(values)
            bad = (sizes != width) | (numbers is None)
            if numbers is not None and not bad.any():
                parts.append(numbers.reshape(len(table), width))
                bad = ~(np.abs(parts[-1]) <= np.finfo(np.float32).max).all(axis=1)
            if bad.any():
                place = table.counterpart(self.tables[0], index)
                raise table.fault(int(bad.argmax()), place, f"{width} finite numbers", skip)
        return np.concatenate(parts)

    def _numbers(self, index: int) -> NDArray[np.float64]:
        def advice(cell: str) -> str:
            cure = "write a plain number, or leave the cell blank if it is missing"
            values = cells.spellings(self.tables[0].columns[index]).values
            are_amounts = cells.matches(values, r"[0-9][.,][0-9]*[1-9]").any()
            are_many = len(values) > max(_FEW_CATEGORIES, len(self.tables[0]) / 2)
            if is_number(cell) or are_amounts or are_many or self.log == "criteo":
                return cure
            return f"{cure}; for a column of categories, say {self.typed([index], 'cat')}"

        # An array has no other way than NaN to mark a click log's missing counts.
        gaps: Gaps = "blank or NaN" if self.log or self.use == "clicks" else "blank"
        return np.concatenate([table.numbers(i, gaps, advice) for table, i in self._parts(index)])

    def typed(self, indices: Sequence[int], as_type: str) -> str:
        """The --columns flag that would give these columns a type, and read the rest as now."""
        table, given = self.tables[0], self.options.columns
        if not given and len(indices) > 2 and {*indices} == {*self.of_type("num", "cat", "ask")}:
            return table.flag("--columns", [f"...:{as_type}"])
        marked = [f"{table.reference(index)}:{as_type}" for index in indices]
        return table.flag("--columns", [*given, *marked] if given else [*marked, "..."])

    def field(self, index: int) -> Field:
        if self.kinds[index].type == "bag":
            _, values, offsets = zip(*self._items(index), strict=True)
            sizes = np.concatenate([np.diff(each) for each in offsets])
            return Field(*cells.categories(values, fold_case=True), np.append(0, sizes.cumsum()))
        columns = [table.columns[i] for table, i in self._parts(index)]
        codes, texts = cells.categories(columns, fold_case=True)
        first = self.tables[0]
        if self.log == "avazu" and index in (first.called(["hour"]) if first.header else [2]):
            # It is YYMMDDHH. The day never comes again, but the hour does.
            hours = cells.categories([pc.utf8_slice_codeunits(texts, -2)], fold_case=False)
            return Field(hours.codes[codes], hours.values)
        return Field(codes, texts)

    def _items(self, index: int) -> Iterator[tuple[DataFrame, cells.Column, NDArray[np.int64]]]:
        columns = [(table, table.columns[i]) for table, i in self._parts(index)]
        is_recbole = self.tables[0].title(index).lower().endswith((":token_seq", ":float_seq"))
        separator = lists.separator_of([column for _, column in columns], prefer_space=is_recbole)
        for table, column in columns:
            if len(rows := lists.abridged(column)):
                place, cure = table.counterpart(self.tables[0], index), "save it as Parquet"
                raise table.fault(int(rows[0]), place, "a whole list, without `...`", cure)
            yield table, *lists.items(column, separator)

    def _parts(self, index: int) -> Iterator[tuple[DataFrame, int]]:
        return ((table, table.counterpart(self.tables[0], index)) for table in self.tables)


def features_of(
    train: Sequence[DataFrame], test: Sequence[DataFrame], options: ReadOptions, use: Use
) -> Features:
    table = train[0]
    log, label, is_numeric = known_layout(table, options.format, wants_ids=use != "linear")
    if options.label is not None:
        label = table.find(options.label)
    elif label is None and use != "trace":
        label = find_label(table)
    if is_numeric:
        kinds = {i: _known_kind(table, i, numeric) for i, numeric in is_numeric.items()}
    else:
        kinds = _usual_kinds(table, label, use, is_log=bool(log))
    kinds.pop(-1 if label is None else label, None)
    if options.columns:
        kinds = _chosen(table, options.columns, kinds, label, use)
    features = Features([*train, *test], sum(map(len, train)), log, label, kinds, options, use)
    _require_no_doubt(features)
    if not features.categorical and (use == "trace" or not features.numeric):
        what = "features beside the label"
        if use == "trace":
            what = "ids, but found only amounts, labels, times or text"
        raise InputError(
            f"{table.name}: expected columns of {what}{features.reasons()}; "
            "name the columns to use with --columns"
        )
    return features


def _known_kind(table: DataFrame, index: int, is_numeric: bool) -> Kind:
    if is_numeric:
        return Kind("num")
    return Kind("bag" if lists.content_of(table.columns[index][:_FIRST_ROWS]) == "ids" else "cat")


def _usual_kinds(table: DataFrame, label: int | None, use: Use, is_log: bool) -> dict[int, Kind]:
    kinds = {index: kind_of(table, index, use) for index in table.filled if index != label}
    if use == "trace":
        kinds |= dict.fromkeys(named := named_outcomes(table), Kind("skip"))
        if label is None and not named and (likely := likely_outcome(table)) is not None:
            kinds[likely] = Kind("skip", "{} is like a label")
    elif not table.header and Kind("bag") in kinds.values():
        whole = _nameless_whole(table, (i for i, kind in kinds.items() if kind.type == "num"))
        kinds |= dict.fromkeys(whole, Kind("ask", "could hold ids, or amounts", ("cat", "num")))
    elif label == 1 and not table.header and 0 in kinds and _never_repeats(table.columns[0]):
        kinds[0] = Kind("skip", "the rows are numbered in {}")  # an id, and then the label
    if is_log:  # a short log need not show a category twice
        kinds |= {i: Kind("cat") for i, kind in kinds.items() if "repeat" in kind.reason}
    return kinds


def _never_repeats(column: cells.Column) -> bool:
    return cells.holds_whole_numbers(column) and not cells.repeats(column)


def _chosen(
    table: DataFrame, references: Sequence[str], usual: dict[int, Kind], label: int | None, use: Use
) -> dict[int, Kind]:
    """The columns of --columns. `usual` is what would be read without it."""
    chosen: dict[int, Kind] = {}
    rest: dict[int, Kind] = {}
    for reference in filter(None, map(str.strip, references)):
        name, _, given = reference.rpartition(":")
        if (given := given.lower()) not in TYPES:
            name, given = reference, ""
        if name in ("...", "…"):
            rest = {
                index: Kind(given) if given and kind.type not in ("skip", "bag") else kind
                for index, kind in usual.items()
            }
        elif (index := table.find(name)) != label:
            kind = Kind(given) if given else usual.get(index, Kind("skip"))
            is_unused = kind.type == "skip" or (kind.type, use) == ("num", "trace")
            chosen[index] = kind_when_named(table, index, use) if is_unused and not given else kind
    return rest | chosen


def _require_no_doubt(features: Features) -> None:
    table = features.tables[0]
    if doubtful := features.of_type("ask"):
        kind = features.kinds[doubtful[0]]
        alike = [index for index in doubtful if features.kinds[index] == kind]
        flags = [f"{features.typed(alike, each)} {_MEANINGS[each]}" for each in kind.choices]
        raise InputError(
            f"{table.name}: column {table.title(doubtful[0])} {kind.reason}; "
            f"say {', or '.join(flags)}"
        )
    if features.use == "linear" and not features.options.columns and _are_sorted_ids(features):
        as_ids = features.typed(features.numeric, "cat")
        if table.separator and not table.header and features.label == 0:
            as_ids = as_ids if len(features.kinds) > len(features.numeric) else "--format bags"
        raise InputError(
            f"{table.name}: the whole numbers rise along every row, as a list of ids does; say "
            f"{as_ids} for a feature for each id, or {features.typed(features.numeric, 'num')} "
            "if they are measurements"
        )


def _nameless_whole(table: DataFrame, indices: Iterable[int]) -> list[int]:
    """The columns of whole numbers whose names, such as `f1`, do not say what they are."""
    nameless = (index for index in indices if re.fullmatch(r"\D*[0-9]+", table.title(index)))
    return [index for index in nameless if cells.holds_whole_numbers(table.columns[index])]


def _are_sorted_ids(features: Features) -> bool:
    """Three measurements may rise too, as age, height and pay do, but their ranges lie apart."""
    table, numeric = features.tables[0], features.numeric
    if features.log or len(numeric) < 3 or _nameless_whole(table, numeric) != numeric:
        return False
    columns = [cells.plain_numbers(cells.sample(table.columns[index])) for index in numeric]
    if len(table) < _FEW_CATEGORIES or any(column is None for column in columns):
        return False
    values = np.array(columns)
    touch = (values[1:].min(axis=1) <= values[:-1].max(axis=1) + 2).all()
    return bool((np.diff(values, axis=0) > 0).all() and (touch or len(numeric) > 3))
