"""The ADMM scheduler, unchanged, over the cocotb Bus on the DPU's exported Verilog."""

import cocotb
from cocotb.task import bridge
from cocotbext.axi import AxiBus, AxiRam

from nearmem.host_driver.blocks.dpu.driver import DpuDriver
from nearmem.host_driver.linear.algorithms import Admm
from nearmem.host_driver.linear.job import Samples, prepare
from nearmem.host_driver.linear.settings import Settings
from nearmem.host_driver.linear.workers import Workers
from nearmem.models.machine import Machine
from nearmem.models.units import period_ps
from nearmem.sims.experiments.linear.verify import verify
from nearmem.sims.system.platform import System
from tests.cocotb.bus import CocotbBus, stall_channels
from tests.sims.experiments.linear import dense

MACHINE = Machine()


@cocotb.test()
async def admm(dut):
    config = MACHINE.dpu
    bank = AxiRam(AxiBus.from_prefix(dut, "m_axi"), dut.clk, dut.rst, size=config.mram_bytes)
    stall_channels(bank, seed=1, chance=0.1)
    bus = CocotbBus(dut, [bank], period_ps(config.clock_mhz))
    await bus.start()
    settings = Settings(dpus=1, epochs=1, batch=2, tasklets=5)
    job = prepare(Admm(), settings, Samples.of(dense(4, 3), settings, config), config)

    @bridge
    def train():
        dpus = DpuDriver(bus, config)
        job.load(dpus)
        (state,) = job.epochs(Workers(dpus, job.layout, job.plan, System(MACHINE)))
        return state, dpus.account.counters["saturations"]

    state, saturations = await train()
    assert state["weights"].any()
    verify(job, state, saturations, MACHINE)
