"""The DPU's Verilog against NumPy, with cocotbext-axi's manager and memory stalling at random."""

import os
from pathlib import Path

import cocotb
import numpy as np
import pytest
from cocotb.task import bridge
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.axi import AxiBus, AxiRam, AxiResp

from nearmem.hdl.dpu.interface import MRAM_BASE, REGISTERS, WRAM_BASE, Space, Special
from nearmem.host_driver.blocks.dpu.driver import DpuDriver
from nearmem.host_driver.blocks.dpu.faults import DpuFault
from nearmem.models.machine import load_machine
from nearmem.models.reference.dpu import sigmoid
from tests.cocotb.bus import CocotbBus, stall_channels
from tests.hdl.dpu.assembly import STOP, assembled, dma, jal

CONFIG = load_machine(os.environ.get("NEARMEM_TEST_MACHINE")).dpu
PERIOD_PS = 2857


async def started(dut):
    bank = AxiRam(AxiBus.from_prefix(dut, "m_axi"), dut.clk, dut.rst, size=CONFIG.mram_bytes)
    bus = CocotbBus(dut, {Space.MRAM: bank}, PERIOD_PS, watchdog_cycles=50_000)
    stall_channels(bank, 1)
    stall_channels(bus.control, 2)
    await bus.start()
    return bus


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def a_kernel_gives_numpys_answer(dut):
    def job(bus):
        rng = np.random.default_rng(0)
        x, w = rng.integers(-(2**17), 2**17, (2, 12, 6), np.int32)
        dpus = DpuDriver(bus, CONFIG)
        dpus.load(Path(__file__).with_name("kernel.c"), tasklets=12)
        dpus.broadcast("x", x)
        dpus.broadcast("w", w[0])
        counters = dpus.launch().counters
        expected = sigmoid(x.astype(np.int64) * w[0] >> 16)
        assert dpus.gather("y").reshape(x.shape).tolist() == expected.tolist()
        assert dpus.gather("total").item() == dpus.gather("seen")[0, 11] == expected.sum()
        assert counters["dma_bytes"] == 2 * x.nbytes

    await bridge(job)(await started(dut))


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def a_reset_amid_dma_leaves_a_dpu_that_copies_across_pages(dut):
    there = dma(Special.DMA_READ, WRAM_BASE + 8, MRAM_BASE + 4096 - 24, 1072)
    back = dma(Special.DMA_WRITE, WRAM_BASE + 8, MRAM_BASE + 16384 - 1040, 1072)

    def start(bus):
        dpus = DpuDriver(bus, CONFIG)
        dpus.load(assembled([*back, jal(0, -4)], CONFIG, tasklets=3))
        dpus.submit()

    def copy(bus):
        data = np.random.default_rng(1).integers(1, 256, 1072, np.uint8)
        dpus = DpuDriver(bus, CONFIG)
        dpus.load(assembled([*there, *back, STOP], CONFIG))
        dpus.broadcast("mram", data, 4096 - 24)
        assert dpus.launch().counters["instructions"] == 15
        guarded = dpus.gather("mram", count=1072 + 16, offset=16384 - 1040 - 8)[0]
        assert guarded.tolist() == [*[0] * 8, *data, *[0] * 8]
        dpus.load(assembled([0], CONFIG))
        with pytest.raises(DpuFault, match="illegal instruction"):
            dpus.launch()

    bus = await started(dut)
    await bridge(start)(bus)
    await RisingEdge(dut.m_axi_wvalid)
    await ClockCycles(dut.clk, 21)
    dut.rst.value = 1
    await ClockCycles(dut.clk, 1)
    dut.rst.value = 0
    await ClockCycles(dut.clk, 2)
    assert (dut.idle.value, dut.irq.value, dut.m_axi_wvalid.value) == (1, 0, 0)
    await bridge(copy)(bus)


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def wram_takes_single_bytes_and_iram_only_words(dut):
    control = (await started(dut)).control
    wram, iram = (REGISTERS.windows[name].address for name in ("wram", "iram"))
    await control.write(wram, b"abcdefgh")
    await control.write(wram + 3, b"XY")
    assert (await control.read(wram, 8)).data == b"abcXYfgh"
    assert (await control.write(iram, b"ab")).resp == AxiResp.SLVERR
    assert (await control.read(iram, 4)).resp == AxiResp.SLVERR
