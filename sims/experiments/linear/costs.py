"""What a linear run cost: its bounds, its energy and its bottleneck."""

import math

from nearmem.hdl.dpu.interface import REISSUE_CYCLES
from nearmem.host_driver.linear.job import Job
from nearmem.host_driver.linear.plan import Summary
from nearmem.models import energy
from nearmem.models.machine import Machine
from nearmem.models.machine.dpu import DpuConfig
from nearmem.models.timing.dpu import link
from nearmem.models.timing.dpu.kernel import least_dma_cycles
from nearmem.models.units import period_ps, seconds
from nearmem.sims.blocks.dpu.model.phases import Phases
from nearmem.sims.result import Run

_PARTS = {
    "kernel": "the kernel",
    "launch": "starting and stopping the DPUs, {launches:,} times",
    "to_dpu": "sending models to the DPUs",
    "from_dpu": "fetching results from the DPUs",
    "host": "the host's averaging",
}


def rough_step_cycles(job: Job) -> float:
    """One DPU's cycles for a step, within a factor of two. It needs no fit to the RTL."""
    work, kernel = job.work, job.layout.kernel
    per_value = 80 if kernel.is_sparse and not kernel.is_resident else 17
    per_tasklet = per_value * work.row_values + 30 * work.columns + 60 * work.samples + 60
    clears = kernel.is_sparse and job.algorithm.name == "ga-sgd"
    return float(kernel.tasklets * per_tasklet.mean() + clears * 5 * job.layout.width)


def add_costs(run: Run, job: Job, data: Summary, machine: Machine) -> None:
    """A value is one stored feature of one sample, the bias included."""
    plan, config = job.plan, machine.dpu
    batches = (run.counters["steps"] or 0) + (run.counters["gradients"] or 0)
    shard_values = data.nonzeros * math.ceil(plan.samples / plan.dpus)
    values = max(batches * shard_values / plan.batches, 1)
    cycle_s = seconds(period_ps(config.clock_mhz))
    cycles = run.breakdown_s["kernel"] / cycle_s
    bank_cycles = sum(
        times * float(least_dma_cycles(phase, config).sum(axis=-1).mean())
        for times, _, phase in Phases(job.work).of_run(run.counters)
    )
    # A 32 × 16 product for the margin and a 16 × 16 one for the gradient; for ones, two additions.
    multiplies = 2 if job.layout.kernel.is_binary else 8 + 4 if config.multiplier == 8 else 2 + 1
    moving_s = _moving_s(run, plan.dpus, config)
    run.metrics |= {
        "cycles_per_value": cycles / values,
        "multiplier_bound_cycles_per_value": multiplies,
        "dma_bound_cycles_per_value": bank_cycles / values,
        # The host reaches a DPU only while it is stopped, so the link's time adds to the kernel's.
        "bound_s": sum(moving_s.values()) + max(bank_cycles, multiplies * values) * cycle_s,
    }
    run.bottleneck = _bottleneck(run, job, bank_cycles / max(cycles, 1), moving_s)
    run.energy_parts_j = _energy(run, plan.dpus, machine)
    run.energy_j = sum(run.energy_parts_j.values())


def _moving_s(run: Run, dpus: int, config: DpuConfig) -> dict[str, float]:
    """The time that the run's bytes take on the link each way, without the transfers' latency."""
    moving_s = {}
    for part in "to_dpu", "from_dpu":
        bytes_per_dpu = (run.counters.get(f"{part}_bytes") or 0) // dpus
        moving_s[part] = seconds(link.least_transfer_ps(config, part, dpus, bytes_per_dpu))
    return moving_s


def _energy(run: Run, dpus: int, machine: Machine) -> energy.Parts:
    """One thread of the host is taken to be busy whenever the DPUs are not."""
    time_s = run.time_s or 0
    on_dpus = energy.dpus(
        machine,
        dpus=dpus,
        time_s=time_s,
        instructions=run.counters.get("instructions") or 0,
        bank_bytes=run.counters.get("dma_bytes") or 0,
        link_bytes=run.link_bytes or 0,
    )
    on_host = energy.host(machine, thread_s=time_s - run.breakdown_s["kernel"])
    return energy.combined(on_dpus, on_host)


def _bottleneck(run: Run, job: Job, bank_share: float, moving_s: dict[str, float]) -> str:
    part = max(run.breakdown_s, key=run.breakdown_s.__getitem__)
    share = run.breakdown_s[part] / (run.time_s or 1)
    words = f"{_PARTS[part].format(**run.counters)} ({share:.0%} of the time)"
    if part == "kernel":
        return f"{words}, limited by {_kernel_limit(job, bank_share)}"
    if part in moving_s:
        is_full = moving_s[part] > run.breakdown_s[part] / 2
        return f"{words}, limited by the link's {'bandwidth' if is_full else 'latency'}"
    return words


def _kernel_limit(job: Job, bank_share: float) -> str:
    kernel = job.layout.kernel
    if bank_share > 0.5:
        return "DMA to the bank"
    if job.plan.batch < min(REISSUE_CYCLES, kernel.tasklets):
        return "batches too small to share out the cost of a step"
    if kernel.tasklets < REISSUE_CYCLES:
        return "too few tasklets to fill the pipeline"
    return "one instruction a cycle"
