"""One thread's time on this computer for its work on indices, and for an update's arithmetic."""

from pathlib import Path
from statistics import fmean

import numpy as np

from nearmem.hdl.pool.interface import ways
from nearmem.host_driver.blocks.pool.schedules import interleave
from nearmem.host_driver.data.zipf import draw_ranks
from nearmem.sims.bench.gathers import BAG, BAGS, DIM, padded
from nearmem.sims.bench.kernels import Array, Kernels, aligned, require
from nearmem.sims.system.memory.core import AHEAD

_BATCHES, _PIECES, _LOOKAHEAD, _SLOT_BITS = 32, 4, 10, 20
_KEYS = _BATCHES * BAGS * BAG
_COUNTED_ROWS = 300_000  # in use, of a table's 2**24
_OWN_ROWS = 2**9  # 128 KiB, which a core's own caches hold
_ALPHAS = 0.0, 1.0


def host_kernels() -> Kernels:
    """The functions of host.cpp."""
    sizes = {"BAGS": BAGS, "BAG": BAG, "DIM": DIM, "PIECES": _PIECES, "WAYS": ways(DIM)}
    sizes |= {"AHEAD": AHEAD, "LOOKAHEAD": _LOOKAHEAD, "SLOT_BITS": _SLOT_BITS}
    return Kernels(Path(__file__).with_name("host.cpp"), sizes)


def index_rates(kernels: Kernels, repeats: int) -> dict[str, float]:
    """Keys of the section `host`. Each is the mean over uniform and Zipf indices."""
    found = [_times_ns(kernels, repeats, alpha) for alpha in _ALPHAS]
    return {key: fmean(each[key] for each in found) for key in found[0]}


def _times_ns(kernels: Kernels, repeats: int, alpha: float) -> dict[str, float]:
    def key_ns(name: str, keys: Array, *more: Array | int) -> float:
        return kernels.best_ns(name, repeats, padded(keys), len(keys), *more) / len(keys)

    random = np.random.default_rng(0)
    ids = 1 + random.choice(2**24 - 1, _COUNTED_ROWS, replace=False)
    keys = ids[draw_ranks(random, alpha, _COUNTED_ROWS, _KEYS)]
    batches, bags = keys.reshape(_BATCHES, -1), np.arange(BAGS).repeat(BAG)
    table, flags = np.zeros((2**_SLOT_BITS, 2), np.uint32), np.zeros(_KEYS, np.bool_)
    packets, pairs = np.zeros(len(bags), np.uint32), np.zeros((len(bags), 2), np.uint32)
    found = {}

    found["pack_ns"] = key_ns("pack", keys, packets)
    require("pack", packets, _packets(batches[-1], bags))

    found["count_ns"] = key_ns("count", keys, table, flags)
    require("count", table[:, 1], _uses(keys, table[:, 0]) * repeats)

    found["sort_ns"] = key_ns("sort", keys, pairs)
    order = batches[-1].argsort(kind="stable")
    require("sort", pairs.T, [batches[-1][order], bags[order]])

    near, rows, gradients = (
        draw_ranks(random, alpha, _OWN_ROWS, _KEYS),
        _rows(_OWN_ROWS),
        _rows(BAGS),
    )
    steps = np.bincount(near, gradients[np.tile(bags, _BATCHES), -1], _OWN_ROWS)
    last_column = rows[:, -1] - steps * repeats
    found["apply_128b_ns"] = key_ns("apply", near, rows, gradients, 0) * 128 / (4 * DIM)
    require("apply", rows[:, -1], last_column)

    found["queue_op_ns"] = key_ns("queue", keys, table, flags) / 2
    require("queue", flags[: len(bags)], ~np.isin(batches[0], batches[1 : 1 + _LOOKAHEAD]))
    return found


def _uses(keys: Array, wanted: Array) -> Array:
    keys = np.sort(keys)
    return np.asarray(keys.searchsorted(wanted, "right") - keys.searchsorted(wanted))


def _rows(count: int) -> Array:
    """Rows that begin on a cache line. They hold small whole numbers, whose sums are exact."""
    rows = aligned(count * DIM, np.float32).reshape(count, DIM)
    return np.subtract.outer(np.arange(count) % 7, np.arange(DIM) % 5, out=rows, dtype=np.float32)


def _packets(keys: Array, bags: Array) -> Array:
    """The entries that the driver sends to each piece's unit."""
    entries = []
    for mine in (keys % _PIECES == piece for piece in range(_PIECES)):
        schedule = interleave(np.unique(bags[mine], return_counts=True)[1], ways(DIM))
        entries.append((keys[mine] // _PIECES | schedule.flags)[schedule.places.argsort()])
    return np.concatenate(entries)
