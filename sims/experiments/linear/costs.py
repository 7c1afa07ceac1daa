"""What a linear run cost, and what limits its kernel."""

import math
from typing import Any

import numpy as np

from nearmem.hdl.dpu.interface import REISSUE_CYCLES
from nearmem.host_driver.blocks.dpu.api import Account
from nearmem.host_driver.linear.job import Job
from nearmem.host_driver.linear.plan import Summary
from nearmem.models.units import period_ps, seconds
from nearmem.sims.blocks.dpu.model.phases import Phases
from nearmem.sims.system.dpus import KERNEL, dpu_figures, dpu_ledger
from nearmem.sims.system.events import Event
from nearmem.sims.system.ledger import Ledger


def rough_step_cycles(job: Job) -> float:
    """One DPU's cycles for a step, within a factor of two. It needs no fit to the RTL."""
    work, kernel = job.work, job.layout.kernel
    per_value = 3 if job.program.needs["dot_product"] and not kernel.is_sparse else 17
    per_tasklet = per_value * work.row_values + 20 * work.columns + 60 * work.samples + 60
    per_tasklet += kernel.gathers * (40 * work.fetched_values + 70 * work.columns)
    clears = kernel.is_sparse and job.algorithm.name == "ga-sgd"
    return float(kernel.tasklets * per_tasklet.mean() + clears * 5 * job.layout.width)


def figures(account: Account, host: Ledger, job: Job, data: Summary) -> dict[str, Any]:
    """The Run's fields that follow from the DPUs' account and the host's ledger. A value is one
    stored feature of one sample, the bias included."""
    machine = host.machine
    plan, kernel, counters = job.plan, job.layout.kernel, account.counters
    ledger = dpu_ledger(machine, account, plan.dpus, plan.dpus * account.time_ps)
    ledger.ranks, ledger.counts = host.ranks, ledger.counts + host.counts
    for times, _, phase in Phases(job.work).of_run(counters):
        reads = np.broadcast_to(phase.reads, job.work.samples.shape).sum(axis=-1).mean()
        ledger.add(Event.DPU_DMA_READ, plan.dpus * times * reads)
    kernel_ps, busy_ps = account.parts_ps["kernel"], [ledger.busy_ps().get(p, 0) for p in KERNEL]
    stall = "waiting for DMA, and at barriers"
    if kernel.tasklets < REISSUE_CYCLES:
        stall = "too few tasklets to fill the pipeline"
    fields = dpu_figures(ledger, account, {stall: kernel_ps - max(busy_ps)})
    if plan.batch < min(REISSUE_CYCLES, kernel.tasklets):
        fields["bottleneck"] += ", with batches too small to share out the cost of a step"

    batches = counters["steps"] + counters["gradients"]
    values = max(batches * data.nonzeros * math.ceil(plan.samples / plan.dpus) / plan.batches, 1)
    cycle_ps = period_ps(machine.dpu.clock_mhz)
    # A 32 × 16 product for the margin and a 16 × 16 one for the gradient; for ones, two additions.
    multiplies: float = 2 if kernel.is_binary else 8 + 4 if machine.dpu.multiplier == 8 else 2 + 1
    if machine.dpu.dot_product:
        multiplies = 2 if kernel.is_sparse else 1 / 2 + 1 / 4
    fields["metrics"] |= {
        "load_s": seconds(account.load_ps),
        "cycles_per_value": kernel_ps / cycle_ps / values,
        "multiplier_bound_cycles_per_value": multiplies,
        "dma_bound_cycles_per_value": busy_ps[1] / cycle_ps / values,
    }
    return fields
