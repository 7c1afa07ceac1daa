"""A trace on one design. The host is the design in which no table lies on a pooling unit."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from nearmem.host_driver import progress
from nearmem.host_driver.data.types import Trace
from nearmem.host_driver.pooling.batches import Batches, Served, batches_of
from nearmem.host_driver.pooling.demand import Demand, batch_ps, is_worth_deferring
from nearmem.host_driver.pooling.hybrid import HotRows
from nearmem.host_driver.pooling.layout import Layout
from nearmem.host_driver.pooling.tables import PlacedTables
from nearmem.models.machine import Machine
from nearmem.models.machine.sides import host_side, unit_side
from nearmem.models.reference.comparison import require_same_bits
from nearmem.models.tables import Ints
from nearmem.models.timing.pool.estimates import round_trip_ps
from nearmem.models.units import PS_PER_NS, PS_PER_S, period_ps, seconds
from nearmem.sims.blocks.pool.open import open_tables, pool_parts
from nearmem.sims.experiments.pool import views
from nearmem.sims.experiments.pool.serving import Arrivals
from nearmem.sims.experiments.pool.settings import PoolJob
from nearmem.sims.experiments.pool.verify import Outputs, Reference, gradient, trained_rows
from nearmem.sims.result import Run
from nearmem.sims.setup import Setup, Stopwatch
from nearmem.sims.system.events import (
    ACTIVATES,
    CHANNEL_BYTES,
    CROSSING_BYTES,
    READ_BYTES,
    WRITTEN_BYTES,
    Event,
)
from nearmem.sims.system.ledger import Counts
from nearmem.sims.system.platform import System

NAME = "near-memory"
_RTL_CYCLES_PER_S = 0.5e6  # on one core, with verification and the baseline


class Design(NamedTuple):
    layouts: tuple[Layout, ...]
    is_hybrid: bool = False
    """Whether the host serves some of the rows, or all of them."""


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
    """Those that the run has waited for. Batches that are in flight together share theirs."""
    warming: tuple[int, Counts] = field(default_factory=lambda: (0, Counter()))
    """The time and the counts of the requests that are not measured."""

    def add(self, served: Served, job: PoolJob) -> None:
        spent_ps, latency_ps = self.spent_ps, served.finished_ps - served.submitted_ps
        self.latencies_ps.append(latency_ps)
        if job.qps:
            spent_ps["idle"] += max(served.submitted_ps - spent_ps.total(), 0)
        own_ps = max(served.finished_ps - spent_ps.total(), 0)
        self.round_trips += (1 + job.train) * own_ps / max(latency_ps, 1)
        spent_ps["lookup"] += max(served.looked_up_ps - spent_ps.total(), 0)
        if job.train:
            spent_ps["update"] += max(served.finished_ps - spent_ps.total(), 0)
        for table, (bags, own) in enumerate(zip(served.batch.tables, served.on_host, strict=True)):
            self.on_units[table] += len(bags.indices) - (0 if own is None else int(own.sum()))


def run_design(
    trace: Trace,
    job: PoolJob,
    setup: Setup,
    demands: Sequence[Demand],
    design: Design | None,
    warm_rows: Mapping[int, Ints],
    name: str,
) -> tuple[Run, list[str]]:
    """The run, and what the engine remarks on its time. Without a `design` it is the host's, whose
    values are left to the caller. `warm_rows` are in the CPU's cache when it begins."""
    machine, stopwatch, tally = setup.machine, Stopwatch(), Tally([0] * len(demands), round_trips=0)
    layouts, is_hybrid = design or (None, False)
    outputs = Outputs(trace, demands) if layouts and not setup.timing_only else None
    row_parts = [layout.row_parts for layout in layouts or ()] or [1] * len(demands)
    reference = Reference(trace, job, setup.seed, row_parts, demands)
    arrivals, system = Arrivals.of(trace, job, setup.seed), System(machine)
    hot = HotRows(demands, layouts, machine) if layouts and is_hybrid else None
    with ExitStack() as stack, progress.task(name, len(trace)) as advance:
        sources = job.sources(trace, setup.seed)
        tables = open_tables(
            stack,
            system,
            setup,
            demands,
            layouts,
            sources,
            job.rule,
            values=bool(outputs),
            defers=job.train and bool(layouts) and is_worth_deferring(demands, machine),
        )
        if warm_rows and (hot or not all(layout.units for layout in tables.layouts)):
            system.cpu.preload(warm_rows, updated=job.train)
        every = _run(Batches(tables, job.mode, hot), trace, job, arrivals)
        for number, served in enumerate(_timed(every, stopwatch)):
            tally.add(served, job)
            if arrivals and number + 1 == arrivals.warming:
                warm_ps, tally.latencies_ps, tally.round_trips = system.loads_ps(), [], 0
                tally.warming = served.finished_ps, system.ledger().counts
            if outputs and served.pooled is not None:
                outputs.add(pooled := np.hstack(served.pooled))
                if setup.verifies:
                    expected = {"pooled": reference.step(served.batch, served.on_host)}
                    require_same_bits(f"batch {number}", {"pooled": pooled}, expected)
            advance(len(served.batch))
        if job.train:
            tables.write_back()
            tables.drain()
            tally.spent_ps["update"] += system.clock.now_ps - tally.spent_ps.total()
        run = describe(system, tables, demands, setup, tally, stopwatch, is_hybrid=bool(hot))
        if arrivals:
            run.metrics |= arrivals.metrics(max(np.subtract(system.loads_ps(), warm_ps)))
        else:
            run.metrics["samples_per_s"] = len(trace) / run.time_s if run.time_s else None
        if outputs:
            trained = trained_rows(trace, demands, tables.read) if job.train else {}
            if trained and setup.verifies:
                require_same_bits("training", trained, trained_rows(trace, demands, reference.read))
            run.digest, run.arrays = outputs.finish(trained)
        return run, tables.units.remarks() if tables.units else []


def describe(
    system: System,
    tables: PlacedTables,
    demands: Sequence[Demand],
    setup: Setup,
    tally: Tally,
    stopwatch: Stopwatch,
    *,
    is_hybrid: bool = False,
) -> Run:
    """The run that `tables` have been through, without its arrays."""
    machine, pool, ledger, lines = setup.machine, tables.units, system.ledger(), system.cpu.lookups
    time_ps, lookups = tally.spent_ps.total(), [len(each.bags.indices) for each in demands]
    p50_ps, p99_ps = np.percentile(tally.latencies_ps, [50, 99], method="inverted_cdf").tolist()
    sizes = {
        "fetched_bytes": ledger.total(*READ_BYTES),
        "used_bytes": int(np.dot(lookups, [demand.shape.row_bytes for demand in demands])),
    }
    crossed_bytes = ledger.total(*CROSSING_BYTES)
    if ledger.total(Event.COMMAND_BYTE):
        wait, wait_ps = "the round trip to the host", round_trip_ps(unit_side(machine))
    else:
        wait, side = "the latency of memory", machine if crossed_bytes else host_side(machine)
        wait_ps = machine.host.memory_latency_ns * PS_PER_NS + side.cxl.round_trip_ps
    run = Run(
        name="host",
        engine="model",
        **ledger.figures(time_ps, p50_s=p50_ps / PS_PER_S, p99_s=p99_ps / PS_PER_S, **sizes),
        breakdown_s={name: seconds(spent_ps) for name, spent_ps in tally.spent_ps.items()},
        link_bytes=ledger.total(*CHANNEL_BYTES),
        counters={
            "lookups": sum(lookups),
            **sizes,
            "written_bytes": ledger.total(*WRITTEN_BYTES),
            "activates": ledger.total(*ACTIVATES),
            "load_bytes": sum(demand.shape.rows * demand.shape.row_bytes for demand in demands),
        },
        wall_s=stopwatch.total_s,
        bottleneck=replace(ledger, counts=ledger.counts - tally.warming[1]).bottleneck(
            time_ps - tally.spent_ps["idle"] - tally.warming[0],
            {f"{wait}, with batches so small": tally.round_trips * wait_ps},
        ),
        modelled_parts=["DRAM", "memory channel", "host and its cache"],
        timeline=system.clock.timeline,
    )
    if not pool:
        run.metrics |= {"imbalance": None, "cache_hit_rate": lines["hits"] / max(lines.total(), 1)}
        return run

    units = [Counter(pool.counters(unit)) for unit in range(pool.units)]
    bursts, totals = (
        [own["read_bursts"] + own["write_bursts"] for own in units],
        sum(units, Counter()),
    )
    run.metrics["imbalance"] = max(bursts) * len(bursts) / sum(bursts) if any(bursts) else 1.0
    counted = ["busy_cycles", "lane_cycles", "adder_wait_cycles"]
    if machine.pool.cache_kib:
        counted += [
            "cache_hits",
            "cache_misses",
            "cache_fills",
            "cache_stores",
            "cache_write_backs",
        ]
        hits = totals["cache_hits"]
        run.metrics["cache_hit_rate"] = hits / max(hits + totals["cache_misses"], 1)
    counted += ["gradient_reads", "gradient_writes"] * bool(machine.pool.gradient_kib)
    run.counters |= {key: totals[key] for key in counted}
    if machine.has_two_drams:
        run.counters["crossed_bytes"] = crossed_bytes
    placed = zip(tally.on_units, tables.layouts, strict=True)
    on_units = [count * bool(layout.units) for count, layout in placed]
    if is_hybrid := is_hybrid or not all(layout.units for layout in tables.layouts):
        run.metrics["host_share"] = 1 - sum(on_units) / max(sum(lookups), 1)
    if setup.engine == "board":  # it has no DRAM
        run.counters["activates"], run.energy_j, run.energy_parts_j = None, None, {}
    parts = pool_parts(setup)
    run.name, run.engine, run.verified = NAME, setup.engine, setup.verifies or None
    run.rtl_cycles, run.rtl_parts = pool.rtl_cycles, parts.rtl if any(bursts) else []
    run.modelled_parts = parts.modelled + ["host's cache"] * is_hybrid
    run.tables = {
        "Placement": views.by_placement(tables.layouts),
        "By table": views.by_table(tables, demands, on_units if is_hybrid else None),
    }
    return run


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
