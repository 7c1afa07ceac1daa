"""One step's read and write sets, worked out from its keys ahead of time."""

from collections.abc import Sequence

import numpy as np

from nearmem.host_driver.embedding.arrays import groups, run_starts
from nearmem.host_driver.embedding.frugal.placement import Placement
from nearmem.models.learners.bags import Pooling, join
from nearmem.models.learners.base import Batch, Ints


class Step:
    """A device writes every row that it reads, so one list serves as both sets.

    A *use* is one device's read and write of one row. Uses are sorted by key and then by device,
    which is the order in which a row's gradients are added. `keys`, `rows`, `owner` and
    `kept` have an entry for each distinct row; `device` and `row_of` have one for each use.
    """

    rows: Ints
    """Each key's number in the directory of `Devices`."""

    rate: float
    """The learning rate, which is known once the step is written."""

    def __init__(
        self,
        number: int,
        batches: Sequence[Batch],
        placement: Placement,
        *,
        is_frozen: bool = False,
    ) -> None:
        self.number, self.is_frozen, self._devices = number, is_frozen, len(batches)
        batch, devices = join(batches), len(batches)
        self.batch, self.bag_counts = batch, [len(own) for own in batches]
        """All devices' bags, one device after another, and how many each has."""
        reader = np.repeat(np.arange(devices), [len(own.keys) for own in batches])
        uses, places = np.unique(batch.keys * devices + reader, return_inverse=True)
        self.table_uses = len(uses)
        self.pooling = Pooling(batch, places, len(uses))

        keys = uses // devices
        self.device = uses - keys * devices
        is_first = run_starts(keys)
        self.row_of = is_first.cumsum() - 1
        self.first_use = np.append(np.flatnonzero(is_first), len(uses))
        self.keys = keys[self.first_use[:-1]]
        self.owner = placement.owners(self.keys)
        self.kept = placement.keeps(self.keys, self.owner)
        self.by_owner = self.device == self.owner[self.row_of]
        """Whether each use is by its row's owner."""

    def per_device(self, uses: Ints) -> list[Ints]:
        return [uses[own] for own in groups(self.device[uses], self._devices)]
