"""Whole training jobs for a linear model, against which the schedulers on the RTL are checked."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nearmem.models.reference.linear.kernel import Array, Batches, Scaled


@dataclass(frozen=True, kw_only=True)
class Job:
    batches: Batches
    samples: int
    """The number of samples, without the rows of zeros that fill the last batch."""
    rates: Sequence[float]
    """The step size of each epoch."""
    class_weights: tuple[float, float]
    penalty: str
    strength: float
    rho: float
    relaxation: float
    pull_period: int
    """The steps that ADMM takes between two pulls towards its anchor."""
    local_steps: int = 1
    """The steps that MA-SGD takes between two averages."""

    def scaled(self, rate: float) -> Scaled:
        """Turns a sum over one worker's batch into `rate` times its mean."""
        per_batch = self.samples / (self.batches.count * self.batches.workers)
        return self.batches.arithmetic.scaled(self.class_weights, rate / per_batch)

    def copies(self, weights: Array) -> Array:
        return np.tile(self.batches.arithmetic.held(weights), (self.batches.workers, 1))

    def regularised(self, weights: Array, step: float) -> Array:
        amount, plain = step * self.strength, weights[:-1]
        if self.penalty == "l1":
            plain = plain - np.clip(plain, -amount, amount)
        else:
            plain = plain / (1 + amount)
        return self.batches.arithmetic.rounded(np.append(plain, weights[-1]))


def admm(job: Job) -> dict[str, Array]:
    batches, arithmetic = job.batches, job.batches.arithmetic
    consensus = np.zeros(batches.width)
    duals = np.zeros((batches.workers, batches.width))
    for rate in job.rates:
        local, anchors, by = (
            job.copies(consensus),
            arithmetic.held(consensus - duals),
            job.scaled(rate),
        )
        stiffness = rate * job.rho * batches.count / math.ceil(batches.count / job.pull_period)
        for first in range(0, batches.count, job.pull_period):
            for batch in range(first, min(first + job.pull_period, batches.count)):
                batches.step(local, batch, by)
            local = arithmetic.pulled(local, anchors, stiffness / (1 + stiffness))
        moves = arithmetic.real(local) - consensus
        duals += arithmetic.rounded(consensus + moves * job.relaxation)
        consensus = job.regularised(duals.sum(axis=0) / batches.workers, 1 / job.rho)
        duals = arithmetic.rounded(duals - consensus)
    return {"weights": consensus, "duals": duals}


def ma_sgd(job: Job) -> dict[str, Array]:
    batches = job.batches
    weights = np.zeros(batches.width)
    for rate in job.rates:
        by = job.scaled(rate)
        local, steps = job.copies(weights), 0
        for batch in range(batches.count):
            batches.step(local, batch, by)
            if (steps := steps + 1) == job.local_steps or batch == batches.count - 1:
                total = batches.arithmetic.real(local.sum(axis=0))
                weights = job.regularised(total / batches.workers, rate * steps)
                local, steps = job.copies(weights), 0
    return {"weights": weights}


def ga_sgd(job: Job) -> dict[str, Array]:
    batches, by = job.batches, job.scaled(1.0)
    # All workers hold the same weights, so they might as well be one.
    merged = replace(batches, labels=batches.labels.reshape(batches.count, 1, -1))
    weights = np.zeros(batches.width)
    for rate in job.rates:
        for batch in range(batches.count):
            (sums,) = merged.sums(batches.arithmetic.held(weights[None]), batch, by)
            gradient = batches.arithmetic.gradient(sums, by) / batches.workers
            weights = job.regularised(weights - rate * gradient, rate)
    return {"weights": weights}


JOBS: dict[str, Callable[[Job], dict[str, Array]]] = {
    "admm": admm,
    "ma-sgd": ma_sgd,
    "ga-sgd": ga_sgd,
}
