"""Training a linear model on DPUs, under one algorithm or several."""

from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import threadpool_limits

from nearmem.host_driver import progress
from nearmem.host_driver.blocks.dpu.api import Account, Dpus
from nearmem.host_driver.checkpoint import Checkpoint
from nearmem.host_driver.data.types import Labelled
from nearmem.host_driver.linear.algorithms import LinearAlgorithm, State
from nearmem.host_driver.linear.formats import Array, to_fixed, to_real
from nearmem.host_driver.linear.job import (
    Job,
    Samples,
    prepare,
    require_features,
    require_host_memory,
)
from nearmem.host_driver.linear.settings import Settings
from nearmem.host_driver.linear.synthetic import Synthetic, parse_synthetic
from nearmem.host_driver.linear.workers import Workers
from nearmem.host_driver.tools import cores
from nearmem.models import arguments
from nearmem.models.errors import InputError
from nearmem.models.units import seconds
from nearmem.sims.blocks.dpu.cluster.block import SpreadDpus, live_workers
from nearmem.sims.blocks.dpu.model.block import ComputingDpus, TimedDpus
from nearmem.sims.blocks.dpu.model.fit import fitted_clock, unchecked
from nearmem.sims.experiments.linear import summary as findings
from nearmem.sims.experiments.linear.costs import figures, rough_step_cycles
from nearmem.sims.experiments.linear.quality import (
    Judge,
    Point,
    default_target,
    is_measured,
    split,
    time_to_target,
)
from nearmem.sims.experiments.linear.settings import Choice, find_algorithms, is_built_in
from nearmem.sims.experiments.linear.verify import floating_weights, verify
from nearmem.sims.report.verdicts import engine_error
from nearmem.sims.result import Result, Run
from nearmem.sims.setup import Setup, Stopwatch
from nearmem.sims.system.dpus import host_work

if TYPE_CHECKING:
    from distributed import Client

    from nearmem.sims.checkpoints.folder import Checkpoints

_CORE = "DPU pipeline, scratchpad and DMA engine"
_COUNTERS = ("steps", "gradients", "pulls", "saturations", "host_saturations")
# Rough speeds on one core, for the notice before a long run.
_RTL_CYCLES_PER_S = 12e6
_MODEL_CYCLES_PER_S = 2e9
_MODEL_LAUNCHES_PER_S = 5000


def train_linear(
    train: Labelled | str,
    test: Labelled | None = None,
    algorithms: Choice | Sequence[Choice] = "admm",
    settings: Settings | None = None,
    setup: Setup | None = None,
    *,
    scheduler: str | None = None,
) -> Result:
    """One run for each algorithm. `train` may be a generator, such as "dense:samples=1000".

    Without `test`, quality is measured on the training data. With the address of a Dask
    `scheduler`, the RTL runs on its workers.
    """
    settings, setup = settings or Settings(), setup or Setup()
    chosen = find_algorithms(algorithms, settings.local_steps)
    with threadpool_limits(1), _connected(scheduler, setup) as client:
        data = _Data.of(train, test, settings, setup)
        # All are prepared first, so that none is refused after another's long run.
        trainings = [_Training(each, data, settings, setup) for each in chosen]
        findings.warn_of_class_weights(trainings[0].job.plan.class_weights)
        runs = [training.run(client) for training in trainings]
    target = settings.target or default_target(runs)
    for run, training in zip(runs, trainings, strict=True):
        points = training.within_epochs + run.history
        run.metrics["time_to_target_s"] = time_to_target(points, target)
        is_checked = not unchecked(training.job, setup.machine.dpu)
        run.time_error = engine_error("linear", setup.engine, is_checked=is_checked)
    jobs = [training.job for training in trainings]
    config = setup.config(
        data=data.description,
        algo=[each.name for each in chosen],
        **asdict(settings) | {"target": target},
        chosen={job.algorithm.name: findings.choices(job) for job in jobs},
    )
    remarks = findings.idle_options(settings, jobs, setup.engine, scheduler)
    if setup.engine == "model":
        remarks += dict.fromkeys(each for job in jobs for each in unchecked(job, setup.machine.dpu))
    return Result(
        command="linear",
        config=config,
        runs=runs,
        verdict=findings.verdict(runs, settings.dpus, target, data.judge),
        remarks=remarks,
        tables=findings.roofline(jobs[0], data.samples.summary, setup.machine),
    )


@dataclass(frozen=True)
class _Data:
    samples: Samples
    judge: Judge | None
    """It is None if only time matters."""
    description: str
    source: Any
    """What tells this data from any other."""

    @classmethod
    def of(
        cls, train: Labelled | str, test: Labelled | None, settings: Settings, setup: Setup
    ) -> "_Data":
        config, share = setup.machine.dpu, settings.validation or 0
        if share and test:
            raise InputError("--validation measures quality in place of --test; leave one out")
        if isinstance(train, str):
            shape: Synthetic = parse_synthetic(train, settings.dpus, setup.seed)
            require_features(shape.features, config)
            progress.note(shape.description)
            if setup.timing_only:
                shape = replace(shape, samples=shape.samples - round(share * shape.samples))
                samples = Samples.standing_for(shape, settings, config)
                return cls(samples, None, shape.description, shape)
            train, drawn = shape.train_and_test()
            test = test or drawn
        if share:
            train, test = split(train, share, setup.seed)
        samples, judge = Samples.of(train, settings, config), None
        if not setup.timing_only:
            judge = Judge(train, test, samples.scaling, settings.loss, bool(share))
        return cls(samples, judge, train.description, (train, test))


class _Training:
    def __init__(
        self, algorithm: LinearAlgorithm, data: _Data, settings: Settings, setup: Setup
    ) -> None:
        self._data, self._setup, self._watch = data, setup, Stopwatch()
        with self._watch.running():
            self.job = prepare(algorithm, settings, data.samples, setup.machine.dpu, setup.seed)
        self._checkpoint = Checkpoint()
        if not setup.timing_only:
            require_host_memory(self.job)
            if setup.checkpoints:
                self._checkpoint = self._own_checkpoint(setup.checkpoints, settings)
        self._saved = self._checkpoint.load()
        self._history: list[Point] = []
        self.within_epochs: list[Point] = []
        """The quality of the models that the host had between the ends of epochs."""
        self._earlier_rtl_cycles = 0

    def run(self, client: "Client | None") -> Run:
        job, setup, judge = self.job, self._setup, self._data.judge
        self._announce(client)
        with _opened(job, setup, client) as dpus:
            with self._watch.running():
                job.load(dpus, with_data=setup.engine != "model")
            state = self._train(dpus)
            rtl_cycles = self._earlier_rtl_cycles + dpus.rtl_cycles
        account = dpus.account
        if setup.verifies:
            with progress.task(f"Verifying {job.algorithm.name}"):
                verify(job, state, account.counters["saturations"], setup.machine)
        account.counters.update(dict.fromkeys(_COUNTERS, 0))
        if isinstance(dpus, TimedDpus) and dpus.clock:
            account.counters.update(dpus.clock.work_counters(account.counters, dpus.count))
        parts = setup.parts(_CORE, "DRAM bank", "host link", "host CPU")
        run = Run(
            name=job.algorithm.name,
            engine=setup.engine,
            verified=setup.verifies or None,
            **figures(account, job, self._data.samples.summary, setup.machine),
            rtl_cycles=rtl_cycles,
            wall_s=self._watch.total_s,
            rtl_parts=parts.rtl,
            modelled_parts=parts.modelled,
            history=self._history,
            timeline=dpus.timeline,
            arrays={"weights": to_fixed(state["weights"])} if judge else {},
            ids=judge.model(state["weights"]).to_arrays() if judge else {},
        )
        findings.add_quality(run, job, judge, floating_weights(job) if judge else None)
        return run

    def _own_checkpoint(self, checkpoints: "Checkpoints", settings: Settings) -> Checkpoint:
        algorithm, plan, setup = self.job.algorithm, self.job.plan, self._setup
        job = asdict(plan) | {
            "rate": plan.rates[0],
            "tasklets": self.job.layout.kernel.tasklets,
            **{name: getattr(settings, name) for name in ("scale", "epochs", "shards")},
            "code": None if is_built_in(algorithm) else type(algorithm).__module__,
        }
        if (kept := checkpoints.with_stored_defaults([algorithm.name], settings, job)) != settings:
            self.job = prepare(algorithm, kept, self._data.samples, setup.machine.dpu, setup.seed)
            return self._own_checkpoint(checkpoints, kept)
        job = setup.with_common(job) | {"data": checkpoints.fingerprint(self._data.source)}
        return checkpoints.open(algorithm.name, job, settings, [algorithm])

    def _train(self, dpus: Dpus) -> State:
        job, epochs = self.job, len(self.job.plan.rates)
        state = self._resume(dpus)
        done = len(self._history)
        with progress.task(f"Training with {job.algorithm.name}", epochs) as advance:
            advance(done)
            workers = Workers(
                dpus,
                job.layout,
                job.plan,
                host_work(self._setup.machine),
                bool(self._data.judge),
                advance,
                lambda weights: self._measure(dpus, weights),
            )
            states = job.epochs(workers, state, done)
            for epoch in range(done + 1, epochs + 1):
                with self._watch.running():
                    state = next(states)
                if isinstance(dpus, SpreadDpus):
                    dpus.mark_restart_point()
                self._record(epoch, seconds(dpus.now_ps), state["weights"])
                if epoch == epochs or self._checkpoint.is_due():
                    self._save(dpus, state)
        return state

    def _measure(self, dpus: Dpus, weights: Array) -> None:
        """A model that is about to be sent has been the host's since the last exchange."""
        judge, exchanges = self._data.judge, dpus.account.counters["launches"]
        if judge and exchanges and is_measured(exchanges) and np.isfinite(weights).all():
            with Stopwatch.paused():
                quality = judge.quality(to_real(to_fixed(weights)))
            self.within_epochs.append({"time_s": seconds(dpus.now_ps), **quality})

    def _record(self, epoch: int, time_s: float, weights: Array) -> None:
        judge = self._data.judge
        measures = judge.measures(weights, self.job.plan.class_weights) if judge else {}
        self._history.append({"epoch": epoch, "time_s": time_s, **measures})

    def _save(self, dpus: Dpus, state: State) -> None:
        account = dpus.account
        so_far = {
            "history": self._history,
            "within_epochs": self.within_epochs,
            "parts_ps": account.parts_ps,
            "counters": account.counters,
            "rtl_cycles": self._earlier_rtl_cycles + dpus.rtl_cycles,
            "wall_s": self._watch.total_s,
        }
        self._checkpoint.save(so_far, {name: to_fixed(array) for name, array in state.items()})

    def _resume(self, dpus: Dpus) -> State:
        """The saved state, or an empty one."""
        if self._saved is None:
            return {}
        so_far, arrays = self._saved
        try:
            self._history, self._earlier_rtl_cycles = so_far["history"], so_far["rtl_cycles"]
            self.within_epochs = so_far.get("within_epochs", [])
            self._watch.total_s += so_far["wall_s"]
            counters = Counter(so_far["counters"])
            dpus.account = Account(so_far["parts_ps"], counters, dpus.account.load_ps)
            is_whole = arrays["weights"].shape == (self.job.layout.width,)
        except (KeyError, TypeError):
            is_whole = False
        if not is_whole:
            raise InputError(f"{self._checkpoint.path}: damaged; delete it to start over")
        progress.note(f"{self.job.algorithm.name} goes on after epoch {len(self._history)}.")
        return {name: to_real(array) for name, array in arrays.items()}

    def _announce(self, client: "Client | None") -> None:
        job, setup, plan = self.job, self._setup, self.job.plan
        left = len(plan.rates) - (len(self._saved.state.get("history", ())) if self._saved else 0)
        cycles = rough_step_cycles(job) * plan.batches * plan.dpus * left
        threads = sum(live_workers(client).values()) if client else setup.native.threads or cores()
        launches = left * plan.batches / plan.local_steps
        model_s = launches / _MODEL_LAUNCHES_PER_S
        model_s += 0 if setup.timing_only else cycles / _MODEL_CYCLES_PER_S
        rtl_s = cycles / _RTL_CYCLES_PER_S / min(threads or 1, plan.dpus)
        setup.announce(job.algorithm.name, rtl_s, model_s)


def _connected(scheduler: str | None, setup: Setup) -> AbstractContextManager["Client | None"]:
    if not isinstance(scheduler, str | None):
        raise arguments.refused("scheduler", scheduler, "an address, such as tcp://HOST:PORT")
    if scheduler is None or setup.engine != "rtl":
        return nullcontext()
    if setup.native.waves:
        raise InputError("--waves records a DPU on this computer, so leave out --scheduler")
    from nearmem.sims.sweep.cluster import remote_cluster  # Dask takes a while to import

    return remote_cluster(scheduler)


def _opened(job: Job, setup: Setup, client: "Client | None") -> Dpus:
    if client:
        return SpreadDpus(client, setup, job.plan.dpus)
    if setup.engine == "model":
        engine = TimedDpus if setup.timing_only else ComputingDpus
        return engine(setup.machine.dpu, job, fitted_clock(job.work, setup.machine))
    from nearmem.sims.blocks.dpu.open import open_dpus  # Amaranth takes a while to import

    return open_dpus(setup, job.plan.dpus)
