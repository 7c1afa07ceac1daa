"""The host's time to move data to and from DPUs, and to launch them.

A transfer is one call for all DPUs, and moves as many bytes for each. The host handles the
ranks one after another, and transposes every byte, because a 64-bit word of the bus is spread
over eight chips. The ranks' buses then work side by side.

That work falls on the CPU to which a rank is attached, so the fullest CPU sets the time. The start
of each DPU's buffer costs it more than the rest, as when caches and prefetchers are still cold.
"""

from nearmem.models.machine.dpu import DpuConfig
from nearmem.models.units import PS_PER_NS, PS_PER_US


def to_dpu_ps(config: DpuConfig, dpus: int, bytes_per_dpu: int) -> int:
    rates = (
        config.to_one_gb_per_s,
        config.to_rank_gb_per_s,
        config.to_all_gb_per_s,
        config.to_cold_gb_per_s,
    )
    fixed_ps = _fixed_ps(config, dpus, config.to_dpu_latency_us)
    return fixed_ps + _moving_ps(config, dpus, bytes_per_dpu, *rates)


def from_dpu_ps(config: DpuConfig, dpus: int, bytes_per_dpu: int) -> int:
    rates = (
        config.from_one_gb_per_s,
        config.from_rank_gb_per_s,
        config.from_all_gb_per_s,
        config.from_cold_gb_per_s,
    )
    fixed_ps = _fixed_ps(config, dpus, config.from_dpu_latency_us)
    return fixed_ps + _moving_ps(config, dpus, bytes_per_dpu, *rates)


def transfer_ps(config: DpuConfig, part: str, dpus: int, bytes_per_dpu: int) -> int:
    """The time of a transfer from the DPUs if `part` is "from_dpu", and otherwise to them."""
    return (from_dpu_ps if part == "from_dpu" else to_dpu_ps)(config, dpus, bytes_per_dpu)


def least_transfer_ps(config: DpuConfig, part: str, dpus: int, bytes_per_dpu: int) -> int:
    """The time that a transfer's bytes take at the link's bandwidth, without its latency."""
    return transfer_ps(config, part, dpus, bytes_per_dpu) - transfer_ps(config, part, dpus, 0)


def launch_ps(config: DpuConfig, dpus: int) -> int:
    return _fixed_ps(config, dpus, config.launch_us)


def _fixed_ps(config: DpuConfig, dpus: int, latency_us: float) -> int:
    ranks = -(-dpus // config.dpus_per_rank)
    return round((latency_us + ranks * config.rank_setup_us) * PS_PER_US)


def _moving_ps(
    config: DpuConfig,
    dpus: int,
    bytes_per_dpu: int,
    one_gb_per_s: float,
    rank_gb_per_s: float,
    all_gb_per_s: float,
    cold_gb_per_s: float,
) -> int:
    bus_ns_per_byte = max(1 / one_gb_per_s, min(dpus, config.dpus_per_rank) / rank_gb_per_s)
    on_one_cpu = min(dpus, config.ranks_per_socket * config.dpus_per_rank or dpus)
    streaming_ns = bytes_per_dpu * (bus_ns_per_byte + on_one_cpu / all_gb_per_s)
    cold_ns = min(bytes_per_dpu, config.cold_kib * 1024) * on_one_cpu / cold_gb_per_s
    return round((streaming_ns + cold_ns) * PS_PER_NS)
