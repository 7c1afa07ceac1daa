"""Where the CPU finds the rows of placed tables."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearmem.host_driver.pooling.layout import Layout
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.tables import Ints
from nearmem.sims.system.memory.controllers import in_unit


class Spans(NamedTuple):
    """Row r has a span in each of some arrays. In array a it takes `sizes[a]` bytes, from
    `starts[r mod len(starts), a] + (r div parts) * strides[a]`."""

    starts: Ints
    strides: Ints
    sizes: Ints
    parts: int = 1

    def of(self, rows: Ints) -> tuple[Ints, Ints]:
        """The addresses and the sizes."""
        rows = rows.astype(np.int64, copy=False)
        starts = self.starts[rows % len(self.starts)] if len(self.starts) > 1 else self.starts
        local = rows // self.parts if self.parts > 1 else rows
        return (starts + local[:, None] * self.strides).ravel(), np.tile(self.sizes, len(rows))


def lay_out(layouts: Sequence[Layout], page_bytes: int) -> list[tuple[Spans, Spans]]:
    """For each table, the spans of a row's values, and those of its values and its state.

    A table on the units lies as they store it. One that the host keeps has its rows packed, from
    the start of a page, and as in FBGEMM, its state is an array of its own.
    """
    ends, tables = Counter[int | None](), []

    def allocate(unit: int | None, size_bytes: int) -> int:
        start, alignment = ends[unit], page_bytes if unit is None else 1
        ends[unit] += -(-size_bytes // alignment) * alignment
        return start if unit is None else in_unit(unit, start)

    for layout in layouts:
        if layout.units:
            pieces, runs = layout.pieces(), layout.column_parts
            places = zip(layout.units, pieces, strict=True)
            starts = np.reshape(
                [allocate(unit, own.stored_bytes) for unit, own in places], (-1, runs)
            )
            strides = np.array([own.stored_bursts * BURST_BYTES for own in pieces[:runs]])
            whole = Spans(starts, strides, strides, layout.row_parts)
            values = whole._replace(sizes=np.array([own.row_bytes for own in pieces[:runs]]))
        else:
            shape = layout.shape
            sizes = np.trim_zeros(np.array([shape.row_bytes, shape.state_bytes]))
            starts = np.array([[allocate(None, shape.rows * size) for size in sizes.tolist()]])
            whole, values = Spans(starts, sizes, sizes), Spans(starts[:, :1], sizes[:1], sizes[:1])
        tables.append((values, whole))
    return tables
