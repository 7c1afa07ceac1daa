"""One step's bags, sorted by table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nearmem.host_driver.data.types import Bags
from nearmem.host_driver.embedding.arrays import groups
from nearmem.host_driver.pooling.demand import Demand
from nearmem.host_driver.pooling.layout import Shape
from nearmem.models.errors import InputError
from nearmem.models.learners.bags import join
from nearmem.models.learners.base import Batch, Ints, Parameters
from nearmem.models.optimizers import Optimizer


@dataclass(frozen=True)
class Share:
    """One table's bags that are not empty: device 0's in their order, then device 1's."""

    bags: Bags
    places: Ints
    """The place of each bag among all the bags of the step."""
    edges: Ints
    """Device d has the bags from `edges[d]` up to `edges[d + 1]`."""

    def by_device(self, bags: Ints) -> list[tuple[int, slice]]:
        """Each device that has some of these rising bags, and where they are among them."""
        ends = np.searchsorted(bags, self.edges).tolist()
        return [(n, slice(*ends[n : n + 2])) for n in np.flatnonzero(np.diff(ends)).tolist()]


class Plan:
    def __init__(self, number: int, model: Parameters, batches: Sequence[Batch]) -> None:
        batch = batches[0] if len(batches) == 1 else join(batches)
        self.number, self.keys, self.table_uses = number, batch.keys, len(batch.keys)
        self.edges = np.cumsum([0, *map(len, batches)])
        """Device d has the step's bags from `edges[d]` up to `edges[d + 1]`."""
        filled = np.flatnonzero(np.diff(batch.offsets))
        tables = model.table_of(batch.keys[batch.offsets[filled]])
        self.shares = {
            table: self._share(model, table, batch, filled[own])
            for table, own in enumerate(groups(tables, len(model.tables)))
            if len(own)
        }

    def _share(self, model: Parameters, table: int, batch: Batch, places: Ints) -> Share:
        own, rows = (
            batch if len(places) == len(batch) else batch.take(places),
            model.tables[table].rows,
        )
        indices = own.keys - model.first_keys[table]
        if not 0 <= indices.min() <= indices.max() < rows:
            raise InputError(
                f"step {self.number} has a bag with rows of {model.tables[table].name} and of "
                "another table, but pooling in host memory needs each bag to keep to one table"
            )
        bags = Bags(rows, indices, own.offsets, own.weights)
        return Share(bags, places, np.searchsorted(places, self.edges))


def demands(
    model: Parameters, optimizer: Optimizer, batches: Sequence[Batch], *, in_unit: bool
) -> list[Demand]:
    """What to place the tables for: steps like this one."""
    shares, found = Plan(0, model, batches).shares, []
    for number, table in enumerate(model.tables):
        nothing, dim = Bags.none(table.rows), model.dim_of(number)
        bags = shares[number].bags if number in shares else nothing
        shape = Shape(max(table.rows, 1), dim, "fp32", optimizer.state_size(dim))
        found.append(Demand(shape, bags, len(bags), training=True, in_unit=in_unit))
    return found
