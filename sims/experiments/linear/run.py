"""Training a linear model on DPUs or on the CPU, under one algorithm or several."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from nearmem.host_driver.data.types import Labelled
from nearmem.host_driver.linear.algorithms import LinearAlgorithm
from nearmem.host_driver.linear.settings import Settings
from nearmem.host_driver.linear.threads import CPU, ThreadJob
from nearmem.models import arguments
from nearmem.models.errors import InputError
from nearmem.sims.blocks.dpu.model.fit import unchecked
from nearmem.sims.experiments.linear import summary as findings
from nearmem.sims.experiments.linear.data import Data
from nearmem.sims.experiments.linear.on_cpu import OnCpu, cpu_time_s
from nearmem.sims.experiments.linear.on_dpus import OnDpus
from nearmem.sims.experiments.linear.quality import default_target, time_to_target
from nearmem.sims.experiments.linear.settings import Choice, find_algorithms
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup

if TYPE_CHECKING:
    from distributed import Client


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
    chosen, machine = find_algorithms(algorithms, settings.local_steps), setup.machine
    with threadpool_limits(1), _connected(scheduler, setup) as client:
        data = Data.of(train, test, settings, setup)
        # All are prepared first, so that none is refused after another's long run.
        trainings = [
            OnDpus(each, data, settings, setup, client)
            if isinstance(each, LinearAlgorithm)
            else OnCpu(data, settings, setup)
            for each in chosen
        ]
        findings.warn_of_class_weights(trainings[0].plan.class_weights)
        runs = [training.run() for training in trainings]
    target = settings.target or default_target(runs)
    for run, training in zip(runs, trainings, strict=True):
        points = training.within_epochs + run.history
        run.metrics["time_to_target_s"] = time_to_target(points, target)
    config = setup.config(
        data=data.description,
        algo=[each.name for each in trainings],
        **asdict(settings) | {"target": target},
        chosen={each.name: each.choices() for each in trainings},
    )
    jobs = [each.job for each in trainings if isinstance(each, OnDpus)]
    baseline = next((each.job for each in trainings if isinstance(each, OnCpu)), None)
    baseline = baseline or ThreadJob.of(replace(settings, cpu_steps=None), data.samples, machine)
    remarks = findings.idle_options(settings, jobs, CPU in chosen, setup.engine, scheduler)
    if setup.engine == "model":
        remarks += dict.fromkeys(each for job in jobs for each in unchecked(job, machine.dpu))
    remarks += machine.capacity_remark(baseline.data_bytes, "The CPU's samples")
    cpu_s = None if CPU in chosen else cpu_time_s(baseline)
    return Result(
        command="linear",
        config=config,
        runs=runs,
        verdict=findings.verdict(runs, settings.dpus, target, data.judge, cpu_s),
        remarks=remarks,
        tables=findings.roofline(data.samples, settings.epochs),
    )


def _connected(scheduler: str | None, setup: Setup) -> AbstractContextManager["Client | None"]:
    if not isinstance(scheduler, str | None):
        raise arguments.refused("scheduler", scheduler, "an address, such as tcp://HOST:PORT")
    if scheduler is None or setup.engine != "rtl":
        return nullcontext()
    if setup.native.waves:
        raise InputError("--waves records a DPU on this computer, so leave out --scheduler")
    from nearmem.sims.sweep.cluster import remote_cluster  # Dask takes a while to import

    return remote_cluster(scheduler)
