"""Parquet files, whose stated size is checked before they are unpacked."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from nearmem.host_driver.data import limits
from nearmem.host_driver.data.source import Source
from nearmem.host_driver.data.spelling import shown
from nearmem.host_driver.data.tables import cells
from nearmem.host_driver.data.tables.cells import Column
from nearmem.host_driver.data.tables.frame import DataFrame
from nearmem.host_driver.data.tables.lists import is_list
from nearmem.models.errors import InputError


def read_parquet(source: Source) -> DataFrame:
    try:
        rows = _read(source)
        columns = [
            (title, _plain(column))
            for title, column in zip(rows.column_names, rows.columns, strict=True)
            if not title.startswith("__index_level_")  # a data frame's row numbers
        ]
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        reason = shown(str(error).partition("\n")[0])
        raise InputError(
            f"{source.name}: this Parquet file is cut off or damaged ({reason})"
        ) from None
    header = tuple(title for title, _ in columns)
    form = ", ".join(["Parquet", *source.remarks])
    if any(title.startswith("__index_level_") for title in rows.column_names):
        form += ", leaving out the data frame's index"
    return DataFrame(source.name, form, header, [column for _, column in columns])


def _read(source: Source) -> Any:
    file = parquet.ParquetFile(pa.BufferReader(source.content))
    # Each group's own sizes, since a column's metadata can abort the process when damaged.
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    size = sum(each.total_byte_size + 8 * each.num_rows * each.num_columns for each in groups)
    limits.require_size(source.name, size, len(source.content))
    # Texts stay in their dictionaries until their full size is known.
    texts = [field.name for field in file.schema_arrow if str(field.type).endswith("string")]
    file = parquet.ParquetFile(pa.BufferReader(source.content), read_dictionary=texts)
    batches, size = [], 0
    for batch in file.iter_batches(use_threads=False):
        batch.validate(full=True)
        size += sum(map(_full_bytes, batch.columns))
        limits.require_size(source.name, size, len(source.content))
        batches.append(batch)
    return pa.Table.from_batches(batches, file.schema_arrow)


def _full_bytes(column: Column) -> int:
    if pa.types.is_dictionary(column.type) and "string" in str(column.type.value_type):
        return int(pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0)
    return int(column.nbytes)


def _plain(column: Column) -> Column:
    """A column of numbers, text or lists. A list that always has one item is that item."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_nested(column.type):
        if not is_list(column) or (np.asarray(pc.list_value_length(column)) != 1).any():
            return column
        column = pc.list_flatten(column)
    if pa.types.is_floating(column.type):
        return column.cast(pa.float64())
    return column if cells.is_typed(column) else column.cast(pa.large_string())
