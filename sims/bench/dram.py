"""The share of a channel's peak bandwidth that random rows get from the DRAM model."""

import numpy as np

from nearmem.models.errors import InputError
from nearmem.models.machine import load_machine
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.text import unknown
from nearmem.models.units import seconds
from nearmem.sims.blocks.pool.native.host import HostMemory
from nearmem.sims.result import Result, Run
from nearmem.sims.setup import Setup, Stopwatch

PATTERNS = ("read", "update")
BURSTS = 200_000  # enough for dozens of refreshes
_MAX_ROW_BYTES = 1 << 20


def bench_dram(
    setup: Setup,
    *,
    pattern: str = "read",
    row_bytes: int = 64,
    ranks: int | None = None,
    in_flight: int | None = None,
) -> Result:
    """Reads uniformly random aligned rows. `update` writes each burst back once it has come.

    By default there is one rank on each channel.
    """
    ranks = setup.machine.dram.channels if ranks is None else ranks
    if pattern not in PATTERNS:
        raise unknown("pattern", pattern, PATTERNS)
    if row_bytes % BURST_BYTES or not 0 < row_bytes <= _MAX_ROW_BYTES:
        raise InputError(
            f"rows of {row_bytes} B: expected a multiple of {BURST_BYTES}, up to {_MAX_ROW_BYTES}"
        )
    machine = load_machine(setup.machine, {"host.cache_mb": 0}).with_ranks(ranks)
    memory = HostMemory(machine, ranks, bursts_in_flight=in_flight)
    rows = max(int(ranks * machine.dram.rank_gib * 2**30) // row_bytes, 1)
    chosen = np.random.default_rng(setup.seed).integers(
        rows, size=BURSTS * BURST_BYTES // row_bytes
    )
    with (stopwatch := Stopwatch()).running():
        time_ps = memory.access(chosen * row_bytes, row_bytes, write=pattern == "update")

    counters = memory.counters()
    bursts = counters["dram_reads"] + counters["dram_writes"]
    percent = 100 * bursts * machine.dram.burst_ps / machine.dram.channels / time_ps
    gb_per_s = bursts * BURST_BYTES / seconds(time_ps) / 1e9
    run = Run(
        name=pattern,
        engine="model",
        time_s=seconds(time_ps),
        breakdown_s={"dram": seconds(time_ps)},
        link_bytes=bursts * BURST_BYTES,
        metrics={
            "percent_of_peak": percent,
            "gb_per_s": gb_per_s,
            "bursts_per_activate": bursts / counters["activates"],
        },
        counters={name: counters[name] for name in ("activates", "dram_reads", "dram_writes")},
        wall_s=stopwatch.total_s,
        modelled_parts=["DRAM and its controller", *["CXL link"] * machine.cxl.enabled],
    )
    config = setup.config(pattern=pattern, row_bytes=row_bytes, ranks=ranks, in_flight=in_flight)
    verdict = f"Random {row_bytes} B rows get {gb_per_s:.1f} GB/s, which is {percent:.1f}% of peak."
    if machine.cxl.enabled:
        verdict += f" The CXL link carries at most {machine.cxl.gb_per_s:g} GB/s each way."
    remarks = setup.machine.channels_remark(ranks)
    return Result(command="bench dram", config=config, runs=[run], verdict=verdict, remarks=remarks)
