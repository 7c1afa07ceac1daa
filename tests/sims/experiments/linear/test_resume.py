import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from nearmem.host_driver.checkpoint import Checkpoint
from nearmem.host_driver.linear.algorithms import Admm
from nearmem.host_driver.linear.workers import Workers
from tests import ROOT
from tests.sizes import in_full

pytestmark = pytest.mark.usefixtures("blank_plots")
HERE = Path(__file__).parent
JOB = (
    "linear",
    "sparse:samples=96,features=60,nonzeros=5",
    "--dpus",
    "3",
    "--batch",
    "8",
    "--json",
)
BOTH = (*JOB, "--algo", "admm,ga-sgd", "--epochs", "4")


@pytest.fixture(autouse=True)
def saving_every_epoch(monkeypatch):
    monkeypatch.setattr(Checkpoint, "is_due", lambda self: True)


def break_once(monkeypatch, owner, name, call, error):
    real, left = getattr(owner, name), iter(range(call - 1, -1, -1))

    def breaking(*arguments):
        if next(left, None) == 0:
            raise error
        return real(*arguments)

    monkeypatch.setattr(owner, name, breaking)


def assert_same(resumed, unbroken):
    for ours, theirs in zip(resumed.json["runs"], unbroken.json["runs"], strict=True):
        assert ours["verified"]
        assert (ours["digest"], ours["link_bytes"]) == (theirs["digest"], theirs["link_bytes"])
        assert [e["loss"] for e in ours["history"]] == [e["loss"] for e in theirs["history"]]
        assert ours["time_s"] == pytest.approx(theirs["time_s"], rel=0.01)


@pytest.mark.parametrize(
    ("owner", "name", "call", "error"),
    [
        in_full(Workers, "_launch", 3, KeyboardInterrupt()),
        (Workers, "_launch", 11, KeyboardInterrupt()),
        (os, "fsync", 3, OSError(errno.ENOSPC, "No space left on device")),
        (os, "fsync", 10, OSError(errno.ENOSPC, "No space left on device")),
    ],
    ids=["ctrl-c", "ctrl-c within a later run's epoch", "full disk", "full disk at the end"],
)
def test_a_broken_run_ends_as_an_unbroken_one(cli, tmp_path, monkeypatch, owner, name, call, error):
    break_once(monkeypatch, owner, name, call, error)
    assert cli(*BOTH, "--out", tmp_path).status != 0
    assert "--resume" in cli(*BOTH, "--out", tmp_path).err
    resumed = cli(*BOTH, "--out", tmp_path, "--resume")
    assert "goes on after epoch" in resumed.err
    assert_same(resumed, cli(*BOTH))
    assert (tmp_path / "admm.npz").exists()


def test_after_kill_9(cli, tmp_path):
    job = (*JOB, "--epochs", "40")
    with subprocess.Popen([sys.executable, "-m", "nearmem", *job, "--out", tmp_path]) as process:
        while process.poll() is None and not (tmp_path / "admm.checkpoint").exists():
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert_same(cli(*job, "--out", tmp_path, "--resume"), cli(*job))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("--dpus", 2), "dpus was 3"),
        (("--loss", "svm"), "loss was 'lr'"),
        (("--epochs", 5), "epochs was 4"),
        (("--rho", 3), "rho was"),
        (("--set", "dpu.clock_mhz=400"), "clock_mhz was 350"),
        (("--seed", 1), "data was"),
        (("--shards", "sorted"), "shards was 'shuffled'"),
    ],
)
def test_another_runs_checkpoint_is_refused(cli, tmp_path, monkeypatch, change, message):
    break_once(monkeypatch, Workers, "_launch", 2, KeyboardInterrupt())
    cli(*BOTH, "--out", tmp_path)
    before = (tmp_path / "admm.checkpoint").read_bytes()
    outcome = cli(*BOTH, *change, "--out", tmp_path, "--resume")
    assert outcome.status == 2
    assert message in " ".join(outcome.err.split())
    assert (tmp_path / "admm.checkpoint").read_bytes() == before


def test_a_run_keeps_the_defaults_that_were_chosen_for_it(cli, tmp_path, monkeypatch):
    job = *JOB, "--epochs", 4
    unbroken = cli(*job)
    break_once(monkeypatch, Workers, "_launch", 3, KeyboardInterrupt())
    cli(*job, "--out", tmp_path)
    monkeypatch.setattr(Admm, "default_rate", lambda *arguments: 0.01)
    assert cli(*job).json["runs"][0]["digest"] != unbroken.json["runs"][0]["digest"]
    assert_same(cli(*job, "--out", tmp_path, "--resume"), unbroken)


def test_saving_changes_no_figure(cli, tmp_path):
    plain, saved = (cli(*BOTH, *out).json["runs"] for out in ((), ("--out", tmp_path)))
    assert [run | {"wall_s": 0} for run in saved] == [run | {"wall_s": 0} for run in plain]


def test_an_edited_algorithm_is_refused(cli, tmp_path, monkeypatch):
    source, own = (ROOT / "examples" / "own_optimiser.py").read_text(), tmp_path / "own.py"
    own.write_text(source)
    job = (*JOB, "--algo", own, "--out", tmp_path / "out")
    break_once(monkeypatch, Workers, "_launch", 3, KeyboardInterrupt())
    cli(*job)
    own.write_text(source.replace("0.5 * v", "0.25 * v"))
    edited = cli(*job, "--resume")
    assert (edited.status, "another run" in edited.err) == (2, True)
    own.write_text(source)
    assert "goes on after epoch 2" in cli(*job, "--resume").err


def test_the_stored_checkpoint_of_format_1(cli, tmp_path):
    """It is from after the second epoch, and names only some keys of the machine."""
    shutil.copy(HERE / "admm-1.checkpoint", tmp_path / "admm.checkpoint")
    job = ("linear", HERE / "tiny.libsvm", "--dpus", 2, "--epochs", 4, "--json")
    assert cli(*job, "--shards", "sorted", "--out", tmp_path, "--resume").status == 2
    resumed = cli(*job, "--out", tmp_path, "--resume")
    assert "goes on after epoch 2" in resumed.err
    (ours,), (theirs,) = resumed.json["runs"], cli(*job).json["runs"]
    assert (ours["verified"], ours["digest"]) == (True, theirs["digest"])
