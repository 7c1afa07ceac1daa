"""An option's run as `nearmem pool` makes it."""

from collections.abc import Sequence
from functools import partial

from nearmem.host_driver.pooling.layout import Layout
from nearmem.host_driver.pooling.placement import fits, place
from nearmem.models.machine import Machine
from nearmem.sims.experiments.plan.options import Option
from nearmem.sims.experiments.plan.tried import TRIAL_EFFORT, Tried, Way, misfit, table_bytes
from nearmem.sims.experiments.pool.choice import Runs, choose
from nearmem.sims.experiments.pool.design import Design
from nearmem.sims.experiments.pool.settings import PoolJob
from nearmem.sims.experiments.pool.summary import add_errors, cold_start
from nearmem.sims.experiments.pool.workload import Workload
from nearmem.sims.report.verdicts import speed
from nearmem.sims.result import Run
from nearmem.sims.setup import Setup

_BEYOND_REACH = 2  # no halved or doubled rate makes up for such a slowness


def without_gpus(option: Option, workload: Workload, job: PoolJob, setup: Setup) -> Tried:
    machine, size_bytes = option.machine, table_bytes(workload, job)
    what, room_gib = _hardware(option), machine.host_gib
    if machine.cxl.enabled:
        room_gib = max(room_gib, machine.ranks * machine.dram.rank_gib)
    if size_bytes > room_gib * 2**30:
        return misfit(option, what, f"the tables do not fit in {room_gib:,.4g} GiB")
    runs, design, is_idle = Runs.of(workload, job, setup), None, False
    others: dict[Design | None, float] = {}
    if option.has_units:
        layouts = place(runs.demands, machine, machine.units)
        if not fits(layouts, machine) or not _on_units(layouts):
            return misfit(option, what, "the memory of its units has no room for the tables")
        design, on_units, gain = choose(runs, layouts)
        if is_idle := not _on_units(design.layouts):
            others[Design(tuple(on_units))] = 1 / (gain := gain or 1)
            what += (
                f"; unused, as they would {'gain little' if gain >= 1 else 'be ' + speed(1, gain)}"
            )
        else:
            others[None] = runs.trial_s(runs.trace, None) / runs.trial_s(runs.trace, design)
    run, doubts = runs.run(design)
    add_errors([run], "model", None, bool(doubts))
    if not is_idle and (share := run.metrics.get("host_share")):
        what += f"; the CPU serves {share:.0%}"
    names = "train", "dim", "batch", "optimizer", "row_format", "samples"
    flags = {name: getattr(job, name) for name in names}
    # The host's own run is in no RTL, so its command shows the units that lose to it.
    flags["placement"] = "auto" if design else "units"
    short = Runs.of(workload, workload.shortened(job, TRIAL_EFFORT), setup)
    ways = [
        Way(slowness, partial(_repeated, short, each))
        for each, slowness in {design: 1, **others}.items()
        if slowness < _BEYOND_REACH
    ]
    is_cold = not (design or workload.generator or runs.warm_rows)
    return Tried(option, run, what, flags, ways, is_idle, [*cold_start(run, machine)] * is_cold)


def _repeated(runs: Runs, design: Design | None, machine: Machine) -> Run:
    return runs.on(machine).run(design)[0]


def _on_units(layouts: Sequence[Layout]) -> bool:
    return any(layout.units for layout in layouts)


def _hardware(option: Option) -> str:
    machine = option.machine
    if not option.has_units:
        return f"as it is: {machine.host.threads} threads, {machine.host_gib:,.4g} GiB"
    if machine.card.enabled:
        return f"{machine.units} units on {machine.card.memory_gib:,.4g} GiB of HBM"
    size_gib = machine.ranks * machine.dram.rank_gib if machine.cxl.enabled else machine.host_gib
    return f"{machine.units} units on {size_gib:,.4g} GiB"
