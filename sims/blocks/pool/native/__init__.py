"""Pooling units in compiled RTL, each with its DRAM, on shared memory channels."""

from pathlib import Path

from nearmem.hdl.lib.design import block_design
from nearmem.models.machine import Machine
from nearmem.models.units import PS_PER_NS, period_ps
from nearmem.sims.native.bus import NativeBus
from nearmem.sims.native.options import NativeOptions
from nearmem.sims.system.memory.controllers import dram_params

# How often the host learns how full the units' buffers are, and deals out the channel.
CHANNEL_QUANTUM_NS = 100


def open_bus(machine: Machine, ranks: int, options: NativeOptions | None = None) -> NativeBus:
    """Its `model_counters` are `activates`, `dram_reads`, `dram_writes`, `command_bytes` and
    `result_bytes`."""
    return NativeBus(
        block_design("pool", machine),
        Path(__file__).with_name("world.h"),
        dram_params(machine),
        units=machine.dram.units(ranks, machine.pool.ranks_per_unit),
        period_ps=period_ps(machine.pool.clock_mhz),
        quantum_ps=round(min(CHANNEL_QUANTUM_NS, machine.host.reaction_ns) * PS_PER_NS),
        options=options,
    )
