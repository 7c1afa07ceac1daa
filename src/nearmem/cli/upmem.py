"""Build or run a C program for UPMEM's SDK, unchanged, on DPUs in RTL.

COMMAND runs with our dpu-upmem-dpurte-clang and dpu-pkg-config on its PATH, and with the simulator
behind the host library. Its output and its exit status pass through.

  nearmem upmem -- make NR_DPUS=4
  nearmem upmem -- ./bin/host_code
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from nearmem.cli.console import show_result
from nearmem.cli.flags import add_flags
from nearmem.models.settings import built
from nearmem.sims.experiments.upmem.run import run_upmem
from nearmem.sims.experiments.upmem.settings import UpmemJob
from nearmem.sims.experiments.upmem.summary import EXIT_STATUS
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup

ENGINES = ("rtl",)
MACHINE = "upmem"


def add_arguments(parser: ArgumentParser) -> None:
    add_flags(parser, UpmemJob)


def simulate(args: Namespace, setup: Setup) -> Result:
    return run_upmem(job_of(args, args.command), setup)


def job_of(args: Namespace, command: Sequence[str] = ()) -> UpmemJob:
    return built(UpmemJob, args, command=command, output_to_stderr=args.json)


def show(result: Result, args: Namespace) -> None:
    """A command that gave the DPUs no work, such as a build, gets no summary."""
    if result.runs[0].time_s:
        print()
        show_result(result)


def exit_status(result: Result) -> int:
    return result.runs[0].counters[EXIT_STATUS] or 0
