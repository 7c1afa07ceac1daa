"""What earlier releases stored still opens, and a checkpoint ends with its release's digest.

The commit e6ebdc3 wrote `bounce`, `own-policy`, `pooled` and the folders that begin with `first-`,
release 0.3.0 wrote `third-trace`, and b8c6d1a wrote the others.
Samples of other formats lie beside the tests that read them.
"""

import csv
import shutil
from dataclasses import asdict, make_dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import nearmem
from nearmem.host_driver.checkpoint import read_header
from nearmem.host_driver.data import TraceGenerator, parse_generator
from nearmem.host_driver.data.types import fingerprint
from nearmem.host_driver.files import write_arrays
from nearmem.host_driver.pooling.placement import place
from nearmem.models.text import flattened
from nearmem.sims.experiments.embed import stores
from nearmem.sims.identity import simulator

pytestmark = pytest.mark.usefixtures("blank_plots")
SIZES = "--devices 2 --batch 4 --dim 4 --steps 9 --checkpoint-steps 4"
JOB = f"embed zipf:rows=60,tables=1,bag=3 {SIZES}"
LINEAR = "linear dense:samples=32,features=4 --dpus 2 --epochs 3 --engine model"
PLAIN = "6133f2db3d95433a82ddb73a9c687b93b33005d3d31714bfac1aa920232aafe7"
POOLED = "e4031fbb3c5496c1db0b610e0b854d85cbf8685bc729677066014a4163fbd452"
ADAGRAD = "01af65da4d96f4af56aedeebaf5d7230e1ec368df93d0ab1099acdd83222fea5"
COMMANDS = {
    "bounce": f"{JOB} --policy bounce",
    "own-policy": f"{JOB} --policy policy.py",
    "pooled": f"{JOB} --host-memory pool --ranks 2",
    "pooled-adagrad": f"{JOB} --host-memory pool --ranks 2 --optimizer adagrad",
    "first-gpu": f"{JOB} --engine model --machine rtx4090 --set pcie.lanes=8",
    "gpu": f"{JOB} --engine model --machine rtx4090,narrow.toml --set host.threads=4",
    "server": f"embed zipf:rows=60,tables=1,bag=8 --learner dlrm {SIZES} --engine model "
    "--machine server --host-memory pool",
    "first-trace": f"embed bags.txt --learner lookup {SIZES} --engine model",
    "third-trace": f"embed bags.txt --learner lookup {SIZES} --engine model",
    "first-linear": f"{LINEAR} --algo ma-sgd",
    "upmem": f"{LINEAR} --algo ma-sgd --machine upmem --shards sorted --local-steps 2",
    "own-algorithm": f"{LINEAR} --algo optimiser.py",
}


@pytest.fixture
def resume(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("stored"), tmp_path / "stored"))
    monkeypatch.setattr("nearmem.sims.store.write_report", lambda *arguments: None)

    def run(folder, more="", without=""):
        words = f"{COMMANDS[folder].replace(without, '')} {more}".split()
        return cli(*words, "--out", folder, "--resume", "--json")

    return run


@pytest.mark.parametrize(
    ("folder", "digest"),
    [("bounce", PLAIN), ("own-policy", PLAIN), ("pooled", POOLED), ("pooled-adagrad", ADAGRAD)],
)
def test_a_checkpoint_resumes(cli, resume, monkeypatch, folder, digest):
    """The last bits depend on the placement, so the tables lie as that release placed them."""
    monkeypatch.setattr(stores, "place", partial(place, placement="row"))
    (run,) = resume(folder).json["runs"]
    assert (run["digest"], run["verified"]) == (digest, True)
    (unbroken,) = cli(*COMMANDS[folder].split(), "--machine", "recnmp", "--json").json["runs"]
    assert run["rtl_cycles"] < 0.8 * unbroken["rtl_cycles"]


@pytest.mark.parametrize(
    ("folder", "digest"),
    [
        ("first-gpu", PLAIN),
        ("gpu", PLAIN),
        ("server", None),
        ("first-linear", "2f8d747f322c650044ae59b2e1454bbe"),
        ("upmem", "802ac53045818af378f6888aeb0ce13c"),
        ("own-algorithm", "cab56933d46de684fc84251106232ceb"),
    ],
)
def test_the_same_command_goes_on_with_the_stored_machine(resume, folder, digest):
    stored = read_header(*Path(folder).iterdir())["identity"]["machine"]
    if stored["host"].get("same_dram"):
        del stored["host"]["memory_gb_per_s"]  # it follows from the DRAM
    for _ in range(2):  # the second time from today's checkpoint, and beside a result
        result = resume(folder).json
        if digest:
            assert result["runs"][0]["digest"].startswith(digest)
        else:  # DLRM's last bits depend on the CPU's BLAS, so compare with the release's arrays
            with np.load(f"{folder}/frugal.npz") as found, np.load(f"{folder}-end.npz") as end:
                assert set(found) == set(end)
                for name in end:
                    np.testing.assert_allclose(found[name], end[name], 1e-6, 1e-8, err_msg=name)
        assert (
            dict(flattened(stored)).items() <= dict(flattened(result["config"]["machine"])).items()
        )
        assert result["versions"]["resumed_from"].startswith("0.1.0")
        remarks = " ".join(result["remarks"])
        assert "come from two versions" in remarks
        assert "starts from recnmp" in remarks or folder not in ("first-gpu", "first-linear")
    assert "is from another run" in resume(folder, "--machine cxl").err


@pytest.mark.parametrize(
    ("folder", "more", "without", "cause"),
    [
        ("bounce", "--optimizer adagrad", "", "optimizer was 'sgd', and is now 'adagrad'"),
        ("pooled", "--optimizer rowwise-adagrad", "", "optimizer was 'sgd'"),
        ("pooled-adagrad", "", "--optimizer adagrad", "optimizer was 'adagrad', and is now 'sgd'"),
        ("first-linear", "--local-steps 2", "", "local_steps was 1, and is now 2"),
        ("first-linear", "--shards sorted", "", "shards was 'shuffled', and is now 'sorted'"),
        ("upmem", "", "--shards sorted", "shards was 'sorted', and is now 'shuffled'"),
        ("first-linear", "--machine upmem", "", "older than the preset upmem"),
        ("first-gpu", "--set pool.cache_kib=64", "", "pool.cache_kib was 0, and is now 64"),
        ("first-gpu", "", "--set pcie.lanes=8", "pcie.lanes was 8, and is now 16"),
        ("first-gpu", "--machine a30", "", "fp32_tflops was 82.6, and is now 10.3"),
        ("gpu", "--set host.pack_ns=999", "", "host.pack_ns was"),
        ("gpu", "", ",narrow.toml", "pcie.lanes was 4, and is now 16"),
        ("gpu", "--machine server,rtx4090,narrow.toml", "", "dram.channels was 1, and is now 16"),
        ("server", "", "--machine server", "dram.channels was 16, and is now 1"),
    ],
)
def test_another_command_is_refused_with_the_cause(resume, folder, more, without, cause):
    outcome = resume(folder, more, without)
    assert (outcome.status, cause in outcome.err) == (2, True), outcome.err


@pytest.mark.parametrize("folder", ["first-trace", "third-trace"])
def test_a_file_is_known_by_either_releases_hash(resume, folder):
    text = (file := Path("bags.txt")).read_text()
    file.write_text(text + text)
    assert "data was" in resume(folder).err
    file.write_text(text)
    assert resume(folder).json["runs"][0]["digest"].startswith("b2e2456e173afd0f95af6113fb6148f7")


def test_a_field_that_a_later_release_adds_leaves_the_hash_alone():
    later = make_dataclass("Later", [("added", int, 0)], bases=(TraceGenerator,), frozen=True)
    today = parse_generator("zipf:rows=60", 0)
    assert fingerprint(later(**asdict(today))) == fingerprint(today)
    assert fingerprint(later(**asdict(today), added=1)) != fingerprint(today)


def test_defaults_may_be_spelt_out(resume):
    more = "--optimizer sgd --set pool.cache_kib=0 --machine recnmp,rtx4090"
    assert resume("first-gpu", more).json["runs"][0]["digest"] == PLAIN


def test_an_edited_class_is_refused(resume):
    with Path("optimiser.py").open("a") as file:
        file.write("EDITED = True\n")
    assert "own_code was 'LocalMomentum " in resume("own-algorithm").err


def test_another_placement_is_no_mismatch(resume, monkeypatch):
    monkeypatch.setattr(stores, "place", partial(place, placement="table"))
    outcome = resume("pooled-adagrad")
    assert outcome.json["runs"][0]["verified"] and "do not repeat" in outcome.err


@pytest.mark.parametrize("folder", ["bounce", "pooled", "pooled-adagrad"])
def test_a_wrong_row_is_caught(resume, folder):
    with np.load(path := next(Path(folder).iterdir())) as stored:
        arrays = dict(stored)
    arrays["rows"][0, 0] += 0.01
    write_arrays(path, arrays)
    outcome = resume(folder)
    assert (outcome.status, "the checkpoint" in outcome.err) == (1, True)


@pytest.mark.parametrize("folder", ["first-sweep", "sweep"])
def test_a_sweep_goes_on_under_its_default_machine(cli, resume, without_dask, folder):
    (spec := Path("sweep.toml")).write_text(spec.read_text().replace("[4]", "[4, 8]"))
    for done in (1, 2):
        outcome = cli("sweep", spec, "--out", folder)
        assert f"{done} done, {2 - done} to run" in outcome.err and "from recnmp" in outcome.err
    old, new = cli("sweep", spec, "--out", folder, "--json").json["points"]
    assert old["version"].startswith("0.1.0") and new["version"] == simulator()
    machine = new["result"]["config"]["machine"]
    assert (machine["dram"]["channels"], machine["device"]["price_usd"]) == (1, 1599)
    with Path(folder, "sweep.csv").open() as file:
        assert [row["version"] for row in csv.DictReader(file)] == [old["version"], simulator()]
    for text in outcome.out, Path(folder, "report.html").read_text():
        assert "2 versions of nearmem" in " ".join(text.split()) and simulator() in text

    # In a new folder, only the spec's format decides.
    for line, channels in ("", 16), ("format = 1\n", 1):
        spec.write_text(line + spec.read_text())
        points = cli("sweep", spec, "--out", f"new-{channels}", "--json").json["points"]
        assert [each["result"]["config"]["machine"]["dram"]["channels"] for each in points] == [
            channels
        ] * 2
        assert "version" not in points[0]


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
