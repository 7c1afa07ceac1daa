"""What a core has to itself: its own cache, its TLB, and the page tables that stay cached."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from nearmem.host_driver.pooling.layout import Shape
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.machine.host import HostConfig
from nearmem.models.tables import Ints
from nearmem.sims.system.events import Event
from nearmem.sims.system.memory.addresses import Spans
from nearmem.sims.system.memory.controllers import Cache

AHEAD = 16
"""Good code prefetches so many rows ahead, as PyTorch's FBGEMM does."""
_LINE_BITS = 48
PAGE_BYTES = 4096
WALK_BYTES = 8 * PAGE_BYTES  # a cache line holds eight entries of a page table


def held_share(missed: Any) -> Any:
    """The share of rows that hit within AHEAD rows of a miss, if such a share misses at random."""
    return 1 - (1 - missed) ** AHEAD - missed


class Core:
    """One core stands for all of them, since each gets a fair share of the rows. Its caches begin
    full of rows from all over the tables, as earlier work would have left them.

    If the tables are trained, each update takes its row out of the other cores' caches. A thread
    then finds in its own cache only what it has read itself in the same batch.
    """

    def __init__(
        self,
        host: HostConfig,
        shapes: Sequence[Shape],
        spans: Sequence[tuple[Spans, Spans]],
        *,
        is_trained: bool,
    ) -> None:
        self._host, self._shapes, self._spans = host, shapes, spans
        self._is_contended, self._turn = is_trained and host.threads > 1, 0

    def reach(
        self, rows: int, addresses: Ints, sizes: Ints, hits: int, misses: int
    ) -> dict[Event, float]:
        """The events of an access to so many rows, whose spans have these addresses and sizes, and
        of whose lines so many hit and missed the last-level cache."""
        lines = hits + misses
        keys = {event: addresses // size for event, (_, size) in self._caches.items()}
        if self._is_contended and Event.CORE_HIT_BYTE in keys:
            keys[Event.CORE_HIT_BYTE] += self._turns(len(addresses)) << _LINE_BITS
        flags = {event: own.misses(keys[event]) for event, (own, _) in self._caches.items()}
        missed, beyond, exposed, core_held = misses / lines, 1.0, 1.0, 0.0  # shares of the rows
        if (left := flags.pop(Event.CORE_HIT_BYTE, None)) is not None:
            # Rows miss the last level only where they miss this one, so small tables hold up none.
            places = np.arange(len(left))
            is_exposed = places - np.maximum.accumulate(np.where(left, places, -AHEAD)) < AHEAD
            beyond = max(sizes[left].sum() / sizes.sum(), missed)
            exposed, core_held = max(is_exposed.mean(), missed), is_exposed.mean() - left.mean()
        held = exposed and exposed * held_share(missed / exposed)
        return {event: float(own.sum()) for event, own in flags.items()} | {
            Event.CORE_HIT_BYTE: BURST_BYTES
            * (core_hits := min(round(lines * (1 - beyond)), hits)),
            Event.HIT_BYTE: BURST_BYTES * (hits - core_hits),
            Event.MISSED_BYTE: BURST_BYTES * misses,
            Event.REACHED_ROW: rows,
            Event.MISSED_ROW: rows * missed,
            Event.HELD_ROW: rows * held,
            Event.HELD_BYTE: BURST_BYTES * lines * held,
            Event.CORE_HELD_ROW: rows * core_held,
        }

    def _turns(self, count: int) -> Ints:
        """For each of so many spans, a number that only one thread's share of them has."""
        first, threads = self._turn, self._host.threads
        self._turn = (first + threads) % 2 ** (62 - _LINE_BITS)
        return first + np.arange(count) * threads // count

    @cached_property
    def _caches(self) -> dict[Event, tuple[Cache, int]]:
        """Those that cost anything on this machine, each with the bytes that one key stands for.
        The core's own cache has one entry for a whole row, under the key of its first line."""
        host, entries = self._host, {}
        if host.core_gb_per_s:
            row_bytes = np.mean([max(shape.row_bytes, BURST_BYTES) for shape in self._shapes])
            entries[Event.CORE_HIT_BYTE] = host.core_cache_kib * 2**10 / row_bytes, BURST_BYTES
        if host.tlb_miss_ns:
            entries[Event.TLB_MISS] = host.tlb_mib * 2**20 / PAGE_BYTES, PAGE_BYTES
        if host.walk_miss_ns:
            entries[Event.WALK_MISS] = host.walk_cache_mib * 2**20 / WALK_BYTES, WALK_BYTES
        caches = {}
        for event, (count, key_bytes) in entries.items():
            caches[event] = (cache := Cache(round(count))), key_bytes
            cache.misses(self._spread(2 * count) // key_bytes)
        return caches

    def _spread(self, count: float) -> Ints:
        """The addresses of about so many rows, evenly spaced over all tables, in random order."""
        total_bytes, addresses = sum(shape.packed_bytes for shape in self._shapes), []
        for shape, (values, _) in zip(self._shapes, self._spans, strict=True):
            own = min(int(count * shape.packed_bytes / total_bytes) + 2, shape.rows)
            addresses.append(values.of(np.linspace(0, shape.rows - 1, own, dtype=np.int64))[0])
        return np.random.default_rng(0).permutation(np.concatenate(addresses))
