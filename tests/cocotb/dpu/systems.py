"""The DPU in systems that give it less than our own models do."""

from pathlib import Path

import cocotb
import numpy as np
from cocotb.task import bridge

from nearmem.hdl.dpu.interface import MRAM_BASE, REGISTERS, WRAM_BASE, Space, Special
from nearmem.host_driver.blocks.dpu.driver import DpuDriver
from nearmem.host_driver.blocks.registers import Registers
from nearmem.models.reference.dpu import sigmoid
from tests.cocotb.bus import CocotbBus
from tests.cocotb.dpu.programs import CONFIG, PERIOD_PS
from tests.cocotb.serial_memory import PREFERENCES, SerialMemory
from tests.hdl.dpu.assembly import STOP, assembled, dma, jal

test = cocotb.test(timeout_time=1, timeout_unit="ms")
BASES = 0xF000_1000, 0x0FFF_F000


async def started(dut, prefers):
    memory = SerialMemory(dut, prefers).bytes
    bus = CocotbBus(dut, {Space.MRAM: memory}, PERIOD_PS, watchdog_cycles=50_000)
    await bus.start()
    return bus


@test
@cocotb.parametrize(prefers=PREFERENCES)
async def a_kernel_runs_from_a_base_in_a_memory_that_serves_one_transaction(dut, prefers):
    def job(bus):
        x, w = np.random.default_rng(0).integers(-(2**17), 2**17, (2, 3, 6), np.int32)
        dpus = DpuDriver(bus, CONFIG, bank_base=BASES[PREFERENCES.index(prefers)])
        dpus.load(Path(__file__).with_name("kernel.c"), tasklets=3)
        dpus.broadcast("x", x)
        dpus.broadcast("w", w[0])
        dpus.launch()
        expected = sigmoid(x.astype(np.int64) * w[0] >> 16)
        assert dpus.gather("y").reshape(x.shape).tolist() == expected.tolist()
        assert dpus.gather("total").item() == expected.sum()

    await bridge(job)(await started(dut, prefers))


@test
async def a_killed_drivers_program_never_reaches_the_next_drivers_bank(dut):
    writes = dma(Special.DMA_WRITE, WRAM_BASE, MRAM_BASE + 4096, 32)

    def job(bus):
        def written(base):
            return bus.read_memory(0, Space.MRAM, base + 4096, 32).tolist()

        for cycles in range(90, 210, 29):
            killed = DpuDriver(bus, CONFIG, bank_base=BASES[0])
            killed.load(assembled([*writes, jal(0, -4)], CONFIG, tasklets=2, data=b"\1" * 32))
            killed.submit()
            # A careless successor sets its base before it halts the DPU.
            Registers(bus, 0, REGISTERS).write("bank_base", BASES[1])
            bus.advance(cycles * PERIOD_PS)
            successor = DpuDriver(bus, CONFIG, bank_base=BASES[1])
            assert (dut.irq.value, written(BASES[1])) == (0, [0] * 32)
        successor.load(assembled([*writes, STOP], CONFIG, data=b"\2" * 32))
        assert successor.launch().counters["dma_transfers"] == 1
        assert [written(base) for base in BASES] == [[1] * 32, [2] * 32]

    await bridge(job)(await started(dut, "reads"))
