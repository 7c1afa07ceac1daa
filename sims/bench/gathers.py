"""Times gathers and updates of a table's rows on this computer, on one thread and on several."""

import mmap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearmem.host_driver.data.generators import TraceGenerator
from nearmem.sims.bench.kernels import Array, Kernels, aligned, require

BAGS, BAG, DIM = 256, 80, 64
"""The batch and the width of every kernel in host.cpp but `gather`."""
WIDTHS = 16, 64, 256
"""Those that `gather` is compiled for."""
_LOOKUPS, _BATCH, _CHECKED_BAGS = 2**16, 2048, 16
_WARMING_BYTES = 2**28  # twice what the largest caches hold for one thread
_WARMING_CALLS = {16: 6, 64: 3, 256: 1}  # at each width
_PERIOD = 4093  # of the table's values; it is prime, so that rows differ at every width
_WINDOW_ROWS, _HOP_ROWS, _WINDOWS = 2**13, 4, 8


class Point(NamedTuple):
    """Bags of random rows, from a table of FP32 values."""

    table_bytes: int
    width: int
    bag: int = 32
    alpha: float = 0
    """The exponent of Zipf's law. At 0, all rows are equally likely."""

    @property
    def row_bytes(self) -> int:
        return 4 * self.width

    @property
    def rows(self) -> int:
        return self.table_bytes // self.row_bytes


def table_values(size_bytes: int) -> Array:
    """Small whole numbers, whose sums are exact. They lie in the pages that the system gives to a
    program such as PyTorch. NumPy would ask for huge pages, which make large tables quicker."""
    values = np.frombuffer(mmap.mmap(-1, size_bytes, mmap.MAP_PRIVATE), np.float32)
    whole = len(values) // _PERIOD * _PERIOD
    values[:whole].reshape(-1, _PERIOD)[:] = np.arange(_PERIOD, dtype=np.float32)
    values[whole:] = 1
    return values


class Gathers:
    """Every table is a part of one array. Each call draws new rows, so that it finds in the caches
    only what a long run would, and each result is compared with NumPy's."""

    def __init__(self, kernels: Kernels, size_bytes: int, threads: int) -> None:
        self._kernels, self._random = kernels, np.random.default_rng(0)
        self._values, self._skewed = table_values(size_bytes), dict[Point, Array]()
        self._sums = [aligned(_BATCH * max(WIDTHS), np.float32) for _ in range(threads)]
        self._place = 0.0

    def move(self) -> None:
        """Puts the tables elsewhere in the array. Some parts of it are slower than others, above
        all the pages that the system hands out first."""
        self._place = self._random.random()

    def warm(self, table_bytes: int, threads: int = 1) -> None:
        """Fills the caches with the rows of such a table."""
        point = Point(table_bytes, max(WIDTHS))
        for _ in range(0, min(4 * table_bytes, _WARMING_BYTES), _LOOKUPS * point.row_bytes):
            self.lookup_ns(point, threads)

    def lookup_ns(self, point: Point, threads: int = 1, length: int = 1) -> float:
        """The time of one call, divided by the look-ups of all its threads. It has no skew. A
        greater `length` makes the call as many times longer, which hides the start of a thread."""
        return self._gather_ns(
            point, self._random.integers(point.rows, size=(threads, length * _LOOKUPS))
        )

    def samples_ns(self, point: Point) -> list[float]:
        """Two times of a look-up on one thread. Earlier calls fetch the hot rows and the page
        tables. A skewed point keeps its keys for the next time, since they are slow to draw."""
        calls = _WARMING_CALLS[point.width] + 2
        if not point.alpha:
            return [self.lookup_ns(point) for _ in range(calls)][-2:]
        if point not in self._skewed:
            count = _LOOKUPS * calls
            (bags,) = TraceGenerator("zipf", point.alpha, point.rows, (1,), count).trace().tables
            self._skewed[point] = bags.indices.astype(np.int32).reshape(-1, 1, _LOOKUPS)
        return [self._gather_ns(point, own.astype(np.int64)) for own in self._skewed[point]][-2:]

    def read_gb_per_s(self, threads: int) -> float:
        """Each thread reads rows in order."""
        point = Point(self._values.nbytes, max(WIDTHS))
        return point.row_bytes / self._gather_ns(point, self._in_order(point, threads))

    def update_gb_per_s(self, threads: int) -> float:
        """Each thread reads rows in order, and writes them back. A byte counts once."""
        point, table = Point(self._values.nbytes, DIM), self._values.reshape(-1, DIM)
        keys, gradients = self._in_order(point, threads), np.ones((BAGS, DIM), np.float32)
        expected = table[keys[:, -1]] - 1
        calls = [(padded(own), len(own), table, gradients, 1) for own in keys]
        time_ns = self._time_ns("apply", calls)
        require("apply", table[keys[:, -1]], expected)
        return keys.size * point.row_bytes / time_ns

    def latency_ns(self) -> float:
        """Reads that wait for each other. They keep to 2 MiB at a time, which the TLB covers."""
        table, total = self._values.reshape(-1, DIM), np.zeros(1, np.int64)
        windows = self._random.choice(len(table) // _WINDOW_ROWS, _WINDOWS, replace=False)
        hops = self._random.permutation(np.arange(0, _WINDOW_ROWS, _HOP_ROWS))
        keys = np.add.outer(windows * _WINDOW_ROWS, hops).ravel()
        time_ns = self._time_ns("chase", [(padded(keys), len(keys), table, total, 0)])
        require("chase", total, [table[keys, 0].sum(dtype=np.int64)])
        return time_ns / len(keys)

    def _in_order(self, point: Point, threads: int) -> Array:
        """For each thread, consecutive rows that no other thread has."""
        share = point.rows // threads
        count = 1 << min(_LOOKUPS * max(WIDTHS) // point.width, share).bit_length() - 1
        first = self._random.integers(point.rows)
        return (first + np.add.outer(share * np.arange(threads), np.arange(count))) % point.rows

    def _gather_ns(self, point: Point, keys: Array) -> float:
        page = int(self._place * (self._values.nbytes - point.table_bytes)) // mmap.PAGESIZE
        table = self._values[page * mmap.PAGESIZE // 4 :].reshape(-1, point.width)
        bags = min(_BATCH, keys.shape[1] // point.bag)
        offsets = point.bag * np.arange(bags + 1)
        shape = np.array([point.rows, point.width, keys.shape[1] // offsets[-1]])
        pairs = list(zip(keys, self._sums, strict=False))
        calls = [(own, offsets, bags, table, shape, sums) for own, sums in pairs]
        time_ns = self._time_ns("gather", calls)
        for own, sums in pairs:
            expected = table[own.reshape(-1, point.bag)[-_CHECKED_BAGS:]].sum(axis=1)
            require("gather", sums.reshape(-1, point.width)[:bags][-_CHECKED_BAGS:], expected)
        return time_ns / keys.size

    def _time_ns(self, name: str, calls: Sequence[Sequence[Array | int]]) -> int:
        if len(calls) == 1:
            return self._kernels.best_ns(name, 1, *calls[0])
        return self._kernels.together_ns(name, calls)


def padded(keys: Array) -> Array:
    """Keys of 32 bits, with room after them into which a kernel's prefetches may look."""
    return np.pad(keys.astype(np.uint32), (0, BAG))
