"""The arguments of `embedding_bag`, checked and read as PyTorch reads them.

PyTorch is never imported here: whoever passes a tensor has done so already.
"""

import sys
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.data.types import Bags
from nearmem.host_driver.pooling.layout import only
from nearmem.models.arguments import number, refused, whole
from nearmem.models.errors import InputError
from nearmem.models.tables import INT8_TAIL_BYTES, ROW_FORMATS, Ints, distinct

_NORM_GUARD = 1e-7  # PyTorch's, against a division by zero


def table(weight: Any) -> tuple[NDArray[Any], int, str]:
    """Gives the matrix, which shares `weight`'s memory, the width of its rows and their format."""
    matrix = _floats("weight", weight)
    formats = {dtype: name for name, dtype in ROW_FORMATS.items()}
    if matrix.ndim != 2 or not len(matrix):
        raise InputError(f"weight has shape {matrix.shape}: expected a matrix of rows")
    if matrix.dtype not in formats:
        raise InputError(
            f"weight is {matrix.dtype}: expected float32, float16, or uint8 rows that each end "
            "with a float32 scale and bias"
        )
    row_format = formats[matrix.dtype]
    if row_format == "int8" and matrix.shape[1] <= INT8_TAIL_BYTES:
        raise InputError(
            f"weight has uint8 rows of {matrix.shape[1]} B: expected the values, and then "
            f"{INT8_TAIL_BYTES} B of float32 scale and bias"
        )
    return matrix, matrix.shape[1] - INT8_TAIL_BYTES * (row_format == "int8"), row_format


def bags(input: Any, offsets: Any, weights: Any, include_last_offset: bool, rows: int) -> Bags:
    """The look-ups into a table of `rows` rows. Indices that are in no bag are left out."""
    if _is_tensor(input) and input.is_nested:
        if offsets is not None or not hasattr(input, "offsets"):
            raise InputError("a nested input must be jagged, and takes no offsets")
        input, offsets, include_last_offset = input.values(), input.offsets(), True
        weights = weights.values() if getattr(weights, "is_nested", False) else weights
    indices = _integers("input", input)
    if indices.ndim == 2:
        if offsets is not None:
            raise InputError("input has 2 dimensions, a row a bag, so offsets must be None")
        edges = np.arange(len(indices) + 1) * indices.shape[1]
    elif indices.ndim != 1:
        raise InputError(f"input has shape {indices.shape}: expected 1 or 2 dimensions")
    elif offsets is None:
        raise InputError("input has 1 dimension, so offsets must say where each bag starts")
    else:
        edges = _edges(_integers("offsets", offsets), len(indices), include_last_offset)
    if weights is not None:
        weights = _sample_weights(weights, indices.shape)[: edges[-1]]
    indices = indices.reshape(-1)[: edges[-1]]
    if len(bad := indices[(indices < 0) | (indices >= rows)]):
        raise InputError(f"index {bad[0]} is out of range: weight has {rows:,} rows")
    return Bags(rows, indices, edges, weights)


def without_padding(every: Bags, padding_idx: int) -> Bags:
    rows = every.rows
    padding = whole("padding_idx", padding_idx, -rows, rows - 1) % rows
    return only(every, np.flatnonzero(every.indices != padding))


def torch_fuses(weight: Any, weights: Any, padding_idx: int | None) -> bool:
    """Whether PyTorch takes its fast path, the one that rounds weight × row + sum only once."""
    is_strided = _is_tensor(weight) and weight.stride(1) != 1
    if _is_tensor(weights) and not weights.is_nested:
        is_strided |= weights.reshape(-1).stride(0) != 1
    return weights is None or (padding_idx is None and not is_strided)


def every_index(input: Any, rows: int) -> Ints:
    """All of `input`, including what lies past the last offset, which `max_norm` applies to."""
    flat = input.values() if _is_tensor(input) and input.is_nested else input
    return bags(_integers("input", flat).reshape(-1), [0], None, False, rows).indices


def renormalise(
    weight: Any, matrix: NDArray[Any], indices: Ints, max_norm: float, norm_type: float
) -> None:
    """Scales down, in place, each row used whose norm exceeds `max_norm`. This is host work."""
    max_norm = _number_or_infinity("max_norm", max_norm)
    norm_type = _number_or_infinity("norm_type", norm_type)
    if max_norm < 0:
        raise refused("max_norm", max_norm, "a number of at least 0")
    if matrix.dtype == np.uint8 or not matrix.flags.writeable or _repeats_memory(matrix):
        raise InputError("max_norm changes weight in place, so it needs writable rows of floats")
    used = distinct(indices)
    if _is_tensor(weight):  # the last bit of its norms depends on the processor's vector width
        torch = sys.modules["torch"]
        torch.embedding_renorm_(weight.detach(), torch.from_numpy(used), max_norm, norm_type)
        return
    with np.errstate(all="ignore"):
        norms = np.linalg.norm(matrix[used].astype(np.float64), norm_type, axis=1)
        norms = norms.astype(matrix.dtype).astype(np.float64)
        large = norms > max_norm
        matrix[used[large]] *= (max_norm / (norms[large, None] + _NORM_GUARD)).astype(np.float32)


def _number_or_infinity(name: str, value: object) -> float:
    if isinstance(value, Real) and value in (np.inf, -np.inf):
        return float(value)
    return number(name, value)


def _repeats_memory(matrix: NDArray[Any]) -> bool:
    """An expanded tensor claims to be writable, though its rows or columns are all one."""
    return any(
        side > 1 and not step for side, step in zip(matrix.shape, matrix.strides, strict=True)
    )


def _edges(offsets: NDArray[np.int64], count: int, include_last_offset: bool) -> NDArray[np.int64]:
    """Where each bag starts, and where the last one ends.

    With `include_last_offset`, it ends at the last offset, as PyTorch's documentation says. Some of
    PyTorch's own kernels run on to the end of the input instead.
    """
    if offsets.ndim != 1:
        raise InputError(f"offsets has shape {offsets.shape}: expected 1 dimension")
    if include_last_offset and not len(offsets):
        raise InputError("offsets is empty, but include_last_offset needs at least one")
    if len(offsets) and offsets[0]:
        raise InputError(f"offsets[0] is {offsets[0]}: expected 0")
    if len(falls := np.flatnonzero(offsets[1:] < offsets[:-1]) + 1):
        raise InputError(f"offsets[{falls[0]}] is {offsets[falls[0]]}, less than the one before it")
    if len(offsets) and offsets[-1] > count:
        raise InputError(f"offsets[-1] is {offsets[-1]}, but input has {count} indices")
    return offsets if include_last_offset else np.append(offsets, count if len(offsets) else 0)


def _sample_weights(given: Any, shape: tuple[int, ...]) -> NDArray[np.float32]:
    weights = _floats("per_sample_weights", given)
    if weights.shape != shape:
        raise InputError(f"per_sample_weights has shape {weights.shape}, but input has {shape}")
    if weights.dtype not in (np.float32, np.float16):
        raise InputError(f"per_sample_weights is {weights.dtype}: expected float32 or float16")
    return weights.astype(np.float32).reshape(-1)


def _integers(name: str, given: Any) -> NDArray[np.int64]:
    array = _array(name, given)
    if array.size and array.dtype.kind not in "iu":
        raise InputError(f"{name} is {array.dtype}: expected integers")
    return array.astype(np.int64) if array.size else np.zeros(array.shape, np.int64)


def _floats(name: str, given: Any) -> NDArray[Any]:
    """A list has no type of its own, and becomes float32."""
    return _array(name, given, np.float32 if isinstance(given, list | tuple) else None)


def _array(name: str, given: Any, dtype: type | None = None) -> NDArray[Any]:
    if _is_tensor(given) and given.device.type != "cpu":
        raise InputError(f"{name} is on {given.device}: expected a CPU tensor")
    try:
        with np.errstate(over="ignore"):
            return np.asarray(given.detach().numpy() if _is_tensor(given) else given, dtype)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise InputError(f"{name} cannot be read as an array: {error}") from None


def _is_tensor(given: Any) -> bool:
    return (torch := sys.modules.get("torch")) is not None and isinstance(given, torch.Tensor)
