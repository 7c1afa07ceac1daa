import ctypes
import functools
import operator
import random

import cocotb
import numpy as np
from cocotb.task import bridge, resume
from cocotb.triggers import FallingEdge, RisingEdge

from nearmem.hdl.pool.interface import REGISTERS, Fault
from nearmem.host_driver.blocks.registers import Registers
from tests.cocotb.bus import CocotbBus
from tests.cocotb.drivers.library import Program
from tests.cocotb.serial_memory import SerialMemory
from tests.hdl.pool import packets

GAVE_UP, REFUSED = -2, -3
SEND = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_uint32, ctypes.c_bool)
RECEIVE = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.POINTER(ctypes.c_uint32))


class Words:
    """The two streams, a word at a time. It moves no more than `budget` words."""

    def __init__(self, dut):
        self._dut, self._lanes = dut, len(dut.command_tdata) // 32
        self._gathered, self._received, self._random = [], [], random.Random(0)
        self.budget = float("inf")
        dut.command_tvalid.value = dut.result_tready.value = 0

    def _may_move(self):
        may = self.budget > 0 and self._random.random() < 0.95
        self.budget -= may
        return may

    @resume
    async def send(self, _, word, is_last):
        dut = self._dut
        if not self._may_move():
            return False
        self._gathered.append(word)
        if is_last or len(self._gathered) == self._lanes:
            await FallingEdge(dut.clk)
            dut.command_tdata.value = sum(each << 32 * n for n, each in enumerate(self._gathered))
            dut.command_tlast.value, dut.command_tvalid.value, self._gathered = is_last, 1, []
            await RisingEdge(dut.clk)
            while not dut.command_tready.value:
                await RisingEdge(dut.clk)
            dut.command_tvalid.value = 0
        return True

    @resume
    async def receive(self, _, word):
        dut = self._dut
        if not self._received:
            await FallingEdge(dut.clk)
            dut.result_tready.value = 1
            await RisingEdge(dut.clk)
            dut.result_tready.value = 0
            if dut.result_tvalid.value:
                beat = int(dut.result_tdata.value)
                self._received = [beat >> 32 * n & 0xFFFFFFFF for n in range(self._lanes)]
        if not self._received or not self._may_move():
            return False
        word[0] = self._received.pop(0)
        return True


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def the_driver_sums_a_bag_wherever_the_last_one_stopped(dut):
    memory, words, bus = SerialMemory(dut, "reads"), Words(dut), CocotbBus(dut, {}, 10_000)
    await bus.start()
    program, rng = Program(bus), np.random.default_rng(0)
    streams = program.callback(SEND, words.send), program.callback(RECEIVE, words.receive)
    rows, dim, address = 9, 20, 0x1040
    table = rng.standard_normal((rows, 32), np.float32)
    memory.bytes.write(address, table.tobytes())

    async def summed(indices, address=address, **options):
        result, bag = np.full(dim + 1, 7, np.float32), np.array(indices, np.uint32)
        arguments = *streams, address, rows, dim, bag, len(bag), result
        return await program.call("sum", *arguments, **options), result.tolist()

    # In the header, in the entries, before the result, in its row, and in its status.
    for budget in (6, 21, 48, 59, 83):
        assert await program.call("open_unit", *streams) == 0
        indices = rng.integers(rows, size=17)
        expected = functools.reduce(operator.add, table[indices, :dim])
        assert await summed(indices) == (0, [*expected.tolist(), 7])
        words.budget = budget
        assert (await summed(indices[::-1], patience=45))[0] == GAVE_UP
        words.budget = float("inf")
    assert await program.call("open_unit", *streams) == 0
    assert (await summed([rows]))[0] == Fault.BAD_INDEX
    assert (await summed([]))[0] == (await summed([0], address=8))[0] == REFUSED
    assert await summed([3]) == (0, [*table[3, :dim].tolist(), 7])


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def the_driver_takes_over_deferred_rows(dut):
    """They reach memory when it opens the unit, and so never overwrite its own rows."""
    memory, words, bus = SerialMemory(dut, "writes"), Words(dut), CocotbBus(dut, {}, 10_000)
    await bus.start()
    program = Program(bus)
    streams = program.callback(SEND, words.send), program.callback(RECEIVE, words.receive)
    row = np.full(packets.DIM, 5, np.float32)
    memory.bytes.write(0, row.tobytes())
    packet = np.frombuffer(packets.update(packets.bag(0, 0), deferring=1), "<u4").tolist()

    def update():
        for place, word in enumerate(packet, 1):
            while not words.send(None, word, place == len(packet)):
                pass
        bus.advance(300 * bus.period_ps)
        return Registers(bus, 0, REGISTERS).fields("build")["cache_kib"]

    has_cache = await bridge(update)()
    assert memory.bytes.read(0, row.nbytes) == (row if has_cache else row - 1).tobytes()
    assert await program.call("open_unit", *streams) == 0
    assert memory.bytes.read(0, row.nbytes) == (row - 1).tobytes()
    memory.bytes.write(0, (2 * row).tobytes())
    result, bag = np.zeros_like(row), np.zeros(1, np.uint32)
    assert await program.call("sum", *streams, 0, 1, len(row), bag, 1, result) == 0
    assert result.tobytes() == memory.bytes.read(0, row.nbytes) == (2 * row).tobytes()
