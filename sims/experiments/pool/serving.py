"""Requests that arrive at random at a given rate, whether or not earlier ones have finished."""

import math
from dataclasses import dataclass

import numpy as np

from nearmem.host_driver.data.types import Trace
from nearmem.models.units import PS_PER_S
from nearmem.sims.experiments.pool.settings import PoolJob

_WARMING_SHARE = 0.25


@dataclass(frozen=True)
class Arrivals:
    """A request is one batch. The first ones run back to back to warm the caches, and are not
    measured. The others arrive as a Poisson process, at the same times for both runs."""

    qps: float
    warming: int
    times_ps: list[int]
    """When each measured request arrives, counted from the end of the warming."""

    @staticmethod
    def of(trace: Trace, job: PoolJob, seed: int) -> "Arrivals | None":
        if job.qps is None:
            return None
        requests = math.ceil(len(trace) / job.batch_in(trace))
        warming = math.ceil(_WARMING_SHARE * requests)
        # Given their number, the arrivals of a Poisson process are uniform. Fixing the span so
        # gives even a short trace exactly the rate that was asked for.
        words = np.sort(np.random.PCG64([seed, 1]).random_raw(requests - warming))
        span_ps = len(words) / job.qps * PS_PER_S
        return Arrivals(job.qps, warming, (words / 2.0**64 * span_ps).astype(np.int64).tolist())

    def metrics(self, busy_ps: float) -> dict[str, float]:
        """`busy_ps` is what the measured requests took of the side's busiest resource."""
        max_qps = len(self.times_ps) * PS_PER_S / max(busy_ps, 1)
        return {"max_qps": max_qps, "load": self.qps / max_qps}
