"""Try a trace on each machine that you could buy, and rank them by speed for their price.

nearmem plan trace.npz --dim 128
nearmem plan clicks.parquet --train --optimizer rowwise-adagrad --machine mine.toml
"""

from argparse import ArgumentParser, Namespace

from nearmem.cli import pool
from nearmem.cli.console import show_table, show_text
from nearmem.cli.flags import add_flags
from nearmem.cli.reading import add_reading_arguments
from nearmem.host_driver.data.options import ReadOptions
from nearmem.models.settings import built
from nearmem.sims.experiments.plan.settings import PlanJob
from nearmem.sims.report import tables
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup

ENGINES = ("model",)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("trace", metavar="TRACE", help=pool.TRACES)
    add_flags(parser, PlanJob)
    add_reading_arguments(parser)


def simulate(args: Namespace, setup: Setup) -> Result:
    from nearmem.sims.experiments.plan.run import run_plan

    job, reading = built(PlanJob, args), built(ReadOptions, args)
    return run_plan(args.trace, job, setup.machine, args.machine, setup.seed, reading)


def show(result: Result, args: Namespace) -> None:
    show_table(tables.from_records("", result.tables[tables.OPTIONS]))
    show_text(result.verdict, then_gap=True)
    for line in tables.remarks_on_runs_not_made(result.to_json()["runs"]):
        show_text(line)
    for remark in result.remarks:
        show_text(f"Note: {remark}")
