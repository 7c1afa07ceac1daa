"""A learner whose keys are given, and small machines and runs to go with it."""

import numpy as np

from nearmem.host_driver.embedding.frugal.placement import Placement
from nearmem.host_driver.embedding.frugal.store import RowStore
from nearmem.host_driver.embedding.host import Host
from nearmem.host_driver.embedding.loop import Loop
from nearmem.host_driver.embedding.store import Training, Tuning
from nearmem.host_driver.embedding.trainer import Trainer
from nearmem.models.learners import Batch, Gradients, Learner, Options, Table
from nearmem.models.learners.base import StepGradients
from nearmem.models.optimizers import SGD
from nearmem.models.reference.training import DeviceOrder
from nearmem.sims.experiments.embed.run import run_embed
from nearmem.sims.experiments.embed.settings import EmbedSettings
from nearmem.sims.setup import Setup
from nearmem.sims.system.platform import System
from tests import recnmp

STALLS = {"pcie.jitter_ns": 3000}
SHORT_STEPS = {"device.measured_step_us": 1}
SLOW_HOST = {"host.apply_128b_ns": 1e5}


class Scripted(Learner):
    """`script[step][device]` lists the keys. Every bit of a gradient depends on what was read."""

    DIM = 8

    def __init__(self, script, options):
        super().__init__(options, 1)
        self.script, self.steps = script, len(script)
        rows = 1 + max(key for step in script for keys in step for key in [0, *keys])
        self.tables = (Table("rows", rows),)

    def batches(self, step):
        return [Batch.of_keys(np.array(keys, int)) for keys in self.script[step % len(self.script)]]

    def gradients(self, batch, bags, dense):
        return Gradients(1, np.sin(50 * bags + np.arange(len(bags))[:, None]), np.cos(9 * dense))


class WithDense(Scripted):
    initial_dense = np.linspace(0, 1, 11, dtype=np.float32)


def skewed_script(devices, steps, keys=24, rows=400, seed=0):
    """Some rows are read by all in every step, some by one now and then, and most never again."""
    draws = np.random.default_rng(seed).random((steps, devices, keys))
    return (draws**3 * rows).astype(int).tolist()


def learner_of(script, kind=Scripted):
    return kind(script, Options(devices=len(script[0])))


def run(script, policies, machine=(), *, engine="model", seed=0, kind=Scripted, **options):
    tuning = {name: options.pop(name) for name in [*options] if hasattr(Tuning, name)}
    job = EmbedSettings(
        learner=kind, policies=policies, devices=len(script[0]), tuning=Tuning(**tuning), **options
    )
    return run_embed(script, job, Setup(machine=recnmp(None, machine), engine=engine, seed=seed))


def loop_on(dma, machine, learner, policy, room=0, **tuning):
    """A verified run on any engines, where each device has `room` for copies."""
    training = Training(learner, machine, tuning=Tuning(**tuning))
    store = RowStore(Host(System(machine), dma), training, policy, Placement(learner, room))
    return Loop(learner, Trainer(store, DeviceOrder(learner), verifies=True))


def reference_of(learner, optimizer=SGD):
    """What the reference alone trains."""
    reference = DeviceOrder(learner, optimizer)
    for step in range(learner.steps):
        batches = learner.batches(step)
        bags = np.split(reference.read(batches), np.cumsum([len(each) for each in batches])[:-1])
        results = map(learner.checked_gradients, batches, bags, [reference.dense] * len(bags))
        _, for_bags, for_dense = zip(*results, strict=True)
        rates = learner.rate_at(step), learner.dense_rate_at(step)
        reference.write(batches, StepGradients(np.concatenate(for_bags), for_dense, *rates), step)
    return reference.trained()
