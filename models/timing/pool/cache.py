"""Which reads hit a pooling unit's cache. This is exact, because the cache has no timing in it."""

import numpy as np
from numpy.typing import NDArray

_EMPTY = -1


class CacheTags:
    """The burst that each line of a direct-mapped cache holds."""

    def __init__(self, lines: int) -> None:
        self._bursts = np.full(lines, _EMPTY, np.int64)

    def flush(self) -> None:
        self._bursts[:] = _EMPTY

    def drop(self, bursts: NDArray[np.int64]) -> None:
        lines = bursts % len(self._bursts)
        self._bursts[lines[self._bursts[lines] == bursts]] = _EMPTY

    def read(self, bursts: NDArray[np.int64], fills: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Whether each read hits, in the order given. A miss takes its line only if it `fills`."""
        if not len(bursts):
            return np.zeros(0, np.bool_)
        lines = bursts % len(self._bursts)
        order = np.argsort(lines.astype(np.uint16), kind="stable")
        lines, bursts, fills = lines[order], bursts[order], fills[order]
        # After each read, its line holds the burst of the last read that filled it, if any has.
        filler = np.maximum.accumulate(np.where(fills, np.arange(len(lines)), 0))
        is_filled = fills[filler] & (lines[filler] == lines)
        after = np.where(is_filled, bursts[filler], self._bursts[lines])
        is_first = np.append(True, lines[1:] != lines[:-1])
        hits = np.empty(len(lines), np.bool_)
        hits[order] = bursts == np.where(is_first, self._bursts[lines], np.roll(after, 1))
        is_last = np.roll(is_first, -1)
        self._bursts[lines[is_last]] = after[is_last]
        return hits
