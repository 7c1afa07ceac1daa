"""One algorithm's run on the DPUs."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from nearmem.host_driver import progress
from nearmem.host_driver.blocks.dpu.api import Account, Dpus
from nearmem.host_driver.linear.algorithms import LinearAlgorithm, State
from nearmem.host_driver.linear.formats import Array
from nearmem.host_driver.linear.job import Job, prepare, require_host_memory
from nearmem.host_driver.linear.settings import Settings
from nearmem.host_driver.linear.workers import Workers
from nearmem.host_driver.progress import Advance
from nearmem.host_driver.tools import cores
from nearmem.sims.blocks.dpu.cluster.block import SpreadDpus, live_workers
from nearmem.sims.blocks.dpu.model.block import ComputingDpus, TimedDpus
from nearmem.sims.blocks.dpu.model.fit import fitted_clock, unchecked
from nearmem.sims.experiments.linear.costs import figures, rough_step_cycles
from nearmem.sims.experiments.linear.data import Data
from nearmem.sims.experiments.linear.quality import add_quality, is_measured
from nearmem.sims.experiments.linear.settings import is_built_in
from nearmem.sims.experiments.linear.training import Training
from nearmem.sims.experiments.linear.verify import floating_weights, verify
from nearmem.sims.report.verdicts import engine_error
from nearmem.sims.result import Run
from nearmem.sims.setup import Setup

if TYPE_CHECKING:
    from distributed import Client

_CORE = "DPU pipeline, scratchpad and DMA engine"
_COUNTERS = ("steps", "gradients", "pulls", "saturations", "host_saturations")
# Rough speeds on one core, for the notice before a long run.
_RTL_CYCLES_PER_S = 12e6
_MODEL_CYCLES_PER_S = 2e9
_MODEL_LAUNCHES_PER_S = 4000


class OnDpus(Training):
    job: Job
    _dpus: Dpus

    def __init__(
        self,
        algorithm: LinearAlgorithm,
        data: Data,
        settings: Settings,
        setup: Setup,
        client: "Client | None",
    ) -> None:
        self._algorithm, self._client, self._earlier_rtl_cycles = algorithm, client, 0
        super().__init__(algorithm.name, data, settings, setup)

    def run(self) -> Run:
        job, setup, judge = self.job, self._setup, self._data.judge
        self._announce()
        with _opened(job, setup, self._client) as dpus:
            self._dpus = dpus
            with self._watch.running():
                job.load(dpus, with_data=setup.engine != "model")
            state = self._train(self._epochs)
            rtl_cycles = self._earlier_rtl_cycles + dpus.rtl_cycles
        account = dpus.account
        if setup.verifies:
            with progress.task(f"Verifying {self.name}"):
                verify(job, state, account.counters["saturations"], setup.machine)
        account.counters.update(dict.fromkeys(_COUNTERS, 0))
        if isinstance(dpus, TimedDpus) and dpus.clock:
            account.counters.update(dpus.clock.work_counters(account.counters, dpus.count))
        parts = setup.parts(_CORE, "DRAM bank", "host link", "host CPU")
        is_checked = not unchecked(job, setup.machine.dpu)
        run = Run(
            **self._outcome(state),
            **figures(account, self._system.ledger(), job, self._data.samples.summary),
            engine=setup.engine,
            verified=setup.verifies or None,
            time_error=engine_error("linear", setup.engine, is_checked=is_checked),
            rtl_cycles=rtl_cycles,
            rtl_parts=parts.rtl,
            modelled_parts=parts.modelled,
            timeline=dpus.timeline,
        )
        add_quality(run, job.plan, judge, floating_weights(job) if judge else None)
        return run

    def choices(self) -> dict[str, Any]:
        job, kernel = self.job, self.job.layout.kernel
        extra = {"kernel": str(kernel), "tasklets": kernel.tasklets, "bank_bytes": job.bank_bytes}
        return asdict(job.plan) | extra

    def _prepare(self, settings: Settings) -> None:
        samples, setup = self._data.samples, self._setup
        with self._watch.running():
            self.job = prepare(self._algorithm, settings, samples, setup.machine.dpu, setup.seed)
        self.plan = self.job.plan
        if not setup.timing_only:
            require_host_memory(self.job)

    def _identity(self, settings: Settings) -> dict[str, Any]:
        return asdict(self.plan) | {
            "rate": self.plan.rates[0],
            "tasklets": self.job.layout.kernel.tasklets,
            **{name: getattr(settings, name) for name in ("scale", "epochs", "shards")},
            "code": None if is_built_in(self._algorithm) else type(self._algorithm).__module__,
        }

    def _code(self) -> list[object]:
        return [self._algorithm]

    def _epochs(self, state: State, done: int, advance: Advance) -> Iterator[State]:
        job, dpus, has_values = self.job, self._dpus, bool(self._data.judge)
        workers = Workers(dpus, job.layout, job.plan, self._system, has_values, advance, self._sent)
        for each in job.epochs(workers, state, done):
            if isinstance(dpus, SpreadDpus):
                dpus.mark_restart_point()
            yield each

    def _sent(self, weights: Array) -> None:
        """A model that is about to be sent has been the host's since the last exchange."""
        if (exchanges := self._dpus.account.counters["launches"]) and is_measured(exchanges):
            self._measure(weights)

    def _now_ps(self) -> int:
        return self._dpus.now_ps

    def _account(self) -> dict[str, Any]:
        return {
            "parts_ps": self._dpus.account.parts_ps,
            "counters": self._dpus.account.counters,
            "rtl_cycles": self._earlier_rtl_cycles + self._dpus.rtl_cycles,
        }

    def _restore(self, account: Mapping[str, Any]) -> None:
        self._earlier_rtl_cycles, load_ps = account["rtl_cycles"], self._dpus.account.load_ps
        self._dpus.account = Account(account["parts_ps"], Counter(account["counters"]), load_ps)

    def _announce(self) -> None:
        job, setup, plan, client = self.job, self._setup, self.plan, self._client
        left = len(plan.rates) - (len(self._saved.state.get("history", ())) if self._saved else 0)
        cycles = rough_step_cycles(job) * plan.batches * plan.dpus * left
        threads = sum(live_workers(client).values()) if client else setup.native.threads or cores()
        launches = left * plan.batches / plan.local_steps
        model_s = launches / _MODEL_LAUNCHES_PER_S
        model_s += 0 if setup.timing_only else cycles / _MODEL_CYCLES_PER_S
        rtl_s = cycles / _RTL_CYCLES_PER_S / min(threads or 1, plan.dpus)
        setup.announce(job.algorithm.name, rtl_s, model_s)


def _opened(job: Job, setup: Setup, client: "Client | None") -> Dpus:
    if client:
        return SpreadDpus(client, setup, job.plan.dpus)
    if setup.engine == "model":
        engine = TimedDpus if setup.timing_only else ComputingDpus
        return engine(setup.machine.dpu, job, fitted_clock(job.work, setup.machine))
    from nearmem.sims.blocks.dpu.open import open_dpus  # Amaranth takes a while to import

    return open_dpus(setup, job.plan.dpus)
