"""The cache in the compiled unit: it changes no value, and it hits exactly when it should."""

from contextlib import closing

import numpy as np
import pytest

from nearmem.hdl.pool.interface import BYPASS
from nearmem.host_driver.blocks.pool.api import Lookup, Update
from nearmem.host_driver.blocks.pool.driver import PoolDriver
from nearmem.sims.blocks.pool.native import open_bus
from tests.hdl.pool import jobs

LINES = jobs.COMPLETE.pool.cache_lines


@pytest.fixture
def cached():
    with closing(open_bus(jobs.COMPLETE, 1)) as bus:
        yield PoolDriver(bus, jobs.COMPLETE)


def counted(units, job):
    """The hits, misses and fills of a job. Every miss, and nothing else, is read from memory."""
    before = units.counters(0)
    jobs.run(units, job)
    rise = {name: count - before[name] for name, count in units.counters(0).items()}
    assert rise["read_bursts"] == rise["dram_reads"] == rise["cache_misses"]
    return rise["cache_hits"], rise["cache_misses"], rise["cache_fills"]


def one_bag(table, indices, bypass=None):
    bypass = None if bypass is None else np.array(bypass, bool)
    return Lookup(table, np.array(indices), np.array([0, len(indices)]), bypass=bypass)


def test_a_random_mix_gives_the_values_of_the_reference(units, rng):
    jobs.check_mix(units, rng, turns=300)


def test_a_row_hits_from_its_second_use_until_another_takes_its_line(cached):
    table = cached.allocate(0, 4 * LINES, 16)
    assert counted(cached, one_bag(table, [3, 3, 4, 3])) == (2, 2, 2)
    assert counted(cached, one_bag(table, [4, 3 + LINES, 3, 3 + 2 * LINES])) == (1, 3, 3)
    assert counted(cached, one_bag(table, [*range(LINES, 2 * LINES)] * 2)) == (LINES,) * 3


def test_a_bypassed_row_evicts_nothing_but_may_hit(cached):
    table = cached.allocate(0, 4 * LINES, 16)
    job = one_bag(table, [3, 3 + LINES, 3 + LINES, 3], bypass=[0, 1, 1, 1])
    assert counted(cached, job) == (1, 3, 1)


def test_a_table_whose_indices_need_every_bit_takes_no_hints(cached, rng):
    table, rows = cached.allocate(0, BYPASS + 2, 16), [1, BYPASS + 1]
    cached.write_rows(table, rows, matrix := rng.random((2, 16), np.float32))
    job = Lookup(table, np.array(rows), np.arange(3), bypass=np.array([True, False]))
    jobs.assert_same_bits(jobs.run(cached, job), matrix)


def test_an_update_reads_each_gradient_from_memory_once(cached):
    table, rows = cached.allocate(0, LINES, 16), np.arange(20)
    step = {"gradients": np.ones((2, 16), np.float32), "learning_rate": 1}
    update = Update(table, rows, np.array([0, 10, 20]), **step)
    assert counted(cached, update) == (18, 2 + 20, 2)
    # Row 5 is then served by the cache, and leaves it. Row 25 stays.
    assert counted(cached, one_bag(table, [5, 25])) == (0, 2, 2)
    assert counted(cached, update) == (18 + 1, 2 + 19, 2)
    assert counted(cached, one_bag(table, [5, 25])) == (1, 1, 1)


def test_an_updated_row_leaves_another_row_in_its_line(cached):
    table = cached.allocate(0, 2 * LINES, 16)
    jobs.run(cached, one_bag(table, [7 + LINES]))
    step = {"gradients": np.ones((1, 16), np.float32), "learning_rate": 1}
    jobs.run(cached, Update(table, np.array([7]), np.array([0, 1]), **step))
    assert counted(cached, one_bag(table, [7 + LINES])) == (1, 0, 0)


def test_writing_rows_empties_the_cache_and_loading_them_does_not(cached):
    table = cached.allocate(0, LINES + 1, 16)
    every, row = one_bag(table, range(LINES)), np.ones((1, 16), np.float32)
    jobs.run(cached, every)
    cached.load_rows(table, [LINES], row)
    assert counted(cached, every) == (LINES, 0, 0)
    cached.write_rows(table, [LINES], row)
    assert counted(cached, every) == (0, LINES, LINES)
