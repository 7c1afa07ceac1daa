"""Checkpoints that the first release wrote still resume, and end with that release's digest.

The samples of the other formats lie beside the tests of the code that reads them.
"""

import shutil
from pathlib import Path

import pytest

JOB = "embed zipf:rows=60,tables=1,bag=3 --devices 2 --batch 4 --dim 4 --steps 9"
PLAIN = "6133f2db3d95433a82ddb73a9c687b93b33005d3d31714bfac1aa920232aafe7"
POOLED = "e4031fbb3c5496c1db0b610e0b854d85cbf8685bc729677066014a4163fbd452"


@pytest.mark.parametrize(
    ("folder", "options", "digest"),
    [
        ("bounce", "--policy bounce", PLAIN),
        ("own-policy", "--policy policy.py", PLAIN),
        ("pooled", "--host-memory pool --ranks 2", POOLED),
    ],
)
def test_a_checkpoint_resumes(cli, tmp_path, monkeypatch, folder, options, digest):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("stored"), tmp_path / "stored"))
    job = f"{JOB} --checkpoint-steps 4 {options} --json".split()
    (run,) = cli(*job, "--out", folder, "--resume").json["runs"]
    assert (run["digest"], run["verified"]) == (digest, True)
    assert run["rtl_cycles"] < 0.8 * cli(*job).json["runs"][0]["rtl_cycles"]
