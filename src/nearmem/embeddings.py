"""Embedding training, from Python."""

from collections.abc import Sequence
from typing import Any

from threadpoolctl import threadpool_limits

from nearmem.host_driver.data.options import ReadOptions
from nearmem.host_driver.embedding.store import Tuning
from nearmem.models import arguments
from nearmem.models.machine.files import MachineSource, load_machine
from nearmem.sims.experiments.embed.data import read_for
from nearmem.sims.experiments.embed.run import run_embed
from nearmem.sims.experiments.embed.settings import (
    EmbedSettings,
    LearnerChoice,
    PolicyChoice,
    learner_class,
    policy_classes,
)
from nearmem.sims.experiments.optimizers import OptimizerChoice
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup


def train_embeddings(
    data: Any,
    learner: LearnerChoice = None,
    policy: PolicyChoice | Sequence[PolicyChoice] = "frugal",
    devices: int = 4,
    *,
    test: Any = None,
    batch: int | None = None,
    dim: int | None = None,
    steps: int | None = None,
    rate: float | None = None,
    optimizer: OptimizerChoice = "sgd",
    lookahead: int = Tuning.lookahead,
    backlog: int = Tuning.backlog,
    chunk_kib: int = Tuning.chunk_kib,
    host_memory: str | Sequence[str] = "plain",
    ranks: int | None = None,
    machine: MachineSource = None,
    engine: str = "rtl",
    seed: int | None = 0,
    verify: bool = True,
    read_options: ReadOptions | None = None,
) -> Result:
    """Trains on `devices` devices over PCIe, once for each policy, as `nearmem embed` does.

    `data` is a file, a generator's text, or what a reader of `nearmem.host_driver.data` gave.
    `learner` and `policy` are names, or your own subclasses of `Learner` and `FlushPolicy`; an own
    learner gets `data` as it is. `batch` is per device, and the learner chooses what is None.
    `host_memory` is "plain", "pool" for tables behind the units of `ranks` ranks, "cpu" for tables
    that the host's CPU pools, or several, as in "plain,pool".

    `result["frugal"]` is that policy's Run, with the trained tables in `arrays` and `ids`.
    """
    setup = Setup(
        machine=load_machine(machine), engine=engine, seed=arguments.seed(seed), verify=verify
    )
    kind = learner_class(learner, data)
    settings = EmbedSettings(
        learner=kind,
        policies=policy_classes(policy),
        devices=devices,
        batch=batch,
        dim=dim,
        steps=steps,
        rate=rate,
        optimizer=optimizer,
        host_memory=host_memory,
        ranks=ranks,
        tuning=Tuning(lookahead=lookahead, backlog=backlog, chunk_kib=chunk_kib),
    )
    train, test = read_for(kind, data, test, read_options, setup.seed)
    with threadpool_limits(1):
        return run_embed(train, settings, setup, test)
