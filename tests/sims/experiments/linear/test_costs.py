"""Energy, the bound, the bottleneck and the time to a target."""

import re

import numpy as np
import pytest

from nearmem import LinearAlgorithm, load_machine
from nearmem.sims.experiments.linear.quality import is_measured
from nearmem.sims.setup import Setup
from tests.sims.experiments.linear import dense, one_hot, train


def timed(spec, algorithm, keys=None, **settings):
    setup = Setup(machine=load_machine(keys), engine="model", timing_only=True)
    return train(spec, algorithm, setup, **settings).runs[0]


@pytest.mark.parametrize("data", [dense(300, 64), one_hot(600, 123, 14)], ids=["dense", "sparse"])
def test_both_engines_give_the_same_energy_and_bound(data):
    runs = (train(data, setup=Setup(engine=engine), batch=16) for engine in ("rtl", "model"))
    for rtl, model in zip(*runs, strict=True):
        parts, counters = rtl.energy_parts_j, rtl.counters
        assert rtl.energy_j == pytest.approx(sum(parts.values()))
        assert parts["dpu_instructions"] == pytest.approx(counters["instructions"] * 20e-12)
        assert parts["dpu_bank"] == pytest.approx(counters["dma_bytes"] * 8 * 4e-12)
        assert parts["dpu_standby"] == pytest.approx(2 * 0.12 * rtl.time_s)
        assert model.energy_parts_j == pytest.approx(parts, rel=0.05)
        assert model.metrics["bound_s"] == pytest.approx(rtl.metrics["bound_s"], rel=0.05)


def test_a_run_that_only_moves_bytes_is_near_its_bound():
    keys = {"dpu": {"to_all_gb_per_s": 1e-5, "from_all_gb_per_s": 1e-5}}
    run = timed("dense:samples=1024,features=64", "ma-sgd", keys)
    assert run.metrics["bound_s"] == pytest.approx(run.link_bytes / 1e4)
    assert run.metrics["bound_s"] < run.time_s < 1.02 * run.metrics["bound_s"]


DENSE, WIDE = "dense:per_dpu=4096,features=64", "dense:per_dpu=256,features=4096"
BANK = {"dpu": {"bank_read_cycles": 20, "bank_write_cycles": 11, "bank_cycles_per_word": 1}}
RELIEFS = {
    "starting and stopping": {"dpu.launch_us": 0},
    "fetching data.*latency": {"dpu.from_dpu_latency_us": 0},
    "fetching data.*bandwidth": {"dpu.from_all_gb_per_s": 1e3, "dpu.from_rank_gb_per_s": 1e3},
    "sending data.*bandwidth": {"dpu.to_all_gb_per_s": 1e3},
    "the host's work": {"host.add_128b_ns": 1},
    "the DPUs' pipelines": {"dpu.clock_mhz": 700},
    "DMA to the banks": BANK,
}


@pytest.mark.parametrize(
    ("named", "spec", "algorithm", "keys", "settings", "relief"),
    [
        ("starting and stopping", DENSE, "ma-sgd", {}, {"batch": 4}, {}),
        ("fetching data.*latency", DENSE, "ga-sgd", {"dpu.launch_us": 9}, {"batch": 4}, {}),
        ("fetching data.*bandwidth", WIDE, "ga-sgd", {}, {"dpus": 2048, "batch": 2}, {}),
        ("sending data.*bandwidth", WIDE, "admm", {"dpu.to_all_gb_per_s": 1e-4}, {}, {}),
        ("the host's work", WIDE, "admm", {"host.add_128b_ns": 1e6, "host.threads": 1}, {}, {}),
        ("the DPUs' pipelines", DENSE, "admm", {}, {}, {}),
        (
            "DMA to the banks",
            "sparse:per_dpu=8192,features=1e5,alpha=0",
            "admm",
            {},
            {"batch": 2048},
            {},
        ),
        ("too few tasklets", DENSE, "admm", {}, {"tasklets": 5}, {"tasklets": 16}),
        ("batches too small", WIDE, "admm", {}, {"batch": 2}, {"batch": 16}),
        ("batches too small", "sparse:per_dpu=4096", "admm", {}, {"batch": 2}, {"batch": 16}),
    ],
)
def test_relieving_the_bottleneck_shortens_the_run(named, spec, algorithm, keys, settings, relief):
    before = timed(spec, algorithm, keys, **settings)
    assert re.search(named, before.bottleneck)
    after = timed(spec, algorithm, keys | RELIEFS.get(named, {}), **settings | relief)
    assert after.time_s < 0.8 * before.time_s


def test_the_time_to_target_is_that_of_the_first_exchange_that_reaches_it():
    data, passed = dense(1024, 12), []

    class Watched(LinearAlgorithm):
        def epoch(self, workers, state, plan, rate):
            w = state["weights"]
            for _ in range(plan.batches):
                w = workers.rounded(w - rate * workers.gradient(w))
                accuracy = np.mean((data.x @ w[:-1] + w[-1] > 0) == data.y)
                passed.append((workers.dpus.now_ps / 1e12, accuracy))
            return {"weights": w}

    settings = {"batch": 8, "rate": 0.1, "scale": False, "target": ("accuracy", 0.78)}
    (run,) = train(data, Watched, Setup(engine="model"), **settings)
    expected_s = next(time_s for time_s, accuracy in passed if accuracy >= 0.78)
    assert run.metrics["time_to_target_s"] == pytest.approx(expected_s)
    assert passed[0][0] < expected_s < run.history[0]["time_s"]


def test_measured_exchanges_are_at_most_three_percent_apart():
    measured = np.array([each for each in range(1, 10_000) if is_measured(each)])
    assert measured[:64].tolist() == list(range(1, 65))
    assert (measured[64:] / measured[63:-1]).max() <= 1 + 1 / 32


def test_the_verdict_says_slower_and_who_gets_there_first():
    result = train(dense(512, 12), ("ga-sgd", "admm"), Setup(engine="model"), target=("auc", 0.5))
    ga, admm = result
    assert f"ga-sgd is {ga.time_s / admm.time_s:.1f}× slower than admm" in result.verdict
    assert re.search(
        r"ga-sgd reaches an AUC of 0.5 in .*; admm gets there \S+ slower", result.verdict
    )
