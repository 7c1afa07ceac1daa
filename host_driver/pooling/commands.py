"""Fitting an update to what a unit keeps on its chip."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nearmem.host_driver.blocks.pool.api import Update
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.machine.pool import PoolConfig

_LEAST_BAGS = 64  # with fewer in the buffer, the pauses between commands would cost too much
_MOST_SHARED = 0.5
_DEFERRED_SHARE = 0.5  # of the cache, for one job
_TURNOVERS = 8


def within_buffer(job: Update, config: PoolConfig) -> Iterator[Update]:
    """Jobs with distinct rows that together do this one's work, and whose gradients mostly fit the
    unit's buffer. The bags are cut into runs that fit, and each job has the rows that only its run
    uses. A last job has the rows that several runs share, with the gradients that those need."""
    room = config.gradient_bursts * BURST_BYTES // job.table.pooled_bytes
    runs = -(-job.gradient_bytes // job.table.pooled_bytes // max(room, 1))
    if runs < 2 or room < _LEAST_BAGS:
        yield job
        return
    filled = np.cumsum(job.lengths > 0)
    run = ((filled - 1) * runs // filled[-1]).repeat(job.lengths)
    rows = np.searchsorted(job.rows, job.indices)
    last = np.zeros(len(job.rows), np.int64)
    last[rows] = run
    is_shared = np.zeros(len(job.rows), np.bool_)
    is_shared[rows[run != last[rows]]] = True
    run[is_shared[rows]] = runs
    if np.mean(run == runs) > _MOST_SHARED:
        yield job
        return
    for number in np.unique(run):
        own = np.flatnonzero(run == number)
        weights = None if job.weights is None else job.weights[own]
        offsets = np.searchsorted(own, job.offsets)
        yield replace(job, indices=job.indices[own], offsets=offsets, weights=weights)


class Deferrals:
    """Lets the units keep hot rows in their caches. A row that has gone cold would hold its line
    for ever, so a unit writes all back once it has deferred several times what its cache holds."""

    def __init__(self, config: PoolConfig) -> None:
        self._cache_bytes = config.cache_lines * BURST_BYTES
        self._deferred_bytes = Counter[int]()

    def allow(self, job: Update) -> Update:
        """The job, with as many deferred rows as its unit should take."""
        unit, row_bytes = job.table.unit, job.table.stride_bytes
        if self._deferred_bytes[unit] > _TURNOVERS * self._cache_bytes:
            self._deferred_bytes[unit] = 0
            return job
        job = replace(job, deferred_rows=int(_DEFERRED_SHARE * self._cache_bytes / row_bytes))
        if job.hints is not None:
            self._deferred_bytes[unit] += row_bytes * int(np.count_nonzero(~job.hints))
        return job
