"""Which column of a table is the label."""

import re
from collections.abc import Iterable, Sequence

from nearmem.host_driver.data.classes import numbered_classes, two_classes
from nearmem.host_driver.data.spelling import LABEL_NAMES, RATING_NAMES
from nearmem.host_driver.data.tables import cells
from nearmem.host_driver.data.tables.frame import DataFrame
from nearmem.host_driver.data.tables.kinds import is_id
from nearmem.models.errors import InputError

_FEW = 10
_SAMPLE_ROWS = 100
_MOST_CHOICES = 4
_VAGUE_NAMES = {"class", "target", "y"}  # features have these names too
_OUTCOME = re.compile(
    r"label.+|.+label|(is|has|non?)?(clk|click|conver|purchas|buy|like|finish|follow|forward).*"
)
_FLAG = r"(?i)^([-+]?[01]([.,]0)?|true|false|yes|no)$"
_GRADE = r"(?i)^(-?[0-9]0?([.,][0-9]+)?|true|false|yes|no)$"
_STARS = r"^[1-5]([.,]0)?$"


def named_outcomes(table: DataFrame) -> list[int]:
    """The columns that a model would predict, and so would not look up. A log may have several."""
    return [
        index
        for index, key in enumerate(table.keys)
        if key in (LABEL_NAMES - _VAGUE_NAMES) | {"rating", "ratings", "overall", "stars"}
        or (_OUTCOME.fullmatch(key) and _holds_only(table, index, _FLAG))
        or (key in _VAGUE_NAMES | RATING_NAMES["rating"] and _holds_only(table, index, _GRADE))
    ]


def likely_outcome(table: DataFrame) -> int | None:
    """A label stands at an edge or follows the ids. A rating is third, as in MovieLens."""
    places = _edges(table) if table.header else [*_edges(table), *table.filled[1:3]]
    if flags := [index for index in places if _holds_only(table, index, _FLAG)]:
        return flags[0]
    if table.header or len(table.filled) not in (3, 4):
        return None
    item, third = (_holds_only(table, index, _STARS) for index in table.filled[1:3])
    return table.filled[2] if third and not item else None


def _holds_only(table: DataFrame, index: int, pattern: str) -> bool:
    values = cells.spellings(cells.sample(table.columns[index])).values
    return not is_id(table, index) and bool(cells.matches(values, pattern).all())


def find_label(table: DataFrame) -> int | None:
    """The column called `label` or the like, or else the first or last if it has two values.

    Failing both, it is the only column that has two values.
    """
    named = [index for index, key in enumerate(table.keys) if key in LABEL_NAMES]
    if len(named) == 1:
        return named[0]
    counts = {index: _class_count(table, index) for index in named or _edges(table)}
    likely = [index for index, count in counts.items() if count == 2]
    # Beside a last column of one class or three, a first of two may well be a feature.
    if likely and counts[max(counts)] in (1, 3):
        likely.append(max(counts))
    if len(likely) > 1:
        first, last = table.title(likely[0]), table.title(likely[-1])
        raise InputError(
            f"{table.name}: column {first} or column {last} could be the label; "
            f"say {_flags(table, [index for index in likely if counts[index] == 2])}"
            + "".join(
                f", as column {last} has {counts[index]} class{'es' * (counts[index] > 1)}"
                for index in likely
                if counts[index] != 2
            )
        )
    if likely or named:
        return likely[0] if likely else None
    # Without a name to go by, only a column that follows an id is taken.
    inner = _two_valued(table, table.filled)
    is_clear = table.header or (inner == table.filled[1:2] and min(counts.values()) > _FEW)
    return inner[0] if len(inner) == 1 and is_clear else None


def other_labels(table: DataFrame, label: int) -> str:
    """The flags that would predict another named column, unless the label's name is plain."""
    if not table.header or table.keys[label] in LABEL_NAMES - _VAGUE_NAMES:
        return ""
    return _flags(table, _two_valued(table, (index for index in table.filled if index != label)))


def no_label(table: DataFrame) -> InputError:
    counts = {index: _class_count(table, index) for index in _edges(table)}
    flags = _flags(table, _two_valued(table, table.filled))
    advice = f"to predict a column of two classes, say {flags}" if flags else ""
    # An edge with few values is more likely to be the label than any column without a name.
    if counts and counts[likeliest := min(reversed(counts), key=counts.__getitem__)] <= _FEW:
        try:
            if not (table.header and flags):
                two_classes([table.labels(likeliest)], advice=advice)
        except InputError as error:
            return error
    found = " and ".join(
        f"column {table.title(index)} has {count if count <= _FEW else 'many'}"
        for index, count in counts.items()
    )
    return InputError(
        f"{table.name}: expected two classes in the first or last column, but {found}; "
        + (advice or "no other column has two either")
    )


def _edges(table: DataFrame) -> list[int]:
    return sorted({*table.filled[:1], *table.filled[-1:]})


def _class_count(table: DataFrame, index: int) -> int:
    """The count is exact up to `_FEW`. The first rows are enough to show that there are more."""
    count = len(numbered_classes([table.labels(index, _SAMPLE_ROWS)])[1])
    return count if count > _FEW else len(numbered_classes([table.labels(index)])[1])


def _two_valued(table: DataFrame, indices: Iterable[int]) -> list[int]:
    """The columns that would do as the label, with those at an edge first."""

    def has_two(index: int, rows: int | None) -> bool:
        names = numbered_classes([table.labels(index, rows)])[1]
        return not {"", "?"} & {*names} and (len(names) == 2 or bool(rows and len(names) == 1))

    found = []
    for index in sorted(indices, key=lambda index: index not in _edges(table)):
        if has_two(index, _FEW) and has_two(index, _SAMPLE_ROWS) and has_two(index, None):
            found.append(index)
            if len(found) > _MOST_CHOICES:
                break
    return found


def _flags(table: DataFrame, indices: Sequence[int]) -> str:
    flags = " or ".join(table.flag("--label", [index]) for index in indices[:_MOST_CHOICES])
    return flags + " or the like" * (len(indices) > _MOST_CHOICES)
