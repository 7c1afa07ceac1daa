"""Which columns of a table are the label, the numbers and the categories, and their values."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from nearmem.host_driver.data.classes import two_classes
from nearmem.host_driver.data.options import ReadOptions
from nearmem.host_driver.data.spelling import is_number
from nearmem.host_driver.data.tables import cells
from nearmem.host_driver.data.tables.frame import DataFrame, Gaps
from nearmem.host_driver.data.tables.label import find_label, no_label, other_labels
from nearmem.models.errors import InputError

_CRITEO_COUNTS, _CRITEO_CATEGORIES = 13, 26
_CRITEO_WIDTH = 1 + _CRITEO_COUNTS + _CRITEO_CATEGORIES
_CRITEO_KEYS = [f"i{n + 1}" for n in range(_CRITEO_COUNTS)]
_CRITEO_KEYS += [f"c{n + 1}" for n in range(_CRITEO_CATEGORIES)]
_AVAZU_KEYS = [
    "hour", "c1", "bannerpos", "siteid", "sitedomain", "sitecategory", "appid", "appdomain",
    "appcategory", "deviceid", "deviceip", "devicemodel", "devicetype", "deviceconntype",
    *(f"c{n}" for n in range(14, 22)),
]  # fmt: skip
_AVAZU_WIDTH = 2 + len(_AVAZU_KEYS)
_LOGS = {"criteo": "a Criteo log", "avazu": "an Avazu log", "clicks": "a click log"}
_FEW_CATEGORIES = 5
_ID_NAME = re.compile(r".(?i:[\s_.-]id)$|[a-z]I[dD]$|^(?i:(user|item|movie|product)(id)?|[ui]id)$")

Use = Literal["linear", "clicks", "trace"]


@dataclass(frozen=True)
class Features:
    """The columns of training and test tables, read end to end. Indices are the first table's."""

    tables: Sequence[DataFrame]
    training_rows: int
    log: str | None
    """`criteo`, `avazu` or `clicks`, for a click log."""
    label: int | None
    numeric: list[int]
    categorical: list[int]
    options: ReadOptions
    use: Use
    unique: list[int]
    """The columns of text that are left out because their values do not repeat."""
    hour: int | None
    """Avazu's YYMMDDHH column."""

    def __len__(self) -> int:
        return sum(map(len, self.tables))

    def description(self) -> str:
        first, numeric = self.tables[0], self.numeric
        text = f"{len(numeric):,} numeric and {len(self.categorical):,} categorical columns"
        if self.log:
            text = f"{_LOGS[self.log]} of {text}"
        if self.label is not None:
            text += f", label in column {first.title(self.label)}"
            if self.use != "trace" and (others := self._other_labels()):
                text += f" (another choice is {others})"
        text += first.left_out([self.label, *self.categorical, *numeric * (self.use != "trace")])
        if self.unique:
            text += f" (the values of {first.titles(self.unique)} do not repeat)"
        ids = [i for i in numeric if _is_id(first, i) and cells.repeats(first.columns[i])]
        if ids and not self.options.columns:
            text += f"; ids count as numbers unless you say {self.as_categories(ids)}"
        return text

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

    def numbers(self, index: int) -> NDArray[np.float64]:
        """A column's values, with NaN where one is missing."""

        def advice(cell: str) -> str:
            cure = "write a plain number, or leave the cell blank if it is missing"
            values = cells.spellings(self.tables[0].columns[index]).values
            are_amounts = cells.matches(values, r"[0-9][.,][0-9]*[1-9]").any()
            are_many = len(values) > max(_FEW_CATEGORIES, len(self.tables[0]) / 2)
            if is_number(cell) or are_amounts or are_many or self.log == "criteo":
                return cure
            return f"{cure}; for a column of categories, say {self.as_categories([index])}"

        # An array has no other way than NaN to mark a click log's missing counts.
        gaps: Gaps = "blank or NaN" if self.log or self.use == "clicks" else "blank"
        return np.concatenate([table.numbers(i, gaps, advice) for table, i in self._parts(index)])

    def as_categories(self, indices: Sequence[int]) -> str:
        """The --columns flag that would read these columns as categories, and the rest as now."""
        table = self.tables[0]
        marked = [f"{table.reference(index)}:cat" for index in indices]
        given = self.options.columns
        return table.flag("--columns", [*given, *marked] if given else [*marked, "..."])

    def categories(self, index: int) -> cells.Categories:
        columns = [table.columns[i] for table, i in self._parts(index)]
        found = cells.categories(columns, fold_case=True)
        if index == self.hour:  # the day never comes again, but the hour does
            hours = cells.categories([pc.utf8_slice_codeunits(found.values, -2)], fold_case=False)
            return cells.Categories(hours.codes[found.codes], hours.values)
        return found

    def _parts(self, index: int) -> Iterator[tuple[DataFrame, int]]:
        return ((table, table.counterpart(self.tables[0], index)) for table in self.tables)


def features_of(
    train: Sequence[DataFrame], test: Sequence[DataFrame], options: ReadOptions, use: Use
) -> Features:
    table = train[0]
    log, label, is_numeric = _known_layout(table, options.format)
    if options.label is not None:
        label = table.find(options.label)
    elif label is None:
        label = find_label(table, anywhere=use != "trace")
    unique = []
    if not is_numeric:
        is_numeric = _kinds(table, label, use)
        texts = [index for index, numeric in is_numeric.items() if not numeric and not log]
        unique = [
            index
            for index in texts
            if not (use == "trace" and _is_id(table, index))
            and not cells.repeats(table.columns[index])
        ]
    is_numeric = {i: kind for i, kind in is_numeric.items() if i != label and i not in unique}
    if options.columns:
        is_numeric = _chosen(table, options.columns, is_numeric, label)
    if not is_numeric:
        cause = (
            f", but the values of {table.titles(unique)} do not repeat, as those of a category do"
        )
        raise InputError(
            f"{table.name}: expected columns of features beside the label" + cause * bool(unique)
        )
    hour = next(iter(table.called(["hour"])), None if table.header else 2)
    return Features(
        [*train, *test],
        sum(map(len, train)),
        log,
        label,
        [index for index, numeric in is_numeric.items() if numeric],
        [index for index, numeric in is_numeric.items() if not numeric],
        options,
        use,
        [index for index in unique if index not in is_numeric],
        hour if log == "avazu" else None,
    )


def _kinds(table: DataFrame, label: int | None, use: Use) -> dict[int, bool]:
    """Whether each feature is numeric, in a table of no known layout."""
    # A row's own number predicts nothing, and nor does an empty column.
    useful = [i for i in table.filled if i != label and table.keys[i : i + 1] != ["id"]]
    is_numeric = {
        i: not _is_declared(table, i) and cells.holds_numbers(table.columns[i])
        for i in useful
        if not table.is_empty(i)
    }
    if use == "trace" or (use == "clicks" and all(is_numeric.values())):
        is_numeric |= {index: False for index in is_numeric if _is_id(table, index)}
    return is_numeric


def _is_declared(table: DataFrame, index: int) -> bool:
    """Whether the file says that a column holds categories, as ARFF and RecBole's files do."""
    return index in table.categorical or table.title(index).endswith(":token")


def _is_id(table: DataFrame, index: int) -> bool:
    """Whether a column has a name such as `user_id`, `movieId` or RecBole's `item:token`."""
    title = table.title(index)
    return title.endswith(":token") or bool(_ID_NAME.search(title))


def _known_layout(
    table: DataFrame, stated: str | None
) -> tuple[str | None, int | None, dict[int, bool]]:
    """For a click log: its kind, its label if that has no name, and which features are numbers."""
    if stated in ("csv", "tsv"):
        return None, None, {}
    for log, keys in (("criteo", _CRITEO_KEYS), ("avazu", _AVAZU_KEYS)):
        if len(present := [key for key in keys if key in table.keys]) > len(keys) * 3 / 4:
            return log, None, {table.find(key): key[0] == "i" for key in present}
    if "xcat1" in table.keys and "xint1" in table.keys:  # DLRM's own .npz files
        kinds = {
            i: key[1] == "i" for i, key in enumerate(table.keys) if key[:4] in ("xint", "xcat")
        }
        return "clicks", None, kinds
    width = len(table.filled)
    if stated == "avazu" or (stated is None and _looks_like_avazu(table)):
        _require_width(table, width == _AVAZU_WIDTH, _AVAZU_WIDTH, "Avazu")
        return "avazu", 1, dict.fromkeys(range(2, _AVAZU_WIDTH), False)
    # The last categories of a short log may be empty throughout.
    fits = width <= _CRITEO_WIDTH <= len(table.columns) and table.filled[:1] == [0]
    if stated == "criteo" or (fits and _looks_like_criteo(table)):
        _require_width(table, fits, _CRITEO_WIDTH, "Criteo")
        return "criteo", 0, {i: i <= _CRITEO_COUNTS for i in range(1, _CRITEO_WIDTH)}
    return "clicks" if stated == "clicks" else None, None, {}


def _looks_like_criteo(table: DataFrame) -> bool:
    numeric = [cells.holds_numbers(column) for column in table.columns[:_CRITEO_WIDTH]]
    counts, hashes = numeric[: 1 + _CRITEO_COUNTS], numeric[1 + _CRITEO_COUNTS :]
    return all(counts) and sum(hashes) < len(hashes) / 2


def _looks_like_avazu(table: DataFrame) -> bool:
    """Avazu's log without its header starts with an id, the click and the hour."""
    patterns = ("^[0-9]{10,}$", "^[01]$", "^[0-9]{8}$")
    return (
        table.header is None
        and len(table.filled) == _AVAZU_WIDTH
        and all(
            cells.matches(cells.spellings(column[:100]).values, pattern).all()
            for column, pattern in zip(table.columns, patterns, strict=False)
        )
    )


def _require_width(table: DataFrame, fits: bool, width: int, maker: str) -> None:
    if not fits:
        raise InputError(
            f"{table.at(0)}: expected {maker}'s {width} columns, but found {len(table.filled)}; "
            "--format clicks reads a log of any columns"
        )


def _chosen(
    table: DataFrame, references: Sequence[str], usual: dict[int, bool], label: int | None
) -> dict[int, bool]:
    """Whether each column of --columns is numeric. `usual` is what would be read without it."""
    chosen: dict[int, bool] = {}
    rest: dict[int, bool] | None = None
    for reference in filter(str.strip, references):
        name, _, kind = reference.strip().rpartition(":")
        if (numeric := {"num": True, "cat": False}.get(kind.lower())) is None:
            name = reference.strip()
        if name in ("...", "…"):
            rest = usual if numeric is None else dict.fromkeys(usual, numeric)
        elif (index := table.find(name)) != label:
            if numeric is None:
                numeric = usual.get(index, cells.holds_numbers(table.columns[index]))
            chosen[index] = numeric
    return chosen if rest is None else rest | chosen
