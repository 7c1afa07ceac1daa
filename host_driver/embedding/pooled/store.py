"""The store that pools in the host's memory, so that one row a bag crosses PCIe each way."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.embedding.arrays import is_among
from nearmem.host_driver.embedding.buffers import Staging
from nearmem.host_driver.embedding.frugal.policies import NEVER, FlushPolicy
from nearmem.host_driver.embedding.host import POOL, Host
from nearmem.host_driver.embedding.pooled.backlog import Gradients, UpdateBacklog
from nearmem.host_driver.embedding.pooled.plan import Plan
from nearmem.host_driver.embedding.pooled.reads import TableRead
from nearmem.host_driver.embedding.store import Store, Training
from nearmem.host_driver.pooling.tables import PlacedTables
from nearmem.models.errors import MismatchError
from nearmem.models.learners.base import Batch, Floats, Ints, StepGradients
from nearmem.models.reference.training import Trained
from nearmem.models.tables import ComputedRows, RowSlots, RowSource, SparseTable

OpenTables = Callable[[Sequence[RowSource]], PlacedTables]
"""Puts the tables into the host's memory, given each one's first rows."""


class PooledStore(Store):
    """The tables carry out their requests in order. Under `prefetch`, step s submits:

    1. the update, from step s - 1, of the rows that step s reads;
    2. the look-up of those rows, for which the devices wait;
    3. the rest of the update from step s - 1, while the devices fetch and compute;
    4. the look-up, for step s + 1, of the rows that step s does not write.

    Other policies leave the fourth until step s has ended. All of them add in the same order.
    """

    def __init__(
        self, host: Host, open_tables: OpenTables, training: Training, policy: type[FlushPolicy]
    ) -> None:
        self._model = model = training.model
        self._first_rows = []
        for table, first_key in enumerate(model.first_keys[:-1].tolist()):
            size = training.optimizer.state_size(dim := model.dim_of(table))
            rows_of = partial(model.initial_stored, dim=dim, state_size=size)
            self._first_rows.append(SparseTable(ComputedRows(rows_of, first_key)))
        self.tables = open_tables([ComputedRows(own.__getitem__) for own in self._first_rows])
        super().__init__(host, training)
        self._window: deque[Plan] = deque()
        self._keys_read = RowSlots()
        self._backlog = UpdateBacklog(self.host, self.tables)
        self._policy = policy(cast(Any, self._backlog))
        # Two steps' bags may be under way at once, and two steps' gradients.
        self._stagings = [
            [Staging(host.dma, 4 * layout.shape.dim) for _ in range(4)]
            for layout in self.tables.layouts
        ]
        self._reads: dict[int, dict[int, TableRead]] = {}
        self._written: Plan | None = None
        self._step, self._is_stalled, self._is_draining, self._splits_bags = 0, True, False, True
        self.host.on_wake.append(self._work_ahead)

    @property
    def rows_held(self) -> int:
        return len(self._keys_read)

    def load(self, trained: Trained) -> None:
        model = self._model
        self._keys_read.add(trained.keys)
        for table, places in model.by_table(trained.keys):
            dim, rows = model.dim_of(table), trained.keys[places] - model.first_keys[table]
            size = self.training.optimizer.state_size(dim)
            self._first_rows[table][rows] = trained.get(places, dim, size)

    def unload(self) -> Trained:
        model, keys = self._model, self._keys_read.rows()
        trained = Trained.zeros(model, self.training.optimizer, keys, model.initial_dense)
        for table, places in model.by_table(keys):
            stored = self.tables.read(table, keys[places] - model.first_keys[table])
            trained.put(places, model.dim_of(table), stored)
        return trained

    def announce(self, number: int, batches: Sequence[Batch]) -> None:
        self._window.append(plan := Plan(number, self._model, batches))
        if self.training.values:
            self._keys_read.add(plan.keys)

    def state(self) -> dict[str, Ints]:
        return {"splits_bags": np.array(self._splits_bags)}

    def restore(self, state: Mapping[str, Ints]) -> None:
        self._splits_bags = bool(state["splits_bags"])

    def upkeep_operations(self) -> int:
        return self._policy.upkeep_operations(cast(Any, self._window[0]))

    def read(self) -> Floats:
        host, plan = self.host, self._window[0]
        self._step = plan.number
        for read in self._reads.get(plan.number, {}).values():
            read.is_urgent = True
        host.wait("gate", lambda: not self._policy.must_wait(plan.number))
        if self._backlog.lowest() <= plan.number:
            raise MismatchError(
                f"{self._policy.name} let step {plan.number} read rows from the host "
                "before their pending writes were applied"
            )
        self._start_early(plan, self._written)
        reads = self._reads[plan.number]
        for read in reads.values():
            read.start_late()
        self._is_stalled = False
        host.wait(POOL, lambda: all(read.is_pooled for read in reads.values()))
        host.finish("fetch", [each for read in reads.values() for each in read.tickets])
        bags = np.zeros((plan.edges[-1], self._model.dim), np.float32)
        for table, read in reads.items():
            bags[plan.shares[table].places, : self._model.dim_of(table)] = read.fetched()
        return bags

    def write(self, gradients: StepGradients) -> None:
        plan, model, counts = self._window.popleft(), self._model, self.host.counters
        del self._reads[plan.number]
        for table, share in plan.shares.items():
            counts.update(bags=len(share.bags), lookups=len(share.bags.indices))
            if table not in model.frozen_tables:
                values = gradients.bags[share.places, : model.dim_of(table)]
                own = Gradients(
                    self.host, share, values, self._stagings[table][2 + plan.number % 2]
                )
                # With no next step in view, nothing is known to be able to wait.
                is_urgent = self._shared(table, plan, self._window[0] if self._window else plan)
                rule = gradients.rate, plan.number, self._policy.checked_rank
                counts["deferred_bags"] += self._backlog.add(table, own, is_urgent, *rule)
        self._written, self._step, self._is_stalled = plan, plan.number + 1, True

    def drain(self) -> None:
        self._is_draining = True
        self.host.wait("drain", lambda: self._backlog.is_empty() and not self.tables.outstanding)
        self.tables.write_back()
        self.host.wait("drain", lambda: not self.tables.outstanding)
        self._is_draining = False

    def _work_ahead(self) -> None:
        up_to = (
            NEVER if self._is_draining else self._policy.checked_limit(self._step, self._is_stalled)
        )
        self._backlog.flush(up_to, NEVER if self._is_draining else self._step)
        window, oldest = self._window, self._backlog.oldest()
        if self._is_stalled and window and oldest >= self._step - 1 and not self._is_draining:
            self._start_early(window[0], self._written)
        elif (
            not self._is_stalled
            and self._policy.prefetches
            and len(window) > 1
            and oldest >= self._step
        ):
            self._start_early(window[1], window[0])

    def _start_early(self, plan: Plan, before: Plan | None) -> None:
        if plan.number in self._reads:
            return
        reads = self._reads[plan.number] = {}
        for table, share in plan.shares.items():
            is_late = np.full(len(share.bags.indices), not self._splits_bags)
            if before and table not in self._model.frozen_tables:
                is_late |= self._shared(table, plan, before)
            staging = self._stagings[table][plan.number % 2]
            reads[table] = read = TableRead(self.host, self.tables, table, share, is_late, staging)
            read.is_urgent = self._is_stalled
            self.host.counters["early_lookups"] += read.start_early()

    @staticmethod
    def _shared(table: int, plan: Plan, other: Plan) -> NDArray[np.bool_]:
        """For each index of `plan` into the table, whether `other` uses that row too."""
        theirs = other.shares[table].bags.indices if table in other.shares else np.arange(0)
        return is_among(plan.shares[table].bags.indices, theirs)
