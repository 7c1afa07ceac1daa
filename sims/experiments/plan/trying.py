"""Runs the job on one option, and keeps the means to repeat it with other rates."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from nearmem.host_driver.embedding.frugal.placement import DoesNotFitError
from nearmem.host_driver.pooling.layout import Layout
from nearmem.host_driver.pooling.placement import fits, place
from nearmem.models.machine import Machine
from nearmem.sims.experiments.embed.run import run_embed
from nearmem.sims.experiments.embed.settings import EmbedSettings
from nearmem.sims.experiments.plan.options import Option
from nearmem.sims.experiments.pool.choice import Runs, choose
from nearmem.sims.experiments.pool.design import Design
from nearmem.sims.experiments.pool.settings import PoolJob
from nearmem.sims.experiments.pool.summary import add_errors
from nearmem.sims.experiments.pool.workload import Workload
from nearmem.sims.report.verdicts import speed
from nearmem.sims.result import Run
from nearmem.sims.setup import Setup

# `fifo` is never quicker than `frugal`, and where the host pools, none is quicker than `prefetch`.
_WITH_A_HOST_TABLE = (
    *((policy, "plain") for policy in ("write-through", "frugal", "prefetch")),
    *(("prefetch", memory) for memory in ("cpu", "pool")),
)
_TRIAL_EFFORT, _FINAL_EFFORT = 1 << 19, 5 << 19
_ENOUGH_STEPS = 20
_BEYOND_REACH = 2  # no halved or doubled rate makes up for such a slowness
_FINALISTS, _WORTH_A_FINAL = 2, 0.75  # of the best one's value in the race


class Way(NamedTuple):
    """One way to use an option's hardware."""

    slowness: float
    """Its time over that of the way that was chosen."""
    trial: Callable[[Machine], Run]
    """Repeats the start of the job in this way."""


@dataclass(frozen=True)
class Tried:
    option: Option
    run: Run
    what: str
    """The hardware, and how the run uses it."""
    flags: dict[str, Any]
    """The settings of `pool` or `embed` that give this run."""
    ways: Sequence[Way] = ()
    """The run's own, and those that other rates might make quicker."""
    is_idle: bool = False
    """Whether its units are of no use, so that the host does all the work."""

    @property
    def value(self) -> float:
        """Samples a second for each dollar."""
        return (self.run.metrics.get("samples_per_s") or 0) / self.option.price_usd()


def table_bytes(workload: Workload, job: PoolJob) -> int:
    return sum(shape.packed_bytes for shape in job.shapes(workload.whole))


def try_option(option: Option, workload: Workload, job: PoolJob, setup: Setup) -> Tried:
    setup = replace(setup, machine=option.machine)
    return (_on_gpus if option.gpus else _without_gpus)(option, workload, job, setup)


def _without_gpus(option: Option, workload: Workload, job: PoolJob, setup: Setup) -> Tried:
    machine, size_bytes = option.machine, table_bytes(workload, job)
    what, room_gib = _hardware(option), machine.host_gib
    if machine.cxl.enabled:
        room_gib = max(room_gib, machine.ranks * machine.dram.rank_gib)
    if size_bytes > room_gib * 2**30:
        return _misfit(option, what, f"the tables do not fit in {room_gib:,.4g} GiB")
    runs, design, is_idle = Runs.of(workload, job, setup), None, False
    others: dict[Design | None, float] = {}
    if option.has_units:
        layouts = place(runs.demands, machine, machine.units)
        if not fits(layouts, machine) or not _on_units(layouts):
            return _misfit(option, what, "the memory of its units has no room for the tables")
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
    run.metrics["samples_per_s"] = len(runs.trace) / (run.time_s or 1)
    if not is_idle and (share := run.metrics.get("host_share")):
        what += f"; the CPU serves {share:.0%}"
    names = "train", "dim", "batch", "optimizer", "row_format", "samples"
    flags = {name: getattr(job, name) for name in names}
    # The host's own run is in no RTL, so its command shows the units that lose to it.
    flags["placement"] = "auto" if design else "units"
    short = Runs.of(workload, workload.shortened(job, _TRIAL_EFFORT), setup)
    ways = [
        Way(slowness, partial(_repeated, short, each))
        for each, slowness in {design: 1, **others}.items()
        if slowness < _BEYOND_REACH
    ]
    return Tried(option, run, what, flags, ways, is_idle)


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


def _on_gpus(option: Option, workload: Workload, job: PoolJob, setup: Setup) -> Tried:
    """The policies race over a few steps, and the best of them then run the whole job."""
    batch, each_gb = job.batch_in(workload.whole), f"{option.machine.device.memory_gb:g} GB each"
    if batch < option.gpus:
        return _misfit(option, each_gb, f"a batch of {batch} is too small to share")
    sizes = {"devices": option.gpus, "batch": -(-batch // option.gpus), "dim": job.dim}
    sizes["steps"] = _steps(workload, job)
    common = {"learner": "tables", "optimizer": job.optimizer, **sizes}
    data = workload.generator or workload.whole

    def run(policy: str, memory: str, setup: Setup) -> Tried:
        flags: dict[str, Any] = common | {"policies": policy, "host_memory": memory}
        settings = EmbedSettings(**flags)
        (made,) = run_embed(data, settings, setup)
        own = replace(option, has_units=memory == "pool")
        what = {
            "plain": "",
            "cpu": "; the CPU pools",
            "pool": f"; {setup.machine.units} units pool",
        }

        def trial(machine: Machine) -> Run:
            return run_embed(data, settings, setup.trial(machine, _TRIAL_EFFORT)).runs[0]

        return Tried(own, made, policy + what[memory], flags, [Way(1, trial)])

    def fitting(ways: Sequence[tuple[str, str]], setup: Setup) -> Iterator[Tried]:
        for way in ways:
            try:
                yield run(*way, setup)
            except DoesNotFitError as error:
                reasons.append(str(error))

    hop = "p2p" if option.machine.device.peer_to_peer else "bounce"
    ways, reasons = [(f"pooled-{hop}", "plain"), (hop, "plain")], list[str]()
    if table_bytes(workload, job) <= option.machine.host_gib * 2**30:
        ways += _WITH_A_HOST_TABLE
    setup = replace(setup, kept={})
    raced = sorted(
        fitting(ways, setup.trial(option.machine, _TRIAL_EFFORT)), key=lambda each: -each.value
    )
    # A whole step needs larger buffers than the race did, so a leader may still lack the room.
    found: list[Tried] = []
    for each in raced:
        if found and (len(found) == _FINALISTS or each.value < _WORTH_A_FINAL * raced[0].value):
            break
        found += fitting([(each.flags["policies"], each.flags["host_memory"])], setup)
    if found:
        return max(found, key=lambda each: each.value)
    is_large = len(ways) == len(reasons) == 2
    why = "neither the GPUs nor the host hold the tables"
    return _misfit(option, each_gb, why if is_large else reasons[-1])


def _steps(workload: Workload, job: PoolJob) -> int:
    """A policy that works ahead shows its gain only over several steps, so it may get more samples
    than the other options."""
    batch = job.batch_in(workload.whole)
    steps = min(int(_FINAL_EFFORT / (2 * batch * workload.sample_effort(job))), _ENOUGH_STEPS)
    steps = max(steps, len(workload.timed(job)) // batch, 2)
    return steps if workload.generator else min(steps, len(workload.whole) // batch)


def _misfit(option: Option, what: str, reason: str) -> Tried:
    return Tried(
        option, Run(name=option.name, engine="model", time_s=None, not_run=reason), what, {}
    )
