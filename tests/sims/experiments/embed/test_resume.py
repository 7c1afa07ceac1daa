"""After a bad day, `--resume` ends where an unbroken run does."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from nearmem.host_driver.checkpoint import Checkpoint, read_header
from nearmem.host_driver.embedding.history import History
from nearmem.models.learners import LEARNERS
from nearmem.models.machine import files
from nearmem.sims import identity
from tests import ROOT
from tests.sizes import in_full

pytestmark = pytest.mark.usefixtures("blank_plots")
EXAMPLES = ROOT / "examples"
SAMPLE = Path(__file__).with_name("format-1.checkpoint")
JOB = "embed", "zipf:rows=40,tables=2,bag=2", "--learner", "dlrm", "--dim", 4, "--batch", 4
SHORT = *JOB, "--devices", 2, "--steps", 9, "--checkpoint-steps", 3


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(Checkpoint, "is_due", lambda checkpoint: True)
    monkeypatch.setattr("nearmem.sims.store.write_report", lambda *arguments: None)


def digests(outcome):
    return [run["digest"] for run in outcome.json["runs"]]


def steps_saved(path):
    return Checkpoint(path).load().state["steps"]


def interrupted(cli, *arguments, at_step):
    add_step = History.add_step

    def press_ctrl_c(history, number, *rest):
        if number == at_step:
            raise KeyboardInterrupt
        add_step(history, number, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(History, "add_step", press_ctrl_c)
        assert cli(*arguments).status == 130


@pytest.mark.parametrize("policy", ["bounce", "frugal", "prefetch"])
def test_a_twice_interrupted_run_ends_verified_and_whole(cli, tmp_path, policy):
    job = *SHORT, "--policy", policy, "--json"
    (unbroken,) = cli(*job, "--out", tmp_path / "unbroken").json["runs"]
    for at_step, saved in ((4, 3), (8, 6)):
        interrupted(cli, *job, "--out", tmp_path / "out", "--resume", at_step=at_step)
        assert steps_saved(tmp_path / "out" / f"{policy}.checkpoint") == saved
    for _ in range(2):  # the second time, nothing is left to do
        (resumed,) = cli(*job, "--out", tmp_path / "out", "--resume").json["runs"]
        assert (resumed["digest"], resumed["verified"]) == (unbroken["digest"], True)
        assert resumed["rtl_cycles"] < unbroken["rtl_cycles"] * 0.7  # it rehearses a step or two
        for key in ("time_s", "link_bytes"):
            assert resumed[key] == pytest.approx(unbroken[key], rel=0.01)
        assert [at["loss"] for at in resumed["history"]] == [
            at["loss"] for at in unbroken["history"]
        ]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=lambda how: how.name)
def test_a_signal_loses_nothing(cli, tmp_path, how):
    job = [*map(str, JOB), "--devices", "1", "--steps", "80", "--checkpoint-steps", "2"]
    with subprocess.Popen(
        [sys.executable, "-m", "nearmem", *job, "--out", tmp_path],
        stderr=subprocess.PIPE,
    ) as process:
        while process.poll() is None and not (tmp_path / "frugal.checkpoint").exists():
            time.sleep(0.002)
        process.send_signal(how)
        assert b"Traceback" not in process.communicate()[1]
    assert steps_saved(tmp_path / "frugal.checkpoint") < 80
    assert cli(*job, "--out", tmp_path, "--resume", "--json").json["runs"][0]["verified"]


def test_a_full_disk_keeps_the_last_checkpoint(cli, tmp_path):
    def fsync(handle):
        if (tmp_path / "frugal.checkpoint").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    expected = digests(cli(*SHORT, "--json"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        outcome = cli(*SHORT, "--out", tmp_path)
    assert (outcome.status, "No space left" in outcome.err) == (2, True)
    assert [steps_saved(path) for path in tmp_path.iterdir()] == [3]
    assert digests(cli(*SHORT, "--out", tmp_path, "--resume", "--json")) == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (["--seed", 1], "seed was 0, and is now 1"),
        (["--rate", 0.5], "rate was"),
        (["--steps", 10], "steps was 9, and is now 10"),
        (["--devices", 3], "devices was 2"),
        (["--set", "pcie.lanes=8"], "machine.pcie.lanes was 16"),
    ],
)
def test_other_settings_are_refused(cli, tmp_path, change, message):
    job = *SHORT, "--engine", "model", "--out", tmp_path
    interrupted(cli, *job, at_step=4)
    assert "add --resume" in cli(*job).err
    outcome = cli(*job, "--resume", *change)
    assert (outcome.status, message in outcome.err) == (2, True)
    assert steps_saved(tmp_path / "frugal.checkpoint") == 3


def test_no_change_of_ours_stops_a_run(cli, tmp_path, monkeypatch):
    """The source, a preset's value and a learner's default all change, and a key is added."""
    job = *SHORT, "--engine", "model", "--machine", "rtx4090", "--set", "pcie.lanes=8", "--json"
    unbroken, before = cli(*job).json, identity.simulator()
    interrupted(cli, *job, "--out", (out := tmp_path / "out"), at_step=4)
    about, saved = read_header(path := out / "frugal.checkpoint"), Checkpoint(path).load()
    del about["machine"]["cxl"]["latency_ns"]
    Checkpoint(path, about).save(*saved)
    presets = shutil.copytree(files._PRESETS, tmp_path / "presets")
    (preset := presets / "rtx4090.toml").write_text(preset.read_text().replace("1599", "999"))
    monkeypatch.setattr(files, "_PRESETS", presets)
    monkeypatch.setattr(identity, "_simulator_digest", lambda: "edited")
    monkeypatch.setattr(LEARNERS["dlrm"], "RATE", 1.0)
    assert digests(cli(*job)) != [unbroken["runs"][0]["digest"]]

    refused = cli(*job, "--out", out, "--resume", "--set", "pcie.lanes=4")
    assert refused.err.endswith("another run: machine.pcie.lanes was 8, and is now 4\n")
    for _ in range(2):
        resumed = cli(*job, "--out", out, "--resume").json
        assert resumed["runs"][0]["digest"] == unbroken["runs"][0]["digest"]
        assert resumed["config"] == unbroken["config"]
        assert resumed["versions"]["resumed_from"] == before
        assert "machine in its checkpoints" in resumed["remarks"][-2]
        assert "two versions of nearmem" in resumed["remarks"][-1]


def test_the_same_version_resumes_without_a_remark(cli, tmp_path):
    job = *SHORT, "--engine", "model", "--json"
    interrupted(cli, *job, "--set", "pcie.lanes=8", "--out", tmp_path, at_step=4)
    (file := tmp_path / "narrow.toml").write_text("format = 2\npcie.lanes = 8")
    resumed = cli(*job, "--machine", file, "--out", tmp_path, "--resume").json
    assert "resumed_from" not in resumed["versions"] and resumed["remarks"] == []


@pytest.mark.parametrize("is_foreign", [False, True])
def test_only_another_version_may_have_computed_otherwise(cli, tmp_path, monkeypatch, is_foreign):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LEARNERS["dlrm"], "DENSE_RATE_RATIO", 0.05)
        interrupted(cli, *SHORT, "--out", tmp_path, at_step=4)
    if is_foreign:
        monkeypatch.setattr(identity, "_simulator_digest", lambda: "edited")
    outcome = cli(*SHORT, "--out", tmp_path, "--resume")
    assert (outcome.status, "do not repeat" in outcome.err) == (1 - is_foreign, is_foreign)


@pytest.mark.parametrize("edited", ["ratings.csv", "text", "own.py"])
def test_other_data_or_other_code_is_refused(cli, tmp_path, monkeypatch, edited):
    monkeypatch.chdir(tmp_path)
    Path("ratings.csv").write_text("user,item,rating\n" + "a,x,1\nb,y,2\n" * 9)
    Path("text").write_text("a b a b 2 1")
    shutil.copy(EXAMPLES / "own_learner.py", "own.py")
    job = ("ratings.csv", "--learner", "mf") if "csv" in edited else ("text", "--learner", "own.py")
    job = "embed", *job, "--steps", 2, "--rate", 0.001, "--engine", "model", "--out", "out"
    assert cli(*job).status == cli(*job, "--resume").status == 0
    Path(edited).write_text(Path(edited).read_text().replace("2", "1", 1))
    outcome = cli(*job, "--resume")
    assert (outcome.status, "is from another run: data was" in outcome.err) == (2, True)


def test_the_stored_checkpoint_still_resumes(cli, tmp_path):
    """It is SHORT under lookup, stopped after 3 steps. The reference verifies what follows."""
    shutil.copy(SAMPLE, tmp_path / "frugal.checkpoint")
    with np.load(SAMPLE) as stored:
        header = json.loads(stored["checkpoint.json"].tobytes())
    job = *SHORT, "--learner", "lookup", "--set", "pool.reads_in_flight=128"
    outcome = cli(*job, "--out", tmp_path, "--resume", "--json")
    assert (header["format"], header["state"]["steps"]) == (1, 3)
    assert outcome.json["runs"][0]["verified"]


LONGER = (
    "embed zipf:rows=3000,tables=2,bag=4 --batch 32 --devices 3 --steps 24 --checkpoint-steps 5"
)
BUSY = (
    "--set device.measured_step_us=2 --set pcie.lanes=1 --optimizer adagrad --engine model --json"
)


@pytest.mark.parametrize(
    ("policy", "memory"),
    [
        ("frugal", "plain"),
        ("prefetch", "pool"),
        (EXAMPLES / "own_policy.py", "plain"),
        in_full("frugal", "pool"),
        in_full("prefetch", "plain"),
        in_full(EXAMPLES / "own_policy.py", "pool"),
    ],
    ids=lambda each: str(each)[-8:],
)
def test_saving_changes_no_figure_and_resuming_hardly_any(cli, tmp_path, policy, memory):
    job = *LONGER.split(), *BUSY.split(), "--policy", policy, "--host-memory", memory
    job += "--machine", "recnmp"
    (unsaved,), (saved,) = (cli(*job, *out).json["runs"] for out in ([], ["--out", tmp_path / "a"]))
    assert saved | {"wall_s": 0} == unsaved | {"wall_s": 0}
    interrupted(cli, *job, "--out", tmp_path / "b", at_step=17)
    (resumed,) = cli(*job, "--out", tmp_path / "b", "--resume").json["runs"]
    assert resumed["digest"] == saved["digest"]
    for key in ("time_s", "link_bytes", "energy_j"):
        assert resumed[key] == pytest.approx(saved[key], rel=0.01)


def test_a_learner_with_state_resumes_and_an_edited_class_does_not(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = (EXAMPLES / "own_learner.py").read_text()
    stateful = source.replace("self.random(step)", "self.draws").replace(
        "        self.tables =",
        "        self.draws = np.random.default_rng(0)\n        self.tables =",
    )
    for name, text in {"own": stateful, "policy": (EXAMPLES / "own_policy.py").read_text()}.items():
        Path(f"{name}.py").write_text(text)
    shutil.copy(EXAMPLES / "sparse_adam.py", "adam.py")
    job = "embed own.py --learner own.py --policy policy.py --optimizer adam.py --steps 20"
    job = *job.split(), "--checkpoint-steps", 3, "--engine", "model", "--json"
    interrupted(cli, *job, "--out", "out", at_step=7)
    for name in ("policy.py", "adam.py"):
        Path(name).write_text((text := Path(name).read_text()) + "\nEDITED = 1\n")
        assert "is from another run" in cli(*job, "--out", "out", "--resume").err
        Path(name).write_text(text)
    assert digests(cli(*job, "--out", "out", "--resume")) == digests(cli(*job))
