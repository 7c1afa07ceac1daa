"""The DRAM model against DRAMsim3."""

from collections.abc import Iterable, Iterator

from nearmem.models.machine import Machine, load_machine
from nearmem.sims.bench.dram import bench_dram
from nearmem.sims.bench.published.figure import Figure
from nearmem.sims.setup import Setup

_SOURCE = (
    "DRAMsim3 at commit 2981759 (Li et al., IEEE Computer Architecture Letters, 2020): share of "
    "peak for uniformly random rows on one channel of DDR4-2400 8 Gb x8. Our controller follows "
    "its policies and queue sizes"
)
_WHY_LATENCY = (
    "DRAMsim3's controller takes about two cycles to pass a request to its bank, and ours takes "
    "none. This matters when only one read is in flight."
)
Point = tuple[str, int, int, int | None, float]
"""The pattern, the bytes in a row, the ranks, the most bursts in flight, and percent of peak."""

DRAMSIM3 = (
    ("read", 64, 1, None, 58.07),
    ("read", 128, 1, None, 93.2),
    ("read", 256, 1, None, 93.76),
    ("update", 64, 1, None, 57.1),
    ("update", 256, 1, None, 85.89),
    ("read", 64, 2, None, 87.57),
    ("read", 256, 2, None, 96.29),
    ("read", 64, 8, None, 89.57),
    ("read", 256, 8, None, 96.68),
    ("read", 64, 1, 1, 6.88),
    ("read", 64, 1, 8, 40.55),
    ("read", 64, 1, 32, 58.25),
    ("read", 64, 1, 64, 58.08),
    ("read", 256, 1, 1, 12.46),
    ("read", 256, 1, 8, 50.63),
    ("read", 256, 1, 32, 92.22),
    ("read", 256, 1, 64, 93.48),
)

# The same traffic and controller, with the timings of each preset.
OTHER_STANDARDS = {
    "ddr5-4800": (
        ("read", 64, 1, None, 60.77),
        ("read", 256, 1, None, 91.2),
        ("read", 64, 2, None, 91.19),
        ("read", 256, 2, None, 97.1),
        ("read", 64, 4, None, 97.23),
        ("read", 256, 4, None, 98.45),
    ),
    "hbm2": (
        ("read", 64, 1, None, 24.57),
        ("read", 256, 1, None, 91.63),
        ("read", 64, 1, 1, 4.26),
        ("read", 64, 1, 32, 24.58),
        ("read", 256, 1, 1, 7.8),
        ("read", 256, 1, 32, 86.66),
    ),
}


def figures(machine: Machine) -> Iterator[Figure]:
    yield from compared(machine, DRAMSIM3, _SOURCE)
    for preset, points in OTHER_STANDARDS.items():
        source = f"DRAMsim3 with the same traffic and controller, and the timings of {preset}"
        yield from compared(load_machine(preset), points, source)


def compared(machine: Machine, points: Iterable[Point], source: str = "") -> Iterator[Figure]:
    setup = Setup(machine=machine)
    for pattern, row_bytes, ranks, in_flight, theirs in points:
        result = bench_dram(
            setup,
            pattern=pattern,
            row_bytes=row_bytes,
            ranks=ranks * machine.dram.channels,
            in_flight=in_flight,
        )
        what = f"{pattern} {row_bytes} B rows, {ranks} rank{'s' * (ranks > 1)}"
        what += f", {in_flight} in flight" if in_flight else ""
        why = _WHY_LATENCY if in_flight == 1 else ""
        yield Figure(source, what, theirs, result.runs[0].metrics["percent_of_peak"], "%", why=why)
