"""The dense parameters' all-reduce: its bits, its bytes and its time."""

import numpy as np
import pytest

from nearmem import load_machine
from nearmem.host_driver.embedding import dense
from nearmem.host_driver.embedding.frugal.policies import POLICIES
from nearmem.models.timing.dma.link import ps_per_byte
from tests.host_driver.embedding.scripted import (
    SHORT_STEPS,
    STALLS,
    Scripted,
    learner_of,
    reference_of,
    run,
    skewed_script,
)

STEPS = 2


def with_dense(size):
    class Dense(Scripted):
        initial_dense = np.linspace(0, 1, size, dtype=np.float32)

        def gradients(self, batch, bags, dense):
            """The devices' gradients differ so much that the order of adding them shows."""
            own = super().gradients(batch, bags, dense)
            return own._replace(dense=own.dense * 7.0 ** (batch.keys.sum() % 5))

    return Dense


@pytest.mark.parametrize(("devices", "size"), [(1, 700), (2, 1), (3, 130), (3, 1001), (5, 9000)])
def test_any_pieces_give_the_references_bits_on_links_that_stall(monkeypatch, devices, size):
    monkeypatch.setattr(dense, "_LEAST_PIECE_FLOATS", 64)
    script, kind = skewed_script(devices, 3, keys=4), with_dense(size)
    expected = reference_of(learner_of(script, kind)).dense
    for each in run(script, ["p2p", "prefetch"], STALLS | SHORT_STEPS, engine="rtl", kind=kind):
        assert each.verified
        assert each.arrays["dense"].tobytes() == expected.tobytes()


@pytest.mark.parametrize("devices", [1, 4])
def test_every_policy_moves_the_parameters_and_takes_the_links_time(devices):
    script, size_bytes = [[[0]] * devices] * STEPS, 2**21
    options = {"host_memory": "plain,pool,cpu", "ranks": 2}
    without, runs = (
        run(script, POLICIES, SHORT_STEPS, kind=kind, **options)
        for kind in (Scripted, with_dense(size_bytes // 4))
    )
    for before, after in zip(without, runs, strict=True):
        hops = "to_host_bytes", "to_device_bytes", "peer_bytes"
        moved = [(after.counters[hop] - before.counters[hop]) / STEPS / size_bytes for hop in hops]
        expected = [0, 0, 2 * (devices - 1)] if "p2p" in after.name else [devices, devices, 0]
        assert moved == [each * (devices > 1) for each in expected]
        link_s = STEPS * size_bytes * ps_per_byte(load_machine().pcie) * 1e-12
        assert after.time_s > link_s if devices > 1 else after.time_s < link_s


def test_a_long_backward_pass_hides_all_but_the_last_bucket():
    script, kind = [[[0], [1]]] * STEPS, with_dense(2**20)
    short, long = (
        run(script, ["frugal"], {"device.measured_step_us": us}, kind=kind)["frugal"]
        for us in (1, 5000)
    )
    assert 0 < long.metrics["exposed_s"] < short.metrics["exposed_s"] / 4


def test_only_a_run_on_the_pooling_units_pays_for_them():
    prices = {"host.price_usd": 100, "device.price_usd": 10, "pool.price_usd": 3}
    result = run([[[0], [1]]], ["frugal"], prices, host_memory="plain,pool,cpu", ranks=4)
    paid = [
        each.metrics["samples_per_s"] / each.metrics["samples_per_s_per_dollar"] for each in result
    ]
    assert paid == pytest.approx([120, 132, 120])
