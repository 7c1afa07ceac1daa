"""`nearmem plan`, whose rows must be the runs that its commands make."""

import shlex

import numpy as np
import pytest

import nearmem
from nearmem.sims.experiments.plan import summary
from nearmem.sims.experiments.plan.options import Option
from nearmem.sims.experiments.plan.tried import Tried
from tests import need_torch

SPEED, VALUE = "samples_per_s", "samples_per_s_per_dollar"
MINE = "format = 2\n[host]\nthreads = 6\ncache_mb = 1\n[dram]\nchannels = 2\nranks = 4\n"
SERVING = ["host", "units-1dpc", "units-2dpc", "cxl", "card"]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my box.toml").write_text(MINE)
    bags = np.random.default_rng(0).integers(200_000, size=(2, 48, 30))
    np.save(tmp_path / "it's mine.npy", bags)
    return "it's mine.npy", "--machine", "my box.toml"


def commands(result):
    return {row["option"]: row["command"] for row in result["tables"]["The same runs in RTL"]}


def repeated(cli, command, name):
    runs = cli(*shlex.split(command)[1:], "--engine", "model", "--timing-only", "--json").json[
        "runs"
    ]
    return runs[0 if name == "host" else -1]


def test_each_row_of_training_is_the_run_of_its_command(cli, files):
    job = "--train --optimizer rowwise-adagrad --dim 32 --batch 16 --samples 32 --seed 3 --json"
    result = cli("plan", *files, *job.split(), "--set", "host.pack_ns=3").json
    runs = {run["name"]: run for run in result["runs"]}
    assert sorted(runs) == sorted([*SERVING, "2-gpus", "4-gpus", "8-gpus"])
    values = [run["metrics"][VALUE] for run in runs.values()]
    assert values == sorted(values, reverse=True)
    for name, command in commands(result).items():
        own, again = runs[name], repeated(cli, command, name)
        assert (own["time_s"], own["energy_j"]) == (again["time_s"], again["energy_j"])
        assert own["metrics"][SPEED] == again["metrics"][SPEED]
        assert own["metrics"][VALUE] == pytest.approx(
            own["metrics"][SPEED] / own["metrics"]["price_usd"]
        )
        assert again["metrics"].get(VALUE, own["metrics"][VALUE]) == pytest.approx(
            own["metrics"][VALUE]
        )
        assert (
            own["metrics"][f"least_{VALUE}"]
            < own["metrics"][VALUE]
            < own["metrics"][f"most_{VALUE}"]
        )
    assert commands(result)[next(iter(runs))] in result["verdict"]
    assert sum("fewer than 4 steps" in remark for remark in result["remarks"]) == 1
    assert runs["2-gpus"]["breakdown_s"]["compute"] < 3 * 60e-6  # no option pays for a dense model

    every = ["--policy", "bounce,pooled-bounce,write-through,fifo,frugal,prefetch"]
    words = [
        *shlex.split(commands(result)["4-gpus"])[1:],
        *every,
        "--host-memory",
        "plain,cpu,pool",
    ]
    rivals = cli(*words, "--engine", "model", "--timing-only", "--json").json["runs"]
    assert runs["4-gpus"]["metrics"][VALUE] == pytest.approx(
        max(r["metrics"][VALUE] for r in rivals)
    )


def test_the_verdict_holds_in_rtl_and_the_page_has_the_plot(cli, files, tmp_path):
    shown = cli("plan", *files, "--batch", 24, "--set", "pool.price_usd=20", "--out", "out")
    assert shown.status == 0 and "5 of 5: trying card" in shown.err
    assert "The best buy is units-2dpc" in shown.out
    (command,) = (line for line in shown.out.splitlines() if line.startswith("  nearmem "))
    host, near = cli(*shlex.split(command)[1:], "--json").json["runs"]
    assert near["verified"] and near["time_s"] < host["time_s"] / 2
    assert 'alt="Speed against price' in (tmp_path / "out/report.html").read_text()
    assert cli("report", "out", "--out", "again").status == 0


def test_a_range_holds_what_one_assumed_key_does_and_leaves_out_my_own_keys():
    trace, host = "zipf:alpha=0,rows=1e7,bags=32,bag=40", {"dram.channels": 2, "dram.ranks": 4}
    result = nearmem.plan(trace, batch=16, machine=host | {"card.price_usd": 100})
    tried = {each["key"] for each in result.sensitivity[0]["trials"]}
    assert "cxl.price_usd halved" in tried and "card.price_usd halved" not in tried
    metrics = result["units-1dpc"].metrics
    for key, value in {"pool.clock_mhz": 450, "host.reaction_ns": 500}.items():
        how = {"engine": "model", "timing_only": True, "machine": host | {key: value}}
        rate = nearmem.compare_pooling(trace, batch=16, **how)["near-memory"].metrics[SPEED]
        assert metrics[f"least_{SPEED}"] <= rate <= metrics[f"most_{SPEED}"]
        assert rate != metrics[SPEED]


def test_what_does_not_fit_is_priced_and_not_ranked(cli):
    small = "--set", "dram.channels=2", "--set", "dram.ranks=4"  # 32 GiB
    result = cli("plan", "zipf:rows=1e8,tables=2,bags=16,bag=4", *small, "--json").json
    rows = {row["option"]: row for row in result["tables"]["Options"]}
    assert (
        {name for name in rows if rows[name]["fits"]}
        == {*commands(result)}
        == {"units-2dpc", "cxl"}
    )
    assert rows["host"]["price_usd"] == 56 * 250 + 32 * 12 and rows["host"][SPEED] is None


@pytest.mark.parametrize("mine", ["u280", "cxl"])
def test_a_machine_may_have_a_card_or_an_expander_already(cli, mine):
    small = "--set", "dram.channels=2", "--set", "dram.ranks=2", "--set", "cxl.host_ranks=16"
    result = cli("plan", "zipf:bags=2,bag=2", "--machine", mine, *small, "--json").json
    for run in result["runs"]:
        assert repeated(cli, commands(result)[run["name"]], run["name"])["time_s"] == run["time_s"]


def test_nothing_fits(cli, tmp_path):
    shown = cli("plan", "zipf:rows=1e10,bags=8", "--train", "--out", tmp_path)
    assert shown.status == 0 and "No option has room" in shown.out
    assert "Not run (8-gpus): neither" in shown.out and "take 2.328 TiB" in shown.out


def test_a_model_on_the_meta_device_is_a_trace():
    torch = need_torch()
    table = torch.nn.EmbeddingBag(400_000_000, 128, mode="sum", device="meta")  # 205 GB
    with nearmem.torch.record(table) as recording:
        table(torch.randint(400_000_000, (8, 10), generator=torch.Generator().manual_seed(0)))
    result = nearmem.plan(recording, machine={"dram": {"channels": 2, "ranks": 4, "rank_gib": 64}})
    assert (result.config["dim"], result.config["batch"]) == (128, 8)
    assert [run.name for run in result if run.not_run] == ["card"]


def tried(name, rate, price_usd, gpus=0, **more):
    machine = nearmem.load_machine(None, {"host.price_usd": price_usd, "device.price_usd": 1e-9})
    run = nearmem.Run(name=name, engine="model", time_s=1, time_error=0.1, metrics={SPEED: rate})
    return Tried(Option(name, machine, gpus=gpus), run, "", {}, **more)


def verdict(*ranked):
    return summary.verdict(ranked, {}, {each.option.name: each.option.name for each in ranked}, 100)


def test_a_lead_within_the_error_is_too_close_to_call_unless_the_rival_only_costs_more():
    host = tried("host", 1000, 100)
    said = verdict(host, tried("cxl", 1900, 200))
    assert said.startswith("It is too close to call between host and cxl, given an error of 10%.")
    assert "The fastest, cxl, is 1.90× faster than the host, and costs 100% more." in said
    assert said.endswith(":\n  host\n  cxl")
    assert verdict(host, tried("cxl", 1000, 105, is_idle=True)).startswith("Buy nothing")


def test_the_verdict_gives_the_dense_time_from_which_gpus_lead():
    # With 0.3 s more for each 100 samples, the host gives 250 a second, or 2.5 for each dollar.
    assert "more than 300 ms a batch" in verdict(
        tried("host", 1000, 100), tried("2-gpus", 500, 200, 2)
    )


def test_a_short_trace_finds_small_tables_in_the_hosts_cache(cli, files):
    """No row recurs, so a host that began cold would read every one from memory."""
    np.save("small.npy", np.arange(960).reshape(48, 20))
    result = cli("plan", "small.npy", *files[1:], "--json").json
    (host,) = (run for run in result["runs"] if run["name"] == "host")
    again = repeated(cli, commands(result)["host"], "host")
    assert again["metrics"]["cache_hit_rate"] == 1 and again["time_s"] == host["time_s"]
    assert result["verdict"].startswith("Buy nothing")
    assert repeated(cli, "nearmem pool small.npy", "host")["metrics"]["cache_hit_rate"] == 0
