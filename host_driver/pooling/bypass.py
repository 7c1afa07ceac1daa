"""Which rows stay out of the units' caches."""

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.pooling.layout import Layout
from nearmem.models.machine import Machine
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.tables import Ints


def cached_rows(machine: Machine, layout: Layout) -> int:
    """How many of a table's rows its units' caches can hold together."""
    row_bytes = max(piece.row_bursts for piece in layout.pieces()) * BURST_BYTES
    return 1024 * machine.pool.cache_kib // row_bytes * layout.row_parts


class Bypass:
    """As in RecNMP (Ke et al., ISCA 2020), a row may enter a cache only if its batch uses it often
    enough. Here that is at least twice, and more often than the first row that would not fit."""

    def __init__(self, machine: Machine, layout: Layout, indices: Ints) -> None:
        rows, uses = np.unique(indices, return_counts=True)
        room = cached_rows(machine, layout)
        too_few = max(np.sort(uses)[-room - 1], 1) if len(rows) > room else 1
        self._hot, self._parts = rows[uses > too_few], layout.row_parts

    def of(self, part: int, indices: Ints) -> NDArray[np.bool_]:
        """For each index into this part of the table, whether it bypasses the cache."""
        return np.isin(indices * self._parts + part, self._hot, invert=True)
