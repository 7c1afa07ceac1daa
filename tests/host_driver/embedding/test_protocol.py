"""The paper's worked example, and each way in which deferring a write could go wrong."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest

from nearmem import InputError, load_machine
from nearmem.host_driver.embedding.buffers import read
from nearmem.host_driver.embedding.frugal.backlog import Backlog
from nearmem.host_driver.embedding.frugal.devices import Devices
from nearmem.host_driver.embedding.frugal.placement import Placement, owners
from nearmem.host_driver.embedding.frugal.policies import NEVER, POLICIES, FlushPolicy
from nearmem.host_driver.embedding.frugal.step import Step
from nearmem.host_driver.embedding.host import Host
from nearmem.host_driver.embedding.store import Training
from nearmem.host_driver.timeline import Timeline
from nearmem.models.errors import HangError
from nearmem.sims.blocks.dma.open import open_dma
from nearmem.sims.setup import Setup
from nearmem.sims.system.platform import System
from tests import ROOT
from tests.host_driver.embedding.scripted import (
    SHORT_STEPS,
    SLOW_HOST,
    learner_of,
    loop_on,
    run,
    skewed_script,
)
from tests.sizes import in_full


def test_the_papers_worked_example():
    events, keys = [], np.arange(3)

    class Watched(FlushPolicy):
        def flush_up_to(self, step, stalled):
            return NEVER - 1  # as in the paper's figure, only what is needed

        def note(self, event):
            pending, due = self.backlog.is_pending(keys), self.backlog.due(keys)
            entry = event, " ".join("∞" if step == NEVER else str(step) for step in due)
            events.append((*entry, [f"k{key + 1}" for key in keys[pending]]))

        def look_ahead(self, step):
            super().look_ahead(step)
            self.note(f"look ahead to step {step.number}")

        def start_read(self, step):
            if self.must_wait(step.number):
                self.note(f"step {step.number} waits")
            super().start_read(step)

        def read(self, step):
            rows = super().read(step)
            self.note(f"step {step.number} runs")
            return rows

        def write(self, step, rows, gradients):
            super().write(step, rows, gradients)
            self.note(f"step {step.number} ends")

    learner, setup = learner_of([[[0, 1, 2]], [[1]], [[0]]]), Setup()
    with open_dma(setup, 1) as dma:
        loop_on(dma, setup.machine, learner, Watched, lookahead=2).train()
    assert events[:-1] == [
        ("look ahead to step 0", "∞ ∞ ∞", []),
        ("look ahead to step 1", "∞ ∞ ∞", []),
        ("step 0 runs", "∞ ∞ ∞", []),
        ("step 0 ends", "∞ 1 ∞", ["k1", "k2", "k3"]),
        ("look ahead to step 2", "2 1 ∞", ["k1", "k2", "k3"]),
        ("step 1 waits", "2 1 ∞", ["k1", "k2", "k3"]),
        ("step 1 runs", "∞ ∞ ∞", ["k3"]),
        ("step 1 ends", "∞ ∞ ∞", ["k2", "k3"]),
        ("step 2 runs", "∞ ∞ ∞", ["k2", "k3"]),
    ]


class Bench:
    """A backlog on its own. Row n has key n, starts at zero and is trained at a rate of 1."""

    def __init__(self, dma, machine, script):
        self.learner = learner_of(script)
        self.placement = Placement(self.learner, room=0)
        devices = Devices(
            Host(System(machine), dma), Training(self.learner, machine), self.placement, 8
        )
        devices.directory.rows(np.arange(4096))
        self.host, self.backlog = devices.host, Backlog(devices, lambda due, made: due)
        self.backlog.cover(4096)
        self.backlog.resize(8192)

    def write(self, number, values, *, is_row=False, due=NEVER):
        step = Step(number, self.learner.batches(number), self.placement)
        step.rate = 1
        step.rows, rows = step.keys, len(step.keys)
        values = np.broadcast_to(np.float32(values).reshape(-1, 1), (len(step.device), 8))
        self.backlog.add(step, values, np.full(rows, is_row), np.full(rows, due))

    def land(self):
        self.host.wait("test", lambda: not self.host.dma.outstanding)

    def drain(self):
        self.host.on_wake = [lambda: self.backlog.flush(NEVER, background=False)]
        self.host.wait("test", self.backlog.is_empty)

    def row(self, key):
        self.backlog.settle()
        return read(self.host.dma, self.backlog.table[key : key + 1])[0, 0]


@pytest.fixture
def bench():
    setup = Setup(machine=load_machine(None, SLOW_HOST))
    with open_dma(setup, 3) as dma:
        yield lambda *script: Bench(dma, setup.machine, script)


def test_a_write_in_flight_is_reranked_and_holds_the_gate_until_it_is_applied(bench):
    bench = bench([[5], [], []])
    bench.write(0, 2)
    bench.backlog.flush(NEVER, background=True)
    assert bench.backlog.lowest() == NEVER
    assert bench.backlog.rerank(np.array([4, 5]), 7) == 1
    assert bench.backlog.lowest() == 7
    bench.land()
    assert (bench.backlog.lowest(), bench.row(5)) == (7, 0)
    bench.drain()
    assert (bench.backlog.lowest(), bench.row(5)) == (NEVER, -2)


def test_a_rows_gradients_wait_for_all_writers_and_add_up_in_device_order(bench):
    bench = bench([[5], [5], [5]])
    bench.write(0, [3, 2**24, -(2**24)], due=1)  # in this order, the 3 is rounded to 4
    held = bench.backlog._unsent[0].pop(1)
    bench.backlog.flush(NEVER, background=True)
    bench.host.sleep("test", 10**9)
    assert (bench.backlog.lowest(), bench.row(5)) == (1, 0)
    assert bench.backlog.due(np.array([5])) == 1
    bench.backlog._unsent[0].put(held, np.array([1]))
    bench.drain()
    assert (bench.backlog.is_pending(np.array([5])), bench.row(5)) == (False, -4)


@pytest.mark.parametrize("is_replaced", [True, False])
def test_a_chunk_overtakes_another_unless_that_has_an_older_value_of_its_row(bench, is_replaced):
    key = 3999 if is_replaced else 4000
    bench = bench([range(4000), [], []], [[key], [], []])
    bench.write(0, 1, is_row=True)
    bench.backlog.flush(NEVER, background=True)
    bench.write(1, 2, is_row=True)
    bench.backlog.flush(NEVER, background=False)
    bench.drain()
    assert (bench.row(3998), bench.row(key), bench.backlog.sizes().sum()) == (1, 2, 0)
    first, _ = (span.track for span in bench.host.timeline.spans if span.name == "flush")
    assert first == "device 0/out" + ", background" * is_replaced


def test_a_row_lands_in_the_table_while_a_gradient_of_its_chunk_waits_for_the_host(bench):
    bench = bench([[5, 6, 7], [], []])
    bench.write(0, [1, 2, 3], is_row=[True, False, True])
    bench.backlog.flush(NEVER, background=True)
    assert bench.host.dma.outstanding == 1
    bench.land()
    assert bench.backlog.is_pending(np.arange(5, 8)).tolist() == [False, True, False]
    bench.drain()
    assert [bench.row(key) for key in (5, 6, 7)] == [1, -2, 3]


@pytest.mark.parametrize(
    ("optimizer", "state"), [("sgd", 0), ("rowwise-adagrad", 1), ("adagrad", 8)]
)
def test_a_rows_only_writer_updates_it_and_leaves_the_host_nothing_to_do(optimizer, state):
    cold = np.arange(5 * 4 * 16).reshape(5, 4, 16).tolist()
    quick, slow = (run(cold, ["frugal"], host, optimizer=optimizer) for host in ({}, SLOW_HOST))
    assert slow["frugal"].time_s == quick["frugal"].time_s
    assert slow["frugal"].counters["to_host_bytes"] == 5 * 4 * 16 * 4 * (8 + state)


def test_a_large_state_crosses_the_link_only_for_its_owner():
    keys = np.arange(64)
    foreign = [[keys[owners(keys, 2) != device].tolist() for device in range(2)]]
    adam = str(ROOT / "examples/sparse_adam.py")
    counters = run(foreign, ["frugal"], optimizer=adam)["frugal"].counters
    assert (counters["to_device_bytes"], counters["to_host_bytes"]) == (64 * 32, 64 * 32)


def test_prefetch_leaves_a_row_whose_older_write_is_still_pending():
    script = [[[0], [0]], [[1], [1]], [[0, 2], [0, 2]]]
    (result,) = run(script, ["prefetch"], SLOW_HOST | SHORT_STEPS, engine="rtl")
    names = [span.name for span in result.timeline.spans if span.track.startswith("device")]
    assert result.verified
    assert names.index("prefetch") < len(names) - names[::-1].index("fetch")


def test_a_slow_host_fills_the_backlog_and_is_charged_and_named():
    cold = np.arange(20 * 16).reshape(20, 1, 16).repeat(2, axis=1).tolist()
    machine = SLOW_HOST | SHORT_STEPS | {"host.queue_op_ns": 0, "host.count_ns": 0}
    capped, roomy = (run(cold, ["frugal"], machine, backlog=steps)["frugal"] for steps in (2, 99))
    apply_s = 20 * 16 * 32 / 128 * 100e-6 / 8
    assert capped.breakdown_s["backlog"] > 0.7 * apply_s
    assert roomy.breakdown_s["backlog"] == 0
    assert roomy.breakdown_s["drain"] > apply_s - 20 * 10e-6  # less what the steps hide
    for each in (capped, roomy):
        assert each.time_s > apply_s
        assert each.bottleneck.startswith("the host's threads")


def test_queue_upkeep_is_charged_once_it_outlasts_a_step():
    script = skewed_script(2, 5)
    quick, slow = (run(script, ["frugal"], {"host.queue_op_ns": ns})["frugal"] for ns in (20, 1e5))
    uses = sum(len(set(keys)) for step in script for keys in step)
    assert quick.breakdown_s["upkeep"] == 0
    assert slow.time_s > 3 * uses * 100e-6 / 8 > quick.time_s


def test_an_owner_reads_its_own_copy_and_flushes_only_the_latest():
    class Lazy(FlushPolicy):
        def flush_up_to(self, step, stalled):
            return step

    counters = run([[[0, 1, 2]]] * 5, [Lazy])["lazy"].counters
    assert (counters["to_device_bytes"], counters["to_host_bytes"]) == (0, 3 * 32)


def test_a_small_device_keeps_its_hottest_rows():
    learner = learner_of([[[7, 900, 901, 950 + step]] * 2 for step in range(32)])
    keys = np.arange(learner.first_keys[-1])
    owner = owners(keys, 2)
    kept = Placement(learner, 3, lambda: learner.batches(0)[0].keys).keeps(keys, owner)
    assert kept[[7, 900, 901]].all()
    assert np.bincount(owner[kept]).tolist() == [3, 3]


@pytest.mark.parametrize("policy", ["bounce", in_full("fifo"), "prefetch"])
@pytest.mark.parametrize("steps", [50, pytest.param(150, marks=pytest.mark.full)])
def test_memory_does_not_grow_with_the_steps(policy, steps, monkeypatch):
    monkeypatch.setattr(Timeline, "LIMIT", 100)
    learner, setup = learner_of(skewed_script(2, 25)), Setup(engine="model")
    learner.steps, sizes = 10**12, []

    def advance(done):
        sizes.append(None)
        if len(sizes) in (75, 75 + steps):
            gc.collect()
            sys._clear_type_cache()  # it holds on to attribute names
            sizes[-1] = tracemalloc.get_traced_memory()[0], dict(dma._free)
        if len(sizes) == 75 + steps:
            raise KeyboardInterrupt

    with open_dma(setup, 2) as dma, pytest.raises(KeyboardInterrupt):
        scheduler = loop_on(dma, setup.machine, learner, POLICIES[policy], room=10**6)
        tracemalloc.start()
        try:
            scheduler.train(advance=advance)
        finally:
            tracemalloc.stop()
    (early_bytes, early_ends), (late_bytes, late_ends) = sizes[74], sizes[-1]
    assert late_bytes - early_bytes < steps * 100
    assert late_ends == early_ends


@pytest.mark.parametrize(
    ("methods", "error", "message"),
    [
        ({"flush_up_to": lambda *_: -1}, HangError, "waits in its gate, but has nothing under way"),
        ({"flush_up_to": lambda *_: None}, InputError, "flush_up_to gave None"),
        (
            {"rank": lambda _, due, made: due / 2},
            InputError,
            "rank must give each write an integer",
        ),
        ({"rank": lambda _, due, made: -due}, InputError, "rank must give each write an integer"),
        ({"name": "../up"}, InputError, "letters, digits and hyphens"),
    ],
)
def test_a_faulty_policy_is_told_what_is_wrong(methods, error, message):
    with pytest.raises(error, match=message):
        run(skewed_script(2, 3), [type("Faulty", (FlushPolicy,), methods)])
