"""Compiles a program, launches it once, and gathers its variables."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver import progress
from nearmem.host_driver.blocks.dpu.compiler import program_from
from nearmem.host_driver.blocks.dpu.driver import DpuDriver
from nearmem.host_driver.blocks.dpu.image import HEADER, write_image
from nearmem.host_driver.blocks.dpu.program import Program
from nearmem.host_driver.blocks.dpu.titles import ACTIVE_TASKLETS, BY_FUNCTION, BY_LINE
from nearmem.host_driver.upmem.profiles import Profiles
from nearmem.models.errors import InputError
from nearmem.models.reference.comparison import digest_of
from nearmem.sims.blocks.dpu.open import open_dpus
from nearmem.sims.experiments.kernel.settings import KernelJob
from nearmem.sims.experiments.kernel.summary import first_values, run_of
from nearmem.sims.result import Result, Run
from nearmem.sims.setup import Setup, Stopwatch

OUTPUT = "Output"


def run_kernel(job: KernelJob, setup: Setup) -> Result:
    """Nothing says what a user's program should compute, so the run is not verified."""
    program = program_from(job.sources, setup.machine.dpu, **job.compiler_options)
    if job.image:
        write_image(program, setup.machine.dpu, job.image)
        progress.note(f"Wrote {job.image / HEADER}")
    if job.wants_only_image:
        run = Run(
            name="kernel", engine=setup.engine, time_s=None, not_run="only its image was made"
        )
    else:
        run = _launch(job, program, setup)
    inputs = {**job.scatter, **{name: np.asarray(each) for name, each in job.broadcast.items()}}
    config = setup.config(
        **job.compiler_options | {"tasklets": program.tasklets, "stack_bytes": program.stack_bytes},
        sources=job.sources,
        dpus=job.dpus,
        only=job.only,
        max_cycles=job.max_cycles,
        input_digests={name: digest_of({name: array}) for name, array in inputs.items()},
    )
    return Result(command="kernel", config=config, runs=[run])


def _launch(job: KernelJob, program: Program, setup: Setup) -> Run:
    chosen = range(job.dpus) if job.only is None else job.only
    for name, (dtype, counts) in job.gather.items():
        size_bytes = int(np.max(counts or 1)) * program.dtype(name, dtype).itemsize
        program.symbol(name).require_room(0, size_bytes)
    shards = {name: _split(name, array, len(chosen)) for name, array in job.scatter.items()}

    in_rtl, stopwatch = setup.engine == "rtl", Stopwatch()
    with (
        open_dpus(setup, job.dpus, profile=in_rtl, max_cycles=job.max_cycles) as dpus,
        dpus.only(chosen),
    ):
        dpus.load(program)
        with stopwatch.running(), progress.task(f"Running {job.sources[0].name}"):
            for name, rows in shards.items():
                dpus.scatter(name, rows)
            for name, values in job.broadcast.items():
                dpus.broadcast(name, values)
            output = dpus.launch().output
            gathered = {name: dpus.gather(name, *wanted) for name, wanted in job.gather.items()}
        # Rows of unequal lengths are saved one after another.
        arrays = {n: np.concatenate(x) if isinstance(x, list) else x for n, x in gathered.items()}
        run = run_of("kernel", dpus, setup, stopwatch, arrays)
        run.tables |= _profile(dpus) if in_rtl else {BY_FUNCTION: []}
    by_dpu = {name: dict(zip(chosen, rows, strict=True)) for name, rows in gathered.items()}
    run.tables["Gathered"] = first_values(by_dpu)
    run.tables[OUTPUT] = [{"dpu": dpu, "text": text} for dpu, text in output.items()]
    return run


def _profile(dpus: DpuDriver) -> dict[str, list[dict[str, Any]]]:
    """With one program and one launch, the other tables and cells would say nothing."""
    (profiles := Profiles()).note_launch(dpus, "", 0)
    tables, left_out = profiles.tables(), ("program", "launch", "last_launch")
    return {
        title: [{key: row[key] for key in row if key not in left_out} for row in tables[title]]
        for title in (BY_FUNCTION, BY_LINE, ACTIVE_TASKLETS)
    }


def _split(name: str, array: NDArray[Any], dpus: int) -> NDArray[Any]:
    if not array.ndim or len(array) % dpus:
        raise InputError(
            f"{name}: an array of shape {list(array.shape)} does not split over {dpus} DPUs; "
            f"expected its first axis to be a multiple of {dpus}"
        )
    return array.reshape(dpus, array.size // dpus)
