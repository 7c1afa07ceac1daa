"""The baseline: the host reads every row through its cache, with its memory queues full."""

from collections import Counter

from nearmem.host_driver import progress
from nearmem.host_driver.data.types import Trace
from nearmem.host_driver.pooling.batches import batches_of
from nearmem.host_driver.timeline import Timeline
from nearmem.models.units import seconds
from nearmem.sims.experiments.pool import bottlenecks
from nearmem.sims.experiments.pool.accounts import Traffic
from nearmem.sims.experiments.pool.serving import Arrivals
from nearmem.sims.experiments.pool.settings import PoolJob
from nearmem.sims.result import Run
from nearmem.sims.setup import Setup, Stopwatch


def run_host(trace: Trace, job: PoolJob, setup: Setup) -> Run:
    machine, demands = setup.machine, job.demands(trace, setup.machine)
    tables, arrivals = job.host_tables(demands, setup), Arrivals.of(trace, job, setup.seed)
    clock, ends_ps, latencies_ps, stopwatch = _Clock(), [0], [], Stopwatch()
    depth = job.depth_in(trace)
    with stopwatch.running(), progress.task("host", len(trace)) as advance:
        for number, batch in enumerate(batches_of(trace, job.batch_in(trace))):
            # A batch is submitted when the one that far ahead of it ends, as it is near memory.
            submitted_ps = ends_ps[max(number + 1 - depth, 0)]
            if arrivals and (measured := number - arrivals.warming) >= 0:
                submitted_ps = ends_ps[arrivals.warming] + arrivals.times_ps[measured]
                clock.spend("idle", max(submitted_ps - clock.now_ps, 0))
            rows = dict(enumerate(bags.indices for bags in batch.tables))
            clock.spend("lookup", tables.look_up(rows, clock.now_ps - submitted_ps).total_ps)
            if job.train:
                clock.spend("update", tables.update(rows).total_ps)
            ends_ps.append(clock.now_ps)
            latencies_ps.append(clock.now_ps - submitted_ps)
            advance(len(batch))
        if job.train:
            clock.spend("update", tables.flush())

    serving = {}
    if arrivals:
        del latencies_ps[: arrivals.warming]
        serving = arrivals.metrics(clock.spent_ps["lookup"] - ends_ps[arrivals.warming])
    counts = tables.counters()
    traffic = Traffic(machine, job.ranks_on(machine), demands, host=counts)
    hit_rate = counts["cache_hits"] / max(counts["cache_hits"] + counts["cache_misses"], 1)
    return Run(
        name="host",
        engine="model",
        time_s=seconds(clock.now_ps),
        breakdown_s={name: seconds(time_ps) for name, time_ps in clock.spent_ps.items()},
        link_bytes=traffic.link_bytes,
        energy_parts_j=traffic.energy_parts_j(clock.now_ps),
        metrics={
            **traffic.metrics(latencies_ps),
            "imbalance": None,
            "cache_hit_rate": hit_rate,
            **serving,
        },
        counters=traffic.counters(),
        wall_s=stopwatch.total_s,
        bottleneck=bottlenecks.of_host(machine, counts, hit_rate),
        modelled_parts=["DRAM", "memory channel", "host and its cache"],
        timeline=clock.timeline,
    )


class _Clock:
    def __init__(self) -> None:
        self.now_ps, self.spent_ps, self.timeline = 0, Counter[str](), Timeline()

    def spend(self, name: str, duration_ps: int) -> None:
        if name != "idle":
            self.timeline.add("host/memory", name, self.now_ps, self.now_ps + duration_ps)
        self.spent_ps[name] += duration_ps
        self.now_ps += duration_ps
