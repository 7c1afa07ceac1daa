"""What the numbers of a linear run mean: estimates for other hardware, the verdict."""

from collections.abc import Sequence
from typing import Any

from nearmem.host_driver import progress
from nearmem.host_driver.linear.algorithms import Admm, GaSgd
from nearmem.host_driver.linear.formats import RESIDUAL_BITS, is_sparse
from nearmem.host_driver.linear.job import Job, Samples
from nearmem.host_driver.linear.scaling import is_one_hot
from nearmem.host_driver.linear.settings import Settings
from nearmem.host_driver.linear.threads import CPU
from nearmem.models.timing.dpu.roofline import A100, SERVER_CPU, epoch_estimate
from nearmem.sims.experiments.linear.quality import SATURATIONS, Judge, Target
from nearmem.sims.report.quantities import quantity
from nearmem.sims.report.verdicts import amount, pace, speed
from nearmem.sims.result import Run

ROOFLINE = "Roofline estimates: as many epochs at peak rates, not measured"
_DPU_OPTIONS = ("batch", "rate", "local_steps", "rho", "pull_period", "tasklets", "shards")


def warn_of_class_weights(weights: tuple[float, float]) -> None:
    if (ratio := max(weights) / min(weights)) > 1000:
        progress.note(
            f"The class weights are {ratio:,.0f} times apart, and share {RESIDUAL_BITS} bits: the "
            "lighter class is rounded coarsely, or to nothing. float_gap_loss shows the effect."
        )


def roofline(samples: Samples, epochs: int) -> dict[str, list[dict[str, Any]]]:
    """PIM-Opt's two baselines."""
    data, rows = samples.summary, []
    value_bytes = 8 if is_sparse(samples.x) and not is_one_hot(samples.x) else 4
    for processor in (SERVER_CPU, A100):
        epoch_s, limit = epoch_estimate(processor, data.nonzeros * data.samples, value_bytes)
        rows.append({"hardware": processor.name, "estimate_s": epochs * epoch_s, "limit": limit})
    return {ROOFLINE: rows}


def verdict(
    runs: list[Run], dpus: int, target: Target | None, judge: Judge | None, cpu_s: float | None
) -> str:
    """`cpu_s` is the time that the CPU would take, if it is not among the runs."""
    best, *others = sorted(runs, key=lambda run: run.time_s or 0)
    on_dpus = [run for run in (best, *others) if "load_s" in run.metrics]
    where = f"{dpus:,} DPU{'s' * (dpus > 1)}"
    opening = f"On {where}, {best.name}" if "load_s" in best.metrics else "The host's CPU"
    sentences = [f"{opening} takes {_time(best.time_s)}"]
    if judge:
        sentences[0] += (
            f" and reaches an accuracy of {best.metrics['accuracy']:.3f} on {judge.data_name} data"
        )
    for other in others:
        name = other.name
        if on_dpus[0] is other:
            name = f"On {where}, {name}"
        traffic = amount(other.link_bytes or 0, best.link_bytes or 0, "data")
        reach = f", and reaches {other.metrics['accuracy']:.3f}" if judge else ""
        how = pace(other, best, best.name)
        sentences.append(f"{name} is {how}{',' if judge else ' and'} moves {traffic}{reach}")
    if judge and target:
        sentences.append(_race(runs, target))
    if cpu_s:
        sentences.append(
            f"The host's own CPU (--algo {CPU}) would take {_time(cpu_s)} for as many epochs, "
            f"which is {speed(cpu_s, best.time_s or 0, best.name)}"
        )
    if on_dpus:
        sentences.append(f"Loading the DPUs first takes {_time(on_dpus[0].metrics['load_s'])} more")
    if saturated := [run.name for run in runs if any(map(run.counters.get, SATURATIONS))]:
        sentences.append(f"Values saturated under {', '.join(saturated)}; try a lower rate")
    return ". ".join(sentences) + "."


def idle_options(
    settings: Settings, jobs: Sequence[Job], has_cpu: bool, engine: str, scheduler: str | None
) -> list[str]:
    """Remarks on the options that made no difference."""
    remarks, usual = [], Settings()
    given = [name for name in _DPU_OPTIONS if getattr(settings, name) != getattr(usual, name)]
    if given and not jobs:
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in given)
        remarks.append(
            f"{flags} {'have' if given[1:] else 'has'} no effect on {CPU}, "
            "whose own options are --cpu-rate and --cpu-steps."
        )
    elif settings.local_steps != 1 and all(type(job.algorithm) in (Admm, GaSgd) for job in jobs):
        remarks.append("--local-steps has no effect without --algo ma-sgd.")
    if (settings.cpu_rate or settings.cpu_steps) and not has_cpu:
        remarks.append(f"--cpu-rate and --cpu-steps have no effect without --algo {CPU}.")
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
