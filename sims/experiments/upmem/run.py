"""Runs the command with DPUs in RTL behind the host library."""

import shlex

from nearmem.host_driver.blocks.dpu.driver import DpuDriver
from nearmem.host_driver.upmem.server import run_command
from nearmem.host_driver.upmem.totals import Totals
from nearmem.sims.blocks.dpu.open import open_dpus
from nearmem.sims.experiments.upmem.settings import UpmemJob
from nearmem.sims.experiments.upmem.summary import energy_j, remarks, run_of
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup, Stopwatch


def run_upmem(job: UpmemJob, setup: Setup) -> Result:
    """Only the program knows what it should compute, so the run is not verified."""

    def allocate(count: int) -> DpuDriver:
        return open_dpus(setup, count, profile=True, max_cycles=job.max_cycles)

    totals, all_dpus = Totals(setup.machine, energy_j), job.dpus or setup.machine.dpu.dpus_per_rank
    with (stopwatch := Stopwatch()).running():
        status = run_command(
            job.command, totals, allocate, all_dpus=all_dpus, output_to_stderr=job.output_to_stderr
        )
    config = setup.config(
        command=job.command,
        description=shlex.join(job.command),
        dpus=totals.most_dpus,
        programs=sorted(totals.program_files),
        all_dpus=all_dpus,
        max_cycles=job.max_cycles,
    )
    run = run_of(totals, status, setup, stopwatch)
    return Result(command="upmem", config=config, runs=[run], remarks=remarks(totals, status))
