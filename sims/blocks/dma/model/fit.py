"""Measures the DMA engine's delays on the RTL, once for each machine."""

from dataclasses import astuple, dataclass

import numpy as np

from nearmem.hdl.dma.interface import DESCRIPTORS_IN_FLIGHT, INDEX_BLOCK_BYTES
from nearmem.host_driver.blocks.dma.api import HOST
from nearmem.host_driver.blocks.dma.driver import DmaDriver
from nearmem.models.machine import Machine, load_machine
from nearmem.models.machine.host import HostConfig
from nearmem.models.units import period_ps
from nearmem.sims.blocks.dma.native import open_bus
from nearmem.sims.fitting import fitted
from nearmem.sims.native.options import NativeOptions

_WORD_BYTES = 4


@dataclass(frozen=True)
class Delays:
    """The engine's delays in one direction, on a link with nothing else to do."""

    descriptor_ps: float
    """The time from a doorbell until the smallest transfer's completion leaves the engine."""
    host_trip_ps: float
    """What an index list in host memory adds to that."""
    device_trip_ps: float
    """What one in device memory adds."""
    next_descriptor_ps: float
    """What each further descriptor of the same doorbell adds."""


def fitted_delays(machine: Machine) -> tuple[Delays, Delays]:
    """The delays of reads, and those of writes."""
    host = HostConfig(reaction_ns=machine.host.reaction_ns, same_dram=False)
    relevant = Machine(dma=machine.dma, pcie=machine.pcie, host=host)
    steady = load_machine(relevant, {"pcie.jitter_ns": 0})

    def probe() -> list[tuple[float, ...]]:
        with DmaDriver(open_bus(steady, 1, NativeOptions(threads=1)), steady) as dma:
            return [astuple(_measure(dma, steady, is_write=way)) for way in (False, True)]

    reads, writes = fitted("dma", [steady.model_dump_json()], probe)
    return Delays(*reads), Delays(*writes)


def _measure(dma: DmaDriver, machine: Machine, *, is_write: bool) -> Delays:
    near, far = (dma.allocate(place, 1, _WORD_BYTES) for place in (0, HOST))

    def busy_ps(descriptors: int = 1, *, indexed: bool = False, on_device: bool = False) -> int:
        ends = near, far[np.zeros(1, np.int64)] if indexed else far
        space = dma.allocate(0, 1, INDEX_BLOCK_BYTES) if on_device else None
        before = dma.counters(0)["busy_cycles"]
        for _ in range(descriptors):
            dma.submit(0, *ends[:: 1 if is_write else -1], index_space=space)
        dma.drain()
        return (dma.counters(0)["busy_cycles"] - before) * period_ps(machine.dma.clock_mhz)

    alone_ps = busy_ps()
    return Delays(
        descriptor_ps=alone_ps,
        host_trip_ps=busy_ps(indexed=True) - alone_ps,
        device_trip_ps=busy_ps(indexed=True, on_device=True) - alone_ps,
        next_descriptor_ps=(busy_ps(DESCRIPTORS_IN_FLIGHT) - alone_ps)
        / (DESCRIPTORS_IN_FLIGHT - 1),
    )
