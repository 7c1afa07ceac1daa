"""The gradient buffer, and the limit on rows that an update has read but not yet written."""

from contextlib import closing

import numpy as np
import pytest

from nearmem.host_driver.blocks.pool.api import Update
from nearmem.host_driver.blocks.pool.driver import PoolDriver
from nearmem.host_driver.blocks.pool.schedules import Banks
from nearmem.models.machine import load_machine
from nearmem.sims.blocks.pool.native import dram_commands, open_bus
from nearmem.sims.system.memory.controllers import Command
from tests.hdl.pool import jobs

CAPACITY = jobs.COMPLETE.pool.gradient_bursts


@pytest.mark.parametrize(
    ("bursts", "bags"), [(1, 1), (1, CAPACITY), (1, CAPACITY + 1), (3, 5), (3, 6), (20, 2)]
)
def test_only_what_does_not_fit_goes_to_memory_and_each_row_changes_once(
    complete, rng, bursts, bags
):
    """The gradients' area starts at no multiple of the buffer's size, and a gradient may
    lie partly in the buffer."""
    table, matrix = jobs.load(complete, rng, 7, 16 * bursts)
    job = jobs.update(rng, table, [3] * bags)
    held, rows = min(bursts * bags, CAPACITY), len(job.rows) * bursts
    spilt = bursts * bags - held
    rise = jobs.counted(complete, job)
    assert (rise["gradient_writes"], rise["gradient_reads"]) == (held, 3 * held)
    assert (rise["dram_writes"], rise["dram_reads"]) == (rows + spilt, rows + 3 * spilt)
    jobs.assert_same_bits(complete.read_rows(table, range(7)), jobs.updated(matrix, job))


def test_a_table_may_lie_right_after_the_gradients(complete, rng):
    jobs.check_update(complete, rng, 16, [2, 2], rows=3)
    table, matrix = jobs.load(complete, rng, 3, 16)
    jobs.run(complete, job := jobs.hot_update(rng, table, [0, 1, 2]))
    jobs.assert_same_bits(complete.read_rows(table, range(3)), jobs.updated(matrix, job))


@pytest.mark.parametrize(("optimizer", "bursts"), [("sgd", 1), ("rowwise-adagrad", 2)])
@pytest.mark.parametrize("banks", [1, 4])
def test_the_window_fills_and_is_never_exceeded(rng, banks, optimizer, bursts):
    """The first job spills gradients and defers rows, and the second writes those back. None of
    that may disturb the count."""
    machine = load_machine(jobs.COMPLETE, {"dram.bank_groups": 1, "dram.banks_per_group": banks})
    with closing(open_bus(machine, 1, log_commands=True)) as bus:
        units = PoolDriver(bus, machine)
        table = units.allocate(0, 100, 16, state_size=bursts - 1)
        for deferred_rows in 9, 0:
            jobs.run(units, jobs.update(rng, table, [2] * 20, False, optimizer, deferred_rows))
        start = len(dram_commands(bus, 0))
        step = {"gradients": np.ones((1, 16), np.float32), "learning_rate": 1}
        units.write_rows(table, [0], units.read_rows(table, [0]))  # so that no read is a hit
        job = Update(table, np.arange(60), np.array([0, 60]), **step, optimizer=optimizer)
        # A row takes under 120 cycles from its read to its write, and the next then starts.
        assert jobs.counted(units, job)["busy_cycles"] < 60 * 120
        commands = dram_commands(bus, 0)["command"][start:]
    still_open = np.cumsum(commands == Command.READ) - np.cumsum(commands == Command.WRITE)
    assert (still_open.max(), still_open[-1]) == (banks * bursts, 0)


def test_a_row_may_be_wider_than_the_window(units, rng, monkeypatch):
    """AdaGrad writes nothing of a row until it has read all of it."""
    monkeypatch.setattr(Banks, "window", lambda *_: 1)
    for optimizer in units.optimizers:
        jobs.check_update(units, rng, 40, [3, 4], optimizer=optimizer, state_size=1)
