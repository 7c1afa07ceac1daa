"""The rows of one table in the units' memory: loading them, and the host's own access to them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.blocks.pool.api import PoolUnits, UnitTable
from nearmem.host_driver.pooling.layout import Layout, Shape
from nearmem.models.tables import Ints, RowSlots, RowSource, SparseTable, distinct

_LOAD_BYTES = 1 << 19  # at a time: few enough to stay in the processor's cache


@runtime_checkable
class Backable(Protocol):
    """Units that can draw a table's first values from their source, and need no loading."""

    def back(self, table: UnitTable, source: RowSource) -> None: ...


class Piece:
    """What one unit holds of a table. Until an update changes it, a row is loaded just before
    each use. That gives the results and times of loading all beforehand, at the cost of the rows
    touched, and a table that is only read needs no record of which they were."""

    def __init__(self, units: PoolUnits, table: UnitTable, source: RowSource) -> None:
        self.table, self.units, self._source = table, units, source
        self._changed: RowSlots | None = RowSlots()
        if isinstance(units, Backable):
            units.back(table, source)
            self._changed = None

    def load(self, rows: Ints, *, to_change: bool = False) -> None:
        if self._changed is None:
            return
        if to_change:
            rows = self._changed.add(rows)
        else:
            rows = distinct(rows[self._changed.find(rows) < 0] if len(self._changed) else rows)
        step = max(_LOAD_BYTES // self.table.stride_bytes, 1)
        for first in range(0, len(rows), step):
            some = rows[first : first + step]
            self.units.load_rows(self.table, some, self._source[some])

    def read(self, rows: Ints) -> NDArray[Any]:
        self.load(rows)
        return self.units.read_rows(self.table, rows)

    def write(self, rows: Ints, values: NDArray[Any]) -> None:
        if self._changed is not None:
            self._changed.add(rows)
        self.units.write_rows(self.table, rows, values)


class StoredTable:
    """A table in its pieces. Indexing it reads or writes whole rows, values and then state, in no
    simulated time. No job that is under way may change those rows."""

    def __init__(self, units: PoolUnits | None, layout: Layout, source: RowSource) -> None:
        self.layout, self.pieces = layout, list[Piece]()
        self.is_trained = False
        """Until this is set, rows come straight from the source, in any format."""
        self._source, self._on_host = source, None if layout.units else SparseTable(source)
        places = zip(layout.units, layout.pieces(), layout.parts(), layout.columns(), strict=True)
        for unit, shape, part, (first, end) in places:
            held = source
            if layout.column_parts > 1 and shape.state_size:
                held = _Columns(source, _with_state(layout.shape, first, end))
            elif layout.column_parts > 1:
                held = source.columns(first, end)
            if layout.row_parts > 1:
                held = _EveryNth(held, part, layout.row_parts, layout.shape.rows - 1)
            assert units
            table = units.allocate(
                unit, shape.rows, shape.dim, shape.encoding, state_size=shape.state_size
            )
            self.pieces.append(Piece(units, table, held))

    def __getitem__(self, rows: Ints) -> NDArray[Any]:
        if not self.is_trained:
            return self._source[rows]
        if self._on_host is not None:
            return self._on_host[rows]
        shape = self.layout.shape
        stored = np.empty((len(rows), shape.dim + shape.state_size), np.float32)
        for piece, local, place in self._spread(rows):
            stored[place] = piece.read(local)
        return stored

    def __setitem__(self, rows: Ints, stored: NDArray[Any]) -> None:
        self.is_trained = True
        if self._on_host is not None:
            self._on_host[rows] = stored
        for piece, local, place in self._spread(rows):
            piece.write(local, np.ascontiguousarray(stored[place]))

    def flush_caches(self, rows: Ints) -> None:
        """Has the effect on time that writing these rows has, for a run that keeps no values."""
        for piece, local, _ in self._spread(rows):
            piece.write(local[:0], np.zeros((0, piece.table.columns), piece.table.dtype))

    def _spread(self, rows: Ints) -> Iterator[tuple[Piece, Ints, tuple[Any, ...]]]:
        """Each piece that holds any of `rows`, their numbers there, and their place in a matrix."""
        layout = self.layout
        local, parts = np.divmod(rows, layout.row_parts)
        for piece, part, columns in zip(self.pieces, layout.parts(), layout.columns(), strict=True):
            if len(own := np.flatnonzero(parts == part)):
                is_whole = layout.column_parts == 1
                place = (own,) if is_whole else np.ix_(own, _with_state(layout.shape, *columns))
                yield piece, local[own], place


def _with_state(shape: Shape, first: int, end: int) -> Ints:
    """These columns of a stored row, and those of their state, which is so many floats a value."""
    starts = np.arange(0, shape.dim + shape.state_size, shape.dim)
    return np.add.outer(starts, np.arange(first, end)).ravel()


@dataclass(frozen=True)
class _Columns:
    """Some columns of a table, which need not be neighbours."""

    source: RowSource
    kept: Ints

    def __getitem__(self, indices: Ints) -> NDArray[Any]:
        return self.source[indices].take(self.kept, axis=1)

    def columns(self, first: int, end: int) -> RowSource:
        return replace(self, kept=self.kept[first:end])


@dataclass(frozen=True)
class _EveryNth:
    """The rows of one part of a table that is split by row."""

    source: RowSource
    part: int
    parts: int
    last_row: int
    """All parts are equally long, so some end in a spare row, which repeats this one."""

    def __getitem__(self, indices: Ints) -> NDArray[Any]:
        return self.source[np.minimum(indices * self.parts + self.part, self.last_row)]

    def columns(self, first: int, end: int) -> RowSource:
        return replace(self, source=self.source.columns(first, end))
