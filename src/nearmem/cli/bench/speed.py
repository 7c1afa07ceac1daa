"""Runs each block on a real job under each simulator, and gives the cycles a second.

simd, verilator, cxxrtl  the whole job on one core: driver, DRAM and link included
bare                     one Verilated instance in a loop of its own, fed its recorded inputs
amaranth, icarus         a stretch of those inputs under Amaranth's simulator, and under cocotb
two-cores, model         the whole job on two cores, and with --engine model
wide                     four times as many units, on one core and on two
tenfold                  the job at one and ten times its size, with peak memory
"""

from argparse import ArgumentParser, Namespace

from nearmem.cli.console import show_table, show_text
from nearmem.cli.flags import add_flag, reader
from nearmem.hdl.lib.design import BLOCKS
from nearmem.models.settings import Setting, number, one_of, several
from nearmem.sims.bench.speed import WAYS
from nearmem.sims.report.tables import from_records
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup

ENGINES = ("rtl",)
MACHINE = "recnmp"


def add_arguments(parser: ArgumentParser) -> None:
    for word, known in (("block", BLOCKS), ("way", WAYS)):
        parser.add_argument(
            f"--{word}s",
            type=reader(word, several(one_of(known))),
            default=known,
            metavar=f"{word.upper()},…",
            help=f"some of {', '.join(known)} (default: all)",
        )
    scale = number("SCALE", least=0.01, most=100)
    add_flag(parser, "scale", Setting(1, scale, "of the jobs' sizes"))


def simulate(args: Namespace, setup: Setup) -> Result:
    from nearmem.sims.bench.speed.comparison import bench_speed

    return bench_speed(setup, args.blocks, args.ways, args.scale)


def show(result: Result, args: Namespace) -> None:
    for block, job in result.config["jobs"].items():
        runs = [run for run in result if run.name.startswith(f"{block}/")]
        rows = [{"run": run.name, "wall_s": run.wall_s, **run.metrics} for run in runs]
        show_table(from_records(job, rows))
    show_text(result.verdict)
