"""The baseline's run, on the machine's own CPU and DRAM. None of it is RTL."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from nearmem.host_driver import progress
from nearmem.host_driver.linear.algorithms import State
from nearmem.host_driver.linear.formats import Array
from nearmem.host_driver.linear.settings import Settings
from nearmem.host_driver.linear.threads import CPU, ThreadJob, Threads
from nearmem.host_driver.progress import Advance
from nearmem.models.units import seconds
from nearmem.sims.experiments.linear.data import Data
from nearmem.sims.experiments.linear.quality import add_quality, is_measured
from nearmem.sims.experiments.linear.training import Training
from nearmem.sims.report.verdicts import LEAST_ERROR
from nearmem.sims.result import Run
from nearmem.sims.setup import LONG_RUN_S, Setup
from nearmem.sims.system.events import Event
from nearmem.sims.system.platform import System

_MEMORY_BYTES = (
    *(Event.HOST_READ_BYTE, Event.HOST_WRITTEN_BYTE),
    *(Event.PLAIN_READ_BYTE, Event.PLAIN_WRITTEN_BYTE),
)
_AVERAGES_PER_S, _VALUES_PER_S = 4000, 1e8  # roughly, for the notice before a long run
_KEPT = ("loss", "samples", "batch", "batches", "rates", "penalty", "strength", "class_weights")


class OnCpu(Training):
    job: ThreadJob
    _threads: Threads

    def __init__(self, data: Data, settings: Settings, setup: Setup) -> None:
        super().__init__(CPU, data, settings, setup)

    def run(self) -> Run:
        judge, plan, data = self._data.judge, self.plan, self._data.samples.summary
        epoch_s = self.job.is_periodic * plan.batches / plan.local_steps / _AVERAGES_PER_S
        epoch_s += bool(judge) * data.samples * data.nonzeros / _VALUES_PER_S
        if (wall_s := len(plan.rates) * epoch_s) > LONG_RUN_S:
            progress.note(f"{CPU} will take roughly {progress.duration(wall_s)} to simulate.")
        with self._watch.running():
            self._threads = Threads(self.job, self._system, self._setup.seed if judge else None)
        state = self._train(self._epochs)
        ledger, time_ps = self._system.ledger(), self._now_ps()
        bottleneck, threads = ledger.bottleneck(time_ps), self._setup.machine.host.threads
        if plan.dpus < threads:
            bottleneck = (
                f"too little data for more than {plan.dpus} of the host's {threads} threads"
            )
        run = Run(
            **self._outcome(state),
            **ledger.figures(time_ps),
            engine="model",
            time_error=LEAST_ERROR,
            breakdown_s={"host": seconds(time_ps)},
            link_bytes=ledger.total(*_MEMORY_BYTES),
            counters=dict(self._threads.counters),
            bottleneck=bottleneck,
            modelled_parts=["host CPU", "host DRAM"],
            timeline=self._system.clock.timeline,
        )
        add_quality(run, self.plan, judge, None)
        return run

    def choices(self) -> dict[str, Any]:
        plan = asdict(self.plan)
        return {name: plan[name] for name in _KEPT} | {
            "threads": self.plan.dpus,
            "cpu_rate": self.plan.rates[0],
            "first_steps": self.plan.local_steps,
            "data_bytes": self.job.data_bytes,
        }

    def _prepare(self, settings: Settings) -> None:
        self.job = ThreadJob.of(settings, self._data.samples, self._setup.machine)
        self.plan = self.job.plan
        if not self._setup.timing_only:
            self.job.require_host_memory()

    def _identity(self, settings: Settings) -> dict[str, Any]:
        """Its batch is not the option's."""
        own = {name: each for name, each in self.choices().items() if name != "batch"}
        return own | {name: getattr(settings, name) for name in ("scale", "epochs", "cpu_steps")}

    def _epochs(self, state: State, done: int, advance: Advance) -> Iterator[State]:
        return self._threads.epochs(state, done, advance, self._averaged)

    def _averaged(self, weights: Array) -> None:
        if is_measured(self._threads.counters["averages"]):
            self._measure(weights)

    def _now_ps(self) -> int:
        return self._system.clock.now_ps

    def _account(self) -> dict[str, Any]:
        return {"time_ps": self._now_ps(), "counters": self._threads.counters}

    def _restore(self, account: Mapping[str, Any]) -> None:
        self._system.clock.step(account["time_ps"])
        self._threads.counters = Counter(account["counters"])


def cpu_time_s(job: ThreadJob) -> float:
    """The time that the run would take, which needs no values."""
    system = System(job.machine)
    deque(Threads(job, system).epochs(), maxlen=0)
    return seconds(system.clock.now_ps)
