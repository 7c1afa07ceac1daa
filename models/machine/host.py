"""The host computer."""

from pydantic import Field

from nearmem.models.machine.section import Section


class HostConfig(Section):
    """The host CPU. Its work is charged from these figures, never from the wall clock."""

    threads: int = Field(8, ge=1, le=1024)
    """Threads that the driver may use."""
    reaction_ns: float = Field(1000, ge=10, le=1e6)
    """Time from an interrupt to the driver's next action. Assumed."""
    same_dram: bool = False
    """Whether host memory is the DRAM of the section dram. Its bandwidth is then that DRAM's
    peak, less the time of refreshes, or the CXL link's if that is lower."""
    memory_gb_per_s: float = Field(150, ge=1e-3, le=1e15)
    """Bandwidth of host memory, which all devices share. Assumed, unless same_dram gives it.
    Setting it turns same_dram off."""
    memory_gib: float = Field(0, ge=0, le=1e9)
    """Capacity of host memory. A larger table is simulated all the same, with a remark. At 0 it
    is what the ranks hold under same_dram, and otherwise the 4 TiB that one socket can take."""
    cache_mb: float = Field(32, ge=0, le=4096)
    """Last-level cache."""
    cache_gb_per_s: float = Field(400, ge=1e-3, le=1e15)
    """Rate at which the driver's threads together read rows from that cache. Assumed."""
    queue_op_ns: float = Field(20, ge=0, le=1e6)
    """One thread's time for one operation on one key of the embedding scheduler's look-ahead or
    priority queue. Assumed."""
    apply_128b_ns: float = Field(20, ge=0, le=1e6)
    """One thread's time to apply 128 B of a flushed gradient or row to the host table. Assumed."""
    price_usd: float = Field(0, ge=0, le=1e9)
    """Price of the box without its devices. At 0, throughput per dollar counts the devices
    alone, as the Frugal paper does."""
