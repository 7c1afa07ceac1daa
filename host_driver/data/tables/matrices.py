"""NumPy's arrays as the columns of a table."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nearmem.host_driver.data import limits
from nearmem.host_driver.data.arrays import Archive
from nearmem.host_driver.data.spelling import LABEL_NAMES, shown
from nearmem.host_driver.data.tables.cells import Column
from nearmem.host_driver.data.tables.frame import DataFrame
from nearmem.models.errors import InputError

_DLRM_MATRICES = {"x_int", "x_cat"}  # as DLRM's own scripts save a click log
_MATRICES = {"x", "data", "features", "array", *_DLRM_MATRICES}


def table_of(archive: Archive) -> DataFrame:
    """Takes a matrix with or without labels, a record array, or an array for each column."""
    arrays, form = dict(archive.arrays), archive.form
    if len(arrays) == 1 and (names := (only := next(iter(arrays.values()))).dtype.names):
        arrays = {name: only[name] for name in names}
    label = next((key for key in arrays if key in LABEL_NAMES), None)
    if label and arrays[label].shape[1:] == (1,):
        arrays[label] = arrays[label][:, 0]
    bags = [key for key, array in arrays.items() if _is_bags(key, array)]
    matrices = [key for key, array in arrays.items() if array.ndim > 1 and key not in bags]
    if label and (len(matrices) == 1 or set(matrices) == _DLRM_MATRICES):
        if unused := [shown(key) for key in arrays if key not in (*matrices, *bags, label)]:
            form += f", leaving out {', '.join(unused)}"
        arrays = {key: arrays[key] for key in (*matrices, *bags, label)}
    lengths = {array.shape[:1] for array in arrays.values()}
    if len(lengths) != 1 or lengths & {(), (0,)} or (len(arrays) == 1 and not matrices + bags):
        raise archive.expected("a matrix, or X and y, or an array a column, all of one length")
    if (width := sum(array[0:1].size for array in arrays.values())) > limits.COLUMNS:
        raise InputError(f"{archive.name}: {width:,} columns, over the limit of {limits.COLUMNS:,}")
    header, columns = [], []
    for key, array in arrays.items():
        if key in bags:
            header.append(key)
            ids = _column(archive.name, array.reshape(-1))
            columns.append(pa.FixedSizeListArray.from_arrays(ids, array.shape[1]))
            continue
        for number, column in enumerate(array.reshape(len(array), -1).T, 1):
            header.append(f"{key}{number}" if array.ndim > 1 else key)
            columns.append(_column(archive.name, column))
    return DataFrame(archive.name, form, tuple(header) if len(arrays) > 1 else None, columns)


def _is_bags(key: str, array: NDArray[Any]) -> bool:
    """A matrix of whole numbers with a name of its own, such as `history`, has a list a row."""
    is_matrix = array.ndim == 2 and array.shape[1] > 1
    return is_matrix and array.dtype.kind in "iu" and key not in _MATRICES


def _column(name: str, values: NDArray[Any]) -> Column:
    kind = values.dtype.kind
    if kind not in "biufSU":
        raise InputError(f"{name}: expected numbers or text, but found {values.dtype}")
    try:
        plain = {"f": np.float64, "S": np.str_}.get(kind, values.dtype.newbyteorder("="))
        return pa.array(np.ascontiguousarray(values, plain))
    except (ValueError, pa.ArrowException):
        raise InputError(f"{name}: expected Unicode text in its {values.dtype} values") from None
