"""Tables on the RTL, in every layout and under every kind of optimizer, against the reference."""

import math
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import strategies as st

from nearmem import load_machine
from nearmem.host_driver.data.types import Bags
from nearmem.host_driver.pooling.layout import Layout, Shape
from nearmem.host_driver.pooling.tables import PlacedTables
from nearmem.models.optimizers import OPTIMIZERS, Optimizer
from nearmem.models.reference.pool.table import ReferenceTable
from nearmem.models.tables import ArrayRows
from nearmem.sims.blocks.pool.open import open_pool
from nearmem.sims.setup import Setup
from nearmem.sims.system.events import CHANNEL_BYTES
from nearmem.sims.system.platform import System
from tests.sizes import given_some

ROWS, DIM = 11, 50
UNITS = {"table": (1,), "grid": (2, 0, 1, 3), "host": ()}
REQUESTS = st.tuples(
    st.lists(st.integers(0, 9), max_size=5),
    st.sampled_from(["sum", "mean", "max", "weighted"]),
    st.sampled_from([0.3, 0.3, math.nan]),
)


class Counting(Optimizer):
    """Uses the step's number, the whole row, and two floats of state for each value."""

    def state_size(self, dim):
        return 2 * dim

    def update(self, rows, state, gradients, rate, step):
        state += np.hstack([gradients, -gradients]) * step
        rows -= rate * state[:, : rows.shape[1]] / (1 + np.abs(gradients).max(1, keepdims=True))


@contextmanager
def placed(layout, matrix, optimizer, engine="rtl"):
    """The CPU is slow, so that a request which did not wait for it would overtake it."""
    machine = load_machine("recnmp", {"host.cache_gb_per_s": 1, "dram.ranks": 4})
    with open_pool(Setup(machine=machine, engine=engine), 4) as pool:
        (system := System(machine)).cpu.place([layout])
        yield PlacedTables(system, pool, [layout], [ArrayRows(matrix)], optimizer)


def layout_of(kind, optimizer):
    shape = Shape(ROWS, DIM, state_size=optimizer.state_size(DIM))
    return Layout(shape, kind, UNITS.get(kind, (2, 0, 1)), 2 if kind == "grid" else 1)


@pytest.mark.parametrize("engine", ["rtl", "model"])
@pytest.mark.parametrize(
    ("kind", "rule"),
    [
        *((kind, "sgd") for kind in ("table", "row", "column", "grid", "replica", "host")),
        *((kind, "rowwise-adagrad") for kind in ("row", "host")),
        *((kind, "adagrad") for kind in ("row", "replica")),
        ("grid", "counting"),
    ],
)
@given_some(
    requests=st.lists(REQUESTS, min_size=1, max_size=4),
    seed=st.integers(0, 99),
    hot_rows=st.sampled_from([0, 2]),
    examples=(4, 6),
)
def test_each_look_up_sees_the_updates_queued_before_it(
    engine, kind, rule, requests, seed, hot_rows
):
    rng = np.random.default_rng(seed)
    optimizer = OPTIMIZERS.get(rule, Counting())
    layout, expected = layout_of(kind, optimizer), {}
    matrix = np.zeros((ROWS, DIM + layout.shape.state_size), np.float32)
    matrix[:, :DIM] = rng.standard_normal((ROWS, DIM))
    with placed(layout, matrix, optimizer, engine) as tables:
        reference = ReferenceTable(matrix.copy(), layout.row_parts, optimizer, tables.in_unit)
        for step, (lengths, name, rate) in enumerate(requests, 1):
            offsets, mode = np.cumsum([0, *lengths]), name.replace("weighted", "sum")
            indices = rng.integers(ROWS, size=offsets[-1])
            weights = rng.standard_normal(len(indices), np.float32) if name != mode else None
            bags, hot = Bags(ROWS, indices, offsets, weights), indices < hot_rows * step
            pooled = reference.look_up(indices, offsets, mode, weights, hot & (kind != "host"))
            expected[tables.look_up(0, bags, mode, on_host=hot)] = pooled.tobytes()
            if mode != "max":
                tables.update(0, bags, pooled, rate, mode, step, on_host=hot)
                reference.update(indices, offsets, pooled, rate, mode, weights, step)
        tables.drain()
        assert {request: request.values.tobytes() for request in expected} == expected
        assert tables.read(0, np.arange(ROWS)).tobytes() == reference.rows.tobytes()


def one_update(rule, rate):
    optimizer = OPTIMIZERS[rule]
    layout = layout_of("table", optimizer)
    matrix = np.ones((ROWS, DIM + layout.shape.state_size), np.float32)
    with placed(layout, matrix, optimizer) as tables:
        bags = Bags(ROWS, np.array([3, 4, 3]), np.array([0, 1, 3]))
        done = tables.update(0, bags, np.ones((2, DIM), np.float32), rate)
        tables.drain()
        changed = (tables.read(0, np.arange(ROWS)) != matrix).any(axis=1)
        channel_bytes = tables.platform.ledger().total(*CHANNEL_BYTES)
        return done.finished_ps, channel_bytes, np.flatnonzero(changed).tolist()


@pytest.mark.parametrize("rule", OPTIMIZERS)
def test_a_rate_of_nan_costs_the_same_and_changes_nothing(rule):
    *cost, changed = one_update(rule, 0.1)
    assert changed == [3, 4]
    assert one_update(rule, math.nan) == (*cost, [])


def test_the_host_pays_to_read_and_write_each_row_with_its_state():
    time_ps, channel_bytes, _ = one_update("adagrad", 0.1)
    assert channel_bytes == 2 * 2 * (4 + 4) * 64
    assert time_ps > channel_bytes / 19.2e9 * 1e12
