"""Jobs and rows as the bytes that a pooling unit takes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearmem.hdl.pool.interface import (
    BYPASS,
    CHUNK_VALUES,
    COMMAND,
    INT8_HEADER_BYTES,
    Operation,
    RowFormat,
    chunks,
    ways,
)
from nearmem.host_driver.blocks.pool.api import Lookup, UnitTable, Update
from nearmem.host_driver.blocks.pool.schedules import (
    Banks,
    Integers,
    Schedule,
    by_bank,
    interleave,
    uses_in_order,
)
from nearmem.models.errors import InputError
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.tables import INT8_TAIL_BYTES

Bytes = NDArray[np.uint8]

_UPDATES = {"sgd": Operation.UPDATE, "rowwise-adagrad": Operation.ADAGRAD}


def lookup_packet(job: Lookup, tag: int, *, flush: bool = False) -> tuple[Bytes, Integers]:
    """The command, and the bag to which each row of its result belongs."""
    bags = np.flatnonzero(job.lengths)
    schedule = interleave(job.lengths[bags], ways(job.table.dim))
    indices, hints = job.indices.astype(np.uint32), job.hints
    if hints is not None:
        indices[hints] |= BYPASS
    fields = {"entries": len(indices), "flush": flush, "hinted": hints is not None, "deferring": 1}
    header = _header(job, Operation[job.mode.upper()], tag, **fields)
    packet = _packet(header, _entries(schedule, indices, job.weights))
    return packet, bags[schedule.closing_order]


def update_packet(
    job: Update, tag: int, gradient_address: int, banks: Banks, *, flush: bool = False
) -> Bytes:
    bags = np.flatnonzero(job.lengths)
    gradients = np.zeros((len(bags), chunks(job.table.dim) * CHUNK_VALUES), "<f4")
    gradients[:, : job.table.dim] = job.gradients[bags]

    indices, weights, schedule = _update_entries(job, banks)
    header = _header(
        job,
        _UPDATES[job.optimizer],
        tag,
        flush=flush,
        hinted=job.hints is not None,
        deferring=job.hints is not None,
        window=banks.window(job.table),
        dim=job.table.dim,
        entries=len(indices),
        gradient_address=gradient_address // BURST_BYTES,
        gradient_size=gradients.nbytes // BURST_BYTES,
        step=int((-np.float32(job.learning_rate)).view(np.uint32)),
    )
    return _packet(header, gradients, _entries(schedule, indices, weights))


def _update_entries(
    job: Update, banks: Banks
) -> tuple[Integers, NDArray[np.float32] | None, Schedule]:
    """Turns the bags inside out: each distinct row lists the gradients that it is to get, and then
    itself. Returns the indices, their weights and their order."""
    rows, (order, schedule) = job.rows, by_bank(job, banks)
    by_row, gradients, ends = uses_in_order(job, order)
    if job.hints is not None:
        rows = rows.astype(np.int64) | job.hints * BYPASS
    indices = np.insert(gradients, ends, rows[order])
    weights = None if job.weights is None else np.insert(job.weights[by_row], ends, 0)
    return indices, weights, schedule


def echo_packet(token: int) -> Bytes:
    return _burst(COMMAND.encode(operation=Operation.ECHO, step=token))


def stored_rows(table: UnitTable, values: NDArray[Any]) -> Bytes:
    """Rows as they lie in a unit's memory, padded to whole bursts."""
    if values.dtype != table.dtype or values.shape[1:] != (table.columns,):
        raise InputError(
            f"rows of {values.dtype}{list(values.shape[1:])} for a table of "
            f"{table.dtype}[{table.columns}]"
        )
    if table.row_format is not RowFormat.INT8 and values[:1].nbytes == table.stride_bytes:
        return np.ascontiguousarray(values).view(np.uint8)
    stored = np.zeros((len(values), table.stride_bytes), np.uint8)
    if table.row_format is RowFormat.INT8:
        stored[:, :INT8_TAIL_BYTES] = values[:, table.dim :]
        stored[:, INT8_HEADER_BYTES:][:, : table.dim] = values[:, : table.dim]
    else:
        stored.view(table.dtype)[:, _stored_columns(table)] = values
    return stored


def loaded_rows(table: UnitTable, stored: Bytes) -> NDArray[Any]:
    """The inverse of `stored_rows`."""
    if table.row_format is RowFormat.INT8:
        values = stored[:, INT8_HEADER_BYTES:][:, : table.dim]
        return np.hstack([values, stored[:, :INT8_TAIL_BYTES]])
    return np.ascontiguousarray(stored.view(table.dtype)[:, _stored_columns(table)])


def _stored_columns(table: UnitTable) -> slice | Integers:
    """Where the values and the state of a row of floats lie among its padding."""
    if not table.state_size or not table.dim % CHUNK_VALUES:
        return slice(table.columns)
    first_state = chunks(table.dim) * CHUNK_VALUES
    return np.append(np.arange(table.dim), first_state + np.arange(table.state_size))


def _header(job: Lookup | Update, operation: Operation, tag: int, **fields: int) -> Bytes:
    table = job.table
    word = COMMAND.encode(
        operation=operation,
        format=table.row_format,
        weighted=job.weights is not None,
        chunks=chunks(table.dim),
        state_bursts=chunks(table.state_size),
        tag=tag,
        table_address=table.address // BURST_BYTES,
        table_size=table.rows * table.stride_bytes // BURST_BYTES,
        **fields,
    )
    return _burst(word)


def _burst(word: int) -> Bytes:
    return np.frombuffer(word.to_bytes(BURST_BYTES, "little"), np.uint8)


def _entries(
    schedule: Schedule, indices: Integers, weights: NDArray[np.float32] | None
) -> NDArray[np.uint32]:
    words = np.empty((len(indices), 1 if weights is None else 2), "<u4")
    words[schedule.places, 0] = indices.astype(np.uint32) | schedule.flags
    if weights is not None:
        words[schedule.places, 1] = weights.astype("<f4").view("<u4")
    return words


def _packet(*parts: NDArray[Any]) -> Bytes:
    flat = [part.reshape(-1).view(np.uint8) for part in parts]
    return np.concatenate([*flat, np.zeros(-len(flat[-1]) % BURST_BYTES, np.uint8)])
