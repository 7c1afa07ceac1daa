"""Pending writes, from a device's outbox until they are in the host's table."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.blocks.dma.api import HOST
from nearmem.host_driver.embedding.arrays import groups, grown, run_starts
from nearmem.host_driver.embedding.buffers import narrowed, read, select
from nearmem.host_driver.embedding.frugal.devices import Devices
from nearmem.host_driver.embedding.frugal.queue import NEVER, StepQueue, rising
from nearmem.host_driver.embedding.frugal.step import Step
from nearmem.host_driver.platform import Work
from nearmem.models.learners.base import Floats, Ints
from nearmem.models.tables import distinct

Rank = Callable[[Ints, Ints], Ints]
"""From when writes are due and when they were made, the order in which to flush them."""

_NONE = -1
_LEAST_PART_BYTES = 8192  # less is over sooner than a descriptor is fetched
_CHUNKS_IN_FLIGHT = 2  # a longer ring would freeze the order before priorities are known
_MOST_LANDING_BYTES = 2**28


class Backlog:
    """A write is a row's new value, or one device's gradient for it.

    It is numbered `device * capacity + slot`, after its place in that device's outbox. A row's
    gradients of one step form a chain in device order, whose head stands for the row.

    A row lands straight in `table`. A gradient lands in a buffer before the table's first row, so
    that one index list serves a chunk of both kinds, and the host's threads apply it. Their
    arithmetic waits for `settle`, which does all that they have finished by then in one batch.
    """

    def __init__(self, devices: Devices, rank: Rank) -> None:
        self._devices, self._rank = devices, rank
        self._head_of_row = np.zeros(0, np.int32)
        chunks = _CHUNKS_IN_FLIGHT * devices.count
        chunk_bytes = min(devices.tuning.chunk_kib * 1024, _MOST_LANDING_BYTES // chunks)
        self._chunk_rows = max(chunk_bytes // devices.stored_bytes, 1)
        self._least_rows = max(_LEAST_PART_BYTES // devices.row_bytes, 1)
        landings = self._chunk_rows * np.arange(chunks)
        self._landings: list[list[int]] = landings.reshape(devices.count, -1).tolist()
        self._first_row = self._chunk_rows * chunks
        self._targets = devices.allocate(HOST, self._first_row + devices.most_rows)
        self.table = self._targets[self._first_row :]
        self._replaced_in_flight = [0] * devices.count
        self._finished: list[Ints] = []
        self._applied: list[Ints] = []
        self.resize(0)

    def resize(self, capacity: int) -> None:
        """Gives each device room for `capacity` writes. Nothing may be pending."""
        devices, numbers = self._devices, range(self._devices.count)
        self.capacity, writes = capacity, capacity * devices.count
        self._outboxes = [devices.allocate(n, capacity) for n in numbers]
        self._unsent = [StepQueue(capacity) for _ in numbers]
        self._unapplied = StepQueue(writes)
        self._in_use, self._is_row, self._is_replaced = np.zeros((3, writes), bool)
        self._row, self._made, self._head, self._next, self._missing = np.zeros((5, writes), int)
        self._rate = np.zeros(writes, np.float32)
        self._landed = np.zeros((writes, devices.dim), np.float32)

    def cover(self, rows: int) -> None:
        self._head_of_row = grown(self._head_of_row, rows, _NONE)

    def lowest(self) -> int:
        """The first step that needs a write which the host has yet to apply, or NEVER."""
        self._retire()
        return self._unapplied.lowest()

    def oldest(self) -> int:
        """The step that made the oldest pending write, or NEVER."""
        self.settle()
        return int(self._made[self._in_use].min(initial=NEVER))

    def is_empty(self) -> bool:
        """Whether every write has been applied or dropped."""
        self._retire()
        in_flight = any(len(free) < _CHUNKS_IN_FLIGHT for free in self._landings)
        return not (self._unapplied or in_flight)

    def has_unsent(self, up_to: int) -> bool:
        """Whether a device still holds a write with a rank up to `up_to`."""
        return any(queue and queue.lowest() <= up_to for queue in self._unsent)

    def is_pending(self, rows: Ints) -> NDArray[np.bool_]:
        """Whether the host table lacks a write to each row."""
        self.settle()
        return self._head_of_row[rows] > _NONE

    def due(self, rows: Ints) -> Ints:
        """Each row's priority: its next read from the host if a write is pending, else NEVER."""
        due, pending = np.full(len(rows), NEVER), np.flatnonzero(self.is_pending(rows))
        heads = self._head_of_row[rows[pending]].astype(np.int64)
        for chains, links in [(np.arange(len(heads)), heads), *self._followers(heads)]:
            held = self._unapplied.holds(links)
            due[pending[chains[held]]] = self._unapplied.priorities(links[held])
        return due

    def sizes(self) -> Ints:
        """Each device's pending writes."""
        self.settle()
        outboxes = self._in_use.reshape(self._devices.count, self.capacity)
        return np.array([np.count_nonzero(outbox) for outbox in outboxes])

    def add(self, step: Step, values: Floats, is_row: NDArray[np.bool_], due: Ints) -> None:
        """Takes a write for each use. `is_row` and `due` have an entry for each row."""
        self._replace(step.rows[self.is_pending(step.rows)])
        writes, due = np.empty(len(values), np.int64), due[step.row_of]
        ranks = self._rank(due, np.full(len(due), step.number))
        # An outbox is filled in the order of flushing, so that most chunks lie back to back in it.
        # Within a rank the gradients go first, since they still have to be applied.
        by_kind = (is_row := is_row[step.row_of]).argsort(kind="stable")
        by_rank = by_kind[rising(ranks[by_kind])]
        for device, own in enumerate(groups(step.device[by_rank], self._devices.count)):
            first, uses = device * self.capacity, by_rank[own]
            slots = np.flatnonzero(~self._in_use[first : first + self.capacity])[: len(uses)]
            writes[uses] = first + slots
            self._devices.dma.write(
                select(self._outboxes[device], slots), values.take(uses, axis=0)
            )
            self._unsent[device].put(slots, ranks[uses])
        self._unapplied.put(writes, due)
        self._in_use[writes], self._is_replaced[writes] = True, False
        self._made[writes], self._is_row[writes] = step.number, is_row

        heads = writes[step.first_use[:-1]]
        self._head_of_row[step.rows], self._head[writes] = heads, heads[step.row_of]
        self._next[writes[:-1]] = writes[1:]
        self._next[writes[step.first_use[1:] - 1]] = _NONE
        self._row[heads], self._rate[heads] = step.rows, step.rate
        self._missing[heads] = np.diff(step.first_use)

    def rerank(self, rows: Ints, due: int) -> int:
        """Makes the pending writes of `rows` due, those in flight too. Returns their number."""
        found = self._head_of_row[rows]
        if not len(heads := found[found > _NONE].astype(np.int64)):
            return 0
        writes = np.concatenate([heads, *(links for _, links in self._followers(heads))])
        writes = writes[self._unapplied.holds(writes)]
        dues = np.full(len(writes), due)
        self._unapplied.put(writes, dues)
        ranks = self._rank(dues, self._made[writes])
        for _, queue, slots, own in self._by_device(writes):
            unsent = queue.holds(slots)
            queue.put(slots[unsent], ranks[own[unsent]])
        return len(writes)

    def flush(self, up_to: int, *, background: bool) -> None:
        """Keeps each link busy with chunks of the lowest ranks, none above `up_to`.

        What a step waits for goes in two parts at least, so that the threads apply the first
        while the second travels. Nothing orders two transfers, so a device sends nothing while a
        row that it has since replaced is in flight: the old value could land last.
        """
        for device, (queue, free) in enumerate(zip(self._unsent, self._landings, strict=True)):
            if self._replaced_in_flight[device]:
                continue
            while free and queue and queue.lowest() <= up_to:
                count = self._chunk_rows
                if not background and len(free) == _CHUNKS_IN_FLIGHT:
                    count = min(count, max(queue.count(up_to) // 2, self._least_rows))
                self._send(device, queue.pop(count, up_to), free.pop(), background)

    def _send(self, device: int, slots: Ints, landing: int, background: bool) -> None:
        devices, writes = self._devices, slots + device * self.capacity
        is_row = self._is_row[writes]
        rows, gradients = writes[is_row], writes[~is_row]
        places = self._row[writes] + self._first_row
        places[~is_row] = np.arange(landing, landing + len(gradients))
        parts = [(slots, places, devices.stored_bytes if len(rows) else devices.row_bytes)]
        if len(rows) and len(gradients) and devices.stored_bytes > devices.row_bytes:
            # A row takes its state along, and a gradient has none.
            kinds = (~is_row, devices.row_bytes), (is_row, devices.stored_bytes)
            parts = [(slots[own], places[own], size_bytes) for own, size_bytes in kinds]
        land = partial(self._land, device, landing, rows, gradients)
        for number, (own, targets, size_bytes) in enumerate(parts, 1):
            ends = select(self._outboxes[device], own), select(self._targets, targets)
            source, target = (narrowed(each, size_bytes) for each in ends)
            then = land if number == len(parts) else None  # a queue's transfers finish in order
            devices.host.transfer("flush", device, source, target, background=background, then=then)

    def settle(self) -> None:
        """Brings the host table up to date with what the threads have finished."""
        self._retire()
        if not self._applied:
            return
        writes, self._applied = np.concatenate(self._applied), []
        replaced = self._is_replaced[writes]
        self._in_use[writes[replaced]] = False
        heads = self._head[writes[~replaced]]
        np.subtract.at(self._missing, heads, 1)
        heads = np.sort(heads[self._missing[heads] == 0])
        heads = heads[run_starts(heads)]
        self._in_use[heads], self._head_of_row[self._row[heads]] = False, _NONE
        if len(heads := heads[~self._is_row[heads]]):
            self._descend(heads)

    def _land(self, device: int, landing: int, rows: Ints, gradients: Ints) -> None:
        devices, host = self._devices, self._devices.host
        self._landings[device].append(landing)
        self._replaced_in_flight[device] -= int(np.count_nonzero(self._is_replaced[rows]))
        self._finished.append(rows)
        if count := len(gradients):
            landed = narrowed(self._targets[landing : landing + count], devices.row_bytes)
            self._landed[gradients] = read(host.dma, landed)
            heads = int(np.count_nonzero(self._head[gradients] == gradients))
            work = Work.applying(count, heads, devices.row_bytes, devices.stored_bytes)
            host.cpu.run("apply", work, lambda: self._finished.append(gradients))

    def _retire(self) -> None:
        if self._finished:
            writes, self._finished = np.concatenate(self._finished), []
            self._applied.append(writes)
            self._unapplied.remove(writes)

    def _descend(self, heads: Ints) -> None:
        """Updates the rows whose gradients have all arrived."""
        devices, rows = self._devices, self._row[heads]
        devices.host.add_to_checksum(total := self._landed.take(heads, axis=0))
        for chains, links in self._followers(heads):
            devices.host.add_to_checksum(gradients := self._landed.take(links, axis=0))
            total[chains] += gradients
            self._in_use[links] = False
        stored = read(devices.dma, places := self.table[rows])
        for step in distinct(made := self._made[heads]).tolist():
            own = np.flatnonzero(made == step)
            before = stored.take(own, axis=0), total.take(own, axis=0)
            stored[own] = devices.updated(*before, float(self._rate[heads[own[0]]]), step)
        devices.dma.write(places, stored)

    def _replace(self, rows: Ints) -> None:
        """Drops the rows' older values, or notes those that are already in flight."""
        if not len(writes := self._head_of_row[rows].astype(np.int64)):
            return
        self._is_replaced[writes] = True
        self._unapplied.remove(writes)
        for device, queue, slots, own in self._by_device(writes):
            self._in_use[unsent := writes[own[queue.holds(slots)]]] = False
            self._replaced_in_flight[device] += len(own) - len(unsent)
            queue.remove(slots)

    def _followers(self, heads: Ints) -> list[tuple[Ints, Ints]]:
        """The chains' second links, then their third…, each with the chains that have one."""
        levels, chains, links = [], np.arange(len(heads)), self._next[heads]
        while len(longer := np.flatnonzero(links > _NONE)):
            levels.append((chains := chains[longer], links := links[longer]))
            links = self._next[links]
        return levels

    def _by_device(self, writes: Ints) -> list[tuple[int, StepQueue, Ints, Ints]]:
        device, slots = np.divmod(writes, self.capacity)
        shares = enumerate(groups(device, self._devices.count))
        return [(n, self._unsent[n], slots[own], own) for n, own in shares if len(own)]
