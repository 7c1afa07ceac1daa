"""`nearmem pool`, from end to end."""

import json
import tracemalloc

import numpy as np
import pytest

from nearmem import MismatchError
from nearmem.host_driver.blocks.pool.driver import PoolDriver
from nearmem.models.reference.comparison import digest_of
from nearmem.sims.experiments.pool.run import PoolJob, run_pool
from nearmem.sims.native.options import NativeOptions
from nearmem.sims.setup import Setup
from tests import recnmp
from tests.sims.experiments.pool import compare_pooling
from tests.sizes import in_full

SMALL = "zipf:alpha=0.9,rows=1e5,tables=3,bags=48,bag=10"
UNIFORM = "zipf:alpha=0,rows=1e7,tables=8,bag=80,bags="


def machine(*settings):
    return recnmp(None, settings)


def near(trace, **options):
    return compare_pooling(trace, **options)["near-memory"]


@pytest.mark.parametrize(
    ("bags", "dim", "least"),
    [
        (64, 64, 7.0),
        (128, 16, 4.6),
        pytest.param(512, 64, 7.0, marks=pytest.mark.full),
        pytest.param(512, 16, 4.6, marks=pytest.mark.full),
    ],
)
def test_eight_ranks_beat_a_host_that_keeps_its_channel_full(bags, dim, least):
    """A short run would mostly show the packing of its first batch, so that is left out."""
    options = {"dim": dim, "placement": "table", "machine": {"host.pack_ns": 0}}
    host, run = compare_pooling(f"{UNIFORM}{bags}", **options)
    assert host.link_bytes / host.time_s > 0.89 * 19.2e9
    assert run.verified
    assert run.digest == host.digest
    assert least <= host.time_s / run.time_s < 8


def test_the_result(cli, tmp_path):
    trace = "zipf:alpha=0,rows=1e6,tables=2,bags=32,bag=16"
    options = "--ranks", 2, "--dim", 20, "--batch", 8, "--out", tmp_path / "out", "--json"
    options += "--placement", "table", "--machine", "recnmp"
    host, run = cli("pool", trace, *options).json["runs"]
    assert (host["name"], run["name"]) == ("host", "near-memory")
    assert run["counters"]["used_bytes"] == host["counters"]["used_bytes"] == 1024 * 80
    assert run["counters"]["fetched_bytes"] == 1024 * 128
    # Each of 8 jobs has a header, 128 indices, 8 rows of 2 bursts and a status.
    assert run["link_bytes"] == 8 * (64 + 128 * 4 + 8 * 128 + 64)
    assert run["metrics"]["imbalance"] == 1
    assert 0 < run["energy_j"] < host["energy_j"]
    for each in host, run:
        assert each["time_s"] / 4 < each["metrics"]["p50_s"] <= each["metrics"]["p99_s"]
        assert sum(each["breakdown_s"].values()) == pytest.approx(each["time_s"])
    assert digest_of(dict(np.load(tmp_path / "out/near-memory.npz"))) == run["digest"]
    events = json.loads((tmp_path / "out/timeline.json").read_text())["traceEvents"]
    assert sum(event["name"] == "look up table 1" for event in events) == 4


@pytest.mark.parametrize(
    ("trace", "options"),
    [
        (SMALL, {"placement": "row", "mode": "mean", "train": True, "batch": 16}),
        (SMALL, {"placement": "column", "dim": 64, "train": True}),
        (SMALL, {"row_format": "fp16", "mode": "max"}),
        (SMALL, {"row_format": "int8"}),
        (SMALL, {"machine": machine("dram.channels=2", "pool.ranks_per_unit=2")}),
        ("mlperf:bags=8", {}),
        in_full("mlperf:bags=32", {}),
        ("zipf:tables=8,bags=512,bag=1", {}),
        ("zipf:alpha=0,rows=1e7,tables=2,bags=512,bag=40", {"dim": 16, "ranks": 2}),
    ],
)
def test_the_model_has_the_digest_and_nearly_the_time(trace, options):
    options = {"dim": 32, "ranks": 4} | options
    rtl, model = (compare_pooling(trace, engine=engine, **options) for engine in ("rtl", "model"))
    assert rtl["near-memory"].verified
    for ours, theirs in zip(model, rtl, strict=True):
        assert ours.digest == theirs.digest
        assert ours.time_s == pytest.approx(theirs.time_s, rel=0.1)
    assert model["near-memory"].link_bytes == rtl["near-memory"].link_bytes
    timed = near(trace, engine="model", timing_only=True, **options)
    assert (timed.digest, timed.time_s) == (None, model["near-memory"].time_s)


def test_threads_and_skipping_change_nothing():
    def outcome(**native):
        setup = Setup(native=NativeOptions(**native))
        run = run_pool(SMALL, PoolJob(dim=16, ranks=4, train=True, placement="units"), setup)[
            "near-memory"
        ]
        return run.time_s, run.digest, run.counters

    assert outcome(threads=1) == outcome(threads=2) == outcome(threads=1, skip_idle=False)


def test_ranks_behind_one_unit_share_its_bus_and_channels_do_not():
    def time_s(trace, *settings):
        return near(trace, machine=machine("host.pack_ns=0", *settings), engine="model").time_s

    pooled, one_id = f"{UNIFORM}64", "zipf:tables=8,bags=2048"
    assert time_s(pooled, "pool.ranks_per_unit=2") / time_s(pooled) == pytest.approx(2, rel=0.1)
    assert time_s(one_id) / time_s(one_id, "dram.channels=2") == pytest.approx(2, rel=0.1)


def test_it_says_when_it_loses():
    result = compare_pooling("zipf:alpha=0,rows=1e7,tables=8,bags=256,bag=1", dim=16)
    assert result.verdict.startswith("Near-memory pooling is 1.")
    assert "× slower than the host" in result.verdict
    assert "memory channel" in result["near-memory"].bottleneck


def test_the_break_even_bag_is_where_the_same_look_ups_stop_losing():
    def metrics(bag):
        trace = f"zipf:alpha=1.1,rows=1e6,tables=8,bags={15360 // bag},bag={bag}"
        return near(trace, dim=32, batch=3840 // bag, placement="table", engine="model").metrics

    size = metrics(1)["break_even_bag"]
    assert size > 2
    assert metrics(size - 1)["speedup"] < 1.05
    assert metrics(size)["speedup"] > 0.95


def test_a_hot_table_shows_as_imbalance():
    run = near("mlperf:bags=16", dim=16, placement="table")
    assert run.metrics["imbalance"] == pytest.approx(8 * 100 / 214)
    assert "the busiest has" in run.bottleneck


def test_a_table_of_100_gb_costs_the_rows_touched():
    near("zipf:bags=1")
    tracemalloc.start()
    result = compare_pooling("zipf:alpha=0,rows=4e8,bags=32,bag=10", train=True)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result["near-memory"].verified
    assert result["near-memory"].counters["load_bytes"] == 102_400_000_000
    assert peak_bytes < 50e6
    assert "assumes ranks of 11.9 GiB" in result.verdict


def test_a_weighted_file_with_empty_bags(cli, tmp_path):
    path = tmp_path / "trace.npz"
    np.savez(path, indices=[5, 5, 2, 9], lengths=[3, 0, 1], weights=[0.5, 2, -1, 3])
    assert cli("pool", path, "--train", "--ranks", 2, "--json").json["runs"][1]["verified"]
    assert "weights, which need mode sum" in cli("pool", path, "--mode", "mean").err


@pytest.mark.parametrize(("method", "train"), [("load_rows", False), ("read_rows", True)])
def test_a_flipped_bit_fails_the_run(monkeypatch, method, train):
    def flipped(rows):
        rows.view(np.uint32)[:1, :1] ^= 1 << 20
        return rows

    write, read = PoolDriver.load_rows, PoolDriver.read_rows
    damaged = {
        "load_rows": lambda self, table, rows, values: write(self, table, rows, flipped(values)),
        "read_rows": lambda *arguments: flipped(read(*arguments)),
    }
    monkeypatch.setattr(PoolDriver, method, damaged[method])
    with pytest.raises(MismatchError):
        near(SMALL, train=train)


def test_a_long_run_is_announced(cli, monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("nearmem.sims.experiments.pool.choice.run_design", interrupted)
    assert "--engine model" in cli("pool", "zipf:rows=1e3,bags=1e4,bag=80", "--dim", 4096).err
    assert "--engine model" not in cli("pool", SMALL).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("zipf --ranks 3 --set pool.ranks_per_unit=2", "expected a multiple of 2"),
        ("zipf --ranks 1000", "from 1 to 256"),
        ("zipf --dim 5000", "from 1 to 4,096"),
        ("zipf --placement colum", "did you mean 'column'"),
        ("zipf --train --mode max", "training needs mode sum or mean"),
        ("zipf --train --row-format fp16", "training needs fp32 rows"),
        ("zipf --train --rate 0", "expected a number above 0"),
        ("zipf --row-format int8 --mode max", "not int8"),
        ("zipf --optimizer adagrad", "needs --train"),
        ("zipf --train --optimizer adgrad", "did you mean 'adagrad'"),
        ("zipf --train --qps 10", "--qps is for serving"),
        ("zipf:bags=8 --qps 10", "make only one"),
        ("zipf --set host.cache_gb_per_s=1e-300", "cache_gb_per_s"),
        ("zipf:rows=1e9,tables=8,bags=2 --ranks 1", "pool.address_bits"),
        ("zipf:tables=4096,bags=2048 --dim 4096 --batch 2048", "of memory"),
    ],
)
def test_bad_input(cli, arguments, message):
    outcome = cli("pool", *arguments.split())
    assert outcome.status == 2
    assert message in outcome.err
