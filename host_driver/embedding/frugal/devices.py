"""The host and its devices, as a policy sees them."""

import math

import numpy as np

from nearmem.host_driver.blocks.dma.api import Rows
from nearmem.host_driver.embedding.arrays import groups, grown
from nearmem.host_driver.embedding.buffers import read
from nearmem.host_driver.embedding.frugal.directory import Directory
from nearmem.host_driver.embedding.frugal.placement import Placement
from nearmem.host_driver.embedding.host import Host
from nearmem.host_driver.embedding.store import Training
from nearmem.models.learners.base import Floats, Ints
from nearmem.models.timing.dma.device import memory_ps

_MOST_TOUCHED_BYTES = 2**37
_MOST_TOUCHED_ROWS = 2**31 - 1
_NOWHERE = -1
_LINE_BYTES = 64


class Devices:
    """The host and its devices, for the tables of one width.

    Rows are known by their number in `directory`. Each owner keeps its copies back to back. A
    row is stored as its `dim` values and then the optimizer's state.
    """

    def __init__(self, host: Host, training: Training, placement: Placement, dim: int) -> None:
        self.host, self.dma, self.placement, self.directory = host, host.dma, placement, Directory()
        self.machine, self.tuning, self.count = training.machine, training.tuning, host.dma.devices
        self._optimizer = training.optimizer
        self.dim, self.stored_floats = dim, dim + training.optimizer.state_size(dim)
        self.row_bytes, self.stored_bytes = 4 * dim, 4 * self.stored_floats
        alignment = math.gcd(self.row_bytes, _LINE_BYTES)  # state must not misalign the values
        self.pitch_bytes = -(-self.stored_bytes // alignment) * alignment
        keys = int(training.model.first_keys[-1])
        self.most_rows = min(keys, _MOST_TOUCHED_BYTES // self.pitch_bytes, _MOST_TOUCHED_ROWS)
        copies = min(placement.room, self.most_rows)
        self.copies = [self.allocate(device, copies) for device in range(self.count)]
        self.copy_of = np.zeros(0, np.int32)
        """For each row that its owner keeps, the place of that copy."""
        self._copies_used = [0] * self.count

    def allocate(self, place: int, count: int) -> Rows:
        return self.dma.allocate(place, count, self.stored_bytes, self.pitch_bytes)

    def updated(self, stored: Floats, gradients: Floats, rate: float, step: int) -> Floats:
        """`stored` after the update of one step."""
        if math.isnan(rate) or not len(stored):  # see REHEARSAL
            return stored
        return self._optimizer.updated(stored, gradients, rate, step + 1)

    def pass_update_time(self, of_gradients: Ints, of_rows: Ints) -> None:
        """Given the device of each gradient and of each row, waits for the busiest. It reads each
        of its gradients once, and reads and writes each of its rows."""
        size_bytes = np.bincount(of_gradients, minlength=self.count) * self.row_bytes
        size_bytes += np.bincount(of_rows, minlength=self.count) * 2 * self.stored_bytes
        busy_ps = memory_ps(self.machine.device, int(size_bytes.max()))
        self.host.sleep("sync", self.host.now_ps + busy_ps)

    def read_copies(self, rows: Ints, owner: Ints) -> Floats:
        values = np.empty((len(rows), self.stored_floats), np.float32)
        for own, copies in self._by_owner(rows, owner):
            values[own] = read(self.dma, copies)
        return values

    def write_copies(self, rows: Ints, owner: Ints, values: Floats) -> None:
        """A row's first copy takes the next place in its owner's memory."""
        self.copy_of = grown(self.copy_of, len(self.directory), _NOWHERE)
        if len(new := np.flatnonzero(self.copy_of[rows] == _NOWHERE)):
            for device, own in enumerate(groups(owner[new], self.count)):
                self.copy_of[rows[new[own]]] = self._copies_used[device] + np.arange(len(own))
                self._copies_used[device] += len(own)
        for own, copies in self._by_owner(rows, owner):
            self.dma.write(copies, values.take(own, axis=0))

    def _by_owner(self, rows: Ints, owner: Ints) -> list[tuple[Ints, Rows]]:
        places = self.copy_of[rows]
        shares = zip(groups(owner, self.count), self.copies, strict=True)
        return [(own, copies[places[own]]) for own, copies in shares if len(own)]
