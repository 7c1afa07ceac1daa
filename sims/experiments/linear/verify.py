"""Whether a trained model is right."""

from collections import deque

import numpy as np

from nearmem.host_driver.linear.algorithms import State
from nearmem.host_driver.linear.formats import Array, to_fixed
from nearmem.host_driver.linear.job import Job
from nearmem.host_driver.linear.shards import Shards
from nearmem.host_driver.linear.workers import Workers
from nearmem.models.machine import Machine
from nearmem.models.reference.comparison import require_same_bits
from nearmem.models.reference.linear import jobs as linear_jobs
from nearmem.models.reference.linear.kernel import Batches, Fixed, Floating
from nearmem.sims.blocks.dpu.model.block import ComputingDpus
from nearmem.sims.experiments.linear.settings import is_built_in
from nearmem.sims.system.platform import System


def verify(job: Job, state: State, saturations: int, machine: Machine) -> None:
    """Raises MismatchError unless all of the final state is the reference's, bit for bit."""
    if is_built_in(job.algorithm):
        arithmetic = Fixed()
        expected, expected_count = _reference(job, job.fixed, arithmetic), arithmetic.saturations
    else:
        # A user's algorithm has no reference of its own, so it runs again over the kernel's.
        dpus = ComputingDpus(machine.dpu, job, clock=None)
        job.load(dpus, with_data=False)
        (expected,) = deque(
            job.epochs(Workers(dpus, job.layout, job.plan, System(machine))), maxlen=1
        )
        expected_count = dpus.account.counters["saturations"]
    require_same_bits(
        job.algorithm.name, _bits(state, saturations), _bits(expected, expected_count)
    )


def floating_weights(job: Job) -> Array | None:
    """What the same algorithm gives with no rounding; None for a user's own."""
    if not is_built_in(job.algorithm):
        return None
    return _reference(job, job.shards, Floating())["weights"]


def _reference(job: Job, shards: Shards, arithmetic: Fixed | Floating) -> State:
    plan = job.plan
    return linear_jobs.JOBS[type(job.algorithm).name](
        linear_jobs.Job(
            batches=Batches(shards.x, shards.labels, plan.loss, arithmetic),
            samples=plan.samples,
            rates=plan.rates,
            class_weights=plan.class_weights,
            penalty=plan.penalty,
            strength=plan.strength,
            rho=plan.rho,
            relaxation=plan.relaxation,
            pull_period=plan.pull_period,
            local_steps=plan.local_steps,
        )
    )


def _bits(state: State, saturations: int) -> dict[str, Array]:
    arrays: dict[str, Array] = {name: to_fixed(array) for name, array in state.items()}
    return arrays | {"saturations": np.array([saturations], np.int64)}
