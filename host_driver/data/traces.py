"""Traces of embedding look-ups: generated, or from arrays, tables of ids and LIBSVM files."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearmem.host_driver.data import limits
from nearmem.host_driver.data.arrays import Archive
from nearmem.host_driver.data.generators import is_generator, parse_generator
from nearmem.host_driver.data.opening import announce, as_rows, open_file, origin, returning_memory
from nearmem.host_driver.data.options import File, ReadOptions
from nearmem.host_driver.data.sparse import SparseRows
from nearmem.host_driver.data.spelling import LABEL_NAMES, shown
from nearmem.host_driver.data.types import Bags, Trace
from nearmem.host_driver.files import write_arrays
from nearmem.models.errors import InputError
from nearmem.models.text import unknown

_ARRAYS = ("indices", "offsets", "lengths", "weights", "rows", "tables", "keys", "dims", "batch")
_SYNONYMS = {
    "values": "indices",  # TorchRec's word
    "array": "indices",
    "per_sample_weights": "weights",
    "num_embeddings": "rows",
    "num_tables": "tables",
    "names": "keys",
    "embedding_dim": "dims",
    "dim": "dims",
}


@returning_memory()
def read_trace(
    source: File | Trace | Mapping[str, ArrayLike] | ArrayLike,
    options: ReadOptions | None = None,
    seed: int = 0,
) -> Trace:
    """Reads a file, a generator's text, a dict with an .npz file's keys, or an array of bags."""
    if isinstance(source, Trace):
        return source
    if is_generator(source):
        return parse_generator(str(source), seed).trace()
    options, batch = options or ReadOptions(), None
    if isinstance(source, str | os.PathLike):
        content = open_file(source, options, "a trace")
    else:
        content = _in_memory(source)
    if isinstance(content, Archive) and _is_trace(content):
        tables, found, batch = _from_arrays(content), origin([content]), _batch(content)
    elif isinstance(content, Archive) and _is_multi_hot(content) and not options.columns:
        tables, found = _from_multi_hot(content), origin([content])
    elif isinstance(rows := as_rows(content), SparseRows):
        tables, found = (_from_sparse_rows(rows),), origin([rows])
    else:
        from nearmem.host_driver.data.clicks import embedding_tables
        from nearmem.host_driver.data.tables.features import features_of

        features = features_of([rows], [], options, "trace")
        if (count := len(features.categorical)) > limits.TABLES:
            raise InputError(
                f"{rows.name}: {count:,} tables; expected at most {limits.TABLES:,}. "
                "If each line is one bag, say --format bags"
            )
        tables = embedding_tables(features)[0]
        found = f"{origin([rows])}, {features.description()}"
    lookups = sum(len(table.indices) for table in tables)
    weighted = "weighted " * (tables[0].weights is not None)
    description = (
        f"{found}: {lookups:,} {weighted}look-ups in {len(tables[0]):,} bags a table, into "
        f"{len(tables):,} table{'s' * (len(tables) > 1)} of {sum(t.rows for t in tables):,} rows"
        + " in all"
        * (len(tables) > 1)
    )
    announce(description)
    return Trace(tables, description, batch)


def write_trace(path: File, trace: Trace) -> None:
    """Writes an .npz file in TorchRec's layout: table after table, with an offset at the end."""
    lengths = np.concatenate([np.diff(table.offsets) for table in trace.tables])
    arrays: dict[str, NDArray[Any]] = {
        "indices": np.concatenate([table.indices for table in trace.tables]),
        "offsets": np.append(0, lengths.cumsum()),
        "rows": np.array([table.rows for table in trace.tables]),
    }
    if any(table.weights is not None for table in trace.tables):
        arrays["weights"] = np.concatenate([
            np.ones(len(table.indices), np.float32) if table.weights is None else table.weights
            for table in trace.tables
        ])  # fmt: skip
    if any(table.name for table in trace.tables):
        arrays["keys"] = np.array([table.name or "" for table in trace.tables])
    if any(table.dim for table in trace.tables):
        arrays["dims"] = np.array([table.dim or 0 for table in trace.tables])
    if trace.batch:
        arrays["batch"] = np.array(trace.batch)
    write_arrays(Path(path), arrays)


def _in_memory(source: Any) -> Archive:
    """A dict of arrays, an array, or a list of bags that may differ in size."""
    try:
        if isinstance(source, list | tuple) and all(np.ndim(bag) == 1 for bag in source):
            source = {"indices": np.concatenate(source), "lengths": list(map(len, source))}
        given = source if isinstance(source, Mapping) else {"indices": source}
        arrays = {str(key).lower(): np.asarray(value) for key, value in given.items()}
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"the trace: expected arrays of numbers ({error})") from None
    if not arrays or any(array.dtype.hasobject for array in arrays.values()):
        raise InputError(
            "the trace: expected a file, a generator's text, an array of bags, "
            "or a dict of arrays such as indices and offsets"
        )
    return Archive("the trace", "in memory", arrays)


def _from_sparse_rows(rows: SparseRows) -> Bags:
    """Gives one table. Indices count from 1 unless a 0 occurs; values other than 1 are weights."""
    rows.require_indices_below(limits.TABLE_ROWS, "rows a table")
    indices = rows.indices - int(rows.width is None and rows.indices.all())
    weights = None if (rows.values == 1).all() else rows.values.astype(np.float32)
    size = min(rows.width or int(indices.max(initial=0)) + 1, limits.TABLE_ROWS)
    return Bags(size, indices, rows.offsets, weights)


def _is_trace(archive: Archive) -> bool:
    names = {_SYNONYMS.get(name, name) for name in archive.arrays}
    records = any(array.dtype.names for array in archive.arrays.values())
    return bool(names & {"indices", "offsets", "lengths"}) and "indptr" not in names and not records


def _is_multi_hot(archive: Archive) -> bool:
    """MLPerf's layout has a matrix for each table, and each of its rows is a bag."""
    return not archive.arrays.keys() & {*LABEL_NAMES, "x_cat"} and all(
        array.ndim == 2 and array.dtype.kind in "iu" for array in archive.arrays.values()
    )


def _from_multi_hot(archive: Archive) -> tuple[Bags, ...]:
    if len(archive.arrays) > limits.TABLES or len(set(map(len, archive.arrays.values()))) > 1:
        raise archive.expected(f"at most {limits.TABLES:,} matrices with a row for each sample")
    parts = (
        Archive(f"{archive.name}, {shown(key)}", "", {"indices": array, "keys": np.array([key])})
        for key, array in archive.arrays.items()
    )
    return tuple(_from_arrays(part)[0] for part in parts)


def _from_arrays(archive: Archive) -> tuple[Bags, ...]:
    archive = _with_usual_names(archive)
    indices = archive.whole_numbers("indices")
    tables = _stated_tables(archive, indices)
    offsets = _offsets(archive, indices, tables)
    if (bags := (len(offsets) - 1) // tables) * tables != len(offsets) - 1 or not bags:
        raise InputError(
            f"{archive.name}: expected the same number of bags, 1 or more, for each of "
            f"{tables} tables, but found {len(offsets) - 1:,} in all"
        )
    weights = None
    if "weights" in archive.arrays:
        if archive.arrays["weights"].shape != indices.shape:
            raise archive.expected("a weight for each index")
        weights = archive.finite_numbers("weights").astype(np.float32).reshape(-1)
    whole = Bags(0, indices.reshape(-1), offsets, weights)
    parts = [whole.between(table * bags, (table + 1) * bags) for table in range(tables)]
    sizes = _table_rows(archive, parts)
    return tuple(
        replace(part, rows=rows, name=name or None, dim=dim or None)
        for part, rows, name, dim in zip(
            parts, sizes, _table_names(archive, tables), _table_dims(archive, tables), strict=True
        )
    )


def _batch(archive: Archive) -> int | None:
    if "batch" not in archive.arrays:
        return None
    if (batch := archive.whole_numbers("batch")).size != 1 or batch.item() < 1:
        raise archive.expected("batch to be one number, of 1 or more")
    return int(batch.item())


def _table_names(archive: Archive, tables: int) -> list[str]:
    keys = archive.arrays.get("keys", np.array(""))
    names = [
        key.decode(errors="replace") if isinstance(key, bytes) else str(key)
        for key in keys.reshape(-1).tolist()
    ]
    return names if len(names) == tables else [""] * tables


def _table_dims(archive: Archive, tables: int) -> list[int]:
    """The values in a row of each table. A 0 means that the trace does not say."""
    dims = archive.whole_numbers("dims").reshape(-1) if "dims" in archive.arrays else 0
    return [int(dim) for dim in np.broadcast_to(dims, tables)]


def _with_usual_names(archive: Archive) -> Archive:
    """An array of another name is refused: it may be `weights` misspelt, or a layout unknown."""
    arrays = {_SYNONYMS.get(name, name): array for name, array in archive.arrays.items()}
    for name in arrays:
        if name not in _ARRAYS:
            raise InputError(f"{archive.name}: {unknown('array', name, _ARRAYS)}")
    if "indices" not in arrays or len(arrays) < len(archive.arrays):
        raise archive.expected("one array of indices, with offsets or lengths")
    return Archive(archive.name, archive.form, arrays)


def _stated_tables(archive: Archive, indices: NDArray[np.int64]) -> int:
    arrays, counts = archive.arrays, {}
    if "tables" in arrays:
        if arrays["tables"].size != 1:
            raise archive.expected("tables to be one number")
        counts["tables"] = int(archive.whole_numbers("tables").item())
    for name in ("keys", "rows", "dims"):
        if name in arrays and arrays[name].ndim:
            counts[name] = arrays[name].size
    if "lengths" in arrays and arrays["lengths"].ndim == 2:
        counts["lengths"] = len(arrays["lengths"])
    if indices.ndim == 3:
        counts["indices"] = len(indices)
    if len(set(counts.values())) > 1:
        found = ", ".join(f"{count:,} by {name}" for name, count in counts.items())
        raise InputError(f"{archive.name}: expected one number of tables, but found {found}")
    if not 1 <= (tables := max(counts.values(), default=1)) <= limits.TABLES:
        raise InputError(f"{archive.name}: {tables:,} tables; expected 1 to {limits.TABLES:,}")
    return tables


def _offsets(archive: Archive, indices: NDArray[np.int64], tables: int) -> NDArray[np.int64]:
    """Where each bag starts, and where the last one ends."""
    total, given = indices.size, archive.arrays.keys() & {"offsets", "lengths"}
    if not given and indices.ndim in (2, 3) and total:
        return np.arange(0, total + 1, indices.shape[-1])
    if not given or indices.ndim != 1:
        raise archive.expected("a list of indices with offsets or lengths, or a row of them a bag")
    if "lengths" not in given:
        offsets = archive.offsets("offsets", total)
        # PyTorch leaves the end out, and TorchRec does not. A last bag may be empty in both.
        ended = offsets[-1] == total and (tables == 1 or len(offsets) % tables != 0)
        return offsets if ended else np.append(offsets, total)
    lengths = archive.whole_numbers("lengths")
    archive.require("lengths", lengths <= total, f"at most {total:,}, the number of indices")
    offsets = np.append(0, lengths.cumsum())
    if offsets[-1] != total:
        raise InputError(
            f"{archive.name}: expected lengths to add up to {total:,}, the number of indices, "
            f"but they give {offsets[-1]:,}"
        )
    if "offsets" in given:
        stated = archive.offsets("offsets", total)
        if not (np.array_equal(stated, offsets) or np.array_equal(stated, offsets[:-1])):
            raise InputError(f"{archive.name}: offsets and lengths disagree; keep one of them")
    return offsets


def _table_rows(archive: Archive, tables: list[Bags]) -> list[int]:
    most = np.full(len(tables), limits.TABLE_ROWS)
    if stated := "rows" in archive.arrays:
        rows = archive.whole_numbers("rows").reshape(-1)
        archive.require("rows", (rows >= 1) & (rows <= most[0]), f"1 to {most[0]:,}")
        most[:] = rows
    first = 0
    for number, (table, limit) in enumerate(zip(tables, most, strict=True)):
        if (over := table.indices >= limit).any():
            place = int(over.argmax())
            bound = f"the rows of table {number}" if stated else "the limit on a table's rows"
            raise InputError(
                f"{archive.name}: indices[{first + place}] is {table.indices[place]}; "
                f"expected less than {limit:,}, {bound}"
            )
        first += len(table.indices)
    return most.tolist() if stated else [int(each.indices.max(initial=0)) + 1 for each in tables]
