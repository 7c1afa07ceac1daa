"""Batches from look-up traces, stored or generated."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from nearmem.models.learners.bags import join
from nearmem.models.learners.base import Batch, Floats, Ints


class Bags(Protocol):
    rows: int
    indices: Ints
    offsets: Ints
    weights: Floats | None
    name: str | None
    dim: int | None


class Trace(Protocol):
    tables: Sequence[Bags]


@runtime_checkable
class TraceGenerator(Protocol):
    rows: Sequence[int]

    def batch(self, step: int, bags: int) -> Trace: ...


class Samples:
    """A trace, from which any samples can be taken as a Batch: table 0's bags, then table 1's."""

    def __init__(self, trace: Trace) -> None:
        tables = trace.tables
        self.rows = [table.rows for table in tables]
        self.names, self.dims = [table.name for table in tables], [table.dim for table in tables]
        self.count = len(tables[0].offsets) - 1
        first_keys = np.cumsum([0, *self.rows[:-1]])
        self._all = join(
            [
                Batch(table.indices + first, table.offsets, table.weights)
                for table, first in zip(tables, first_keys, strict=True)
            ]
        )

    def take(self, samples: Ints) -> Batch:
        return self._all.take(np.add.outer(np.arange(len(self.rows)) * self.count, samples).ravel())
