"""What the compiled unit, and its driver, do with bad commands. Bus errors are cocotb's."""

import dataclasses
import functools

import numpy as np
import pytest

from nearmem.hdl.pool.interface import REGISTERS, Fault, Phase, RowFormat, Space
from nearmem.host_driver.blocks.pool.api import Lookup, Update
from nearmem.host_driver.blocks.pool.driver import PoolDriver
from nearmem.host_driver.blocks.registers import Registers
from nearmem.models.errors import DeviceError, InputError
from nearmem.models.machine import load_machine
from tests.hdl.pool import jobs, packets


@pytest.mark.parametrize("name", packets.cases(address_bits=40))
def test_a_fault_is_reported_and_harms_nothing(units, machine, name):
    table = units.allocate(0, packets.ROWS, packets.DIM)
    case = packets.cases(machine.pool.address_bits)[name]
    packets.check(case, units, table, functools.partial(packets.exchange, units.bus))


def test_a_fault_has_an_interrupt_of_its_own(units, machine):
    bus, registers = units.bus, Registers(units.bus, 0, REGISTERS)
    registers.write("irq_enable", fault=1)
    for operation, raised in ((1, {"done"}), (0, {"done", "fault"})):
        packet = packets.lookup(packets.bag(0), operation=operation)
        bus.write_memory(0, Space.COMMANDS, 0, np.frombuffer(packet, np.uint8))
        assert bus.wait(bus.now_ps + 10**7) == [0] * ("fault" in raised)
        bus.advance(10**7)
        assert registers.acknowledge() == raised
    assert registers.read("completed") == 2
    assert registers.fields("state") == {"phase": Phase.HEADER, "fault": Fault.NONE}
    assert registers.fields("build") == machine.pool.model_dump(
        include={"lanes", "address_bits", "rowwise_adagrad", "cache_kib"}
    )
    assert registers.read("gradient_kib") == machine.pool.gradient_kib


def test_the_driver_names_a_fault_and_goes_on(units, rng):
    table, matrix = jobs.load(units, rng, 10, 16)
    bad, good = (Lookup(*jobs.bags(rng, table, [3])) for _ in range(2))
    bad.indices[2] = 10  # after the job's own check
    units.submit(bad)
    units.submit(good)
    with pytest.raises(DeviceError, match=r"^pooling unit 0 failed job 0: BAD_INDEX at entry 2$"):
        units.wait()
    jobs.assert_same_bits(units.wait()[0].values, jobs.pooled(matrix, good))
    assert not units.outstanding


@pytest.mark.parametrize("machine", [jobs.DEFAULT])
def test_the_driver_refuses_what_a_unit_cannot_do(units):
    table, bytes_table = units.allocate(0, 4, 2), units.allocate(0, 4, 2, RowFormat.INT8)
    one = np.array([1]), np.array([0, 1])
    step = {"gradients": np.zeros((1, 2), np.float32), "learning_rate": 1}
    for message, attempt in {
        "no pooling unit 1": lambda: units.allocate(1, 1, 1),
        "rows of 4097 values": lambda: units.allocate(0, 1, 4097),
        "the most is 1,073,741,824": lambda: units.allocate(0, 2**30 + 1, 1),
        "pool.address_bits gives it": lambda: units.allocate(0, 2**30, 4096),
        "index 4 is out of range": lambda: Lookup(table, np.array([4]), one[1]),
        "index -1 is out of range": lambda: units.read_rows(table, [-1]),
        "offsets must rise": lambda: Lookup(table, one[0], np.array([0, 2, 1])),
        "weights of shape": lambda: Lookup(table, *one, np.ones(2, np.float32)),
        "'sum' or 'max'": lambda: Lookup(table, *one, mode="mean"),
        "takes no weights": lambda: Lookup(table, *one, np.ones(1, np.float32), mode="max"),
        "not int8": lambda: Lookup(bytes_table, *one, mode="max"),
        "only FP32 tables": lambda: Update(bytes_table, *one, **step),
        "gradients of shape": lambda: Update(table, one[0], np.array([0, 0, 1]), **step),
        "state_size is -1": lambda: units.allocate(0, 1, 1, state_size=-1),
        "only FP32 rows can have": lambda: units.allocate(0, 1, 1, RowFormat.FP16, 1),
        "needs a table with state_size=1": lambda: Update(
            table, *one, **step, optimizer="rowwise-adagrad"
        ),
        "have only sgd and rowwise-adagrad": lambda: units.submit(
            Update(table, *one, **step, optimizer="adam")
        ),
        "deferred_rows is -1": lambda: Update(table, *one, **step, deferred_rows=-1),
        "bypass of shape": lambda: Lookup(table, *one, bypass=np.ones(2, bool)),
        "rows of float64": lambda: units.write_rows(table, [0], np.zeros((1, 2))),
        "not allocated": lambda: units.submit(Lookup(dataclasses.replace(table, rows=9), *one)),
    }.items():
        with pytest.raises(InputError, match=message):
            attempt()
    with pytest.raises(DeviceError, match="built with 40 address bits"):
        PoolDriver(units.bus, load_machine("recnmp", {"pool.address_bits": 41}))
