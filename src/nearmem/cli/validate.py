"""Recompute every published figure that nearmem can be held against, and print it beside ours.

The part `host` measures this computer instead, and compares its simulation with PyTorch.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from nearmem.cli.console import show_table, show_text
from nearmem.cli.flags import reader
from nearmem.models.errors import InputError
from nearmem.models.settings import one_of, several
from nearmem.models.text import read_text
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
    parser.add_argument(
        "--update", type=Path, metavar="PAGE", help="replace those parts in such a page"
    )


def simulate(args: Namespace, setup: Setup) -> Result:
    page = args.update and read_text(args.update)
    if args.update and not page.startswith(validation.TITLE):
        raise InputError(f"{args.update}: expected a page that begins with {validation.TITLE!r}")
    result = validation.validate(args.only, setup)
    if args.update:
        args.update.write_text(validation.updated(page, result), encoding="utf-8")
    return result


def show(result: Result, args: Namespace) -> None:
    if args.markdown:
        print(validation.markdown(result), end="")
        return
    for run in result:
        for about, header, rows, notes in validation.tables(run):
            show_table(TextTable(f"{validation.PARTS[run.name]}. {about}", header, rows))
            if notes:
                show_text("\n".join(notes), then_gap=True)
    show_text(result.verdict)
