"""Times one thread of this computer at the host's work, and prints the rates as a machine file."""

from argparse import ArgumentParser, Namespace

from nearmem.cli.flags import add_flag
from nearmem.models.machine.files import FORMAT
from nearmem.models.settings import Setting, whole
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup

ENGINES = ("model",)


def add_arguments(parser: ArgumentParser) -> None:
    add_flag(parser, "repeats", Setting(40, whole(), "of each kernel"))


def simulate(args: Namespace, setup: Setup) -> Result:
    from nearmem.sims.bench.host import bench_host

    return bench_host(args.repeats, setup.seed)


def show(result: Result, args: Namespace) -> None:
    print(f"format = {FORMAT}\n\n[host]")
    for key, value in result["host"].metrics.items():
        skews = [
            f"{run.name} {run.metrics[key]:.3g}" for run in result.runs[:-1] if key in run.metrics
        ]
        print(f"{key} = {value:.3g}" + f"  # {', '.join(skews)}" * bool(skews))
    for title, rows in result.tables.items():
        print(f"\n# {title}")
        for row in rows:
            times = f"{row['loop_ns']:5.2f} {row['model_ns']:5.2f}"
            print(f"# {times}  {row['data']}, in {row['samples_in']}")
