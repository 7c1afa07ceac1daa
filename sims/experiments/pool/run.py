"""One trace, pooled on the host and near memory."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from typing import Any

import numpy as np

from nearmem.host_driver import progress
from nearmem.host_driver.data import (
    ReadOptions,
)
from nearmem.host_driver.data.limits import size_text
from nearmem.host_driver.data.types import Trace
from nearmem.host_driver.pooling.batches import batches_of
from nearmem.host_driver.pooling.demand import Demand
from nearmem.host_driver.pooling.placement import place
from nearmem.models.settings import keywords, like
from nearmem.sims.experiments.pool.choice import Runs, choose, measure_s
from nearmem.sims.experiments.pool.design import NAME, Design, rtl_estimate_s
from nearmem.sims.experiments.pool.memories import memory_remarks, overflow_remark
from nearmem.sims.experiments.pool.serving import Arrivals
from nearmem.sims.experiments.pool.settings import PoolJob
from nearmem.sims.experiments.pool.summary import (
    add_errors,
    break_even_bag,
    cold_start,
    remarks,
    verdict,
)
from nearmem.sims.experiments.pool.verify import KEPT_BYTES, Outputs, Reference, trained_rows
from nearmem.sims.experiments.pool.workload import TraceSource, Workload
from nearmem.sims.result import Result, Run
from nearmem.sims.setup import Setup, Simulation
from nearmem.sims.unused_keys import name_unused_keys

__all__ = ["PoolJob", "compare_pooling", "run_pool"]


@dataclass(frozen=True)
class _Arguments(Simulation, PoolJob):
    trace: TraceSource
    _: KW_ONLY
    timing_only: bool = like(Setup, "timing_only")
    reading: ReadOptions | None = None


@keywords(_Arguments)
def compare_pooling(given: _Arguments) -> Result:
    """Pools a trace on the host and near memory, as `nearmem pool` does.

    `trace` is a file, a generator such as "zipf:rows=1e6,bag=40", a Trace, a dict with the keys of
    an .npz trace, or an array of bags. `optimizer` is a name, a file, a subclass of Optimizer or
    an object of one. The result has the runs "host" and "near-memory", and a verdict.
    """
    setup = Setup.of(given)
    return name_unused_keys(run_pool(given.trace, given, setup, given.reading), setup.machine)


def run_pool(
    source: TraceSource,
    job: PoolJob,
    setup: Setup,
    reading: ReadOptions | None = None,
) -> Result:
    given, setup = setup, setup.with_ranks(job.ranks)
    machine = setup.machine
    workload = setup.once("workload", lambda: Workload.read(source, reading, setup.seed))
    if setup.trial_effort:
        short = workload.shortened(job, setup.trial_effort / 2)
        runs = setup.once("pool trial", lambda: Runs.of(workload, short, setup)).on(machine)
    else:
        runs = Runs.of(workload, job, setup)
    trace, demands = runs.trace, runs.demands
    layouts = setup.once("layouts", lambda: place(demands, machine, machine.units, job.placement))
    if setup.engine == "rtl":
        setup.announce(NAME, rtl_estimate_s(demands, layouts, machine))
    design, on_units, trial_speedup = setup.once("design", lambda: choose(runs, layouts))
    (near, doubts), (host, _) = runs.run(design), runs.run(None)
    if setup.trial_effort:
        return Result(command="pool", config=given.config(), runs=[host, near])
    if not setup.timing_only:
        _add_host_values(host, near, trace, job, setup, demands, design)
    speedup = measure_s(host, job) / ours_s if (ours_s := measure_s(near, job)) else 1.0
    filled = sum(np.count_nonzero(np.diff(bags.offsets)) for bags in trace.tables)
    has_break_even = not job.qps and job.placement != "hybrid" and all(e.units for e in on_units)
    near.metrics |= {
        "speedup": speedup,
        "mean_bag": sum(len(bags.indices) for bags in trace.tables) / int(filled),
        "break_even_bag": break_even_bag(demands, on_units, machine, trial_speedup or speedup)
        if has_break_even
        else None,
    }
    named: dict[str, Any] = {
        "trace": os.fspath(source) if isinstance(source, str | os.PathLike) else trace.description,
        "reading": asdict(reading or ReadOptions()),
    }
    gain_s = 0 if job.qps else (host.time_s or 0) - (near.time_s or 0)
    arrivals = Arrivals.of(trace, job, setup.seed)
    add_errors([host, near], setup.engine, arrivals, bool(doubts))
    return Result(
        command="pool",
        config=given.config(**named, **job.config(trace, machine)),
        runs=[host, near],
        verdict=verdict(
            host, near, job, design.layouts, machine, trial_speedup, has_break_even=has_break_even
        ),
        remarks=[
            *given.machine.channels_remark(job.ranks),
            *(() if job.placement == "hybrid" else overflow_remark(layouts, machine)),
            *memory_remarks(design.layouts, machine, gain_s),
            *remarks(job, demands, arrivals),
            *([] if workload.generator or runs.warm_rows else cold_start(host, machine)),
            *doubts,
        ],
    )


def _add_host_values(
    host: Run,
    near: Run,
    trace: Trace,
    job: PoolJob,
    setup: Setup,
    demands: Sequence[Demand],
    design: Design,
) -> None:
    """The host adds in index order, as PyTorch does."""
    if "pooled" not in near.arrays and setup.checkpoints:
        progress.note(
            f"The pooled rows exceed {size_text(KEPT_BYTES)}, so only their digest is kept."
        )
    is_reference = near.verified or near.engine == "model"
    is_in_order = all(
        layout.row_parts == 1 and not (design.is_hybrid and layout.units)
        for layout in design.layouts
    )
    if is_reference and is_in_order:
        host.digest, host.arrays = near.digest, near.arrays
        return
    reference = Reference(trace, job, setup.seed, [1] * len(demands), demands)
    outputs = Outputs(trace, demands)
    for batch in batches_of(trace, job.batch_in(trace)):
        outputs.add(reference.step(batch))
    trained = trained_rows(trace, demands, reference.read) if job.train else {}
    host.digest, host.arrays = outputs.finish(trained)
