"""Opens the simulated DMA engines that a Setup asks for."""

from nearmem.host_driver.blocks.dma.api import Dma, check_devices
from nearmem.host_driver.blocks.dma.driver import DmaDriver
from nearmem.models.errors import InputError
from nearmem.models.timing.dma.link import require_patience
from nearmem.sims.blocks.dma.model.block import ModelDma
from nearmem.sims.blocks.dma.native import open_bus
from nearmem.sims.setup import Parts, Setup
from nearmem.sims.system.memory.controllers import main_rates


def open_dma(setup: Setup, devices: int) -> Dma:
    """Each of the `devices` has an engine, a memory and a link; all share the host's memory."""
    check_devices(devices)
    require_patience(setup.machine, devices, max(main_rates(setup.machine).line_ps))
    if setup.engine == "model":
        return ModelDma(setup.machine, devices, seed=setup.seed, values=not setup.timing_only)
    if setup.engine == "rtl":
        bus = open_bus(setup.machine, devices, setup.native, seed=setup.seed)
        return DmaDriver(bus, setup.machine)
    raise InputError("no supported board has PCIe, so the DMA engine needs --engine rtl or model")


def dma_parts(setup: Setup) -> Parts:
    return setup.parts("DMA engines", "PCIe links", "root complex", "host and device memory")
