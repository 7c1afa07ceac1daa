"""Runs all three blocks and both schedulers, each beside its baseline, on built-in data.

The first run compiles the RTL, which takes a few minutes.
"""

from argparse import ArgumentParser, Namespace

from rich.table import Table

from nearmem.cli.console import show_text, stdout
from nearmem.sims.report.quantities import MISSING, quantity
from nearmem.sims.result import Result, Run
from nearmem.sims.setup import Setup

ENGINES = ("rtl", "model")
MACHINE = "server,rtx4090"
_COLUMNS = {"": 33, "simulated": 9, "moved": 7, "quality": 14, "verified": 8}


def add_arguments(parser: ArgumentParser) -> None:
    pass


def simulate(args: Namespace, setup: Setup) -> Result:
    from nearmem.sims.experiments.demo import run_demo

    return run_demo(setup)


def show(result: Result, args: Namespace) -> None:
    from nearmem.sims.experiments.demo import JOBS, gain

    console = stdout()
    console.print(
        "What do you gain by moving less? Each job is set against its fastest baseline.\n"
    )
    for number, (name, job) in enumerate(JOBS.items()):
        console.print(job.title, style="bold", end="")
        console.print(f" ({job.data})")
        table = Table(box=None, show_header=not number, header_style="dim")
        for heading, width in _COLUMNS.items():
            table.add_column(heading, width=width, justify="right" if heading else "left")
        runs = [result[f"{name}/{variant}"] for variant in job.roles]
        for (variant, role), run in zip(job.roles.items(), runs, strict=True):
            costs = quantity("time_s", run.time_s), quantity("link_bytes", run.link_bytes)
            checks = _quality(run, runs[0]), quantity("verified", run.verified)
            table.add_row(f"{variant}: {role}", *costs, *checks)
        console.print(table)
        console.print(f" {gain(result, name)}\n", style="green", width=100)
    show_text(_provenance(result))
    show_text("`nearmem demo --out DIR` draws this; `nearmem --help` lists what else to try.")


def _quality(run: Run, baseline: Run) -> str:
    if (accuracy := run.metrics.get("accuracy")) is not None:
        return f"accuracy {accuracy:.3f}"
    if run.digest is None:
        return MISSING
    if run is baseline:
        return "exact"
    return "same bits" if run.digest == baseline.digest else "sums reordered"


def _provenance(result: Result) -> str:
    if not (cycles := sum(run.rtl_cycles for run in result)):
        return "These times come from the model, not from RTL."
    return (
        f"The data passed through {cycles / 1e6:,.0f} million cycles of RTL; verified means equal "
        "to NumPy, bit for bit. DRAM, links, the host and GPU arithmetic are modelled."
    )
