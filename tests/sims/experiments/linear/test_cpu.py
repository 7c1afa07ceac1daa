"""The baseline on the machine's own CPU, and the validation split."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from nearmem import LinearClassifier, load_machine
from nearmem.host_driver.checkpoint import Checkpoint
from nearmem.host_driver.linear.threads import Threads
from nearmem.models.errors import InputError
from nearmem.sims.experiments.linear.quality import split
from nearmem.sims.report.colours import colours_of
from nearmem.sims.report.quantities import quantity
from nearmem.sims.setup import Setup
from tests.sims.experiments.linear import dense, one_hot, train, valued
from tests.sims.experiments.linear.test_resume import break_once
from tests.sizes import given_some

MODEL = Setup(engine="model")


def timed(spec, keys=None, algorithms="cpu", **given):
    setup = Setup(machine=load_machine("server", keys), engine="model", timing_only=True)
    return train(spec, algorithms, setup, **given)


@pytest.mark.parametrize("data", [dense(2000, 20), one_hot(2000, 40, 4), valued(2000, 60, 6)])
def test_it_finds_scikit_learns_model(data):
    weights = {0: 1, 1: 2}
    ours = LinearClassifier("cpu", epochs=30, strength=0.02, class_weight=weights, scale=False)
    theirs = LogisticRegression(C=1 / (0.02 * 2000), class_weight=weights).fit(data.x, data.y)
    ours.set_params(cpu_steps=4).fit(data.x, data.y)
    assert np.abs(ours.coef_ - theirs.coef_).max() < 0.1 * np.abs(theirs.coef_).max()
    assert (ours.run_.rtl_parts, ours.run_.verified, ours.run_.engine) == ([], None, "model")


def test_it_sees_only_the_16_bits_that_the_dpus_get():
    data = dense(300, 5)
    x = np.rint(data.x * 1024) / 1024
    digests = [
        train(replace(data, x=x + change), "cpu", scale=False, cpu_rate=0.5).runs[0].digest
        for change in (0, 0.4 / 1024, 1 / 1024)
    ]
    assert digests[0] == digests[1] != digests[2]


def test_the_dpus_settings_do_not_weaken_it():
    data, theirs = dense(512, 12), {"batch": 64, "rate": 0.001, "shards": "sorted"}
    alone, beside = train(data, "cpu", MODEL), train(data, ["admm", "cpu"], MODEL, **theirs)
    assert (alone["cpu"].digest, alone["cpu"].time_s) == (
        beside["cpu"].digest,
        beside["cpu"].time_s,
    )
    assert beside.verdict.startswith("The host's CPU takes")
    assert "--batch, --rate, --shards have no effect" in train(data, "cpu", **theirs).remarks[0]

    without = train(data, "admm", MODEL)
    assert f"would take {quantity('time_s', alone['cpu'].time_s)} for as many" in without.verdict
    assert "would take" not in beside.verdict
    # Both keep the same DRAM powered.
    admm, cpu = (run.energy_parts_j["dram_standby"] / run.time_s for run in beside)
    assert admm == pytest.approx(cpu)


def test_large_dense_data_comes_once_an_epoch_at_the_memorys_rate():
    result = timed("dense:per_dpu=3328,features=4095", None, ["cpu", "admm"], dpus=2048, batch=64)
    (cpu, admm), data_bytes = result, 2048 * 3328 * 4096 * 2
    assert cpu.link_bytes == pytest.approx(2 * data_bytes, rel=0.01)
    assert 0.85 < cpu.link_bytes / cpu.time_s / 307.2e9 < 0.9
    assert cpu.bottleneck.startswith("the memory channels")
    assert admm.metrics["load_s"] > 2 * data_bytes / 39e9
    assert not result.remarks
    assert "samples take 763.1 GiB" in timed("dense:samples=1e8,features=4095").remarks[0]


def test_what_fits_the_caches_is_read_from_memory_once():
    spec, data_bytes = "dense:samples=1e5,features=127", 10**5 * (2 * 128 + 2)
    own, shared, neither = (
        timed(spec, {"host.core_cache_kib": kib, "host.cache_mb": mb}, epochs=10)["cpu"]
        for kib, mb in ((2048, 0), (1, 105), (1, 0))
    )
    assert own.link_bytes == shared.link_bytes == pytest.approx(data_bytes, rel=1e-3)
    assert neither.link_bytes == pytest.approx(10 * data_bytes, rel=0.01)
    assert own.time_s < shared.time_s < neither.time_s


def test_only_the_weights_in_common_use_need_fit_the_caches():
    skewed, uniform, small = (
        timed(f"sparse:samples=1e8,features={features},alpha={alpha}")["cpu"].time_s
        for features, alpha in (("1e6", 1.5), ("1e6", 0), ("1e5", 0))
    )
    assert small < skewed < 1.3 * small < uniform / 2


@given_some(
    st.sampled_from(["dense:features=40", "sparse:features=300,nonzeros=7"]),
    st.integers(2, 1500),
    st.sampled_from([1, 2, 3, 56]),
    st.sampled_from([0, 0.01, 105]),
    st.sampled_from([0, 2048]),
    st.sampled_from([None, 1, 7]),
    examples=(8, 15),
)
def test_each_value_is_paid_for_once_an_epoch(shape, samples, threads, cache_mb, own_kib, steps):
    keys = {"host.threads": threads, "host.cache_mb": cache_mb, "host.core_cache_kib": own_kib}
    spec, is_dense = f"{shape},samples={samples}", shape.startswith("dense")
    (run,) = timed(spec, keys, cpu_steps=steps)
    (valued,) = train(spec, "cpu", Setup(machine=load_machine("server", keys)), cpu_steps=steps)
    assert valued.time_s == run.time_s
    assert 0 < run.metrics["bound_s"] <= run.time_s * (1 + 1e-6)

    dear = keys | {f"host.{'dense' if is_dense else 'sparse'}_value_ns": 1e6}
    (slow,), values = timed(spec, dear, cpu_steps=steps), 2 * samples * (41 if is_dense else 8)
    used = min(threads, max(samples // 256, 1))
    assert slow.time_s == pytest.approx(values * 1e-3 / used, rel=0.02)
    assert slow.energy_parts_j["host_cpu"] == pytest.approx(values * 1e-3 * 4.2, rel=0.02)


def test_a_broken_run_ends_as_an_unbroken_one(cli, tmp_path, monkeypatch):
    job = "linear", "dense:samples=300,features=9", "--algo", "cpu", "--epochs", 4, "--json"
    (unbroken,) = cli(*job).json["runs"]
    monkeypatch.setattr(Checkpoint, "is_due", lambda self: True)
    break_once(monkeypatch, Threads, "_descend", 3, KeyboardInterrupt())
    assert cli(*job, "--out", tmp_path).status != 0
    assert "cpu_rate was" in cli(*job, "--cpu-rate", 9, "--out", tmp_path, "--resume").err
    resumed = cli(*job, "--out", tmp_path, "--resume")
    assert "goes on after epoch 2" in resumed.err
    assert resumed.json["runs"][0] | {"wall_s": 0} == unbroken | {"wall_s": 0}
    assert LinearClassifier.load(tmp_path / "cpu.npz").coef_.shape == (1, 9)


@given(st.integers(2, 40), st.integers(2, 40), st.floats(0.01, 0.5), st.integers(0, 9))
def test_the_validation_samples_are_not_trained_on(negatives, positives, share, seed):
    y = np.repeat(np.uint8([0, 1]), [negatives, positives])
    kept, held = split(replace(dense(2, 1), x=np.arange(len(y))[:, None], y=y), share, seed)
    assert sorted([*kept.x[:, 0], *held.x[:, 0]]) == list(range(len(y)))
    assert all(set(each.y) == {0, 1} and (y[each.x[:, 0]] == each.y).all() for each in (kept, held))
    assert abs(len(held.y) - share * len(y)) <= 2


def test_quality_is_measured_on_the_validation_samples():
    data = dense(400, 6)
    result = train(data, "cpu", validation=0.25)
    kept, held = split(data, 0.25, 0)
    assert result["cpu"].history == train(kept, "cpu", test=held)["cpu"].history
    assert "on validation data" in result.verdict
    with pytest.raises(InputError, match="in place of --test"):
        train(data, "cpu", test=held, validation=0.25)


def test_each_part_of_the_energy_has_its_own_colour_beside_the_dpus():
    runs = train("dense:samples=64,features=9", ("admm", "cpu"), Setup(engine="model"))
    parts = {part for run in runs for part in run.energy_parts_j}
    assert {"dpu_standby", "dram_standby"} < parts
    assert len(set(colours_of(parts).values())) == len(parts)
