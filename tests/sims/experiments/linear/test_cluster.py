"""One run on a Dask cluster of the test's own, which listens on loopback alone."""

import json
import subprocess
import sys
import time

import pytest
from distributed import Client

from nearmem.host_driver.linear.workers import Workers
from nearmem.sims.blocks.dpu.cluster import block
from nearmem.sims.blocks.dpu.cluster.block import SpreadDpus

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
# The shards of sparse data differ in cost, so the DPUs stop at different times.
JOB = ("linear", "sparse:samples=320,features=60,nonzeros=9", "--dpus", 5, "--batch", 16)
JOB += ("--epochs", 3, "--json")
FIGURES = ("verified", "digest", "time_s", "breakdown_s", "link_bytes", "energy_j", "counters")


class Cluster:
    def __init__(self, folder):
        self._folder, self.processes = folder, []

    def start(self):
        contact = self._folder / "scheduler.json"
        self.scheduler = self._dask("scheduler", "--port", "0", "--scheduler-file", contact)
        while not (contact.exists() and contact.read_text().endswith("}")):
            assert self.scheduler.poll() is None
            time.sleep(0.05)
        self.address = json.loads(contact.read_text())["address"]

    def add_worker(self, threads=1):
        own = ("--no-nanny", "--nthreads", str(threads), "--local-directory", self._folder)
        return self._dask("worker", self.address, *own)

    def wait_for(self, workers):
        with Client(self.address) as client:
            client.wait_for_workers(workers, timeout=120)

    def _dask(self, *words):
        command = [sys.executable, "-m", "dask", *words, *LOOPBACK]
        self.processes.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        return self.processes[-1]


@pytest.fixture
def cluster(tmp_path):
    own = Cluster(tmp_path)
    try:
        own.start()
        yield own
    finally:
        for process in own.processes:
            process.kill()
            process.wait()


def figures(outcome):
    assert outcome.status == 0, outcome.err
    return [{key: run[key] for key in FIGURES} for run in outcome.json["runs"]]


def before_launch(monkeypatch, actions):
    """Calls `actions[n]` before the n-th launch on the cluster."""
    launch = Workers._launch

    def launching(self, *arguments):
        if isinstance(self.dpus, SpreadDpus):
            actions.pop(self.dpus.account.counters["launches"] + 1, lambda: None)()
        launch(self, *arguments)

    monkeypatch.setattr(Workers, "_launch", launching)


def test_a_spread_run_has_the_local_figures_even_if_a_worker_is_killed(cli, cluster, monkeypatch):
    doomed, _ = cluster.add_worker(threads=2), cluster.add_worker()
    cluster.wait_for(2)
    monkeypatch.setattr(block, "_LARGE_BYTES", 2000)
    job = (*JOB, "--algo", "admm,ga-sgd")
    local, spread = cli(*job), cli(*job, "--scheduler", cluster.address)
    assert figures(spread) == figures(local)

    # An epoch has four launches, so this one is the third of the last epoch.
    before_launch(monkeypatch, {11: doomed.kill})
    job = (*JOB, "--algo", "ma-sgd")
    local, broken = cli(*job), cli(*job, "--scheduler", cluster.address)
    assert "start again from the last epoch" in " ".join(broken.err.split())
    assert figures(broken) == figures(local)
    cycles, repeated = (each.json["runs"][0]["rtl_cycles"] for each in (local, broken))
    assert 1.05 * cycles < repeated < 1.4 * cycles

    with Client(cluster.address) as client:
        for _ in range(200):
            if not any(client.has_what().values()):
                break
            time.sleep(0.05)
        assert not any(client.has_what().values())


@pytest.mark.full
def test_a_run_waits_for_workers_and_outlives_them_all(cli, cluster, monkeypatch):
    workers = [cluster.add_worker()]

    def replace_the_worker():
        workers[-1].kill()
        workers.append(cluster.add_worker())

    before_launch(monkeypatch, {1: replace_the_worker, 3: replace_the_worker})
    assert figures(cli(*JOB, "--scheduler", cluster.address)) == figures(cli(*JOB))
    assert len(workers) == 3


@pytest.mark.full
def test_without_its_scheduler_a_run_stops_and_can_be_resumed(cli, cluster, monkeypatch, tmp_path):
    cluster.add_worker()
    before_launch(monkeypatch, {2: cluster.scheduler.kill})
    broken = cli(*JOB, "--scheduler", cluster.address, "--out", tmp_path / "out")
    assert broken.status == 1
    assert "lost the scheduler" in broken.err
    resumed = cli(*JOB, "--out", tmp_path / "out", "--resume")
    assert figures(resumed)[0]["digest"] == figures(cli(*JOB))[0]["digest"]


def test_the_model_engine_needs_no_cluster_and_says_so(cli):
    (remark,) = cli(*JOB, "--scheduler", "unused", "--engine", "model").json["remarks"]
    assert remark.startswith("--scheduler spreads RTL")
