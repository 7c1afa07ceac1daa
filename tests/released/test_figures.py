"""Small runs of each command give the digests, times and bytes of the first release."""

import shlex
import tomllib
from pathlib import Path

import pytest

COMMANDS = tomllib.loads(Path(__file__).with_name("figures.toml").read_text())["commands"]


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command["line"])
def test_figures(cli, monkeypatch, command):
    monkeypatch.chdir(Path(__file__).parents[2])
    runs = cli(*shlex.split(command["line"]), "--json").json["runs"]
    assert [run["name"] for run in runs] == list(command["runs"])
    for run, expected in zip(runs, command["runs"].values(), strict=True):
        # A model's time goes through a numerical fit, whose last digits depend on the CPU.
        time_s = pytest.approx(expected["time_s"], rel=1e-3 if "model" in command["line"] else 0)
        assert {key: run[key] for key in expected} == {**expected, "time_s": time_s}
