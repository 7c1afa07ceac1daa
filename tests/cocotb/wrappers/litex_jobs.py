"""The Python drivers, unchanged, on blocks in a LiteX SoC, behind LiteDRAM's controller."""

import json
import os
from collections import deque
from pathlib import Path

import cocotb
import numpy as np
from cocotb.task import bridge, resume
from cocotb.triggers import ClockCycles

from nearmem.hdl.pool.interface import Space
from nearmem.host_driver.blocks.bus import as_rows
from nearmem.host_driver.blocks.dpu.driver import DpuDriver
from nearmem.host_driver.blocks.pool.driver import PoolDriver
from nearmem.models.machine import load_machine
from nearmem.models.reference.dpu import sigmoid
from tests.cocotb.bus import CocotbBus
from tests.hdl.pool import jobs

test = cocotb.test(timeout_time=2, timeout_unit="ms")
MACHINE = load_machine("fpga")


class SocBus(CocotbBus):
    """Reaches the registers, DRAM and the streams' CSRs as the SoC's processor would."""

    def __init__(self, dut, block):
        super().__init__(dut, {}, 10_000, watchdog_cycles=5000)
        self._name, self._soc = f"nearmem_{block}", json.loads(Path(os.environ["SOC"]).read_text())
        self._origin, self._ram = (
            self._soc["memories"][n]["base"] for n in (self._name, "main_ram")
        )
        self._commands, self._results = deque(), bytearray()

    async def start(self):
        await super().start()
        await self.control.write_dword(self._csr("ev_enable"), 1)
        return self

    def _csr(self, name):
        return self._soc["csr_registers"][f"{self._name}_{name}"]["addr"]

    async def move_streams(self):
        read, write = self.control.read_dword, self.control.write_dword
        while True:
            while self._commands and await read(self._csr("command_ready")):
                await write(*self._commands.popleft())
            while await read(self._csr("result_valid")):
                self._results += (await read(self._csr("result"))).to_bytes(4, "little")
            await ClockCycles(self.dut.clk, 30)

    def read_words(self, unit, address, count):
        return super().read_words(unit, self._origin + address, count)

    def write_words(self, unit, address, words):
        super().write_words(unit, self._origin + address, words)

    @resume
    async def read_rows(self, unit, space, addresses, row_bytes):
        if space == Space.RESULTS:
            while len(self._results) < row_bytes:
                await ClockCycles(self.dut.clk, 10)
            rows = [self._results[:row_bytes]]
            del self._results[:row_bytes]
        else:
            starts = self._ram + np.ravel(addresses).astype(int)
            rows = [(await self.control.read(int(at), row_bytes)).data for at in starts]
        return np.frombuffer(b"".join(rows), np.uint8).reshape(len(rows), row_bytes).copy()

    @resume
    async def write_rows(self, unit, space, addresses, rows):
        for address, row in zip(*as_rows(addresses, rows), strict=True):
            if space == Space.COMMANDS:
                *words, last = row.view("<u4").tolist()
                self._commands += [(self._csr("command"), word) for word in words]
                self._commands.append((self._csr("command_end"), last))
            else:
                await self.control.write(self._ram + int(address), row.tobytes())


@test
async def dpu(dut):
    def job(bus):
        x, w = np.random.default_rng(0).integers(-(2**17), 2**17, (2, 5, 6), np.int32)
        dpus = DpuDriver(bus, MACHINE.dpu, bank_base=0x5_3000)
        dpus.load(Path(__file__).parents[1] / "dpu" / "kernel.c", tasklets=5)
        dpus.broadcast("x", x)
        dpus.broadcast("w", w[0])
        dpus.launch()
        expected = sigmoid(x.astype(np.int64) * w[0] >> 16)
        assert dpus.gather("y").reshape(x.shape).tolist() == expected.tolist()
        assert dpus.gather("total").item() == expected.sum()

    await bridge(job)(await SocBus(dut, "dpu").start())


@test
async def pool(dut):
    def job(bus):
        units, rng = PoolDriver(bus, MACHINE), np.random.default_rng(0)
        jobs.check_lookup(units, rng, 20, [3, 0, 1, 2], jobs.LOOKUPS[3], rows=4)
        jobs.check_update(units, rng, 32, [3, 1, 4], rows=4)

    bus = await SocBus(dut, "pool").start()
    cocotb.start_soon(bus.move_streams())
    await bridge(job)(bus)
