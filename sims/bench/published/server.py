"""The bandwidth of the preset `server` against the real machine's."""

from collections.abc import Iterator

import numpy as np

from nearmem.models.machine import Machine, load_machine
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.units import PS_PER_NS
from nearmem.sims.bench.published.figure import Figure
from nearmem.sims.system.memory.controllers import Controllers, Mode

_SOURCE = (
    "Mess (bsc-mem/Mess-Results at commit 16ab1d60, MN5-GPP): the peak bandwidth of one Xeon "
    "Platinum 8480+ with a DDR5-4800 module on each channel. Ours is for random 256 B rows"
)
_POINTS = (  # the ranks on a channel, the reads for each write, and GB/s
    (2, None, 263),
    (2, 2, 229),
    (2, 1, 224),
    (1, None, 237),  # the middle of 233 to 241
    (1, 2, 195),
)
_ROWS, _ROW_BYTES = 200_000, 256


def figures(machine: Machine) -> Iterator[Figure]:
    for ranks, reads, theirs in _POINTS:
        memory = Controllers(load_machine("server").with_ranks(16 * ranks), cached=False)
        rows = _ROW_BYTES * np.random.default_rng(0).integers(2**28, size=(2, _ROWS))
        modes = {None: [Mode.READ], 2: [Mode.READ, Mode.UPDATE], 1: [Mode.UPDATE]}[reads]
        parts = [
            memory.access(own, _ROW_BYTES, mode) for own, mode in zip(rows, modes, strict=False)
        ]
        size_bytes = BURST_BYTES * sum(part.reads + part.writes for part in parts)
        ours = size_bytes * PS_PER_NS / sum(part.time_ps for part in parts)
        what = f"{reads} read{'s' * (reads > 1)} to a write" if reads else "reads"
        what += f", {ranks} rank{'s' * (ranks > 1)}"
        yield Figure(_SOURCE, what, theirs, ours, "GB/s", calibrated=ranks == 2)
