"""What DPUs and their host have done, as counts in a ledger."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nearmem.host_driver.blocks.dpu.api import Account
from nearmem.models.machine import Machine
from nearmem.sims.system.events import Event, Part
from nearmem.sims.system.ledger import Ledger

_EVENTS = {
    "instructions": Event.DPU_INSTRUCTION,
    "dma_transfers": Event.DPU_DMA,
    "dma_bytes": Event.DPU_DMA_BYTE,
    "to_dpu_bytes": Event.TO_DPU_BYTE,
    "from_dpu_bytes": Event.FROM_DPU_BYTE,
} | {event.value: event for event in Event}
KERNEL = Part.DPU_PIPELINES, Part.DPU_BANKS
_LINK = Part.DPU_PORTS, Part.DPU_BUSES, Part.TRANSPOSING
_HOST = tuple(part for part in Part if part not in KERNEL + _LINK)
_CALLS = "the latency of calls that are too small to fill the link"
# For each part of the time: its words, what is then busy, and words for the rest of it.
_PHASES = {
    "kernel": ("the kernel", (), ""),
    "launch": ("starting and stopping the DPUs", (), ""),
    "to_dpu": ("sending data to the DPUs", _LINK, _CALLS),
    "from_dpu": ("fetching data from the DPUs", _LINK, _CALLS),
    "host": ("the host's work", _HOST, "its reaction time"),
}


def dpu_ledger(
    machine: Machine, account: Account, dpus: int, powered_ps: int, ranks: int = 0
) -> Ledger:
    """At most `dpus` work at one time, in `ranks` or as few as hold them. `powered_ps` is the time
    for which each DPU is on, summed."""
    ranks = ranks or -(-dpus // machine.dpu.dpus_per_rank)
    ledger = Ledger(machine, dpus=dpus, dpu_ranks=ranks)
    ledger.add(Event.DPU_POWERED_PS, powered_ps)
    for name, count in account.counters.items():
        if name in _EVENTS:
            ledger.add(_EVENTS[name], count)
    return ledger


def dpu_figures(ledger: Ledger, account: Account, stalls_ps: Mapping[str, float]) -> dict[str, Any]:
    """The fields of a Run. Its bottleneck is the longest part of the time, and what limits that.

    `stalls_ps` has words for what keeps the pipelines waiting in the kernel, and for how long.
    """
    phase = max(account.parts_ps, key=account.parts_ps.__getitem__)
    words, parts, rest = _PHASES[phase]
    phase_ps, kernel_ps = account.parts_ps[phase], account.parts_ps["kernel"]
    words += f" ({phase_ps / max(account.time_ps, 1):.0%} of the time)"
    if rest:
        other_way = Event.TO_DPU_BYTE if phase == "from_dpu" else Event.FROM_DPU_BYTE
        counts = {key: count for key, count in ledger.counts.items() if key[0] is not other_way}
        own = replace(ledger, counts=Counter(counts))
        rest_ps = phase_ps - max(own.busy_ps().get(part, 0) for part in parts)
        words += f", limited by {own.bottleneck(phase_ps, {rest: rest_ps}, parts)}"
    if kernel_ps:
        words += "," if phase == "kernel" else "; the kernel is"
        words += f" limited by {ledger.bottleneck(kernel_ps, stalls_ps, KERNEL)}"
    return ledger.figures(account.time_ps) | {
        "breakdown_s": account.breakdown_s,
        "link_bytes": account.link_bytes,
        "counters": {name: n for name, n in account.counters.items() if name not in set(Event)},
        "bottleneck": words if phase_ps else None,
    }
