"""The trained tables as a user gets them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearmem.models.learners.base import Floats, Ints, Learner, Parameters
from nearmem.models.optimizers import Optimizer
from nearmem.models.reference.training import Trained

Named = dict[str, NDArray[Any]]


def quality(learner: Learner, trained: Trained) -> dict[str, float | None]:
    return learner.evaluate(lambda keys: _rows_of(learner, trained, keys), trained.dense)


def tables(
    model: Parameters, optimizer: Optimizer, trained: Trained, constants: Mapping[str, Any]
) -> tuple[Named, Named]:
    """The arrays to save, and what their rows are called. An optimizer's state is saved too."""
    arrays: Named = {"dense": trained.dense} if len(trained.dense) else {}
    ids: Named = {name: np.array(value) for name, value in constants.items()}
    for number, (table, first) in enumerate(zip(model.tables, model.first_keys, strict=False)):
        read = slice(*np.searchsorted(trained.keys, [first, first + table.rows]))
        rows, state, names = trained.rows[read], trained.state[read], trained.keys[read] - first
        if table.ids is not None:
            rows = _rows_of(model, trained, first + np.arange(table.rows))
            state = np.zeros((table.rows, trained.state.shape[1]), np.float32)
            state[names], names = trained.state[read], table.ids
        arrays[table.name], ids[f"{table.name}_ids"] = rows[:, : model.dim_of(number)], names
        if size := optimizer.state_size(model.dim_of(number)):
            arrays[f"{table.name}_state"] = state[:, :size]
    return arrays, ids


def _rows_of(model: Parameters, trained: Trained, keys: Ints) -> Floats:
    """A row that was never read has its initial value."""
    rows = model.initial_rows(keys)
    places = np.searchsorted(trained.keys, keys)
    was_read = np.append(trained.keys, -1)[places] == keys
    rows[was_read] = trained.rows[places[was_read]]
    return rows
