"""Colours. A phase of a run, or a part of its energy, has the same one in every plot."""

import zlib
from collections.abc import Iterable

# Okabe and Ito's colours, which readers with colour blindness can tell apart, and four of Tol's.
BLUE, ORANGE, GREEN, PINK, RED, SKY, GREY, YELLOW, INDIGO, WINE, OLIVE, SILVER = SERIES = (
    "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9",
    "#555555", "#F0E442", "#332288", "#882255", "#999933", "#BBBBBB",
)  # fmt: skip
_SPARE = ("#8C564B", "#44AA99", "#AA4499", "#FFBB78", "#C5B0D5", "#98DF8A", "#117733", "#FF9896")

# Names share a colour only if they belong to different commands, or to time and to energy.
_NAMES = {
    BLUE: ("kernel", "compute", "lookup", "dram_read"),
    ORANGE: ("to_dpu", "fetch", "update", "channel"),
    GREEN: ("from_dpu", "send", "join", "dram_write"),
    PINK: ("launch", "sync", "pcie", "dpu_instructions"),
    RED: ("gate", "gpu_compute", "dpu_link"),
    SKY: ("pool", "dram_activate"),
    GREY: ("host", "upkeep", "host_cpu"),
    YELLOW: ("backlog", "pool_arithmetic", "dpu_bank"),
    INDIGO: ("drain", "pool_standby", "dpu_standby"),
    WINE: ("gpu_idle", "dpu_refresh"),
    OLIVE: ("dram_refresh",),
    SILVER: ("dram_standby",),
}
_FIXED = {name: colour for colour, names in _NAMES.items() for name in names}


def colours_of(names: Iterable[str]) -> dict[str, str]:
    """A name without a fixed colour gets one by its hash, or the next if this plot uses that."""
    chosen: dict[str, str] = {}
    for name in sorted(names):
        first = zlib.crc32(name.encode(errors="replace")) % len(_SPARE)
        free = [each for each in _SPARE[first:] + _SPARE[:first] if each not in chosen.values()]
        chosen[name] = _FIXED.get(name) or (free or _SPARE[first:])[0]
    return chosen
