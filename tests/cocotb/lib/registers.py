"""The register file, in the toy block, against cocotbext-axi's manager."""

import cocotb
import numpy as np
from cocotb.task import bridge
from cocotbext.axi import AxiBus, AxiRam, AxiResp

from tests.cocotb.bus import CocotbBus, stall_channels
from tests.toy import PERIOD_PS, REGISTERS, start_sum

AT = REGISTERS.addresses


async def started(dut):
    memory = AxiRam(AxiBus.from_prefix(dut, "m_axi"), dut.clk, dut.rst, size=4096)
    bus = CocotbBus(dut, {0: memory}, PERIOD_PS, watchdog_cycles=5000)
    stall_channels(memory, 1)
    stall_channels(bus.control, 2)
    await bus.start()
    return bus


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def a_driver_runs_over_the_bus(dut):
    def job(bus):
        registers = start_sum(bus, 0, np.arange(50, dtype=np.uint32))
        assert bus.wait(bus.now_ps + PERIOD_PS) == []
        assert bus.wait() == [0]
        assert (registers.read("total"), registers.counters()) == (1225, {"beats": 50})
        registers.write("irq_enable", done=0)
        assert bus.wait(bus.now_ps + 10 * PERIOD_PS) == []
        assert registers.acknowledge() == {"done"}
        assert registers.acknowledge() == set()

    await bridge(job)(await started(dut))


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def strobes_choose_bytes(dut):
    control = (await started(dut)).control
    for base in (AT["wide"], 0x1004):
        await control.write(base, b"abcde")
        await control.write(base + 1, b"XY")
        assert (await control.read(base, 5)).data == b"aXYde"


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def reads_and_writes_interleave(dut):
    control = (await started(dut)).control
    writing = cocotb.start_soon(control.write(0x1000, bytes(range(60))))
    for _ in range(10):
        assert (await control.read(AT["id"], 4)).data == b"toy\0"
    assert (await writing).resp == AxiResp.OKAY
    assert (await control.read(0x1000, 60)).data == bytes(range(60))


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def bad_accesses_are_answered(dut):
    control = (await started(dut)).control
    assert (await control.read(REGISTERS.end, 4)).resp == AxiResp.DECERR
    assert (await control.write(0x1040, b"1234")).resp == AxiResp.DECERR
    assert (await control.write(AT["beats"], b"1234")).resp == AxiResp.SLVERR
    assert (await control.read(0x103C, 4)).resp == AxiResp.SLVERR
