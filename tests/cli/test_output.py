"""A result is saved even if it cannot be printed, and printed even if it cannot be saved."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from nearmem.cli import pool
from nearmem.models.errors import InputError
from nearmem.sims import store

JOB = ["pool", "zipf:rows=1e3,tables=2,bags=4,bag=4", "--ranks", "2"]


def printing_to(stdout, *arguments):
    command = [sys.executable, "-m", "nearmem", *arguments]
    done = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True)
    assert "Traceback" not in done.stderr and "Exception" not in done.stderr
    return done


def test_a_closed_pipe_is_no_failure(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        command = [sys.executable, "-m", "nearmem", *JOB, "--out", tmp_path]
        assert subprocess.run(command, stdout=pipe, stderr=pipe).returncode == 0
    assert len(store.load_result(tmp_path)["runs"]) == 2


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_printing_to_a_full_disk_is_named(tmp_path):
    with Path("/dev/full").open("w") as full:
        for arguments in ([*JOB, "--json", "--out", tmp_path], ["--help"], ["machine"]):
            done = printing_to(full, *arguments)
            assert done.returncode == 2 and "cannot write the output: No space" in done.stderr
    assert len(store.load_result(tmp_path)["runs"]) == 2


@pytest.mark.parametrize("arguments", [["machine"], [*JOB, "--engine", "model"]])
def test_an_ascii_locale_gets_the_same_text(cli, arguments):
    env = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "nearmem", *arguments]
    printed = subprocess.check_output(command, env=env, encoding="utf-8")
    assert not printed.isascii()
    assert printed.splitlines()[-5:] == cli(*arguments).out.splitlines()[-5:]


def test_a_result_that_cannot_be_saved_is_printed(cli, tmp_path, monkeypatch):
    def full(*_, **__):
        raise InputError("no room")

    monkeypatch.setattr(store, "save_result", full)
    outcome = cli(*JOB, "--out", tmp_path)
    assert outcome.status == 2 and "near-memory" in outcome.out and "no room" in outcome.err


def test_a_command_chooses_its_machine_and_its_exit_status(cli, monkeypatch):
    monkeypatch.setattr(pool, "MACHINE", "ddr4-3200", raising=False)
    monkeypatch.setattr(pool, "exit_status", lambda result: 7, raising=False)
    outcome = cli(*JOB, "--json")
    assert outcome.status == 7 and '"mt_per_s": 3200' in outcome.out
