"""What DPUs have done, as a Run."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from nearmem.hdl.dpu.interface import REISSUE_CYCLES
from nearmem.host_driver.blocks.dpu.api import Account, Dpus
from nearmem.models.machine.dpu import DpuConfig
from nearmem.models.units import period_ps
from nearmem.sims.result import Run
from nearmem.sims.setup import Setup, Stopwatch
from nearmem.sims.system.dpus import dpu_figures, dpu_ledger
from nearmem.sims.system.ledger import Ledger

_SHOWN_DPUS, _SHOWN_VALUES = 4, 8
_STALLS = {
    "stall_dma": "DMA, as the pipeline waits for the bank",
    "stall_sync": "barriers and mutexes, at which the pipeline waits",
    "stall_pipeline": f"having fewer than {REISSUE_CYCLES} tasklets at work",
    "lock_retries": "mutexes, as the pipeline tries one that is taken",
    "dma_slots": "DMA, as it takes the pipeline's issue slot",
}


def run_of(
    name: str, dpus: Dpus, setup: Setup, stopwatch: Stopwatch, arrays: Mapping[str, NDArray[Any]]
) -> Run:
    account = dpus.account
    return summary(
        name,
        dpu_ledger(setup.machine, account, len(dpus.chosen), dpus.count * account.time_ps),
        account,
        setup,
        rtl_cycles=dpus.rtl_cycles,
        wall_s=stopwatch.total_s,
        arrays=arrays,
        timeline=dpus.timeline,
    )


def summary(name: str, ledger: Ledger, account: Account, setup: Setup, **more: Any) -> Run:
    """`more` are further fields of the Run."""
    cycles, uses = account.counters["cycles"], _uses(account.counters, setup.machine.dpu)
    mean_ps = period_ps(setup.machine.dpu.clock_mhz) / max(ledger.dpus, 1)
    stalls_ps = {_STALLS[use]: spent * mean_ps for use, spent in uses.items() if use in _STALLS}
    stalls_ps["uneven work, as DPUs wait for others"] = (
        account.parts_ps["kernel"] - cycles * mean_ps
    )
    run = Run(
        name=name,
        engine=setup.engine,
        rtl_parts=["DPUs"],
        modelled_parts=["DRAM banks"] * (setup.engine == "rtl") + ["the host's link to the DPUs"],
        **dpu_figures(ledger, account, stalls_ps),
        **more,
    )
    if cycles:
        run.metrics["instructions_per_cycle"] = uses["instructions"] / cycles
        run.tables["Cycles of all DPUs"] = [
            {"use": use, "cycles": spent, "percent": round(100 * spent / cycles, 2)}
            for use, spent in uses.items()
        ]
    return run


def _uses(counters: Counter[str], config: DpuConfig) -> dict[str, int]:
    """The RTL counts a slot that a DMA takes under `stall_dma`. Here those are set apart."""
    uses = {use: counters[use] for use in ("instructions", *_STALLS) if use != "dma_slots"}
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
