"""Programs written against the first release run after the changelog's upgrade steps.

`programs/` holds the Python of that release's manual, and `stored/` its example classes.
"""

import runpy
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.parametrize("path", sorted(HERE.glob("programs/*.py")), ids=lambda path: path.stem)
def test_a_program_runs(path, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(HERE.parents[1] / "examples")
    monkeypatch.chdir(tmp_path)
    assert runpy.run_path(path)


@pytest.mark.parametrize(
    "line",
    [
        "embed zipf:rows=99 --batch 8 --steps 6 --policy policy.py",
        "embed learner.py --learner learner.py --steps 6",
        "linear dense:samples=64,features=4 --dpus 2 --epochs 1 --algo optimiser.py",
    ],
)
def test_an_example_class_trains(cli, monkeypatch, line):
    monkeypatch.chdir(HERE / "stored")
    assert cli(*line.split(), "--json").json["runs"][0]["verified"]
