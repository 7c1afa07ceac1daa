"""Frugal's figures, recomputed with the DMA engines in RTL."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from nearmem.host_driver.data import parse_generator
from nearmem.host_driver.data.types import Triples
from nearmem.models.machine import Machine, load_machine
from nearmem.sims.bench.published.figure import Figure
from nearmem.sims.bench.queue import bench_queue
from nearmem.sims.experiments.embed.run import run_embed
from nearmem.sims.experiments.embed.settings import EmbedSettings
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup

_SOURCE = "Xie et al., Frugal (ASPLOS 2025)"
_STEPS = 8
_ENTITIES, _RELATIONS = 20_000, 100
_SOFTWARE = (
    "The paper's baselines spend most of a step in software, which we do not model. Our learner "
    "`lookup` assumes 500 µs of compute under every policy."
)


def figures(machine: Machine) -> Iterator[Figure]:
    yield from _against_datacenter_gpus(machine)
    yield from _microbenchmark(machine)
    rows = bench_queue([10**4, 10**6], operations=300_000, batch=2048).tables["Each operation"]
    yield from _range(
        "The two-level queue's gain over a heap",
        (2.1, 3.3),
        [row["speedup"] for row in rows],
        "×",
        "The paper gives training throughput. We time the queue alone against Python's heapq on "
        "this computer, so our figure varies from run to run.",
    )


def _against_datacenter_gpus(machine: Machine) -> Iterator[Figure]:
    jobs = [
        (parse_generator("zipf:alpha=0.9,rows=1e6,tables=26"), "dlrm", 32),
        (_graph(), "transe", 400),
    ]
    cheap, dear = (
        machine.model_copy(update={"device": load_machine(preset).device})
        for preset in ("rtx3090", "a30")
    )
    speeds, per_dollar = [], []
    for (data, learner, dim), devices in product(jobs, (2, 4)):
        job: dict[str, Any] = {"learner": learner, "dim": dim, "devices": devices, "batch": 256}
        (ours,) = _run(cheap, data, ["frugal"], **job)
        (theirs,) = _run(dear, data, ["p2p"], **job)
        key = "samples_per_s_per_dollar"
        speeds.append(100 * (theirs.time_s or 0) / (ours.time_s or 1))
        per_dollar.append((ours.metrics[key] or 0) / (theirs.metrics[key] or 1))
    why = (
        "We run the policy frugal against p2p, for DLRM and TransE on generated data, on 2 and 4 "
        "devices. Our models are small, and their compute is a roofline plus 50 µs, so the links "
        "weigh more than in the paper. Frugal hides some of its traffic behind that compute, and "
        "p2p hides none."
    )
    what = "RTX 3090s against A30s"
    yield from _range(f"{what}: throughput", (89, 97), speeds, "%", why)
    yield from _range(f"{what}: throughput per dollar", (4.0, 4.3), per_dollar, "×", why)


def _microbenchmark(machine: Machine) -> Iterator[Figure]:
    policies = "frugal", "write-through", "bounce"
    results = [
        _run(machine, parse_generator(f"zipf:alpha={alpha},rows=1e7"), policies, batch=batch)
        for batch, alpha in product((128, 2048), (0, 0.9, 0.99))
    ]

    def over_frugal(policy: str, key: str) -> list[float]:
        return [(r[policy].metrics[key] or 0) / (r["frugal"].metrics[key] or 1) for r in results]

    exposed = {policy: over_frugal(policy, "exposed_s") for policy in policies[1:]}
    gains = (f"{min(own):.1f} to {max(own):.1f}× over {name}" for name, own in exposed.items())
    why = f"{_SOFTWARE} In the time that compute does not hide, Frugal gains {' and '.join(gains)}."
    for policy, baseline, theirs in (
        ("write-through", "write-through", (3.5, 5.3)),
        ("bounce", "HugeCTR (here, bounce)", (6.1, 8.7)),
    ):
        what = f"10 M keys on 8 devices: throughput over {baseline}"
        yield from _range(what, theirs, over_frugal(policy, "step_s"), "×", why)
    steps_ms = [1e3 * (r[p].metrics["step_s"] or 0) for r in results[3:] for p in policies[1:]]
    yield from _range("A baseline's step for 2 MB of rows", (40, 60), steps_ms, "ms", why)


def _run(
    machine: Machine, data: Any, policies: Sequence[str], devices: int = 8, **job: Any
) -> Result:
    settings = EmbedSettings(policies=policies, devices=devices, steps=_STEPS, **job)
    return run_embed(data, settings, Setup(machine=machine))


def _graph() -> Triples:
    """Random triples, whose entities follow Zipf's law."""
    heads, relations, tails = (
        parse_generator(f"zipf:alpha=0.9,rows={rows}").batch(step, 2**14).tables[0].indices
        for step, rows in enumerate((_ENTITIES, _RELATIONS, _ENTITIES))
    )
    train = np.column_stack([heads, relations, tails])
    entity_ids, relation_ids = (np.arange(rows).astype(str) for rows in (_ENTITIES, _RELATIONS))
    return Triples(train, train[:0], train[:0], entity_ids, relation_ids, "generated")


def _range(
    what: str, theirs: tuple[float, float], ours: Sequence[float], unit: str, why: str
) -> Iterator[Figure]:
    yield Figure(_SOURCE, f"{what}, least", theirs[0], min(ours), unit, why=why)
    yield Figure(_SOURCE, f"{what}, most", theirs[1], max(ours), unit, why=why)
