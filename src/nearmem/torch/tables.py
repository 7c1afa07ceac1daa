"""A PyTorch model's tables, as the trainer sees them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from nearmem.models.errors import InputError
from nearmem.models.learners.base import Floats, Ints, Parameters, Table
from nearmem.models.optimizers import Optimizer
from nearmem.models.reference.training import Trained
from nearmem.models.tables import MAX_DIM
from nearmem.torch.weights import Weight


def require_supported(weight: Weight, options: Mapping[str, Any]) -> None:
    """`options` are a module's attributes, or the arguments of one look-up."""
    parameter, reason = weight.parameter, None
    if parameter.dtype != torch.float32 or parameter.device.type != "cpu":
        reason = f"a {parameter.dtype} weight on {parameter.device}; expected float32 on the CPU"
    elif not 1 <= parameter.shape[1] <= MAX_DIM:
        reason = f"rows of {parameter.shape[1]:,} values; expected 1 to {MAX_DIM:,}"
    elif options.get("max_norm") is not None:
        reason = "max_norm"
    elif parameter.requires_grad and options.get("scale_grad_by_freq"):
        reason = "scale_grad_by_freq"
    if reason:
        raise unsupported(weight, reason)


def unsupported(weight: Weight, what: str) -> InputError:
    return InputError(
        f"{weight.name}: offload does not support {what}. Name the other tables in tables= to "
        "leave this one to PyTorch"
    )


class Tables(Parameters):
    """The first values are copies, since the weights are brought up to date while training."""

    def __init__(
        self, weights: list[Weight], devices: int, optimizer: Optimizer, state: dict[str, Floats]
    ) -> None:
        self._weights, self._optimizer, self._state = weights, optimizer, state
        self._first = [weight.parameter.detach().numpy().copy() for weight in weights]
        self.tables = tuple(Table(weight.name, len(weight.parameter)) for weight in weights)
        self.table_dims = [values.shape[1] for values in self._first]
        self.frozen_tables = {each.number for each in weights if not each.parameter.requires_grad}
        self.devices, self.dim = devices, max(self.table_dims)

    def initial_rows(self, keys: Ints) -> Floats:
        return self._gather(keys, self.dim, dict(enumerate(self._first)))

    def initial_state(self, keys: Ints, size: int) -> Floats:
        loaded = {w.number: self._state[w.name] for w in self._weights if w.name in self._state}
        return self._gather(keys, size, loaded)

    def copy_to_model(self, trained: Trained) -> None:
        for table, places in self.by_table(trained.keys):
            if table not in self.frozen_tables:
                values, rows = self._weights[table].parameter.detach().numpy(), trained.keys[places]
                values[rows - self.first_keys[table]] = trained.rows[places, : values.shape[1]]

    def state(self, trained: Trained) -> dict[str, Floats]:
        """The optimizer's state of each table, with a row for each of its rows."""
        states = {}
        for number, table in enumerate(self.tables):
            size = self._optimizer.state_size(self.dim_of(number))
            states[table.name] = self.initial_state(
                self.first_keys[number] + np.arange(table.rows), size
            )
        for number, places in self.by_table(trained.keys):
            own = states[self.tables[number].name]
            own[trained.keys[places] - self.first_keys[number]] = trained.state[
                places, : own.shape[1]
            ]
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
