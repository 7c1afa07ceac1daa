"""Which rows a run finds in a cache that has long served the same generator or trace.

This is Che's approximation of LRU (Che, Tung and Wang, IEEE JSAC, 2002): a line stays for a
fixed time after its last use, and that time is the one in which enough distinct lines are used to
fill the cache. Time is counted in samples. When the run begins, the time since a row's last use is
exponential, with the rate at which the generator draws that row. In a stored trace, the samples
that follow the run stand in for those before it.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.data.generators import TraceGenerator
from nearmem.host_driver.data.types import Bags, Trace
from nearmem.host_driver.data.zipf import permute, scatter
from nearmem.host_driver.pooling.layout import Shape
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.tables import Ints, distinct

_FOR_EVER = 2.0**60  # samples
_MOST_LOOKUPS = 1 << 23  # of a stored trace, that are searched for its rows
_SURELY = 30  # a row that is expected so often within a stay is never absent


def warm_rows(
    generator: TraceGenerator, batches: Iterable[Trace], shapes: Sequence[Shape], cache_mb: float
) -> dict[int, Ints]:
    """For each table, the rows that are still in the cache when `batches` first use their lines.

    Each table's rows lie packed, and its optimizer's state is an array of its own. Batches are
    taken only until the run has replaced all that the cache held.
    """
    # Ranks that lie within half a percent of each other are taken to be equally hot.
    edges = np.unique(np.geomspace(1, generator.table_rows + 1, 4096).round())
    counts, weights = np.diff(edges), ((edges[:-1] + edges[1:] - 1) / 2) ** -generator.alpha
    rates = np.array(generator.bag_sizes) / (counts @ weights)  # of each table's hottest row
    arrays = Counter(
        (rate, size)
        for rate, shape in zip(rates, shapes, strict=True)
        for size in (shape.row_bytes, shape.state_bytes)
    )

    def used_bytes(samples: float) -> float:
        total = 0.0
        for (rate, size), number in arrays.items():
            unused = counts @ np.exp(-rate * samples * weights) / generator.table_rows
            sharing = 1 + (BURST_BYTES - math.gcd(size, BURST_BYTES)) / max(size, 1)  # rows a line
            total += number * generator.table_rows * size * (1 - unused**sharing)
        return total

    stay = _FOR_EVER  # is found by bisecting its logarithm
    for turn in range(16):
        factor = 2 ** (40 / 2**turn)
        is_long = used_bytes(stay) > cache_mb * 2**20
        stay = stay / factor if is_long else min(stay * factor, _FOR_EVER)
    found: list[list[Ints]] = [[np.arange(0)] for _ in shapes]
    for batch in batches:
        for table, bags in enumerate(batch.tables):
            size, early = generator.bag_sizes[table], min(math.ceil(stay), len(batch))
            rows, places = _sharing_lines(bags.indices[: early * size], shapes[table])
            if rates[table] * weights[-1] * (stay - early) < _SURELY:
                keys = np.broadcast_to(generator.keys[table], rows.shape)
                ranks = scatter(rows, bags.rows, keys, back=True) if generator.alpha else rows
                chance = permute(ranks.astype(np.uint64), ~keys[:1], 52) / 2**52
                uses = rates[table] * (ranks + 1.0) ** -generator.alpha * (stay - places / size)
                rows = rows[np.log1p(-chance) > -uses]
            found[table].append(distinct(rows))
        if (stay := stay - len(batch)) <= 0:
            break
    return {table: distinct(np.concatenate(parts)) for table, parts in enumerate(found)}


def fit_the_cache(shapes: Sequence[Shape], cache_mb: float) -> bool:
    return sum(shape.packed_bytes for shape in shapes) <= cache_mb * 2**20


def stored_warm_rows(
    trace: Trace, samples: int, shapes: Sequence[Shape], cache_mb: float
) -> dict[int, Ints]:
    """The same for a run of a trace's first `samples`. Tables that fit the cache lie there whole.
    Of larger ones, nothing is known if that is all of the trace."""
    if fit_the_cache(shapes, cache_mb):
        return dict(enumerate(distinct(bags.indices) for bags in trace.between(0, samples).tables))
    if samples >= len(trace):
        return {}
    lookups = sum(len(bags.indices) for bags in trace.tables)
    end = samples + math.ceil(_MOST_LOOKUPS * len(trace) / max(lookups, 1))
    others = [_first_uses(bags.between(samples, end)) for bags in trace.tables]
    used_bytes = np.zeros(min(end, len(trace)) - samples)
    for (_, ages), shape in zip(others, shapes, strict=True):
        size = BURST_BYTES * shape.row_bursts + shape.state_bytes
        used_bytes += size * np.bincount(ages, minlength=len(used_bytes))
    cache_bytes = cache_mb * 2**20
    stay = float(np.searchsorted(used_bytes.cumsum(), cache_bytes))
    if used_bytes.sum() < cache_bytes:  # it goes on filling at the same rate
        stay = len(used_bytes) * cache_bytes / max(used_bytes.sum(), 1)
    found = {}
    for table, (bags, (earlier, ages)) in enumerate(zip(trace.tables, others, strict=True)):
        rows, places = _first_uses(bags.between(0, samples))
        rows, own, theirs = np.intersect1d(rows, earlier, assume_unique=True, return_indices=True)
        found[table] = rows[places[own] + ages[theirs] < stay]
    return found


def _first_uses(bags: Bags) -> tuple[Ints, Ints]:
    """The distinct rows, and for each the first bag that has it."""
    rows, places = np.unique(bags.indices, return_index=True)
    return rows, np.searchsorted(bags.offsets, places, side="right") - 1


def _sharing_lines(rows: Ints, shape: Shape) -> tuple[NDArray[np.int64], Ints]:
    """The rows that lie in the lines of `rows`, and the place in `rows` that each comes from."""
    if (row_bytes := shape.row_bytes) % BURST_BYTES == 0:
        return rows.astype(np.int64, copy=False), np.arange(len(rows))
    firsts = rows * row_bytes // BURST_BYTES * BURST_BYTES // row_bytes
    lasts = (((rows + 1) * row_bytes - 1) | (BURST_BYTES - 1)) // row_bytes
    counts = np.minimum(lasts + 1, shape.rows) - firsts
    places = np.arange(len(rows)).repeat(counts)
    return (firsts - counts.cumsum() + counts)[places] + np.arange(len(places)), places
