"""Bad commands, failing memory and killed drivers, as the card's Python driver meets them."""

import os
from contextlib import suppress

import numpy as np
import pytest

from nearmem.hdl.pool.interface import STATUS, Fault
from nearmem.host_driver.blocks.card.driver import CardDriver
from nearmem.host_driver.blocks.pool.api import Lookup
from nearmem.models.errors import DeviceError, InputError
from nearmem.models.machine import load_machine
from tests.cocotb.card.rig import (
    IS_SHORT,
    MACHINE,
    RINGS,
    address,
    fill_with_noise,
    on_card,
    outside_rings,
)
from tests.cocotb.card.training import train
from tests.hdl.pool import jobs, packets

KILLS = [int(each) for each in os.environ.get("KILLS", "9 22").split()]


@on_card(memory_ps=2531)
def bad_commands_get_their_errors_and_write_nothing_else(host):
    """They follow each other in the ring, so the short results must be told apart."""
    fill_with_noise(host.device)
    units, rows = host.driver(), np.ones((packets.ROWS, packets.DIM), np.float32)
    units.write_rows(units.allocate(1, *rows.shape), range(len(rows)), rows)
    expected = outside_rings(host.device)
    into_rings = packets.update(packets.bag(0, 0), table_address=RINGS.commands)
    cases = [*packets.cases(MACHINE.card.address_bits, 2 * RINGS.size).values()]
    cases.append(packets.Case(into_rings, Fault.BAD_COMMAND))

    answers = units.exchange([(1, np.frombuffer(case.packet, np.uint8)) for case in cases])
    for case, answer in zip(cases, answers, strict=True):
        status = STATUS.decode(int.from_bytes(answer[-64:].tobytes(), "little"))
        assert status == {"fault": case.fault, "tag": packets.TAG, "entry": case.entry}
        rows[list(case.updated_rows)] -= 1
    expected[1, : packets.TABLE_BURSTS] = rows.view(np.uint8).reshape(-1, 64)
    np.testing.assert_array_equal(outside_rings(host.device), expected)
    assert max(map(len, answers)) > 64 * RINGS.size


@on_card()
def the_driver_names_what_is_wrong(host):
    with pytest.raises(DeviceError, match=r"built with card\.units = 2, not 3"):
        CardDriver(host, load_machine(MACHINE, {"card.units": 3}))
    units = host.driver()
    with pytest.raises(InputError, match=f"{64 * RINGS.commands:,} B"):
        units.allocate(0, RINGS.commands + 1, 16)
    table = units.allocate(1, 3, 16)
    units.write_rows(table, [2, 1, 2], np.repeat(np.float32([[5], [6], [7]]), 16, axis=1))
    assert units.read_rows(table, [2, 0, 1, 2])[:, 0].tolist() == [7, 0, 6, 7]

    host.axi.unwritable.add(address(1, RINGS.results + 1))
    job = Lookup(table, np.array([1]), np.array([0, 1]))
    units.submit(job)
    for call in units.wait, units.wait, lambda: units.submit(job):
        with pytest.raises(DeviceError, match="unit 1 have stopped with WRITE_ERROR"):
            call()


class _Killed(Exception):
    pass


@on_card(memory_ps=3301)
def a_driver_follows_one_that_was_killed(host):
    """Each victim dies at one of its writes to a register, with commands and results that are
    longer than the rings under way. Every row is then wholly updated, or unchanged."""
    rng, write, changed = np.random.default_rng(0), host.write_words, []
    units = host.driver()
    for writes in KILLS:
        loaded = [jobs.load(units, rng, 8, 40, unit=unit, state_size=1) for unit in (0, 1)]
        (first, before), (second, unchanged) = loaded
        update = jobs.update(rng, first, [2] * 12, optimizer="rowwise-adagrad", deferred_rows=4)
        left = iter(range(writes))

        def dying(*access, left=left):
            if next(left, None) is None:
                raise _Killed
            write(*access)

        host.write_words = dying
        with suppress(_Killed):
            units.submit(update)
            units.submit(Lookup(*jobs.bags(rng, second, [1] * 30)))
            units.drain()
        assert units.outstanding or writes == KILLS[-1]
        host.write_words = write

        units = host.driver()
        found = units.read_rows(first, range(8)).view(np.uint32)
        is_old, is_new = (
            (found == rows.view(np.uint32)).all(axis=1)
            for rows in (before, jobs.updated(before, update))
        )
        assert (is_old | is_new).all()
        changed.append(not is_old.all())
        jobs.assert_same_bits(units.read_rows(second, range(8)), unchanged)
    assert not changed[0] and changed[-1]
    if not IS_SHORT:
        train(units, seed=3)
