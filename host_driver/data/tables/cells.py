"""Columns of text as numbers or as categories, however they were spelt."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nearmem.host_driver.data.spelling import MISSING, NUMBER, NUMBER_LIKE, THOUSANDS, plain

Column = Any
"""An Arrow array or chunked array."""

_SAMPLE_ROWS = 2000
_FEWEST_TO_REPEAT = 5


class Categories(NamedTuple):
    codes: NDArray[np.int32]
    """Indices into `values`."""
    values: Column
    """Distinct texts, in the order in which they first appear."""


def is_typed(column: Column) -> bool:
    """Whether its file stored it as numbers."""
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    return any(kind(column.type) for kind in kinds)


def sample(column: Column) -> Column:
    """Some thousands of cells, from all over a column."""
    step = len(column) // _SAMPLE_ROWS
    return column.take(np.arange(0, len(column), step)) if step > 1 else column


def holds_numbers(column: Column) -> bool:
    """Whether most of its values are numbers, and the rest are too few to be codes of some kind."""
    if is_typed(column):
        return True
    some = sample(column)
    if plain_numbers(some) is not None:
        return True
    codes, values = spellings(some)
    numbers = matches(values, NUMBER_LIKE)
    words = ~numbers & ~is_missing(values)
    are_codes = words.sum() >= max(_FEWEST_TO_REPEAT, len(some) / 10)
    return bool(numbers[codes].sum() >= words[codes].sum() and not are_codes)


def holds_whole_numbers(column: Column) -> bool:
    return bool(matches(spellings(column[:_SAMPLE_ROWS]).values, r"^-?[0-9]*(\.0)?$").all())


def holds_fractions(column: Column) -> bool:
    some = sample(column)
    if (numbers := plain_numbers(some)) is not None:
        return bool((numbers[np.isfinite(numbers)] % 1).any())
    return bool(matches(spellings(some).values, r"[.,][0-9]*[1-9]").any())


def repeats(column: Column) -> bool:
    """Whether its values recur, as categories do. Free text may, but in under a tenth of rows."""
    if len(column) > _SAMPLE_ROWS and distinct(column[:_SAMPLE_ROWS]) < 0.9 * _SAMPLE_ROWS:
        return True
    values = spellings(column).values
    is_prose = matches(values, " ").mean() > 0.5
    return len(column) < _FEWEST_TO_REPEAT or len(values) < len(column) * (0.9 if is_prose else 1)


def distinct(column: Column) -> int:
    return len(spellings(column).values)


def plain_numbers(texts: Column) -> NDArray[np.float64] | None:
    """Quickly converts a column that holds nothing but numbers as programs write them."""
    try:
        texts[:20].cast(pa.float64())  # a cast is slow to fail
        return np.asarray(texts.cast(pa.float64()))
    except pa.ArrowException:
        return None


def parse_numbers(values: Column, mark: str) -> NDArray[np.float64]:
    """Gives NaN for whatever is not a number."""
    digits = pc.if_else(matches(values, NUMBER[mark]), values, "nan")
    digits = pc.replace_substring_regex(digits, THOUSANDS[mark], "")
    return np.asarray(pc.replace_substring(digits, ",", ".").cast(pa.float64()))


def is_missing(values: Column) -> NDArray[np.bool_]:
    return np.asarray(pc.is_in(pc.utf8_lower(values), pa.array(MISSING)))


def matches(values: Column, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(values, pattern))


def spellings(column: Column, form: Literal["NFC", "NFKC"] = "NFKC") -> Categories:
    """Codes into a column's texts, which are trimmed and normalised, and so may repeat."""
    codes, values = _encode(texts_of(column))
    values = pc.utf8_trim_whitespace(values)
    foreign = pc.invert(pc.string_is_ascii(values))
    if pc.any(foreign).as_py():
        texts = [plain(text, form) for text in values.filter(foreign).to_pylist()]
        values = pc.replace_with_mask(values, foreign, pa.array(texts, values.type))
    return Categories(codes, values)


def categories(columns: Iterable[Column], *, fold_case: bool) -> Categories:
    """Numbers the values of `columns`, end to end. Numbering by first appearance makes the codes
    independent of how the values are spelt."""
    chunks = [chunk for column in columns for chunk in texts_of(column).chunks]
    joined = pa.chunked_array(chunks, pa.large_string())
    codes, values = spellings(joined, "NFKC" if fold_case else "NFC")
    if fold_case:
        values = pc.utf8_lower(values)
    # A data frame writes the whole numbers of a column with gaps as 12.0.
    values = pc.replace_substring_regex(values, r"^(-?[0-9]+)[.,]0$", r"\1")
    merged, values = _encode(values)
    return Categories(merged[codes], values)


def texts_of(column: Column) -> Column:
    if pa.types.is_nested(column.type):
        column = pa.array([None if each is None else str(each) for each in column.to_pylist()])
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    texts = column.cast(pa.large_string()).fill_null("")
    return texts if isinstance(texts, pa.ChunkedArray) else pa.chunked_array([texts])


def _encode(texts: Column) -> Categories:
    if isinstance(texts, pa.ChunkedArray) and not len(texts):
        texts = texts.combine_chunks()  # before 23, pyarrow cannot combine an empty dictionary
    encoded = texts.dictionary_encode()
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    return Categories(np.asarray(encoded.indices), encoded.dictionary)
