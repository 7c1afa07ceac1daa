"""Click logs: counts for a network, and an embedding table for each categorical column."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nearmem.host_driver.data.opening import (
    announce,
    only_tables,
    open_sets,
    origin,
    returning_memory,
)
from nearmem.host_driver.data.options import Files, ReadOptions
from nearmem.host_driver.data.tables import cells
from nearmem.host_driver.data.tables.cells import Column
from nearmem.host_driver.data.tables.features import Features, features_of
from nearmem.host_driver.data.tables.frame import names_of
from nearmem.host_driver.data.types import Bags, ClickLog, Trace
from nearmem.models.errors import InputError

UNSEEN = "(unseen)"


@returning_memory()
def read_click_log(
    train: Files, test: Files | None = None, options: ReadOptions | None = None
) -> tuple[ClickLog, ClickLog | None]:
    options = options or ReadOptions()
    sets = open_sets(train, test, options, "samples")
    training, testing = (only_tables(each, "a click log, in columns") for each in sets)
    features = features_of(training, testing, options, "clicks")
    y, _ = features.labels()
    counts = map(np.nan_to_num, features.numbers())
    scaled = ((np.sign(each) * np.log1p(np.abs(each))).astype(np.float32) for each in counts)
    dense = np.column_stack([np.empty((len(features), 0), np.float32), *scaled])
    tables, values = embedding_tables(features)
    unseen = pa.array([UNSEEN], pa.large_string())
    ids = tuple(names_of(pa.concat_arrays([unseen, each]), training[0].name) for each in values)

    def part(first: int, end: int, description: str) -> ClickLog:
        trace = Trace(tables, description).between(first, end)
        return ClickLog(dense[first:end], trace, y[first:end], ids, description)

    split, total = features.training_rows, len(features)
    log = part(
        0,
        split,
        f"{origin(training)}: {split:,} samples, {y[:split].mean():.1%} clicked; "
        f"{features.description()}; {sum(table.rows for table in tables):,} embedding rows",
    )
    held = part(split, total, f"{origin(testing)}: {total - split:,} samples") if testing else None
    announce(log.description, held.description if held else None)
    return log, held


def embedding_tables(features: Features) -> tuple[tuple[Bags, ...], list[Column]]:
    """A table for each column of ids, and the values that the rows from 1 on stand for."""
    if not features.categorical:
        raise _no_categories(features)
    singly = np.arange(len(features) + 1)
    tables, values = [], []
    for index in features.categorical:
        codes, texts, starts = features.field(index)
        offsets = singly if starts is None else starts
        seen = int(codes[: offsets[features.training_rows]].max(initial=-1)) + 1
        rows: NDArray[np.int64] = np.where(codes < seen, codes + 1, 0).astype(np.int64)
        tables.append(Bags(seen + 1, rows, offsets))
        values.append(texts[:seen])
    return tuple(tables), values


def _no_categories(features: Features) -> InputError:
    table = features.tables[0]
    whole = [i for i in features.numeric if cells.holds_whole_numbers(table.columns[i])]
    message = f"{table.name}: expected columns of categories, but all hold numbers"
    if features.of_type("skip"):
        message += f" or are left out{features.reasons()}"
    if whole:
        message += f"; if the whole numbers are ids, say {features.typed(whole, 'cat')}"
    return InputError(message)
