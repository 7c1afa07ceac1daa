"""The cache in the compiled unit: it changes no value, and it hits exactly when it should."""

import numpy as np

from nearmem.hdl.pool.interface import BYPASS
from nearmem.host_driver.blocks.pool.api import Lookup, Update
from tests.hdl.pool import jobs

LINES = jobs.COMPLETE.pool.cache_lines


def counted(units, job):
    """The hits, misses and fills of a job. Every miss, and nothing else, is read from memory."""
    rise = jobs.counted(units, job)
    assert rise["read_bursts"] == rise["dram_reads"] == rise["cache_misses"]
    return rise["cache_hits"], rise["cache_misses"], rise["cache_fills"]


def one_bag(table, indices, bypass=None):
    bypass = None if bypass is None else np.array(bypass, bool)
    return Lookup(table, np.array(indices), np.array([0, len(indices)]), bypass=bypass)


def test_a_random_mix_gives_the_values_of_the_reference(units, rng):
    jobs.check_mix(units, rng, turns=300)


def test_a_row_hits_from_its_second_use_until_another_takes_its_line(complete):
    table = complete.allocate(0, 4 * LINES, 16)
    assert counted(complete, one_bag(table, [3, 3, 4, 3])) == (2, 2, 2)
    assert counted(complete, one_bag(table, [4, 3 + LINES, 3, 3 + 2 * LINES])) == (1, 3, 3)
    assert counted(complete, one_bag(table, [*range(LINES, 2 * LINES)] * 2)) == (LINES,) * 3


def test_a_bypassed_row_evicts_nothing_but_may_hit(complete):
    table = complete.allocate(0, 4 * LINES, 16)
    job = one_bag(table, [3, 3 + LINES, 3 + LINES, 3], bypass=[0, 1, 1, 1])
    assert counted(complete, job) == (1, 3, 1)


def test_a_table_whose_indices_need_every_bit_takes_no_hints(complete, rng):
    table, rows = complete.allocate(0, BYPASS + 2, 16), [1, BYPASS + 1]
    complete.write_rows(table, rows, matrix := rng.random((2, 16), np.float32))
    job = Lookup(table, np.array(rows), np.arange(3), bypass=np.array([True, False]))
    jobs.assert_same_bits(jobs.run(complete, job), matrix)


def test_an_update_writes_through_the_lines_that_it_hits_and_takes_no_others(complete, rng):
    table, matrix = jobs.load(complete, rng, LINES, 16)
    step = {"gradients": np.ones((2, 16), np.float32), "learning_rate": 1}
    update = Update(table, np.arange(20), np.array([0, 10, 20]), **step)
    assert counted(complete, one_bag(table, [5, 25])) == (0, 2, 2)
    rise, matrix = jobs.counted(complete, update), jobs.updated(matrix, update)
    assert (rise["cache_hits"], rise["cache_stores"], rise["dram_writes"]) == (1, 1, 20)
    jobs.assert_same_bits(jobs.in_memory(complete.bus, table), matrix)
    job = one_bag(table, [5, 6, 25])
    assert counted(complete, job) == (2, 1, 1)
    jobs.assert_same_bits(jobs.run(complete, job), jobs.pooled(matrix, job))


def test_gradients_that_spill_stay_out_of_the_cache(complete, rng):
    table, every = complete.allocate(0, LINES, 16), range(LINES)
    jobs.run(complete, one_bag(table, every))
    job, spilt = jobs.update(rng, table, [2] * 20), 20 - jobs.COMPLETE.pool.gradient_bursts
    assert counted(complete, job) == (len(job.rows), 2 * spilt, 0)
    assert counted(complete, one_bag(table, every)) == (LINES, 0, 0)


def test_an_updated_row_leaves_another_row_in_its_line(complete):
    table = complete.allocate(0, 2 * LINES, 16)
    jobs.run(complete, one_bag(table, [7 + LINES]))
    step = {"gradients": np.ones((1, 16), np.float32), "learning_rate": 1}
    jobs.run(complete, Update(table, np.array([7]), np.array([0, 1]), **step))
    assert counted(complete, one_bag(table, [7 + LINES])) == (1, 0, 0)


def test_writing_rows_empties_the_cache_and_loading_them_does_not(complete):
    table = complete.allocate(0, LINES + 1, 16)
    every, row = one_bag(table, range(LINES)), np.ones((1, 16), np.float32)
    jobs.run(complete, every)
    complete.load_rows(table, [LINES], row)
    assert counted(complete, every) == (LINES, 0, 0)
    complete.write_rows(table, [LINES], row)
    assert counted(complete, every) == (0, LINES, LINES)
