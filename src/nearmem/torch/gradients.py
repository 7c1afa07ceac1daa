"""A table's `.grad`, and whether the gradients of its bags still add up to it.

`.grad` is the truth. The hardware moves less if it is sent one gradient for each bag, and adds them
up itself, so those are noted during the backward pass. They are used only if their sums are found
to equal `.grad`, so it does not matter what a loop does to its gradients, or how.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from nearmem.host_driver.data.types import Bags
from nearmem.host_driver.embedding.arrays import join_bags
from nearmem.host_driver.embedding.copies import rows_of
from nearmem.models.learners.base import Floats, Ints
from nearmem.models.reference.comparison import are_within, rounding_bound
from nearmem.models.reference.pool.unit import uses_by_row
from nearmem.models.tables import distinct
from nearmem.torch.lookups import Call

_KEPT_VALUES, _KEPT_PARTS = 1 << 24, 1024


class Part(NamedTuple):
    """The gradient that one backward pass sent through one look-up."""

    call: Call
    gradient: Any


class Backward:
    """Notes the parts that one table's `.grad` has gathered since it was last cleared, and calls
    `on_backward` whenever a backward pass reaches the table."""

    def __init__(self, parameter: Any, on_backward: Callable[[], None]) -> None:
        self.parts: list[Part] = []
        self.has_arrived = False
        """Whether any gradient has reached `.grad` since the last `take`."""
        self.is_shared = False
        """Whether some of it has come from outside a look-up."""
        self._parameter, self._on_backward = parameter, on_backward
        self._hook: Any = None
        self._version = 0
        self._is_between_passes, self._values = True, 0

    @property
    def is_edited(self) -> bool:
        """Whether `.grad` was written after the backward pass. Clipping does so even by a factor
        of 1."""
        return bool(self._parameter.grad._version != self._version)

    def follow(self, result: Any, call: Call | None = None) -> None:
        """Is told of each result that is made from the weight, by a `call` or otherwise."""
        if result.grad_fn and self._parameter.requires_grad:
            # Unlike a hook on the tensor, this one runs after all of the user's.
            result.grad_fn.register_prehook(partial(self._arrive, call))
            if not self._hook:
                self._hook = self._parameter.register_post_accumulate_grad_hook(self._accumulated)

    def take(self) -> list[Part]:
        parts, self.parts, self._values, self.has_arrived = self.parts, [], 0, False
        self.is_shared = False
        return parts

    def close(self) -> None:
        self.parts = []
        if self._hook:
            self._hook.remove()

    def _arrive(self, call: Call | None, gradients: Sequence[Any]) -> None:
        self._on_backward()
        if self._is_between_passes and (self.parts or self.is_shared):
            # A table that is never stepped must not keep its parts for ever.
            most_values = max(self._parameter.numel(), _KEPT_VALUES)
            is_full = self._values > most_values or len(self.parts) > _KEPT_PARTS
            if is_full or is_cleared(self._parameter):
                self.take()
        self._is_between_passes = False
        self.is_shared |= call is None
        if call and gradients[0] is not None:
            self.parts.append(Part(call, gradients[0].detach()))
            self._values += gradients[0].numel()

    def _accumulated(self, _: Any) -> None:
        self._is_between_passes = self.has_arrived = True
        self._version = getattr(self._parameter.grad, "_version", 0)


class Terms:
    """A gradient for each of some bags, which each of the bag's rows gets."""

    def __init__(self, bags: Bags, gradients: Floats) -> None:
        self.bags, self.gradients = bags, np.ascontiguousarray(gradients)
        rows, self._bag_of_use, self._edges, self._weights = uses_by_row(
            bags.indices, bags.offsets, bags.weights
        )
        self.rows: Ints = np.asarray(rows)
        """The distinct rows, in rising order."""
        self.counts = np.diff(self._edges)

    @cached_property
    def sums(self) -> Floats:
        return self._added(self.gradients, self._weights)

    @cached_property
    def magnitudes(self) -> Floats:
        """The sums of the terms' absolute values, on which the size of rounding errors depends."""
        weights = None if self._weights is None else np.abs(self._weights)
        return self._added(np.abs(self.gradients), weights)

    def _added(self, gradients: Floats, weights: Floats | None) -> Floats:
        if not len(self.rows):
            return gradients[:0]
        places, matrix, starts = map(torch.from_numpy, (self._bag_of_use, gradients, self._edges))
        factors = None if weights is None else torch.from_numpy(weights)
        sums: Floats = functional.embedding_bag(
            places, matrix, starts[:-1], mode="sum", per_sample_weights=factors
        ).numpy()
        return sums


class Gradient:
    """A table's `.grad` at a step, in the form that costs the hardware least."""

    def __init__(self, grad: Any, parts: Sequence[Part]) -> None:
        self.parts, (table_rows, dim) = parts, grad.shape
        bags = _of_bags(parts, table_rows, dim)
        self.uses = len(bags.bags.indices)
        """The number of gradients that were added to make it."""
        self.has_other_rows = False
        """Whether it has rows that no look-up has a gradient for."""
        self.factor: float | None = 1
        """What the bags' gradients must be multiplied by to make it, or None if nothing will do."""
        self.terms = bags
        if _lists_the_same(grad := grad.detach(), bags):
            return
        own = _of_grad(grad, bags.rows)
        is_among = np.array_equal(own.rows, bags.rows)
        self.has_other_rows = not is_among and not np.isin(own.rows, bags.rows).all()
        self.factor = _factor(bags, own.sums) if is_among else None
        if self.factor is None:
            self.terms = own
        elif self.factor != 1:
            self.terms = Terms(bags.bags, bags.gradients * np.float32(self.factor))

    @property
    def summed(self) -> int:
        """How many gradients the host had to add up itself, to change them as it did."""
        return 0 if self.factor == 1 else self.uses


class _RowSums(Terms):
    """Terms that need no adding, since each of these rising rows has one. Rounding errors are still
    those of the terms that they were `made_from`."""

    def __init__(
        self, table_rows: int, rows: Ints, gradients: Floats, made_from: Terms | None = None
    ) -> None:
        self.bags, self.rows = Bags(table_rows, rows, np.arange(len(rows) + 1)), rows
        self.gradients = self.sums = gradients
        self.counts = made_from.counts if made_from else np.ones(len(rows), np.int64)
        self.magnitudes = made_from.magnitudes if made_from else np.abs(gradients)


def is_cleared(parameter: Any) -> bool:
    return parameter.grad is None or not stored_values(parameter.grad).any()


def stored_values(grad: Any) -> Any:
    return grad._values() if grad.is_sparse else grad


def sparse_rows(grad: Any) -> Ints | None:
    """The rows of a gradient that is stored by row, each as often as it is stored."""
    return grad._indices()[0].numpy() if grad.is_sparse and grad.sparse_dim() == 1 else None


def _of_bags(parts: Sequence[Part], table_rows: int, dim: int) -> Terms:
    if not parts:
        return Terms(Bags.none(table_rows), np.zeros((0, dim), np.float32))
    bags = join_bags([part.call.bags for part in parts])
    gradients = [call.for_sums(own) for call, own in parts]
    return Terms(bags, np.concatenate(gradients) if len(parts) > 1 else gradients[0])


def _lists_the_same(grad: Any, terms: Terms) -> bool:
    """A sparse gradient that nothing has touched lists each index with its bag's gradient."""
    bags, rows = terms.bags, sparse_rows(grad)
    if rows is None or bags.weights is not None or not np.array_equal(rows, bags.indices):
        return False
    return np.array_equal(grad._values().numpy(), terms.gradients.repeat(np.diff(bags.offsets), 0))


def _of_grad(grad: Any, looked_up: Ints) -> Terms:
    """A dense gradient counts for the rows that were looked up, and for all that are not zero."""
    if (rows := sparse_rows(grad)) is not None:
        stored = Terms(Bags(len(grad), rows, np.arange(len(rows) + 1)), grad._values().numpy())
        return _RowSums(len(grad), stored.rows, stored.sums, stored)
    matrix = grad.to_dense().numpy()
    values = rows_of(matrix, rows := looked_up)
    if np.count_nonzero(matrix.view(np.int32)) > np.count_nonzero(values.view(np.int32)):
        rows = distinct(np.concatenate([rows, np.flatnonzero(matrix.any(axis=1))]))
        values = rows_of(matrix, rows)
    return _RowSums(len(grad), rows, values)


@np.errstate(all="ignore")
def _factor(bags: Terms, values: Floats) -> float | None:
    """Clipping by norm and loss scaling multiply all gradients by one number."""
    if np.array_equal(bags.sums, values):
        return 1
    bound = rounding_bound(bags.magnitudes, bags.counts)
    if are_within(bound, bags.sums, values):
        return 1
    sums = bags.sums.astype(np.float64).ravel()
    factor = np.float32(sums @ values.ravel() / (sums @ sums))
    fits = np.isfinite(factor) and are_within(bound * abs(factor), bags.sums * factor, values)
    return float(factor) if fits else None
