"""Times one thread of this computer at the host's work, and prints the rates as a machine file."""

from argparse import ArgumentParser, Namespace

from nearmem.cli.values import count
from nearmem.models.machine.files import FORMAT
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup

ENGINES = ("model",)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--repeats", type=count, default=40, metavar="N", help="of each kernel (default: 40)"
    )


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
