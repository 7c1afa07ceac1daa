"""A modelled unit's cache, which sees each job's reads in the order that the RTL issues them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearmem.hdl.pool.interface import chunks, ways
from nearmem.host_driver.blocks.pool import packets
from nearmem.host_driver.blocks.pool.api import Lookup, Update
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.timing.pool.cache import CacheTags
from nearmem.models.timing.pool.costs import CacheUse


def look_up(tags: CacheTags, job: Lookup) -> CacheUse:
    table, hints = job.table, job.hints
    places = packets.interleave(job.lengths[job.lengths > 0], ways(table.dim)).places
    rows, fills = np.empty(len(places), np.int64), np.ones(len(places), np.bool_)
    rows[places] = job.indices
    if hints is not None:
        fills[places] = ~hints
    count = table.value_bytes // BURST_BYTES
    bursts = _bursts(table.address + rows * table.stride_bytes, count)
    hits = tags.read(bursts.ravel(), fills.repeat(count)).reshape(bursts.shape)
    return _use(hits, fills[:, None], missed_indices=job.indices[~hits[places].all(axis=1)])


def update(tags: CacheTags, job: Update, gradient_address: int) -> CacheUse:
    """The gradients leave the cache as they are written, and the rows as they are read."""
    table, count = job.table, chunks(job.table.dim)
    tags.drop(_bursts(np.array([gradient_address]), job.gradient_bytes // BURST_BYTES).ravel())
    indices, _, schedule = packets.update_entries(job)
    entries, is_row = np.empty(len(indices), np.int64), np.empty(len(indices), np.bool_)
    entries[schedule.places], is_row[schedule.places] = indices, schedule.closes
    rows = table.address + entries * table.stride_bytes
    bursts = _bursts(np.where(is_row, rows, gradient_address + entries * table.pooled_bytes), count)
    hits = tags.read(bursts.ravel(), ~is_row.repeat(count)).reshape(bursts.shape)
    tags.drop(bursts[is_row].ravel())
    return _use(hits, ~is_row[:, None], row_hits=int(hits[is_row].sum()))


def _bursts(addresses: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    """The `count` bursts from each address on."""
    return addresses[:, None] // BURST_BYTES + np.arange(count)


def _use(hits: NDArray[np.bool_], fills: NDArray[np.bool_], **more: Any) -> CacheUse:
    return CacheUse(int(hits.sum()), int((fills & ~hits).sum()), **more)
