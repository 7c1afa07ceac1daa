"""The time that the host's CPU takes to reach rows, through its cache and the DRAM model."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from nearmem.host_driver.pooling.host import HostTime
from nearmem.host_driver.pooling.layout import Shape
from nearmem.models.machine import Machine, load_machine
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.tables import Ints, distinct
from nearmem.models.timing.pool.estimates import host_cache_ps
from nearmem.sims.blocks.pool.model.host import SampledHostMemory
from nearmem.sims.blocks.pool.native.host import HostMemory

_BYTES_A_CALL = 1 << 24  # the misses and the hits of so many bytes of rows can overlap


class HostTables:
    """Tables in the host's memory. The host keeps its memory queues full and its arithmetic is
    free, so an access takes as long as its misses or its reading of the cache, whichever is more.

    Tables lie one after another, each from the start of a page, with their rows packed. As in
    FBGEMM, an optimizer's state is an array of its own. Tables that are `padded` lie as the units
    store them instead. Given the `fetches` of each table in a usual batch, only a sample of the
    addresses is followed, which is how the model engine saves time.
    """

    def __init__(
        self,
        machine: Machine,
        ranks: int,
        shapes: Sequence[Shape],
        fetches: Sequence[float] | None = None,
        padded: Collection[int] = (),
    ) -> None:
        self._machine, self._shapes = machine, shapes
        self._counts = Counter[str]()
        self._values, self._states = self._lay_out(padded)
        timeless = load_machine(machine, {"host.cache_gb_per_s": 1e12})  # `_access` adds its time
        self._memory: HostMemory | SampledHostMemory
        if fetches is None:
            self._memory = HostMemory(timeless, ranks)
        else:
            batch_bytes = np.dot(fetches, [shape.row_bytes for shape in shapes])
            self._memory = SampledHostMemory(timeless, ranks, sum(fetches), batch_bytes)

    def look_up(self, rows: Mapping[int, Ints], ahead_ps: int = 0) -> HostTime:
        """The time to read these rows of each table, in order, and each as often as it occurs.

        If they were queued `ahead_ps` ago, channels that were idle have begun on them.
        """
        before = self._memory.counters()
        arrays = [(self._values[table], own) for table, own in rows.items()]
        time = self._access(arrays, False, ahead_ps)
        for key in ("cache_hits", "cache_misses"):
            self._counts[key] += self._memory.counters()[key] - before[key]
        return time

    def update(self, rows: Mapping[int, Ints]) -> HostTime:
        """The time to change each of these rows once, with its state. A changed row is written
        back when it leaves the cache, or by `flush`."""
        arrays = []
        for table, own in rows.items():
            arrays.append((self._values[table], changed := distinct(own)))
            if self._shapes[table].state_size:
                arrays.append((self._states[table], changed))
        return self._access(arrays, True)

    def flush(self) -> int:
        """Picoseconds to write all changed rows back."""
        time_ps = self._memory.flush()
        self._counts["memory_bound_ps"] += time_ps
        return time_ps

    def counters(self) -> Counter[str]:
        """The DRAM's `activates`, `read_bytes` and `written_bytes`; the `cache_bytes` that the
        threads went over; the `cache_hits` and `cache_misses` of look-ups, in 64 B lines; and
        `cache_bound_ps` and `memory_bound_ps`, the time by what set it."""
        totals = self._memory.counters()
        return self._counts + Counter(
            activates=totals["activates"],
            read_bytes=BURST_BYTES * totals["dram_reads"],
            written_bytes=BURST_BYTES * totals["dram_writes"],
        )

    def _lay_out(self, padded: Collection[int]) -> tuple[list["_Array"], list["_Array"]]:
        page_bytes, end = self._machine.dram.page_bytes, 0

        def allocate(rows: int, stride_bytes: int) -> int:
            nonlocal end
            start, end = end, end + -(-rows * stride_bytes // page_bytes) * page_bytes
            return start

        values, states = [], []
        for table, shape in enumerate(self._shapes):
            stride = shape.stored_bursts * BURST_BYTES if table in padded else shape.row_bytes
            values.append((start := allocate(shape.rows, stride), stride, shape.row_bytes))
            if table in padded:
                start += shape.row_bursts * BURST_BYTES
            else:
                start, stride = allocate(shape.rows, shape.state_bytes), shape.state_bytes
            states.append((start, stride, shape.state_bytes))
        return values, states

    def _access(
        self, arrays: Sequence[tuple["_Array", Ints]], write: bool, ahead_ps: int = 0
    ) -> HostTime:
        places = [start + stride * rows.astype(np.int64) for (start, stride, _), rows in arrays]
        addresses = np.concatenate([np.arange(0), *places]).view(np.uint64)
        sizes = np.repeat([size for (*_, size), _ in arrays], list(map(len, places))).astype("u8")
        calls = 1 + int(np.maximum(sizes, BURST_BYTES).sum()) // _BYTES_A_CALL
        calls = calls if isinstance(self._memory, HostMemory) else 1
        total_ps = memory_ps = 0
        for some, own in zip(*(np.array_split(a, calls) for a in (addresses, sizes)), strict=True):
            dram_ps = self._memory.access(some, own, write=write, ahead_ps=ahead_ps + total_ps)
            cache_ps = host_cache_ps(self._machine, size_bytes := int(own.sum()) * (1 + write))
            limit = "cache_bound_ps" if cache_ps > dram_ps else "memory_bound_ps"
            self._counts.update({"cache_bytes": size_bytes, limit: max(dram_ps, cache_ps)})
            total_ps, memory_ps = total_ps + max(dram_ps, cache_ps), memory_ps + dram_ps
        return HostTime(total_ps, memory_ps)


_Array = tuple[int, int, int]
"""An address, then the bytes from one row to the next, and those of a row."""
