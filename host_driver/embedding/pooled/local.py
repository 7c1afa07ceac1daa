"""The store for a model that runs on the host itself, beside the pooling units."""

from functools import partial

import numpy as np

from nearmem.host_driver.blocks.pool.api import Pooled
from nearmem.host_driver.embedding.pooled.base import OpenTables, PoolingStore
from nearmem.host_driver.embedding.pooled.plan import Plan
from nearmem.host_driver.embedding.store import Delivery, Training
from nearmem.models.learners.base import Batch, Floats, Ints, StepGradients


class LocalStore(PoolingStore):
    """The host waits for each look-up and for each step's update, as eager PyTorch does.

    A step whose bags came from `look_up` may be announced late, and written without being read.
    """

    def __init__(self, open_tables: OpenTables, training: Training) -> None:
        super().__init__(None, open_tables, training)

    def upkeep_operations(self) -> int:
        return 0

    def read(self) -> Delivery:
        self.host.add_to_checksum(bags := self._pooled(self._window[0]))
        return Delivery(bags, [])

    def look_up(self, batch: Batch) -> Floats:
        return self._pooled(Plan(0, self._model, [batch]))

    def write(self, gradients: StepGradients) -> None:
        plan = self._window.popleft()
        for table, share in plan.shares.items():
            if table not in self._model.frozen_tables:
                own = gradients.bags[share.places, : self._model.dim_of(table)]
                self.host.add_to_checksum(own)
                rule = gradients.rate, "sum", plan.number + 1
                self.host.expect(self.tables.update(table, share.bags, own, *rule))
        self.drain()

    def drain(self) -> None:
        self.host.wait("update", lambda: not self.host.is_busy)

    def _pooled(self, plan: Plan) -> Floats:
        bags = np.zeros((plan.edges[-1], self._model.dim), np.float32)

        def keep(places: Ints, pooled: Pooled) -> None:
            assert pooled is not None
            bags[places, : pooled.shape[1]] = pooled

        for table, share in plan.shares.items():
            self.host.expect(self.tables.look_up(table, share.bags), partial(keep, share.places))
            self.host.counters.update(bags=len(share.bags), lookups=len(share.bags.indices))
        self.host.wait("lookup", lambda: not self.host.is_busy)
        return bags
