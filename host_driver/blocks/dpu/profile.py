"""Where a program's instructions and its tasklets' time went."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from nearmem.hdl.dpu.interface import SPECIAL_OPCODE, Special
from nearmem.host_driver.blocks.dpu.program import Program

# What a tasklet sleeps for, and the instructions at which it does so.
_SLEEPS = {
    "dma": (Special.DMA_READ, Special.DMA_WRITE),
    "barrier": (Special.BARRIER,),
    "mutex": (Special.LOCK,),
}
_SHARES = ("running", *_SLEEPS)
Sums = Counter[tuple[str, str]]
"""For each function, its `instructions` and the cycles of each of its shares."""
Row = dict[str, str | int | float]


def by_function(program: Program, recorded: NDArray[np.int64]) -> Sums:
    """`recorded` has Space.PROFILE's row for each word of the program's code."""
    retired, before, after = recorded.T
    words = np.frombuffer(program.code, "<u4")
    special = np.where(words & 0x7F == SPECIAL_OPCODE, words >> 12 & 7, 8)
    causes = np.full(len(words), "running", object)
    for cause, instructions in _SLEEPS.items():
        causes[np.isin(special, instructions)] = cause
    # A lock instruction waits before it retires. DMA and the barrier do so afterwards, and
    # that time would otherwise count for the instruction that follows them.
    slept = np.where((causes == "dma") | (causes == "barrier"), after, 0)
    cycles = before + slept - np.roll(slept, 1)

    sums: Sums = Counter()
    for word in np.flatnonzero(retired):
        function = program.places[word].function
        sums[function, "instructions"] += int(retired[word])
        sums[function, causes[word]] += int(cycles[word])
    return sums


def profile_rows(sums: Sums) -> list[Row]:
    """A row for each function, the costliest first.

    `time_percent` is the function's share of all tasklets' time, and the sum of the next four.
    """
    total = max(sum(cycles for (_, share), cycles in sums.items() if share in _SHARES), 1)
    rows: list[Row] = [
        {
            "function": function,
            "instructions": sums[function, "instructions"],
            "time_percent": _percent(sum(sums[function, share] for share in _SHARES), total),
            **{f"{share}_percent": _percent(sums[function, share], total) for share in _SHARES},
        }
        for function in dict.fromkeys(function for function, _ in sums)
    ]
    return sorted(rows, key=lambda row: -float(row["time_percent"]))


def _percent(cycles: int, total: int) -> float:
    return round(100 * cycles / total, 2)
