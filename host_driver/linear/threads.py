"""The baseline: training on the host's own threads, on the same 16-bit samples as the DPUs get.

Each thread runs SGD in floating point on its share of the samples and on its own copy of the
model, so no two threads write to one cache line. By default the copies are averaged often at
first, and ever more rarely. A batch stays in the core's cache between its two passes, so an epoch
reads each sample once. sims/bench/sgd.cpp has the loops.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nearmem.host_driver.data.limits import require_memory
from nearmem.host_driver.linear.algorithms import MaSgd, State
from nearmem.host_driver.linear.formats import FEATURE_BITS, Array, is_sparse, to_fixed, to_real
from nearmem.host_driver.linear.job import Samples
from nearmem.host_driver.linear.plan import Plan, make_plan
from nearmem.host_driver.linear.scaling import is_one_hot
from nearmem.host_driver.linear.settings import EPOCH, Settings
from nearmem.host_driver.linear.shards import Shards
from nearmem.host_driver.platform import Platform, Work, perform
from nearmem.host_driver.progress import Advance
from nearmem.models.machine import Machine
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.reference.linear.kernel import Batches, Floating

CPU = "cpu"
BATCH = 4
"""Samples in a thread's step: enough to share the loads and stores of the weights."""
_LEAST_STEPS = 64
"""On little data, fewer threads take part, so that each has this many steps in an epoch."""
_WEIGHT_BYTES = 4
# By default, the first average waits until a thread's steps have cost about as much as it does.
_VALUES_PER_WEIGHT, _VALUES_PER_BARRIER, _SPARSE_VALUE_COST = 4, 8192, 4
_GROWTH = 8
"""Later, the steps between two averages are all steps so far, divided by this."""


class Shares(NamedTuple):
    """The shares of some reads that a core's own caches cannot serve."""

    cached: float
    missed: float


@dataclass(frozen=True)
class ThreadJob:
    plan: Plan
    """Its `dpus` are the threads, and its `local_steps` come before the first average."""
    is_periodic: bool
    """Whether as many steps come before every average."""
    samples: Samples
    machine: Machine
    sample_bytes: float
    data: Shares
    """Where the samples are after the first epoch."""
    copies: Shares
    """Where the threads' copies of the model are."""
    uses: Shares
    """Where the weight of a stored value is."""

    @classmethod
    def of(cls, settings: Settings, samples: Samples, machine: Machine) -> "ThreadJob":
        """The caches keep the most used weights first, and then as many samples as they can."""
        plan, host = _plan(settings, samples, machine.host.threads), machine.host
        own, shared = host.core_cache_kib * 2**10, host.cache_mb * 2**20 / plan.dpus
        model_bytes, sample_bytes = _WEIGHT_BYTES * samples.summary.width, _sample_bytes(samples)
        ends = np.array([own, own + shared])
        copies = uses = np.minimum(ends / model_bytes, 1)
        if is_sparse(samples.x) and model_bytes > own:
            uses = _share_of_uses(samples.x, ends / _WEIGHT_BYTES)
        data = np.clip((ends - model_bytes) * plan.dpus / (sample_bytes * plan.samples), 0, 1)
        shares = (
            Shares(float(both - near), float(1 - both)) for near, both in (data, copies, uses)
        )
        return cls(plan, bool(settings.cpu_steps), samples, machine, sample_bytes, *shares)

    @property
    def data_bytes(self) -> int:
        return round(self.sample_bytes * self.plan.samples)

    def require_host_memory(self) -> None:
        threads, width = self.plan.dpus, self.samples.summary.width
        what = f"{threads:,} threads' models of {width:,} weights (--timing-only keeps none)"
        require_memory(what, 32 * threads * width)

    def rounds(self, epoch: int) -> Iterator[range]:
        """The steps between two averages, counted from the start of the run."""
        first, end = epoch * self.plan.batches, (epoch + 1) * self.plan.batches
        while first < end:
            steps = max(self.plan.local_steps, 0 if self.is_periodic else first // _GROWTH)
            last = end if first + steps * (1 if self.is_periodic else 1.5) > end else first + steps
            yield range(first, last)
            first = last

    def stepping(self, steps: range) -> tuple[Work, Work]:
        """The pass over the samples, and the weights that it fetches from outside the core."""
        plan, page_bytes = self.plan, self.machine.dram.page_bytes
        samples = plan.samples * len(steps) / plan.batches
        values, size_bytes = samples * self.samples.summary.nonzeros, samples * self.sample_bytes
        data = self.data if steps.start >= plan.batches else Shares(0, 1)
        scattered = is_sparse(self.samples.x)
        weight_bytes = values * (BURST_BYTES if scattered else _WEIGHT_BYTES / plan.batch)
        stream = Work(
            threads=plan.dpus,
            trained_samples=round(samples),
            dense_values=round(values) * (not scattered),
            sparse_values=round(values) * scattered,
            cached_bytes=round(data.cached * size_bytes),
            read_bytes=round(data.missed * size_bytes),
            row_bytes=page_bytes,
            is_prefetched=not scattered,  # as `nearmem validate --only host` finds
        )
        weights = Work(
            threads=plan.dpus,
            cached_bytes=round(self.uses.cached * weight_bytes),
            read_bytes=round(self.uses.missed * weight_bytes),
            written_bytes=round(self.uses.missed * weight_bytes),
            row_bytes=BURST_BYTES if scattered else page_bytes,
        )
        return stream, weights

    def averaging(self) -> Work:
        """Between two barriers, each thread sums and penalises one slice of all the copies. Every
        thread then reads the whole mean."""
        threads, model_bytes = self.plan.dpus, _WEIGHT_BYTES * self.samples.summary.width
        all_bytes = threads * model_bytes * (threads > 1)
        missed_bytes = round(self.copies.missed * all_bytes)
        return Work(
            threads=threads,
            barrier_waits=2 * threads * (threads > 1),
            added_bytes=all_bytes,
            applied_bytes=model_bytes,
            cached_bytes=2 * all_bytes - missed_bytes,
            read_bytes=missed_bytes,
            written_bytes=missed_bytes,
            row_bytes=self.machine.dram.page_bytes,
        )


class Threads:
    """Runs a job on a platform's CPU. Without a `seed` for the shuffle, only time passes."""

    def __init__(self, job: ThreadJob, platform: Platform, seed: int | None = None) -> None:
        self.counters = Counter[str]()
        self._job, self._platform = job, platform
        self._batches = None if seed is None else _batches(job, seed)

    def epochs(
        self,
        state: State | None = None,
        done: int = 0,
        on_progress: Advance = lambda epochs: None,
        on_model: Callable[[Array], None] = lambda weights: None,
    ) -> Iterator[State]:
        """The state after each epoch, from the start or from `state` after `done` of them."""
        job, plan = self._job, self._job.plan
        weights = (
            state["weights"] if state else np.zeros(self._batches.width if self._batches else 0)
        )
        for epoch in range(done, len(plan.rates)):
            for steps in job.rounds(epoch):
                perform(self._platform, "steps", *job.stepping(steps))
                perform(self._platform, "average", job.averaging())
                self.counters.update(steps=len(steps), averages=1)
                if self._batches:
                    weights = self._descend(self._batches, weights, steps)
                    on_model(weights)
                on_progress(len(steps) / plan.batches)
            # The model is kept in the DPUs' format, as every run's is.
            kept = to_real(to_fixed(weights))
            self.counters["host_saturations"] += int(np.count_nonzero(abs(kept - weights) > 1e-3))
            yield {"weights": (weights := kept)}

    def _descend(self, batches: Batches, weights: Array, steps: range) -> Array:
        """The rate falls evenly to 0 over the run."""
        plan = self._job.plan
        rates = plan.rates[0] * (1 - np.array(steps) / (plan.batches * len(plan.rates)))
        copies, batch = np.tile(weights, (plan.dpus, 1)), plan.samples / (plan.batches * plan.dpus)
        for step, rate in zip(steps, rates, strict=True):
            by = batches.arithmetic.scaled(plan.class_weights, rate / batch)
            batches.step(copies, step % plan.batches, by)
        return plan.regularise(copies.mean(axis=0), rates.sum())


def index_bytes(width: int) -> int:
    return -(-(width - 1).bit_length() // 8)


def _plan(settings: Settings, samples: Samples, threads: int) -> Plan:
    """The objective is the user's, but none of the settings that suit the DPUs' steps apply."""
    data = samples.summary
    threads = min(threads, max(data.samples // (BATCH * _LEAST_STEPS), 1))
    own = replace(settings, dpus=threads, batch=BATCH, rate=settings.cpu_rate, shards="shuffled")
    plan = make_plan(MaSgd(EPOCH), own, data)
    step_values = plan.batch * data.nonzeros * (_SPARSE_VALUE_COST if is_sparse(samples.x) else 1)
    usual = math.ceil((_VALUES_PER_WEIGHT * data.width + 2 * _VALUES_PER_BARRIER) / step_values)
    return replace(
        plan,
        local_steps=min(settings.cpu_steps or usual, plan.batches),
        rates=tuple(plan.rates[0] * (1 - e / settings.epochs) for e in range(settings.epochs)),
    )


def _sample_bytes(samples: Samples) -> float:
    """A value takes two bytes unless all are 1, and a sparse one has an index. Two more bytes
    hold the label and a sparse sample's length."""
    x, data = samples.x, samples.summary
    return 2 + data.nonzeros * (index_bytes(data.width) * is_sparse(x) + 2 * (not is_one_hot(x)))


def _share_of_uses(x: Any, counts: Array) -> Array:
    """The share of the non-zeros that falls on each of these `counts` of the commonest features.

    Half of the samples rank the features and the other half is counted, so that a few samples can
    stand for many.
    """
    middle = x.indptr[x.shape[0] // 2]
    ranking, uses = (np.bincount(e, minlength=x.shape[1]) for e in np.split(x.indices, [middle]))
    covered = np.append(0, np.cumsum(uses[np.argsort(-ranking, kind="stable")]))
    return np.asarray(covered[np.minimum(counts, x.shape[1]).astype(int)] / covered[-1])


def _batches(job: ThreadJob, seed: int) -> Batches:
    plan, samples = job.plan, job.samples
    shards = Shards.deal(samples.x, samples.y, plan.dpus, plan.batch, seed).in_fixed_point()
    return Batches(shards.x * np.float32(2**-FEATURE_BITS), shards.labels, plan.loss, Floating())
