"""Moves scattered rows through one DMA engine and its link, and gives the payload's rate."""

from argparse import ArgumentParser, Namespace

from nearmem.cli.flags import add_flags
from nearmem.models.settings import built
from nearmem.sims.bench.pcie import PcieJob, bench_pcie
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup

ENGINES = ("rtl", "model")


def add_arguments(parser: ArgumentParser) -> None:
    add_flags(parser, PcieJob)


def simulate(args: Namespace, setup: Setup) -> Result:
    return bench_pcie(setup, built(PcieJob, args))
