"""The range in which the model's times have been compared with the RTL's."""

from nearmem.models.machine import Machine
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.units import PS_PER_NS
from nearmem.sims.system.memory.controllers import main_rates

# Each bound is reached by one of the jobs in the model's tests.
DEVICES = 1, 8
LINK_GBPS = 2, 505
LATENCY_NS = 570, 3000
LEAST_HOST_GB_PER_S = 20
SHORTEST_RUN_S = 20e-6
_VARIED = {"generation", "lanes", "latency_ns", "extended_tags", "completion_timeout_us"}


def unchecked(machine: Machine, devices: int, time_s: float) -> list[str]:
    """A remark if a run of `time_s` on the model lies outside that range, and else none."""
    pcie, usual = machine.pcie, Machine()
    host_gb_per_s = round(BURST_BYTES * PS_PER_NS / main_rates(machine).line_ps[False], 6)
    is_inside = {
        f"a run of less than {SHORTEST_RUN_S * 1e6:g} µs": time_s >= SHORTEST_RUN_S,
        f"{devices} devices": DEVICES[0] <= devices <= DEVICES[1],
        f"a {pcie.name} link": LINK_GBPS[0] <= pcie.raw_gbps <= LINK_GBPS[1],
        f"pcie.latency_ns = {pcie.latency_ns:g}": LATENCY_NS[0] <= pcie.latency_ns <= LATENCY_NS[1],
        f"host memory of {host_gb_per_s:.3g} GB/s": host_gb_per_s >= LEAST_HOST_GB_PER_S,
    }
    reasons = [reason for reason, is_checked in is_inside.items() if not is_checked]
    for name in ("dma", "pcie"):
        settings, defaults = (getattr(each, name).model_dump() for each in (machine, usual))
        changed = (key for key in settings if key not in _VARIED and settings[key] != defaults[key])
        reasons += [f"{name}.{key} = {settings[key]:g}" for key in changed]
    if not reasons:
        return []
    return [
        f"The model of the DMA engines has not been compared with RTL for {', or '.join(reasons)}, "
        "so its times may be far off. Check them with --engine rtl."
    ]
