"""Every policy trains the reference's very bits, and the checks that say so can fail."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearmem import Gradients, MismatchError
from nearmem.host_driver.blocks.dma.api import HOST
from nearmem.host_driver.embedding.frugal.policies import POLICIES, FlushPolicy
from nearmem.host_driver.embedding.host import Host
from nearmem.models.optimizers import OPTIMIZERS as RULES
from nearmem.models.reference.comparison import digest_of
from nearmem.models.reference.optimizers import updated
from tests import ROOT
from tests.host_driver.embedding.scripted import (
    SHORT_STEPS,
    SLOW_HOST,
    STALLS,
    Scripted,
    WithDense,
    learner_of,
    reference_of,
    run,
    skewed_script,
)
from tests.sizes import given_some, in_full

HOST_TABLE_POLICIES = [name for name, each in POLICIES.items() if issubclass(each, FlushPolicy)]


OPTIMIZERS = ["rowwise-adagrad", "adagrad", str(ROOT / "examples/sparse_adam.py")]


def expected_digest(script, kind=Scripted):
    trained = reference_of(learner_of(script, kind))
    return digest_of({"rows": trained.rows, "dense": trained.dense})


@pytest.mark.parametrize(
    ("devices", "stalls"),
    [
        case if case in [(1, True), (2, False), (3, True), (8, False)] else in_full(*case)
        for case in product(range(1, 9), (False, True))
    ],
)
def test_all_policies_train_the_references_tables_in_rtl(devices, stalls):
    links = STALLS if stalls else {}
    script, kind = skewed_script(devices, 6), WithDense if devices % 2 else Scripted
    result = run(script, POLICIES, links | SHORT_STEPS, engine="rtl", kind=kind, lookahead=3)
    assert [each.verified for each in result] == [True] * len(POLICIES)
    assert {each.digest for each in result} == {expected_digest(script, kind)}
    assert result["frugal"].rtl_cycles > 0


@st.composite
def scripts(draw):
    devices, keys = draw(st.integers(1, 4)), st.lists(st.integers(0, 11), max_size=4)
    return draw(
        st.lists(st.lists(keys, min_size=devices, max_size=devices), min_size=1, max_size=9)
    )


@given_some(
    scripts(),
    st.sampled_from([{}, SLOW_HOST, {"pcie.lanes": 1, "pcie.generation": 1}]),
    st.integers(1, 4),
    st.integers(1, 3),
    examples=(20, 50),
)
def test_any_keys_window_and_backlog_give_the_references_tables(script, slow, lookahead, backlog):
    machine = STALLS | SHORT_STEPS | slow
    result = run(script, POLICIES, machine, lookahead=lookahead, backlog=backlog)
    assert {each.digest for each in result} == {expected_digest(script)}


@pytest.mark.parametrize("memory_gb", [3e-5, 1e-5])
def test_small_chunks_and_small_devices_change_no_bit(memory_gb):
    script = skewed_script(3, 12, keys=70, rows=3000)
    machine = STALLS | SHORT_STEPS | {"device.memory_gb": memory_gb}
    result = run(script, HOST_TABLE_POLICIES, machine, engine="rtl", chunk_kib=1, backlog=1)
    assert {each.digest for each in result} == {expected_digest(script)}


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda name: name[-15:])
@pytest.mark.parametrize("size", [(2, 5), in_full((3, 8))], ids=str)
def test_an_optimizers_state_follows_its_row_on_links_that_stall(optimizer, size):
    script, options = skewed_script(*size), {"engine": "rtl", "kind": WithDense, "chunk_kib": 1}
    result = run(script, POLICIES, STALLS | SHORT_STEPS, optimizer=optimizer, **options)
    assert all(each.verified for each in result)
    assert len({each.digest for each in result}) == 1
    assert result["frugal"].arrays["rows_state"].any()
    plain = run(script, ["frugal", "bounce"], STALLS | SHORT_STEPS, **options)
    assert result["frugal"].link_bytes > plain["frugal"].link_bytes
    assert result["bounce"].link_bytes == plain["bounce"].link_bytes  # it stays with the owner


@given(st.sampled_from(list(RULES.values())), st.integers(1, 70), st.integers(0, 2**32 - 1))
def test_each_rule_is_its_references_whatever_rows_are_updated_together(optimizer, dim, seed):
    random = np.random.default_rng(seed)
    stored = random.random((5, dim + optimizer.state_size(dim)), np.float32)
    gradients = random.standard_normal((5, dim), np.float32) * np.float32(10) ** random.integers(
        -9, 9
    )
    gradients = gradients.astype(np.float32)
    alone = [optimizer.updated(stored[[n]], gradients[[n]], 0.1, 1) for n in range(5)]
    assert np.vstack(alone).tobytes() == updated(optimizer, stored, gradients, 0.1, 1).tobytes()


class Moody(Scripted):
    """It draws numbers from no seed, and remembers its last gradient."""

    memory = 0

    def batches(self, step):
        return super().batches(np.random.default_rng().integers(99))

    def gradients(self, batch, bags, dense):
        self.memory = 0.5 * self.memory + np.random.default_rng().random()
        return Gradients(1, bags * self.memory)


def test_a_learner_may_keep_state_and_draw_random_numbers():
    result = run(
        skewed_script(2, 6),
        ["frugal", "bounce"],
        engine="rtl",
        kind=Moody,
        host_memory="plain,pool",
    )
    assert [each.verified for each in result] == [True] * 3


class NoGate(POLICIES["frugal"]):
    def must_wait(self, step):
        return False


def test_without_the_gate_the_driver_sees_a_stale_read():
    with pytest.raises(MismatchError, match=r"nogate let step 1 read \d+ rows from the host"):
        run(skewed_script(4, 6), [NoGate], engine="rtl")


def test_without_the_gate_and_the_drivers_own_check_the_reference_differs(monkeypatch):
    monkeypatch.setattr(FlushPolicy, "_require_applied", lambda *arguments: None)
    with pytest.raises(MismatchError, match="values of bags differ from the reference"):
        run([[[0], [0]]] * 3, [NoGate], engine="rtl")


@pytest.mark.parametrize("bit", [0, 22, 30])
@pytest.mark.parametrize(
    ("policy", "to_host"),
    [("frugal", False), ("frugal", True), ("bounce", False), ("bounce", True), ("p2p", False)],
)
def test_one_flipped_bit_in_a_delivered_row_fails_the_run(monkeypatch, policy, to_host, bit):
    transfer, damaged = Host.transfer, []

    def faulty(host, name, device, source, target, *, background=False, then=None):
        def flip():
            if not damaged and (target.place == HOST) == to_host:
                words = host.dma.read(target[:1]).view(np.uint32)
                words[0, 3] ^= 1 << bit
                host.dma.write(target[:1], words)
                damaged.append(target)
            if then:
                then()

        return transfer(host, name, device, source, target, background=background, then=flip)

    monkeypatch.setattr(Host, "transfer", faulty)
    with pytest.raises(MismatchError):
        run([[[0, 1, 2], [0, 1, 2]]] * 2, [policy], engine="rtl")
    assert damaged
