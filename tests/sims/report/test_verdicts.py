"""A difference that lies within the engine's error is too close to call, and no other."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nearmem
from nearmem.sims.report.verdicts import engine_error, p99_error, pace, speed
from nearmem.sims.result import Run

CLOSE = "too close to call"
QUICK = {"engine": "model", "machine": "recnmp"}


def run(time_s, error):
    return Run(name="", engine="rtl", time_s=time_s, time_error=error)


@pytest.mark.parametrize(
    ("time_s", "engine", "is_checked", "words"),
    [
        (1.04, "rtl", False, f"1.04× slower ({CLOSE}, given an error of 5%)"),
        (1.08, "rtl", True, "1.08× slower"),
        (1.08, "model", True, f"1.08× slower ({CLOSE}, given an error of 11%)"),
        (1.2, "model", True, "1.20× slower"),
        (1.2, "model", False, f"1.20× slower ({CLOSE}, given an error of 25%)"),
    ],
)
def test_the_error_is_the_engines_own(time_s, engine, is_checked, words):
    error = engine_error("pool", engine, is_checked=is_checked)
    assert pace(run(time_s, error), run(1, 0.05)) == words


@given(*[st.floats(0.5, 2)] * 2, *[st.floats(0.001, 1)] * 2)
def test_closeness_is_mutual_and_the_ratio_is_always_given(time_s, other_s, error, other_error):
    ours, theirs = run(time_s, error), run(other_s, other_error)
    assert pace(ours, theirs, "b").startswith(speed(time_s, other_s, "b"))
    assert (CLOSE in pace(ours, theirs)) == (CLOSE in pace(theirs, ours))


@pytest.mark.parametrize("requests", [10, 100, 3000])
def test_the_sampling_error_of_p99_is_twice_its_spread(requests):
    latencies = 3 + np.random.default_rng(0).exponential(size=(500, requests))
    p50, p99 = np.percentile(latencies, [50, 99], axis=1, method="inverted_cdf")
    metrics = {"p50_s": p50.mean(), "p99_s": p99.mean(), "load": 0}
    assert p99_error(0, metrics, requests) == pytest.approx(2 * p99.std() / p99.mean(), rel=0.25)


def test_a_queue_magnifies_the_error_near_saturation():
    errors = [p99_error(0.05, {"p50_s": 1, "p99_s": 1, "load": x}, 400) for x in (0, 0.5, 1, 2)]
    assert errors == pytest.approx([0.05, 0.1, 1, 0.1])


def test_few_requests_leave_p99_less_sure_than_many():
    job = {"dim": 32, "batch": 4, "qps": 1e5, "timing_only": True, "placement": "table", **QUICK}
    few, many = (
        nearmem.compare_pooling(f"zipf:alpha=0,tables=2,bags={bags},bag=20", **job)["host"]
        for bags in (64, 2048)
    )
    assert few.time_error > many.time_error > engine_error("pool", "model")


def test_compute_that_the_runs_share_hides_no_difference_between_them():
    job = {"policy": ["bounce", "prefetch"], "batch": 256, "steps": 6, **QUICK}
    result = nearmem.train_embeddings("zipf:rows=1e7", **job)
    assert 1 < result["bounce"].time_s / result["prefetch"].time_s < 1.05
    assert result.verdict.startswith("prefetch is fastest") and CLOSE not in result.verdict


def test_policies_that_do_the_same_have_no_winner():
    job = {"policy": ["fifo", "frugal"], "batch": 16, "steps": 2, **QUICK}
    verdict = nearmem.train_embeddings("zipf:rows=10", **job).verdict
    assert verdict.startswith(f"It is {CLOSE} between") and "fastest" not in verdict


@pytest.mark.parametrize(
    ("same_dram", "memories", "differ"),
    [(False, "plain,cpu", True), (True, "plain,cpu", False), (False, "cpu,pool", False)],
)
def test_runs_with_unlike_memories_say_so(cli, same_dram, memories, differ):
    job = f"--policy frugal --host-memory {memories} --batch 16 --steps 2 --engine model --json"
    machine = f"--machine recnmp --set host.same_dram={same_dram}"
    result = cli("embed", "zipf:rows=1000,bag=4", *f"{job} {machine}".split()).json
    assert any("not have the same memory" in each for each in result["remarks"]) == differ
