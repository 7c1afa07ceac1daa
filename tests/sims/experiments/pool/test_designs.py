"""Placement, the hybrid, serving under load, bounds and bottlenecks."""

import re
from dataclasses import replace

import numpy as np
import pytest

from nearmem import InputError
from nearmem.host_driver.data import read_trace
from nearmem.host_driver.data.types import Trace
from nearmem.host_driver.pooling.batches import batches_of
from nearmem.host_driver.pooling.hybrid import HotRows
from nearmem.host_driver.pooling.placement import PLACEMENTS, fits, place
from nearmem.models.machine import load_machine
from nearmem.sims.experiments.pool.run import PoolJob
from nearmem.sims.report.verdicts import factor
from tests import recnmp
from tests.sims.experiments.pool import compare_pooling
from tests.sizes import in_full

EIGHT_CHANNELS = {"dram.channels": 8, "dram.ranks": 16, "host.cache_mb": 256}
MACHINES = [None, {"dram.ranks": 4}, EIGHT_CHANNELS, "server", "server-2dpc", "cxl"]
BEHIND_CXL = {"cxl.enabled": True, "cxl.gb_per_s": 4}
ENGINES = "rtl", "model"
SKEWED = "zipf:alpha=1.05,rows=1e6,tables=2,bags=512,bag=40"
UNIFORM = "zipf:alpha=0,rows=1e7,tables=8,bags=64,bag="


def timed(trace, machine=None, **options):
    return compare_pooling(trace, machine=machine, engine="model", timing_only=True, **options)


def random_case(seed, machines):
    rng = np.random.default_rng(seed)

    def pick(*values):
        return values[rng.integers(len(values))]

    machine, batch = pick(*machines), pick(32, 128, 256)
    bags = batch * pick(1, 2, 4, 8)
    if rng.random() < 0.2:
        trace = f"mlperf:alpha={pick(0, 0.9, 1.05)},rows={pick(1e4, 1e6, 1e7):.0f}"
        trace += f",bags={min(bags, 512)}"
    else:
        trace = f"zipf:alpha={pick(0, 0.7, 1.05, 1.3)},rows={pick(1e3, 1e5, 1e7):.0f}"
        trace += f",tables={pick(1, 2, 3, 8, 12)},bags={bags},bag={pick(1, 2, 4, 20, 80)}"
    options = {"dim": pick(16, 32, 64, 128), "batch": batch, "train": rng.random() < 0.4}
    return read_trace(trace), {"machine": machine, **options}


CASES = [
    *((seed, MACHINES[:1]) for seed in (0, 2, 3)),
    in_full(1, MACHINES[:1]),
    *(pytest.param(seed, MACHINES, marks=pytest.mark.full) for seed in range(4, 60)),
]


@pytest.mark.parametrize(("seed", "machines"), CASES)
def test_auto_keeps_up_with_the_host_and_with_every_other_placement(seed, machines):
    trace, options = random_case(seed, machines)
    results = {kind: timed(trace, placement=kind, **options) for kind in PLACEMENTS}
    for result in results.values():
        assert all(0 < run.metrics["bound_s"] <= run.time_s for run in result)
    fitting = [kind for kind in PLACEMENTS if "assumes ranks" not in results[kind].verdict]
    if len(machines) > 1:  # in the RTL, which auto has not seen
        results = {
            kind: compare_pooling(trace, placement=kind, verify=False, **options)
            for kind in {*fitting, "auto"}
        }
    host, auto = results["auto"]
    assert auto.time_s <= 1.02 * host.time_s
    assert all(auto.time_s <= 1.1 * results[kind]["near-memory"].time_s for kind in fitting)


def test_auto_leaves_to_the_host_what_the_units_would_lose_and_says_by_how_much():
    trace, options = "zipf:rows=100,tables=2,bags=64,bag=2", {"dim": 32, "train": True}
    result = compare_pooling(trace, placement="auto", **options)
    (host, run), units = result, timed(trace, **options)["near-memory"]
    assert (run.time_s, run.digest, run.rtl_parts) == (host.time_s, host.digest, [])
    assert f"units would be {factor(1 / units.metrics['speedup'])} slower" in result.verdict


def test_auto_shares_a_trace_with_the_host_where_that_is_faster_under_either_engine():
    options = {"machine": {"host.cache_gb_per_s": 10, "host.count_ns": 1}, "ranks": 2, "dim": 32}
    options |= {"batch": 64, "placement": "auto"}
    run, model = (compare_pooling(SKEWED, engine=e, **options)["near-memory"] for e in ENGINES)
    assert 0.1 < run.metrics["host_share"] < 0.9
    assert (run.verified, run.digest) == (True, model.digest)


def test_auto_tries_a_recorded_trace_in_its_own_batches():
    trace = replace(read_trace("zipf:alpha=0,rows=5e4,tables=8,bags=24,bag=4"), batch=2)
    assert timed(trace, "server", ranks=4, dim=32)["near-memory"].metrics["speedup"] < 0.9
    auto = compare_pooling(trace, "server", "auto", ranks=4, dim=32, engine="model")
    assert auto["near-memory"].metrics["speedup"] == 1


def test_each_table_gets_the_fewest_units_that_balance_the_load():
    machine, job = load_machine("server"), PoolJob(train=True, optimizer="rowwise-adagrad")
    trace = read_trace("zipf:alpha=0,rows=1e7,tables=8,bags=512,bag=80")
    layouts = place(job.demands(trace, machine), machine, 32)
    assert [len(layout.units) for layout in layouts] == [4] * 8
    assert len({unit for layout in layouts for unit in layout.units}) == 32


@pytest.mark.full
def test_tables_that_nearly_fill_the_ranks_fit_without_all_being_spread_over_all():
    machine, job = load_machine("server-2dpc"), PoolJob(dim=128, batch=2048, train=True)
    demands = job.demands(read_trace("mlperf:alpha=0.9,rows=4e7,bags=2048"), machine)
    layouts = place(demands, machine, 64)
    assert fits(layouts, machine)
    assert sum(len(layout.units) for layout in layouts) < 26 * 64 / 2


def test_training_keeps_gradients_and_hot_rows_on_the_chip_and_pays_for_the_write_back():
    def train(**keys):
        machine = load_machine("server", {f"pool.{key}": size for key, size in keys.items()})
        trace, options = "zipf:alpha=1.05,rows=1e5,tables=1,bags=512,bag=20", {"batch": 64}
        return timed(trace, machine, ranks=1, train=True, **options)["near-memory"]

    plain, buffered, both = train(gradient_kib=0, cache_kib=0), train(cache_kib=0), train()
    gradients, counts = buffered.counters, both.counters
    assert (gradients["gradient_writes"], gradients["gradient_reads"]) == (512 * 4, 512 * 20 * 4)
    assert plain.counters["fetched_bytes"] - gradients["fetched_bytes"] == 512 * 20 * 256
    assert 0 < counts["cache_write_backs"] < counts["cache_stores"]
    assert counts["written_bytes"] < gradients["written_bytes"]
    assert both.time_s < buffered.time_s < plain.time_s
    assert buffered.energy_parts_j["pool_cache"] == pytest.approx(512 * 21 * 4 * 50e-12)
    assert both.energy_parts_j["pool_standby"] / both.time_s == pytest.approx(0.06 + 0.03)


def test_nothing_is_deferred_if_the_write_back_would_cost_more_than_that_saves():
    trace = "zipf:alpha=0.7,rows=1e7,tables=1,bags=128,bag=20"
    counts = timed(trace, "server", ranks=1, batch=64, train=True)["near-memory"].counters
    assert counts["cache_stores"] > 0 == counts["cache_write_backs"]


def test_rows_that_the_host_rewrites_leave_the_units_caches_with_values_and_without():
    trace, machine = "zipf:rows=200,tables=1,bags=64,bag=20", {"pool.cache_kib": 64}
    options = {"ranks": 1, "dim": 16, "batch": 16, "train": True, "optimizer": "adagrad"}
    run = compare_pooling(trace, machine, engine="model", **options)["near-memory"]
    timing = timed(trace, machine, **options)["near-memory"]
    assert (timing.time_s, timing.counters) == (run.time_s, run.counters)
    batches = batches_of(read_trace(trace), 16)
    assert run.counters["cache_misses"] == sum(len(set(own.tables[0].indices)) for own in batches)


@pytest.mark.parametrize("bags", [64, in_full(256)])
def test_auto_spares_the_host_from_joining_many_partial_sums(bags):
    trace, options = (
        f"mlperf:alpha=1.05,rows=1e6,bags={bags}",
        {"machine": EIGHT_CHANNELS, "dim": 32},
    )
    auto, row = (
        timed(trace, placement=kind, **options)["near-memory"] for kind in ("units", "row")
    )
    assert row.link_bytes > 3 * auto.link_bytes
    assert auto.time_s < row.time_s


@pytest.mark.parametrize("optimizer", [in_full("sgd"), "rowwise-adagrad"])
def test_large_tables_load_and_fill_the_units_evenly_in_training(optimizer):
    machine = recnmp({"dram.channels": 8})
    job = PoolJob(dim=128, batch=2048, train=True, optimizer=optimizer)
    demands = job.demands(read_trace("mlperf:alpha=0.9,rows=4e7,bags=2048"), machine)
    layouts, lookups = place(demands, machine, 32), np.zeros(32)
    for demand, layout in zip(demands, layouts, strict=True):
        lookups[list(layout.units)] += demand.lookups / len(layout.units)
    assert lookups.max() < 1.25 * lookups.mean()
    assert (max(layout.column_parts for layout in layouts) == 1) == (optimizer != "sgd")
    assert sum(layout.row_parts for layout in layouts) < 26 * 32 / 4


@pytest.mark.parametrize(
    "options",
    [{}, {"mode": "max", "row_format": "fp16"}, {"train": True, "mode": "mean"}],
)
def test_host_and_units_share_a_skewed_trace_exactly_and_beat_either_alone(options):
    machine = {"host.cache_gb_per_s": 10, "host.count_ns": 1}
    options = {"machine": machine, "ranks": 2, "dim": 32, "batch": 64, **options}
    host, run = compare_pooling(SKEWED, placement="hybrid", **options)
    model = compare_pooling(SKEWED, placement="hybrid", engine="model", **options)["near-memory"]
    assert run.verified
    assert 0.1 < run.metrics["host_share"] < 0.9
    assert run.time_s < min(host.time_s, timed(SKEWED, **options)["near-memory"].time_s)
    assert (model.digest, model.time_s) == (run.digest, pytest.approx(run.time_s, rel=0.1))
    np.testing.assert_allclose(run.arrays["pooled"], host.arrays["pooled"], atol=1e-4)


def test_hybrid_leaves_bags_of_one_to_the_host():
    host, run = compare_pooling(f"{UNIFORM}1", placement="hybrid", dim=20, train=True)
    assert (run.time_s, run.link_bytes, run.digest) == (host.time_s, host.link_bytes, host.digest)
    assert run.tables["Placement"][0]["placed"] == "on the host" and run.rtl_parts == []


def test_the_hot_rows_are_those_that_earlier_batches_used_most():
    trace, machine = read_trace(SKEWED), recnmp({"host.cache_gb_per_s": 40})
    demands = PoolJob(batch=64).demands(trace, machine)
    hot, uses = HotRows(demands, place(demands, machine, 2, "hybrid"), machine), np.zeros(10**6)
    shared = 0
    for batch in batches_of(trace, 64):
        on_host, indices = hot.choose(batch)[0], batch.tables[0].indices
        assert uses[indices[on_host]].min(initial=np.inf) > uses[indices[~on_host]].max(initial=-1)
        shared += 0 < on_host.mean() < 1
        np.add.at(uses, indices, 1)
    assert shared >= 6


@pytest.mark.parametrize(
    ("run", "trace", "options", "machine", "words", "relief"),
    [
        ("host", f"{UNIFORM}8", {}, {}, "channel", {"dram.channels": 2}),
        (
            "host",
            "zipf:rows=100,bag=40",
            {},
            {},
            "cache",
            {"host.cache_gb_per_s": 800, "host.threads": 16},
        ),
        ("host", f"{UNIFORM}8", {"dim": 16}, {"dram.ranks": 1}, "open rows", {"dram.ranks": 4}),
        ("host", f"{UNIFORM}8", {}, BEHIND_CXL | {"cxl.host_ranks": 0}, "CXL", None),
        (
            "near-memory",
            "zipf:alpha=0,tables=8,bags=512,bag=1",
            {},
            {},
            "channel",
            {"dram.channels": 2},
        ),
        ("near-memory", f"{UNIFORM}2", {}, BEHIND_CXL, "CXL", None),
        (
            "near-memory",
            f"{UNIFORM}40",
            {"placement": "table"},
            {"host.pack_ns": 0},
            "own DRAM",
            "faster DRAM",
        ),
        (
            "near-memory",
            f"{UNIFORM}40",
            {},
            {"pool.clock_mhz": 100},
            "lanes",
            {"pool.clock_mhz": 300},
        ),
        ("near-memory", f"{UNIFORM}2", {"batch": 2}, {}, "round trip", {"host.reaction_ns": 100}),
        (
            "near-memory",
            f"{UNIFORM}8",
            {"placement": "row"},
            {"host.thread_gb_per_s": 1},
            "joining",
            {"host.thread_gb_per_s": 2},
        ),
        (
            "near-memory",
            "zipf:alpha=0,rows=1e7,tables=8,bags=2,bag=500",
            {"placement": "table", "dim": 16, "batch": 1},
            {},
            "adders",
            {"pool.clock_mhz": 600},
        ),
    ],
)
def test_relieving_the_bottleneck_shortens_the_run(run, trace, options, machine, words, relief):
    if relief == "faster DRAM":
        relief = {"dram.mt_per_s": 3200, "pool.clock_mhz": 400}
    relieved = machine | (relief or {"cxl.gb_per_s": 8})
    options = {"dim": 32, "verify": False, **options}
    before, after = (compare_pooling(trace, machine=m, **options)[run] for m in (machine, relieved))
    assert words in before.bottleneck
    assert after.time_s < 0.8 * before.time_s


@pytest.mark.parametrize("tables", [1, in_full(2)])
def test_latency_grows_with_load_as_in_a_queue_with_fixed_service(tables):
    trace = f"zipf:alpha=0,rows=1e7,tables={tables},bags=1600,bag=80"
    light = timed(trace, batch=8, dim=32, ranks=4, qps=1000)
    service_s = light["host"].metrics["p50_s"]
    assert light["host"].metrics["max_qps"] == pytest.approx(1 / service_s, rel=0.05)
    assert "cannot keep up" not in light.verdict
    # In an M/D/1 queue at 80% load the median wait is about 1.3 service times.
    busy = timed(trace, batch=8, dim=32, ranks=4, qps=0.8 / service_s)
    assert 1.5 < busy["host"].metrics["p50_s"] / service_s < 3.5
    assert busy["host"].metrics["load"] == pytest.approx(0.8, rel=0.05)
    heavy = timed(trace, batch=8, dim=32, ranks=4, qps=2 / service_s)
    assert "The host cannot keep up" in heavy.verdict
    assert "pooling cannot keep up" not in heavy.verdict
    assert heavy["host"].metrics["p99_s"] == pytest.approx(150 / 2 * service_s, rel=0.1)
    most = light["near-memory"].metrics["max_qps"]
    flooded = timed(trace, batch=8, dim=32, ranks=4, qps=2 * most)
    assert "pooling cannot keep up" in flooded.verdict
    assert flooded["near-memory"].metrics["p99_s"] > 8 * light["near-memory"].metrics["p99_s"]


@pytest.mark.parametrize("placement", ["units", "hybrid"])
def test_requests_under_load_are_verified_and_the_first_are_not_measured(placement):
    options = {"batch": 4, "ranks": 2, "dim": 32, "placement": placement}
    result = compare_pooling("zipf:rows=50,bags=64,bag=20", qps=1e5, **options)
    assert result["near-memory"].verified
    assert result["host"].metrics["p99_s"] == pytest.approx(80 * 128 / 400e9, rel=3)
    assert "number only 12" in result.remarks[0]
    assert all(run.breakdown_s["idle"] > run.time_s / 2 for run in result)


@pytest.mark.parametrize("optimizer", ["rowwise-adagrad", "adagrad", "examples/sparse_adam.py"])
def test_tables_of_their_own_widths_train_with_state(optimizer, monkeypatch, request):
    monkeypatch.chdir(request.config.rootpath)
    tables = read_trace("zipf:rows=1e4,tables=2,bags=48,bag=6").tables
    trace = Trace((replace(tables[0], name="user", dim=32), replace(tables[1], dim=9)), "two")
    options = {"ranks": 2, "batch": 16, "train": True, "placement": "row"}
    host, run = compare_pooling(trace, optimizer=optimizer, **options)
    assert run.verified
    assert run.arrays["pooled"].shape == (48, 41)
    assert run.arrays["table_0_state"].any()
    assert [(row["table"], row["dim"]) for row in run.tables["By table"]] == [
        ("user", 32),
        ("1", 9),
    ]
    for name, values in host.arrays.items():
        np.testing.assert_allclose(run.arrays[name], values, rtol=1e-3, atol=1e-4)
    model = compare_pooling(trace, optimizer=optimizer, engine="model", **options)["near-memory"]
    assert (model.digest, model.time_s) == (run.digest, pytest.approx(run.time_s, rel=0.15))
    plain_host, plain = timed(trace, **options)
    assert host.link_bytes > plain_host.link_bytes
    assert run.counters["written_bytes"] > plain.counters["written_bytes"] / 2
    assert run.time_s > plain.time_s


def test_ranks_default_to_the_machines_and_a_table_beyond_them_is_remarked_on():
    machine = {"dram.ranks": 2, "host.same_dram": True}
    result = timed("zipf:rows=1e9,bags=4", machine, dim=32)
    assert result.config["ranks"] == 2
    assert "do not fit in the 16 GiB" in result.remarks[0]


@pytest.mark.parametrize(
    "line",
    [
        "zipf:rows={rows},bags=2 --ranks 1",
        "zipf:rows={rows},bags=2,tables=3 --dim 4096 --train --placement table",
        "zipf:rows={rows},bags=2 --set dram.channels=3 --set pool.ranks_per_unit=2",
    ],
)
@pytest.mark.parametrize("rows", [10**10, 10**12])
def test_the_advice_for_too_large_a_table_works(cli, line, rows):
    line += " --machine recnmp --engine model --timing-only"
    refusal = " ".join(cli("pool", *line.format(rows=rows).split()).err.split())
    flags = re.search(r"--ranks \d+( --placement row)?", refusal)[0]
    if fewer := re.search(r"may have up to ([\d,]+) rows", refusal):
        rows = int(fewer[1].replace(",", ""))
    assert cli("pool", *f"{line.format(rows=rows)} {flags}".split()).status == 0


def test_python_takes_what_a_user_has_at_hand():
    bags = np.arange(12).reshape(4, 3)
    options = {"ranks": np.int64(2), "dim": np.int32(32), "engine": "model"}
    array = compare_pooling(bags, **options)
    mapping = compare_pooling({"indices": bags.ravel(), "lengths": [3] * 4}, **options)
    assert array["near-memory"].digest == mapping["near-memory"].digest
    assert isinstance(compare_pooling(bags, seed=None, **options).config["seed"], int)
    for bad in {"ranks": True}, {"batch": "8"}, {"rate": None}, {"optimizer": 3}, {"qps": -1}:
        with pytest.raises(InputError, match=next(iter(bad))):
            compare_pooling(bags, **bad)


def test_a_model_run_outside_its_checked_range_says_so():
    assert "outside the range" in timed("zipf:tables=3,bags=16,bag=4", dim=32).remarks[0]
    assert not timed("zipf:alpha=0,tables=8,bags=256,bag=40", dim=32).remarks


@pytest.mark.parametrize(
    ("trace", "dim"),
    [
        ("alpha=0,rows=1e3,tables=3", 128),
        in_full("alpha=0,rows=1e3,tables=12", 128),
        ("alpha=1.3,rows=1e5,tables=3", 16),
    ],
)
def test_the_models_host_keeps_its_time_when_few_rows_miss_the_cache(trace, dim):
    trace, options = f"zipf:{trace},bags=128,bag=80", {"ranks": 4, "dim": dim, "batch": 128}
    exact = compare_pooling(trace, verify=False, **options)["host"]
    assert timed(trace, **options)["host"].time_s == pytest.approx(exact.time_s, rel=0.06)


@pytest.mark.full
def test_the_models_error_over_random_traces_and_machines():
    machines = [*MACHINES, {"pool.cache_kib": 128, "pool.clock_mhz": 600}]
    host_errors, errors = [], []
    for seed in range(1000, 2000):
        trace, options = random_case(seed, machines)
        options["placement"] = ("units", "hybrid", "table", "row", "column")[seed % 5]
        model, rtl = timed(trace, **options), compare_pooling(trace, verify=False, **options)
        host, near = (abs(a.time_s / b.time_s - 1) for a, b in zip(model, rtl, strict=True))
        host_errors.append(host)
        if not any("outside the range" in remark for remark in model.remarks):
            errors.append(near)
    beyond = np.count_nonzero(np.array(errors) > 0.1)
    print(f"{len(errors)} runs: mean {np.mean(errors):.1%}, worst {max(errors):.0%},", end=" ")
    print(f"{beyond} beyond 10%; the host's worst is {max(host_errors):.1%}")
    assert np.mean(errors) < 0.04 and beyond < 0.1 * len(errors) and max(host_errors) < 0.1


@pytest.mark.full
def test_the_units_cache_speeds_a_skewed_trace_up_and_changes_no_bit():
    def run(cache_kib, **options):
        machine = {"pool.cache_kib": cache_kib, "pool.clock_mhz": 600}
        return compare_pooling(SKEWED, machine=machine, ranks=2, **options)["near-memory"]

    plain, cached = (run(kib, placement="table") for kib in (0, 128))
    assert cached.metrics["cache_hit_rate"] > 0.3
    assert cached.time_s < plain.time_s / 1.3
    assert cached.digest == plain.digest
    assert run(128, train=True, optimizer="adagrad", placement="hybrid", batch=64).verified
