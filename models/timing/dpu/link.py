"""The host's time to move data to and from DPUs, and to launch them.

A transfer is one call for all DPUs, and moves as many bytes for each. The host handles the
ranks one after another, and transposes every byte, because a 64-bit word of the bus is spread
over eight chips. The ranks' buses then work side by side.

That work falls on the CPU to which a rank is attached, so the fullest CPU sets the time. The start
of each DPU's buffer costs it more than the rest, as when caches and prefetchers are still cold.
That fades gradually: a buffer of `cold_kib` has half of the further work that a long one has.
"""

from typing import NamedTuple

from nearmem.models.machine.dpu import DpuConfig
from nearmem.models.units import PS_PER_NS, PS_PER_US


class Costs(NamedTuple):
    """The stages that one rank's part of a call goes through, each as long as it is alone."""

    latency_ps: int
    setup_ps: int
    """All ranks share the host for this."""
    cpu_ps: float = 0
    """The ranks of one CPU share it for this."""
    bus_ps: float = 0


def costs(config: DpuConfig, part: str, dpus: int, bytes_per_dpu: int) -> Costs:
    """For `dpus` of one rank. A `part` but "launch" and "from_dpu" is a transfer to them."""
    setup_ps = round(config.rank_setup_us * PS_PER_US)
    if part == "launch":
        return Costs(round(config.launch_us * PS_PER_US), setup_ps)
    way = "from" if part == "from_dpu" else "to"
    one, rank, cpu, cold = (
        getattr(config, f"{way}_{each}_gb_per_s") for each in ("one", "rank", "all", "cold")
    )
    most_cold = config.cold_kib * 1024
    cold_bytes = bytes_per_dpu * most_cold / max(bytes_per_dpu + most_cold, 1)
    cpu_ns = dpus * (bytes_per_dpu / cpu + cold_bytes / cold)
    bus_ns = bytes_per_dpu * max(1 / one, dpus / rank)
    latency_ps = round(getattr(config, f"{way}_dpu_latency_us") * PS_PER_US)
    return Costs(latency_ps, setup_ps, cpu_ns * PS_PER_NS, bus_ns * PS_PER_NS)


def cpu_of(config: DpuConfig, rank: int) -> int:
    return rank // config.ranks_per_socket if config.ranks_per_socket else 0


def transfer_ps(config: DpuConfig, part: str, dpus: int, bytes_per_dpu: int) -> int:
    """The time of one call for the first `dpus` of the machine, when nothing else goes on."""
    per_rank = config.dpus_per_rank
    on_one_cpu = min(dpus, config.ranks_per_socket * per_rank or dpus)
    fullest = costs(config, part, min(dpus, per_rank), bytes_per_dpu)
    moving_ps = costs(config, part, on_one_cpu, bytes_per_dpu).cpu_ps + fullest.bus_ps
    return fullest.latency_ps + -(-dpus // per_rank) * fullest.setup_ps + round(moving_ps)


def launch_ps(config: DpuConfig, dpus: int) -> int:
    return transfer_ps(config, "launch", dpus, 0)
