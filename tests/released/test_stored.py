"""What earlier releases stored still opens, and a checkpoint ends with its release's digest.

The samples of the other formats lie beside the tests of the code that reads them.
"""

import shutil
from pathlib import Path

import pytest

import nearmem

JOB = "embed zipf:rows=60,tables=1,bag=3 --devices 2 --batch 4 --dim 4 --steps 9"
PLAIN = "6133f2db3d95433a82ddb73a9c687b93b33005d3d31714bfac1aa920232aafe7"
POOLED = "e4031fbb3c5496c1db0b610e0b854d85cbf8685bc729677066014a4163fbd452"
ADAGRAD = "01af65da4d96f4af56aedeebaf5d7230e1ec368df93d0ab1099acdd83222fea5"


@pytest.mark.parametrize(
    ("folder", "options", "digest"),
    [
        ("bounce", "--policy bounce", PLAIN),
        ("own-policy", "--policy policy.py", PLAIN),
        ("pooled", "--host-memory pool --ranks 2", POOLED),
        ("pooled-adagrad", "--host-memory pool --ranks 2 --optimizer adagrad", ADAGRAD),
    ],
)
def test_a_checkpoint_resumes(cli, tmp_path, monkeypatch, folder, options, digest):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("stored"), tmp_path / "stored"))
    job = f"{JOB} --checkpoint-steps 4 {options} --json".split()
    (run,) = cli(*job, "--out", folder, "--resume").json["runs"]
    assert (run["digest"], run["verified"]) == (digest, True)
    assert run["rtl_cycles"] < 0.8 * cli(*job).json["runs"][0]["rtl_cycles"]


def test_a_named_rules_state_goes_on(torch):
    """Two steps of AdaGrad were taken by release 0.1.0, and the third is taken here."""
    stored = torch.load(Path(__file__).with_name("stored") / "torch/state.pt")
    model = torch.nn.ModuleDict({"t": torch.nn.Embedding(5, 3)})
    model.load_state_dict(stored["model"])
    with nearmem.torch.offload(model, "adagrad", 0.1, ranks=1) as hardware:
        hardware.load_state_dict(stored["hardware"])
        model["t"](torch.tensor([1])).sum().backward()
        hardware.step()
    weight, sums = stored["model"]["t.weight"], stored["hardware"]["state"]["t"]
    sums[1] += 1
    weight[1] -= 0.1 / sums[1].sqrt()
    torch.testing.assert_close(model["t"].weight, weight)
    torch.testing.assert_close(hardware.state_dict()["state"], {"t": sums})
    assert hardware.state_dict()["step"] == 3


def test_the_result_of_a_pytorch_model_opens(cli, tmp_path):
    assert (
        cli("report", Path(__file__).with_name("stored") / "torch", "--out", tmp_path).status == 0
    )
    assert "a PyTorch model with 1 table" in (tmp_path / "report.html").read_text()
