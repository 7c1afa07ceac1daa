"""The numbers of a pooling run: what they should be, and their digest."""

import hashlib
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.data.types import Trace
from nearmem.host_driver.pooling.demand import Demand
from nearmem.models.reference.comparison import Arrays
from nearmem.models.reference.pool.table import ReferenceTable
from nearmem.models.tables import Ints, SparseTable, distinct
from nearmem.sims.experiments.pool.settings import PoolJob

Floats = NDArray[np.float32]
KEPT_BYTES = 1 << 30
"""Pooled rows beyond this size go into the digest, but are not kept."""


def gradient(pooled: Floats) -> Floats:
    """The gradient of each pooled value's Huber loss against 0. A trace has no labels; this makes
    each update depend on the look-up before it, as in real training, and cannot diverge."""
    return np.clip(pooled, -1, 1)


class Reference:
    """The whole job without any hardware, for tables in so many parts by row."""

    def __init__(
        self,
        trace: Trace,
        job: PoolJob,
        seed: int,
        row_parts: Sequence[int],
        demands: Sequence[Demand],
    ) -> None:
        self._job, self._steps = job, 0
        self._tables = [
            ReferenceTable(SparseTable(source), parts, job.rule, demands[0].in_unit)
            for source, parts in zip(job.sources(trace, seed), row_parts, strict=True)
        ]

    def step(self, batch: Trace, on_host: Sequence[NDArray[np.bool_] | None] = ()) -> Floats:
        """Looks a batch up and, when training, applies its gradients. The tables' results are
        side by side. `on_host` marks the indices of each table that the host adds up itself."""
        job, results = self._job, []
        self._steps += 1
        for table, bags, own in zip_longest(self._tables, batch.tables, on_host):
            pooled = table.look_up(bags.indices, bags.offsets, job.mode, bags.weights, own)
            if job.train:
                step = gradient(pooled), job.rate, job.mode, bags.weights, self._steps
                table.update(bags.indices, bags.offsets, *step)
            results.append(pooled)
        return np.hstack(results)

    def read(self, table: int, rows: Ints) -> NDArray[Any]:
        return self._tables[table].rows[rows]


def trained_rows(
    trace: Trace, demands: Sequence[Demand], read: Callable[[int, Ints], NDArray[Any]]
) -> Arrays:
    """For each table, the rows that training changed, their values, and their state if any."""
    arrays: dict[str, NDArray[Any]] = {}
    for table, (bags, demand) in enumerate(zip(trace.tables, demands, strict=True)):
        rows = distinct(bags.indices)
        values, state = map(np.ascontiguousarray, np.hsplit(read(table, rows), [demand.shape.dim]))
        arrays |= {f"table_{table}_rows": rows, f"table_{table}_values": values}
        if demand.shape.state_size:
            arrays[f"table_{table}_state"] = state
    return arrays


class Outputs:
    """Gathers `pooled` a batch at a time. It is bags × tables × columns, or, if the tables differ
    in width, bags × all their columns side by side."""

    def __init__(self, trace: Trace, demands: Sequence[Demand]) -> None:
        dims = [demand.shape.dim for demand in demands]
        shape = (len(trace), len(dims), dims[0]) if len(set(dims)) == 1 else (len(trace), sum(dims))
        self._kept = np.empty(shape, "<f4") if 4 * np.prod(shape) <= KEPT_BYTES else None
        self._bags = 0
        self._hash = hashlib.sha256()

    def add(self, pooled: Floats) -> None:
        self._hash.update(np.ascontiguousarray(pooled, "<f4").data)
        if self._kept is not None:
            self._kept[self._bags :][: len(pooled)] = pooled.reshape(-1, *self._kept.shape[1:])
        self._bags += len(pooled)

    def finish(self, trained: Arrays) -> tuple[str, Arrays]:
        """The digest of the pooled rows and then `trained`, and the arrays to save."""
        for name in sorted(trained):
            self._hash.update(trained[name].astype(trained[name].dtype.newbyteorder("<")).data)
        pooled = {} if self._kept is None else {"pooled": self._kept}
        return self._hash.hexdigest(), {**pooled, **trained}
