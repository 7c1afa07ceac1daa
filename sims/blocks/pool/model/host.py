"""The host's memory at a fraction of the cost: a sample of its addresses, and of its cache."""

import numpy as np
from numpy.typing import NDArray

from nearmem.models.machine import Machine, load_machine
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.tables import GOLDEN
from nearmem.sims.blocks.pool.native.host import HostMemory

_SAMPLED_BURSTS = 4096  # of a batch: enough that filling the queues is a small part of it
_SAMPLED_ROWS = 2048  # of a batch: enough that chance moves their number by about 2%
_SAMPLED_CACHE_MB = 0.25
_BLOCK_ROWS = 8  # neighbours are sampled together, since they may share a cache line
_MOST_THINNING = 64


class SampledHostMemory:
    """Follows one block of rows in n through a cache n times smaller, and counts each miss n
    times (as in Waldspurger et al., FAST 2015). A usual access fetches up to `batch_rows` and
    `batch_bytes` from the DRAM. Hits are left out of those, or a sample could have too few misses.

    A sample's share of the hits depends on whether it holds the hottest rows, so the time to read
    the cache is left to the caller.
    """

    def __init__(self, machine: Machine, ranks: int, batch_rows: float, batch_bytes: float) -> None:
        host, channels = machine.host, machine.dram.channels
        bursts = batch_bytes / BURST_BYTES
        limits = [_MOST_THINNING, bursts / _SAMPLED_BURSTS / channels]
        limits += [batch_rows / _SAMPLED_ROWS / channels]
        limits += [host.cache_mb / _SAMPLED_CACHE_MB] if host.cache_mb else []
        self._thinning = max(int(min(limits)), 1)
        smaller = {"host.cache_mb": host.cache_mb / self._thinning}
        self._memory = HostMemory(load_machine(machine, smaller), ranks)
        self._has_cache, self._bursts = host.cache_mb > 0, 0

    def access(
        self,
        addresses: NDArray[np.uint64],
        sizes: NDArray[np.uint64],
        *,
        write: bool = False,
        ahead_ps: int = 0,
    ) -> int:
        burst = np.uint64(BURST_BYTES)
        # Without a cache the hottest rows matter as much as any, so the sample is by position.
        blocks = addresses // (np.uint64(_BLOCK_ROWS) * np.maximum(sizes, burst))
        keys = blocks if self._has_cache else np.arange(len(addresses), dtype=np.uint64)
        chosen = keys * GOLDEN <= np.uint64((2**64 - 1) // self._thinning)
        self._bursts += int(((addresses % burst + sizes + burst - np.uint64(1)) // burst).sum())
        sample, ahead_ps = (addresses[chosen], sizes[chosen]), ahead_ps // self._thinning
        return self._thinning * self._memory.access(*sample, write=write, ahead_ps=ahead_ps)

    def flush(self) -> int:
        return self._thinning * self._memory.flush()

    def counters(self) -> dict[str, int]:
        counts = {key: self._thinning * count for key, count in self._memory.counters().items()}
        return counts | {"cache_hits": max(self._bursts - counts["cache_misses"], 0)}
