"""Row-wise AdaGrad in the compiled unit against the reference, bit for bit, and its speed."""

from contextlib import closing

import numpy as np
import pytest

from nearmem.hdl.pool.interface import MAX_DIM
from nearmem.host_driver.blocks.pool.api import Update
from nearmem.host_driver.blocks.pool.driver import PoolDriver
from nearmem.models.machine import load_machine
from nearmem.sims.blocks.pool.native import open_bus
from tests.hdl.pool import jobs

RULE = "rowwise-adagrad"
# Around the ends of a beat, of a burst and of a group of squares, and the most that is held.
WIDTHS = [1, 2, 3, 15, 16, 17, 33, 48, 63, 64, 65, 80, 128, 129, 200, 1000, 2049, MAX_DIM]
EDGES = np.uint32([0, 1, 2, 0x7F_FFFF, 0x80_0000, 0x3F7F_FFFF, 0x3F80_0000, 0x7F7F_FFFF])
EDGES = np.append(EDGES, np.uint32([0x7F80_0000, 0x7F80_0001, 0x7FC0_0000])).view(np.float32)


@pytest.fixture
def units(units, machine):
    if RULE not in units.optimizers:
        pytest.skip("this unit is built without AdaGrad")
    return units


def floats(rng, shape, least=0, most=254):
    """With exponents in this range. Half have so few bits that results are exact or ties."""
    significands = rng.integers(2**23, size=shape)
    significands &= np.where(rng.random(shape) < 0.5, -1 << rng.integers(24, size=shape), -1)
    significands >>= (rng.random(shape) < 0.2) * rng.integers(23, size=shape)
    exponents = rng.integers(least, most + 1, shape).clip(0, 254)
    return (
        (rng.integers(2, size=shape) << 31 | exponents << 23 | significands).astype("u4").view("f4")
    )


def check_rows(units, gradients, states, rate):
    """Each row starts at -0 and gets one gradient, so its new values show its step size."""
    count, dim = gradients.shape
    table, every = units.allocate(0, count, dim, state_size=1), np.arange(count)
    matrix = np.hstack([np.full(gradients.shape, -0.0, np.float32), states[:, None]])
    units.write_rows(table, every, matrix)
    step = {"gradients": gradients, "learning_rate": rate, "optimizer": RULE}
    jobs.run(units, job := Update(table, every, np.arange(count + 1), **step))
    jobs.assert_same_bits(units.read_rows(table, every), jobs.updated(matrix, job))


@pytest.mark.parametrize("weighted", [False, True])
def test_every_width(units, rng, weighted):
    for dim in WIDTHS:
        lengths = rng.choice([0, 1, 1, 2, 3, 9], 40 if dim < 300 else 4)
        jobs.check_adagrad(units, rng, dim, lengths, weighted)


@pytest.mark.parametrize("dim", [1, 130, 600])
def test_more_rows_than_the_queues_hold(units, rng, dim):
    jobs.check_adagrad(units, rng, dim, [50] * 4, rows=300)


@pytest.mark.parametrize("dim", [1, 3, 7])
def test_every_combination_of_edge_values(units, dim):
    with np.errstate(invalid="ignore"):
        gradients = np.append(EDGES, np.sqrt(EDGES))
        rates = [*EDGES[:-2].tolist(), -1.5, np.nan]
    gradients, states = (grid.ravel() for grid in np.meshgrid(gradients, EDGES))
    for rate in rates:
        check_rows(units, np.repeat(gradients[:, None], dim, axis=1), states, rate)


@pytest.mark.parametrize(
    ("gradients", "states", "rates"),
    [
        ((0, 254), (0, 254), (0, 254)),
        ((120, 130), (110, 140), (110, 130)),
        ((45, 68), (-9, 3), (-3, 8)),
        ((186, 191), (250, 254), (40, 70)),
        ((90, 105), (60, 85), (222, 232)),
    ],
    ids=["any", "ordinary", "subnormal", "huge sums and tiny steps", "epsilon and huge steps"],
)
def test_rounding(units, rng, gradients, states, rates):
    for dim, rate in zip((1, 2, 3, 4, 5, 7, 11, 16), floats(rng, 8, *rates), strict=True):
        check_rows(units, floats(rng, (400, dim), *gradients), floats(rng, 400, *states), rate)


def test_an_infinite_weight_does_not_reach_the_padding(units):
    table, one = units.allocate(0, 1, 5, state_size=1), np.ones((1, 5), np.float32)
    step = {"gradients": one, "learning_rate": 1, "optimizer": RULE}
    jobs.run(units, Update(table, np.array([0]), np.array([0, 1]), np.float32([np.inf]), **step))
    assert units.read_rows(table, [0])[0, -1] == np.inf


def test_a_zero_gradient_at_rate_zero_changes_nothing(units, rng):
    table, every = units.allocate(0, 50, 20, state_size=1), np.arange(50)
    matrix = np.hstack([floats(rng, (50, 20), -20), np.abs(floats(rng, (50, 1), -50))])
    units.write_rows(table, every, matrix)
    step = {"gradients": np.zeros((1, 20), np.float32), "learning_rate": 0, "optimizer": RULE}
    jobs.run(units, Update(table, every, np.array([0, 50]), **step))
    jobs.assert_same_bits(units.read_rows(table, every), matrix)


@pytest.mark.parametrize("preset", ["ddr4-2400", "ddr4-3200"])
@pytest.mark.parametrize("rows", [10**7, 4000], ids=["scattered", "reused"])
def test_256_byte_rows_go_at_over_half_the_rate_of_sgd(preset, rows):
    """At 300 MHz, the lanes take 13 steps for a row that is used once, against 8 under SGD."""
    machine, times_ps = load_machine(preset), {}
    for optimizer, state_size in ("sgd", 0), (RULE, 1):
        with closing(open_bus(machine, 1)) as bus:
            units, rng = PoolDriver(bus, machine), np.random.default_rng(0)
            table = units.allocate(0, rows, 64, state_size=state_size)
            jobs.run(units, jobs.update(rng, table, [20] * 200, optimizer=optimizer))
            times_ps[optimizer] = units.now_ps
    share = times_ps["sgd"] / times_ps[RULE]
    print(f"{preset}, {rows:,} rows: {share:.0%} of SGD's rate")
    assert share >= 0.57
