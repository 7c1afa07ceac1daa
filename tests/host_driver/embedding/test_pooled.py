"""`nearmem embed --host-memory pool`: the DMA engines and the pooling units on one clock."""

import numpy as np
import pytest

from nearmem import InputError, Learner, MismatchError, load_machine, train_embeddings
from nearmem.host_driver.blocks.dma.api import Dma
from nearmem.host_driver.checkpoint import Checkpoint
from nearmem.host_driver.embedding.frugal.policies import POLICIES
from nearmem.host_driver.embedding.pooled.store import PooledStore
from nearmem.models.learners.base import Batch, Gradients, Table
from nearmem.models.optimizers import Adagrad
from tests import ROOT
from tests.sizes import in_full

pytestmark = pytest.mark.usefixtures("blank_plots")
TRACE = "zipf:alpha=0.9,rows=2000,tables=3,bag=6"
SMALL = {"devices": 2, "batch": 8, "dim": 16, "steps": 5, "ranks": 4, "host_memory": "pool"}


def train(data=TRACE, **options):
    return train_embeddings(data, **SMALL | options)


class Ragged(Learner):
    """Weighted bags, some empty, of tables that take turns, with a device that may have none."""

    def __init__(self, mixes, options):
        super().__init__(options, samples=100)
        self.tables, self._mixes = (Table("a", 9), Table("b", 300), Table("unused", 5)), mixes

    def batches(self, step):
        return [self._batch(self.random(step, device), step) for device in range(self.devices)]

    def _batch(self, random, step):
        lengths = random.integers(4, size=random.integers(3) * 5)
        in_b = np.repeat(random.random(len(lengths)) < (0, 0.5, 0.5, 1)[step % 4], lengths)
        in_b = random.permutation(in_b) if self._mixes else in_b
        keys = np.where(in_b, 9 + random.integers(300, size=len(in_b)), random.integers(9))
        return Batch(keys, np.cumsum([0, *lengths]), random.random(len(keys), np.float32))

    def gradients(self, batch, bags, dense):
        return Gradients(float(np.vdot(bags, bags)), bags + 1)


class Untyped(Ragged):
    """The same batches, in other types than the trainer's."""

    def _batch(self, random, step):
        batch = super()._batch(random, step)
        keys, weights = batch.keys.astype(np.int32), batch.weights.astype(np.float64)
        return Batch(keys, batch.offsets.tolist(), weights)


def test_a_batch_may_have_any_numeric_types():
    options = {"policy": "pooled-bounce,frugal", "host_memory": "plain,pool"}
    typed, untyped = (train(False, learner=each, **options) for each in (Ragged, Untyped))
    assert [run.digest for run in untyped] == [run.digest for run in typed]
    assert all(run.verified for run in untyped)


@pytest.mark.parametrize("memory", ["pool", "cpu"])
def test_a_mistake_in_the_hosts_own_update_is_found(memory, monkeypatch):
    monkeypatch.setattr(Adagrad, "EPSILON", 0.1)
    with pytest.raises(MismatchError):
        train(host_memory=memory, optimizer="adagrad")


@pytest.fixture(scope="module")
def mlperf():
    sizes = {"devices": 4, "dim": 32, "batch": 8, "steps": 3, "ranks": 8}
    return train(
        "mlperf:alpha=0,rows=1e6", policy="frugal,bounce", host_memory="plain,pool", **sizes
    )


def test_mlperfs_bags_cross_pcie_in_a_quarter_of_the_bytes(mlperf):
    assert [run.name for run in mlperf] == ["frugal", "bounce", "frugal+pool"]
    joined = mlperf["frugal+pool"]
    assert joined.verified
    assert joined.rtl_parts == ["DMA engines", "pooling units"]
    assert (
        joined.counters["to_device_bytes"] == joined.counters["to_host_bytes"] == 3 * 32 * 26 * 128
    )
    assert 4 * joined.link_bytes < mlperf["frugal"].link_bytes
    assert "× less data over PCIe" in mlperf.verdict
    assert sum(joined.breakdown_s.values()) == pytest.approx(joined.time_s)


def test_deferred_updates_run_while_the_devices_compute(mlperf):
    spans = mlperf["frugal+pool"].timeline.spans
    step = next(s for s in spans if (s.track, s.name) == ("device 0/compute", "step 1"))
    assert any(
        s.name.startswith("update") and step.start_ps < s.end_ps < step.end_ps for s in spans
    )


@pytest.mark.parametrize("learner", ["lookup", "dlrm"])
def test_it_stays_close_to_the_plain_run(learner):
    plain, joined = train(learner=learner, host_memory="plain,pool", steps=12)
    untrained = train(learner=learner, host_memory="plain", steps=12, rate=1e-20, engine="model")
    assert joined.verified
    assert joined.digest != plain.digest
    for name, values in plain.arrays.items():
        learnt = np.abs(values - untrained["frugal"].arrays[name]).max()
        assert np.abs(joined.arrays[name] - values).max() < 1e-3 * learnt


@pytest.mark.parametrize(
    ("memory", "optimizer"),
    [
        in_full("pool", "sgd"),
        ("pool", "rowwise-adagrad"),
        ("pool", "adagrad"),
        ("cpu", "rowwise-adagrad"),
    ],
)
def test_every_policy_is_synchronous_on_links_that_stall(memory, optimizer):
    machine = load_machine(None, ["pcie.jitter_ns=30000", "device.measured_step_us=1"])
    options = {"learner": Ragged, "devices": 3, "dim": 5, "steps": 12, "rate": 0.1}
    options |= {"host_memory": memory, "optimizer": optimizer, "seed": len(optimizer)}
    policies = ["frugal", "write-through", "fifo", "prefetch", str(ROOT / "examples/own_policy.py")]
    result = train(False, policy=policies, machine=machine, **options)
    (steady,) = train(False, engine="model", lookahead=1, **options)
    assert {(run.verified, run.digest) for run in result} == {(True, steady.digest)}
    assert (
        result["frugal"].counters["deferred_bags"] > result["fifo"].counters["deferred_bags"] == 0
    )


def test_prefetch_pools_while_the_devices_compute():
    options = {"batch": 128, "dim": 64, "steps": 6, "engine": "model"}
    frugal, prefetch = train(
        "zipf:alpha=0,rows=1e7,tables=4,bag=20", policy="frugal,prefetch", **options
    )
    assert prefetch.breakdown_s["pool"] < 0.5 * frugal.breakdown_s["pool"]
    assert prefetch.time_s < frugal.time_s
    assert prefetch.counters["early_lookups"] > 0.99 * prefetch.counters["lookups"]


def test_a_gate_that_opens_early_is_caught(monkeypatch):
    class NoGate(POLICIES["frugal"]):
        def must_wait(self, step):
            return False

    with pytest.raises(MismatchError, match="before their pending writes were applied"):
        train(policy=NoGate)
    nothing = staticmethod(lambda table, plan, other: plan.shares[table].bags.indices < 0)
    monkeypatch.setattr(PooledStore, "_shared", nothing)
    with pytest.raises(MismatchError, match="differ from the reference"):
        train()


def test_a_bit_flipped_on_a_link_is_caught(monkeypatch):
    def damaged(self, rows, values):
        values = values.copy()
        values.view(np.uint32).reshape(-1)[:1] ^= 1
        write(self, rows, values)

    write = Dma.write
    monkeypatch.setattr(Dma, "write", damaged)
    with pytest.raises(MismatchError):
        train()


def test_large_bags_leave_little_to_defer():
    def deferred(bag):
        (run,) = train(f"zipf:alpha=0,rows=5000,bag={bag}", steps=10, engine="model")
        return run.counters["deferred_bags"] / run.counters["bags"]

    assert deferred(1) > 0.85
    assert deferred(60) < 0.05


def test_it_says_when_it_loses():
    options = {"host_memory": "plain,pool", "engine": "model", "batch": 512}
    verdict = train("zipf:alpha=0,rows=100,bag=1", **options).verdict
    assert "× more data over PCIe" in verdict


def test_the_model_has_the_digest_and_nearly_the_time():
    options = {"learner": "dlrm", "batch": 32}
    (rtl,), (model,) = train(**options), train(engine="model", **options)
    assert (model.digest, model.link_bytes) == (rtl.digest, rtl.link_bytes)
    assert model.time_s == pytest.approx(rtl.time_s, rel=0.1)


def embed(cli, *more):
    sizes = "--devices 2 --batch 8 --steps 9 --checkpoint-steps 2 --host-memory pool --json"
    return cli("embed", TRACE, "--learner", "dlrm", *sizes.split(), "--machine", "recnmp", *more)


def test_timing_only_moves_the_same_bytes(cli):
    options = "--engine", "model"
    full, timed = (embed(cli, *options, *more).json["runs"][0] for more in ([], ["--timing-only"]))
    assert timed["digest"] is None
    assert (timed["time_s"], timed["link_bytes"]) == (full["time_s"], full["link_bytes"])


def test_a_resumed_run_ends_as_an_unbroken_one(cli, tmp_path, monkeypatch):
    def interrupted(self, gradients):
        if self._step == 7:
            raise KeyboardInterrupt
        write(self, gradients)

    unbroken = embed(cli, "--out", tmp_path / "whole").json["runs"][0]
    write, out = PooledStore.write, ("--out", tmp_path / "broken")
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "is_due", lambda self: True)
        patch.setattr(PooledStore, "write", interrupted)
        assert embed(cli, *out).status == 130
    assert "is from another run" in embed(cli, *out, "--resume", "--ranks", 4).err
    assert "is from another run" in embed(cli, *out, "--resume", "--host-memory", "plain").err
    resumed = embed(cli, *out, "--resume").json["runs"][0]
    assert resumed["verified"]
    assert resumed["rtl_cycles"] < 0.8 * unbroken["rtl_cycles"]
    assert (resumed["digest"], resumed["counters"]) == (unbroken["digest"], unbroken["counters"])


def test_a_policy_without_a_host_table_runs_as_ever():
    joined, bounce = train(policy="frugal,bounce", steps=1)
    assert (joined.name, bounce.rtl_parts) == ("frugal", ["DMA engines"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": "bounce"}, "bounce keeps no table in the host's memory"),
        ({"host_memory": "pol"}, "did you mean 'pool'"),
        ({"ranks": 0}, "ranks"),
        ({"ranks": 2.5}, "ranks"),
        ({"data": True, "learner": Ragged, "steps": 20}, "each bag to keep to one table"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        train(**options)
