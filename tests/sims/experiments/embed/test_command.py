"""`nearmem embed` and `train_embeddings`, as a user meets them."""

import json
from pathlib import Path

import numpy as np
import pytest

import nearmem
from nearmem.host_driver.embedding.frugal.policies import POLICIES
from nearmem.models.learners import LEARNERS
from nearmem.sims.own_code import load_class
from tests import ROOT, recnmp

EXAMPLES = ROOT / "examples"
MICROBENCHMARK = "zipf:alpha=0.9,rows=1e7"
TINY = "zipf:rows=1000", "--batch", 16, "--steps", 4
EVERY_POLICY = "--policy", ",".join(POLICIES)


def by_name(outcome):
    return {run["name"]: run for run in outcome.json["runs"]}


@pytest.fixture
def ratings(tmp_path):
    random, path = np.random.default_rng(0), tmp_path / "ratings.csv"
    users, items = random.integers(30, size=(2, 600))
    lines = (
        f"ü{user},film {item},{1 + user % 3 + item % 2}\n"
        for user, item in zip(users, items, strict=True)
    )
    path.write_text("user,item,rating\n" + "".join(lines))
    return path


@pytest.fixture(scope="module")
def answer():
    return nearmem.train_embeddings(MICROBENCHMARK, policy=list(POLICIES), batch=512, steps=6)


def test_the_figures_add_up(answer):
    for run, row in zip(answer, answer.tables["Each step"], strict=True):
        metrics, counters = run.metrics, run.counters
        assert sum(run.breakdown_s.values()) == pytest.approx(run.time_s)
        assert metrics["exposed_s"] == pytest.approx(run.time_s - 6 * 500e-6)
        shares_s = metrics["exposed_link_s"] + metrics["exposed_host_s"]
        assert shares_s == pytest.approx(metrics["exposed_s"])
        assert metrics["samples_per_s"] == pytest.approx(6 * 4 * 512 / run.time_s)
        assert (metrics["gate_stall_s"] > 0) == (not run.name.endswith(("bounce", "p2p")))
        assert run.time_s >= metrics["bound_s"] >= 6 * 500e-6
        assert run.energy_j == pytest.approx(sum(run.energy_parts_j.values()))
        parts = "to_device", "to_host", "peer", "index", "descriptor"
        assert run.link_bytes == sum(counters[f"{part}_bytes"] for part in parts)
        assert (row["policy"], row["step_s"]) == (run.name, pytest.approx(run.time_s / 6))


def test_each_idea_hides_more(answer):
    exposed_s = {run.name: run.metrics["exposed_s"] for run in answer}
    assert exposed_s["prefetch"] < exposed_s["frugal"] < exposed_s["fifo"]
    assert exposed_s["p2p"] < exposed_s["bounce"] > exposed_s["frugal"]
    assert answer["bounce"].counters["to_device_bytes"] == answer["p2p"].counters["peer_bytes"]
    assert answer.verdict.startswith("prefetch is fastest")


def test_the_model_engine_gives_the_same_tables_and_bytes_and_nearly_the_same_time(answer):
    job = {"policy": list(POLICIES), "batch": 512, "steps": 6, "engine": "model"}
    for rtl, model in zip(answer, nearmem.train_embeddings(MICROBENCHMARK, **job), strict=True):
        assert (model.digest, model.verified, model.rtl_cycles) == (rtl.digest, None, 0)
        assert model.link_bytes == pytest.approx(rtl.link_bytes, rel=0.01)
        assert model.time_s == pytest.approx(rtl.time_s, rel=0.1)


def test_timing_only_gives_the_same_time_and_no_values(cli):
    whole, bare = (
        by_name(cli("embed", *TINY, *EVERY_POLICY, "--engine", "model", "--json", *flags))
        for flags in ([], ["--timing-only"])
    )
    for name, run in bare.items():
        assert (run["time_s"], run["digest"]) == (whole[name]["time_s"], None)


def test_the_timeline_shows_flushes_under_compute_and_the_gate_between_steps(answer):
    spans = answer["frugal"].timeline.spans
    steps = [span for span in spans if span.track == "device 0/compute"]

    def under_compute(name):
        named = [span for span in spans if span.name == name]
        assert named
        return [any(s.start_ps < n.end_ps and n.start_ps < s.end_ps for s in steps) for n in named]

    assert len(steps) == 6
    assert sum(under_compute("flush")) >= 4 * 5
    assert under_compute("gate") == [False] * 5


def test_presets_set_the_price_and_say_what_they_lack(cli):
    for preset, price_usd, lacks in (("rtx3090", 1310, 1), ("rtx4090", 1599, 1), ("a30", 5885, 0)):
        flags = "--machine", preset, "--set", "host.price_usd=100", "--engine", "model", "--json"
        result = cli("embed", *TINY, "--policy", "p2p,frugal", *flags).json
        metrics = result["runs"][1]["metrics"]
        expected = metrics["samples_per_s"] / (4 * price_usd + 100)
        assert metrics["samples_per_s_per_dollar"] == pytest.approx(expected)
        assert result["verdict"].count("p2p assumes the peer-to-peer") == lacks


def test_compute_time_is_a_roofline_or_the_users_figure():
    def step_us(**device):
        machine = nearmem.load_machine(None, {f"device.{k}": v for k, v in device.items()})
        job = {"batch": 8, "steps": 1, "engine": "model", "machine": machine}
        (run,) = nearmem.train_embeddings("zipf:rows=99,bag=3", "dlrm", **job)
        return run.breakdown_s["compute"] * 1e6

    assert step_us(measured_step_us=123) == pytest.approx(123)
    assert 50 < step_us() < 51
    for key in ("fp32_tflops", "memory_gb_per_s"):
        slow, slower = (step_us(step_overhead_us=0, **{key: rate}) for rate in (0.002, 0.001))
        assert slower == pytest.approx(2 * slow) and slow > 10


def test_a_shard_that_does_not_fit_stops_bounce_but_not_frugal(cli):
    job = "embed", MICROBENCHMARK, "--batch", 16, "--steps", 2, "--set", "device.memory_gb=0.1"
    refused = cli(*job, "--policy", "p2p,bounce")
    assert refused.status == 2
    assert "shard of 2,500,000 rows" in refused.err and "13 devices would do" in refused.err
    runs = by_name(cli(*job, "--policy", "frugal,bounce,pooled-p2p", "--json"))
    assert runs["frugal"]["verified"]
    assert runs["bounce"]["time_s"] is None and "13 devices would do" in runs["bounce"]["not_run"]
    assert "keeps tables whole" in runs["pooled-p2p"]["not_run"]
    assert by_name(cli(*job, "--policy", "bounce", "--devices", 13, "--engine", "model", "--json"))


def test_pooling_at_the_owner_moves_one_row_a_bag():
    job = {"devices": 4, "batch": 16, "steps": 2, "policy": "bounce,pooled-bounce,pooled-p2p"}
    rows, bags, peers = nearmem.train_embeddings("mlperf:alpha=0,rows=1e6", **job)
    assert (rows.digest, bags.verified, peers.verified) == (bags.digest, True, True)
    assert peers.counters["peer_bytes"] == 2 * 2 * (3 * 16 * 26) * 128  # steps, ways, remote bags
    assert 6 * bags.link_bytes < rows.link_bytes


def test_transfers_that_start_together_share_the_softwares_cost():
    job = {"batch": 16, "steps": 3, "policy": "p2p,bounce", "engine": "model"}
    free, dear = (
        nearmem.train_embeddings("zipf", machine={"device.transfer_us": us}, **job)
        for us in (0, 100)
    )
    for name, calls_a_step in ("p2p", 2), ("bounce", 4):
        assert dear[name].time_s - free[name].time_s == pytest.approx(
            3 * calls_a_step * 100e-6, rel=0.02
        )
    assert nearmem.load_machine("rtx4090").device.transfer_us > 0


RELIEF = {
    "the devices' compute": {"device.measured_step_us": 50},
    "the links' bandwidth": {"pcie.lanes": 4},
    "the links' latency": {"pcie.latency_ns": 1000},
    "the bandwidth of host memory": {"host.memory_gb_per_s": 4},
    "the host's threads": {"host.threads": 32},
    "the software that starts transfers": {"device.transfer_us": 10},
    "the memory channels": {"dram.channels": 4},
    "the ranks' own DRAM": {"dram.ranks": 4},
}


@pytest.mark.parametrize(
    ("named", "keys", "memory"),
    [
        ("the devices' compute", {"device.measured_step_us": 5000}, "plain"),
        ("the links' bandwidth", {"pcie.lanes": 1}, "plain"),
        ("the links' latency", {"pcie.latency_ns": 1e5, "pcie.header_credits": 64}, "plain"),
        ("the bandwidth of host memory", {"host.memory_gb_per_s": 1}, "plain"),
        ("the host's threads", {"host.apply_128b_ns": 2000}, "plain"),
        ("the software that starts transfers", {"device.transfer_us": 200}, "plain"),
        ("the memory channels", {"host.cache_mb": 0, "host.threads": 64}, "cpu"),
        ("the ranks' own DRAM", {"dram.ranks": 1, "host.threads": 64}, "pool"),
    ],
)
def test_relieving_the_named_bottleneck_shortens_the_run(named, keys, memory):
    def run(more):
        machine = recnmp({"device.measured_step_us": 1} | keys | more)
        job = {
            "batch": 32,
            "steps": 4,
            "engine": "model",
            "host_memory": memory,
            "machine": machine,
        }
        return nearmem.train_embeddings("zipf:rows=1e5,tables=4,bag=8", **job)["frugal"]

    before = run({})
    assert before.bottleneck.startswith(named)
    assert run(RELIEF[named]).time_s < 0.7 * before.time_s


def test_remarks_name_idle_options_large_tables_and_repeated_traces(cli):
    job = "--policy", "frugal,bounce", "--host-memory", "plain,pool", "--backlog", 3, "--json"
    assert cli("embed", *TINY, *job, "--engine", "model").json["remarks"][0] == (
        "--backlog has no effect on the time of bounce, frugal+pool."
    )
    options = {"batch": 4, "steps": 1, "engine": "model"}
    assert "do not fit" in nearmem.train_embeddings("zipf:rows=4e10", **options).remarks[0]
    assert "9 devices" in nearmem.train_embeddings("zipf", devices=9, **options).remarks[0]
    assert (
        "4 samples, so it is repeated"
        in nearmem.train_embeddings(np.ones((4, 2), int), **options).remarks[0]
    )


def test_saved_tables_have_their_ids_and_predict_the_ratings(cli, ratings, tmp_path):
    job = "--learner", "mf", "--dim", 4, "--batch", 32, "--devices", 2, "--steps", 60
    run = by_name(cli("embed", ratings, *job, "--json", "--out", tmp_path / "out"))["frugal"]
    with np.load(tmp_path / "out/frugal.npz", allow_pickle=False) as saved:
        user = saved["users"][saved["users_ids"].tolist().index("ü29")]
        item = saved["items"][saved["items_ids"].tolist().index("film 7")]
        rating = saved["mean"] + saved["spread"] * (user[:-1] @ item[:-1] + user[-1] + item[-1])
    assert run["verified"] and run["metrics"]["rmse"] < 0.3
    assert rating == pytest.approx(4, abs=0.5)
    events = json.loads((tmp_path / "out/timeline.json").read_text())["traceEvents"]
    assert {"gate", "flush", "fetch", "step 0"} <= {event["name"] for event in events}


def test_dlrm_trains_on_multi_hot_bags_in_rtl():
    job = {"policy": "frugal,bounce", "devices": 2, "batch": 4, "steps": 2}
    frugal, bounce = nearmem.train_embeddings("mlperf:rows=1e4", "dlrm", **job)
    assert (frugal.verified, frugal.digest) == (True, bounce.digest)
    assert len(frugal.arrays["table20"]) == len(frugal.ids["table20_ids"]) > 100


@pytest.mark.parametrize("engine", ["rtl", "model"])
def test_divergence_stops_with_advice(cli, ratings, engine):
    outcome = cli("embed", ratings, "--learner", "mf", "--rate", 5, "--dim", 4, "--engine", engine)
    assert outcome.status == 2
    assert "training diverged at step" in outcome.err and "--rate below 5" in outcome.err


def test_the_example_policy_runs_from_the_command_line_and_from_python(cli):
    path, job = EXAMPLES / "own_policy.py", ("zipf:rows=300", "--batch", 16, "--steps", 12)
    runs = by_name(cli("embed", *job, "--policy", f"frugal,{path}", "--json"))
    policy = load_class(f"{path}:Deadline", nearmem.FlushPolicy)
    (run,) = nearmem.train_embeddings(job[0], policy=policy, batch=16, steps=12)
    assert (run.verified, run.time_s) == (True, runs["deadline"]["time_s"])
    assert run.digest == runs["deadline"]["digest"] == runs["frugal"]["digest"]
    assert run.counters["to_host_bytes"] < runs["frugal"]["counters"]["to_host_bytes"]


def test_the_example_learner_learns(cli, tmp_path):
    (tmp_path / "a text").write_text("one two three four five six seven eight " * 50)
    job = "--learner", EXAMPLES / "own_learner.py", "--devices", 2, "--steps", 25, "--json"
    run = by_name(cli("embed", tmp_path / "a text", *job))["frugal"]
    assert run["verified"] and run["metrics"]["auc"] > 0.9


def test_a_subclass_of_a_learner_gets_its_reader(ratings):
    own = type("Stiff", (LEARNERS["mf"],), {"name": "stiff", "L2": 1.0})
    stiff, usual = (
        nearmem.train_embeddings(ratings, each, steps=2, engine="model") for each in (own, "mf")
    )
    assert stiff.config["learner"] == "stiff"
    assert stiff["frugal"].digest != usual["frugal"].digest


def test_a_long_run_is_announced_before_it_starts(cli, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    assert "will take" not in cli("embed", *TINY).err
    monkeypatch.setattr("nearmem.host_driver.embedding.loop.Loop.train", interrupt)
    outcome = cli("embed", MICROBENCHMARK, "--steps", "1e6")
    assert "hours in RTL. --engine model" in outcome.err
    assert "will take" in cli("embed", *TINY, "--steps", "1e12", "--engine", "model").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("zipf --policy frugl", "did you mean 'frugal'"),
        ("zipf --learner transe", "transe needs a file"),
        ("zipf --test other", "--test has no use"),
        ("zipf --devices 65", "devices = 65: expected a whole number from 1 to 64"),
        ("zipf --dim 1e5", "dim = 100000"),
        ("zipf --rate 0", "rate = 0.0"),
        ("zipf --lookahead 1e9", "lookahead = 1000000000"),
        ("zipf:bag=1e5 --batch 1e6 --dim 4096", "of memory"),
        (
            "zipf:rows=1e12 --dim 512 --steps 1e4 --batch 1e4 --lookahead 4096",
            "look-ahead of 4,096",
        ),
        ("zipf --set device.memory_gb=1e-6", "a device's buffers take"),
        ("zipf --engine board", "unknown engine"),
        ("missing.csv", "missing.csv: no such file"),
        ("ratings.csv", "say what to train with --learner"),
        ("zipf --policy missing.py", "missing.py: No such file"),
        ("zipf --policy empty.py", "expected a subclass of nearmem.FlushPolicy"),
        ("zipf --policy broken.py", "broken.py, line 2: NameError"),
        ("zipf --policy typo.py", "typo.py, line 1: "),
        ("zipf --policy two.py", "two.py defines Frugal, Other; choose one"),
        ("zipf --policy two.py:Othr", "did you mean 'Other'"),
        ("zipf --policy frugal,two.py:Frugal", "two policies are named 'frugal'"),
        ("zipf --learner two.py", "Half must define batches and gradients"),
        ("missing.txt --learner own.py", "missing.txt: No such file"),
        ("empty.py --learner own.py", "no samples"),
        ("two.py --learner own.py --test two.py", "SkipGram takes no `test`"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(cli, ratings, monkeypatch, arguments, message):
    monkeypatch.chdir(ratings.parent)
    classes = "Frugal(FlushPolicy)", "Other(FlushPolicy)", "Half(Learner)"
    files = {
        "empty": "",
        "broken": "x = 1\ny = z",
        "typo": "class A(:",
        "two": "from nearmem import *\n" + "".join(f"class {each}: ...\n" for each in classes),
        "own": (EXAMPLES / "own_learner.py").read_text(),
    }
    for name, text in files.items():
        Path(f"{name}.py").write_text(text)
    outcome = cli("embed", *arguments.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


@pytest.mark.full
def test_transe_on_codex_s_in_rtl(cli, data):
    job = "--learner", "transe", "--policy", "frugal,bounce", "--devices", 4, "--batch", 128
    frugal, bounce = by_name(cli("embed", data / "codex-s", *job, "--json")).values()
    assert frugal["verified"] and bounce["verified"] and frugal["digest"] == bounce["digest"]
    assert frugal["metrics"]["mrr"] >= 0.30
