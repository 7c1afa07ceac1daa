"""Recompute every published figure that nearmem can be held against, and print it beside ours."""

from argparse import ArgumentParser, Namespace

from nearmem.cli.console import show_table, show_text
from nearmem.cli.flags import reader
from nearmem.models.settings import one_of, several
from nearmem.sims.bench import validation
from nearmem.sims.report.tables import TextTable
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup

ENGINES = ("rtl",)
MACHINE = "recnmp"  # the published figures of DRAM and of pooling are for one DDR4 channel


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--only",
        type=reader("part", several(one_of(validation.PARTS))),
        default=list(validation.PARTS),
        metavar=",".join(validation.PARTS),
        help="the parts to recompute (default: all)",
    )
    parser.add_argument("--markdown", action="store_true", help="print a Markdown page")


def simulate(args: Namespace, setup: Setup) -> Result:
    return validation.validate(args.only, setup)


def show(result: Result, args: Namespace) -> None:
    if args.markdown:
        print(validation.markdown(result), end="")
        return
    for run in result:
        for source, rows, notes in validation.by_source(run):
            show_table(
                TextTable(f"{validation.PARTS[run.name]}. {source}", validation.HEADER, rows)
            )
            if notes:
                show_text("\n".join(notes), then_gap=True)
    show_text(result.verdict)
