"""Microbenchmarks that have been measured on UPMEM's hardware: a copy, three of the PrIM suite
(Gómez-Luna et al., arXiv 2105.03814), and the host's transfers."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from nearmem.hdl.dpu.interface import DMA_ALIGN_BYTES, DMA_MAX_BYTES
from nearmem.host_driver import progress
from nearmem.host_driver.blocks.dpu.api import checked_count
from nearmem.host_driver.blocks.dpu.compiler import compile_program
from nearmem.host_driver.data import limits
from nearmem.models.errors import InputError
from nearmem.models.reference.comparison import require_same_bits
from nearmem.models.settings import Checked, like, setting, whole
from nearmem.models.timing.dpu import link as dpu_link
from nearmem.models.units import seconds
from nearmem.sims.bench.dpu.kernels import HEAP, KERNELS
from nearmem.sims.blocks.dpu.open import open_dpus
from nearmem.sims.experiments.kernel.settings import KernelJob
from nearmem.sims.experiments.kernel.summary import run_of
from nearmem.sims.result import Result, Run
from nearmem.sims.setup import Setup, Stopwatch

_CYCLES_PER_S = 5e6
_CYCLES_PER_BLOCK = 150
_HOST_COPIES = 3  # the input, the simulated banks, and the results


def source_of(name: str) -> Path:
    return Path(__file__).with_name(f"{name}.c")


@dataclass(frozen=True, kw_only=True)
class DpuJob(Checked):
    dpus: int = like(KernelJob, "dpus")
    size: int | None = setting(None, whole("SIZE"), "of the job", "a few milliseconds' worth")
    tasklets: int | None = like(KernelJob, "tasklets")
    block_bytes: int = setting(1024, whole("B"), "the size of each DMA")


def bench_kernel(setup: Setup, name: str, job: DpuJob) -> Result:
    """`size` is split over the DPUs, and each one's share is rounded up to whole DMAs."""
    dpus, block_bytes = job.dpus, job.block_bytes
    if block_bytes % DMA_ALIGN_BYTES or not 0 < block_bytes <= DMA_MAX_BYTES:
        raise InputError(
            f"blocks of {block_bytes:,} B: expected a multiple of {DMA_ALIGN_BYTES}, "
            f"up to {DMA_MAX_BYTES:,}"
        )
    kernel, config = KERNELS[name], setup.machine.dpu
    size = job.size or kernel.default_size
    share = -(-size // (checked_count(dpus) * kernel.granule)) * kernel.granule
    defines = {"BLOCK_BYTES": block_bytes}
    program = compile_program(source_of(name), config, tasklets=job.tasklets, defines=defines)
    share_bytes, bank_bytes = share * kernel.mram_bytes_per_item, program.symbol(HEAP).size_bytes
    if share_bytes > bank_bytes:
        raise InputError(
            f"{name} of {size:,} {kernel.item}s needs {share_bytes:,} B on each DPU, but a bank "
            f"has {bank_bytes:,} B; use {-(-share_bytes * dpus // bank_bytes):,} DPUs or more"
        )
    limits.require_memory(f"{name} of {size:,} {kernel.item}s", _HOST_COPIES * share_bytes * dpus)
    cycles = share * kernel.cycles_per_item + share_bytes / block_bytes * _CYCLES_PER_BLOCK / 2
    if (minutes := dpus * cycles / _CYCLES_PER_S / 60) > 2:
        progress.note(
            f"{name} will take roughly {minutes:.0f} min of CPU time; try a smaller --size."
        )

    with open_dpus(setup, dpus) as devices:
        devices.load(program)
        with (stopwatch := Stopwatch()).running(), progress.task(f"Running {name}"):
            ours, expected = kernel.run(devices, share, np.random.default_rng(setup.seed))
        run = run_of(name, devices, setup, stopwatch, {"result": ours})
    if setup.verifies:
        require_same_bits(name, run.arrays, {"result": expected})
        run.verified = True
    for counter in ("instructions", "cycles"):
        run.metrics[f"{counter}_per_{kernel.item}"] = (run.counters[counter] or 0) / (share * dpus)
    used = asdict(job) | {"size": size, "tasklets": program.tasklets}
    return Result(command="bench dpu", config=setup.config(kernel=name, **used), runs=[run])


def bench_link(setup: Setup, *, dpus: int = 1, size: int | None = None) -> Result:
    """One transfer of `size` bytes to each DPU, and one back. No RTL takes part in these."""
    config = setup.machine.dpu
    size = size or min(1 << 20, config.mram_bytes)
    if size > config.mram_bytes:
        raise InputError(f"{size:,} B for each DPU, but a bank has {config.mram_bytes:,} B")
    parts_s = {
        "to_dpu": seconds(dpu_link.transfer_ps(config, "to_dpu", checked_count(dpus), size)),
        "from_dpu": seconds(dpu_link.transfer_ps(config, "from_dpu", dpus, size)),
    }
    run = Run(
        name="link",
        engine="model",
        time_s=sum(parts_s.values()),
        breakdown_s=parts_s,
        link_bytes=2 * dpus * size,
        metrics={f"{part}_gb_per_s": dpus * size / each / 1e9 for part, each in parts_s.items()},
        modelled_parts=["the host's link to the DPUs"],
    )
    job = setup.config(kernel="link", dpus=dpus, size=size)
    return Result(command="bench dpu", config=job, runs=[run])
