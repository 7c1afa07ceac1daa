"""The Frugal scheduler and the DMA driver, unchanged, on exported Verilog."""

import cocotb
from cocotb.task import bridge

from nearmem.host_driver.blocks.dma.driver import DmaDriver
from nearmem.host_driver.embedding.frugal.policies import POLICIES
from nearmem.models.machine import load_machine
from tests.cocotb.dma.rig import Rig
from tests.host_driver.embedding.scripted import learner_of, loop_on, skewed_script

_QUICK_HOST = {"device.measured_step_us": 0.3, "host.reaction_ns": 20, "pcie.doorbell_ns": 20}


@cocotb.test()
async def frugal_trains_as_the_reference_does(dut):
    machine, script = load_machine("fpga", _QUICK_HOST), skewed_script(1, 4, keys=10, rows=40)
    rig, pcie, learner = await Rig(dut, stall=0.2).start(), machine.pcie, learner_of(script)
    rig.core.set_link(pcie.max_payload_bytes, pcie.max_read_bytes, pcie.completion_buffer_bytes)

    def train():
        dma = DmaDriver(rig.bus, machine)
        # With no copies on the device, every row crosses the link both ways.
        loop_on(dma, machine, learner, POLICIES["frugal"], room=0, lookahead=2).train()
        return dma.traffic

    traffic = await bridge(train)()
    carried = sum(tlp.get_be_byte_count() for tlp in rig.core.reads + rig.core.writes)
    assert carried == traffic.link_bytes and traffic.to_host_bytes > 0
