"""Time and memory to read a generated click log, as `embed` and as `linear` read it."""

from argparse import ArgumentParser, Namespace

from nearmem.cli.flags import add_flag
from nearmem.models.settings import Setting, several, whole
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup

ENGINES = ("model",)


def add_arguments(parser: ArgumentParser) -> None:
    sizes = several(whole(), "N,N,…")
    add_flag(parser, "rows", Setting("1e5,1e6", sizes, "the sizes of the logs"))


def simulate(args: Namespace, setup: Setup) -> Result:
    from nearmem.sims.bench.read import bench_read

    return bench_read(args.rows, setup.seed)
