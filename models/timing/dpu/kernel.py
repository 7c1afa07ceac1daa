"""Cycles that a DPU's tasklets take from one barrier to the next.

Alone, a tasklet takes 11 cycles an instruction, plus its DMAs. Together, tasklets share a
pipeline that serves 11 of them at a time; those with least to do finish first, and the rest then
speed up. They also share a DMA engine that serves one. The result is a soft maximum of the two
limits: where each tasklet has few DMAs they nearly add up, and where it has many they overlap.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearmem.models.machine.dpu import DpuConfig

Array = NDArray[Any]
_ISSUE_CYCLES = 11
_BURST_BYTES = 1024
_NONE = np.zeros(1)


class Phase(NamedTuple):
    """What each tasklet does. Arrays have tasklets in their last axis, and broadcast together."""

    actions: Mapping[str, Array]
    """How often it does each thing that takes a fixed number of instructions."""
    reads: Array = _NONE
    writes: Array = _NONE
    dma_bytes: Array = _NONE
    has_barrier: bool = True
    """If not, the tasklets run on into the next phase. The last phase's barrier is the stop."""

    def demand(self, per_action: Mapping[str, float]) -> Array:
        """Instructions, reads, writes and DMA bytes, along a new first axis."""
        instructions = sum(per_action.get(name, 0) * count for name, count in self.actions.items())
        return np.stack(np.broadcast_arrays(instructions, self.reads, self.writes, self.dma_bytes))


class Costs(NamedTuple):
    """The costs that are fitted to the RTL. All but the last two are in cycles."""

    read: float
    """The time for which one DMA read keeps the engine busy, besides that of its bytes."""
    write: float
    byte: float
    latency: float
    """The further wait for a DMA, which overlaps with those of other tasklets."""
    barrier: float
    first_sharpness: float
    """The soft maximum's exponent with one DMA for each tasklet."""
    last_sharpness: float
    """The same exponent with very many DMAs."""


def described_costs(config: DpuConfig) -> Costs:
    """What the machine description says, with a guess at the rest."""
    refreshing = 1 / (1 - config.bank_refresh_ns / config.bank_refresh_interval_ns)
    read, write = config.bank_read_cycles + 3, config.bank_write_cycles + 4
    return Costs(
        read=refreshing * read,
        write=refreshing * write,
        byte=refreshing * (config.bank_cycles_per_word / 4 + read / _BURST_BYTES),
        latency=config.dma_setup_cycles + 2,
        barrier=8,
        first_sharpness=1.4,
        last_sharpness=4,
    )


def phase_cycles(demand: Array, costs: Costs) -> Array:
    instructions, reads, writes, dma_bytes = demand
    transfers = reads + writes
    busy = costs.read * reads + costs.write * writes + costs.byte * dma_bytes
    alone = _ISSUE_CYCLES * instructions + busy + costs.latency * transfers
    longest_first = np.argsort(-alone, axis=-1)
    slots = np.take_along_axis(instructions / np.maximum(alone, 1), longest_first, -1).cumsum(-1)
    stretches = -np.diff(np.take_along_axis(alone, longest_first, -1), append=0)
    computing = (stretches * np.maximum(slots, 1)).sum(axis=-1)

    each = np.maximum(transfers.sum(axis=-1) / np.maximum((transfers > 0).sum(axis=-1), 1), 1)
    power = costs.last_sharpness + (costs.first_sharpness - costs.last_sharpness) / each**0.3
    # The busiest tasklet's own DMAs are in `computing` already.
    queueing = busy.sum(axis=-1) ** power - busy.max(axis=-1) ** power
    return np.asarray((computing**power + queueing) ** (1 / power) + costs.barrier)
