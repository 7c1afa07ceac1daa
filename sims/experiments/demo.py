"""All three blocks and both schedulers, each beside its baseline, on data that needs no file."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from sklearn.datasets import load_digits

from nearmem.hdl.lib.design import block_design
from nearmem.host_driver import progress
from nearmem.host_driver.data import parse_generator
from nearmem.host_driver.data.types import Labelled
from nearmem.host_driver.linear.settings import Settings
from nearmem.sims.blocks.pool.open import without_adagrad
from nearmem.sims.experiments.embed.run import run_embed
from nearmem.sims.experiments.embed.settings import EmbedSettings
from nearmem.sims.experiments.linear.run import train_linear
from nearmem.sims.experiments.pool.run import PoolJob, run_pool
from nearmem.sims.native.build import compile_together
from nearmem.sims.report.verdicts import amount, pace
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup
from nearmem.sims.unused_keys import unused_keys

_DPUS, _DEVICES = 8, 4


@dataclass(frozen=True)
class Job:
    title: str
    data: str
    run: Callable[[Setup], Result]
    roles: dict[str, str]
    """The runs to show, and what each does, for a newcomer. The last is the one that moves less."""
    baselines: tuple[str, ...]
    """It is compared with the fastest of these."""


def _linear(setup: Setup) -> Result:
    digits = load_digits()
    odd, is_test = (digits.target % 2).astype(np.uint8), np.arange(len(digits.target)) % 4 == 0
    train, test = (
        Labelled(digits.data[rows], odd[rows], ("even", "odd"), "scikit-learn's digits")
        for rows in (~is_test, is_test)
    )
    settings = Settings(dpus=_DPUS, epochs=4, batch=8, local_steps="epoch")
    return train_linear(train, test, ("cpu", "ma-sgd", "admm"), settings, setup)


def _pool(setup: Setup) -> Result:
    trace = "zipf:alpha=0.9,rows=1e7,tables=8,bags=512,bag=80"
    return run_pool(trace, PoolJob(dim=64), setup)


def _embed(setup: Setup) -> Result:
    policies = "bounce", "write-through", "frugal", "prefetch"
    job = EmbedSettings(policies=policies, devices=_DEVICES, batch=256, dim=32, steps=12)
    return run_embed(parse_generator("zipf:alpha=0.9,rows=1e7,tables=8", setup.seed), job, setup)


def _join(setup: Setup) -> Result:
    ways = {"policies": ("frugal", "prefetch"), "host_memory": ("plain", "cpu", "pool")}
    job = EmbedSettings(**cast(Any, ways), devices=_DEVICES, batch=16, dim=32, steps=4)
    return run_embed(parse_generator("mlperf:alpha=0,rows=4e7", setup.seed), job, setup)


JOBS = {
    "linear": Job(
        f"Train inside memory, on {_DPUS} DPUs",
        "scikit-learn's digits, odd or even",
        _linear,
        {
            "cpu": "the host, with no DPU",
            "ma-sgd": "an average once an epoch",
            "admm": "a consensus once an epoch",
        },
        ("cpu", "ma-sgd"),
    ),
    "pool": Job(
        "Add rows beside each DRAM rank",
        "generated: 8 tables of 10 M rows, 80 Zipf keys a bag",
        _pool,
        {"host": "reads every row", "near-memory": "ships sums of rows"},
        ("host",),
    ),
    "embed": Job(
        f"Train embeddings on {_DEVICES} GPUs",
        "generated: Zipf keys into 8 tables of 10 M rows",
        _embed,
        {
            "bounce": "two hops, by the host",
            "write-through": "a host table",
            "frugal": "flushes early, one hop",
            "prefetch": "also fetches early",
        },
        ("bounce", "write-through"),
    ),
    "join": Job(
        "Train tables too large for them",
        "generated: MLPerf's 26 bag sizes, 133 GB",
        _join,
        {
            "prefetch": "fetches every row",
            "prefetch+cpu": "the CPU pools",
            "frugal+pool": "the units pool",
            "prefetch+pool": "they start early",
        },
        ("frugal", "prefetch", "frugal+cpu", "prefetch+cpu"),
    ),
}


def run_demo(setup: Setup) -> Result:
    """Runs are named `job/variant`."""
    # The slowest to compile goes first.
    units = {"pool": setup.machine.ranks, "dma": _DEVICES, "dpu": _DPUS}
    if setup.engine == "model":  # it clocks only the blocks to which its formulas are fitted
        del units["pool"]
    designs = [block_design(block, without_adagrad(setup.machine)) for block in units]
    compile_together(designs, setup.native, list(units.values()))
    runs, configs, shared = [], {}, setup.config()
    for number, (name, job) in enumerate(JOBS.items(), 1):
        with progress.task(f"{number} of {len(JOBS)}: {job.title}"):
            own = _run_job(name, replace(setup, checkpoints=None))
        runs += [replace(run, name=f"{name}/{run.name}", tables={}) for run in own]
        configs[name] = {key: value for key, value in own.config.items() if key not in shared}
    result = Result(command="demo", config=setup.config(**configs), runs=runs)
    result.verdict = " ".join(gain(result, name) for name in JOBS)
    return result


def _run_job(name: str, setup: Setup) -> Result:
    """A trial repeats the job only if it has changed a key that this job uses."""
    kept = None if setup.kept is None else setup.kept.setdefault(name, {})
    setup = replace(setup, kept=kept, trial_effort=setup.trial_effort // len(JOBS))
    if not setup.trial_effort:
        return JOBS[name].run(setup)
    machine, first = setup.once("first trial", lambda: (setup.machine, JOBS[name].run(setup)))
    unused = unused_keys(machine, first.command, first.config)
    is_same = all(key in unused for key in setup.machine.differences(machine))
    return first if is_same else JOBS[name].run(setup)


def gain(result: Result, job: str) -> str:
    """A job's last run against its fastest baseline, in a sentence."""
    *_, last = JOBS[job].roles
    best = min(JOBS[job].baselines, key=lambda name: result[f"{job}/{name}"].time_s or math.inf)
    baseline, ours = result[f"{job}/{best}"], result[f"{job}/{last}"]
    moved = amount(ours.link_bytes or 0, baseline.link_bytes or 0, "data")
    return f"{last} is {pace(ours, baseline, best)}, and moves {moved}."
