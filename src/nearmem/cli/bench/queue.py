"""CPU time and work for an operation of Frugal's two-level queue, beside a binary heap's."""

from argparse import ArgumentParser, Namespace

from nearmem.cli.console import show_table, show_text
from nearmem.cli.flags import add_flag
from nearmem.models.settings import Setting, several, whole
from nearmem.sims.report.tables import details
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup

ENGINES = ("model",)


def add_arguments(parser: ArgumentParser) -> None:
    sizes = several(whole(), "N,N,…")
    add_flag(parser, "entries", Setting("1e4,1e5,1e6,1e7", sizes, "the sizes of the queue"))
    about = "at each size, a third each of pops, inserts and moves"
    add_flag(parser, "operations", Setting(1_500_000, whole(), about, "1.5e6"))
    add_flag(parser, "batch", Setting(2048, whole("B"), "entries a call"))


def simulate(args: Namespace, setup: Setup) -> Result:
    from nearmem.sims.bench.queue import bench_queue

    return bench_queue(args.entries, args.operations, args.batch, setup.seed)


def show(result: Result, args: Namespace) -> None:
    for table in details(result.to_json()):
        show_table(table)
    show_text(result.verdict)
