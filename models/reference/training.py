"""Synchronous embedding training in one process, with no link, queue or copy.

A reference follows the trainer step by step, on the same keys and the same gradients.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nearmem.models.learners.bags import join
from nearmem.models.learners.base import Batch, Floats, Ints, Parameters, StepGradients
from nearmem.models.optimizers import SGD, Optimizer
from nearmem.models.reference.optimizers import updated
from nearmem.models.reference.pool.table import ReferenceTable
from nearmem.models.tables import ComputedRows, SparseTable, distinct


class Trained(NamedTuple):
    keys: Ints
    """Every key that was read, in rising order."""
    rows: Floats
    state: Floats
    """The optimizer's state for each row."""
    dense: Floats

    @classmethod
    def zeros(cls, model: Parameters, optimizer: Optimizer, keys: Ints, dense: Floats) -> "Trained":
        size = max(optimizer.state_size(dim) for dim in {model.dim, *(model.table_dims or ())})
        rows, state = (np.zeros((len(keys), width), np.float32) for width in (model.dim, size))
        return cls(keys, rows, state, dense)

    def get(self, places: Ints, dim: int, state_size: int) -> Floats:
        """Some rows of one width as they are stored: the values, and then the state."""
        return np.hstack([self.rows[places, :dim], self.state[places, :state_size]])

    def put(self, places: Ints, dim: int, stored: Floats) -> None:
        self.rows[places, :dim] = stored[:, :dim]
        self.state[places, : stored.shape[1] - dim] = stored[:, dim:]


class Reference(ABC):
    """`read` gives a step's bags, and `write` applies their gradients."""

    def __init__(self, model: Parameters, optimizer: Optimizer = SGD) -> None:
        self._model, self._optimizer = model, optimizer
        self.dense = model.initial_dense
        self.checksum = 0
        """The sum, modulo 2**32, of the words of all that the devices read and of their gradients.

        A low bit that is flipped on the way can be rounded out of the tables, but not out of this.
        """
        self._stored = [self._untouched(table) for table in range(len(model.tables))]

    @abstractmethod
    def read(self, batches: Sequence[Batch]) -> Floats:
        """One row for each bag: device 0's, then device 1's."""

    @abstractmethod
    def _write_tables(
        self, batches: Sequence[Batch], for_bags: Floats, rate: float, step: int
    ) -> None:
        """With a rate that is not a number, no row changes."""

    @np.errstate(all="ignore")
    def write(self, batches: Sequence[Batch], gradients: StepGradients, number: int) -> None:
        """The dense parameters always take plain SGD, on the sum of the devices' gradients."""
        self._write_tables(batches, gradients.bags, gradients.rate, number + 1)
        total = np.zeros_like(self.dense)
        for own in gradients.dense:
            self._add_to_checksum(self.dense, own)
            total += own
        self.dense = self.dense - np.float32(np.nan_to_num(gradients.dense_rate)) * total

    def restore(self, state: Mapping[str, Ints]) -> None:  # noqa: B027 - optional
        """Takes from a checkpoint whatever decides the order of additions."""

    def trained(self, keys: Ints | None = None) -> Trained:
        """The present values of the rows with these rising keys, or of all that were read."""
        model, firsts = self._model, self._model.first_keys
        if keys is None:
            keys = np.concatenate([own.written() + firsts[n] for n, own in enumerate(self._stored)])
        trained = Trained.zeros(model, self._optimizer, keys, self.dense)
        for table, places in self._model.by_table(keys):
            stored = self._stored[table][keys[places] - firsts[table]]
            trained.put(places, model.dim_of(table), stored)
        return trained

    def load(self, trained: Trained) -> None:
        """Forgets what it has computed, and goes on from `trained`."""
        model, self.dense, self.checksum = self._model, trained.dense, 0
        self._stored = [self._untouched(table) for table in range(len(model.tables))]
        for table, places in self._model.by_table(trained.keys):
            dim, rows = model.dim_of(table), trained.keys[places] - model.first_keys[table]
            self._stored[table][rows] = trained.get(places, dim, self._optimizer.state_size(dim))

    def _untouched(self, table: int) -> SparseTable:
        model, dim = self._model, self._model.dim_of(table)
        rows_of = partial(model.initial_stored, dim=dim, state_size=self._optimizer.state_size(dim))
        return SparseTable(ComputedRows(rows_of, int(model.first_keys[table])))

    def _add_to_checksum(self, *arrays: Floats) -> None:
        for values in arrays:
            words = np.ascontiguousarray(values).view(np.uint32)
            self.checksum = (self.checksum + int(words.sum(dtype=np.uint64))) % 2**32


class _DeviceShare(NamedTuple):
    """Key i of a device's batch is in bag `bag_of[i]`, and is the step's row `rows[where[i]]`."""

    rows: Ints
    where: Ints
    bag_of: Ints
    weights: Floats | np.float32


class DeviceOrder(Reference):
    """A device sums its gradients in sample order, devices add up in order, a row changes once."""

    @np.errstate(all="ignore")
    def read(self, batches: Sequence[Batch]) -> Floats:
        self._read = self.trained(distinct(np.concatenate([batch.keys for batch in batches])))
        self._shares, bags, first_bag = [], [], 0
        for batch in batches:
            own_keys, where = np.unique(batch.keys, return_inverse=True)
            own = np.searchsorted(self._read.keys, own_keys)
            bag_of = np.repeat(np.arange(len(batch)), np.diff(batch.offsets))
            weights = np.float32(1) if batch.weights is None else batch.weights[:, None]
            self._add_to_checksum(rows := self._read.rows[own])
            bags.append(_add_in_order(len(batch), bag_of, rows[where] * weights))
            self._shares.append(_DeviceShare(own, where, bag_of + first_bag, weights))
            first_bag += len(batch)
        return np.concatenate(bags)

    def _write_tables(
        self, batches: Sequence[Batch], for_bags: Floats, rate: float, step: int
    ) -> None:
        model, read = self._model, self._read
        widths = np.zeros(len(read.keys), int)  # of the part of each row that is trained
        for table, places in self._model.by_table(read.keys):
            widths[places] = model.dim_of(table) * (table not in model.frozen_tables)
        for_rows = np.zeros_like(read.rows)
        for own, where, bag_of, weights in self._shares:
            for_own = _add_in_order(len(own), where, for_bags[bag_of] * weights)
            self._add_to_checksum(for_own[np.arange(model.dim) < widths[own, None]])
            for_rows[own] += for_own
        for table, places in self._model.by_table(read.keys):
            dim = model.dim_of(table)
            stored = read.get(places, dim, self._optimizer.state_size(dim))
            if table not in model.frozen_tables and not np.isnan(rate):
                stored = updated(self._optimizer, stored, for_rows[places, :dim], rate, step)
            self._stored[table][read.keys[places] - model.first_keys[table]] = stored


class UnitOrder(Reference):
    """Table t lies in `row_parts[t]` parts, and is pooled and updated as `ReferenceTable` says.

    So a row's gradients make one sum over all devices, in order of device and then of sample. The
    rows that the step before wrote are pooled apart from the others and added last, unless a
    checkpoint says otherwise. The rule is the pooling unit's own if the optimizer runs `in_unit`.
    """

    def __init__(
        self,
        model: Parameters,
        optimizer: Optimizer,
        row_parts: Sequence[int],
        *,
        in_unit: bool,
    ) -> None:
        super().__init__(model, optimizer)
        self._row_parts, self._in_unit, self._splits_bags = row_parts, in_unit, True
        self._written: dict[int, Ints] = {}

    def restore(self, state: Mapping[str, Ints]) -> None:
        self._splits_bags = bool(state["splits_bags"])

    def load(self, trained: Trained) -> None:
        super().load(trained)
        self._written = {}

    @np.errstate(all="ignore")
    def read(self, batches: Sequence[Batch]) -> Floats:
        every = join(batches)
        bags = np.zeros((len(every), self._model.dim), np.float32)
        for number, where, own in self._shares(every):
            is_late, sums = np.isin(own.keys, self._written.get(number, ())), []
            for part in map(np.flatnonzero, (~is_late, is_late)):
                offsets = np.searchsorted(part, own.offsets)
                weights = None if own.weights is None else own.weights[part]
                pooled = self._table(number).look_up(own.keys[part], offsets, "sum", weights)
                sums.append((pooled, np.diff(offsets)[:, None] > 0))
            (early, has_early), (late, has_late) = sums
            total = np.where(has_late, np.where(has_early, early + late, late), early)
            bags[where, : self._model.dim_of(number)] = total
        self._add_to_checksum(bags)
        return bags

    def _write_tables(
        self, batches: Sequence[Batch], for_bags: Floats, rate: float, step: int
    ) -> None:
        self._written = {}
        for number, where, own in self._shares(join(batches)):
            if number in self._model.frozen_tables:
                self._stored[number][own.keys] = self._stored[number][own.keys]  # it counts as read
                continue
            self._add_to_checksum(gradients := for_bags[where, : self._model.dim_of(number)])
            if not np.isnan(rate):
                used = own.keys, own.offsets, gradients
                self._table(number).update(*used, rate, "sum", own.weights, step=step)
            if self._splits_bags:
                self._written[number] = own.keys

    def _shares(self, every: Batch) -> Iterator[tuple[int, Ints, Batch]]:
        """Each table that is used, the places of its bags, and those bags with its own indices."""
        bag_of = np.repeat(np.arange(len(every)), np.diff(every.offsets))
        table_of = self._model.table_of(every.keys)
        for number in distinct(table_of).tolist():
            own = every.take(where := distinct(bag_of[table_of == number]))
            yield number, where, replace(own, keys=own.keys - self._model.first_keys[number])

    def _table(self, number: int) -> ReferenceTable:
        parts = self._row_parts[number]
        return ReferenceTable(self._stored[number], parts, self._optimizer, self._in_unit)


def _add_in_order(count: int, targets: Ints, terms: Floats) -> Floats:
    dim = terms.shape[1]
    sums = np.zeros(count * dim, np.float32)
    np.add.at(sums, (targets[:, None] * dim + np.arange(dim)).ravel(), terms.ravel())
    return sums.reshape(count, dim)
