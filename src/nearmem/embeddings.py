"""Embedding training, from Python."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from threadpoolctl import threadpool_limits

from nearmem.host_driver.data.options import ReadOptions
from nearmem.host_driver.embedding.store import Tuning
from nearmem.models.settings import built, keywords, like
from nearmem.sims.experiments.embed.data import read_for
from nearmem.sims.experiments.embed.run import run_embed
from nearmem.sims.experiments.embed.settings import (
    Choices,
    EmbedSettings,
    LearnerChoice,
    PolicyChoice,
    learner_class,
    policy_classes,
)
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup, Simulation
from nearmem.sims.unused_keys import name_unused_keys


@dataclass(frozen=True)
class _Arguments(Simulation, Tuning, Choices):
    data: Any
    learner: LearnerChoice = like(EmbedSettings, "learner")
    policy: PolicyChoice | Sequence[PolicyChoice] = like(EmbedSettings, "policies")
    devices: int = like(EmbedSettings, "devices")
    _: KW_ONLY
    test: Any = None
    read_options: ReadOptions | None = None


@keywords(_Arguments)
def train_embeddings(given: _Arguments) -> Result:
    """Trains on `devices` devices over PCIe, once for each policy, as `nearmem embed` does.

    `data` is a file, a generator's text, or what a reader of `nearmem.host_driver.data` gave.
    `learner` and `policy` are names, or your own subclasses of `Learner` and `FlushPolicy`; an own
    learner gets `data` as it is. The learner chooses the sizes that are None. `host_memory` is
    "plain", "pool", "cpu", or several, as in "plain,pool".

    `result["frugal"]` is that policy's Run, with the trained tables in `arrays` and `ids`.
    """
    setup, learner = Setup.of(given), learner_class(given.learner, given.data)
    policies, tuning = policy_classes(given.policy), built(Tuning, given)
    settings = built(EmbedSettings, given, learner=learner, policies=policies, tuning=tuning)
    train, test = read_for(learner, given.data, given.test, given.read_options, setup.seed)
    with threadpool_limits(1):
        return name_unused_keys(run_embed(train, settings, setup, test), setup.machine)
