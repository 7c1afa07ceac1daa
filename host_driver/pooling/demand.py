"""The use that tables are expected to see, and an estimate of its time in any layout."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearmem.hdl.pool.interface import ways
from nearmem.host_driver.data.types import Bags
from nearmem.host_driver.pooling.bypass import cached_rows
from nearmem.host_driver.pooling.layout import Layout, Shape
from nearmem.models.machine import Machine
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.timing.pool import estimates as timing
from nearmem.models.timing.pool.pattern import Geometry

Times = NDArray[np.float64]
Units = NDArray[np.int64]
_SAMPLE = 1 << 16
_REWRITE_READS = 2.5  # reading a row and writing it back takes as long as so many reads
_READ_AND_WRITE = timing.open_row_ps, timing.write_ps


class Jobs(NamedTuple):
    """One batch's look-up or update of a table. The arrays have a value for each piece."""

    work_ps: Times
    down_bytes: Times
    up_bytes: Times
    store_ps: Times
    """An update stores its gradients before its work begins."""


class Load(NamedTuple):
    """What one batch of a table costs."""

    lookup: Jobs
    update: Jobs | None
    host_ps: float
    """The host's time to join the results."""

    @property
    def unit_ps(self) -> Times:
        update = self.update
        return self.lookup.work_ps + (update.work_ps + update.store_ps if update else 0)


@dataclass(frozen=True)
class Demand:
    """The use that a table is expected to see: `bags`, served `batch` at a time."""

    shape: Shape
    bags: Bags
    batch: int
    training: bool = False
    in_unit: bool = True
    """Whether the units apply the optimizer, rather than the host."""

    @cached_property
    def batches(self) -> float:
        return max(len(self.bags) / max(self.batch, 1), 1)

    @cached_property
    def lookups(self) -> float:
        """The number of indices in one batch."""
        return len(self.bags.indices) * min(self.batch / max(len(self.bags), 1), 1)

    def host_fetches(self, machine: Machine) -> float:
        """About how many rows of one batch can reach the DRAM. A cache fetches each only once."""
        return len(self._rows[0]) if machine.host.cache_mb else self.lookups

    def weights_ps(self, machine: Machine, layout: Layout) -> Times:
        """Each piece's look-ups times the time of a row: the weights by which Neo (Mudigere et al.,
        ISCA 2022) balances its devices."""
        row_ps = [
            timing.row_ps(machine, piece.row_bursts, piece.pooled_bursts, self.training)
            for piece in layout.pieces()
        ]
        return np.asarray(self.lookups * self._shares(layout) * row_ps + timing.job_ps(machine))

    def load(self, machine: Machine, layout: Layout, bag_size: float | None = None) -> Load:
        """With `bag_size`, the same look-ups are cut into bags of that size."""
        key = machine, layout.kind, len(layout.units), layout.runs, bag_size
        if key not in self._known:
            self._known[key] = self._load(machine, layout, bag_size)
        return self._known[key]

    @cached_property
    def _known(self) -> dict[tuple[object, ...], Load]:
        return {}

    @cached_property
    def _lengths(self) -> tuple[Times, Times]:
        """The distinct lengths of the bags, and how many bags have each."""
        lengths, counts = np.unique(np.diff(self.bags.offsets[: _SAMPLE + 1]), return_counts=True)
        return lengths.astype(np.float64), counts.astype(np.float64)

    @cached_property
    def _sample(self) -> NDArray[np.int64]:
        """The indices of one batch, or the first of them if there are many."""
        return self.bags.indices[: min(round(self.lookups), _SAMPLE)]

    @cached_property
    def _rows(self) -> tuple[NDArray[np.int64], Times]:
        """The distinct rows of one batch, and each one's share of its look-ups."""
        rows, uses = np.unique(self._sample, return_counts=True)
        return rows, uses / max(len(self._sample), 1)

    def _shares(self, layout: Layout) -> Times:
        """The share of a batch's look-ups that each piece serves."""
        count, parts = len(layout.units), layout.row_parts
        if parts > 1:
            hits = np.bincount(self.bags.indices[:_SAMPLE] % parts, minlength=parts)
            return np.asarray(hits / max(hits.sum(), 1))[layout.parts()]
        copies = count if layout.kind == "replica" else 1
        return np.ones(count) / min(copies, max(min(self.batch, len(self.bags)), 1))

    def _hit_rate(self, machine: Machine, layout: Layout) -> float:
        """The share of look-ups that repeat one of the rows which fit the units' caches."""
        if not machine.pool.cache_kib:
            return 0
        uses = np.sort(self._rows[1])[::-1][: cached_rows(machine, layout)]
        copies = len(layout.units) if layout.kind == "replica" else 1
        return float(np.maximum(uses - copies / max(min(self.lookups, _SAMPLE), 1), 0).sum())

    def _page_misses(self, machine: Machine, piece: Shape, parts: int) -> float:
        """The share of a piece's reads that open a page. Hot rows and small pieces lower it."""
        if not len(sample := self._sample):
            return 1
        rows = sample[sample % parts == sample[0] % parts] // parts
        geometry = Geometry(machine, 0, piece.stored_bursts, 0, ways(piece.dim))
        return geometry.pattern(rows).misses

    def _load(self, machine: Machine, layout: Layout, bag_size: float | None) -> Load:
        parts, pieces = layout.row_parts, layout.pieces()
        lookups = self.lookups * (shares := self._shares(layout))
        lengths, counts = self._lengths if bag_size is None else (np.array([bag_size]), np.ones(1))
        # A bag touches a part unless all its rows lie elsewhere.
        elsewhere = (1 - shares) * (parts > 1)
        touched = (1 - elsewhere[:, None] ** lengths) @ counts / max(float(lengths @ counts), 1)
        sums = touched * (self.lookups if parts > 1 else lookups)
        rows, uses = self._rows
        distinct, hottest = np.zeros((2, parts))
        np.add.at(distinct, rows % parts, 1 / max(len(self._sample), 1))
        np.maximum.at(hottest, rows % parts, uses)
        distinct, hottest = (self.lookups * each[layout.parts()] for each in (distinct, hottest))

        lookup, update = np.zeros((2, 4, len(pieces)))
        entry_bytes = 4 if self.bags.weights is None else 8
        hit_rate = self._hit_rate(machine, layout)
        for piece in set(pieces):
            own = np.array([each is piece for each in pieces])
            use = _Use(lookups[own], sums[own], distinct[own], hottest[own], entry_bytes)
            if layout.kind == "replica":
                use = use._replace(hottest=use.hottest * shares[own])
            misses = self._page_misses(machine, piece, parts)
            lookup[:, own] = _lookup(machine, piece, use, hit_rate, misses)
            if self.training:
                update[:, own] = _update(machine, piece, use, self.in_unit)
        bags = self.lookups / bag_size if bag_size else min(self.batch, len(self.bags))
        row_bytes = 4 * self.shape.dim * (parts > 1)
        sums_bytes = row_bytes * float(sums.sum()) / layout.column_parts
        join_ps = timing.join_ps(machine, row_bytes * bags * parts, sums_bytes)
        return Load(Jobs(*lookup), Jobs(*update) if self.training else None, join_ps)


class _Use(NamedTuple):
    """What one batch asks of each of some pieces."""

    lookups: Times
    bags: Times
    """Those that are not empty."""
    rows: Times
    """Distinct ones."""
    hottest: Times
    """The look-ups of the row that has the most."""
    entry_bytes: int


def _lookup(machine: Machine, piece: Shape, use: _Use, hit_rate: float, page_misses: float) -> Jobs:
    bursts, is_int8 = piece.row_bursts, piece.row_format == "int8"
    lanes_ps = timing.lanes_ps(machine, piece.pooled_bursts * (1 + is_int8))
    scattered_ps = timing.row_ps(machine, bursts, piece.pooled_bursts)
    # A table of few pages keeps them open, but crowds into few bank groups.
    pages = piece.stored_bytes / machine.dram.page_bytes
    banks = machine.dram.bank_groups * machine.dram.banks_per_group
    open_ps = timing.open_row_ps(machine, bursts, 1 / max(pages, 1))
    missing = max(1 - banks / max(pages, 1), 0)
    dram_ps = max(open_ps, page_misses * scattered_ps)
    rows_ps = use.lookups * max(lanes_ps, (1 - hit_rate) * dram_ps)
    # Each read of the hottest row holds its bank, which others then make change its page.
    switch_ps = (machine.dram.t_ras + machine.dram.t_rp) * machine.dram.cycle_ps * missing
    others = (use.lookups - use.hottest) / banks
    bank_ps = (use.hottest + others) * timing.open_row_ps(machine, bursts, 1)
    bank_ps += (others + np.minimum(others, use.hottest * bursts / 16)) * switch_ps
    bank_ps *= not hit_rate  # a cache takes the hottest row first
    open_bags = np.clip(use.bags, 1, ways(piece.dim))
    adder_ps = use.lookups / open_bags * timing.turn_ps(machine) * (1 + is_int8)
    work_ps = np.maximum.reduce([rows_ps, bank_ps, adder_ps]) + timing.job_ps(machine)
    up_bytes = (use.bags * piece.pooled_bursts + 1) * BURST_BYTES
    return Jobs(work_ps, use.lookups * use.entry_bytes + 2 * BURST_BYTES, up_bytes, 0 * work_ps)


def _update(machine: Machine, piece: Shape, use: _Use, in_unit: bool) -> Jobs:
    bursts, nothing = piece.pooled_bursts, np.zeros_like(use.rows)
    rewrite_ps = _REWRITE_READS * timing.row_ps(machine, piece.stored_bursts, bursts)
    crowding = machine.dram.page_bytes / piece.stored_bytes  # a small table has few bank groups
    crowded = (each(machine, piece.stored_bursts, crowding) for each in _READ_AND_WRITE)
    rewrite_ps = max(rewrite_ps, sum(crowded))
    if not in_unit:
        row_bytes = use.rows * piece.stored_bursts * BURST_BYTES
        return Jobs(use.rows * rewrite_ps, row_bytes, row_bytes, nothing)
    pages = np.maximum(use.bags.mean() * bursts * BURST_BYTES / machine.dram.page_bytes, 1)
    use_ps = max(timing.open_row_ps(machine, bursts, 1 / pages), timing.lanes_ps(machine, bursts))
    work_ps = use.lookups * use_ps + use.rows * rewrite_ps
    # The hottest row's gradients are added one after another, mostly after the others are done.
    chain_ps = use.hottest * timing.turn_ps(machine)
    others_ps = work_ps - use.hottest * use_ps
    beside = np.minimum(use.hottest * (ways(piece.dim) - 1) / (use.lookups + use.rows + 1), 1)
    work_ps = np.maximum(work_ps, chain_ps + others_ps * (1 - beside)) + timing.job_ps(machine)
    down_bytes = (use.bags * bursts + 2) * BURST_BYTES + (use.lookups + use.rows) * use.entry_bytes
    return Jobs(
        work_ps, down_bytes, nothing + BURST_BYTES, use.bags * timing.write_ps(machine, bursts)
    )


def batch_ps(
    demands: Sequence[Demand],
    layouts: Sequence[Layout],
    machine: Machine,
    bag_size: float | None = None,
) -> float:
    """An estimate of the mean time of a batch. It leaves out the tables that the host serves."""
    placed = [
        (np.array(layout.units), demand.load(machine, layout, bag_size))
        for demand, layout in zip(demands, layouts, strict=True)
        if layout.units
    ]
    if not placed:
        return 0
    units = [own for own, _ in placed]
    ends_ps, busiest_ps = _lookups_ps(machine, units, [load.lookup for _, load in placed])
    joined_ps = 0.0
    for end_ps, (_, load) in sorted(zip(ends_ps, placed, strict=True), key=lambda each: each[0]):
        joined_ps = max(joined_ps, end_ps) + load.host_ps
    latency_ps = joined_ps + timing.round_trip_ps(machine)
    if updates := [load.update for _, load in placed if load.update]:
        return latency_ps + _updates_ps(machine, units, updates)
    # While serving, two batches overlap.
    period_ps = max(busiest_ps, sum(load.host_ps for _, load in placed), latency_ps / 2)
    return period_ps + (latency_ps - period_ps) / demands[0].batches


def _lookups_ps(
    machine: Machine, units: Sequence[Units], tables: Sequence[Jobs]
) -> tuple[list[float], float]:
    """When each table's look-up ends if they are queued in order, and when the last one does."""
    unit_ps, ends_ps = np.zeros(max(own.max() for own in units) + 1), []
    for own, jobs in zip(units, tables, strict=True):
        # A table's pieces run at the same time, so those on one channel wait for each other.
        unit_ps[own] += np.maximum(jobs.work_ps, _sending_ps(machine, own, jobs))
        ends_ps.append(float(unit_ps[own].max()))
    end_ps = float(max(*ends_ps, _sending_ps(machine, *_together(units, tables)).max()))
    return [each * end_ps / max(ends_ps) for each in ends_ps], end_ps


def _updates_ps(machine: Machine, units: Sequence[Units], tables: Sequence[Jobs]) -> float:
    """An update's work begins only when its gradients have come. With few jobs, or equal ones,
    all units wait and then all work. With many that differ, they drift apart and the two overlap.
    """
    own, jobs = _together(units, tables)
    work_ps, store_ps = (np.bincount(own, each)[own] for each in (jobs.work_ps, jobs.store_ps))
    sending_ps = _sending_ps(machine, own, jobs)
    unlike = np.minimum(np.bincount(own)[own], len(np.unique(jobs.store_ps.round())))
    in_step = np.minimum(np.sqrt(2 / unlike), 1)
    shared_ps = np.maximum(work_ps, sending_ps) + in_step * np.minimum(work_ps, sending_ps)
    return float(np.maximum(store_ps + work_ps, shared_ps).max())


def _together(units: Sequence[Units], tables: Sequence[Jobs]) -> tuple[Units, Jobs]:
    return np.concatenate(units), Jobs(*map(np.concatenate, zip(*tables, strict=True)))


def _sending_ps(machine: Machine, units: Units, jobs: Jobs) -> Times:
    """For each job, the time that its channel or the CXL link needs for all these jobs."""
    channels = units % machine.dram.channels
    sent_bytes = np.bincount(channels, jobs.down_bytes + jobs.up_bytes)[channels]
    link_ps = machine.cxl.busy_ps(jobs.down_bytes.sum(), jobs.up_bytes.sum())
    return np.asarray(np.maximum(sent_bytes * timing.bus_ps(machine, 1), link_ps))
