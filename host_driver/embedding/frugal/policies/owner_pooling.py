"""Whole tables on their owners, which pool, as in TorchRec and HugeCTR."""

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.blocks.dma.api import HOST
from nearmem.host_driver.embedding.buffers import Buffer
from nearmem.host_driver.embedding.frugal.devices import Devices
from nearmem.host_driver.embedding.frugal.policies.sharded import Bounce, PeerToPeer, Sharded
from nearmem.host_driver.embedding.frugal.step import Step
from nearmem.models.errors import InputError
from nearmem.models.learners.base import Floats, Ints
from nearmem.models.timing.dma.device import memory_ps


class OwnerPooling(Sharded):
    """One row a bag crosses each way.

    An owner adds in the order in which the readers would have, so no bit changes. It gets the
    indices from the host, during the step before if they are known by then.
    """

    pools_at_owner = True

    def __init__(self, devices: Devices) -> None:
        super().__init__(devices)
        self._indices = [
            [Buffer(devices.dma, place, 4) for place in (HOST, own)] for own in range(devices.count)
        ]
        self._in_view: dict[int, Step] = {}
        self._tickets: dict[int, list[int]] = {}

    def look_ahead(self, step: Step) -> None:
        self._in_view[step.number] = step

    def start_read(self, step: Step) -> None:
        if step.number not in self._tickets:
            self._send_indices(step, background=False)

    def while_computing(self, step: Step, end_ps: int) -> None:
        if coming := self._in_view.get(step.number + 1):
            self._send_indices(coming, background=True)

    def deliver_bags(self, step: Step, bags: Floats) -> Floats:
        del self._in_view[step.number]
        self.host.finish("fetch", self._tickets.pop(step.number))
        filled, owner, reader = self._routes(step)
        # The busiest owner reads a row for each key, and writes one for each bag.
        touched = np.bincount(owner, np.diff(step.batch.offsets)[filled] + 1, minlength=1).max()
        busy_ps = memory_ps(self.devices.machine.device, int(touched) * self.devices.row_bytes)
        self.host.sleep("sync", self.host.now_ps + busy_ps)
        remote = owner != reader
        self._send("fetch", bags, filled[remote], owner[remote], reader[remote])
        return bags

    def collect_gradients(self, step: Step, for_bags: Floats) -> Floats:
        (filled, owner, reader), for_bags = self._routes(step), for_bags.copy()
        remote = owner != reader
        self._send("send", for_bags, filled[remote], reader[remote], owner[remote])
        return for_bags

    def _travels(self, step: Step) -> NDArray[np.bool_]:
        return np.zeros(len(step.device), bool)

    def _routes(self, step: Step) -> tuple[Ints, Ints, Ints]:
        """The bags that are not empty, with the owner and the reader of each."""
        batch = step.batch
        filled = np.flatnonzero(np.diff(batch.offsets))
        reader = np.repeat(np.arange(self.devices.count), step.bag_counts)[filled]
        return filled, self.devices.placement.owners(batch.keys[batch.offsets[filled]]), reader

    def _send_indices(self, step: Step, *, background: bool) -> None:
        """An owner gets 4 B for each bag's length, for each index, and for each weight."""
        batch, (filled, owner, _) = step.batch, self._routes(step)
        lengths, owner_of_key = (
            np.diff(batch.offsets)[filled],
            self.devices.placement.owners(batch.keys),
        )
        if (owner_of_key != np.repeat(owner, lengths)).any():
            raise InputError(f"{self.name} needs each bag to keep to one table")
        self._tickets[step.number] = []
        for device in np.unique(owner).tolist():
            own = owner_of_key == device
            weights = [] if batch.weights is None else [batch.weights[own].view(np.uint32)]
            words = np.concatenate([lengths[owner == device], batch.keys[own], *weights])
            source, target = (buffer.take(len(words)) for buffer in self._indices[device])
            self.host.dma.write(source, words.astype(np.uint32))
            ticket = self.host.transfer("indices", device, source, target, background=background)
            self._tickets[step.number].append(ticket)


class PooledBounce(OwnerPooling, Bounce):
    name = "pooled-bounce"


class PooledPeerToPeer(OwnerPooling, PeerToPeer):
    name = "pooled-p2p"
