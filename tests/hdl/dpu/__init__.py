"""The DPU's tests, from its RTL to `nearmem kernel`, and the tools that they share."""

from nearmem.host_driver.blocks.dpu.driver import DpuDriver
from nearmem.models.machine import Machine, load_machine
from nearmem.models.machine.dpu import DpuConfig
from nearmem.sims.blocks.dpu.native import open_bus
from nearmem.sims.native.options import NativeOptions

DEFAULT = DpuConfig()
# Every other choice at once, since each configuration costs a compilation.
VARIANT = DpuConfig(
    multiplier=32,
    sigmoid="software",
    tasklets=32,
    iram_kib=16,
    wram_kib=48,
    mram_kib=3000,
    dma_setup_cycles=0,
    dma_slot_bytes=4,
    wide_loads=True,
    dot_product=True,
    rounding_shift=True,
)
UPMEM = load_machine("upmem").dpu
ML = load_machine("dpu-ml").dpu
CONFIGS = {"default": DEFAULT, "variant": VARIANT, "upmem": UPMEM}


def rtl_dpus(config=DEFAULT, count=1, max_cycles=5_000_000, **options):
    bus = open_bus(Machine(dpu=config), count, NativeOptions(**options))
    return DpuDriver(bus, config, max_cycles)
