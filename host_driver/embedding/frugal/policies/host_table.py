"""What the policies with a table in host memory have in common: the gate and the backlog."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.embedding.buffers import Inbox, narrowed, read, select
from nearmem.host_driver.embedding.frugal.backlog import Backlog
from nearmem.host_driver.embedding.frugal.devices import Devices
from nearmem.host_driver.embedding.frugal.lookahead import LookAhead
from nearmem.host_driver.embedding.frugal.policies.base import Policy
from nearmem.host_driver.embedding.frugal.queue import NEVER
from nearmem.host_driver.embedding.frugal.step import Step
from nearmem.models.errors import InputError, MismatchError
from nearmem.models.learners.base import Floats, Ints

OPERATIONS_PER_USE = 3  # into the read set, into the queue, and out of it


@dataclass
class _Fetch:
    inbox: Inbox
    wanted: NDArray[np.bool_]
    tickets: list[int] = field(default_factory=list)


class FlushPolicy(Policy):
    """Devices read from the host's table in one hop, and flush their writes to it.

    A policy of this kind overrides some of `rank`, `flush_up_to`, `must_wait` and
    `while_computing`. As it stands, it flushes by priority whenever a link is free.

    Where the host's memory pools, the first three decide in the same way, and `prefetches` takes
    the place of the fourth.
    """

    prefetches: ClassVar[bool] = False
    """Whether a step's rows are pooled during the step before, unless that writes them."""

    def rank(self, due: Ints, made: Ints) -> Ints:
        """Writes leave a device in rising order of rank, and in order of arrival within one.

        `due` is the next step to read each write's row from the host, or NEVER if none is in
        sight. `made` is the step that made it. It is asked again when `due` becomes known.
        """
        return due

    def flush_up_to(self, step: int, stalled: bool) -> int:
        """The highest rank to flush now. `step` is running or, if `stalled`, waits at the gate."""
        return NEVER

    def must_wait(self, step: int) -> bool:
        """The gate. A step starts only when the lowest priority exceeds it."""
        return self.backlog.lowest() <= step

    backlog: Backlog

    def __init__(self, devices: Devices) -> None:
        super().__init__(devices)
        self._reranked = 0
        if not isinstance(devices, Devices):  # in pooled host memory, it is given just the backlog
            self.backlog = devices
            return
        self.backlog, self.ahead = Backlog(devices, self.checked_rank), LookAhead()
        self._table = self.backlog.table
        self._inboxes = [
            Inbox(devices.dma, devices.stored_bytes, devices.pitch_bytes) for _ in range(2)
        ]
        self._fetches: dict[int, _Fetch] = {}
        self._step, self._stalled, self._draining = 0, True, False
        self._kept_up, self._yielding = True, False
        self.host.on_wake.append(self._flush)

    def load(self, rows: Ints, owner: Ints, kept: NDArray[np.bool_], values: Floats) -> None:
        known = len(self.devices.directory)
        self.backlog.cover(known)
        self.devices.dma.write(self._table[known - len(rows) : known], values)
        self.devices.write_copies(rows[kept], owner[kept], values[kept])

    def unload(self, rows: Ints) -> Floats:
        return read(self.devices.dma, select(self._table, rows))

    def oldest_write(self) -> int:
        return self.backlog.oldest()

    def old_copies(self) -> Ints:
        return self.ahead.old_copies()

    def mark_old(self, rows: Ints) -> None:
        self.ahead.mark_old(rows)

    def look_ahead(self, step: Step) -> None:
        self._reranked += self.backlog.rerank(self.ahead.enter(step), step.number)

    def upkeep_operations(self, step: Step) -> int:
        reranked, self._reranked = self._reranked, 0
        return OPERATIONS_PER_USE * step.table_uses + reranked

    def start_read(self, step: Step) -> None:
        self._step = step.number
        self.host.wait("gate", lambda: not self.must_wait(step.number))
        self._stalled = False
        self._make_room(np.bincount(step.device, minlength=self.devices.count))
        self.fetch(step)

    def read(self, step: Step) -> Floats:
        fetch = self._fetches.pop(step.number)
        # Flushes and fetches share host memory. While compute is long enough to hide the one,
        # it leaves the way to the other.
        self._yielding = self._kept_up
        self.host.finish("fetch", fetch.tickets)
        self._yielding = False

        values = np.empty((len(step.device), self.devices.stored_floats), np.float32)
        fetch.inbox.collect(values)
        local = np.flatnonzero(~self.ahead.window[step.number].from_host)
        values[local] = self.devices.read_copies(step.rows[step.row_of[local]], step.device[local])
        return values

    def fetch(self, step: Step, rows: NDArray[np.bool_] | None = None) -> None:
        """Starts to fetch what the running or the next step still lacks.

        With `rows`, which marks some of the step's rows, only those, and in the background.
        """
        if step.number not in self._fetches:
            inbox = self._inboxes[step.number % 2]
            inbox.open(step.device)
            self._fetches[step.number] = _Fetch(
                inbox, self.ahead.window[step.number].from_host.copy()
            )
        fetch, early = self._fetches[step.number], rows is not None
        uses = np.flatnonzero(fetch.wanted if rows is None else fetch.wanted & rows[step.row_of])
        fetch.wanted[uses] = False
        self._require_applied(step, step.rows[step.row_of[uses]])
        parts = [(uses, self.devices.row_bytes)]
        if self.devices.stored_bytes > self.devices.row_bytes and not step.is_frozen:
            # Only a device that is to update a row itself needs the row's state.
            updates = self._updated_on_device(step)[step.row_of[uses]]
            parts = [
                (uses[updates], self.devices.stored_bytes),
                (uses[~updates], self.devices.row_bytes),
            ]
        for part, size_bytes in parts:
            for device, own in enumerate(step.per_device(part)):
                if len(own):
                    ends = self._table[step.rows[step.row_of[own]]], fetch.inbox.claim(device, own)
                    source, target = (narrowed(each, size_bytes) for each in ends)
                    name = "prefetch" if early else "fetch"
                    ticket = self.host.transfer(name, device, source, target, background=early)
                    fetch.tickets.append(ticket)

    def write(self, step: Step, rows: Floats, gradients: Floats) -> None:
        """A device that updates a row itself has that row to flush, in its gradient's place."""
        devices, is_row = self.devices, self._updated_on_device(step)
        self._kept_up = not self.backlog.has_unsent(self._flush_limit())
        uses = step.first_use[:-1][is_row]
        copied = np.flatnonzero(self.ahead.window[step.number].owner_alone)
        self.host.add_to_checksum(own := gradients.take(uses, axis=0))
        updated = devices.updated(rows.take(uses, axis=0), own, step.rate, step.number)
        rows[:, : devices.dim], rows[uses] = gradients, updated
        devices.write_copies(step.rows[copied], step.owner[copied], rows[step.first_use[copied]])
        devices.pass_update_time(step.device[uses], step.device[uses])
        self.skip_write(step)
        self.backlog.add(step, rows, is_row, self.ahead.next_read(step.rows))

    def _updated_on_device(self, step: Step) -> NDArray[np.bool_]:
        """The rows with one writer. Their state must then cross the link both ways, so if that is
        larger than the row, only an owner updates, which has it in its copy."""
        if self.devices.stored_floats <= 2 * self.devices.dim:
            return np.asarray(np.diff(step.first_use) == 1)
        return self.ahead.window[step.number].owner_alone

    def skip_write(self, step: Step) -> None:
        self.ahead.leave(step.number)
        self._step, self._stalled = step.number + 1, True

    def drain(self, phase: str = "drain") -> None:
        self._draining = True
        self.host.wait(phase, self.backlog.is_empty)
        self.backlog.settle()
        self._draining = False

    def _make_room(self, writes: Ints) -> None:
        """A step's writes need their place in the outboxes before it runs."""
        if writes.max() > self.backlog.capacity:
            self.drain("backlog")
            self.backlog.resize(self.devices.tuning.backlog * int(writes.max()))
        self._draining = True
        room = self.backlog.capacity - writes
        self.host.wait("backlog", lambda: bool((self.backlog.sizes() <= room).all()))
        self._draining = False

    def _flush(self) -> None:
        if not self._yielding:
            urgent = self._stalled or self._draining
            self.backlog.flush(self._flush_limit(), background=not urgent)

    def _flush_limit(self) -> int:
        return NEVER if self._draining else self.checked_limit(self._step, self._stalled)

    def checked_limit(self, step: int, stalled: bool) -> int:
        """`flush_up_to`, checked."""
        if not isinstance(up_to := self.flush_up_to(step, stalled), int | np.integer):
            raise InputError(f"{self.name}: flush_up_to gave {up_to!r}, but expected an integer")
        return int(up_to)

    def checked_rank(self, due: Ints, made: Ints) -> Ints:
        """`rank`, checked."""
        ranks = np.asarray(self.rank(due, made))
        if ranks.shape != due.shape or ranks.dtype.kind != "i" or (ranks < 0).any():
            raise InputError(f"a policy's rank must give each write an integer from 0 to {NEVER}")
        return ranks.astype(np.int64, copy=False)

    def _require_applied(self, step: Step, rows: Ints) -> None:
        if stale := np.count_nonzero(self.backlog.is_pending(rows)):
            raise MismatchError(
                f"{self.name} let step {step.number} read {stale:,} rows from the host "
                "before their pending writes were applied"
            )
