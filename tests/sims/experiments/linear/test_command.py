import json
import re
import subprocess
import sys

import numpy as np
import pytest

from nearmem import LinearClassifier
from nearmem.host_driver.linear.synthetic import Synthetic
from nearmem.sims.experiments.linear import on_dpus
from tests import ROOT

EXAMPLE = ROOT / "examples" / "own_optimiser.py"
SMALL = ("dense:samples=256,features=7", "--dpus", 4, "--epochs", 3, "--batch", 8)


def test_what_a_result_holds(cli, tmp_path):
    options = ("--algo", f"admm,MA-SGD,ga-sgd,{EXAMPLE}", "--target", "auc=0.8", "--out", tmp_path)
    result = cli("linear", *SMALL, *options, "--json").json
    for run in result["runs"]:
        assert run["verified"]
        assert list(run["breakdown_s"]) == ["kernel", "launch", "to_dpu", "from_dpu", "host"]
        assert sum(run["breakdown_s"].values()) == pytest.approx(run["time_s"])
        metrics, history = run["metrics"], run["history"]
        assert [each["epoch"] for each in history] == [1, 2, 3]
        assert history[-1]["time_s"] == run["time_s"]
        assert history[-1]["loss"] == metrics["loss"] < np.log(2)
        assert metrics["time_to_target_s"] <= min(e["time_s"] for e in history if e["auc"] >= 0.8)
        assert metrics["cycles_per_value"] > metrics["multiplier_bound_cycles_per_value"] == 12
        engine_cycles = metrics["dma_bound_cycles_per_value"] * 3 * 256 * 8
        transfers, moving = run["counters"]["dma_transfers"], run["counters"]["dma_bytes"] / 2
        assert moving + 22 * transfers < engine_cycles < moving + 39 * transfers

    # 8 weights and a command of 8 words go down; a count of 8 B comes up with each result.
    admm, ma, ga, own = result["runs"]
    for run, launches, down, up in ((admm, 3, 96, 40), (ma, 24, 64, 40), (ga, 24, 64, 72)):
        counters = run["counters"]
        assert counters["launches"] == launches
        assert counters["to_dpu_bytes"] == 4 * launches * down
        assert counters["from_dpu_bytes"] == 4 * launches * up
        assert run["link_bytes"] == 4 * launches * (down + up)
        assert 0 < abs(run["metrics"]["float_gap_loss"]) < 1e-3
    assert (own["name"], own["metrics"]["float_gap_loss"]) == ("local-momentum", None)

    ((title, (cpu, gpu)),) = result["tables"].items()
    assert "estimates" in title
    assert cpu["estimate_s"] == pytest.approx(3 * 256 * 8 * 4 / 409.6e9)
    assert gpu["estimate_s"] < cpu["estimate_s"]
    events = json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]
    assert sum(each["name"] == "kernel" for each in events) == 3 + 24 + 24 + 3

    test = Synthetic(256, 7).train_and_test()[1]
    saved = LinearClassifier.load(tmp_path / "admm.npz")
    assert saved.score(test.x, test.y.astype(str)) == admm["metrics"]["accuracy"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("dense:samples=10", "16 DPUs for 10 samples.*at most 10"),
        ("dense:sample=10", "samples"),
        ("dense:features=0", "features=0: expected a whole number"),
        ("dense:samples=1e12", "--timing-only"),
        ("sparse:features=8e6", "8,000,000 features.*room for 1 to 5,592,404"),
        ("sparse:features=10,nonzeros=11", "11 nonzeros in only 10"),
        ("sparse:features=1e6,samples=7e4,nonzeros=1 --dpus 65536", "--timing-only keeps none"),
        ("dense: --algo adm", "admm"),
        ("dense: --algo missing.py", "missing.py"),
        ("dense: --rate nan", "nan"),
        ("dense: --epochs 0", "0"),
        ("dense: --local-steps all", "1 or more, or epoch"),
        ("dense: --shards sort", "sorted"),
        ("dense: --batch 9000", "batch = 9000: expected a whole number from 1 to 8,192"),
        ("dense: --class-weight 0,1", "two numbers above 0"),
        ("dense: --target auc=90", "fraction"),
        ("dense: --tasklets 25", "25 tasklets: expected 1 to 24"),
        ("dense: --rate 1e6 --class-weight 1e4,1e4", "beyond what fixed point holds"),
        ("dense: --test other", "--test has no use"),
        ("dense: --validation 0.9", "at most 0.5"),
        ("dense: --algo cpu --cpu-steps 0", "cpu_steps = 0"),
        ("dense: --timing-only", "--engine model"),
    ],
)
def test_bad_options(cli, arguments, message):
    outcome = cli("linear", *arguments.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert re.search(message, " ".join(outcome.err.split()))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("1 1:1\n1 1:2\n", [], "class|label"),
        ("1 1:1\n2 1:2\n3 1:3\n", [], "class|label"),
        ("1 1:1\n0 1:nan\n", [], "line 2"),
        ("1 1:1\n0 1000000000000:1\n", [], "line 2"),
        ("1 1:1\n0 100000000:1\n", [], "100,000,000 features"),
        ("1 1:1\n0 1:2\n0 1:3\n", ["--validation", 0.2], "two samples of each class"),
        ("1 1:1\n0 1:50\n", ["--no-scale"], "a feature is 50"),
    ],
)
def test_bad_data(cli, tmp_path, text, options, message):
    (tmp_path / "data").write_text(text)
    outcome = cli("linear", tmp_path / "data", "--dpus", 1, *options)
    assert outcome.status == 2
    assert re.search(message, " ".join(outcome.err.split()))


@pytest.mark.parametrize(
    "spec", ["dense:samples=1e5,features=4096", "sparse:samples=3e6,features=1000"]
)
def test_a_shard_too_large_says_how_many_dpus_would_do(cli, spec):
    def status(dpus):
        return cli("linear", spec, "--dpus", dpus, "--engine", "model", "--timing-only")

    refused = status(1)
    enough = int(re.search(r"(\d+)\s+DPUs\s+would\s+do", refused.err)[1])
    assert (refused.status, status(enough - 2).status, status(enough).status) == (2, 2, 0)


def test_a_dense_run_imports_no_large_library():
    command = ["linear", *map(str, SMALL)]
    program = f"from nearmem.cli.main import main; import sys; main({command}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "verified" in loaded
    assert not {"scipy", "sklearn", "distributed"} & set(loaded)


def test_class_weights_too_far_apart_are_mentioned(cli):
    assert "2,000 times apart" in cli("linear", *SMALL, "--class-weight", "1,2000").err


def test_a_long_run_is_announced_before_it_starts(cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(on_dpus, "_opened", interrupt)
    assert "--engine model" in " ".join(cli("linear", "dense:", "--epochs", 5000).err.split())
    assert "will take" not in cli("linear", "dense:", "--epochs", 1).err
