"""Rows and columns from any format, and the place in its file of each row."""

import re
import shlex
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nearmem.host_driver.data import limits
from nearmem.host_driver.data.classes import Labels
from nearmem.host_driver.data.spelling import NUMBER, decimal_mark, key_of, shown
from nearmem.host_driver.data.tables import cells
from nearmem.host_driver.data.tables.cells import Column
from nearmem.host_driver.data.tables.lists import is_list
from nearmem.models.errors import InputError
from nearmem.models.text import unknown

_MOST_NAMED = 60

Gaps = Literal["blank", "blank or NaN"]


@dataclass(frozen=True)
class DataFrame:
    name: str
    form: str
    """How the file is stored, in words, such as `CSV, a header, gzip`."""
    header: tuple[str, ...] | None
    columns: Sequence[Column]
    line_of: Callable[[int], int] | None = None
    decimal: str | None = None
    separator: str | None = None
    states_its_rows: bool = False
    """Whether the file starts with its number of rows."""
    categorical: frozenset[int] = frozenset()
    """The columns that the file declares to be categories, whatever they hold."""

    def __post_init__(self) -> None:
        if not self.columns or not len(self):
            raise InputError(f"{self.name}: expected rows of data, but found none")

    def __len__(self) -> int:
        return len(self.columns[0])

    @cached_property
    def keys(self) -> list[str]:
        return [key_of(name) for name in self.header or ()]

    def at(self, row: int) -> str:
        if self.line_of is None:
            return f"{self.name}, row {row + 1}"
        return f"{self.name}, line {self.line_of(row)}"

    def title(self, index: int) -> str:
        """A column as the user may refer to it."""
        name = self.header[index] if self.header else ""
        return name if name.isprintable() and 0 < len(name) <= 60 else str(index + 1)

    def titles(self, indices: Sequence[int]) -> str:
        more = len(indices) - _MOST_NAMED
        named = ", ".join(map(self.title, indices[:_MOST_NAMED]))
        return named + f" and {more:,} more" * (more > 0)

    def named(self, indices: Sequence[int]) -> str:
        """Such as `age, city` or `columns 1, 3`."""
        is_nameless = self.title(indices[0]) == str(indices[0] + 1)
        return f"column{'s' * (len(indices) > 1)} " * is_nameless + self.titles(indices)

    def left_out(self, used: Iterable[int | None]) -> str:
        """Names the columns that are not among `used`, as the end of a description."""
        unused = sorted(set(range(max(self.filled, default=0) + 1)) - set(used))
        return f", leaving out {self.named(unused)}" if unused else ""

    def reference(self, index: int) -> str:
        """A column's name if that finds it on a command line, and otherwise its number."""
        title = self.title(index)
        is_safe = self.header and self.header.count(title) == 1 and not re.search("^-|,", title)
        return title if is_safe else str(index + 1)

    def flag(self, flag: str, columns: Iterable[int | str]) -> str:
        """A flag as the user would type it, with columns given by their index or as text."""
        words = (each if isinstance(each, str) else self.reference(each) for each in columns)
        return f"{flag} {shlex.quote(','.join(words))}"

    def fault(self, row: int, index: int, expected: str, advice: str = "") -> InputError:
        value = self.columns[index][row].as_py()
        found = "nothing" if value is None or not str(value).strip() else shown(value)
        if row == 0 and self.header is None and self.separator and self._stands_out(index):
            advice = "if this line names the columns, say --header"
        return InputError(
            f"{self.at(row)}, column {self.title(index)}: expected {expected}, but found {found}"
            + (f"; {advice}" if advice else "")
        )

    def _stands_out(self, index: int) -> bool:
        """Whether a column's first value could be its name, as it never comes again."""
        codes, values = cells.spellings(self.columns[index])
        return (
            str(values[0]).lower() not in ("", "nan", "inf", "-inf") and not (codes[1:] == 0).any()
        )

    def labels(self, index: int, rows: int | None = None) -> Labels:
        """A column as labels, or only its first `rows`."""
        codes, texts = cells.spellings(self.columns[index][:rows])

        def fault(row: int, expected: str, advice: str) -> InputError:
            return self.fault(row, index, expected, advice)

        return Labels(self.name, self.title(index), codes, texts.to_pylist(), fault, self.decimal)

    def find(self, reference: str) -> int:
        """The column with this name or, failing that, this number from 1."""
        reference = reference.strip()
        if self.header and self.header.count(reference) == 1:
            return self.header.index(reference)
        if (count := self.keys.count(key_of(reference))) == 1:
            return self.keys.index(key_of(reference))
        if re.fullmatch("[0-9]{1,9}", reference) and 1 <= int(reference) <= len(self.columns):
            return int(reference) - 1
        numbers = f"a number from 1 to {len(self.columns)}"
        if count:
            raise InputError(f"{self.name}: {count} columns are {shown(reference)}; give {numbers}")
        if self.header is None or reference.isdigit():
            raise InputError(f"{self.name}: no column {shown(reference)}; expected {numbers}")
        titles = map(self.title, range(len(self.columns)))
        raise InputError(f"{self.name}: {unknown('column', reference, titles)}")

    def called(self, names: Collection[str]) -> list[int]:
        """The columns with one of these names, which may be followed by `id`."""
        return [i for i, key in enumerate(self.keys) if {key, key.removesuffix("id")} & {*names}]

    @cached_property
    def filled(self) -> list[int]:
        """The columns, less the empty ones at the end and a data frame's nameless row numbers."""
        end = len(self.columns)
        while end > 1 and not (self.keys and self.keys[end - 1]) and self.is_empty(end - 1):
            end -= 1
        return list(range(int(self.keys[:1] in ([""], ["unnamed:0"])), end))

    def is_empty(self, index: int) -> bool:
        column = self.columns[index]
        if pa.types.is_nested(column.type):
            return is_list(column) and not len(pc.list_flatten(column))
        if column[0].is_valid and str(column[0]).strip():
            return False
        return not cells.matches(cells.spellings(column).values, ".").any()

    def counterpart(self, model: "DataFrame", index: int) -> int:
        """This table's column for column `index` of `model`: by name where both have names."""
        if self.keys and model.keys and self.keys != model.keys:
            return self.find(model.title(index))
        if len(self.filled) != len(model.filled) and len(self.columns) != len(model.columns):
            raise InputError(
                f"{self.at(0)}: expected {len(model.filled)} columns as in {model.name}, "
                f"but found {len(self.filled)}"
            )
        if len(self.columns) == len(model.columns):
            return index
        return min(index - model.filled[0] + self.filled[0], len(self.columns) - 1)

    def numbers(
        self, index: int, gaps: Gaps | None = None, advice: Callable[[str], str] = lambda cell: ""
    ) -> NDArray[np.float64]:
        """A column's finite values. With `gaps`, a missing value is allowed, and becomes NaN."""
        values, missing = self._parse(index)
        if gaps == "blank or NaN" and cells.is_typed(self.columns[index]):
            missing = np.isnan(values)
        with np.errstate(invalid="ignore"):
            bad = ~(np.abs(values) <= np.finfo(np.float32).max) & ~(missing & bool(gaps))
        if bad.any():
            row = int(bad.argmax())
            raise self.fault(row, index, "a finite number", advice(str(self.columns[index][row])))
        return values

    def _parse(self, index: int) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        column = self.columns[index]
        if cells.is_typed(column):
            values = np.asarray(column.cast(pa.float64(), safe=False))
            return values, np.asarray(column.is_null())
        if self.decimal == "point" and (plain := cells.plain_numbers(column)) is not None:
            return plain, np.zeros(len(column), bool)
        codes, texts = cells.spellings(column)
        mark = self.decimal or self._decimal_of(index, codes, texts)
        return cells.parse_numbers(texts, mark)[codes], cells.is_missing(texts)[codes]

    def _decimal_of(self, index: int, codes: NDArray[np.int32], texts: Column) -> str:
        if mark := decimal_mark(texts.filter(cells.matches(texts, "[.,]")).to_pylist()):
            return mark
        # 1.234 may be a thousand and more among semicolons, or among whole numbers and tabs.
        mixed = self.separator != "," and cells.matches(texts, "^-?[0-9]{1,3}$").any()
        doubtful = cells.matches(texts, "[.,]" if self.separator == ";" or mixed else ",")
        doubtful &= cells.matches(texts, NUMBER["comma"])
        if doubtful.any():
            raise self.fault(
                int(doubtful[codes].argmax()),
                index,
                "a number whose decimal mark is clear",
                "say --decimal point or --decimal comma",
            )
        return "point"


def names_of(values: Column, what: str) -> NDArray[np.str_]:
    """Texts as a NumPy array, in which each takes as much room as the longest."""
    texts = values.to_pylist()
    longest = max(texts, key=len, default="")
    if len(longest) > limits.ID_CHARACTERS:
        raise InputError(
            f"{what}: {shown(longest)} has {len(longest):,} characters, "
            f"over the limit of {limits.ID_CHARACTERS:,} for an id"
        )
    limits.require_memory(f"{what}: its ids", 4 * len(longest) * len(texts))
    return np.array(texts, np.str_)
