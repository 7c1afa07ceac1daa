"""One thread's rates on this computer, as keys of the section `host`."""

from pathlib import Path
from statistics import fmean

import numpy as np

from nearmem.hdl.pool.interface import ways
from nearmem.host_driver import progress
from nearmem.host_driver.blocks.pool.schedules import interleave
from nearmem.host_driver.data.zipf import draw_ranks
from nearmem.models.machine import load_machine
from nearmem.sims.bench.kernels import Array, Kernels, aligned, require
from nearmem.sims.bench.sgd import Sgd
from nearmem.sims.result import Result, Run

SGD_CHECK = "SGD on one thread, in ns a value: a C++ loop, and the model with these rates"

_BATCHES, _BAGS, _BAG, _DIM, _PIECES, _LOOKAHEAD, _SLOT_BITS = 32, 256, 80, 64, 4, 10, 20
_KEYS = _BATCHES * _BAGS * _BAG
_ROW_BYTES = 4 * _DIM
_COUNTED_ROWS = 300_000  # in use, of a table's 2**24
# Tables of 128 KiB, 8 MiB and 512 MiB: for a core's own caches, the last level, and memory.
_OWN_ROWS, _CACHED_ROWS, _MEMORY_ROWS = 2**9, 2**15, 2**21
_SKEWS = {"uniform": 0.0, "zipf": 1.0}


def bench_host(repeats: int, seed: int = 0) -> Result:
    """The run `host` has the keys as its metrics. A rate on keys is the mean over both skews."""
    with progress.task("Compiling the kernels, and timing this computer's CPU"):
        kernels, random = _Kernels(repeats), np.random.default_rng(seed)
        found = {name: _times_ns(kernels, random, alpha) for name, alpha in _SKEWS.items()}
        means = {key: fmean(each[key] for each in found.values()) for key in found["zipf"]}
        sgd = Sgd(repeats, seed)
        found["host"] = _reading(kernels, random) | means | sgd.rates()
        keys = {f"host.{key}": value for key, value in found["host"].items()}
        tables = {SGD_CHECK: sgd.checks(load_machine(None, keys | {"host.threads": 1}))}
    runs = [
        Run(name=name, engine="model", verified=True, time_s=None, metrics={**metrics})
        for name, metrics in found.items()
    ]
    config = {"repeats": repeats, "seed": seed}
    return Result(command="bench host", config=config, runs=runs, tables=tables)


class _Kernels(Kernels):
    """The functions of host.cpp."""

    def __init__(self, repeats: int) -> None:
        sizes = {"BAGS": _BAGS, "BAG": _BAG, "DIM": _DIM, "PIECES": _PIECES, "WAYS": ways(_DIM)}
        sizes |= {"LOOKAHEAD": _LOOKAHEAD, "SLOT_BITS": _SLOT_BITS}
        super().__init__(Path(__file__).with_suffix(".cpp"), sizes)
        self.repeats = repeats

    def key_ns(self, name: str, keys: Array, *more: Array | int) -> float:
        padded = np.pad(keys.astype(np.uint32), (0, _BAG))
        return self.best_ns(name, self.repeats, padded, len(keys), *more) / len(keys)


def _times_ns(kernels: _Kernels, random: np.random.Generator, alpha: float) -> dict[str, float]:
    ids = 1 + random.choice(2**24 - 1, _COUNTED_ROWS, replace=False)
    keys = ids[draw_ranks(random, alpha, _COUNTED_ROWS, _KEYS)]
    batches, bags = keys.reshape(_BATCHES, -1), np.arange(_BAGS).repeat(_BAG)
    table, flags = np.zeros((2**_SLOT_BITS, 2), np.uint32), np.zeros(_KEYS, np.bool_)
    packets, pairs = np.zeros(len(bags), np.uint32), np.zeros((len(bags), 2), np.uint32)
    found = {}

    found["pack_ns"] = kernels.key_ns("pack", keys, packets)
    require("pack", packets, _packets(batches[-1], bags))

    found["count_ns"] = kernels.key_ns("count", keys, table, flags)
    require("count", table[:, 1], np.bincount(keys, minlength=2**24)[table[:, 0]] * kernels.repeats)

    found["sort_ns"] = kernels.key_ns("sort", keys, pairs)
    order = batches[-1].argsort(kind="stable")
    require("sort", pairs.T, [batches[-1][order], bags[order]])

    near = draw_ranks(random, alpha, _OWN_ROWS, _KEYS)
    found["add_128b_ns"] = _row_ns(kernels, near, _OWN_ROWS) * 128 / _ROW_BYTES

    rows, gradients = _rows(_OWN_ROWS), _rows(_BAGS)
    steps = np.bincount(near, gradients[np.tile(bags, _BATCHES), -1], _OWN_ROWS)
    last_column = rows[:, -1] - steps * kernels.repeats
    found["apply_128b_ns"] = kernels.key_ns("apply", near, rows, gradients, 1) * 128 / _ROW_BYTES
    require("apply", rows[:, -1], last_column)

    found["queue_op_ns"] = kernels.key_ns("queue", keys, table, flags) / 2
    require("queue", flags[: len(bags)], ~np.isin(batches[0], batches[1 : 1 + _LOOKAHEAD]))
    return found


def _reading(kernels: _Kernels, random: np.random.Generator) -> dict[str, float]:
    cached_ns, memory_ns = (
        _row_ns(kernels, random.integers(rows, size=_KEYS), rows)
        for rows in (_CACHED_ROWS, _MEMORY_ROWS)
    )
    rows, order = _rows(_MEMORY_ROWS).view(np.uint32), random.permutation(_MEMORY_ROWS)
    rows[order, 0], at, hops = np.roll(order, -1), order[:1].astype(np.uint32), _BAGS * _BAG
    latency_ns = kernels.key_ns("chase", np.zeros(hops), rows, at)
    require("chase", at, [order[hops * kernels.repeats % _MEMORY_ROWS]])
    return {
        "thread_gb_per_s": _ROW_BYTES / cached_ns,
        "memory_latency_ns": latency_ns,
        "lines_in_flight": max(round(latency_ns / memory_ns * _ROW_BYTES / 64), 1),
    }


def _row_ns(kernels: _Kernels, keys: Array, row_count: int) -> float:
    """The time to add one row to its bag's sum."""
    rows, sums = _rows(row_count), _rows(len(keys) // _BAG)
    row_ns = kernels.key_ns("add", keys, rows, sums, int(row_count > _OWN_ROWS))
    require("add", sums[-_BAGS:], rows[keys.reshape(-1, _BAG)[-_BAGS:]].sum(axis=1))
    return row_ns


def _rows(count: int) -> Array:
    """Rows that begin on a cache line. They hold small whole numbers, whose sums are exact."""
    rows = aligned(count * _DIM, np.float32).reshape(count, _DIM)
    return np.subtract.outer(np.arange(count) % 7, np.arange(_DIM) % 5, out=rows, dtype=np.float32)


def _packets(keys: Array, bags: Array) -> Array:
    """The entries that the driver sends to each piece's unit."""
    entries = []
    for mine in (keys % _PIECES == piece for piece in range(_PIECES)):
        schedule = interleave(np.unique(bags[mine], return_counts=True)[1], ways(_DIM))
        entries.append((keys[mine] // _PIECES | schedule.flags)[schedule.places.argsort()])
    return np.concatenate(entries)
