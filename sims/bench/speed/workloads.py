"""A real job for each block. As a program, runs one in a process of its own."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass

from threadpoolctl import threadpool_limits

from nearmem.host_driver.data import parse_generator
from nearmem.host_driver.linear.settings import Settings
from nearmem.models.machine import Machine
from nearmem.sims.bench.memory import peak_bytes
from nearmem.sims.experiments.embed.run import run_embed
from nearmem.sims.experiments.embed.settings import EmbedSettings
from nearmem.sims.experiments.linear.run import train_linear
from nearmem.sims.experiments.pool.run import PoolJob, run_pool
from nearmem.sims.native.options import NativeOptions
from nearmem.sims.result import Run
from nearmem.sims.setup import Setup


@dataclass(frozen=True)
class Workload:
    description: str
    """With a field for the size."""
    size: int
    units: int
    run: Callable[[int, int, Setup], Run]
    """Takes the size and the number of units. With more units, each has as much work as before."""
    slow_cycles: int
    """How many cycles the interpreting simulators are timed over."""


def _admm(samples: int, dpus: int, setup: Setup) -> Run:
    data = f"sparse:samples={samples * dpus // 16},features=128,nonzeros=14"
    return train_linear(data, None, "admm", Settings(dpus=dpus, epochs=2), setup)["admm"]


def _pool(bags: int, ranks: int, setup: Setup) -> Run:
    trace = f"zipf:alpha=0,rows=1e7,tables={ranks},bags={bags},bag=80"
    return run_pool(trace, PoolJob(ranks=ranks, dim=64, placement="table"), setup)["near-memory"]


def _lookup(steps: int, devices: int, setup: Setup) -> Run:
    job = EmbedSettings(learner="lookup", devices=devices, batch=2048, dim=32, steps=steps)
    return run_embed(parse_generator("zipf:alpha=0.9,rows=1e7", setup.seed), job, setup)["frugal"]


WORKLOADS = {
    "dpu": Workload("ADMM, 16 DPUs, 2 epochs of {:,} sparse samples", 16_384, 16, _admm, 20_000),
    "pool": Workload("8 ranks, 8 tables, {:,} bags of 80 rows of 256 B", 512, 8, _pool, 2_000),
    "dma": Workload("Frugal, 8 devices, {:,} steps of 2,048 Zipf keys", 20, 8, _lookup, 6_000),
}


def _measure(block: str, size: str, seed: str, machine: str) -> dict[str, object]:
    native = NativeOptions(threads=1)
    described = Machine.model_validate_json(machine)
    with threadpool_limits(1):
        setup = Setup(machine=described, seed=int(seed), verify=False, native=native)
        run = WORKLOADS[block].run(int(size), WORKLOADS[block].units, setup)
    return run.to_json() | {"metrics": {"peak_bytes": peak_bytes()}}


if __name__ == "__main__":
    print(json.dumps(_measure(*sys.argv[1:])))
