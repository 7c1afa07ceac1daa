"""What DPUs have done, as a Run."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from nearmem.hdl.dpu.interface import REISSUE_CYCLES
from nearmem.host_driver.blocks.dpu.api import Account, Dpus
from nearmem.models.machine.dpu import DpuConfig
from nearmem.models.units import seconds
from nearmem.sims.result import Run
from nearmem.sims.setup import Setup, Stopwatch

_SHOWN_DPUS, _SHOWN_VALUES = 4, 8
# What a cycle can go to, and the words for it as the bottleneck.
_CYCLES = {
    "instructions": "the pipeline, which issues an instruction",
    "stall_dma": "DMA: the pipeline waits for the bank",
    "stall_sync": "barriers and mutexes: the pipeline waits at them",
    "stall_pipeline": f"fewer than {REISSUE_CYCLES} tasklets at work: the pipeline is empty",
    "lock_retries": "mutexes: the pipeline tries one that is taken",
    "dma_slots": "DMA: it takes the pipeline's issue slot",
}
_OUTSIDE_THE_KERNEL = {
    "launch": "starting and stopping the DPUs",
    "to_dpu": "sending data to the DPUs",
    "from_dpu": "fetching data from the DPUs",
}


def run_of(
    name: str, dpus: Dpus, setup: Setup, stopwatch: Stopwatch, arrays: Mapping[str, NDArray[Any]]
) -> Run:
    account = dpus.account
    return summary(
        name,
        account,
        setup,
        energy_parts_j=account.energy_parts_j(setup.machine, dpus.count),
        rtl_cycles=dpus.rtl_cycles,
        wall_s=stopwatch.total_s,
        arrays=arrays,
        timeline=dpus.timeline,
    )


def summary(name: str, account: Account, setup: Setup, **more: Any) -> Run:
    """`more` are further fields of the Run."""
    run = Run(
        name=name,
        engine=setup.engine,
        time_s=seconds(account.time_ps),
        breakdown_s=account.breakdown_s,
        link_bytes=account.link_bytes,
        counters=dict(account.counters),
        rtl_parts=["DPUs"],
        modelled_parts=["DRAM banks"] * (setup.engine == "rtl") + ["the host's link to the DPUs"],
        **more,
    )
    run.metrics["bound_s"] = seconds(account.least_ps)
    if cycles := account.counters["cycles"]:
        uses = _uses(account.counters, setup.machine.dpu)
        most = max(uses, key=uses.__getitem__)
        run.metrics["instructions_per_cycle"] = uses["instructions"] / cycles
        run.bottleneck = f"{_CYCLES[most]} in {uses[most] / cycles:.0%} of the kernel's cycles"
        part = max(("kernel", *_OUTSIDE_THE_KERNEL), key=account.parts_ps.__getitem__)
        if part != "kernel":
            share = account.parts_ps[part] / account.time_ps
            words = f"{_OUTSIDE_THE_KERNEL[part]} ({share:.0%} of the time)"
            run.bottleneck = f"{words}; within the kernel, {run.bottleneck}"
        run.tables["Cycles of all DPUs"] = [
            {"use": use, "cycles": spent, "percent": round(100 * spent / cycles, 2)}
            for use, spent in uses.items()
        ]
    return run


def _uses(counters: Counter[str], config: DpuConfig) -> dict[str, int]:
    """The RTL counts a slot that a DMA takes under `stall_dma`. Here those are set apart."""
    uses = {use: counters[use] for use in _CYCLES if use != "dma_slots"}
    if config.dma_slot_bytes:
        uses["dma_slots"] = min(counters["dma_bytes"] // config.dma_slot_bytes, uses["stall_dma"])
        uses["stall_dma"] -= uses["dma_slots"]
    return uses


def first_values(gathered: Mapping[str, Mapping[int, NDArray[Any]]]) -> list[dict[str, Any]]:
    return [
        {
            "variable": name,
            "dpu": dpu,
            "values": " ".join(map(str, row[:_SHOWN_VALUES])) + " …" * (len(row) > _SHOWN_VALUES),
        }
        for name, rows in gathered.items()
        for dpu, row in list(rows.items())[:_SHOWN_DPUS]
    ]
