"""Knowledge graphs: a folder of splits, or one file."""

import re
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from nearmem.host_driver.data.arrays import Archive
from nearmem.host_driver.data.opening import (
    announce,
    as_rows,
    only_tables,
    open_file,
    origin,
    returning_memory,
)
from nearmem.host_driver.data.options import File, Files, ReadOptions, listed
from nearmem.host_driver.data.spelling import TRIPLE_NAMES, shown
from nearmem.host_driver.data.tables import cells
from nearmem.host_driver.data.tables.frame import DataFrame
from nearmem.host_driver.data.tables.roles import (
    in_doubt,
    number_ids,
    require_overlap,
    stated_columns,
)
from nearmem.host_driver.data.types import Triples
from nearmem.models.errors import InputError

HELD_OUT_EVERY = 20
_SPLITS = {
    "train": ("train", "training"),
    "valid": ("valid", "validation", "val", "dev"),
    "test": ("test", "testing"),
}


@returning_memory()
def read_triples(
    path: File, test: Files | None = None, options: ReadOptions | None = None
) -> Triples:
    """`test` takes the place of a folder's own test split. With neither, every twentieth triple
    is held out."""
    options = options or ReadOptions()
    if options.label is not None:
        raise InputError("triples have no --label; give head, relation and tail with --columns")
    splits = _open_splits(path, test, options)
    tables = [table for each in splits.values() for table in each]
    columns = _columns(tables, options)
    rows, entities, relations = _numbered(list(zip(tables, columns, strict=True)))
    if options.header is None:
        _require_no_header(tables, rows, entities, relations)
    parts = iter(rows)
    train, valid, held = (
        np.concatenate([np.empty((0, 3), np.int64), *(next(parts) for _ in each)])
        for each in splits.values()
    )
    for table, part in zip(tables[1:], rows[1:], strict=True):
        require_overlap(table, part[:, 1], int(train[:, 1].max()) + 1, "relations")
    how = ""
    if not len(held):
        chosen = np.arange(1, len(train) + 1) % HELD_OUT_EVERY == 0
        train, held, how = train[~chosen], train[chosen], " (every twentieth, held out)"
    if unseen := np.count_nonzero(~np.isin(held[:, ::2], train[:, ::2]).all(axis=1)):
        how += f"; {unseen:,} of the test triples have an entity that was never trained"
    order = f", in columns {tables[0].titles(columns[0])}" * (columns[0] != [0, 1, 2])
    description = (
        f"{origin(tables)}: {len(entities):,} entities and {len(relations):,} relations"
        f"{order}{tables[0].left_out(columns[0])}; "
        f"{len(train):,} triples to train, {len(valid):,} to validate, {len(held):,} to test{how}"
    )
    announce(description)
    return Triples(train, valid, held, entities, relations, description)


def _open_splits(
    path: File, test: Files | None, options: ReadOptions
) -> dict[str, list[DataFrame]]:
    files = _files_in(Path(path)) if Path(path).is_dir() else {"train": [path]}
    if listed(test):
        files["test"] = listed(test)
    splits: dict[str, list[DataFrame]] = {split: [] for split in _SPLITS}
    for split, paths in files.items():
        for file in paths:
            content = open_file(file, options, "triples")
            parts = {split: content}
            if isinstance(content, Archive) and content.split(*_SPLITS[split]):
                wanted = [name for name in _SPLITS if name == split or name not in files]
                parts = {name: part for name in wanted if (part := content.split(*_SPLITS[name]))}
            for name, each in parts.items():
                splits[name] += only_tables([as_rows(each)], "head, relation and tail")
    return splits


def _files_in(folder: Path) -> dict[str, list[File]]:
    try:
        paths = sorted(each for each in folder.iterdir() if not each.name.startswith("."))
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from None
    files: dict[str, list[File]] = {}
    for split, words in _SPLITS.items():
        found = [each for each in paths if {*re.split("[^a-z]+", each.name.lower())} & {*words}]
        # Beside test.txt there may be test_negatives.txt, and beside test2id.txt, test2id_all.txt.
        stems = {each: each.name.lower().split(".")[0] for each in found}
        found = (
            [each for each in found if stems[each] in words]
            or [each for each in found if stems[each].removesuffix("2id") in words]
            or found
        )
        if len(found) > 1:
            raise InputError(
                f"{folder}: {found[0].name} or {found[1].name} could be the {split} split; "
                "keep one, or give the training file itself and --test"
            )
        if found:
            files[split] = [found[0]]
    if "train" not in files:
        raise InputError(f"{folder}: expected train.txt or the like, beside valid and test")
    return files


def _numbered(
    columns: list[tuple[DataFrame, list[int]]],
) -> tuple[list[NDArray[np.int64]], NDArray[np.str_], NDArray[np.str_]]:
    """Each table's triples, the entities and the relations."""
    ends = [(table, indices[end]) for table, indices in columns for end in (0, 2)]
    entity, entities = number_ids(ends, "an entity")
    relation, relations = number_ids([(table, each[1]) for table, each in columns], "a relation")
    rows = [
        np.stack(each, axis=1) for each in zip(entity[::2], relation, entity[1::2], strict=True)
    ]
    return rows, entities, relations


def _columns(tables: list[DataFrame], options: ReadOptions) -> list[list[int]]:
    """Each table's head, relation and tail. Tables that do not name them share one order."""
    found, order = [], None
    for table in tables:
        if not (columns := stated_columns(table, TRIPLE_NAMES, options.columns)):
            if len(table.filled) != 3:
                guess = _order(table) if len(table.filled) > 3 else None
                named = [table.filled[place] for place in guess or ()]
                raise in_doubt(table, TRIPLE_NAMES, f"it has {len(table.filled)} columns", named)
            order = order or _order(table) or _usual_order(table, table is tables[0])
            columns = [table.filled[place] for place in order]
        if table is tables[0] and not options.columns:
            _require_relations(table, columns[1])
        found.append(columns)
    return found


def _require_relations(table: DataFrame, index: int) -> None:
    """A list of edges with weights has three columns too."""
    column = table.columns[index]
    if cells.holds_numbers(column) and not cells.holds_whole_numbers(column):
        cause = f"column {table.title(index)} holds fractions, which are unlike relations"
        raise in_doubt(table, TRIPLE_NAMES, cause)


def _order(table: DataFrame) -> tuple[int, ...] | None:
    """The places of head, relation and tail among the first three columns, if the ids show them.

    Heads and tails share their ids. But any two columns that count from 0 share some, so a small
    overlap of numbers is believed only if the remaining column also has the fewest values.
    """
    columns = [table.columns[index] for index in table.filled[:3]]
    ids = [cells.spellings(column).values for column in columns]
    if table.states_its_rows and len(ids[2]) <= 2 * len(ids[1]):
        return 0, 2, 1  # OpenKE's order, which the ids do not contradict
    overlap = []  # for each column, the share of the other two's ids that both of them have
    for first, second in ((ids[1], ids[2]), (ids[0], ids[2]), (ids[0], ids[1])):
        both = pc.sum(pc.is_in(first, second)).as_py()
        overlap.append(both / max(1, len(first) + len(second) - both))
    *_, runner_up, best = sorted(range(3), key=overlap.__getitem__)
    head, tail = (place for place in range(3) if place != best)
    are_numbers = cells.holds_numbers(columns[head])
    if overlap[best] > overlap[runner_up] and (
        len(ids[best]) < min(len(ids[head]), len(ids[tail]))
        or overlap[best] >= 0.9 > overlap[runner_up]
        or (not are_numbers and overlap[best] >= 0.1 and overlap[runner_up] == 0)
    ):
        return head, best, tail
    return None


def _usual_order(table: DataFrame, is_training: bool) -> tuple[int, ...]:
    """Where the ids show nothing, the relation is taken to be in the middle."""
    first, middle, last = (cells.distinct(table.columns[index]) for index in table.filled)
    if is_training and middle > max(10, 2 * min(first, last)):
        guess = [table.filled[place] for place in ((0, 2, 1) if last < first else (1, 0, 2))]
        cause = "its second column has too many values for a relation"
        raise in_doubt(table, TRIPLE_NAMES, cause, guess if min(first, last) > 1 else ())
    return 0, 1, 2


def _require_no_header(
    tables: list[DataFrame],
    rows: list[NDArray[np.int64]],
    entities: NDArray[np.str_],
    relations: NDArray[np.str_],
) -> None:
    """A header of unknown words reads as a triple whose three parts occur nowhere else."""
    everything = np.concatenate(rows)
    if len(everything) < 5 * len(relations):
        return  # such triples are common here
    entity_counts = np.bincount(everything[:, ::2].reshape(-1))
    relation_counts = np.bincount(everything[:, 1])
    for table, ((head, relation, tail), *_) in zip(tables, (r[:1] for r in rows), strict=True):
        most = max(entity_counts[head], entity_counts[tail], relation_counts[relation])
        tops = sum(np.array_equal(each[0], (head, relation, tail)) for each in rows)
        if table.header is not None or table.states_its_rows or not table.separator or most > tops:
            continue
        if np.count_nonzero(np.char.lower(relations) == relations[relation].lower()) == 1:
            words = shown(f"{entities[head]} {relations[relation]} {entities[tail]}")
            raise InputError(
                f"{table.at(0)}: {words} could be a header or a triple; say --header or --no-header"
            )
