"""Closed forms for near-memory pooling, from the machine description alone.

They guide placement and the host's share of the rows. `costs.py` times each job more closely,
with coefficients that are measured on the RTL.
"""

from nearmem.models.machine import Machine
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.units import PS_PER_NS, period_ps, picoseconds

_DRAIN_CYCLES = 70  # the unit's pipeline and the DRAM's latency, between two jobs
_TURN_CYCLES = 9  # the adder's loop, between two rows of one bag
_VALUES_PER_BURST = BURST_BYTES // 4
_TRAINING_PASSES = 4  # look the row up, read its gradient, read the row again and write it


def row_ps(machine: Machine, bursts: int, pooled_bursts: int, training: bool = False) -> float:
    """A unit's time for one scattered row: its data bus, its activates or its lanes set it."""
    dram, pool = machine.dram, machine.pool
    cycles = max(bursts * dram.burst_cycles, dram.t_faw / 4 / pool.ranks_per_unit)
    memory_ps = cycles * dram.cycle_ps / _uptime(machine)
    return max(memory_ps, lanes_ps(machine, pooled_bursts)) * (_TRAINING_PASSES if training else 1)


def open_row_ps(machine: Machine, bursts: int, crowding: float) -> float:
    """The time to read a row from an open page, if this share of reads go to one bank group."""
    dram = machine.dram
    cycles = dram.burst_cycles + (dram.t_ccd_l - dram.burst_cycles) * min(crowding, 1)
    return bursts * cycles * dram.cycle_ps / _uptime(machine)


def write_ps(machine: Machine, bursts: int, crowding: float = 0.5) -> float:
    """As `open_row_ps`, for writes. Bursts that follow each other reach two groups at a time."""
    dram = machine.dram
    cycles = dram.burst_cycles + (dram.t_ccd_l - dram.burst_cycles) * min(crowding, 1)
    cycles = max(cycles, dram.t_ccd_l_wr * min(crowding, 1))
    return bursts * cycles * dram.cycle_ps / _uptime(machine)


def lane_cycles(machine: Machine, pooled_bursts: int) -> int:
    """The cycles in which the lanes pass once over so many bursts of FP32."""
    return pooled_bursts * _VALUES_PER_BURST // machine.pool.lanes


def lanes_ps(machine: Machine, pooled_bursts: int) -> float:
    return lane_cycles(machine, pooled_bursts) * period_ps(machine.pool.clock_mhz)


def turn_ps(machine: Machine) -> int:
    """The least time between two rows of one bag, or two gradients of one row."""
    return _TURN_CYCLES * period_ps(machine.pool.clock_mhz)


def job_ps(machine: Machine) -> int:
    """What a job costs its unit besides its rows."""
    return _DRAIN_CYCLES * period_ps(machine.pool.clock_mhz)


def round_trip_ps(machine: Machine) -> float:
    """The time of a job of one row, from its submission until the host acts on the result."""
    return machine.host.reaction_ns * PS_PER_NS + machine.cxl.round_trip_ps + job_ps(machine)


def bus_ps(machine: Machine, size_bytes: float) -> float:
    """The time that one channel, or one rank's data bus, needs for these bytes at its peak rate."""
    return size_bytes / BURST_BYTES * machine.dram.burst_ps


def host_memory_ps(machine: Machine, read_bytes: float, written_bytes: float = 0) -> float:
    """The least time in which the host moves these bytes, spread evenly over the channels."""
    channels_ps = bus_ps(machine, read_bytes + written_bytes) / machine.dram.channels
    return max(channels_ps, machine.cxl.busy_ps(written_bytes, read_bytes))


def host_cache_ps(machine: Machine, size_bytes: float) -> int:
    """The time that the host's threads together need to pass over these bytes in the cache."""
    host = machine.host
    return picoseconds(
        size_bytes / (min(host.cache_gb_per_s, host.threads * host.thread_gb_per_s) * 1e9)
    )


def join_ps(machine: Machine, buffer_bytes: float, sums_bytes: float) -> int:
    """The host's time to add or divide the units' results, which are `sums_bytes` in all.

    The host reads them from its cache. Beside a plain memory, the estimate is more cautious: it has
    the host read a buffer of `buffer_bytes` there, with room for each bag's sum from each part.
    Changing that would change which placement `auto` chooses, and so the last bits of results.
    """
    if machine.host.same_dram:
        return host_cache_ps(machine, sums_bytes)
    return picoseconds(buffer_bytes / machine.host.memory_gb_per_s / 1e9)


def _uptime(machine: Machine) -> float:
    """The share of the time in which a rank is not being refreshed."""
    return 1 - machine.dram.t_rfc / machine.dram.t_refi
