"""What `--placement auto` chooses: the design that is quickest in a trial under the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nearmem.host_driver import progress
from nearmem.host_driver.data.types import Trace
from nearmem.host_driver.pooling.demand import Demand
from nearmem.host_driver.pooling.layout import Layout
from nearmem.host_driver.pooling.placement import fits, place, ranked
from nearmem.models.machine import Machine
from nearmem.models.tables import Ints
from nearmem.sims.experiments.pool.design import NAME, Design, run_design
from nearmem.sims.experiments.pool.settings import PoolJob
from nearmem.sims.experiments.pool.workload import Workload
from nearmem.sims.result import Run
from nearmem.sims.setup import Setup

_TRIAL_LOOKUPS = 1 << 20  # of up to 256 B each
_ALL_LOOKUPS = 1 << 21  # fewer layouts are tried on a larger trace, whose estimates are surer
_ALL_TABLES = 256  # and on many tables, which balance the units in any layout
_MOST_LAYOUTS = 5
_WORTH_A_TRIAL = 1.3  # times the best estimate
_WORTH_A_CHANGE = 1.02
# A smaller gain over the host may be the model's error, which is larger outside its checked range.
_WORTH_THE_UNITS, _WORTH_A_DOUBT = 1.04, 1.1
_CLEAR_GAIN = 1.5
_SOME_HITS = 0.1


class Choice(NamedTuple):
    design: Design
    on_units: Sequence[Layout]
    """The best layouts without the host's help."""
    speedup: float | None = None
    """Theirs over the host in the trial, if they were not chosen."""


@dataclass
class Runs:
    """Runs a job's trace, or the start of it, on a design or else on the host."""

    job: PoolJob
    setup: Setup
    trace: Trace
    demands: Sequence[Demand]
    warm_rows: Mapping[int, Ints]
    _trials: dict[tuple[int, Design | None], tuple[Run, list[str]]] = field(default_factory=dict)

    @classmethod
    def of(cls, workload: Workload, job: PoolJob, setup: Setup) -> "Runs":
        trace, machine = workload.timed(job), setup.machine
        job.check(trace, setup)
        warm = workload.warm_rows(job, machine.host.cache_mb)
        return cls(job, setup, trace, job.demands(trace, machine), warm)

    def on(self, machine: Machine) -> "Runs":
        """The same job on a machine with other rates."""
        return replace(self, setup=replace(self.setup, machine=machine), _trials={})

    def run(self, design: Design | None) -> tuple[Run, list[str]]:
        """With the engine's remarks. A run that a trial has already made is not made again."""
        trace = self.trace
        is_trial = self.setup.engine == "model" and (self.setup.timing_only or not design)
        if is_trial and (made := self._trials.get((len(trace), design))):
            return made
        return self._run(trace, design, self.setup, NAME if design else "host")

    def trial(self, trace: Trace, design: Design | None) -> tuple[Run, list[str]]:
        if (key := (len(trace), design)) not in self._trials:
            setup = replace(self.setup, engine="model", timing_only=True)
            self._trials[key] = self._run(trace, design, setup, "Trying a placement")
        return self._trials[key]

    def trial_s(self, trace: Trace, design: Design | None) -> float:
        return measure_s(self.trial(trace, design)[0], self.job)

    def _run(
        self, trace: Trace, design: Design | None, setup: Setup, name: str
    ) -> tuple[Run, list[str]]:
        return run_design(trace, self.job, setup, self.demands, design, self.warm_rows, name)


def measure_s(run: Run, job: PoolJob) -> float:
    """Under a given load all runs last as long as the arrivals, so their latencies are compared."""
    return (run.metrics["p99_s"] if job.qps else run.time_s) or 0


def choose(runs: Runs, layouts: Sequence[Layout]) -> Choice:
    """`layouts` are those that the estimate gives for the job's placement. The choice is the same
    under either simulated engine. A board and a waveform need the units, so they get them."""
    setup, best = runs.setup, Design(tuple(layouts), runs.job.placement == "hybrid")
    if runs.job.placement != "auto" or setup.engine == "board" or setup.native.waves:
        return Choice(best, layouts)
    if not any(layout.units for layout in layouts):  # none fits the card
        return Choice(best, layouts)
    with progress.task("Choosing a placement"):
        return _quickest(runs, layouts)


def _quickest(runs: Runs, layouts: Sequence[Layout]) -> Choice:
    trace, demands, machine = runs.trace, runs.demands, runs.setup.machine
    (start, lookups), best = _start(trace, demands), Design(tuple(layouts))

    def better(other: Design) -> Design:
        is_quicker = _WORTH_A_CHANGE * runs.trial_s(start, other) < runs.trial_s(start, best)
        return other if is_quicker else best

    first, *others = ranked(demands, machine, machine.units)
    most = min(_ALL_LOOKUPS // lookups, _ALL_TABLES // len(demands), _MOST_LAYOUTS)
    for each in others[: max(most - 1, 0)]:
        if each.time_ps <= _WORTH_A_TRIAL * first.time_ps:
            best = better(Design(tuple(each.layouts)))
    on_units, host_s = best, runs.trial_s(start, None)
    has_hits = (runs.trial(start, None)[0].metrics["cache_hit_rate"] or 0) > _SOME_HITS
    if has_hits or host_s < _CLEAR_GAIN * runs.trial_s(start, best):
        shared = tuple(place(demands, machine, machine.units, "hybrid"))
        if any(each.units for each in shared) and fits(shared, machine) >= fits(layouts, machine):
            best = better(Design(shared, is_hybrid=True))
    # The host's cache may go on warming up after the first batches.
    part = start if host_s >= _CLEAR_GAIN * runs.trial_s(start, best) else trace
    margin = _WORTH_A_DOUBT if runs.trial(part, best)[1] else _WORTH_THE_UNITS
    if runs.trial_s(part, None) < margin * runs.trial_s(part, best):
        best = Design(tuple(Layout(each.shape, "host", ()) for each in demands), is_hybrid=True)
    if best is on_units:
        return Choice(best, on_units.layouts)
    return Choice(best, on_units.layouts, runs.trial_s(part, None) / runs.trial_s(part, on_units))


def _start(trace: Trace, demands: Sequence[Demand]) -> tuple[Trace, int]:
    """The first batches, which are at least two, and about how many look-ups they have."""
    lookups = sum(demand.lookups * max(demand.shape.row_bursts / 4, 1) for demand in demands)
    batches = min(max(_TRIAL_LOOKUPS // lookups, 2), demands[0].batches)
    start = trace.between(0, round(batches * demands[0].batch))
    is_fair = any(len(bags.indices) for bags in start.tables)
    return start if is_fair else trace, max(round(batches * lookups), 1)
