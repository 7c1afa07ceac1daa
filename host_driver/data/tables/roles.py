"""What ratings and triples share: three columns with roles, and ids that become numbers."""

from collections.abc import Collection, Mapping, Sequence
from itertools import zip_longest

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from nearmem.host_driver import progress
from nearmem.host_driver.data.tables import cells
from nearmem.host_driver.data.tables.frame import DataFrame, names_of
from nearmem.models.errors import InputError


def stated_columns(
    table: DataFrame, roles: Mapping[str, Collection[str]], references: Sequence[str]
) -> list[int] | None:
    """A column for each role, if --columns or the header says which."""
    if references:
        found = [table.find(reference) for reference in references]
        if len(found) != len(roles) or len(set(found)) != len(roles):
            raise InputError(f"--columns {','.join(references)}: expected {','.join(roles)}")
        return found
    named = [table.called(names) for names in roles.values()]
    known = [each[0] if len(each) == 1 else None for each in named]
    if any(len(each) > 1 for each in named):
        raise in_doubt(table, roles, "several columns have a fitting name", known)
    taken = [index for each in named for index in each]
    rest = [index for index in table.filled if index not in taken]
    if len(taken) == len(roles) or (len(taken) == len(roles) - 1 and len(rest) == 1):
        return [(each or rest)[0] for each in named]
    if any(each and [each[0]] != table.filled[n : n + 1] for n, each in enumerate(named)):
        raise in_doubt(table, roles, "only some columns have a fitting name", known)
    return None


def in_doubt(
    table: DataFrame, roles: Collection[str], cause: str, guess: Sequence[int | None] = ()
) -> InputError:
    """Asks for --columns. It names a column only where `guess` has one that the data bear out."""
    if len(table.filled) < len(roles):
        cause = f"found {len(table.filled)} columns"
        return InputError(f"{table.at(0)}: expected {', '.join(roles)}, but {cause}")
    words = [role.upper() if index is None else index for role, index in zip_longest(roles, guess)]
    advice = f"say which are {', '.join(roles)}, as in {table.flag('--columns', words)}"
    if any(isinstance(word, str) for word in words):
        advice += f", choosing from {table.titles(table.filled)}"
    return InputError(f"{table.name}: {cause}; {advice}")


def number_ids(
    columns: Sequence[tuple[DataFrame, int]], what: str
) -> tuple[list[NDArray[np.int64]], NDArray[np.str_]]:
    """Each column's ids as numbers from one vocabulary, and that vocabulary."""
    codes, values = cells.categories((table.columns[i] for table, i in columns), fold_case=False)
    ends = np.cumsum([len(table) for table, _ in columns])
    parts = np.split(codes.astype(np.int64), ends[:-1])
    empty = pc.index(values, "").as_py()
    for (table, index), part in zip(columns, parts, strict=True):
        if (missing := part == empty).any():
            raise table.fault(int(missing.argmax()), index, what)
    if alike := len(values) - pc.count_distinct(pc.utf8_lower(values)).as_py():
        name = columns[0][0].name
        progress.note(f"{name}: {alike:,} ids differ from others only in case, and stay distinct")
    return parts, names_of(values, columns[0][0].name)


def require_overlap(table: DataFrame, ids: NDArray[np.int64], seen: int, what: str) -> None:
    """Refuses a held-out table none of whose `ids` is among the `seen` first."""
    if ids.min() >= seen:
        raise InputError(
            f"{table.name}: none of its {what} occurs in the training data; expected the same "
            "ids, in the same letter case and the same columns"
        )
