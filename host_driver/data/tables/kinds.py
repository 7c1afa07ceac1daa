"""What a column becomes: numbers, a category, a bag of ids, or nothing."""

import re
from typing import Literal, NamedTuple

import numpy as np

from nearmem.host_driver.data.tables import cells, lists
from nearmem.host_driver.data.tables.cells import Column
from nearmem.host_driver.data.tables.frame import DataFrame

Use = Literal["linear", "clicks", "trace"]
TYPES = ("num", "cat", "bag", "skip")
"""What --columns may say of a column."""

_ID_NAME = re.compile(
    r".(?i:[\s_.-]ids?)$|[a-z]I[dD]s?$|^(?i:[ui]id|(cat|categorical|sparse)_?[0-9]+"
    r"|(user|item|movie|product|customer|session|video|shop|brand|category|campaign)(id)?"
    r"|(ad|order|song|book|news|account|device|patient|passenger)id)$"
)
_LIST_NAME = re.compile(r"\b(ids|items|list|seq|sequence|hist|history|tags|genres|categories)$")
_ROW_NAME = re.compile(r"^(id|idx|index|level0|unnamed:[0-9.]+|(row|line)(id|no|num|number)?)$")
_COUNT_NAME = re.compile(r"^(int|dense|num|numerical)[0-9]+$")
_TIME_NAME = re.compile(r"\b(ts|date|duration|timestamps?)\b|(time|timestamp|\bms|ed at)$")
_TEXT_NAME = re.compile(
    r"(title|headline|name|text|body|description|abstract|summary|review|comment|address)$"
)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"(?i)^\W*((19|20)\d\d[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](19|20)?\d\d)($|[^\w/.-]|T)"
    rf"|^\d\d?:\d\d(:\d\d\b|$| )|^(\w+,? )?{_MONTH}\.? +\d|^\d\d?[ -]{_MONTH}[ -]\d"
    r"|^\d\d? \d\d?, \d{4}$"
)
_EPOCH_S = 8e8, 2e9  # 1995 to 2033
_FEWEST_TO_COUNT = 5


class Kind(NamedTuple):
    type: str
    """One of TYPES, or `ask`."""
    reason: str = ""
    """Why it is left out or in doubt, if its name does not say so. `{}` stands for its name."""
    choices: tuple[str, ...] = ()
    """The other types that the user may well have meant."""


def kind_of(table: DataFrame, index: int, use: Use) -> Kind:
    column, title = table.columns[index], table.title(index).lower()
    declared = title.rpartition(":")[2] if ":" in title else ""  # RecBole's types
    if table.is_empty(index):
        return Kind("skip", "nothing is in {}")
    if declared == "token_seq":
        return Kind("bag")
    if declared in ("float", "float_seq"):
        return Kind("num")
    if declared == "token" or index in table.categorical:
        return _category(table, index, use)
    if use == "trace" and (times := _as_times(table, index)):
        return times
    if (several := _as_lists(table, index, use)) and not _holds_dates(column):
        return several
    if not cells.holds_numbers(column):
        return _category(table, index, use)
    if _numbers_the_rows(table, index, use):
        return Kind("skip", "" if _key(table, index) == "id" else "the rows are numbered in {}")
    if (use != "trace" and not is_id(table, index)) or _COUNT_NAME.match(_key(table, index)):
        return Kind("num")
    return Kind("num") if cells.holds_fractions(column) else _category(table, index, use)


def kind_when_named(table: DataFrame, index: int, use: Use) -> Kind:
    """The kind of a column that --columns names without a type, and so wants used."""
    kind, column = kind_of(table, index, use), table.columns[index]
    if kind.type != "skip" and (kind.type, use) != ("num", "trace"):
        return kind
    if lists.content_of(column) in ("ids", "fractions"):
        return Kind("bag")
    return Kind("num" if use != "trace" and cells.holds_numbers(column) else "cat")


def is_id(table: DataFrame, index: int) -> bool:
    """Whether a column has a name such as `user_id`, `movieId` or RecBole's `item:token`."""
    title = table.title(index)
    return title.lower().endswith(":token") or bool(_ID_NAME.search(title))


def _key(table: DataFrame, index: int) -> str:
    return table.keys[index] if table.keys else ""


def _words(table: DataFrame, index: int) -> str:
    """A column's name in lower case, with a space between its words."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", table.title(index)).lower()


def _category(table: DataFrame, index: int, use: Use) -> Kind:
    """A value that never comes again predicts nothing, but it is still a look-up."""
    column, key = table.columns[index], _key(table, index)
    is_prose = cells.matches(cells.spellings(cells.sample(column)).values, " ").mean() > 0.5
    if use == "trace" and is_prose and _TEXT_NAME.search(key):
        return Kind("skip")
    if cells.repeats(column) or (use == "trace" and not is_prose and key != "id"):
        return Kind("cat")
    return Kind("skip", "" if key == "id" else "the values of {} do not repeat")


def _as_lists(table: DataFrame, index: int, use: Use) -> Kind | None:
    column, key = table.columns[index], _key(table, index)
    content = lists.content_of(column)
    if content is None:
        return None
    if content == "records":
        return Kind("ask", "holds records or lists of lists, which are not read", ("skip",))
    if content == "fractions":
        return Kind("num")
    if _LIST_NAME.search(_words(table, index)):
        return Kind("bag")
    if content == "ids" and use != "trace" and lists.could_be_vectors(column):
        return Kind("ask", "could hold lists of ids, or vectors of numbers", ("bag", "num"))
    if content == "ids":
        return Kind("bag")
    if _TEXT_NAME.search(key):
        return None
    if content == "ids or text" or (content, use) == ("ids or number", "trace"):
        return Kind("ask", "could hold lists of ids, or one value a cell", ("bag", "cat", "skip"))
    if use != "trace":
        return None
    kind = Kind("num") if cells.holds_numbers(column) else _category(table, index, use)
    return kind._replace(choices=("bag",))


def _holds_dates(column: Column) -> bool:
    values = cells.spellings(cells.sample(column)).values
    given = values.filter(~cells.is_missing(values))
    return len(given) > 0 and cells.matches(given, _DATE).mean() > 0.9


def _as_times(table: DataFrame, index: int) -> Kind | None:
    column = table.columns[index]
    if is_id(table, index):
        return None
    if _TIME_NAME.search(_words(table, index)):
        return Kind("skip")
    some = cells.sample(column)
    if lists.content_of(some) == "ids":
        some = lists.items(some, lists.separator_of([some])).values
    # A log starts with its ids, which may be as large as times are.
    numbers = cells.plain_numbers(some) if index > 1 and len(some) else None
    are_times = numbers is not None and any(
        _EPOCH_S[0] < numbers.min() / unit <= numbers.max() / unit < _EPOCH_S[1]
        for unit in (1, 1e3)
    )
    return Kind("skip", "times are in {}") if are_times or _holds_dates(column) else None


def _numbers_the_rows(table: DataFrame, index: int, use: Use) -> bool:
    column, key = table.columns[index], _key(table, index)
    if _ROW_NAME.match(key):
        is_short = len(table) < _FEWEST_TO_COUNT
        return not cells.holds_fractions(column) and (is_short or not cells.repeats(column))
    is_first = not table.header and index == table.filled[0]
    if len(table) < _FEWEST_TO_COUNT * (1 if is_first else 2) or is_id(table, index):
        return False
    if use == "trace" and not is_first:
        return False
    for part in (column[:_FEWEST_TO_COUNT], column):
        numbers = cells.plain_numbers(part)
        if numbers is None or not (np.diff(numbers) == 1).all():
            return False
    return numbers is not None and (numbers[0] in (0, 1) or (is_first and use != "trace"))
