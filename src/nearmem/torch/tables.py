"""A PyTorch model's tables and its rule, as the trainer sees them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from nearmem.models.learners.base import Batch, Floats, Ints, Parameters, Table
from nearmem.models.optimizers import Optimizer
from nearmem.models.reference.training import Trained
from nearmem.torch.weights import Weight


class Layers(NamedTuple):
    """The rest of the model, which every device has whole. PyTorch keeps its values."""

    floats: int = 0
    """The size of its gradients, in words of 4 B."""
    flops: int = 0
    """For one device's step."""

    @classmethod
    def of(cls, model: Any, weights: Sequence[Weight], samples: int) -> "Layers":
        """Each sample multiplies and adds each weight once on the way forward, once on the way
        back, and once more for the weight's gradient. An embedding is only looked up, and if it
        is sparse, its gradient is too small to count."""
        seen, size_bytes, flops = {id(weight.parameter) for weight in weights}, 0, 0
        for module in model.modules():
            is_table = isinstance(module, nn.Embedding | nn.EmbeddingBag)
            for each in module.parameters(recurse=False):
                if id(each) not in seen and not nn.parameter.is_lazy(each):
                    seen.add(id(each))
                    size_bytes += (
                        each.nbytes * each.requires_grad * (not (is_table and module.sparse))
                    )
                    flops += 2 * (2 + each.requires_grad) * each.numel() * (not is_table)
        return cls(-(-size_bytes // 4), flops * samples)


class Tables(Parameters):
    """The first values are copies, since the weights change while the trainer still loads rows."""

    def __init__(
        self,
        weights: Sequence[Weight],
        trained: Collection[Weight],
        devices: int,
        first_state: Mapping[str, Floats],
    ) -> None:
        self._first = {number: weight.values().copy() for number, weight in enumerate(weights)}
        self._state = {
            n: first_state[w.name] for n, w in enumerate(weights) if w.name in first_state
        }
        self.tables = tuple(Table(weight.name, len(weight.parameter)) for weight in weights)
        self.table_dims = [values.shape[1] for values in self._first.values()]
        self.frozen_tables = {n for n, weight in enumerate(weights) if weight not in trained}
        self.devices, self.dim = devices, max(self.table_dims)
        self.layers = Layers()
        """As they are in the running step."""

    @property
    def dense_size(self) -> int:
        return self.layers.floats

    def flops(self, batch: Batch) -> int:
        return super().flops(batch) + self.layers.flops

    def initial_rows(self, keys: Ints) -> Floats:
        return self._gather(keys, self.dim, self._first)

    def initial_state(self, keys: Ints, size: int) -> Floats:
        return self._gather(keys, size, self._state)

    def state(self, optimizer: Optimizer, trained: Trained) -> dict[str, Floats]:
        """The optimizer's state of each table, with a row for each of its rows."""
        states = {}
        for number, table in enumerate(self.tables):
            keys = self.first_keys[number] + np.arange(table.rows)
            states[table.name] = self.initial_state(keys, optimizer.state_size(self.dim_of(number)))
        for number, places in self.by_table(trained.keys):
            own, rows = states[self.tables[number].name], trained.keys[places]
            own[rows - self.first_keys[number]] = trained.state[places, : own.shape[1]]
        return states

    def _gather(self, keys: Ints, width: int, matrices: Mapping[int, Floats]) -> Floats:
        rows = np.zeros((len(keys), width), np.float32)
        if not len(keys) or not matrices:
            return rows
        first, last = self.table_of(np.array([keys.min(), keys.max()])).tolist()
        tables = self.table_of(keys) if first < last else None
        for table in matrices.keys() & range(first, last + 1):
            own = slice(None) if tables is None else np.flatnonzero(tables == table)
            values = matrices[table].take(keys[own] - self.first_keys[table], axis=0)[:, :width]
            rows[own, : values.shape[1]] = values
        return rows


class Renumbered(Optimizer):
    """A rule that counts steps. The trainer counts every batch, also one that had no step."""

    def __init__(self, rule: Optimizer, steps: Sequence[int]) -> None:
        self._rule, self._steps = rule, steps
        vars(self)["name"] = rule.name

    def state_size(self, dim: int) -> int:
        return self._rule.state_size(dim)

    def update(
        self, rows: Floats, state: Floats, gradients: Floats, rate: float, step: int
    ) -> None:
        self._rule.update(rows, state, gradients, rate, self._steps[step - 1])
