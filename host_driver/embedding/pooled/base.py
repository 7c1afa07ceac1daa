"""What the stores share whose tables are pooled in the host's memory."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from nearmem.host_driver.blocks.dma.api import Dma
from nearmem.host_driver.embedding.host import Host
from nearmem.host_driver.embedding.pooled.plan import Plan
from nearmem.host_driver.embedding.store import Store, Training
from nearmem.host_driver.pooling.tables import PlacedTables
from nearmem.models.learners.base import Batch
from nearmem.models.reference.training import Trained
from nearmem.models.tables import ComputedRows, RowSlots, RowSource, SparseTable

OpenTables = Callable[[Sequence[RowSource]], PlacedTables]
"""Puts the tables into the host's memory, given each one's first rows."""


class PoolingStore(Store):
    def __init__(self, dma: Dma | None, open_tables: OpenTables, training: Training) -> None:
        self._model = model = training.model
        self._first_rows = []
        for table, first_key in enumerate(model.first_keys[:-1].tolist()):
            size = training.optimizer.state_size(dim := model.dim_of(table))
            rows_of = partial(model.initial_stored, dim=dim, state_size=size)
            self._first_rows.append(SparseTable(ComputedRows(rows_of, first_key)))
        self.tables = open_tables([ComputedRows(own.__getitem__) for own in self._first_rows])
        super().__init__(Host(training.machine, dma, self.tables), training)
        self.host.timeline = self.tables.timeline
        self._window: deque[Plan] = deque()
        self._keys_read = RowSlots()

    @property
    def rows_held(self) -> int:
        return len(self._keys_read)

    def load(self, trained: Trained) -> None:
        self._keys_read.add(trained.keys)
        for table, places in self._model.by_table(trained.keys):
            dim, rows = (
                self._model.dim_of(table),
                trained.keys[places] - self._model.first_keys[table],
            )
            self._first_rows[table][rows] = trained.get(
                places, dim, self.training.optimizer.state_size(dim)
            )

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
