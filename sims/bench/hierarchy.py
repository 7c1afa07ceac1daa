"""The sizes and costs of a CPU's caches that best explain one thread's times for gathers."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.optimize import differential_evolution, nnls

from nearmem.models.machine.dram import BURST_BYTES
from nearmem.sims.bench.gathers import Point
from nearmem.sims.bench.kernels import Array
from nearmem.sims.system.memory.core import PAGE_BYTES, WALK_BYTES, held_share

_SIZES_MIB = 2 ** np.arange(-3, 10.1, 1 / 8)  # that a cache may have
_LEAST_NS = 1e-4  # for a byte, so that every rate is finite


class Hierarchy(NamedTuple):
    keys: dict[str, float]
    """Of the section `host`."""
    miss_ns: float
    """One thread's time for each line that comes from memory."""
    errors: Array
    """For each point, fitted time / measured time − 1."""


def fit_hierarchy(times_ns: Mapping[Point, float]) -> Hierarchy:
    """Takes the time of one look-up at each point.

    The sizes of four caches give the share of each point's rows that miss them. The time is then
    linear in the costs of sims/system/events.py. Least squares finds the costs, and a search the
    sizes.
    """
    table_bytes, widths, bags, _ = np.array(list(times_ns), float).T
    row_bytes, measured_ns = 4 * widths, np.array(list(times_ns.values()))
    of_rows, of_pages, of_walks = (
        np.transpose([_missed_shares(point, entry_bytes) for point in times_ns])
        for entry_bytes in (0, PAGE_BYTES, WALK_BYTES)
    )
    ones = np.ones(len(measured_ns))

    def solve(places: Array) -> tuple[dict[str, float], Array]:
        core, last, tlb, walk = places.astype(int)
        counts = {
            "lookup_ns": ones,
            "row_miss_ns": of_rows[last],
            "held_row_ns": held_share(of_rows[last]),
            "held_128b_ns": held_share(of_rows[last]) * row_bytes / 128,
            "core_held_row_ns": held_share(of_rows[core]),
            "bag_ns": 1 / bags,
            "sum_128b_ns": row_bytes / 128 / bags,
            "tlb_miss_ns": of_pages[tlb],
            "walk_miss_ns": of_walks[walk],
            "core": row_bytes,  # each of these three levels adds to the time of a byte
            "last": row_bytes * of_rows[core],
            "memory": row_bytes * of_rows[last],
        }
        matrix = np.array(list(counts.values())) / measured_ns
        costs = nnls(matrix.T, ones, maxiter=1000)[0]
        return dict(zip(counts, costs.tolist(), strict=True)), costs @ matrix - 1

    def loss(places: Array) -> float:
        core, last, tlb, walk = _SIZES_MIB[places.astype(int)]
        return float(
            np.sum(solve(places)[1] ** 2) + max(2 * core / last - 1, 2 * tlb / walk - 1, 0)
        )

    most = table_bytes.max() / 2**21
    bounds = _SIZES_MIB.searchsorted([(1 / 8, 4), (1, most), (1 / 4, 64), (16, most)])
    best = differential_evolution(loss, bounds, rng=0, tol=1e-3, integrality=True, polish=False).x
    (core_mib, last_mib, tlb_mib, walk_mib), (keys, errors) = (
        _SIZES_MIB[best.astype(int)],
        solve(best),
    )
    steps_ns = [keys.pop(level) for level in ("core", "last", "memory")]
    core_ns, last_ns, memory_ns = np.maximum(np.cumsum(steps_ns), _LEAST_NS)
    keys |= {"core_cache_kib": 1024 * core_mib, "core_gb_per_s": 1 / core_ns}
    keys |= {"cache_mb": last_mib, "thread_gb_per_s": 1 / last_ns}
    keys |= {"tlb_mib": tlb_mib, "walk_cache_mib": walk_mib}
    return Hierarchy(keys, BURST_BYTES * memory_ns, errors)


def _missed_shares(point: Point, entry_bytes: int) -> Array:
    """For each of the sizes, the share of look-ups that miss a cache whose entries cover so many
    bytes, or one row. This is Che's approximation, as in sims/system/memory/warm.py. Hot rows are
    scattered, so each entry has one of the hottest, and an even share of all the others."""

    def ranks(count: int) -> tuple[Array, Array]:
        edges = np.unique(np.geomspace(1, count + 1, 128).round())
        return np.diff(edges), ((edges[:-1] + edges[1:] - 1) / 2) ** -point.alpha

    entry_bytes = max(entry_bytes, point.row_bytes)
    counts, weights = ranks(point.table_bytes // entry_bytes)
    rates = weights / np.dot(*ranks(point.rows))
    rates += (1 - counts @ rates) / counts.sum()
    absent = np.exp(-np.outer(np.geomspace(1, 1e12, 256), rates))  # after each length of stay
    held_mib = (1 - absent) @ counts * entry_bytes / 2**20
    return np.asarray(np.interp(_SIZES_MIB, held_mib, absent @ (counts * rates), right=0))
