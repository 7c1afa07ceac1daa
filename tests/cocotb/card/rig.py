"""The exported card between cocotbext-pcie's root complex and a memory on a clock of its own.

The host has only the BAR, MSIs and its own memory. `NEARMEM_TEST_MACHINE` is the machine, as JSON.
`LENGTH=short` leaves out all but the first training.
"""

import os

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.task import bridge
from cocotbext.axi.sparse_memory import SparseMemory

from nearmem.hdl.card.interface import Rings, registers
from nearmem.hdl.dma.interface import DEVICE_ADDRESS_BITS
from nearmem.host_driver.blocks.card.driver import CardDriver
from nearmem.models.machine import Machine
from tests.cocotb.card.memory import Ports
from tests.cocotb.serial_memory import SerialMemory
from tests.cocotb.wrappers.core_host import CoreHost

MACHINE = Machine.model_validate_json(os.environ["NEARMEM_TEST_MACHINE"])
IS_SHORT = os.environ.get("LENGTH") == "short"
RINGS = Rings.of(MACHINE.card)
PORTS = ["m_axi_dma", *(f"m_axi_unit{unit}" for unit in range(MACHINE.card.units))]


class Host(CoreHost):
    """PCIe's clock has a period of 4,000 ps. With `prefers`, the memory serves one transaction at
    a time, over all its ports. `device` holds its bytes."""

    def __init__(self, dut, memory_ps=4000, stall=0.0, prefers=None, latency_cycles=1):
        super().__init__(dut, 1 << registers(MACHINE.card.units).address_bits, stall)
        self.device = SparseMemory(1 << DEVICE_ADDRESS_BITS)
        self._prefers, self._latency_cycles = prefers, latency_cycles
        Clock(dut.memory_clk, memory_ps, "ps", period_high=memory_ps // 2).start(False)

    def attach_device(self):
        if self._prefers:
            self.axi = SerialMemory(self.dut, self._prefers, self.device, PORTS, "memory_")
        else:
            self.axi = Ports(self.dut, PORTS, self.device, self._latency_cycles, self.stall)

    def wait(self, deadline_ps=None):
        """Each wait takes the MSIs that have come, as a handler of interrupts would."""
        if units := super().wait(deadline_ps):
            self.interrupted.clear()
        return units

    def driver(self):
        return CardDriver(self, MACHINE)


def address(unit, burst=0):
    return (unit << MACHINE.card.address_bits) + 64 * burst


def fill_with_noise(device):
    size = address(MACHINE.card.units)
    device.write(0, np.random.default_rng(7).bytes(size))


def outside_rings(device):
    """A row for each unit, of the bursts before its rings. No memory beyond theirs may be used."""
    assert max(device.segs) < address(MACHINE.card.units)
    bursts = np.frombuffer(device.read(0, address(MACHINE.card.units)), np.uint8)
    return bursts.reshape(MACHINE.card.units, -1, 64)[:, : RINGS.commands].copy()


def on_card(timeout_us=2000, skip=False, **surroundings):
    """Makes a cocotb test of a blocking function of a Host."""

    def decorate(body):
        async def run(dut):
            await bridge(body)(await Host(dut, **surroundings).start())

        run.__name__ = run.__qualname__ = body.__name__
        run.__module__ = body.__module__
        return cocotb.test(timeout_time=timeout_us, timeout_unit="us", skip=skip)(run)

    return decorate
