"""Sweeps as processes, with real Dask clusters on the loopback interface, and bad days."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[3]
OWN_POLICY = """
import naming
import nearmem

class Own(nearmem.FlushPolicy):
    name = naming.NAME

    def rank(self, due, made):
        return due

    def flush_up_to(self, step, stalled):
        return step + 1
"""
OWN_SPEC = """
command = "embed"
input = "zipf:rows=60,tables=1,bag=3"
options = { policy = ["frugal", "own.py:Own"], devices = 2, batch = 4, dim = 4 }
grid.steps = [3]
"""


def until(condition):
    deadline = time.monotonic() + 180
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


class Bench:
    """A folder with a spec of the toy command, and the processes started for it."""

    def __init__(self, folder):
        self.folder, self.out, self.processes = folder, folder / "my out", []
        (folder / "input.txt").write_text("100")
        (folder / "started").touch()

    def start(self, *words):
        self.processes.append(
            subprocess.Popen(
                [sys.executable, "-m", *map(str, words)],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [ROOT, ROOT / "src"]))},
                cwd=self.folder.parent,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL if words[0] == "dask" else subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        )
        return self.processes[-1]

    def sweep(self, values, *options, source="input.txt"):
        (spec := self.folder / "spec.toml").write_text(
            f'command = "toy"\ninput = "{source}"\noptions.log = "{self.folder}/"\n'
            f"grid.n = {json.dumps(values)}\n"
        )
        options = options or ("--workers", 1)
        self.latest = self.start("tests.sims.sweep.toy", "sweep", spec, "--out", self.out, *options)
        return self.latest

    def started(self):
        """Each start of a point, and the process that ran it."""
        return [line.split() for line in (self.folder / "started").read_text().splitlines()]

    def worker_at(self, n):
        def workers():
            assert self.latest.poll() is None, self.latest.stderr.read()
            return [int(pid) for each, pid in self.started() if each == str(n)]

        return until(workers)[-1]

    def hold(self, n):
        (path := self.folder / f"hold-{n}").touch()
        return path

    def points(self):
        return json.loads((self.out / "sweep.json").read_text())["points"]

    def totals(self):
        return [p["result"] and p["result"]["runs"][0]["metrics"]["total"] for p in self.points()]


def finish(process):
    errors = process.communicate(timeout=180)[1]
    assert "Traceback" not in errors
    return process.returncode, errors


@pytest.fixture
def bench(tmp_path):
    yield (bench := Bench(tmp_path))
    for process in bench.processes:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


@pytest.fixture
def without_report(monkeypatch):
    monkeypatch.setenv("TOY_WITHOUT_REPORT", "1")


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_failures_are_recorded_and_the_rest_go_on(bench):
    hold = bench.hold(2)
    process = bench.sweep([1, "bad", 2, "bug", "wrong", 3])
    worker = bench.worker_at(2)
    family = [psutil.Process(process.pid), psutil.Process(worker)]
    assert {c.laddr.ip for each in family for c in each.net_connections()} == {"127.0.0.1"}
    os.kill(worker, signal.SIGKILL)
    hold.unlink()
    status, errors = finish(process)
    assert status == 1 and "3 of 6 points failed" in errors and " left)" in errors
    assert bench.totals() == [101, None, 102, None, None, 103]
    assert [n for n, _ in bench.started()] == ["1", "bad", "2", "2", "bug", "wrong", "3"]
    with (bench.out / "sweep.csv").open() as file:
        rows = [(row["n"], row["metrics.total"], row["error"]) for row in csv.DictReader(file)]
    assert rows[:2] == [("1", "101", ""), ("bad", "", "'=point bad")]
    assert (bench.out / "report.html").exists()


def test_a_rerun_does_only_what_is_missing(bench, without_report):
    holds = bench.hold(2), bench.hold(4)
    process = bench.sweep([1, 2, 3, 4])
    worker = bench.worker_at(2)
    os.killpg(process.pid, signal.SIGINT)  # as a terminal does
    status, errors = finish(process)
    assert status == 130 and "1 of 4 points are saved" in errors
    assert bench.totals() == [101, None, None, None]
    until(lambda: is_gone(worker))

    holds[0].unlink()
    process = bench.sweep([1, 2, 3, 4])
    worker = bench.worker_at(4)
    process.kill()
    until(lambda: is_gone(worker))

    holds[1].unlink()
    assert finish(bench.sweep([0, 1, 2, 3, 4]))[0] == 0
    assert bench.totals() == [100, 101, 102, 103, 104]
    assert [n for n, _ in bench.started()] == ["1", "2", "2", "3", "4", "0", "4"]


@pytest.mark.full
def test_a_point_that_kills_its_workers_fails_alone(bench):
    assert finish(bench.sweep([1, "crash", 2]))[0] == 1
    assert bench.totals() == [101, None, 102]
    assert "killed its workers" in bench.points()[1]["error"]


def start_scheduler(bench):
    """The process, its address, and a function that starts a worker for it."""
    local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    contact = bench.folder / "scheduler.json"
    scheduler = bench.start("dask", "scheduler", *local, "--port", 0, "--scheduler-file", contact)
    until(lambda: contact.exists() and contact.read_text().endswith("}"))
    address = json.loads(contact.read_text())["address"]

    def start_worker(disk, *more):
        own = ("--no-nanny", "--nthreads", 1, "--local-directory", bench.folder / disk)
        return bench.start("dask", "worker", address, *local, *own, *more)

    return scheduler, address, start_worker


def test_paused_workers_are_named(bench, without_report):
    _, address, start_worker = start_scheduler(bench)
    start_worker("small", "--memory-limit", "20MB")  # less than an idle worker takes
    process = bench.sweep([1, 2], "--scheduler", address)
    watchdog = threading.Timer(180, process.kill)
    watchdog.start()
    said = next((line for line in process.stderr if "paused" in line), "")
    watchdog.cancel()
    assert "paused 1 of 1 workers for lack of memory, so no further point can start" in said
    start_worker("large")
    assert finish(process)[0] == 0 and bench.totals() == [101, 102]


@pytest.mark.full
def test_a_worker_meets_a_users_class_again_after_its_module_has_changed(bench):
    _, address, start_worker = start_scheduler(bench)
    start_worker("only")
    (bench.folder / "own.py").write_text(OWN_POLICY)
    (spec := bench.folder / "own.toml").write_text(OWN_SPEC)
    for name in ("early", "late"):
        (bench.folder / "naming.py").write_text(f"NAME = {name!r}")
        sweep = ("nearmem", "sweep", spec, "--out", bench.out, "--scheduler", address)
        if name == "late":
            status, errors = finish(bench.start(*sweep))
            assert status == 2 and "naming.py (imported by own.py)" in errors
            shutil.rmtree(bench.out)
        assert finish(bench.start(*sweep))[0] == 0
        assert [run["name"] for run in bench.points()[0]["result"]["runs"]] == ["frugal", name]


def test_an_existing_cluster_gets_the_files(bench, cli, blank_plots):
    scheduler, address, start_worker = start_scheduler(bench)
    first = start_worker("first")
    real = Path(__file__).with_name("format-1") / "spec.toml"
    assert cli("sweep", real, "--out", bench.out, "--scheduler", address).status == 0
    assert [point["result"]["runs"][0]["name"] for point in bench.points()] == ["host"] * 2
    shutil.rmtree(bench.out)

    (bench.folder / "own.py").write_text(OWN_POLICY)
    (bench.folder / "naming.py").write_text("NAME = 'own'")
    (spec := bench.folder / "own.toml").write_text(OWN_SPEC)
    assert cli("sweep", spec, "--out", bench.out, "--scheduler", address).status == 0
    assert [run["name"] for run in bench.points()[0]["result"]["runs"]] == ["frugal", "own"]
    shutil.rmtree(bench.out)

    (splits := bench.folder / "splits").mkdir()
    for name, content in (("train", "10"), ("test", "20")):
        (splits / name).write_text(content)
    holds = bench.hold(2), bench.hold(4)
    process = bench.sweep([1, 2, 3, 4], "--scheduler", address, source="splits")
    assert bench.worker_at(2) == first.pid
    splits.rename(bench.folder / "out of reach")
    first.kill()
    holds[0].unlink()
    second = start_worker("second")
    assert bench.worker_at(4) == second.pid
    scheduler.kill()
    status, errors = finish(process)
    assert status == 1 and "lost the scheduler" in errors
    assert bench.totals() == [31, 32, 33, None]
    results = [point["result"] for point in bench.points()[:2]]
    assert [result["config"]["input"] for result in results] == ["splits"] * 2
    for result, disk in zip(results, ("first", "second"), strict=True):
        assert result["runs"][0]["bottleneck"].startswith(str(bench.folder / disk))
