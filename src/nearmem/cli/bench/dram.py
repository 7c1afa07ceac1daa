"""Reads or updates uniformly random rows through the DRAM model, and gives the share of peak."""

from argparse import ArgumentParser, Namespace

from nearmem.cli.flags import add_flag
from nearmem.models.settings import Setting, one_of, whole
from nearmem.sims.bench.dram import PATTERNS, bench_dram
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup

_FLAGS = {
    "pattern": Setting("read", one_of(PATTERNS), "update reads each burst and then writes it"),
    "row_bytes": Setting(64, whole("B"), "a multiple of 64"),
    "ranks": Setting(None, whole("R"), "in all", "one a channel"),
    "in_flight": Setting(
        None, whole(), "64 B reads outstanding on a channel", "as many as its queues take"
    ),
}


def add_arguments(parser: ArgumentParser) -> None:
    for name, about in _FLAGS.items():
        add_flag(parser, name, about)


def simulate(args: Namespace, setup: Setup) -> Result:
    return bench_dram(setup, **{name: getattr(args, name) for name in _FLAGS})
