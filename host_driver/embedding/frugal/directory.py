"""Row numbers for keys, so that a table costs only the rows that a run reads."""

import numpy as np

from nearmem.host_driver.embedding.arrays import grown, scrambled
from nearmem.models.learners.base import Ints

_EMPTY = -1


class Directory:
    """Numbers keys in order of first sight: a hash table that probes for a whole array at once."""

    def __init__(self) -> None:
        self._keys = np.arange(0)
        self._count = 0
        self._rebuild(bits=12)

    def __len__(self) -> int:
        return self._count

    @property
    def keys(self) -> Ints:
        """The key of each row."""
        return self._keys[: self._count]

    def rows(self, keys: Ints) -> Ints:
        """`keys` must all differ. New ones get the next numbers, in the order given."""
        needed = self._count + len(keys)
        if 2 * needed > len(self._cell_keys):
            self._rebuild((2 * needed).bit_length())
        cells = self._cells(keys)
        rows = self._cell_rows[cells].astype(np.int64)
        new = np.flatnonzero(rows == _EMPTY)
        first, self._count = self._count, self._count + len(new)
        self._cell_rows[cells[new]] = rows[new] = np.arange(first, self._count)
        self._keys = grown(self._keys, self._count)
        self._keys[first : self._count] = keys[new]
        return rows

    def _rebuild(self, bits: int) -> None:
        self._shift = np.uint64(64 - bits)
        self._cell_keys = np.full(1 << bits, _EMPTY)
        self._cell_rows = np.full(1 << bits, _EMPTY, np.int32)
        self._cell_rows[self._cells(self.keys)] = np.arange(self._count)

    def _cells(self, keys: Ints) -> Ints:
        """Finds or claims each key's cell. Of several keys that claim one cell, the last wins."""
        cells = (scrambled(keys) >> self._shift).view(np.int64)
        seeking, at, stride = np.arange(len(keys)), cells, 0
        while len(seeking):
            empty = np.flatnonzero(self._cell_keys[at] == _EMPTY)
            self._cell_keys[at[empty]] = keys[empty]
            missed = np.flatnonzero(self._cell_keys[at] != keys)
            stride += 1  # triangular steps reach every cell, and form no clusters
            seeking, keys = seeking[missed], keys[missed]
            cells[seeking] = at = (at[missed] + stride) & (len(self._cell_keys) - 1)
        return cells
