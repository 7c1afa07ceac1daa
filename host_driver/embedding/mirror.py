"""Keeps copies of tables in the host's memory, for a model that runs on the host itself."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from nearmem.host_driver.blocks.pool.api import MAX_STATE_SIZE, Pooled
from nearmem.host_driver.data.types import Bags
from nearmem.host_driver.embedding.arrays import join_bags
from nearmem.host_driver.embedding.copies import Copy, put_rows
from nearmem.host_driver.embedding.host import Host
from nearmem.host_driver.platform import Platform
from nearmem.host_driver.pooling.demand import Demand
from nearmem.host_driver.pooling.layout import Shape
from nearmem.host_driver.pooling.tables import PlacedTables
from nearmem.models.errors import MismatchError
from nearmem.models.learners.base import Floats, Ints
from nearmem.models.optimizers import Optimizer
from nearmem.models.reference.comparison import are_within, require_same_bits, rounding_bound
from nearmem.models.reference.pool.table import ReferenceTable
from nearmem.models.reference.pool.unit import pool, uses_by_row
from nearmem.models.tables import ComputedRows, RowSource

EVALUATION = "evaluation"
_GROWTH = 8  # the tables are placed again when their use has grown so many times
_MANY_ROWS = 1 << 15


class LookUp(NamedTuple):
    copy: Copy
    bags: Bags
    mode: str
    answer: Floats | None
    """The rows that the model was given, if the hardware's are to be compared with them."""


class Summed(Protocol):
    """A gradient for each bag, and for each of the bags' distinct rows the sum of those it gets."""

    bags: Bags
    gradients: Floats
    rows: Ints

    @property
    def sums(self) -> Floats: ...


class Update(NamedTuple):
    """One step of the optimizer on one table."""

    copy: Copy
    bags: Bags
    gradients: Floats
    """A row for each bag."""
    rate: float
    step: int
    summed: int
    """The number of gradients that the host has had to add up first."""
    rows: Ints
    """The distinct rows of the bags, in rising order."""
    outcome: Floats
    """Those rows as the reference stores them afterwards."""


@dataclass(frozen=True)
class Use:
    """The most that has been asked of one table at a time. Its placement follows from this."""

    shape: Shape
    bags: Bags
    is_trained: bool = False
    rewritten_rows: int = 0
    """The rows that the host changes itself."""
    read_rows: int = 0
    """The rows that the host reads itself."""

    def demand(self, *, training: bool, in_unit: bool) -> Demand:
        in_unit = in_unit and not self.rewritten_rows
        return Demand(self.shape, self.bags, len(self.bags), training, in_unit, self.rewritten_rows)

    def has_outgrown(self, placed: "Use") -> bool:
        return (
            (self.shape, self.is_trained) != (placed.shape, placed.is_trained)
            or len(self.bags.indices) > _GROWTH * len(placed.bags.indices)
            or self.read_rows > _GROWTH * placed.read_rows
            or self.rewritten_rows > max(_GROWTH * placed.rewritten_rows, _MANY_ROWS)
        )


Open = Callable[[ExitStack, Sequence[Use], Sequence[RowSource]], PlacedTables]
"""Places tables for these uses, given each one's first rows."""


class Mirror:
    """The host waits for the look-ups of each forward pass, and for the updates of each step.

    A model shows only by and by which tables it has, how it uses them and what state its optimizer
    keeps. The tables are placed again whenever that outgrows their placement. Like the first
    loading, this takes no simulated time, since a real system is told all of it beforehand.

    If the hardware `has_values`, the rows pass through it, and if it `verifies`, whatever differs
    from the reference raises MismatchError. Otherwise the reference stands in for it.
    """

    def __init__(
        self,
        open_tables: Open,
        platform: Platform,
        optimizer: Optimizer,
        *,
        has_values: bool,
        verifies: bool,
    ) -> None:
        self.host = Host(platform)
        self.tables: PlacedTables | None = None
        self.optimizer = optimizer
        self.in_unit = optimizer.name in platform.machine.pool.optimizers
        self.uses: dict[Copy, Use] = {}
        self.is_verified = False
        """Whether something that the units computed has been compared with the reference."""
        self.reference_s = 0.0
        """The wall time that verifying has taken, which is no part of a run's own."""
        self._open, self._stack = open_tables, ExitStack()
        self._has_values, self._verifies = has_values, has_values and verifies
        self._placed: dict[Copy, Use] = {}
        self._numbers: dict[Copy, int] = {}
        self._writes: list[tuple[Copy, Ints, int]] = []
        self._earlier_cycles = 0

    @property
    def is_placed(self) -> bool:
        return bool(self._placed)

    @property
    def rtl_cycles(self) -> int:
        units = self.tables and self.tables.units
        return self._earlier_cycles + (units.rtl_cycles if units else 0)

    def add(self, copy: Copy) -> None:
        shape = Shape(copy.rows, copy.dim, "fp32", copy.state.shape[1])
        self.uses[copy] = Use(shape, Bags.none(copy.rows))

    def reserve_state(self, copy: Copy, size: int) -> None:
        """Stores so many floats with each row, for an optimizer that only the host applies."""
        use = self.uses[copy]
        if (size := min(size, MAX_STATE_SIZE)) > use.shape.state_size:
            self.uses[copy] = replace(use, shape=replace(use.shape, state_size=size))

    def write(self, copy: Copy, rows: Ints, values: Floats, summed: int = 0) -> None:
        """The host has changed these distinct rows, having `summed` so many gradients to do so.
        The hardware gets them, and the host is charged, in `update`."""
        put_rows(copy.values, rows, values)
        copy.is_used[rows] = True
        self._writes.append((copy, rows, summed))
        if len(rows) > self.uses[copy].rewritten_rows:
            self.uses[copy] = replace(self.uses[copy], rewritten_rows=len(rows))

    def look_up(
        self,
        lookups: Sequence[LookUp],
        reads: Mapping[Copy, Ints],
        *,
        is_training: bool,
    ) -> None:
        """Pools all these bags side by side, while the host `reads` some rows itself."""
        assert not self._writes, "update() must come first"
        self._note(lookups, reads, is_training)
        host, tables, requests = self.host, self._ready(), []
        for copy, bags, mode, _ in lookups:
            requests.append(tables.look_up(self._numbers[copy], bags, mode))
            host.counters.update(bags=len(bags), lookups=len(bags.indices))
            copy.is_used[bags.indices] = True
        for copy, rows in reads.items():
            tables.host_read(self._numbers[copy], rows)
            host.counters["host_read_rows"] += len(rows)
        host.wait("lookup" if is_training else EVALUATION, lambda: not tables.outstanding)
        if self._verifies:
            for lookup, request in zip(lookups, requests, strict=True):
                with self._verifying():
                    self._check(lookup, request.values, tables)
                self.is_verified |= len(lookup.bags.indices) > 0

    @np.errstate(all="ignore")
    def plan(self, copy: Copy, terms: Summed, rate: float, step: int, summed: int) -> Update:
        """An update with its outcome, which changes nothing until it is given to `update`."""
        bags = terms.bags
        # Plain sums are the same wherever they are added in order, apart from which NaN is kept.
        if self._has_values or bags.weights is not None:
            _, bag_of_use, edges, weights = uses_by_row(bags.indices, bags.offsets, bags.weights)
            sums = pool(terms.gradients, bag_of_use, edges, "sum", weights)
        else:
            sums = terms.sums
        reference = ReferenceTable(copy, 1, self.optimizer, self.in_unit)
        outcome = reference.stepped(terms.rows, sums, rate, step)
        summed *= self.in_unit  # the host's own updates include the adding
        return Update(copy, bags, terms.gradients, rate, step, summed, terms.rows, outcome)

    def update(self, phase: str, updates: Sequence[Update] = ()) -> None:
        """Carries out the host's writes, and these updates, side by side. The copies then hold
        the hardware's rows."""
        updates = [update for update in updates if len(update.rows)]
        if not updates and not self._writes:
            return
        host, tables = self.host, self._ready()
        for copy, rows, summed in self._writes:
            tables.host_write(self._numbers[copy], rows, self._source(copy), summed)
            host.counters["host_written_rows"] += len(rows)
        self._writes.clear()
        for copy, bags, gradients, rate, step, summed, *_ in updates:
            if summed:
                tables.host_sum(self._numbers[copy], summed)
            tables.update(self._numbers[copy], bags, gradients, rate, "sum", step)
        host.wait(phase, lambda: not tables.outstanding)
        for update in updates:
            copy, stored, expected = update.copy, update.outcome, update.outcome
            if self._has_values:
                stored = tables.read(self._numbers[copy], update.rows)[:, : expected.shape[1]]
            if self._verifies:
                with self._verifying():
                    require_same_bits("an update", {copy.name: stored}, {copy.name: expected})
                self.is_verified |= self.in_unit
            copy[update.rows] = stored

    def finish(self) -> None:
        """Compares every row that was used, which also shows a write that went astray."""
        self._write_back()
        if self._verifies and self.tables:
            for copy, number in self._numbers.items():
                if len(rows := np.flatnonzero(copy.is_used)):
                    with self._verifying():
                        found = self.tables.read(number, rows), self._source(copy)[rows]
                        require_same_bits("in the end", *({copy.name: each} for each in found))

    def close(self) -> None:
        self._earlier_cycles, self.tables = self.rtl_cycles, None
        self._stack.close()

    def _note(
        self, lookups: Sequence[LookUp], reads: Mapping[Copy, Ints], is_training: bool
    ) -> None:
        asked: dict[Copy, list[Bags]] = {copy: [] for copy in reads}
        for lookup in lookups:
            asked.setdefault(lookup.copy, []).append(lookup.bags)
        for copy, own in asked.items():
            use, read_rows = self.uses[copy], len(reads.get(copy, ()))
            if sum(len(bags.indices) for bags in own) > len(use.bags.indices):
                use = replace(use, bags=join_bags(own))
            if read_rows > use.read_rows:
                use = replace(use, read_rows=read_rows)
            if is_training and not use.is_trained:
                use = replace(use, is_trained=True)
            self.uses[copy] = use

    def _ready(self) -> PlacedTables:
        placed = self._placed
        if placed.keys() != self.uses.keys() or any(
            use is not placed[copy] and use.has_outgrown(placed[copy])
            for copy, use in self.uses.items()
        ):
            self._place()
        assert self.tables
        return self.tables

    def _place(self) -> None:
        self._write_back()
        self.close()
        self._placed = self.uses.copy()
        self._numbers = {copy: number for number, copy in enumerate(self.uses)}
        sources = [self._source(copy) for copy in self.uses]
        self.tables = self._open(self._stack, list(self.uses.values()), sources)

    def _write_back(self) -> None:
        if (tables := self.tables) and self.host.phases_ps["update"]:
            tables.write_back()
            self.host.wait("update", lambda: not tables.outstanding)

    def _source(self, copy: Copy) -> RowSource:
        """Zeros stand for the state that the copy does not have."""
        missing = self._placed[copy].shape.state_size - copy.state.shape[1]
        if missing:
            return ComputedRows(lambda rows: np.pad(copy[rows], [(0, 0), (0, missing)]))
        return ComputedRows(copy.__getitem__)

    @np.errstate(all="ignore")
    def _check(self, lookup: LookUp, pooled: Pooled, tables: PlacedTables) -> None:
        """Bit for bit with the reference. The model's own sums may have been added in another
        order, and so are compared to rounding."""
        copy, bags, mode, answer = lookup
        row_parts = tables.layouts[self._numbers[copy]].row_parts
        reference = ReferenceTable(copy.values, row_parts)
        expected = reference.look_up(bags.indices, bags.offsets, mode, bags.weights)
        assert pooled is not None
        require_same_bits("a look-up", {copy.name: pooled}, {copy.name: expected})
        if answer is None or np.array_equal(answer, pooled):
            return
        weights = None if bags.weights is None else np.abs(bags.weights)
        sizes = ReferenceTable(np.abs(copy.values[bags.indices])).look_up(
            np.arange(len(bags.indices)), bags.offsets, "sum", weights
        )
        filled = np.flatnonzero(lengths := np.diff(bags.offsets))
        if not are_within(rounding_bound(sizes, lengths)[filled], pooled[filled], answer[filled]):
            raise MismatchError(f"{copy.name}: the model got other rows than the hardware pooled")

    @contextmanager
    def _verifying(self) -> Iterator[None]:
        start_s = time.perf_counter()
        yield
        self.reference_s += time.perf_counter() - start_s
