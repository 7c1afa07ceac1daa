"""The time of one job on a pooling unit, from coefficients measured for its shape of row."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.reference.pool.unit import run_edges
from nearmem.models.tables import Ints
from nearmem.models.timing.pool.pattern import Geometry, Pattern
from nearmem.models.units import period_ps

Curve = list[list[float]]
"""Measured points: the rising values of some feature of a job, then the time at each."""

_CHANNEL_TURN_BURSTS = 8  # the channel rests for tRTRS after so many


def _nothing() -> Curve:
    return [[0], [0]]


class Phase(NamedTuple):
    """A stretch of a job, and how long each resource would take over it alone."""

    unit_ps: float
    channel_ps: float = 0
    link_ps: tuple[float, float] = (0, 0)
    """The times of a CXL link's two directions: to the unit, and back."""


class Traffic(NamedTuple):
    """What a job sends over the channel."""

    command_bytes: int = 0
    result_bytes: int = 0


class CacheUse(NamedTuple):
    """What the unit's cache did for a job. The counts are of bursts."""

    hits: int
    fills: int
    missed_indices: Ints | None = None
    """The rows of a look-up that came from DRAM."""
    row_hits: int = 0
    """The hits of an update that were on its rows, rather than on its gradients."""


class Cost(NamedTuple):
    phases: list[Phase]
    counters: dict[str, int]


@dataclass(frozen=True)
class LookupCosts:
    latency_ps: float
    """The round trip between host and unit, during which the unit may do other jobs."""
    job_ps: float
    turn_ps: float
    """The least time between two rows of one bag."""
    miss_ps: float
    """The time of one row when the rate of activates is the limit."""
    by_crowding: Curve
    switch_ps: float
    """The time that a bank takes to close one page and open another."""
    by_conflicts: Curve
    by_size: Curve = field(default_factory=_nothing)
    """A job ends with its slowest bank. This is what that adds, by the logarithm of its rows."""

    def row_ps(self, pattern: Pattern) -> float:
        return max(
            pattern.misses * self.miss_ps,
            pattern.hottest * self.by_crowding[1][-1] + pattern.switches * self.switch_ps,
            _at(self.by_crowding, pattern.crowding),
            _at(self.by_conflicts, pattern.conflicts, below=0),
        )

    def of(
        self,
        geometry: Geometry,
        indices: Ints,
        lengths: Ints,
        traffic: Traffic,
        cache: CacheUse | None = None,
    ) -> Cost:
        if not len(indices):
            return Cost([Phase(self.job_ps)], {})
        fetched = indices if cache is None or cache.missed_indices is None else cache.missed_indices
        pattern = geometry.pattern(fetched) if len(fetched) else Pattern(0, 0, 0)
        row_ps = self.row_ps(pattern)
        if cache:
            missed = 1 - cache.hits / (len(indices) * geometry.row_bursts)
            row_ps = _with_lanes(geometry, missed * row_ps, geometry.lane_cycles)
        work_ps, wait_ps = _take_turns(lengths[lengths > 0], geometry.ways, self.turn_ps, row_ps, 0)
        reads = len(indices) * geometry.row_bursts
        counters = _counters(geometry, reads, len(indices) * geometry.lane_cycles, wait_ps, cache)
        counters["activates"] = geometry.activates(len(fetched), pattern)
        work_ps += self.job_ps + _tail_ps(self.by_size, len(fetched) or 1, wait_ps)
        return Cost([_phase(geometry, work_ps + wait_ps, *traffic)], counters)


@dataclass(frozen=True)
class UpdateCosts:
    reads: LookupCosts
    job_ps: float
    gradient_ps: float
    """The time to store one bag's gradient."""
    by_conflicts: Curve
    """The time to read and rewrite one row, by its share of bank conflicts."""
    by_size: Curve = field(default_factory=_nothing)
    is_adagrad: bool = False

    @property
    def latency_ps(self) -> float:
        return self.reads.latency_ps

    def of(
        self,
        geometry: Geometry,
        indices: Ints,
        lengths: Ints,
        traffic: Traffic,
        cache: CacheUse | None = None,
    ) -> Cost:
        if not len(indices):
            return Cost([Phase(self.job_ps)], {})
        edges = run_edges(ordered := np.sort(indices))
        rows, uses = ordered[edges[:-1]], edges[1:] - edges[:-1]
        bags, pattern = int(np.count_nonzero(lengths)), geometry.pattern(rows)
        use_ps = self.use_ps(geometry, bags)
        row_ps = _at(self.by_conflicts, pattern.conflicts)
        # AdaGrad passes a row through the lanes twice, and then its state.
        entries, states = len(indices) + len(rows), len(rows) * self.is_adagrad
        lane_cycles = (entries + states + states / geometry.row_bursts) * geometry.lane_cycles
        if cache:
            read_ps = use_ps / geometry.row_bursts
            use_ps -= read_ps * (cache.hits - cache.row_hits) / len(indices)
            row_ps -= read_ps * cache.row_hits / len(rows)
            memory_ps = use_ps * len(indices) + row_ps * len(rows)
            added_ps = (_with_lanes(geometry, memory_ps, lane_cycles) - memory_ps) / entries
            use_ps, row_ps = use_ps + added_ps, row_ps + added_ps
        turn_ps = self.reads.turn_ps
        work_ps, wait_ps = _take_turns(uses + 1, geometry.ways, turn_ps, use_ps, row_ps - use_ps)
        work_ps += _tail_ps(self.by_size, len(indices), wait_ps)
        gradient_bytes = bags * geometry.row_bursts * BURST_BYTES
        phases = [
            _phase(geometry, self.job_ps + bags * self.gradient_ps, gradient_bytes, 0),
            _phase(
                geometry,
                work_ps + wait_ps,
                traffic.command_bytes - gradient_bytes,
                traffic.result_bytes,
            ),
        ]
        reads = entries * geometry.row_bursts + states
        counters = _counters(geometry, reads, round(lane_cycles), wait_ps, cache) | {
            "write_bursts": (bags + len(rows)) * geometry.row_bursts + states,
            "activates": 2 * geometry.activates(len(rows), pattern),
        }
        return Cost(phases, counters)

    def use_ps(self, geometry: Geometry, bags: int) -> float:
        """The time to read one gradient back. Few gradients fill few pages and bank groups."""
        dram = geometry.machine.dram
        pages = bags / (dram.page_bytes / (geometry.row_bursts * BURST_BYTES))
        groups = dram.bank_groups
        crowding = min(math.ceil(pages / groups) / pages, 1)
        return self.reads.row_ps(Pattern(0, crowding, 0))


def _take_turns(
    lengths: Ints, ways: int, turn_ps: float, entry_ps: float, bag_ps: float
) -> tuple[float, float]:
    """The time spent on the bags' entries, and that spent waiting for the adder besides.

    The bags are dealt to the ways in runs of about equal length. A turn takes one entry from
    each way that has any left, and is never shorter than `turn_ps`.
    """
    ends = lengths.cumsum()
    way = (2 * ends - lengths) * ways // (2 * ends[-1])
    runs = zip(np.bincount(way, lengths).tolist(), np.bincount(way).tolist(), strict=True)
    wait_ps = work_ps = all_ps = 0.0
    longest_first = [*sorted((run for run in runs if run[0]), reverse=True), (0, 0)]
    for (entries, bags), (following, _) in pairwise(longest_first):
        all_ps += entry_ps + bag_ps * bags / entries
        work_ps += (entries - following) * all_ps
        wait_ps += (entries - following) * max(turn_ps - all_ps, 0)
    return work_ps, wait_ps


def _at(curve: Curve, feature: float, below: float | None = None) -> float:
    return float(np.interp(feature, curve[0], curve[1], left=below))


def _tail_ps(by_size: Curve, rows: int, wait_ps: float) -> float:
    """A slow bank catches up while the unit waits for its adder."""
    return max(_at(by_size, math.log(rows)) - wait_ps, 0)


def _with_lanes(geometry: Geometry, memory_ps: float, lane_cycles: float) -> float:
    """The time of work whose hits need only the lanes. Reads are answered in order, so the lanes
    also wait out each refresh, as long as any read goes to DRAM meanwhile."""
    dram = geometry.machine.dram
    lanes_ps = lane_cycles * period_ps(geometry.machine.pool.clock_mhz)
    return max(memory_ps, lanes_ps + min(lanes_ps * dram.t_rfc / dram.t_refi, memory_ps))


def _counters(
    geometry: Geometry, reads: int, lane_cycles: int, wait_ps: float, cache: CacheUse | None
) -> dict[str, int]:
    counters = {
        "read_bursts": reads,
        "lane_cycles": lane_cycles,
        "adder_wait_cycles": round(wait_ps / period_ps(geometry.machine.pool.clock_mhz)),
    }
    if cache:
        counters["read_bursts"] = counters["cache_misses"] = reads - cache.hits
        counters |= {"cache_hits": cache.hits, "cache_fills": cache.fills}
    return counters


def _phase(geometry: Geometry, unit_ps: float, down_bytes: int, up_bytes: int) -> Phase:
    dram, link, host = geometry.machine.dram, geometry.machine.cxl, geometry.machine.host
    size_bytes = down_bytes / host.write_efficiency + up_bytes / host.memory_efficiency
    gaps = (down_bytes + up_bytes) / _CHANNEL_TURN_BURSTS
    channel_ps = (size_bytes * dram.burst_cycles + gaps * dram.t_rtrs) / BURST_BYTES * dram.cycle_ps
    return Phase(unit_ps, channel_ps, (link.busy_ps(down_bytes, 0), link.busy_ps(0, up_bytes)))
