"""Small runs of each command give the digests of the first release."""

import shlex
import tomllib
from pathlib import Path

import pytest

COMMANDS = tomllib.loads(Path(__file__).with_name("figures.toml").read_text())["commands"]


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command["line"])
def test_digests(cli, monkeypatch, command):
    monkeypatch.chdir(Path(__file__).parents[2])
    runs = cli(*shlex.split(command["line"]), "--machine", "recnmp", "--json").json["runs"]
    assert {run["name"]: run["digest"] for run in runs} == command["runs"]
