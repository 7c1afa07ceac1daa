import subprocess
import sys
from dataclasses import replace

import pytest

from nearmem import Machine
from nearmem.sims.bench.published.linear import figures
from nearmem.sims.setup import Setup
from tests.sims.experiments.linear import ML, dense, one_hot, train, valued
from tests.sizes import in_full

MODEL, TIMING = Setup(engine="model"), Setup(engine="model", timing_only=True)
FULL = pytest.mark.full


@pytest.mark.parametrize(
    ("data", "batch"),
    [
        (dense(300, 64), 16),
        in_full(dense(130, 30), 1),
        (dense(40, 700), 5),
        in_full(one_hot(1500, 123, 14), 16),
        (one_hot(1000, 900, 39), 250),
        (one_hot(400, 20_000, 39), 64),
        pytest.param(dense(32, 4096), 8, marks=FULL),
        pytest.param(dense(16, 20_000), 2, marks=FULL),
        pytest.param(valued(2000, 5000, 30), 32, marks=FULL),
        pytest.param(valued(2000, 50_000, 30), 7, marks=FULL),
        pytest.param(one_hot(256, 1_001_471, 39), 64, marks=FULL),
        pytest.param(dense(8192, 2), 4096, marks=FULL),
    ],
)
@pytest.mark.parametrize("rtl", [Setup(), pytest.param(ML, marks=FULL)], ids=["default", "dpu-ml"])
def test_the_model_gives_the_rtls_digest_and_time(data, batch, rtl):
    assert_modelled(data, batch, rtl)


def test_the_model_of_a_kernel_that_waits_for_the_bank():
    assert_modelled(dense(256, 4095), 64, ML, "admm")


def assert_modelled(data, batch, rtl, *algorithms):
    setups = rtl, replace(rtl, engine="model")
    runs = (train(data, *algorithms, setup=setup, batch=batch, epochs=1) for setup in setups)
    for rtl, model in zip(*runs, strict=True):
        assert (model.digest, model.link_bytes) == (rtl.digest, rtl.link_bytes)
        assert model.time_s == pytest.approx(rtl.time_s, rel=0.05)
        assert model.breakdown_s["kernel"] == pytest.approx(rtl.breakdown_s["kernel"], rel=0.08)
        assert (model.verified, model.rtl_cycles) == (None, 0)


def test_a_run_outside_the_checked_range_says_so():
    spec = "dense:samples=2e4,features=9"
    assert train(spec, setup=TIMING, batch=4096).remarks == []
    (remark,) = train(spec, setup=TIMING, batch=4097).remarks
    assert remark.startswith("With batches above 4,096, this run is outside the range")
    (remark,) = train("dense:samples=4,features=20001", "admm", TIMING).remarks
    assert "more than 20,000 features" in remark


def test_training_on_2048_dpus():
    result = train("dense:per_dpu=32,features=16", setup=MODEL, dpus=2048, batch=4, epochs=5)
    assert all(run.metrics["auc"] > 0.9 for run in result)


@pytest.mark.parametrize(
    "spec", ["dense:samples=2e4,features=100", "sparse:samples=1e4", in_full("sparse:samples=4e4")]
)
def test_timing_only_takes_the_models_time(spec):
    runs = (train(spec, setup=setup, dpus=16, epochs=1) for setup in (MODEL, TIMING))
    for model, timed in zip(*runs, strict=True):
        assert timed.link_bytes == model.link_bytes
        assert timed.time_s == pytest.approx(model.time_s, rel=0.02)
        assert (timed.digest, timed.metrics["auc"], timed.counters["saturations"]) == (None,) * 3


@pytest.mark.full
def test_the_papers_bytes():
    assert [each.error for each in figures(Machine()) if "bytes" in each.what] == pytest.approx(
        [0, 0, 0], abs=1e-3
    )


@pytest.mark.full
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_papers_largest_run_takes_under_a_gigabyte():
    command = (
        "linear sparse:per_dpu=196608,features=1001471 --dpus 2048 --batch 2048 "
        "--algo admm,ma-sgd --engine model --timing-only"
    )
    program = (
        f"from nearmem.cli.main import main; assert main({command.split()}) == 0; "
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    peak_kib = subprocess.check_output([sys.executable, "-c", program]).split()[-1]
    assert int(peak_kib) < 1e6
