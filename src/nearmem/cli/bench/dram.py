"""Reads or updates uniformly random rows through the DRAM model, and gives the share of peak."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from nearmem.cli.values import count, one_of

if TYPE_CHECKING:
    from nearmem.sims.result import Result
    from nearmem.sims.setup import Setup


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--pattern",
        type=one_of("pattern", ("read", "update")),
        default="read",
        help="read, or update: read each burst and then write it (default: %(default)s)",
    )
    parser.add_argument(
        "--row-bytes", type=count, default=64, metavar="B", help="a multiple of 64 (default: 64)"
    )
    parser.add_argument("--ranks", type=count, metavar="R", help="in all (default: one a channel)")
    parser.add_argument(
        "--in-flight",
        type=count,
        metavar="N",
        help="64 B reads outstanding on a channel (default: as many as its queues take)",
    )


def simulate(args: Namespace, setup: "Setup") -> "Result":
    from nearmem.sims.bench.dram import bench_dram

    return bench_dram(
        setup,
        pattern=args.pattern,
        row_bytes=args.row_bytes,
        ranks=args.ranks,
        in_flight=args.in_flight,
    )
