"""Traces made from a short text, such as `zipf:alpha=0.9,rows=1e7,tables=8,bags=512,bag=80`."""

import math
import os
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.data import limits
from nearmem.host_driver.data.spec import parse_spec
from nearmem.host_driver.data.types import Bags, Trace
from nearmem.host_driver.data.zipf import draw_ranks, scatter
from nearmem.models.errors import InputError

MLPERF_BAG_SIZES = (
    3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1,
)  # fmt: skip
"""The multi-hot sizes of the 26 tables of MLPerf's DLRMv2."""

_DEFAULTS = {
    "zipf": {"alpha": 0.9, "rows": 1e6, "tables": 1, "bags": 512, "bag": 1},
    "mlperf": {"alpha": 0.9, "rows": 1e6, "bags": 512},
}
_MOST = {
    "alpha": math.inf,
    "rows": limits.TABLE_ROWS,
    "tables": limits.TABLES,
    "bags": limits.GENERATED_LOOKUPS,
    "bag": limits.GENERATED_LOOKUPS,
}
_CHUNK = 1 << 15  # look-ups drawn at a time, so that the temporaries stay in the CPU's cache


@dataclass(frozen=True)
class TraceGenerator:
    """An endless trace. A batch depends on the seed, its step and its size, and on nothing else."""

    kind: str
    alpha: float
    table_rows: int
    bag_sizes: tuple[int, ...]
    """For each table, the look-ups in one bag."""
    bags: int
    """For each table, the bags of `trace()`."""
    seed: int = 0

    @property
    def rows(self) -> tuple[int, ...]:
        """Each table's rows."""
        return (self.table_rows,) * len(self.bag_sizes)

    @cached_property
    def keys(self) -> NDArray[np.uint64]:
        """For each table, the key with which `scatter` spreads its hot rows."""
        words = np.random.SeedSequence(self.seed).generate_state(len(self.bag_sizes), np.uint64)
        return words.view(np.uint64)

    @property
    def description(self) -> str:
        law = f"Zipf {self.alpha:g}" if self.alpha else "uniform"
        sizes = self.bag_sizes
        tables = "1 table" if len(sizes) == 1 else f"{len(sizes)} tables"
        bag = "MLPerf's bag sizes" if self.kind == "mlperf" else f"bags of {sizes[0]:,}"
        return f"generated: {tables} of {self.table_rows:,} rows, {bag}, {law}"

    def trace(self) -> Trace:
        return self.batch(0, self.bags)

    def batch(self, step: int, bags: int) -> Trace:
        """`bags` bags for each table. The same rows are hot at every step."""
        if (total := bags * sum(self.bag_sizes)) > limits.GENERATED_LOOKUPS:
            raise InputError(
                f"{self.kind}: {bags:,} bags a table are {total:,} look-ups, "
                f"over the limit of {limits.GENERATED_LOOKUPS:,} a batch"
            )
        ends = bags * np.cumsum(self.bag_sizes)
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(step,)))
        if self.alpha == 0:
            indices = rng.integers(self.table_rows, size=total)
        else:
            indices = np.empty(total, np.int64)
            for first in range(0, total, _CHUNK):
                count = min(_CHUNK, total - first)
                shares = np.diff(np.clip(ends - first, 0, count), prepend=0)
                ranks = draw_ranks(rng, self.alpha, self.table_rows, count)
                indices[first:][:count] = scatter(ranks, self.table_rows, self.keys.repeat(shares))
        tables = (
            Bags(self.table_rows, indices[end - bags * size : end], np.arange(bags + 1) * size)
            for end, size in zip(ends, self.bag_sizes, strict=True)
        )
        return Trace(tuple(tables), self.description)


def is_generator(source: object) -> bool:
    """Whether `source` is meant as a generator, be it misspelt. An existing file never is."""
    if not isinstance(source, str):
        return False
    named = source.strip().lower() in _DEFAULTS or re.match(r"\s*[A-Za-z]{2,}\s*:(?![/\\])", source)
    return bool(named) and not os.access(source, os.F_OK)


def parse_generator(spec: str, seed: int = 0) -> TraceGenerator:
    kind, given = parse_spec(spec, _DEFAULTS, _MOST)
    values = _DEFAULTS[kind] | given
    sizes = MLPERF_BAG_SIZES if kind == "mlperf" else (int(values["bag"]),) * int(values["tables"])
    alpha = min(values["alpha"], 1e3)  # no steeper law draws anything but the hottest row either
    return TraceGenerator(kind, alpha, int(values["rows"]), sizes, int(values["bags"]), seed)
