"""Pending updates of pooled tables, from the devices until they are submitted to the tables."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.blocks.dma.api import Rows
from nearmem.host_driver.data.types import Bags
from nearmem.host_driver.embedding.buffers import Staging, read
from nearmem.host_driver.embedding.frugal.backlog import Rank
from nearmem.host_driver.embedding.frugal.queue import NEVER
from nearmem.host_driver.embedding.host import Host
from nearmem.host_driver.embedding.pooled.plan import Share
from nearmem.host_driver.pooling.layout import only
from nearmem.host_driver.pooling.tables import PlacedTables
from nearmem.models.learners.base import Floats, Ints


class Gradients:
    """One step's gradients for one table. Each crosses PCIe once, when an update first needs it."""

    def __init__(self, host: Host, share: Share, values: Floats, staging: Staging) -> None:
        self._host, self.share, self._values, self._staging = host, share, values, staging
        staging.open(np.diff(share.edges).tolist())
        self._is_sent, self._arrived = np.zeros(len(values), bool), np.zeros_like(values)
        self._unread: dict[int, tuple[Ints, Rows]] = {}
        self._tickets: list[int] = []

    def send(self, bags: Bags, *, background: bool) -> list[int]:
        """Sends what `bags` still lack, and gives the transfers that they must wait for."""
        new = np.flatnonzero((np.diff(bags.offsets) > 0) & ~self._is_sent)
        self._is_sent[new] = True
        for device, own in self.share.by_device(new):
            staged, outbox = self._staging.claim(device, len(new[own]))
            self._host.dma.write(outbox, self._values[new[own]])
            ticket = self._host.transfer("flush", device, outbox, staged, background=background)
            self._unread[ticket] = new[own], staged
            self._tickets.append(ticket)
        return self._tickets.copy()

    def arrived(self, tickets: list[int]) -> Floats:
        """A row for each bag, as these finished transfers and earlier ones delivered it."""
        for ticket in self._unread.keys() & tickets:
            bags, staged = self._unread.pop(ticket)
            self._arrived[bags] = values = read(self._host.dma, staged)
            self._host.add_to_checksum(values)
        return self._arrived


@dataclass(eq=False)
class _Update:
    table: int
    bags: Bags
    gradients: Gradients
    rate: float
    made: int
    due: int
    rank: int
    tickets: list[int] | None = field(default=None)
    """The transfers that it waits for, once it is being flushed."""


class UpdateBacklog:
    """A step's update of a table has two parts. The rows that the next step reads are due then.
    The others are due one step later, since finer parts would each need the gradients again. No
    row is in both, so each still changes once.

    The tables carry out their requests in order, so an update counts as applied once submitted.
    """

    def __init__(self, host: Host, tables: PlacedTables) -> None:
        self.host, self._tables = host, tables
        self._pending: list[_Update] = []

    def lowest(self) -> int:
        """The first step that needs an update which is still pending, or NEVER."""
        return min((update.due for update in self._pending), default=NEVER)

    def oldest(self) -> int:
        """The step that made the oldest pending update, or NEVER."""
        return min((update.made for update in self._pending), default=NEVER)

    def is_empty(self) -> bool:
        return not self._pending

    def add(
        self,
        table: int,
        gradients: Gradients,
        is_urgent: NDArray[np.bool_],
        rate: float,
        made: int,
        rank: Rank,
    ) -> int:
        """`is_urgent` has an entry for each index. Returns the number of bags that can wait."""
        bags, dues = gradients.share.bags, made + np.array([1, 2])
        ranks = rank(dues, np.full(2, made)).tolist()
        if ranks[0] == ranks[1]:  # the policy does not tell them apart
            is_urgent = np.ones_like(is_urgent)
        for own, due, own_rank in zip((is_urgent, ~is_urgent), dues.tolist(), ranks, strict=True):
            if own.any():
                part = only(bags, np.flatnonzero(own))
                self._pending.append(_Update(table, part, gradients, rate, made, due, own_rank))
        self._pending.sort(key=lambda update: update.rank)
        return int(np.count_nonzero(~np.logical_or.reduceat(is_urgent, bags.offsets[:-1])))

    def flush(self, up_to: int, needed_by: int) -> None:
        """Sends the gradients of the updates with a rank up to `up_to`, and submits those that have
        theirs. What step `needed_by` does not wait for travels in the background."""
        for update in self._pending.copy():
            if update.tickets is None and update.rank <= up_to:
                update.tickets = update.gradients.send(
                    update.bags, background=update.due > needed_by
                )
            if update.tickets is not None and self.host.have_finished(update.tickets):
                self._pending.remove(update)
                values, rule = (
                    update.gradients.arrived(update.tickets),
                    (update.rate, "sum", update.made + 1),
                )
                self._tables.update(update.table, update.bags, values, *rule)
