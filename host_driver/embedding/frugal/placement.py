"""Which device owns a row, and whether it has room to keep a copy."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.blocks.dma.api import MAX_DEVICES
from nearmem.host_driver.embedding.arrays import groups, scrambled
from nearmem.host_driver.embedding.store import Training
from nearmem.models.errors import InputError
from nearmem.models.learners.base import Batch, Ints, Parameters
from nearmem.models.tables import distinct

_STEP_BUFFERS = 3  # this step's rows, the next one's, and the gradients
_DENSE_COPIES = 2  # the values and their gradients

Profile = Callable[[], Ints]
"""Gives the keys of some typical steps, from which the hottest rows are chosen."""


class DoesNotFitError(InputError):
    """The devices cannot hold what a policy needs them to."""


def owners(keys: Ints, devices: int) -> Ints:
    """Each `devices` keys in a row go round the devices, from a hashed start: shards are even."""
    start = (scrambled(keys // devices) >> np.uint64(32)).view(np.int64)
    return (keys + start) % devices


def place_rows(training: Training, batches: Sequence[Batch], profile: Profile) -> "Placement":
    """Fills each device's memory with copies, but for the buffers of a step like `batches`."""
    model, memory_gb = training.model, training.machine.device.memory_gb
    step_rows = max(len(distinct(batch.keys)) for batch in batches)
    dims = [model.dim_of(table) for table in range(len(model.tables))]
    sizes = [4 * (dim + training.optimizer.state_size(dim)) for dim in dims]
    row_bytes = round(np.average(sizes, weights=[max(table.rows, 1) for table in model.tables]))
    dense_rows = _DENSE_COPIES * 4 * model.dense_size // row_bytes
    buffers = dense_rows + (_STEP_BUFFERS + training.tuning.backlog) * step_rows
    room = int(memory_gb * 1e9) // row_bytes - buffers
    if room < 0:
        raise DoesNotFitError(
            f"a device's buffers take {buffers * row_bytes / 1e9:.3g} GB, but "
            f"device.memory_gb is {memory_gb:g}; lower --batch or --backlog"
        )
    return Placement(model, room, profile)


class Placement:
    """An owner keeps up to `room` of the tables' rows, the hottest first."""

    def __init__(self, model: Parameters, room: int, profile: Profile | None = None) -> None:
        self._devices, self._table_keys = model.devices, int(model.first_keys[-1])
        self.shard = -(-self._table_keys // self._devices)
        self.capacity, self.room = room, min(room, self.shard)
        self._hot = np.arange(0)
        self._spare = np.full(self._devices, self.room)
        if profile and 0 < self.room < self.shard:
            self._choose_hottest(profile())

    @property
    def fits(self) -> bool:
        return self.room == self.shard

    @property
    def kept_rows(self) -> int:
        """The number of rows that have a copy, over all devices."""
        return min(self.room * self._devices, self._table_keys)

    def owners(self, keys: Ints) -> Ints:
        return owners(keys, self._devices)

    def require_fit(self, policy: str) -> None:
        if not self.fits:
            enough = math.ceil(self._table_keys / self.room) if self.room else math.inf
            advice = (
                f"{enough} devices would do, as would" if enough <= MAX_DEVICES else "it would take"
            )
            raise DoesNotFitError(
                f"{policy} needs each device to hold its whole shard of {self.shard:,} rows, "
                f"but there is room for {self.room:,}; {advice} a larger device.memory_gb, "
                "or a policy with a host table such as frugal"
            )

    def keeps(self, keys: Ints, owner: Ints) -> NDArray[np.bool_]:
        if self.fits:
            return np.ones(len(keys), bool)
        # Room that the hot rows leave goes to the lowest keys, which are as cold as any.
        kept = np.asarray(keys // self._devices < self._spare[owner])
        if len(self._hot):
            kept |= self._hot.take(np.searchsorted(self._hot, keys), mode="clip") == keys
        return kept

    def _choose_hottest(self, seen: Ints) -> None:
        keys, counts = np.unique(seen, return_counts=True)
        keys = keys[np.argsort(-counts, kind="stable")]
        chosen = [own[: self.room] for own in groups(owners(keys, self._devices), self._devices)]
        self._spare -= [len(own) for own in chosen]
        self._hot = np.sort(keys[np.concatenate(chosen)])


class WholeTables(Placement):
    """Each table has one owner. The busiest goes first, to the least busy device with room for it,
    as in TorchRec's table-wise sharding."""

    def __init__(self, model: Parameters, room: int, batches: Sequence[Batch]) -> None:
        super().__init__(model, room)
        self._model, sizes = model, np.diff(model.first_keys)
        tables = model.table_of(np.concatenate([batch.keys for batch in batches]))
        dims = [model.dim_of(table) for table in range(len(sizes))]
        loads = np.bincount(tables, minlength=len(sizes)) * dims
        for order in np.argsort(-loads, kind="stable"), np.argsort(-sizes, kind="stable"):
            self._owner_of = np.zeros(len(sizes), np.int64)
            busy, held = np.zeros((2, model.devices), np.int64)
            for table in order:
                overflow = np.maximum(held + sizes[table] - room, 0)
                self._owner_of[table] = device = np.lexsort((held, busy, overflow))[0]
                busy[device] += loads[table]
                held[device] += sizes[table]
            if held.max() <= room:  # otherwise, the largest go first
                break
        self.shard = int(held.max())
        self.room = min(room, self.shard)

    def owners(self, keys: Ints) -> Ints:
        return self._owner_of[self._model.table_of(keys)]

    def require_fit(self, policy: str) -> None:
        if not self.fits:
            raise DoesNotFitError(
                f"{policy} keeps tables whole, so one device would hold {self.shard:,} rows, but "
                f"there is room for {self.room:,}; it would take a larger device.memory_gb, or a "
                "policy with a host table such as frugal"
            )
