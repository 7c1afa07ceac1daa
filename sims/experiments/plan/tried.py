"""The job's run on one option, with the means to repeat it at other rates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nearmem.models.machine import Machine
from nearmem.sims.experiments.plan.options import Option
from nearmem.sims.experiments.pool.settings import PoolJob
from nearmem.sims.experiments.pool.workload import Workload
from nearmem.sims.result import Run

TRIAL_EFFORT = 1 << 19


class Outcome(NamedTuple):
    samples_per_s: float
    price_usd: float

    @property
    def value(self) -> float:
        """Samples a second for each dollar."""
        return self.samples_per_s / self.price_usd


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
    remarks: Sequence[str] = ()

    @property
    def outcome(self) -> Outcome:
        """With the keys as they are."""
        return Outcome(self.run.metrics.get("samples_per_s") or 0, self.option.price_usd())

    @property
    def value(self) -> float:
        return self.outcome.value


def table_bytes(workload: Workload, job: PoolJob) -> int:
    return sum(shape.packed_bytes for shape in job.shapes(workload.whole))


def misfit(option: Option, what: str, reason: str) -> Tried:
    return Tried(
        option, Run(name=option.name, engine="model", time_s=None, not_run=reason), what, {}
    )
