"""Energy: counters and times, multiplied by the constants of the machine's `energy` section.

Each function gives the joules of some parts of the machine, by name. `combined` adds such dicts
up, and a run's `energy_j` is the sum of the result. Counts are totals over all units or devices.
"""

from nearmem.models.machine import Machine

Parts = dict[str, float]

_PICO, _NANO, _MILLI = 1e-12, 1e-9, 1e-3


def combined(*groups: Parts) -> Parts:
    """The sum of each part over the groups. Parts that take no energy are left out."""
    parts: Parts = {}
    for group in groups:
        for name, joules in group.items():
            parts[name] = parts.get(name, 0) + float(joules)
    return {name: joules for name, joules in parts.items() if joules}


def host(machine: Machine, *, thread_s: float, cache_bytes: float = 0) -> Parts:
    """The host's CPU. `thread_s` is the busy time summed over threads; waiting costs nothing."""
    return {
        "host_cpu": thread_s * machine.energy.host_thread_w,
        "host_cache": _moving_j(cache_bytes, machine.energy.host_cache_pj_per_bit),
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
