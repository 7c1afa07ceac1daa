"""A driver is killed at some moment, and another takes the compiled units over."""

from contextlib import closing

import numpy as np
import pytest

from nearmem.hdl.pool.interface import Space
from nearmem.host_driver.blocks.pool import packets
from nearmem.host_driver.blocks.pool.api import Lookup
from nearmem.host_driver.blocks.pool.driver import PoolDriver
from nearmem.sims.blocks.pool.native import open_bus
from tests.hdl.pool import jobs


class Killed(Exception):
    pass


def busy_driver(bus, rng):
    units = PoolDriver(bus, jobs.COMPLETE)
    for unit in range(units.units):
        table, _ = jobs.load(units, rng, 40, 20, unit=unit, state_size=1)
        for optimizer in units.optimizers:
            units.submit(Lookup(*jobs.bags(rng, table, [1] * 100)))
            units.submit(jobs.update(rng, table, [3] * 30, optimizer=optimizer, deferred_rows=9))
    return units


def test_a_new_driver_sees_nothing_of_the_old_jobs(rng):
    """The new tables lie where the old ones did, so a late write would spoil them."""
    with closing(open_bus(jobs.COMPLETE, 2)) as bus:
        for life_ns in np.geomspace(300, 300_000, 25).astype(int).tolist():
            busy_driver(bus, rng).advance(life_ns * 1000)
            units = PoolDriver(bus, jobs.COMPLETE)
            jobs.check_update(units, rng, 20, [3, 0, 9])
            jobs.check_lookup(units, rng, 20, [3, 0, 9])


@pytest.mark.parametrize("life_ns", [0, 500, 5000])
def test_a_new_driver_finds_deferred_rows_in_memory_and_may_replace_them(complete, rng, life_ns):
    """The old driver's second update has been queued, so it runs to its end."""
    table, matrix = jobs.load(complete, rng, 12, 20)
    first, second = (jobs.hot_update(rng, table, rows) for rows in ([0, 5, 11], [5, 6]))
    jobs.run(complete, first)
    complete.submit(second)
    complete.advance(life_ns * 1000)
    units = PoolDriver(complete.bus, jobs.COMPLETE)
    expected = jobs.updated(jobs.updated(matrix, first), second)
    jobs.assert_same_bits(jobs.in_memory(units.bus, table), expected)
    jobs.check_update(units, rng, 20, [1], rows=12)


@pytest.mark.parametrize("waits", range(4))
def test_a_driver_may_be_killed_while_it_takes_over(rng, monkeypatch, waits):
    with closing(open_bus(jobs.COMPLETE, 1)) as bus:
        busy_driver(bus, rng).advance(10**6)
        steps = [bus.wait] * waits

        def wait():
            if not steps:
                raise Killed
            return steps.pop()()

        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(bus, "wait", wait)
            PoolDriver(bus, jobs.COMPLETE)
        jobs.check_update(PoolDriver(bus, jobs.COMPLETE), rng, 20, [3, 0, 9])


def test_an_old_echo_is_not_taken_for_the_new_one(rng):
    with closing(open_bus(jobs.COMPLETE, 1)) as bus:
        bus.write_memory(0, Space.COMMANDS, 0, packets.echo_packet(1))
        bus.advance(10**7)
        jobs.check_lookup(PoolDriver(bus, jobs.COMPLETE), rng, 20, [3])
