"""Users' ratings of items."""

import math
import re
from dataclasses import replace

import numpy as np

from nearmem.host_driver.data.opening import (
    announce,
    only_tables,
    open_sets,
    origin,
    returning_memory,
)
from nearmem.host_driver.data.options import Files, ReadOptions
from nearmem.host_driver.data.spelling import RATING_NAMES, key_of
from nearmem.host_driver.data.tables import cells
from nearmem.host_driver.data.tables.frame import DataFrame
from nearmem.host_driver.data.tables.roles import (
    in_doubt,
    number_ids,
    require_overlap,
    stated_columns,
)
from nearmem.host_driver.data.types import Ratings
from nearmem.models.errors import InputError

HELD_OUT_EVERY = 10
_IMPLICIT = (
    "users and items without ratings are implicit feedback, which mf cannot train on. "
    "To time their look-ups, say --learner lookup"
)
_WIDEST_SCALE = 100
_EARLIEST_TIME = 1e7  # less than any date as YYYYMMDD, and any time in seconds since 1970
_TIME_NAME = re.compile(r"^(time|ts$|date|unix)|(timestamp|date|edat)$")


@returning_memory()
def read_ratings(
    train: Files, test: Files | None = None, options: ReadOptions | None = None
) -> tuple[Ratings, Ratings]:
    """Without a test file, every tenth rating is held out."""
    options = options or ReadOptions()
    sets = open_sets(train, test, options, "ratings")
    training, testing = (only_tables(each, "user, item and rating") for each in sets)
    tables = [*training, *testing]
    user_columns, item_columns, rating_columns = (
        list(zip(tables, indices, strict=True))
        for indices in zip(*(_columns(table, options) for table in tables), strict=True)
    )
    rating = np.concatenate([table.numbers(i) for table, i in rating_columns]).astype(np.float32)
    user, users = number_ids(user_columns, "a user")
    item, items = number_ids(item_columns, "an item")
    if testing:
        held = np.arange(len(rating)) >= sum(map(len, training))
        seen = max(int(part.max()) for part in item[: len(training)]) + 1
        require_overlap(testing[0], np.concatenate(item[len(training) :]), seen, "items")
    else:
        held = np.arange(1, len(rating) + 1) % HELD_OUT_EVERY == 0
        if not held.any():
            raise InputError(
                f"{training[0].name}: expected {HELD_OUT_EVERY} ratings or more, to hold one out, "
                f"but found {len(rating)}; or give --test"
            )
    if (trained := rating[~held]).min() == trained.max() and len(trained) > 1:
        raise InputError(
            f"{training[0].name}: every rating in column {tables[0].title(rating_columns[0][1])} "
            f"is the same, {trained[0]:g}, so there is nothing to learn; {_IMPLICIT}"
        )
    whole = Ratings(np.concatenate(user), np.concatenate(item), rating, users, items, "")
    chosen = [each[0][1] for each in (user_columns, item_columns, rating_columns)]
    used = tables[0].titles(chosen) + tables[0].left_out(chosen)
    unseen = ~np.isin(whole.user, whole.user[~held]) | ~np.isin(whole.item, whole.item[~held])
    descriptions = (
        f"{origin(training)}: {np.sum(~held):,} ratings from {rating.min():g} to {rating.max():g}, "
        f"of {len(items):,} items by {len(users):,} users, in columns {used}",
        f"{origin(testing) if testing else 'every tenth is held out'}: {held.sum():,} ratings"
        + f", {unseen.sum():,} of them with a user or item that was never trained"
        * int(unseen.any()),
    )
    announce(*descriptions)
    kept, tested = (
        replace(whole, user=whole.user[m], item=whole.item[m], rating=rating[m], description=text)
        for m, text in zip((~held, held), descriptions, strict=True)
    )
    return kept, tested


def _columns(table: DataFrame, options: ReadOptions) -> list[int]:
    references, roles = list(options.columns), RATING_NAMES
    label = None if options.label is None else table.find(options.label)
    if label is not None and len(references) == 2:
        references.append(str(options.label))
    elif label is not None and table.header:
        roles = roles | {"rating": {key_of(table.header[label])}}
    if len(table.filled) == 2:
        raise _implicit(table, "it has only two columns")
    columns = stated_columns(table, roles, references)
    if columns and (references or columns[2] in table.called(roles["rating"])):
        return columns
    if columns:  # the user and the item have names, and one column is left
        _require_amounts(table, columns[2])
        return columns
    if label is not None and 3 <= len(table.filled) <= 4:
        return [*[index for index in table.filled if index != label][:2], label]
    return _by_position(table)


def _by_position(table: DataFrame) -> list[int]:
    """Takes the first three of three or four columns, as in MovieLens, if the values agree."""
    if len(table.filled) < 3:
        raise in_doubt(table, RATING_NAMES, "")
    user, item, third, *rest = table.filled
    scales = [index for index in (third, *rest) if _is_scale(table, index)]
    guess = [user, item, scales[0]] if len(scales) == 1 else []
    if len(rest) > 1:
        raise in_doubt(table, RATING_NAMES, f"it has {len(table.filled)} columns", guess)
    if len(scales) == 2 and not cells.repeats(table.columns[user]):
        cause = "its first column never repeats, unlike a user"
        raise in_doubt(table, RATING_NAMES, cause, table.filled[1:])
    if third in scales:
        return [user, item, third]
    if not scales:
        _require_amounts(table, third)
    cause = f"column {table.title(third)} is unlike a rating, a number up to {_WIDEST_SCALE}"
    raise in_doubt(table, RATING_NAMES, cause, guess or [user, item, None])


def _is_scale(table: DataFrame, index: int) -> bool:
    return not _is_time(table, index) and _largest(table, index) <= _WIDEST_SCALE


def _is_time(table: DataFrame, index: int) -> bool:
    if table.keys and _TIME_NAME.search(table.keys[index]):
        return True
    return _EARLIEST_TIME < _largest(table, index) < math.inf


def _largest(table: DataFrame, index: int) -> float:
    """The greatest magnitude in a column, which is infinite for text."""
    if not cells.holds_numbers(table.columns[index]):
        return math.inf
    return float(np.nanmax(np.abs(table.numbers(index, "blank")), initial=0))


def _require_amounts(table: DataFrame, index: int) -> None:
    """Refuses times and text in the only column that could be the rating."""
    if (is_time := _is_time(table, index)) or not cells.holds_numbers(table.columns[index]):
        holds = "times" if is_time else "text"
        raise _implicit(table, f"column {table.title(index)} holds {holds}")


def _implicit(table: DataFrame, cause: str) -> InputError:
    return InputError(f"{table.name}: no column is a rating, as {cause}; {_IMPLICIT}")
