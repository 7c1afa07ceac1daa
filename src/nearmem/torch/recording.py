"""Captures a model's look-ups as a trace, without simulating anything."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from nearmem.host_driver.data import write_trace
from nearmem.host_driver.data.types import Bags, Trace
from nearmem.host_driver.embedding.arrays import join_bags
from nearmem.models.errors import InputError
from nearmem.torch.lookups import Call
from nearmem.torch.meta import mixing
from nearmem.torch.passes import ForwardPass, Site
from nearmem.torch.watch import Handler, watching
from nearmem.torch.weights import Names, Weight, find_weights, taken


class Recording(Handler):
    """The look-ups of each table, in order. `record` makes one."""

    def __init__(self, model: Any, weights: list[Weight]) -> None:
        self._model = model
        self._pass: ForwardPass | None = None
        self._bags: list[Counter[Weight]] = []  # of each pass
        self._calls: dict[Weight, list[Bags]] = {weight: [] for weight in weights}

    def look_up(self, call: Call, run: Callable[..., Any]) -> Any:
        result, bags = run(), call.bags
        self._calls[call.weight].append(bags)
        site = Site.here(self._model)
        while not self._pass or not self._pass.admits(call.weight, site):
            self._pass = ForwardPass(site, is_training=False)
            self._bags.append(Counter())
        self._bags[-1][call.weight] += len(bags)
        return result

    @property
    def trace(self) -> Trace:
        """What `compare_pooling` and `train_embeddings` take. A table that was never looked up is
        left out, and one with fewer bags than another has them spread evenly among empty ones."""
        joined = {weight: join_bags(calls) for weight, calls in self._calls.items() if calls}
        if not joined:
            raise InputError("nothing was recorded: run the model inside the `with` block")
        most, tables = max(map(len, joined.values())), []
        for weight, own in joined.items():
            lengths, (rows, dim) = np.zeros(most + 1, np.int64), weight.parameter.shape
            lengths[1 + np.arange(len(own)) * most // max(len(own), 1)] = np.diff(own.offsets)
            tables.append(Bags(rows, own.indices, lengths.cumsum(), own.weights, weight.name, dim))
        # Passes may differ in size, so the batch is that of the pass which has the median bag.
        sizes = np.sort([max(each.values()) for each in self._bags])
        batch = int(sizes[np.searchsorted(sizes.cumsum(), sizes.sum() / 2)]) or None
        description = f"recorded: {len(tables):,} tables, {most:,} bags of each"
        return Trace(tuple(tables), description, batch)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an `.npz` file for `pool` and `embed`, with the names, widths and batch size."""
        write_trace(Path(path), self.trace)


@contextmanager
def record(model: Any, tables: Names = None) -> Iterator[Recording]:
    """Inside the block, `model` runs as usual, and its tables' look-ups are noted.

    The model, or only its tables, may be on the `meta` device. The ids must be on the CPU.
    """
    weights = taken(find_weights(model, tables), tables, needs_all=True)
    with watching(weights, recording := Recording(model, weights)), mixing(model):
        yield recording
