"""Tries each option on one trace, and ranks them by their speed for their price."""

import os
from dataclasses import KW_ONLY, asdict, dataclass, replace
from typing import Any

from threadpoolctl import threadpool_limits

from nearmem.host_driver import progress
from nearmem.host_driver.data import ReadOptions
from nearmem.host_driver.data.limits import size_text
from nearmem.host_driver.data.types import Trace
from nearmem.models.machine import Machine, load_machine
from nearmem.models.machine.files import MachineSource
from nearmem.models.settings import declared, keywords, like
from nearmem.sims.experiments.plan import summary
from nearmem.sims.experiments.plan.commands import command
from nearmem.sims.experiments.plan.on_gpus import on_gpus
from nearmem.sims.experiments.plan.options import options
from nearmem.sims.experiments.plan.scenarios import scenarios
from nearmem.sims.experiments.plan.settings import PlanJob
from nearmem.sims.experiments.plan.tried import table_bytes
from nearmem.sims.experiments.plan.without_gpus import without_gpus
from nearmem.sims.experiments.pool.workload import TraceSource, Workload
from nearmem.sims.report.tables import COMMANDS, OPTIONS
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup

_UNSAVED = "trace.npz"


@dataclass(frozen=True)
class _Arguments(PlanJob):
    trace: Any
    _: KW_ONLY
    machine: MachineSource = None
    seed: int | None = like(Setup, "seed")
    reading: ReadOptions | None = None


@keywords(_Arguments)
def plan(given: _Arguments) -> Result:
    """Ranks what one could buy for a trace, as `nearmem plan` does.

    `trace` is whatever `compare_pooling` takes, or what `nearmem.torch.record` gave. `machine` is
    the host that you have. The result has a run for each option, the best first, and a verdict.
    """
    recorded = getattr(given.trace, "trace", None)
    source = recorded if isinstance(recorded, Trace) else given.trace
    named = os.fspath(given.machine) if isinstance(given.machine, str | os.PathLike) else None
    with threadpool_limits(1):
        return run_plan(
            source, given, load_machine(given.machine), named, given.seed or 0, given.reading
        )


def run_plan(
    source: TraceSource,
    asked: PlanJob,
    mine: Machine,
    named: str | None,
    seed: int,
    reading: ReadOptions | None,
) -> Result:
    """`named` is the presets and files that `mine` began with, for the commands to name."""
    setup = Setup(machine=mine, engine="model", timing_only=True, seed=seed)
    workload, reading = Workload.read(source, reading, seed), reading or ReadOptions()
    job, remarks = asked.sized(workload, mine.host.cache_mb)
    job.check(workload.timed(job), setup)
    rows, size_bytes = sum(bags.rows for bags in workload.whole.tables), table_bytes(workload, job)
    remarks.insert(0, f"The tables have {rows:,} rows, and take {size_text(size_bytes)}.")
    every, tried = list(options(mine, size_bytes, train=job.train)), []
    for number, option in enumerate(every, 1):
        with progress.task(f"{number} of {len(every)}: trying {option.name}"):
            run = on_gpus if option.gpus else without_gpus
            tried.append(run(option, workload, job, replace(setup, machine=option.machine)))
    remarks += dict.fromkeys(remark for each in tried for remark in each.remarks)
    tried.sort(key=lambda each: -each.value)
    ranked = [each for each in tried if not each.run.not_run]
    found = scenarios(ranked, mine)

    file = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    commands = {e.option.name: command(e, file or _UNSAVED, reading, named, seed) for e in ranked}
    if file is None:
        remarks.append(f"The commands expect this trace in a file called {_UNSAVED}.")
    if job.train and mine.device.measured_step_us:
        remarks.append("device.measured_step_us is left out, since only the GPUs would pay for it.")
    runs = [summary.described(each, found) for each in tried]
    settings = job.config(workload.whole, mine)
    return Result(
        command="plan",
        config=setup.config(
            trace=file or workload.whole.description,
            reading=asdict(reading),
            **{name: settings[name] for name in declared(PlanJob)},
        ),
        runs=runs,
        verdict=summary.verdict(ranked, found, commands, job.batch_in(workload.whole)),
        remarks=remarks,
        tables={
            OPTIONS: list(map(summary.row, tried, runs)),
            COMMANDS: [{"option": name, "command": text} for name, text in commands.items()],
        },
        sensitivity=[summary.record(ranked, found)] if ranked else [],
    )
