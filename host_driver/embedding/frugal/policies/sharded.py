"""The policies without a host table: a row lives with its owner, and travels on demand."""

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.blocks.dma.api import HOST, Rows
from nearmem.host_driver.embedding.arrays import groups, run_starts
from nearmem.host_driver.embedding.buffers import Buffer, Inbox, narrowed, select
from nearmem.host_driver.embedding.frugal.devices import Devices
from nearmem.host_driver.embedding.frugal.policies.base import Policy
from nearmem.host_driver.embedding.frugal.step import Step
from nearmem.models.learners.bags import sum_runs
from nearmem.models.learners.base import Floats, Ints
from nearmem.models.timing.dma.link import ps_per_byte


class Parcels(NamedTuple):
    """Parcel i takes row `place[i]` of `sources[sender[i]]` to `receiver[i]`, for `use[i]`.

    Parcels of one row lie side by side.
    """

    sources: list[Rows]
    sender: Ints
    place: Ints
    receiver: Ints
    use: Ints


class Sharded(Policy):
    """Two all-to-all exchanges a step: rows from their owners, and gradients back.

    The optimizer's state stays with the owner.
    """

    needs_whole_shard = True

    def __init__(self, devices: Devices) -> None:
        super().__init__(devices)
        self.inbox = Inbox(devices.dma, devices.row_bytes, devices.pitch_bytes)
        self._outboxes = [
            Buffer(devices.dma, n, devices.row_bytes, devices.pitch_bytes)
            for n in range(devices.count)
        ]

    @abstractmethod
    def exchange(self, phase: str, parcels: Parcels) -> None:
        """Waits until the parcels are in `inbox`."""

    def load(self, rows: Ints, owner: Ints, kept: NDArray[np.bool_], values: Floats) -> None:
        self.devices.write_copies(rows, owner, values)

    def unload(self, rows: Ints) -> Floats:
        return self.devices.read_copies(
            rows, self.devices.placement.owners(self.devices.directory.keys[rows])
        )

    def read(self, step: Step) -> Floats:
        values = np.empty((len(step.device), self.devices.dim), np.float32)
        local, remote = np.flatnonzero(~self._travels(step)), np.flatnonzero(self._travels(step))
        stored = self.devices.read_copies(
            step.rows[step.row_of[local]], step.owner[step.row_of[local]]
        )
        values[local] = stored[:, : self.devices.dim]
        rows = step.row_of[remote]
        places = self.devices.copy_of[step.rows[rows]].astype(np.int64)
        copies = [narrowed(own, self.devices.row_bytes) for own in self.devices.copies]
        parcels = Parcels(copies, step.owner[rows], places, step.device[remote], remote)
        self._deliver("fetch", parcels, values)
        return values

    def write(self, step: Step, rows: Floats, gradients: Floats) -> None:
        devices, owner = self.devices, step.owner[step.row_of]
        remote = np.flatnonzero(self._travels(step))
        self._send("send", gradients, remote, step.device[remote], owner[remote])
        self.host.add_to_checksum(gradients)
        stored = devices.read_copies(step.rows, step.owner)
        totals = sum_runs(gradients, step.first_use)
        updated = devices.updated(stored, totals, step.rate, step.number)
        devices.write_copies(step.rows, step.owner, updated)
        devices.pass_update_time(owner, step.owner)

    def _travels(self, step: Step) -> NDArray[np.bool_]:
        """Whether each use's row, and then its gradient, crosses a link."""
        return np.asarray(~step.by_owner)

    def _send(self, phase: str, values: Floats, which: Ints, sender: Ints, receiver: Ints) -> None:
        """Sends `values[which]`, and replaces them with what arrived."""
        places, sources = np.empty_like(which), []
        for outbox, own in zip(self._outboxes, groups(sender, self.devices.count), strict=True):
            sources.append(outbox.take(len(own)))
            self.host.dma.write(sources[-1], values.take(which[own], axis=0))
            places[own] = np.arange(len(own))
        self._deliver(phase, Parcels(sources, sender, places, receiver, which), values)

    def _deliver(self, phase: str, parcels: Parcels, values: Floats) -> None:
        if len(parcels.use):
            self.inbox.open(parcels.receiver)
            self.exchange(phase, parcels)
            self.inbox.collect(values)


class PeerToPeer(Sharded):
    """One hop: each device writes into the others' memories, starting with its neighbour's."""

    name = "p2p"
    needs_peer_to_peer = True

    def exchange(self, phase: str, parcels: Parcels) -> None:
        devices, tickets = self.devices.count, []
        turns = (parcels.receiver - parcels.sender) % devices * devices + parcels.sender
        for turn, own in enumerate(groups(turns, devices * devices)):
            if len(own):
                distance, sender = divmod(turn, devices)
                source = select(parcels.sources[sender], parcels.place[own])
                target = self.inbox.claim((sender + distance) % devices, parcels.use[own])
                tickets.append(self.host.transfer(phase, sender, source, target))
        self.host.finish(phase, tickets)


class Bounce(Sharded):
    """Two hops, through host memory.

    A row that several devices want goes up once, and the host's CPU touches no row. An exchange
    goes in pieces, so that one comes down while the next goes up.
    """

    PIECE_BYTES = 64 * 1024
    MOST_PIECES = 16

    def __init__(self, devices: Devices) -> None:
        super().__init__(devices)
        self._stage = Buffer(devices.dma, HOST, devices.row_bytes, devices.pitch_bytes)

    def exchange(self, phase: str, parcels: Parcels) -> None:
        devices, count = self.devices.count, len(parcels.use)
        pieces = min(
            -(-count * self.devices.row_bytes // devices // self.PIECE_BYTES), self.MOST_PIECES
        )
        if self.host.call_ps:  # each further piece hides a part of one hop, but costs a call
            hop_ps = (
                count * self.devices.row_bytes / devices * ps_per_byte(self.devices.machine.pcie)
            )
            pieces = min(pieces, max(round(math.sqrt(hop_ps / self.host.call_ps)), 1))
        is_first = run_starts(parcels.place * devices + parcels.sender)
        firsts, row_of = np.flatnonzero(is_first), is_first.cumsum() - 1
        piece = firsts * pieces // count
        ups = groups(piece * devices + parcels.sender[firsts], pieces * devices)
        downs = groups(piece[row_of] * devices + parcels.receiver, pieces * devices)
        stage, staged_at = self._stage.take(len(firsts)), np.empty_like(firsts)
        staged_at[np.concatenate(ups)] = np.arange(len(firsts))

        going_up: list[list[int]] = [[] for _ in range(pieces)]
        for turn, own in enumerate(ups):
            if len(own):
                number, sender = divmod(turn, devices)
                source = select(parcels.sources[sender], parcels.place[firsts[own]])
                target = select(stage, staged_at[own])
                going_up[number].append(self.host.transfer(phase, sender, source, target))
        coming_down = []
        for number, tickets in enumerate(going_up):
            self.host.finish(phase, tickets)
            for receiver, own in enumerate(downs[number * devices : (number + 1) * devices]):
                if len(own):
                    source = select(stage, staged_at[row_of[own]])
                    target = self.inbox.claim(receiver, parcels.use[own])
                    coming_down.append(self.host.transfer(phase, receiver, source, target))
        self.host.finish(phase, coming_down)
