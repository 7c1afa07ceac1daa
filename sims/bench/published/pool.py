"""Published figures of near-memory pooling, beside those of our units in RTL."""

from functools import cache, partial

from nearmem.models.machine import Machine, load_machine
from nearmem.sims.bench.published.figure import Figure
from nearmem.sims.experiments.pool.run import PoolJob, run_pool
from nearmem.sims.result import Result, Run
from nearmem.sims.setup import Setup

_RECNMP = "RecNMP (Ke et al., ISCA 2020)"
_AXDIMM = "AxDIMM (Ke et al., IEEE Micro 2022)"
_TENSORDIMM = "TensorDIMM (Kwon et al., MICRO 2019)"
_WITH_CACHE = {"pool.cache_kib": 128, "pool.clock_mhz": 600}
_OUR_TRACE = "We simulate uniformly random 256 B rows"


def figures(machine: Machine) -> list[Figure]:
    run = cache(partial(_run, machine))
    speedups = [
        Figure(
            _RECNMP,
            f"speed-up on {ranks} ranks, tables placed whole, 80 rows a bag",
            theirs,
            _speedup(run(ranks)),
            "×",
            why=f"{_OUR_TRACE}, since the paper's traces are not public. The run is one batch, so "
            "the units wait while the host's eight threads pack its commands.",
        )
        for ranks, theirs in ((2, 1.96), (4, 3.83), (8, 7.35))
    ]
    striped, whole = (run(ranks, tables=1, dim=16, placement="column") for ranks in (8, 1))
    return [
        *speedups,
        Figure(
            _RECNMP,
            "speed-up on 8 ranks with a 128 KB cache on each",
            9.8,
            _speedup(_run(load_machine(machine, _WITH_CACHE), 8, alpha=0.9)),
            "×",
            why="We simulate Zipf 0.9 with units at 600 MHz, in place of the paper's production "
            "traces. Our host has a warm cache of its own, which also serves the hot rows, and the "
            "units again wait for the commands.",
        ),
        Figure(
            _RECNMP,
            "memory energy saved on 8 ranks",
            45.8,
            _saved_percent(run(8)),
            "%",
            why="We count the DRAM, the channel and the hop from the chips to the unit, which "
            "costs 70% as much as the channel.",
        ),
        Figure(
            _AXDIMM,
            "speed-up on 2 ranks, at most",
            1.89,
            _speedup(run(2)),
            "×",
            why=f"{_OUR_TRACE}. The paper measured an FPGA module.",
        ),
        Figure(
            _AXDIMM,
            "memory energy saved on 2 ranks",
            31.6,
            _saved_percent(run(2)),
            "%",
            why="We count the DRAM, the channel and the hop, but not an FPGA's own power.",
        ),
        Figure(
            _TENSORDIMM,
            "gain from striping 64 B rows over 8 ranks, against 1",
            1.0,
            (whole["near-memory"].time_s or 0) / (striped["near-memory"].time_s or 1),
            "×",
        ),
    ]


def _run(
    machine: Machine,
    ranks: int,
    *,
    alpha: float = 0,
    tables: int = 8,
    dim: int = 64,
    placement: str = "table",
) -> Result:
    trace = f"zipf:alpha={alpha},rows=1e7,tables={tables},bags=256,bag=80"
    job = PoolJob(ranks=ranks, dim=dim, placement=placement)
    return run_pool(trace, job, Setup(machine=machine))


def _speedup(result: Result) -> float | None:
    return result["near-memory"].metrics["speedup"]


def _saved_percent(result: Result) -> float:
    return 100 * (1 - _memory_j(result["near-memory"]) / _memory_j(result["host"]))


def _memory_j(run: Run) -> float:
    parts = run.energy_parts_j.items()
    return sum(joules for name, joules in parts if name.startswith(("dram", "channel", "pool_hop")))
