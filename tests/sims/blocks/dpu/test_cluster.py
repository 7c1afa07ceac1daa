"""Spread DPUs take the cycles of local ones. A stand-in for Dask runs them in this process."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from nearmem.host_driver.linear.algorithms import ALGORITHMS
from nearmem.host_driver.linear.job import Samples, prepare
from nearmem.host_driver.linear.settings import Settings
from nearmem.host_driver.linear.workers import Workers
from nearmem.models.errors import NearmemError, ToolError
from nearmem.sims.blocks.dpu.cluster import block
from nearmem.sims.blocks.dpu.cluster.block import SpreadDpus
from nearmem.sims.blocks.dpu.open import open_dpus
from nearmem.sims.setup import Setup
from nearmem.sims.system.platform import System
from tests.sims.experiments.linear import dense, valued

SETUP = Setup()


class StandIn:
    """Before each task whose number is in `deaths`, its worker dies and another joins."""

    status = "running"

    def __init__(self, threads, deaths=()):
        self.workers = {f"worker {number}": count for number, count in enumerate(threads)}
        self.deaths, self.tasks = deaths, 0

    def nthreads(self):
        return self.workers

    def submit(self, function, *arguments, workers, pure):
        self.tasks += 1
        if self.tasks in self.deaths and self.workers.pop(workers[0], None):
            self.workers[f"new worker {self.tasks}"] = 1
        if workers[0] not in self.workers:
            return SimpleNamespace(result=never)
        value = function(*(getattr(each, "value", each) for each in arguments))
        return SimpleNamespace(value=value, result=lambda timeout: value)


def never(timeout):
    raise TimeoutError


def trained(job, dpus):
    with dpus:
        job.load(dpus)
        for state in job.epochs(Workers(dpus, job.layout, job.plan, System(SETUP.machine))):
            weights = state["weights"].tolist()
            if isinstance(dpus, SpreadDpus):
                dpus.mark_restart_point()
        return weights, dpus.account


def job_of(data, algorithm="admm", **chosen):
    chosen, config = Settings(epochs=3, **chosen), SETUP.machine.dpu
    return prepare(ALGORITHMS[algorithm], chosen, Samples.of(data, chosen, config), config)


@settings(max_examples=8, phases=[Phase.explicit, Phase.generate])
@example(data=valued(90, 200, 12), algorithm="ma-sgd", dpus=5, batch=6, threads=[1, 1], deaths={23})
@given(
    data=st.sampled_from([dense(60, 9), valued(90, 200, 12)]),
    algorithm=st.sampled_from(list(ALGORITHMS)),
    dpus=st.integers(2, 6),
    batch=st.integers(5, 20),
    threads=st.lists(st.integers(1, 3), min_size=1, max_size=3),
    deaths=st.sets(st.integers(1, 40), max_size=3),
)
def test_every_counter_is_a_local_runs(data, algorithm, dpus, batch, threads, deaths):
    job = job_of(data, algorithm, dpus=dpus, batch=batch)
    spread = SpreadDpus(StandIn(threads, deaths), SETUP, dpus)
    assert trained(job, spread) == trained(job, open_dpus(SETUP, dpus))


def test_only_models_travel_after_the_shards(monkeypatch):
    job, sizes, serve = job_of(dense(2000, 9), dpus=4), [], block._serve

    def weighing(group, parcel):
        _, calls = parcel.contents
        sizes.append(sum(np.asarray(call[-1]).nbytes for call in calls if call[0] == "write"))
        return serve(group, parcel)

    monkeypatch.setattr(block, "_serve", weighing)
    trained(job, SpreadDpus(StandIn([1]), SETUP, 4))
    assert sizes[0] > 2000 * 9 * 4
    assert max(sizes[1:]) == 4 * 12 * 4 + (8 + 12) * 4  # four anchors, the command and one model


def test_dpus_that_kill_every_worker_end_the_run():
    with pytest.raises(NearmemError, match="DPU 0 has lost 4 workers"):
        trained(job_of(dense(60, 9), dpus=1), SpreadDpus(StandIn([1], range(99)), SETUP, 1))


def test_a_worker_with_another_version_is_refused(monkeypatch):
    monkeypatch.setattr(block, "simulator", lambda: {"0.0": "other"})
    with pytest.raises(ToolError, match="another version"):
        SpreadDpus(StandIn([1]), SETUP, 1)
