"""Shards as the bytes that the tasklets read. kernel/dense.h and sparse.h give the formats."""

from typing import Any

import numpy as np

from nearmem.host_driver.linear.formats import Array
from nearmem.host_driver.linear.layout import Layout
from nearmem.host_driver.linear.shards import Shards
from nearmem.host_driver.linear.work import column_keys, deal_columns, held_in_rows


def encode(shards: Shards, layout: Layout, stream_bytes: Array) -> Array:
    """A row of bytes for each DPU, in which tasklet t's stream has `stream_bytes[t]`."""
    dpus = shards.labels.shape[1]
    images = np.zeros((dpus, stream_bytes.sum()), np.uint8)
    starts = np.cumsum(stream_bytes) - stream_bytes
    for dpu, image in enumerate(images):
        streams_of = _sparse_streams if shards.is_sparse else _dense_streams
        streams = streams_of(shards.rows_of(dpu), shards.labels[:, dpu], layout)
        for start, stream in zip(starts, streams, strict=True):
            image[start : start + len(stream)] = stream
    return images


def _dense_streams(rows: Array, labels: Array, layout: Layout) -> list[Array]:
    batches, size = labels.shape
    x = np.pad(rows, [(0, 0), (0, layout.padded_width - layout.width)]).reshape(batches, size, -1)
    heads = labels.astype("<i8")[..., None].view("<i2")
    streams, tiled = [], size - size % 4
    for sample, part, own in zip(
        layout.first_samples, layout.row_ranges, layout.column_ranges, strict=True
    ):
        mine = slice(sample, None, layout.kernel.tasklets)
        by_row = np.concatenate([heads[:, mine], x[:, mine, slice(*part)]], axis=2)
        fours = x[:, :, slice(*own)].reshape(batches, size, -1, 4).swapaxes(1, 2)
        by_column = fours.copy()
        tiles = fours[:, :, :tiled].reshape(*fours.shape[:2], tiled // 4, 4, 4)
        by_column[:, :, :tiled] = tiles.swapaxes(3, 4).reshape(*fours.shape[:2], tiled, 4)
        halves = [half.reshape(batches, -1) for half in (by_row, by_column)]
        streams.append(np.hstack(halves, dtype="<i2").reshape(-1).view(np.uint8))
    return streams


def _sparse_streams(rows: Any, labels: Array, layout: Layout) -> list[Array]:
    batches, size = labels.shape
    kernel, tasklets = layout.kernel, layout.kernel.tasklets
    keys = column_keys(rows, layout)
    columns, order = deal_columns(keys, layout), np.argsort(keys, kind="stable")
    parts, places = [], rows.indices
    if kernel.gathers:
        places = columns.places_of(keys, layout)
        gathered = np.flatnonzero(columns.place >= 0)
        gathered = gathered[np.argsort(columns.place[gathered], kind="stable")]
        turns = columns.place[gathered] % tasklets * batches + columns.batch[gathered]
        parts.append(_counts(turns, tasklets * batches, 2))
        parts.append(_records(turns, [(columns.feature[gathered], 4)], 0 * turns, []))
    parts.append(_sparse_rows(rows, labels, layout, places))

    turns = columns.tasklet * batches + columns.batch
    samples = (np.arange(rows.shape[0]) % size).repeat(np.diff(rows.indptr))
    head = [(columns.feature, kernel.index_bytes), (columns.nonzeros, 2)]
    entry = [(2 * samples[order], 2), (rows.data[order], kernel.value_bytes)]
    parts.append(_counts(turns, tasklets * batches, kernel.index_bytes))
    parts.append(_records(turns, head, columns.nonzeros, entry))

    turn_of_byte, data = map(np.concatenate, zip(*parts, strict=True))
    ends = np.cumsum(np.bincount(turn_of_byte // batches))
    return np.split(data[np.argsort(turn_of_byte, kind="stable")], ends[:-1])


def _sparse_rows(rows: Any, labels: Array, layout: Layout, places: Array) -> tuple[Array, Array]:
    kernel, is_held, row = layout.kernel, places >= 0, np.arange(rows.shape[0])
    held = held_in_rows(rows, places)
    head = [(2 * held + labels.reshape(-1), 2)]
    entry = [(places[is_held], 2), (rows.data[is_held], kernel.value_bytes)]
    row_of_byte, data = _records(row, head, held, entry)
    if kernel.gathers:
        others = np.diff(rows.indptr) - held
        entry = [(rows.indices[~is_held], 4), (rows.data[~is_held], kernel.value_bytes)]
        both = zip((row_of_byte, data), _records(row, [(others, 4)], others, entry), strict=True)
        row_of_byte, data = map(np.concatenate, both)
        order = np.argsort(row_of_byte, kind="stable")
        row_of_byte, data = row_of_byte[order], data[order]
    batch, sample = np.divmod(row, layout.batch)
    turns = sample % kernel.tasklets * len(labels) + batch
    return turns.astype(np.int32)[row_of_byte], data


def _counts(turns: Array, all_turns: int, size_bytes: int) -> tuple[Array, Array]:
    """Tells each turn how many of `turns` are its own."""
    counts = np.bincount(turns, minlength=all_turns)
    return _records(np.arange(all_turns), [(counts, size_bytes)], 0 * counts, [])


def _records(
    turns: Array, head: list[tuple[Array, int]], lengths: Array, entry: list[tuple[Array, int]]
) -> tuple[Array, Array]:
    """Records of a head and `lengths` entries, whose fields are values and their sizes in bytes.

    Gives each byte's turn (tasklet × batches + batch), and the bytes.
    """
    head_bytes, entry_bytes = (sum(size for _, size in fields) for fields in (head, entry))
    spans = np.column_stack([np.full_like(lengths, head_bytes), lengths * entry_bytes])
    is_head = np.tile([True, False], len(spans)).repeat(spans.reshape(-1))
    data = np.empty(len(is_head), np.uint8)
    for where, fields in ((is_head, head), (~is_head, entry)):
        if fields:
            parts = [each.astype("<i4")[:, None].view(np.uint8)[:, :size] for each, size in fields]
            data[where] = np.hstack(parts).reshape(-1)
    return turns.astype(np.int32).repeat(spans.sum(axis=1)), data
