"""Rows that an update leaves in the cache: they stay there, and reach memory when they must."""

import functools

import numpy as np
import pytest

from nearmem.hdl.pool.cache import Cache
from nearmem.hdl.pool.interface import BYPASS, Fault, Operation
from nearmem.hdl.pool.streams import Shapes
from nearmem.host_driver.blocks.pool.api import Lookup, Update
from nearmem.models.machine.pool import PoolConfig
from tests.hdl.pool import jobs, packets
from tests.hdl.pool.test_writer import simulate

LINES = jobs.COMPLETE.pool.cache_lines
TRAFFIC = "dram_reads", "dram_writes", "cache_stores", "cache_write_backs"


def traffic(units, job):
    rise = jobs.counted(units, job)
    return tuple(rise[name] for name in TRAFFIC)


def each_row(table, rows):
    return Lookup(table, np.array(rows), np.arange(len(rows) + 1))


@pytest.mark.parametrize(("optimizer", "bursts"), [("sgd", 2), ("rowwise-adagrad", 3)])
def test_a_deferred_row_is_read_once_and_written_once(complete, rng, optimizer, bursts):
    table, loaded = jobs.load(complete, rng, 10, 20, state_size=1)
    matrix, size = loaded, 4 * bursts
    for reads in size, 0, 0:
        job = jobs.hot_update(rng, table, [0, 3, 4, 9], optimizer)
        assert traffic(complete, job) == (reads, 0, size, 0)
        matrix, lookup = jobs.updated(matrix, job), each_row(table, job.rows)
        assert traffic(complete, lookup) == (0, 0, 0, 0)
        jobs.assert_same_bits(jobs.run(complete, lookup), jobs.pooled(matrix, lookup))
    jobs.assert_same_bits(jobs.in_memory(complete.bus, table), loaded)

    assert traffic(complete, Update.write_back(table)) == (0, size, 0, size)
    jobs.assert_same_bits(jobs.in_memory(complete.bus, table), matrix)
    # The rows are still in the cache, and a second write-back does not even look for them.
    assert traffic(complete, lookup) == (0, 0, 0, 0)
    assert jobs.counted(complete, Update.write_back(table))["busy_cycles"] < LINES


def test_no_other_row_takes_a_pinned_line(complete, rng):
    table, matrix = jobs.load(complete, rng, 3 * LINES, 16)
    for row, expected in (3, (1, 0, 1, 0)), (3 + LINES, (1, 1, 0, 0)):
        job = jobs.hot_update(rng, table, [row])
        assert traffic(complete, job) == expected
        matrix = jobs.updated(matrix, job)
    lookup = each_row(table, [3 + 2 * LINES, 3, 3 + LINES, 3 + 2 * LINES])
    assert traffic(complete, lookup) == (3, 0, 0, 0)
    jobs.assert_same_bits(jobs.run(complete, lookup), jobs.pooled(matrix, lookup))
    jobs.assert_same_bits(complete.read_rows(table, range(table.rows)), matrix)
    assert traffic(complete, lookup) == (4, 0, 0, 0)  # the line is anyone's again


def test_only_hot_rows_are_pinned_but_a_pinned_row_stays_so(complete, rng):
    table, matrix = jobs.load(complete, rng, 8, 16)
    step = {"gradients": matrix[:1], "learning_rate": 1, "deferred_rows": 1}
    for indices, writes in ([1, 1, 1, 2, 2, 3], 2), ([1, 2, 2, 3], 1):
        job = Update(table, np.array(indices), np.array([0, len(indices)]), **step)
        assert jobs.counted(complete, job)["dram_writes"] == writes
        matrix = jobs.updated(matrix, job)
    jobs.assert_same_bits(complete.read_rows(table, range(8)), matrix)


@pytest.mark.parametrize("dim", [1, 100, 16 * LINES + 1, 4096])
def test_rows_of_any_width_may_be_deferred(units, rng, dim):
    for optimizer in units.optimizers:
        options = {"optimizer": optimizer, "state_size": 1, "deferred_rows": 3}
        jobs.check_update(units, rng, dim, [4, 0, 5], rows=4, **options)


def test_every_line_is_written_back_and_emptied(units, machine, rng):
    table, matrix = jobs.load(units, rng, machine.pool.cache_lines + 5, 16)
    job = jobs.hot_update(rng, table, np.arange(table.rows))
    assert jobs.counted(units, job)["dram_writes"] == 5 + 2 * (not machine.pool.gradient_kib)
    jobs.assert_same_bits(units.read_rows(table, range(table.rows)), jobs.updated(matrix, job))
    units.write_rows(table, range(table.rows), matrix)
    lookup = each_row(table, range(table.rows))
    jobs.assert_same_bits(jobs.run(units, lookup), jobs.pooled(matrix, lookup))


@pytest.mark.parametrize("last_defers", [False, True])
def test_the_host_reads_and_writes_behind_queued_jobs(complete, rng, last_defers):
    """The rows' own job has ended, and those that wait use another table."""
    (table, matrix), (other, expected) = (jobs.load(complete, rng, 6, 20) for _ in range(2))
    for writes in False, True:
        jobs.run(complete, job := jobs.hot_update(rng, table, [1, 4]))
        matrix, update = jobs.updated(matrix, job), jobs.update(rng, other, [9] * 3)
        update = jobs.hot_update(rng, other, [0, 2]) if last_defers else update
        lookup, expected = each_row(other, range(6)), jobs.updated(expected, update)
        tickets = [complete.submit(each) for each in (lookup, update, lookup)]
        if writes:
            matrix[4] = 7
            complete.write_rows(table, [4], matrix[4:5])
        jobs.assert_same_bits(complete.read_rows(table, range(6)), matrix)
        done = complete.drain()
        assert [each.ticket for each in done] == tickets
        jobs.assert_same_bits(done[-1].values, jobs.pooled(expected, lookup))
    lookup = each_row(table, range(6))
    jobs.assert_same_bits(jobs.run(complete, lookup), jobs.pooled(matrix, lookup))
    jobs.assert_same_bits(jobs.in_memory(complete.bus, table), matrix)


def deferring(*rows):
    """Subtracts 1 from each row in turn."""
    words = [word for row in rows for word in packets.bag(0, row)]
    return packets.update(words, deferring=1, hinted=1)


@pytest.mark.parametrize(
    ("packet", "fault", "updated_rows", "writes_back"),
    [
        (packets.lookup(packets.bag(1)), Fault.NONE, [], True),
        (packets.lookup(packets.bag(1), deferring=1), Fault.NONE, [], False),
        (packets.lookup(packets.bag(1), deferring=1, flush=1), Fault.NONE, [], True),
        (packets.lookup(packets.bag(8), deferring=1), Fault.BAD_INDEX, [], False),
        (bytes(64), Fault.BAD_COMMAND, [], True),
        # After the bad row come one that is pinned, one that is cached and one that is neither.
        (deferring(1, 3, 8, 2, 7, 5, 6 | BYPASS), Fault.BAD_INDEX, [1, 3], False),
        (deferring(1, 3) + bytes(64), Fault.BAD_LENGTH, [1, 3], False),
    ],
    ids=["old", "deferring", "flush", "bad look-up", "zeros", "bad update", "long update"],
)
def test_no_command_loses_a_deferred_row(complete, packet, fault, updated_rows, writes_back):
    table = complete.allocate(0, packets.ROWS, packets.DIM)
    exchange = functools.partial(packets.exchange, complete.bus)
    loaded = np.arange(table.rows * table.dim, dtype=np.float32).reshape(table.rows, -1)
    complete.write_rows(table, range(table.rows), loaded)
    exchange(packets.lookup(packets.bag(7)))
    exchange(deferring(1, 2))
    assert packets.status_of(exchange(packet))["fault"] == fault
    matrix = loaded.copy()
    matrix[[1, 2]] -= 1
    jobs.assert_same_bits(jobs.in_memory(complete.bus, table), matrix if writes_back else loaded)

    matrix[updated_rows] -= 1
    singles = [word for row in range(table.rows) for word in packets.bag(row)]
    assert exchange(packets.lookup(singles, deferring=1))[:-64] == matrix.tobytes()
    if fault:  # the command after a fault writes back, even if it is deferring
        jobs.assert_same_bits(jobs.in_memory(complete.bus, table), matrix)


def test_a_burst_that_is_spoilt_halfway_writes_back_only_its_sound_beats():
    cache, spoilt, found = Cache(Shapes(PoolConfig(lanes=4, cache_kib=1))), [0, 1, 1, 1], []

    async def pulse(context, pin, cycles=1):
        context.set(pin, 1)
        await context.tick().repeat(cycles)
        context.set(pin, 0)

    async def bench(context):
        reads, header = cache.reads, cache.header
        context.set(header.operation, Operation.UPDATE)
        ready = cache.misses.ready, cache.beats.ready, cache.passed.ready
        for pin in *ready, header.deferring, reads.rewrite, reads.fill:
            context.set(pin, 1)
        await pulse(context, cache.start)
        await context.tick().until(cache.idle)
        await pulse(context, reads.valid)
        await pulse(context, cache.fetched.valid, 12)
        for beat, is_spoilt in enumerate(spoilt):
            context.set(cache.writes.beat, beat)
            context.set(cache.writes.spoilt, is_spoilt)
            await pulse(context, cache.writes.valid)
        context.set(header.deferring, 0)
        await pulse(context, cache.start)
        for _ in range(20):
            found.extend([context.get(cache.passed.spoilt)] * context.get(cache.passed.valid))
            await context.tick()

    simulate(cache, bench)
    assert found == spoilt
