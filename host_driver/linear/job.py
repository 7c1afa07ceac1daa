"""From data and settings to a job that is known to fit the DPUs, and running it there."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearmem.host_driver.blocks.dpu.api import Dpus
from nearmem.host_driver.blocks.dpu.program import Program
from nearmem.host_driver.data.limits import require_memory, size_text
from nearmem.host_driver.data.types import Labelled
from nearmem.host_driver.linear.algorithms import LinearAlgorithm, State
from nearmem.host_driver.linear.formats import Array
from nearmem.host_driver.linear.layout import (
    HEAP,
    MOST_WIDTH,
    STREAM_BYTES,
    Kernel,
    Layout,
    fitted,
    tasklets_for,
)
from nearmem.host_driver.linear.plan import Plan, Summary, make_plan
from nearmem.host_driver.linear.scaling import Scaling, is_one_hot, scaled
from nearmem.host_driver.linear.settings import MOST_BATCH, MOST_DPUS, Settings
from nearmem.host_driver.linear.shards import Shards
from nearmem.host_driver.linear.streams import encode
from nearmem.host_driver.linear.synthetic import Synthetic
from nearmem.host_driver.linear.work import WorkCounts
from nearmem.host_driver.linear.workers import Workers
from nearmem.models.errors import InputError
from nearmem.models.machine.dpu import DpuConfig

_BANK_BYTES_PER_WEIGHT = 12
_SAMPLED_VALUES = 1 << 20
_SAMPLED_DPUS = 8


@dataclass(frozen=True)
class Samples:
    """Scaled training data: all of it, or enough to stand for it where only time matters."""

    x: Any
    y: Array
    scaling: Scaling
    summary: Summary

    @classmethod
    def of(cls, data: Labelled, settings: Settings, config: DpuConfig) -> "Samples":
        count, features = data.x.shape
        require_features(features, config)
        if not 0 < np.count_nonzero(data.y) < count:
            raise InputError(f"the {count:,} training samples are of one class; expected two")
        x, scaling = scaled(data.x, settings.scale)
        return cls(x, data.y, scaling, Summary.of(x, data.y))

    @classmethod
    def standing_for(cls, shape: Synthetic, settings: Settings, config: DpuConfig) -> "Samples":
        least = MOST_BATCH if shape.nonzeros else 2
        count = max(_SAMPLED_VALUES // (shape.nonzeros or shape.features), least)
        some = cls.of(shape.draw(min(count, shape.samples)), settings, config)
        return replace(some, summary=replace(some.summary, samples=shape.samples))


@dataclass(frozen=True)
class Job:
    algorithm: LinearAlgorithm
    plan: Plan
    program: Program
    work: WorkCounts
    shards: Shards
    """The samples in floating point; the DPUs get `fixed`. Stand-ins fill only a few batches."""
    fixed: Shards

    @property
    def layout(self) -> Layout:
        return self.work.layout

    @property
    def bank_bytes(self) -> int:
        return self.work.bank_bytes(self.plan.batches)

    def load(self, dpus: Dpus, *, with_data: bool = True) -> None:
        shards = self.fixed if with_data else None
        load_shards(dpus, self.program, self.work, self.plan.batches, shards)

    def epochs(
        self, workers: Workers, state: State | None = None, done: int = 0
    ) -> Iterator[State]:
        """The state after each epoch, from the start or from `state` after `done` of them."""
        state, shape = state or self.algorithm.start(workers), workers.zeros().shape
        for rate in self.plan.rates[done:]:
            workers.rewind()
            state = self.algorithm.epoch(workers, state, self.plan, rate)
            if not isinstance(state, dict) or np.shape(state.get("weights", ())) != shape:
                raise InputError(
                    f'{self.algorithm.name}: `epoch` must return a dict whose "weights" are '
                    f"one model, of shape {shape}"
                )
            state = {name: workers.rounded(array) for name, array in state.items()}
            yield state


def prepare(
    algorithm: LinearAlgorithm,
    settings: Settings,
    samples: Samples,
    config: DpuConfig,
    seed: int = 0,
) -> Job:
    """Raises InputError if the job does not fit the banks, and says how many DPUs would do."""
    job = first = _job(algorithm, settings, samples, config, seed)
    room_bytes = job.program.symbol(HEAP).size_bytes
    most_dpus = min(MOST_DPUS, samples.summary.samples)
    while job.bank_bytes > room_bytes and job.plan.dpus < most_dpus:
        model_bytes = job.layout.streams_at + STREAM_BYTES
        excess = (job.bank_bytes - model_bytes) / max(room_bytes - model_bytes, 1)
        more = min(math.ceil(job.plan.dpus * max(excess, 1.005)), most_dpus)
        job = _job(algorithm, replace(settings, dpus=more), samples, config, seed)
    if job.bank_bytes > room_bytes:
        advice = f"not even {most_dpus:,} DPUs would do; use less data, or raise dpu.mram_kib"
    elif job is not first:
        advice = f"{job.plan.dpus:,} DPUs would do"
    else:
        return job
    raise InputError(
        f"a shard of {math.ceil(first.plan.samples / first.plan.dpus):,} samples takes "
        f"{size_text(first.bank_bytes)} with the model, but a DPU's bank has "
        f"{size_text(room_bytes)}; {advice}"
    )


def load_shards(
    dpus: Dpus, program: Program, work: WorkCounts, batches: int, shards: Shards | None
) -> None:
    """Without shards, as many bytes of zeros go instead."""
    layout, stream_bytes = work.layout, work.stream_bytes(batches)
    if shards is None:
        images = np.broadcast_to(np.uint8(0), (dpus.count, stream_bytes.sum()))
    else:
        images = encode(shards, layout, stream_bytes)
    dpus.load(program)
    with dpus.loading():
        dpus.broadcast("job", layout.job_words(stream_bytes).view(np.uint8))
        dpus.scatter(HEAP, images, layout.streams_at)


def require_features(features: int, config: DpuConfig) -> None:
    most = min(config.mram_bytes // _BANK_BYTES_PER_WEIGHT, MOST_WIDTH) - 1
    if not 1 <= features <= most:
        raise InputError(
            f"{features:,} features: every DPU holds the whole model, and its bank has room "
            f"for 1 to {most:,}. Use fewer, as --hash does for categories"
        )


def require_host_memory(job: Job) -> None:
    """The host keeps some eight arrays of doubles with a model for each DPU."""
    what = f"{job.plan.dpus:,} models of {job.layout.width:,} weights (--timing-only keeps none)"
    require_memory(what, 64 * job.plan.dpus * job.layout.width)


def _job(
    algorithm: LinearAlgorithm, settings: Settings, samples: Samples, config: DpuConfig, seed: int
) -> Job:
    plan = make_plan(algorithm, settings, samples.summary)
    x, y, dpus, by_label = samples.x, samples.y, plan.dpus, settings.shards == "sorted"
    if len(y) < plan.samples:
        batch = min(plan.batch, len(y))
        dpus = min(dpus, _SAMPLED_DPUS, len(y) // batch)
        count = min(len(y) // (dpus * batch), plan.batches) * dpus * batch
        shards = Shards.deal(x[:count], y[:count], dpus, batch, seed, by_label)
    else:
        shards = Shards.deal(x, y, dpus, plan.batch, seed, by_label)
    kernel = Kernel(
        loss=plan.loss,
        is_sparse=shards.is_sparse,
        is_binary=is_one_hot(x),
        is_resident=True,
        tasklets=tasklets_for(config, settings.tasklets),
    )
    layout, program = fitted(Layout(kernel, samples.summary.width, plan.batch), config)
    work = WorkCounts.of(shards, layout, plan.batches)
    return Job(algorithm, plan, program, work, shards, shards.in_fixed_point())
