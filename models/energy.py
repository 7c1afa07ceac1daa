"""Energy: counters and times, multiplied by the constants of the machine's `energy` section.

Each function gives the joules of some parts of the machine, by name. `combined` adds such dicts
up, and a run's `energy_j` is the sum of the result. Counts are totals over all units or devices.
"""

from nearmem.models.machine import Machine
from nearmem.models.machine.dram import BURST_BYTES

Parts = dict[str, float]

_PICO, _NANO, _MILLI = 1e-12, 1e-9, 1e-3


def combined(*groups: Parts) -> Parts:
    """The sum of each part over the groups. Parts that take no energy are left out."""
    parts: Parts = {}
    for group in groups:
        for name, joules in group.items():
            parts[name] = parts.get(name, 0) + float(joules)
    return {name: joules for name, joules in parts.items() if joules}


def dram(
    machine: Machine,
    *,
    ranks: int,
    time_s: float,
    activates: float,
    read_bytes: float,
    written_bytes: float,
) -> Parts:
    """The DRAM chips. Every rank is powered and refreshed for the whole time."""
    energy = machine.energy
    refreshes = ranks * time_s / (machine.dram.t_refi * machine.dram.cycle_ps * _PICO)
    return {
        "dram_activate": activates * energy.dram_activate_nj * _NANO,
        "dram_read": _moving_j(read_bytes, energy.dram_read_pj_per_bit),
        "dram_write": _moving_j(written_bytes, energy.dram_write_pj_per_bit),
        "dram_standby": ranks * time_s * energy.dram_standby_mw * _MILLI,
        "dram_refresh": refreshes * energy.dram_refresh_nj * _NANO,
    }


def channel(machine: Machine, size_bytes: float) -> Parts:
    """Bytes between the host and its DRAM or pooling units. They cross any CXL link as well."""
    parts = {"channel": _moving_j(size_bytes, machine.energy.channel_pj_per_bit)}
    if machine.cxl.enabled:
        parts["cxl"] = _moving_j(size_bytes, machine.energy.cxl_pj_per_bit)
    return parts


def plain_memory(
    machine: Machine,
    *,
    ranks: int,
    time_s: float,
    read_bytes: float,
    written_bytes: float,
    row_bytes: int,
) -> Parts:
    """Host memory whose commands are not simulated. Each row is taken to open a page."""
    size_bytes = read_bytes + written_bytes
    activates = size_bytes / min(max(row_bytes, BURST_BYTES), machine.dram.page_bytes)
    chips = dram(
        machine,
        ranks=ranks,
        time_s=time_s,
        activates=activates,
        read_bytes=read_bytes,
        written_bytes=written_bytes,
    )
    return chips | channel(machine, size_bytes)


def pooling_units(
    machine: Machine,
    *,
    units: int,
    time_s: float,
    adds: float,
    multiplies: float,
    cache_bursts: float = 0,
) -> Parts:
    """The units without their DRAM. `cache_bursts` counts 64 B reads and writes of their caches."""
    energy = machine.energy
    arithmetic_pj = adds * energy.pool_add_pj + multiplies * energy.pool_multiply_pj
    return {
        "pool_arithmetic": arithmetic_pj * _PICO,
        "pool_cache": cache_bursts * energy.pool_cache_pj * _PICO,
        "pool_standby": units * time_s * energy.pool_standby_mw * _MILLI,
    }


def host(machine: Machine, *, thread_s: float, cache_bytes: float = 0) -> Parts:
    """The host's CPU. `thread_s` is the busy time summed over threads; waiting costs nothing."""
    return {
        "host_cpu": thread_s * machine.energy.host_thread_w,
        "host_cache": _moving_j(cache_bytes, machine.energy.host_cache_pj_per_bit),
    }


def pcie(machine: Machine, size_bytes: float) -> Parts:
    """Bytes over PCIe links, counted once for each link that they cross."""
    return {"pcie": _moving_j(size_bytes, machine.energy.pcie_pj_per_bit)}


def gpus(machine: Machine, *, devices: int, time_s: float, busy_s: float) -> Parts:
    """GPUs that each compute for `busy_s` of `time_s`, and wait for the rest."""
    return {
        "gpu_compute": devices * busy_s * machine.energy.gpu_busy_w,
        "gpu_idle": devices * max(time_s - busy_s, 0) * machine.energy.gpu_idle_w,
    }


def dpus(
    machine: Machine,
    *,
    dpus: int,
    time_s: float,
    instructions: float,
    bank_bytes: float,
    link_bytes: float,
) -> Parts:
    """DPUs with their banks, and their link to the host. `bank_bytes` counts DMA both ways."""
    energy = machine.energy
    refreshes = dpus * time_s / (machine.dpu.bank_refresh_interval_ns * _NANO)
    return {
        "dpu_instructions": instructions * energy.dpu_instruction_pj * _PICO,
        "dpu_bank": _moving_j(bank_bytes, energy.dpu_bank_pj_per_bit),
        "dpu_standby": dpus * time_s * energy.dpu_standby_mw * _MILLI,
        "dpu_refresh": refreshes * energy.dpu_refresh_nj * _NANO,
        "dpu_link": _moving_j(link_bytes, energy.dpu_link_pj_per_bit),
    }


def _moving_j(size_bytes: float, pj_per_bit: float) -> float:
    return 8 * size_bytes * pj_per_bit * _PICO
