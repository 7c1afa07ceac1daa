"""An option's run as `nearmem embed` makes it, under the best of the policies."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from nearmem.host_driver.embedding.frugal.placement import DoesNotFitError
from nearmem.models.machine import Machine
from nearmem.sims.experiments.embed.run import run_embed
from nearmem.sims.experiments.embed.settings import EmbedSettings
from nearmem.sims.experiments.plan.options import Option
from nearmem.sims.experiments.plan.tried import TRIAL_EFFORT, Tried, Way, misfit, table_bytes
from nearmem.sims.experiments.pool.settings import PoolJob
from nearmem.sims.experiments.pool.workload import Workload
from nearmem.sims.result import Run
from nearmem.sims.setup import Setup

# `fifo` is `frugal` without priorities. Where the host pools, `prefetch` only starts it sooner.
_WITH_A_HOST_TABLE = (
    *((policy, "plain") for policy in ("write-through", "frugal", "prefetch")),
    *(("prefetch", memory) for memory in ("cpu", "pool")),
)
_FINAL_EFFORT = 5 << 19
_FEW_STEPS, _ENOUGH_STEPS = 4, 20
_FINALISTS, _WORTH_A_FINAL = 2, 0.75  # of the best one's value in the race


def on_gpus(option: Option, workload: Workload, job: PoolJob, setup: Setup) -> Tried:
    """The policies race over a few steps, and the best of them then run the whole job."""
    batch, each_gb = job.batch_in(workload.whole), f"{option.machine.device.memory_gb:g} GB each"
    if batch < option.gpus:
        return misfit(option, each_gb, f"a batch of {batch} is too small to share")
    sizes = {"devices": option.gpus, "batch": -(-batch // option.gpus), "dim": job.dim}
    sizes["steps"] = steps = _steps(workload, job)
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
            return run_embed(data, settings, setup.trial(machine, TRIAL_EFFORT)).runs[0]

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
        fitting(ways, setup.trial(option.machine, TRIAL_EFFORT)), key=lambda each: -each.value
    )
    # A whole step needs larger buffers than the race did, so a leader may still lack the room.
    found: list[Tried] = []
    most = _FINALISTS if _step_effort(workload, job) <= _FINAL_EFFORT else 1
    for each in raced:
        if found and (len(found) == most or each.value < _WORTH_A_FINAL * raced[0].value):
            break
        found += fitting([(each.flags["policies"], each.flags["host_memory"])], setup)
    if found:
        short = (
            f"The GPUs are timed over fewer than {_FEW_STEPS} steps, in which a policy can hardly "
            "work ahead. A longer run may favour them."
        )
        best = max(found, key=lambda each: each.value)
        return replace(best, remarks=[short] * (steps < _FEW_STEPS))
    is_large = len(ways) == len(reasons) == 2
    why = "neither the GPUs nor the host hold the tables"
    return misfit(option, each_gb, why if is_large else reasons[-1])


def _step_effort(workload: Workload, job: PoolJob) -> float:
    return job.batch_in(workload.whole) * workload.sample_effort(job)


def _steps(workload: Workload, job: PoolJob) -> int:
    """A policy that works ahead shows its gain only over several steps, so it may get more samples
    than the other options."""
    batch = job.batch_in(workload.whole)
    steps = min(int(_FINAL_EFFORT / _step_effort(workload, job)), _ENOUGH_STEPS)
    steps = max(steps, len(workload.timed(job)) // batch, 2)
    return steps if workload.generator else min(steps, len(workload.whole) // batch)
