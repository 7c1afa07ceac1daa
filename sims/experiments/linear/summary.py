"""What the numbers of a linear run mean: its quality, estimates for other hardware, the verdict."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from nearmem.host_driver import progress
from nearmem.host_driver.linear.algorithms import Admm, GaSgd
from nearmem.host_driver.linear.formats import RESIDUAL_BITS, Array
from nearmem.host_driver.linear.job import Job
from nearmem.host_driver.linear.plan import Summary
from nearmem.host_driver.linear.settings import Settings
from nearmem.models.machine import Machine
from nearmem.models.timing.dpu.roofline import A100, SERVER_CPU, Processor, epoch_estimate
from nearmem.sims.experiments.linear.quality import Judge, Target
from nearmem.sims.report.quantities import quantity
from nearmem.sims.report.verdicts import amount, pace
from nearmem.sims.result import Run

ROOFLINE = "Roofline estimates: as many epochs at peak rates, not measured"
OWN_HOST = "this machine's host"
_SATURATIONS = ("saturations", "host_saturations")


def choices(job: Job) -> dict[str, Any]:
    """What the defaults came to."""
    kernel = job.layout.kernel
    extra = {"kernel": str(kernel), "tasklets": kernel.tasklets, "bank_bytes": job.bank_bytes}
    return asdict(job.plan) | extra


def warn_of_class_weights(weights: tuple[float, float]) -> None:
    if (ratio := max(weights) / min(weights)) > 1000:
        progress.note(
            f"The class weights are {ratio:,.0f} times apart, and share {RESIDUAL_BITS} bits: the "
            "lighter class is rounded coarsely, or to nothing. float_gap_loss shows the effect."
        )


def add_quality(run: Run, job: Job, judge: Judge | None, floating: Array | None) -> None:
    """A gap is how much better the same algorithm does in floating point."""
    final = run.history[-1]
    run.metrics |= {name: final.get(name) for name in ("accuracy", "auc", "loss")}
    twin: dict[str, float | None] = {}
    if judge is None:
        run.counters |= dict.fromkeys(_SATURATIONS)
    elif floating is not None and np.isfinite(floating).all():
        twin = judge.measures(floating, job.plan.class_weights)
    for name, sign in (("accuracy", 1), ("auc", 1), ("loss", -1)):
        ours, theirs = run.metrics[name], twin.get(name)
        gap = None if ours is None or theirs is None else sign * (theirs - ours)
        run.metrics[f"float_gap_{name}"] = gap


def roofline(job: Job, data: Summary, machine: Machine) -> dict[str, list[dict[str, Any]]]:
    """PIM-Opt's two baselines, and the machine's own host where its memory is described."""
    kernel, rows, processors = job.layout.kernel, [], [SERVER_CPU, A100]
    if machine.host.same_dram:
        link_gb_per_s = machine.cxl.gb_per_s if machine.cxl.enabled else math.inf
        gb_per_s = min(machine.dram.peak_gb_per_s, link_gb_per_s)
        processors.append(Processor(OWN_HOST, math.inf, gb_per_s * 1e9))
    value_bytes = 8 if kernel.is_sparse and not kernel.is_binary else 4
    for processor in processors:
        epoch_s, limit = epoch_estimate(processor, data.nonzeros * data.samples, value_bytes)
        estimate_s = len(job.plan.rates) * epoch_s
        rows.append({"hardware": processor.name, "estimate_s": estimate_s, "limit": limit})
    return {ROOFLINE: rows}


def verdict(runs: list[Run], dpus: int, target: Target | None, judge: Judge | None) -> str:
    best, *others = sorted(runs, key=lambda run: run.time_s or 0)
    sentences = [f"On {dpus:,} DPU{'s' * (dpus > 1)}, {best.name} takes {_time(best.time_s)}"]
    if judge:
        sentences[0] += (
            f" and reaches an accuracy of {best.metrics['accuracy']:.3f} on {judge.data_name} data"
        )
    for other in others:
        speed = pace(other, best, best.name)
        traffic = amount(other.link_bytes or 0, best.link_bytes or 0, "data")
        reach = f", and reaches {other.metrics['accuracy']:.3f}" if judge else ""
        sentences.append(
            f"{other.name} is {speed}{',' if judge else ' and'} moves {traffic}{reach}"
        )
    if judge and target:
        sentences.append(_race(runs, target))
    if saturated := [run.name for run in runs if any(map(run.counters.get, _SATURATIONS))]:
        sentences.append(f"Values saturated under {', '.join(saturated)}; try a lower rate")
    return ". ".join(sentences) + "."


def idle_options(
    settings: Settings, jobs: Sequence[Job], engine: str, scheduler: str | None
) -> list[str]:
    """Remarks on the options that made no difference."""
    remarks = []
    if settings.local_steps != 1 and all(type(job.algorithm) in (Admm, GaSgd) for job in jobs):
        remarks.append("--local-steps has no effect without --algo ma-sgd.")
    if scheduler and engine != "rtl":
        remarks.append(f"--scheduler spreads RTL, and has no effect under --engine {engine}.")
    return remarks


def _race(runs: list[Run], target: Target) -> str:
    """Which run reaches the target first, and how the others compare with it."""
    goal = f"an {'AUC' if target[0] == 'auc' else target[0]} of {target[1]:g}"
    key = "time_to_target_s"
    if not (reaching := [run for run in runs if run.metrics[key]]):
        return f"No run reaches {goal}"
    first, *later = sorted(reaching, key=lambda run: run.metrics[key] or 0)
    clauses = [f"{first.name} reaches {goal} in {_time(first.metrics[key])}"]
    clauses += [f"{run.name} gets there {pace(run, first, metric=key)}" for run in later]
    clauses += [f"{run.name} never does" for run in runs if not run.metrics[key]]
    return "; ".join(clauses)


def _time(time_s: float | None) -> str:
    return quantity("time_s", time_s)
