"""A memory of tables in NumPy."""

from bisect import bisect_right
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.blocks.dma.api import Rows


class Memory:
    """Each table has a buffer of its own, which grows to hold the last row that is touched."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._buffers: list[NDArray[np.uint8]] = []

    def add(self, table: Rows) -> None:
        """Tables come in the order of their addresses."""
        self._starts.append(table.address)
        self._buffers.append(np.zeros(0, np.uint8))

    def read(self, rows: Rows) -> NDArray[np.uint8]:
        view = self._view(rows)
        chosen = view.copy() if rows.index is None else view[rows.index]
        return chosen.view(np.uint8).reshape(rows.count, rows.row_bytes)

    def write(self, rows: Rows, values: NDArray[np.uint8]) -> None:
        view = self._view(rows)
        view[slice(None) if rows.index is None else rows.index] = values.view(view.dtype)[:, 0]

    def _view(self, rows: Rows) -> NDArray[Any]:
        """An item for each row from `rows.address` on, up to the last of `rows`."""
        count = rows.count if rows.index is None else int(rows.index.max()) + 1
        table = bisect_right(self._starts, rows.address) - 1
        buffer, offset = self._buffers[table], rows.address - self._starts[table]
        end = offset + (count - 1) * rows.pitch_bytes + rows.row_bytes
        if end > len(buffer):
            self._buffers[table] = grown = np.zeros(max(end, 4 * len(buffer)), np.uint8)
            grown[: len(buffer)], buffer = buffer, grown
        return np.ndarray(count, f"V{rows.row_bytes}", buffer, offset, (rows.pitch_bytes,))
