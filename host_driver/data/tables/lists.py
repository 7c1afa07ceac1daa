"""Cells that hold lists: Arrow's own, or text such as `3 9 4`, `Drama|War` and `[3, 9, 4]`."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nearmem.host_driver.data.spelling import NUMBER
from nearmem.host_driver.data.tables import cells
from nearmem.host_driver.data.tables.cells import Column

_SEPARATORS = "|^\x02;,"  # in order of preference; Hive writes \x02
_SEVERAL = rf"\S[\s{_SEPARATORS}]+\S|^\s*[\[({{]"
_BRACKETED = r"(?s)^(\[[^\[{]*\]|\(.*\)|\{[^:]*\})$"
_NUMBERED = "[A-Za-z]*[0-9]+"
_JOINED = re.compile(rf"{_NUMBERED}([-_/:#+&]){_NUMBERED}(?:\1{_NUMBERED})*")
_ID = r"^[\w/#.-]*[0-9][\w/#.-]*$|^[0-9a-fA-F]{6,}$"
_WITH_CLICK = r"^([A-Za-z]+[0-9]+)-[01]$"  # MIND's impressions
_MOSTLY = 0.9
_RARELY = 0.05

Content = Literal["ids", "fractions", "records", "ids or number", "ids or text", "rarely ids"]
"""The last is what reads well as one value, such as `3,5` or `Ed Wood Jr`, yet could be a list."""


class Items(NamedTuple):
    """Cell c holds `values[offsets[c]:offsets[c + 1]]`."""

    values: Column
    offsets: NDArray[np.int64]


def is_list(column: Column) -> bool:
    """Whether its file stored it as lists."""
    return hasattr(column.type, "value_field") and not pa.types.is_nested(column.type.value_type)


def content_of(column: Column) -> Content | None:
    """What the lists of a column hold, or None if its cells are single values."""
    if is_list(column):
        values = items(cells.sample(column), "").values  # ids beside a gap may have become floats
        return "fractions" if cells.is_typed(values) and cells.holds_fractions(values) else "ids"
    if pa.types.is_nested(column.type):
        return "records"
    if cells.is_typed(column) or cells.plain_numbers(column) is not None:
        return None
    if not len(texts := _examples(column)):
        return None
    separator, is_bracketed = _separator(texts), cells.matches(texts, _BRACKETED).mean() > _MOSTLY
    words, offsets = items(texts, separator)
    sizes = np.diff(offsets)
    if not is_bracketed and sizes.max() < 2:
        return None
    if not is_bracketed and separator in ", " and (reading := _as_numbers(texts, sizes)) != "ids":
        return reading
    if cells.plain_numbers(words) is not None and cells.holds_fractions(words):
        return "fractions"
    if is_bracketed:
        return "ids"
    if separator not in _SEPARATORS + " ":  # 430548_1007 is one id, if all have two parts
        return "ids or text" if len(set(sizes)) > 2 else None
    # Prose has a space after its commas.
    is_tight = separator != " " and not cells.matches(texts, re.escape(separator) + " ").any()
    if cells.matches(words, _ID).mean() > _MOSTLY or (is_tight and np.mean(sizes > 1) > _RARELY):
        return "ids"
    # Tags combine a few words in many ways, whereas names and titles bring new words.
    are_sentences = cells.matches(texts, "[.!?]$").mean() > 0.5
    if not are_sentences and cells.distinct(words) < np.count_nonzero(sizes > 1):
        return "ids or text"
    return "rarely ids" if np.mean(sizes > 1) > _RARELY else None


def could_be_vectors(column: Column) -> bool:
    """Whether all its lists are numbers, and of one length."""
    some = cells.sample(column)
    values, offsets = items(some, separator_of([some]))
    return len(set(np.diff(offsets))) == 1 and cells.plain_numbers(values) is not None


def separator_of(columns: Sequence[Column], *, prefer_space: bool = False) -> str:
    """What parts the items in these columns. A space stands for any white space."""
    examples = [_examples(column) for column in columns if not is_list(column)]
    texts = pa.chunked_array(examples, pa.large_string())
    if not len(texts) or (prefer_space and cells.matches(texts, r"[^,]\s").any()):
        return " "
    return _separator(texts)


def abridged(column: Column) -> NDArray[np.intp]:
    """The rows in which NumPy has printed a long array with its middle left out."""
    if is_list(column):
        return np.arange(0)
    return np.flatnonzero(cells.matches(cells.texts_of(column), r"(?s)^\[.*\s\.\.\.[,\s]"))


def items(column: Column, separator: str) -> Items:
    """Splits each cell. A missing cell is an empty list, and a missing item is no item."""
    if not is_list(column):
        column = _split(cells.texts_of(column), separator)
    values = pc.list_flatten(column)
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    sizes = np.asarray(pc.list_value_length(column).fill_null(0))
    offsets = np.append(0, sizes.cumsum(dtype=np.int64))
    if cells.is_typed(values):
        given = ~np.asarray(values.is_null(nan_is_null=True))
    else:
        values = pc.utf8_trim(cells.texts_of(values), " \t\n\xa0'\"")
        given = np.asarray(pc.not_equal(values, ""))
        if cells.matches(values.filter(given)[:1000], _WITH_CLICK).all():
            values = pc.replace_substring_regex(values, _WITH_CLICK, r"\1")
    if given.all():
        return Items(values, offsets)
    return Items(values.filter(given), np.append(0, given.cumsum())[offsets])


def _split(texts: Column, separator: str) -> Column:
    texts = pc.utf8_trim_whitespace(texts)
    texts = pc.if_else(_is_gap(texts), "", texts)
    bracketed = cells.matches(texts, _BRACKETED)
    if 2 * bracketed.sum() > np.count_nonzero(pc.binary_length(texts)):
        texts = pc.if_else(bracketed, pc.utf8_slice_codeunits(texts, 1, -1), texts)
        texts = pc.replace_substring_regex(texts, r"np\.\w+\(([^)]*)\)", r"\1")  # NumPy 2's repr
        texts = pc.replace_substring_regex(texts, r"\b(None|nan|null|NULL)\b", "")
        if cells.matches(texts, "^['\"]").any():  # quoted items may hold anything
            return pc.split_pattern_regex(texts, r"""['"][,\s]+['"]""")
    if separator == " ":
        return pc.utf8_split_whitespace(texts)
    return pc.split_pattern(texts, separator)


def _is_gap(texts: Column) -> NDArray[np.bool_]:
    return cells.matches(texts, r"(?i)^(|\?|n/?a|nan|null|none|\\N)$")


def _examples(column: Column) -> Column:
    """Some distinct cells, among them those with several items even where these are rare."""
    texts = cells.texts_of(column)
    several = np.flatnonzero(cells.matches(texts, _SEVERAL))[:100]
    chosen = pa.chunked_array([*cells.sample(texts).chunks, *texts.take(several).chunks])
    values = pc.unique(cells.spellings(chosen).values)
    return values.filter(~_is_gap(values))


def _separator(texts: Column) -> str:
    for mark in _SEPARATORS:
        if (found := cells.matches(texts, re.escape(mark))).any() and (
            found.mean() > _RARELY or not cells.matches(texts, r"\s").any()
        ):
            return mark
    others = texts.filter(~cells.matches(texts, f"^{_NUMBERED}$"))
    joined = list(map(_JOINED.fullmatch, others.to_pylist()))
    return joined[0][1] if joined and joined[0] and all(joined) else " "


def _as_numbers(texts: Column, sizes: NDArray[np.int64]) -> Content | None:
    """Tells lists from numbers that have a decimal comma or separators of thousands."""
    point, comma = (cells.matches(texts, pattern) for pattern in NUMBER.values())
    if max(point.mean(), comma.mean()) <= _MOSTLY:
        return "ids"
    if cells.matches(texts, r"\.").any():
        return None
    if comma.all() and not point.all():
        return "rarely ids"
    # The first group of an amount has one, two or three digits, but ids may all have three.
    if len(texts) > 5 and sizes.max() > 2 and cells.matches(texts, "^[0-9]{3}").all():
        return "ids"
    return "ids or number"
