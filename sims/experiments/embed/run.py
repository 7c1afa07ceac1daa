"""Embedding training over PCIe: one run for each policy and each kind of host memory."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from nearmem.host_driver import progress
from nearmem.host_driver.checkpoint import Checkpoint
from nearmem.host_driver.data.generators import TraceGenerator
from nearmem.host_driver.data.types import Trace
from nearmem.host_driver.embedding.frugal.placement import DoesNotFitError
from nearmem.host_driver.embedding.frugal.policies import POLICIES, FlushPolicy
from nearmem.host_driver.embedding.loop import Loop
from nearmem.host_driver.embedding.store import Training
from nearmem.host_driver.pooling.layout import Layout
from nearmem.models.learners import LEARNERS
from nearmem.models.learners.base import Ints, Learner, Options
from nearmem.models.reference.comparison import digest_of
from nearmem.sims.experiments.embed import arrays, summary
from nearmem.sims.experiments.embed.data import (
    build_learner,
    job_data,
    keys_per_step,
    require_window_memory,
)
from nearmem.sims.experiments.embed.settings import (
    EmbedSettings,
    Variant,
    learner_class,
    policy_classes,
    require_no_card,
    variants,
)
from nearmem.sims.experiments.embed.stores import Simulated, Stores
from nearmem.sims.experiments.embed.verify import naming_the_run
from nearmem.sims.experiments.optimizers import find_optimizer
from nearmem.sims.experiments.pool.design import rtl_estimate_s
from nearmem.sims.experiments.pool.memories import memory_remarks
from nearmem.sims.experiments.pool.summary import capacity_note
from nearmem.sims.result import Result, Run
from nearmem.sims.setup import Setup, Stopwatch
from nearmem.sims.system.memory.warm import stored_warm_rows, warm_rows

# Rough costs of simulating, for the notice before a long run.
_WALL_S_PER_STEP = 0.003
_WALL_S_PER_KEY = 5e-7
_WALL_S_PER_LINK_BYTE = 2e-8
_DEVICE_EFFORT = 6000  # a device's empty step takes as long to simulate as so many look-ups
# Far from the run's own steps: a short run must not find its very keys preloaded.
_PROFILED_STEPS = range(2**30, 2**30 + 32)


def run_embed(data: Any, settings: EmbedSettings, setup: Setup, test: Any = None) -> Result:
    """`data` and `test` are what a reader gave, a TraceGenerator, or what an own learner takes."""
    given, setup = setup, setup.with_ranks(settings.ranks)
    require_no_card(setup.machine)
    machine, policies = setup.machine, policy_classes(settings.policies)
    made, optimizer = variants(policies, settings.host_memory), find_optimizer(settings.optimizer)
    ranks = machine.ranks
    sizes = {name: getattr(settings, name) for name in ("devices", "batch", "dim", "steps", "rate")}
    options = Options(**sizes, seed=setup.seed, is_adaptive=optimizer.state_size(1) > 0)
    build = partial(build_learner, learner_class(settings.learner, data), data, test)
    learner = setup.once("learner", partial(build, options))
    if effort := setup.trial_effort / len(made):
        options = setup.once("trial", partial(_shortened, options, learner, effort))
        learner = setup.once("trial's learner", partial(build, options))
    require_window_memory(learner, settings.tuning, values=not setup.timing_only)
    training = Training(learner, machine, optimizer, settings.tuning, values=not setup.timing_only)
    stores = Stores(training, setup, learner.batches(0), partial(_profile, learner))
    misfits = _misfits(stores, made)
    job = {
        "learner": learner.name,
        **{name: getattr(learner, name) for name in sizes},
        "optimizer": optimizer.name,
        **asdict(settings.tuning),
    }
    if checkpoints := setup.checkpoints:
        kept = checkpoints.with_stored_defaults([each.name for each in made], settings, job)
        if kept != settings:
            return run_embed(data, kept, given, test)
        fingerprint = checkpoints.fingerprint(job_data(learner, data, test))
        shared = setup.with_common({**job, "data": fingerprint, "ranks": ranks})
    setup.announce("embed", *(learner.steps * each for each in _step_estimates_s(stores, made)))
    runs, remarks = [], summary.idle_options(settings, made, setup)
    for variant in made:
        if variant in misfits:
            runs.append(
                Run(name=variant.name, engine=setup.engine, time_s=None, not_run=misfits[variant])
            )
            continue
        checkpoint = Checkpoint()
        if checkpoints:
            memory = f"{variant.memory} of {ranks} ranks" if variant.is_pooled else "plain"
            code = variant.policy, type(learner), optimizer
            identity = shared | {"host_memory": memory}
            checkpoint = checkpoints.open(variant.name, identity, settings, code)
        # A user's learner may keep state, which must not carry over from one run to the next.
        own = learner if type(learner) in LEARNERS.values() else build(options)
        runs.append(_run(stores, variant, own, data, checkpoint, remarks))

    described = {"description": getattr(data, "description", None)}
    config = given.config(**job, policy=[each.name for each in policies], **described)
    config |= {
        "host_memory": settings.host_memory,
        "ranks": ranks,
        "assumed_step_us": learner.ASSUMED_STEP_US,
    }
    remarks += given.machine.channels_remark(settings.ranks)
    has_peers = machine.device.peer_to_peer or learner.devices == 1
    if machine.has_two_drams and all(variant.is_pooled for variant in made):
        has_units = any(variant.memory == "pool" for variant in made)
        on_host = [Layout(demand.shape, "host", ()) for demand in stores.demands]
        remarks += memory_remarks(stores.layouts if has_units else on_host, machine)
    elif any(issubclass(policy, FlushPolicy) for policy in policies):
        remarks += machine.capacity_remark(stores.table_bytes)
    remarks += summary.unlike_memories(made, machine)
    if any(variant.memory == "pool" for variant in made):
        remarks += capacity_note(stores.layouts, machine)
    if isinstance(data, Trace) and (used := learner.steps * learner.samples_per_step) > len(data):
        remarks.append(f"The trace has {len(data):,} samples, so it is repeated to give {used:,}.")
    return Result(
        command="embed",
        config=config,
        runs=runs,
        verdict=summary.verdict(runs, made, learner.steps, has_peers=has_peers),
        remarks=list(dict.fromkeys(remarks)),
        tables={"Each step": summary.per_step(runs, learner.steps)},
    )


def _shortened(options: Options, learner: Learner, effort: float) -> Options:
    """Fewer steps for a trial, and smaller ones only where two would be too much."""
    step_effort = max(2 * keys_per_step(learner) * max(learner.dim / 64, 1), 1)
    steps = max(int(effort / (step_effort + _DEVICE_EFFORT * learner.devices)), 2)
    batch = math.ceil(learner.batch * effort / (2 * step_effort))
    return replace(options, steps=min(steps, learner.steps), batch=min(batch, learner.batch))


def _misfits(stores: Stores, made: Sequence[Variant]) -> dict[Variant, str]:
    """The runs that the devices have no room for, and why. If that is all, it is an error."""
    reasons = {}
    for variant in made:
        try:
            if variant.policy and not variant.is_pooled:
                stores.placement(variant.policy)
        except DoesNotFitError as error:
            reasons[variant] = str(error)
            if len(reasons) == len(made):
                raise
    return reasons


def _run(
    stores: Stores,
    variant: Variant,
    learner: Learner,
    data: Any,
    checkpoint: Checkpoint,
    remarks: list[str],
) -> Run:
    setup, watch = stores.setup, Stopwatch()
    with stores.open(variant, learner) as simulated:
        loop = Loop(learner, simulated.trainer)
        warm = partial(_warm_cache, stores, simulated, learner, data)
        with progress.task(variant.name, learner.steps) as advance, naming_the_run(variant.name):
            with watch.running():
                trained = loop.train(checkpoint, advance, warm)
        run = summary.describe(simulated, setup, learner.steps * learner.samples_per_step)
        remarks += (doubts := simulated.remarks())
    summary.add_error(run, bool(doubts))
    run.wall_s, run.history = watch.total_s - simulated.trainer.reference_s, loop.history.points
    if not setup.timing_only:
        optimizer = stores.training.optimizer
        run.arrays, run.ids = arrays.tables(learner, optimizer, trained, learner.constants)
        run.digest = digest_of(run.arrays)
        run.metrics = (quality := arrays.quality(learner, trained)) | run.metrics
        run.history[-1] |= quality
    return run


def _warm_cache(
    stores: Stores, simulated: Simulated, learner: Learner, data: Any, first_step: int
) -> None:
    """A CPU that pools a generator's look-ups, or a part of a trace, has long been doing so."""
    if simulated.variant.memory != "cpu":
        return
    steps, size, rows = range(first_step, learner.steps), learner.samples_per_step, {}
    cache = [each.shape for each in stores.demands], stores.setup.machine.host.cache_mb
    # An own learner's tables may differ from the generator's.
    if isinstance(data, TraceGenerator) and tuple(t.rows for t in learner.tables) == data.rows:
        rows = warm_rows(data, (data.batch(step, size) for step in steps), *cache)
    elif (
        isinstance(data, Trace)
        and type(learner) in LEARNERS.values()
        and steps.stop * size < len(data)
    ):
        rest, samples = data.between(first_step * size, len(data)), len(steps) * size
        found = partial(stored_warm_rows, rest, samples, *cache)
        rows = stores.setup.once(f"warm rows of {steps} × {size} in {cache[1]} MB", found)
    if rows:
        simulated.system.cpu.preload(rows, updated=True)


def _profile(learner: Learner) -> Ints:
    return np.concatenate([own.keys for step in _PROFILED_STEPS for own in learner.batches(step)])


def _step_estimates_s(stores: Stores, made: Sequence[Variant]) -> tuple[float, float]:
    """A step's wall time over all runs, in RTL and with `--engine model`."""
    model, machine = stores.training.model, stores.setup.machine
    keys = sum(len(batch.keys) for batch in stores.batches)
    step_bytes = 4 * (keys * model.dim + model.devices * len(model.initial_dense))
    rtl_s = model_s = len(made) * (_WALL_S_PER_STEP + keys * _WALL_S_PER_KEY)
    for variant in made:
        if variant.memory == "pool":
            rtl_s += rtl_estimate_s(stores.demands, stores.layouts, machine)
        elif not variant.is_pooled:
            hops = 4 if variant.policy is POLICIES["bounce"] else 2
            rtl_s += hops * step_bytes * _WALL_S_PER_LINK_BYTE
    return rtl_s, model_s
