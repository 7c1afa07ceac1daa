"""Closed forms for what surrounds the pooling units: their channels, and the host."""

from nearmem.models.machine import Machine
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.timing.pool.costs import job_ps, read_ps
from nearmem.models.units import PS_PER_NS

CHANNEL_QUANTUM_NS = 100
"""How often the host learns how full the units' buffers are, and deals out the channel."""
_QUANTA = 2.5  # that a job waits, on its way out and back
_CHANNEL_TURN_BURSTS = 8  # the channel rests for tRTRS after so many


def channel_ps(machine: Machine, down_bytes: float, up_bytes: float) -> float:
    """The time that one channel needs for so many bytes of commands and of results."""
    dram, host = machine.dram, machine.host
    size_bytes = down_bytes / host.write_efficiency + up_bytes / host.memory_efficiency
    gaps = (down_bytes + up_bytes) / _CHANNEL_TURN_BURSTS
    return (size_bytes * dram.burst_cycles + gaps * dram.t_rtrs) / BURST_BYTES * dram.cycle_ps


def latency_ps(machine: Machine) -> float:
    """The way of a job to its unit, and of its end to the host. The unit is free meanwhile."""
    reaction_ns = machine.host.reaction_ns
    waits_ns = reaction_ns + _QUANTA * min(CHANNEL_QUANTUM_NS, reaction_ns)
    return waits_ns * PS_PER_NS + machine.cxl.round_trip_ps


def round_trip_ps(machine: Machine) -> float:
    """The time of a job of one row, from its submission until the host acts on the result."""
    return latency_ps(machine) + job_ps(machine) + read_ps(machine)


def host_memory_ps(machine: Machine, read_bytes: float, written_bytes: float = 0) -> float:
    """The least time in which the host moves these bytes, spread evenly over the channels."""
    channels_ps = channel_ps(machine, written_bytes, read_bytes) / machine.dram.channels
    return max(channels_ps, machine.cxl.busy_ps(written_bytes, read_bytes))


def host_cache_ps(machine: Machine, size_bytes: float) -> float:
    """The time that the host's threads together need to pass over these bytes in the cache."""
    host = machine.host
    return size_bytes * PS_PER_NS / min(host.cache_gb_per_s, host.speedup * host.thread_gb_per_s)


def host_keys_ps(machine: Machine, key_ns: float) -> float:
    """The time for each key, if one thread takes `key_ns` and all of them share the keys."""
    return key_ns * PS_PER_NS / machine.host.speedup
