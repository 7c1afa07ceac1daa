"""Captures a model's look-ups as a trace, without simulating anything."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from nearmem.host_driver.data import write_trace
from nearmem.host_driver.data.types import Bags, Trace
from nearmem.models.errors import InputError
from nearmem.models.learners.bags import join
from nearmem.models.learners.base import Batch
from nearmem.torch.lookups import Call
from nearmem.torch.watch import Handler, watching
from nearmem.torch.weights import Names, Weight, find_weights, taken


class Recording(Handler):
    """The look-ups of each table, in order. `record` makes one."""

    def __init__(self, weights: list[Weight]) -> None:
        self._calls: dict[Weight, list[Batch]] = {weight: [] for weight in weights}

    def look_up(self, call: Call, run: Callable[..., Any]) -> Any:
        result, bags = run(), call.bags
        self._calls[call.weight].append(Batch(bags.indices, bags.offsets, bags.weights))
        return result

    @property
    def trace(self) -> Trace:
        """What `compare_pooling` and `train_embeddings` take. A table that was never looked up is
        left out, and one with fewer bags than another has them spread evenly among empty ones."""
        joined = {weight: join(calls) for weight, calls in self._calls.items() if calls}
        if not joined:
            raise InputError("nothing was recorded: run the model inside the `with` block")
        most, tables = max(map(len, joined.values())), []
        for weight, own in joined.items():
            lengths, (rows, dim) = np.zeros(most + 1, np.int64), weight.parameter.shape
            lengths[1 + np.arange(len(own)) * most // max(len(own), 1)] = np.diff(own.offsets)
            tables.append(Bags(rows, own.keys, lengths.cumsum(), own.weights, weight.name, dim))
        return Trace(tuple(tables), f"recorded: {len(tables):,} tables, {most:,} bags of each")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an `.npz` file, with each table's name and width, for `pool` and `embed`."""
        write_trace(Path(path), self.trace)


@contextmanager
def record(model: Any, tables: Names = None) -> Iterator[Recording]:
    """Inside the block, `model` runs as usual, and its tables' look-ups are noted."""
    weights = taken(find_weights(model, tables), tables, needs_all=True)
    with watching(weights, recording := Recording(weights)):
        yield recording
