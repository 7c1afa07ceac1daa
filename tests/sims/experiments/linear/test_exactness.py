"""The RTL against the reference, which `train` compares in every run."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearmem import MismatchError, load_machine
from nearmem.host_driver.linear import job
from nearmem.host_driver.linear.algorithms import MaSgd
from nearmem.host_driver.linear.shards import Shards
from nearmem.sims.native.options import NativeOptions
from nearmem.sims.setup import Setup
from tests.sims.experiments.linear import ALGORITHMS, ML, dense, one_hot, train, valued


def assert_exact(result):
    assert all(run.verified and run.rtl_cycles and run.arrays["weights"].any() for run in result)


@pytest.mark.parametrize("loss", ["lr", "svm"])
@pytest.mark.parametrize("data", [dense(150, 70), one_hot(150, 300, 40)], ids=["dense", "sparse"])
def test_all_twelve(loss, data):
    result = train(data, loss=loss, batch=20, strength=0.02, class_weight=(1, 2.5))
    assert [run.name for run in result] == list(ALGORITHMS)
    assert_exact(result)


@pytest.mark.parametrize(
    ("data", "kernel", "batch"),
    [
        (dense(4, 4096), "dense, weights in the scratchpad", 2),
        (dense(2, 13_000), "dense, weights in the bank", 1),
        (valued(200, 400, 90), "sparse, weights in the scratchpad", 70),
        (valued(100, 13_000, 70), "sparse, weights in the bank", 40),
        (one_hot(160, 13_000, 40), "one-hot, weights in the bank", 70),
    ],
)
def test_each_kernel(data, kernel, batch):
    result = train(data, dpus=1, epochs=1, batch=batch)
    assert result.config["chosen"]["admm"]["kernel"] == kernel
    assert_exact(result)
    (packed,) = train(data, "admm", ML, dpus=1, epochs=1, batch=batch)
    assert packed.digest == result["admm"].digest
    assert packed.breakdown_s["kernel"] < result["admm"].breakdown_s["kernel"]


def test_the_dot_product_brings_dense_data_near_the_banks_bound():
    (run,) = train(dense(128, 4096), "admm", ML, dpus=1, epochs=1, batch=64)
    assert run.verified
    assert run.metrics["dma_bound_cycles_per_value"] < run.metrics["cycles_per_value"] < 3.5


def test_a_batch_gathers_the_weights_that_it_repeats_until_the_scratchpad_is_full():
    def dmas(features):
        """Each sample has 40 features of its own, which come again 400 samples later."""
        data = one_hot(800, 20_000, 40)
        data.x.indices[:] = np.arange(data.x.nnz) % features
        (run,) = train(data, "ma-sgd", dpus=1, epochs=1, batch=800)
        assert run.verified
        return run.counters["dma_transfers"]

    # A column takes two DMAs. A gathered weight takes one more, and any other one for each use.
    assert 3 * 40 < dmas(40) < 1000
    assert 3 * 16_000 + 4000 < dmas(16_000) < 3 * 16_000 + 7000


@pytest.mark.parametrize(("local_steps", "exchanges"), [(1, 10), (4, 3), ("epoch", 1), (99, 1)])
def test_local_steps(local_steps, exchanges):
    data, settings = dense(160, 9), {"batch": 8, "local_steps": local_steps, "strength": 0.05}
    (rtl,) = train(data, "ma-sgd", **settings)
    (model,) = train(data, "ma-sgd", Setup(engine="model"), **settings)
    assert (rtl.verified, rtl.digest) == (True, model.digest)
    assert (rtl.counters["launches"], rtl.counters["steps"]) == (2 * exchanges, 20)


@pytest.mark.parametrize(("members", "steps"), [({}, 4), ({"local_steps": 2}, 2)])
def test_a_subclass_of_ma_sgd_takes_its_own_local_steps_or_those_asked_for(members, steps):
    data, model = dense(160, 9), Setup(engine="model")
    (own,) = train(data, type("Own", (MaSgd,), members), model, batch=8, local_steps=4)
    (built_in,) = train(data, "ma-sgd", model, batch=8, local_steps=steps)
    assert (own.digest, own.time_s) == (built_in.digest, built_in.time_s)


@given(st.lists(st.booleans(), min_size=5, max_size=80), st.integers(1, 5), st.integers(1, 7))
def test_sorted_shards_hold_each_sample_once_and_the_labels_in_order(labels, dpus, batch):
    y = np.array(labels, np.uint8)
    shards = Shards.deal(np.arange(1, len(y) + 1)[:, None], y, dpus, batch, 0, by_label=True)
    held = [rows[rows > 0] - 1 for rows in map(shards.rows_of, range(dpus))]
    assert sorted(np.concatenate(held)) == list(range(len(y)))
    assert np.ptp([len(each) for each in held]) <= 1
    assert np.concatenate([np.sort(y[each]) for each in held]).tolist() == sorted(y)


def test_a_million_weights():
    result = train(one_hot(64, 1_001_471, 39), "ma-sgd", batch=16)
    assert_exact(result)
    assert np.flatnonzero(result["ma-sgd"].arrays["weights"][:-1]).max() > 900_000


@pytest.mark.full
def test_a_million_weights_under_every_algorithm():
    assert_exact(train(one_hot(512, 1_001_471, 39), batch=128, epochs=1))


@settings(max_examples=25)
@given(
    make=st.sampled_from([lambda n, f, _: dense(n, f), one_hot, valued]),
    samples=st.integers(4, 60),
    features=st.integers(1, 90),
    dpus=st.integers(1, 3),
    batch=st.integers(1, 40),
    algorithm=st.sampled_from(ALGORITHMS),
    local_steps=st.sampled_from([1, 2, 5, "epoch"]),
    pull_period=st.sampled_from([None, 1, 3]),
    shards=st.sampled_from(["shuffled", "sorted"]),
    penalty=st.sampled_from(["l1", "l2"]),
    rate=st.sampled_from([1e-7, 1e-3, 0.3, 40, 3e3, 1e6]),
    setup=st.sampled_from([None, ML]),
)
def test_any_shape_and_rate(make, samples, features, algorithm, **chosen):
    (run,) = train(make(samples, features, 1 + features // 4), algorithm, **chosen)
    assert run.verified


@pytest.mark.parametrize("data", [dense(64, 40), one_hot(64, 90, 30)], ids=["dense", "sparse"])
def test_saturation_is_counted(data):
    calm, wild = train(data, batch=8), train(data, batch=8, rate=1e5)
    assert_exact(wild)
    assert wild["admm"].counters["saturations"] > 0
    assert wild["ga-sgd"].counters["host_saturations"] > 0
    assert not any(run.counters["saturations"] + run.counters["host_saturations"] for run in calm)
    (packed,) = train(data, "admm", ML, batch=8, rate=1e5)
    assert packed.counters["saturations"] == wild["admm"].counters["saturations"]
    assert "saturated" in wild.verdict
    assert "saturated" not in calm.verdict


def test_a_flipped_bit_in_the_bank_fails_the_run(monkeypatch):
    def flipped(*arguments, encode=job.encode):
        images = encode(*arguments)
        images[1, 33] ^= 4
        return images

    monkeypatch.setattr(job, "encode", flipped)
    with pytest.raises(MismatchError, match="differ from the reference"):
        train(dense(64, 8), "admm", batch=16)


def test_tasklets_and_threads_change_no_digest():
    data = dense(64, 21)
    (usual,) = train(data, "admm", batch=4)
    (fewer,) = train(data, "admm", batch=4, tasklets=5)
    (shared,) = train(data, "admm", Setup(native=NativeOptions(threads=2)), batch=4)
    assert usual.digest == fewer.digest == shared.digest
    assert usual.time_s == shared.time_s != fewer.time_s


@pytest.mark.full
@pytest.mark.parametrize(
    ("change", "is_quicker"),
    [
        ("dpu.multiplier=32", True),
        ("dpu.sigmoid=software", False),
        ("dpu.dot_product=true", True),
        ("dpu.rounding_shift=true", True),
        ("dpu.wide_loads=true", True),
    ],
)
@pytest.mark.parametrize("data", [dense(150, 70), valued(150, 300, 40)], ids=["dense", "sparse"])
def test_other_hardware_changes_only_the_time(change, is_quicker, data):
    setup = Setup(machine=load_machine(None, [change]))
    modelled = train(data, setup=replace(setup, engine="model"))
    for usual, changed, model in zip(train(data), train(data, setup=setup), modelled, strict=True):
        assert usual.digest == changed.digest == model.digest
        assert (changed.time_s < usual.time_s) == is_quicker
        assert model.time_s == pytest.approx(changed.time_s, rel=0.05)
