"""Which reads hit a pooling unit's cache. This is exact, because the cache has no timing in it."""

import math

import numpy as np
from numpy.typing import NDArray

Bursts = NDArray[np.int64]
Mask = NDArray[np.bool_]
_EMPTY = -1


class CacheTags:
    """What each line of a direct-mapped cache holds, and whether it is pinned there.

    A row is given by the address of its first burst. While all rows start and end at multiples of
    some number of bursts, so many neighbouring lines behave alike, and are followed as one block.
    """

    def __init__(self, lines: int) -> None:
        self._block_bursts = lines
        self._blocks, self._is_pinned = np.full(1, _EMPTY, np.int64), np.zeros(1, np.bool_)

    def flush(self) -> None:
        self._blocks[:] = _EMPTY

    def write_back(self) -> Bursts:
        """Unpins all lines, and gives the bursts of those that were pinned."""
        pinned = self._blocks[self._is_pinned] * self._block_bursts
        self._is_pinned[:] = False
        return (pinned[:, None] + np.arange(self._block_bursts)).ravel()

    def read(self, rows: Bursts, size: int, fills: Mask) -> tuple[Bursts, int]:
        """The bursts of each row that hit, in the order given, and how many in all take their line.
        A miss does if its row `fills`, unless the line is pinned."""
        if not len(rows):
            return rows, 0
        blocks, lines, fills = self._spread(rows, size, fills)
        order = np.argsort(lines.astype(np.uint16), kind="stable")
        lines, blocks = lines[order], blocks[order]
        fills = fills[order] & ~self._is_pinned[lines]
        # After each read, its line holds the block of the last read that filled it, if any has.
        filler = np.maximum.accumulate(fills * np.arange(len(lines)))
        is_filled = fills[filler] & (lines[filler] == lines)
        after = np.where(is_filled, blocks[filler], held := self._blocks[lines])
        is_first = np.append(True, lines[1:] != lines[:-1])
        is_hit = blocks == np.where(is_first, held, np.append(_EMPTY, after[:-1]))
        is_last = np.append(is_first[1:], True)
        self._blocks[lines[is_last]] = after[is_last]
        hits = np.empty(len(lines), np.bool_)
        hits[order] = is_hit
        return self._by_row(hits, size), self._block_bursts * int(np.count_nonzero(fills & ~is_hit))

    def rewrite(self, rows: Bursts, size: int, are_hot: Mask) -> tuple[Bursts, Bursts, int]:
        """For each of an update's distinct rows, the bursts that hit and those that are deferred.
        Also gives how many in all are stored. The first hot row pins a line that is not pinned yet,
        and the line's later rows then miss."""
        blocks, lines, are_hot = self._spread(rows, size, are_hot)
        is_pinned, places = self._is_pinned[lines], np.arange(len(blocks))
        wanting, first = places[are_hot & ~is_pinned], np.full(len(self._blocks), len(blocks))
        np.minimum.at(first, lines[wanting], wanting)
        hits = (self._blocks[lines] == blocks) & (places <= first[lines])
        takes = places == first[lines]
        self._blocks[lines[takes]], self._is_pinned[lines[takes]] = blocks[takes], True
        stored = self._block_bursts * int(np.count_nonzero(hits | takes))
        return self._by_row(hits, size), self._by_row(takes | hits & is_pinned, size), stored

    def _spread(self, rows: Bursts, size: int, marks: Mask) -> tuple[Bursts, Bursts, Mask]:
        """The rows' blocks, with the line and the mark of each."""
        bursts = math.gcd(self._block_bursts, size, int(np.bitwise_or.reduce(rows)))
        if (parts := self._block_bursts // bursts) > 1:
            finer = np.maximum(self._blocks[:, None] * parts + np.arange(parts), _EMPTY)
            self._blocks, self._is_pinned = finer.ravel(), self._is_pinned.repeat(parts)
            self._block_bursts = bursts
        blocks = ((rows // bursts)[:, None] + np.arange(size // bursts)).ravel()
        return blocks, blocks & len(self._blocks) - 1, marks.repeat(size // bursts)

    def _by_row(self, marks: Mask, size: int) -> Bursts:
        counts = marks.reshape(-1, size // self._block_bursts).sum(axis=1)
        return np.asarray(counts * self._block_bursts)
