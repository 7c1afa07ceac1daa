"""The three blocks, from Python. Each is a context manager, and has the same clock and `wait`."""

from nearmem.host_driver.blocks.dma.api import Dma
from nearmem.host_driver.blocks.dpu.api import checked_count
from nearmem.host_driver.blocks.dpu.driver import DpuDriver
from nearmem.host_driver.blocks.pool.api import PoolUnits
from nearmem.models import arguments
from nearmem.models.machine.files import MachineSource, load_machine
from nearmem.sims.blocks.dma.open import open_dma
from nearmem.sims.blocks.dpu.open import open_dpus
from nearmem.sims.blocks.pool.open import open_pool
from nearmem.sims.setup import Setup


def allocate_dpus(
    count: int = 1,
    *,
    machine: MachineSource = None,
    port: str | None = None,
    max_cycles: int | None = None,
) -> DpuDriver:
    """`count` DPUs in RTL, or with `port`, the one on the board at that serial device.

    Use `load`, `scatter`, `broadcast`, `launch` and `gather` on the result, in a `with` block or
    followed by `close`. A launch that outlasts `max_cycles` raises DeviceError, as faults do.
    Within `with dpus.only([0, 2]):`, those calls involve only some of the DPUs.
    """
    if not isinstance(port, str | None):
        raise arguments.refused("port", port, "the name of a serial device")
    count = checked_count(count)
    setup = Setup(machine=load_machine(machine), engine="board" if port else "rtl", port=port)
    return open_dpus(setup, count, profile=not port, max_cycles=max_cycles)


def allocate_pool(
    ranks: int = 1, *, machine: MachineSource = None, engine: str = Setup.engine
) -> PoolUnits:
    """The pooling units of `ranks` ranks. Use `allocate`, `write_rows`, `submit` and `wait`."""
    setup = Setup(machine=load_machine(machine), engine=engine).with_ranks(ranks)
    return open_pool(setup, setup.machine.ranks)


def allocate_dma(
    devices: int = 1,
    *,
    machine: MachineSource = None,
    engine: str = Setup.engine,
    seed: int = Setup.seed,
) -> Dma:
    """The DMA engines of `devices` devices. Use `allocate`, `write`, `submit` and `wait`."""
    return open_dma(
        Setup(machine=load_machine(machine), engine=engine, seed=seed),
        arguments.whole("devices", devices),
    )
