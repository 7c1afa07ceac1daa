"""The way of one table's bags from the host's memory to the devices."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.blocks.dma.api import Rows
from nearmem.host_driver.blocks.pool.api import Pooled
from nearmem.host_driver.embedding.buffers import Staging, read
from nearmem.host_driver.embedding.host import Host
from nearmem.host_driver.embedding.pooled.plan import Share
from nearmem.host_driver.platform import Work
from nearmem.host_driver.pooling.layout import only
from nearmem.host_driver.pooling.tables import PlacedTables
from nearmem.models.learners.base import Floats, Ints


class TableRead:
    """One step's look-up in one table, in two parts.

    The late rows are those that the step before writes, and they must wait for its update. The
    early rows are all others. A bag without late rows goes to its device as soon as it is pooled.
    For a bag with both kinds, the host's threads add the late sum to the early one.
    """

    def __init__(
        self,
        host: Host,
        tables: PlacedTables,
        table: int,
        share: Share,
        is_late: NDArray[np.bool_],
        staging: Staging,
    ) -> None:
        self._host, self._tables, self._table, self._share = host, tables, table, share
        self._early, self._late = (
            only(share.bags, np.flatnonzero(own)) for own in (~is_late, is_late)
        )
        self._has_early, self._has_late = (
            np.diff(own.offsets) > 0 for own in (self._early, self._late)
        )
        self._staging, self._dim = staging, tables.layouts[table].shape.dim
        self._sums: dict[bool, Floats] = {}
        self._landed: list[tuple[Ints, Rows]] = []
        self._unsent_bags = len(share.bags)
        self.is_urgent = False
        """Whether the devices are waiting for this step."""
        self.tickets: list[int] = []

    @property
    def is_pooled(self) -> bool:
        return not self._unsent_bags

    def start_early(self) -> int:
        """Returns the number of early rows."""
        self._staging.open(np.diff(self._share.edges).tolist())
        self._start(is_late=False)
        return len(self._early.indices)

    def start_late(self) -> None:
        self._start(is_late=True)

    def fetched(self) -> Floats:
        """The bags as the devices found them."""
        bags = np.empty((len(self._share.bags), self._dim), np.float32)
        for own, rows in self._landed:
            bags[own] = read(self._host.dma, rows)
        self._host.add_to_checksum(bags)
        return bags

    def _start(self, *, is_late: bool) -> None:
        bags = self._late if is_late else self._early
        if len(bags.indices):
            self._tables.look_up(self._table, bags).then = partial(self._receive, is_late)
        else:
            self._receive(is_late, None)

    def _receive(self, is_late: bool, sums: Pooled) -> None:
        host, shape = self._host, (len(self._share.bags), self._dim)
        self._sums[is_late] = np.broadcast_to(np.float32(0), shape) if sums is None else sums
        if not is_late:
            whole = np.flatnonzero(~self._has_late)
            self._send(whole, self._sums[False][whole])
        if len(self._sums) == 2 and len(rest := np.flatnonzero(self._has_late)):
            values, both = self._sums[True][rest], self._has_early[rest]
            values[both] = self._sums[False][rest[both]] + values[both]
            work = Work(joined_bytes=2 * 4 * self._dim * int(both.sum()))
            host.cpu.run("add", work, partial(self._send, rest, values))

    def _send(self, bags: Ints, values: Floats) -> None:
        self._unsent_bags -= len(bags)
        name = "fetch" if self.is_urgent else "prefetch"
        for device, own in self._share.by_device(bags):
            staged, landing = self._staging.claim(device, len(bags[own]))
            self._host.dma.write(staged, values[own])
            self._landed.append((bags[own], landing))
            ticket = self._host.transfer(
                name, device, staged, landing, background=not self.is_urgent
            )
            self.tickets.append(ticket)
