"""A trace on the pooling units."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from nearmem.host_driver import progress
from nearmem.host_driver.data.types import Trace
from nearmem.host_driver.pooling.batches import BATCHES_IN_FLIGHT, Batches, Served, batches_of
from nearmem.host_driver.pooling.demand import Demand, batch_ps
from nearmem.host_driver.pooling.hybrid import HotRows
from nearmem.host_driver.pooling.layout import Layout
from nearmem.host_driver.pooling.tables import PlacedTables
from nearmem.models.machine import Machine
from nearmem.models.reference.comparison import require_same_bits
from nearmem.models.units import period_ps, seconds
from nearmem.sims.blocks.pool.open import open_pool, pool_parts
from nearmem.sims.experiments.pool import bottlenecks, views
from nearmem.sims.experiments.pool.accounts import Traffic
from nearmem.sims.experiments.pool.host import HostTables
from nearmem.sims.experiments.pool.serving import Arrivals
from nearmem.sims.experiments.pool.settings import PoolJob
from nearmem.sims.experiments.pool.verify import Outputs, Reference, gradient, trained_rows
from nearmem.sims.result import Run
from nearmem.sims.setup import Setup, Stopwatch

NAME = "near-memory"
_RTL_CYCLES_PER_S = 0.5e6  # on one core, with verification and the baseline


def rtl_estimate_s(demands: Sequence[Demand], layouts: Sequence[Layout], machine: Machine) -> float:
    """Estimates a run's wall time, taking every unit in use to be as busy as the busiest."""
    units = len({unit for layout in layouts for unit in layout.units})
    cycles = batch_ps(demands, layouts, machine) / period_ps(machine.pool.clock_mhz)
    return units * demands[0].batches * cycles / _RTL_CYCLES_PER_S


@dataclass
class Tally:
    """What the batches of a run add up to."""

    on_units: list[int]
    """For each table, the look-ups that the units served."""
    latencies_ps: list[int] = field(default_factory=list)
    spent_ps: Counter[str] = field(default_factory=Counter)
    round_trips: float = 1

    def add(self, served: Served, job: PoolJob) -> None:
        spent_ps = self.spent_ps
        self.latencies_ps.append(served.finished_ps - served.submitted_ps)
        if job.qps:
            spent_ps["idle"] += max(served.submitted_ps - spent_ps.total(), 0)
        is_alone = job.train or served.submitted_ps >= spent_ps.total()
        self.round_trips += 1 if is_alone else 1 / BATCHES_IN_FLIGHT
        spent_ps["lookup"] += max(served.looked_up_ps - spent_ps.total(), 0)
        if job.train:
            spent_ps["update"] += max(served.finished_ps - spent_ps.total(), 0)
        for table, (bags, own) in enumerate(zip(served.batch.tables, served.on_host, strict=True)):
            self.on_units[table] += len(bags.indices) - (0 if own is None else int(own.sum()))


def run_near(
    trace: Trace, job: PoolJob, setup: Setup, demands: Sequence[Demand], layouts: Sequence[Layout]
) -> tuple[Run, list[str]]:
    """The run, and what the engine remarks on its time."""
    machine, stopwatch, tally = setup.machine, Stopwatch(), Tally([0] * len(demands), round_trips=0)
    reference = Reference(trace, job, setup.seed, [layout.row_parts for layout in layouts], demands)
    outputs = None if setup.timing_only else Outputs(trace, demands)
    arrivals, is_hybrid = Arrivals.of(trace, job, setup.seed), job.placement == "hybrid"
    cache = job.host_tables(demands, setup, layouts) if is_hybrid else None
    with (
        open_pool(setup, job.ranks_on(machine), job.rule.name) as pool,
        progress.task(NAME, len(trace)) as advance,
    ):
        sources = job.sources(trace, setup.seed)
        tables = PlacedTables(
            pool, machine, layouts, sources, None, job.rule, cache=cache, values=bool(outputs)
        )
        batches = Batches(tables, job.mode, HotRows(demands, layouts, machine) if cache else None)
        for number, served in enumerate(_timed(_run(batches, trace, job, arrivals), stopwatch)):
            tally.add(served, job)
            if arrivals and number + 1 == arrivals.warming:
                warm_ps, tally.latencies_ps = _busy_ps(tables, machine), []
            if outputs and served.pooled is not None:
                outputs.add(pooled := np.hstack(served.pooled))
                if setup.verifies:
                    expected = {"pooled": reference.step(served.batch, served.on_host)}
                    require_same_bits(f"batch {number}", {"pooled": pooled}, expected)
            advance(len(served.batch))
        if cache and job.train:
            tally.spent_ps["update"] += cache.flush()
        run = describe(tables, demands, setup, tally, stopwatch, cache)
        if arrivals:
            run.metrics |= arrivals.metrics((_busy_ps(tables, machine) - warm_ps).max())
        if outputs:
            trained = trained_rows(trace, demands, tables.read) if job.train else {}
            if trained and setup.verifies:
                require_same_bits("training", trained, trained_rows(trace, demands, reference.read))
            run.digest, run.arrays = outputs.finish(trained)
        return run, pool.remarks()


def describe(
    tables: PlacedTables,
    demands: Sequence[Demand],
    setup: Setup,
    tally: Tally,
    stopwatch: Stopwatch,
    cache: HostTables | None = None,
) -> Run:
    """The run that `tables` have been through, without its arrays."""
    machine, pool, parts = setup.machine, tables.units, pool_parts(setup)
    units = [Counter(pool.counters(unit)) for unit in range(pool.units)]
    host, time_ps = cache.counters() if cache else Counter[str](), tally.spent_ps.total()
    traffic = Traffic(
        machine, pool.units * machine.pool.ranks_per_unit, demands, host, tables, units
    )
    bursts = [unit["read_bursts"] + unit["write_bursts"] for unit in units]
    imbalance = max(bursts) * len(bursts) / sum(bursts) if any(bursts) else 1.0
    metrics: dict[str, float | None] = {
        **traffic.metrics(tally.latencies_ps),
        "imbalance": imbalance,
    }
    counted = ["busy_cycles", "lane_cycles", "adder_wait_cycles"]
    if machine.pool.cache_kib:
        counted += ["cache_hits", "cache_misses", "cache_fills"]
        hits = traffic.total("cache_hits")
        metrics["cache_hit_rate"] = hits / max(hits + traffic.total("cache_misses"), 1)
    if cache:
        lookups = sum(len(demand.bags.indices) for demand in demands)
        metrics["host_share"] = 1 - sum(tally.on_units) / lookups
    busy_ps = time_ps - tally.spent_ps["idle"]
    return Run(
        name=NAME,
        engine=setup.engine,
        verified=setup.verifies or None,
        time_s=seconds(time_ps),
        breakdown_s={name: seconds(spent_ps) for name, spent_ps in tally.spent_ps.items()},
        link_bytes=traffic.link_bytes,
        energy_parts_j=traffic.energy_parts_j(time_ps, tally.on_units),
        metrics=metrics,
        counters={**traffic.counters(), **{key: traffic.total(key) for key in counted}},
        rtl_cycles=pool.rtl_cycles,
        wall_s=stopwatch.total_s,
        bottleneck=bottlenecks.of_units(traffic, imbalance, tally.round_trips, busy_ps),
        rtl_parts=parts.rtl if any(bursts) else [],
        modelled_parts=parts.modelled + ["host's cache"] * bool(cache),
        tables={
            "Placement": views.by_placement(tables.layouts),
            "By table": views.by_table(tables, demands, tally.on_units if cache else None),
        },
        timeline=tables.timeline,
    )


def _run(
    batches: Batches, trace: Trace, job: PoolJob, arrivals: Arrivals | None
) -> Iterator[Served]:
    every = batches_of(trace, job.batch_in(trace))
    if job.train:
        yield from batches.train(every, job.rate, gradient)
    elif arrivals:
        yield from batches.serve(islice(every, arrivals.warming))
        yield from batches.answer(every, arrivals.times_ps)
    else:
        yield from batches.serve(every, job.depth_in(trace))


def _timed(batches: Iterator[Served], stopwatch: Stopwatch) -> Iterator[Served]:
    while True:
        with stopwatch.running():
            served = next(batches, None)
        if served is None:
            return
        yield served


def _busy_ps(tables: PlacedTables, machine: Machine) -> np.typing.NDArray[np.float64]:
    """How long the host and each unit have been busy, or stopped by the host."""
    pool, host_ps = tables.units, tables.host.spent_ps
    cycles = np.array([pool.counters(unit)["busy_cycles"] for unit in range(pool.units)], float)
    units_ps = cycles * period_ps(machine.pool.clock_mhz) + host_ps["memory"]
    return np.append(units_ps, host_ps["rows"] + host_ps["join"])
