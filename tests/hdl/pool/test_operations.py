"""Every operation of the compiled unit against the reference, bit for bit."""

import numpy as np
import pytest

from nearmem.hdl.pool.interface import MAX_DIM, RowFormat
from nearmem.host_driver.blocks.pool.api import MAX_STATE_SIZE, Lookup
from tests.hdl.pool import jobs

# Around the ends of a beat, of a burst in each format, and of the accumulator's ways.
WIDTHS = [1, 15, 16, 17, 32, 33, 48, 49, 64, 112, 113, 144, 256, 257, 1000, 2048, 2049, MAX_DIM]


def name_of(kind):
    row_format, mode, weighted = kind
    return f"{row_format.name}-{mode}" + "-weighted" * weighted


def lengths_for(rng, dim):
    """Empty bags, single rows and long ones; more bags than ways, unless the rows are wide."""
    return rng.choice([0, 1, 1, 2, 3, 9], 40 if dim < 300 else 5)


@pytest.mark.parametrize("kind", jobs.LOOKUPS, ids=name_of)
def test_lookups_of_every_width(units, rng, kind):
    for dim in WIDTHS:
        jobs.check_lookup(units, rng, dim, lengths_for(rng, dim), kind)


@pytest.mark.parametrize("weighted", [False, True])
def test_updates_of_every_width(units, rng, weighted):
    for dim in WIDTHS:
        jobs.check_update(units, rng, dim, lengths_for(rng, dim), weighted)


@pytest.mark.parametrize("kind", jobs.LOOKUPS, ids=name_of)
def test_few_bags_wait_for_the_adder(units, rng, kind):
    """Between two additions to one sum lie from 1 to 18 others."""
    for count in range(1, 10):
        for dim in (2, 20):
            jobs.check_lookup(units, rng, dim, [5] * count, kind)


@pytest.mark.parametrize("lengths", [[], [0], [0, 0, 0], [16], [3000, 1, 0], [1] * 1500])
def test_bags_of_any_length(units, rng, lengths):
    jobs.check_lookup(units, rng, 16, lengths)
    jobs.check_update(units, rng, 16, lengths, rows=2000)


def test_rows_are_added_in_index_order(units):
    table = units.allocate(0, 3, 1)
    units.write_rows(table, range(3), np.float32([[1e8], [1], [-1e8]]))
    job = Lookup(table, np.array([0, 1, 2, 0, 2, 1]), np.array([0, 3, 6]))
    assert jobs.run(units, job).tolist() == [[0], [1]]


def test_every_fp16_value_is_widened_exactly(units):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(-1, 64)
    table = units.allocate(0, len(halves), 64, RowFormat.FP16)
    units.write_rows(table, range(table.rows), halves)
    job = Lookup(table, np.arange(table.rows), np.arange(table.rows + 1), mode="max")
    jobs.assert_same_bits(jobs.run(units, job), jobs.pooled(halves, job))


def test_a_table_may_fill_the_address_space(units, rng):
    for dim in (MAX_DIM, 16):
        rows = min(units.capacity_bytes // (4 * dim) // 2, 2**30)
        table, indices = units.allocate(0, rows, dim), np.array([rows - 1, rows // 3, 0])
        matrix = rng.random((3, dim), np.float32)
        units.write_rows(table, indices, matrix)
        jobs.assert_same_bits(jobs.run(units, Lookup(table, indices, np.arange(4))), matrix)


@pytest.mark.parametrize("state_size", [1, 16, 40, MAX_STATE_SIZE])
def test_look_ups_and_sgd_pass_over_the_state(units, rng, state_size):
    jobs.check_update(units, rng, 20, [3, 0, 4], rows=5, state_size=state_size)
    table = units.allocate(0, 5, 20, state_size=state_size)
    before = bursts_used(units)
    jobs.run(units, Lookup(*jobs.bags(rng, table, [7])))
    assert bursts_used(units) - before == 7 * 2


def bursts_used(units):
    counted = units.counters(0)
    return counted["read_bursts"] + counted.get("cache_hits", 0) + counted.get("gradient_reads", 0)


def test_counters(units, machine, rng):
    table, _ = jobs.load(units, rng, 10, 32)
    steps_a_row = 32 // machine.pool.lanes
    assert not any(units.counters(0).values())

    jobs.run(units, Lookup(*jobs.bags(rng, table, [100])))
    counted = units.counters(0)
    assert (bursts_used(units), counted["write_bursts"]) == (200, 0)
    assert counted["lane_cycles"] == 100 * steps_a_row
    assert counted["output_wait_cycles"] == 0
    assert counted["lane_cycles"] + counted["adder_wait_cycles"] < counted["busy_cycles"]
    assert counted["busy_cycles"] < units.now_ps * machine.pool.clock_mhz / 1e6
    units.advance(10**6)
    assert units.counters(0) == counted

    job = jobs.update(rng, table, [4, 0, 4])
    jobs.run(units, job)
    rows = len(set(job.indices))
    assert bursts_used(units) == 200 + 2 * (8 + rows)
    counted = units.counters(0)
    assert counted["write_bursts"] + counted.get("gradient_writes", 0) == 2 * (2 + rows)
