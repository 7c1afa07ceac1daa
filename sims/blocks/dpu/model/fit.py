"""Fits the kernel's timing to short RTL runs, once for each machine and build of the kernel."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from nearmem.host_driver.linear.formats import Array
from nearmem.host_driver.linear.job import Job
from nearmem.host_driver.linear.work import WorkCounts
from nearmem.models.errors import InputError
from nearmem.models.machine import Machine
from nearmem.models.machine.dpu import DpuConfig
from nearmem.models.timing.dpu.kernel import Costs, described_costs, phase_cycles
from nearmem.sims.blocks.dpu.model.clock import Coefficients, KernelClock
from nearmem.sims.blocks.dpu.model.phases import Phases
from nearmem.sims.fitting import fitted

if TYPE_CHECKING:
    from nearmem.sims.blocks.dpu.model.probes import Probe

_TRUST = np.array(Costs(0.2, 0.2, 0.5, 0.02, 0.02, 0.01, 0.01))
"""How firmly each cost is held to its guess, where the probes say little about it."""
_KERNEL_KEYS = ("clock_mhz", "bank_")
_BANK_KEYS = ("bank_read_cycles", "bank_write_cycles", "bank_cycles_per_word", "bank_refresh_ns")
_CHECKED_DENSE_FEATURES, _CHECKED_SPARSE_FEATURES, _CHECKED_BATCH = 20_000, 1_001_471, 4096


def fitted_clock(work: WorkCounts, machine: Machine) -> KernelClock:
    kernel, config = work.layout.kernel, _kernel_config(machine.dpu)

    def probe() -> Coefficients:
        from nearmem.sims.blocks.dpu.model.probes import measure  # only a fit needs Amaranth

        return fit(list(measure(kernel, config)), config)

    identity = [repr(kernel), config.model_dump_json(), kernel.compile(config).code.hex()]
    stepping, exporting, costs = fitted("dpu", identity, probe)
    return KernelClock(Phases(work), Coefficients(stepping, exporting, Costs(*costs)))


def unchecked(job: Job, config: DpuConfig) -> list[str]:
    """A remark if the run lies outside the range in which the formula was compared with RTL."""
    kernel, usual = job.layout.kernel, DpuConfig()
    most_features = _CHECKED_SPARSE_FEATURES if kernel.is_sparse else _CHECKED_DENSE_FEATURES
    is_slow = any(getattr(config, key) > getattr(usual, key) for key in _BANK_KEYS)
    reasons = {
        f"more than {most_features:,} features": job.layout.width - 1 > most_features,
        f"batches above {_CHECKED_BATCH:,}": job.plan.batch > _CHECKED_BATCH,
        f"more than {usual.tasklets} tasklets": kernel.tasklets > usual.tasklets,
        "a bank slower than UPMEM's": is_slow,
        "UPMEM's instruction costs": config.extended_isa or config.dma_slot_bytes > 0,
    }
    if not (found := [reason for reason, applies in reasons.items() if applies]):
        return []
    return [
        f"With {' and '.join(found)}, this run is outside the range in which --engine model was "
        "checked to be within 5% of the RTL's time. Confirm it with a small run under --engine rtl."
    ]


def fit(probes: Sequence["Probe"], config: DpuConfig) -> Coefficients:
    """Instructions first, which are linear in the actions; then the few costs of waiting."""
    from scipy import optimize

    if not probes:
        raise InputError("the DPU's memories are too small to fit a model to; use --engine rtl")
    per_action = [_per_action([each for each in probes if each.exports == kind]) for kind in (0, 1)]
    demands = [
        [each.demand(per_action[probe.exports]) for each in probe.phases] for probe in probes
    ]
    demand = np.stack([each for some in demands for each in some], axis=1)
    owners = np.repeat(np.arange(len(probes)), [len(some) for some in demands])
    guess, cycles = np.array(described_costs(config)), [probe.cycles for probe in probes]

    def errors(factors: Array) -> Array:
        wrong = np.bincount(owners, phase_cycles(demand, Costs(*guess * factors))) / cycles - 1
        return np.append(wrong, _TRUST * np.log(factors))

    factors = optimize.least_squares(errors, np.ones(len(guess)), bounds=(0.2, 5), ftol=1e-3).x
    return Coefficients(per_action[0], per_action[1], Costs(*(guess * factors).round(4).tolist()))


def _per_action(probes: Sequence["Probe"]) -> dict[str, float]:
    from scipy import optimize

    phases = [phase for probe in probes for phase in probe.phases]
    retired = np.concatenate([probe.instructions for probe in probes])
    names = sorted({name for phase in phases for name in phase.actions})
    counts, stretch = np.zeros((*retired.shape, len(names))), 0
    for phase in phases:
        for name, count in phase.actions.items():
            counts[stretch, :, names.index(name)] += count
        stretch += phase.has_barrier
    assert stretch == len(retired), "the phases are not those of the kernel"
    solution, _ = optimize.nnls(counts.reshape(retired.size, -1), retired.ravel(), maxiter=1000)
    return dict(zip(names, solution.round(3).tolist(), strict=True))


def _kernel_config(config: DpuConfig) -> DpuConfig:
    """Resets the keys of the host's link, so that changing one needs no new fit."""
    keys = {key: value for key, value in config if key.startswith(_KERNEL_KEYS)}
    return config.gateware().model_copy(update=keys)
