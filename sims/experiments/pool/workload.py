"""A trace as it was read, of which a job may time only the start."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, cast

from numpy.typing import ArrayLike

from nearmem.host_driver.data import (
    ReadOptions,
    TraceGenerator,
    is_generator,
    parse_generator,
    read_trace,
)
from nearmem.host_driver.data.types import Trace
from nearmem.models.tables import Ints
from nearmem.sims.experiments.pool.settings import PoolJob
from nearmem.sims.system.memory.warm import stored_warm_rows, warm_rows

TraceSource = Trace | TraceGenerator | str | os.PathLike[str] | Mapping[str, ArrayLike] | ArrayLike

_JOB_EFFORT = 1300  # one job on one unit takes as long to simulate as so many look-ups
_LEAST_REQUESTS = 4


@dataclass(frozen=True)
class Workload:
    whole: Trace
    generator: TraceGenerator | None = None
    _warm: dict[tuple[object, ...], dict[int, Ints]] = field(default_factory=dict)

    @classmethod
    def read(cls, source: TraceSource, reading: ReadOptions | None, seed: int) -> "Workload":
        drawn = parse_generator(str(source), seed) if is_generator(source) else source
        if isinstance(drawn, TraceGenerator):
            return cls(drawn.trace(), drawn)
        return cls(read_trace(cast(Any, source), reading))

    def timed(self, job: PoolJob) -> Trace:
        return self.whole.between(0, job.samples) if job.samples else self.whole

    def warm_rows(self, job: PoolJob, cache_mb: float) -> dict[int, Ints]:
        """What the job finds in the CPU's cache. Without `samples`, a stored trace starts cold."""
        if not (self.generator or job.samples):
            return {}
        trace, shapes = self.timed(job), job.shapes(self.whole)
        if (key := (len(trace), *shapes, cache_mb)) not in self._warm:
            self._warm[key] = (
                warm_rows(self.generator, [trace], shapes, cache_mb)
                if self.generator
                else stored_warm_rows(self.whole, len(trace), shapes, cache_mb)
            )
        return self._warm[key]

    def sample_effort(self, job: PoolJob) -> float:
        """A sample's look-ups and updates, counted as `Setup.trial_effort` counts them."""
        pairs = zip(self.whole.tables, job.shapes(self.whole), strict=True)
        total = sum(len(bags.indices) * max(shape.row_bursts / 4, 1) for bags, shape in pairs)
        return max(total / max(len(self.whole), 1), 1) * (1 + job.train)

    def batches_within(self, job: PoolJob, effort: float) -> float:
        """About how many batches the model simulates with this `effort`."""
        tables, batch = len(self.whole.tables), job.batch_in(self.whole)
        jobs = min(max(8 * tables, 32), tables + 256)  # tables are split until all units have work
        return effort / (batch * self.sample_effort(job) + jobs * (1 + job.train) * _JOB_EFFORT)

    def shortened(self, job: PoolJob, effort: float) -> PoolJob:
        """The job's start, which may be less than one batch."""
        batch = job.batch_in(self.whole)
        batches = max(int(self.batches_within(job, effort)), _LEAST_REQUESTS if job.qps else 1)
        if batches == 1:
            batch = min(batch, max(int(effort / self.sample_effort(job)), 1))
        samples = batches * batch
        return replace(job, samples=samples) if samples < len(self.timed(job)) else job
