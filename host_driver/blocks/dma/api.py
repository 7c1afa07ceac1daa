"""The DMA engines' block API: tables of rows, and asynchronous transfers between them.

table = dma.allocate(HOST, 10_000_000, 128)
batch = dma.allocate(0, 2048, 128)
dma.submit(0, table[keys], batch[: len(keys)])
dma.drain()
values = dma.read(batch[: len(keys)]).view(np.float32)
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearmem.hdl.dma.interface import (
    COMPLETION,
    DESCRIPTOR,
    DEVICE_ADDRESS_BITS,
    INDEX_BLOCK_BYTES,
    INDEX_BYTES,
    PAGE_BYTES,
    PITCH_BITS,
    Fault,
)
from nearmem.host_driver.blocks.base import Block
from nearmem.models.errors import DeviceError, InputError

HOST = -1
"""The place of host memory. A device's memory is in the place with that device's number."""
MAX_DEVICES = 64
ROWS_PER_DESCRIPTOR = 4096
BYTES_PER_DESCRIPTOR = 1 << 30
# Most of a real host's memory lies above 4 GiB, where a request needs the long header.
_FIRST_HOST_ADDRESS = 1 << 32


@dataclass(frozen=True, slots=True)
class Rows:
    """Rows in one memory: `count` from `address` on, or those that `index` lists.

    `rows[a:b]` and `rows[array]` select from them, as in NumPy, and copy no row.
    """

    place: int
    address: int
    count: int
    row_bytes: int
    pitch_bytes: int
    """The distance from the start of one row to the start of the next."""
    index: NDArray[np.uint32] | None = None

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, which: slice | NDArray[np.integer[Any]]) -> "Rows":
        address, index = self.address, None
        if isinstance(which, slice):
            start, stop, step = which.indices(self.count)
            if step != 1:
                return self[np.arange(start, stop, step)]
            count = max(stop - start, 0)
            if self.index is None:
                address += start * self.pitch_bytes
            else:
                index = self.index[start:stop]
        else:
            count = len(which)
            if count and not 0 <= which.min() <= which.max() < min(self.count, 1 << 32):
                raise IndexError(f"rows {which.min()} to {which.max()} of {self.count}")
            index = which.astype(np.uint32) if self.index is None else self.index[which]
        return Rows(self.place, address, count, self.row_bytes, self.pitch_bytes, index)

    @property
    def size_bytes(self) -> int:
        return self.count * self.row_bytes

    def addresses(self) -> NDArray[np.int64]:
        index = np.arange(self.count) if self.index is None else self.index.astype(np.int64)
        return index * self.pitch_bytes + self.address

    def joined(self) -> "Rows":
        """The same bytes as one long row, if they lie back to back."""
        if self.index is not None or self.pitch_bytes != self.row_bytes or not self.count:
            return self
        return Rows(self.place, self.address, 1, self.size_bytes, self.size_bytes)


@dataclass(frozen=True, slots=True)
class Transfer:
    """The work of one descriptor. `near` is in the device's own memory, `far` across its link."""

    near: Rows
    far: Rows
    is_write: bool
    """Whether the rows move from `near` to `far`."""
    background: bool
    index_address: int | None = None
    """Where the index list lies in device memory; None if it is to be fetched from the host."""

    @property
    def queue(self) -> int:
        """One of `Queue`."""
        return 2 * self.is_write + self.background

    @property
    def index_bytes(self) -> int:
        """The index list's size, in the whole blocks that the engine fetches."""
        lists = (self.near.index is not None) + (self.far.index is not None)
        return -(-lists * self.near.count * INDEX_BYTES // INDEX_BLOCK_BYTES) * INDEX_BLOCK_BYTES

    def index_list(self) -> NDArray[np.uint32]:
        """Each row's far index and then its near one, of those that it has."""
        lists = [rows.index for rows in (self.far, self.near) if rows.index is not None]
        return lists[0] if len(lists) == 1 else np.stack(lists, axis=1).reshape(-1)


@dataclass(slots=True)
class Traffic:
    """Bytes that have been submitted to cross the links, without TLP headers."""

    to_device_bytes: int = 0
    to_host_bytes: int = 0
    peer_bytes: int = 0
    index_bytes: int = 0
    descriptor_bytes: int = 0
    """Descriptors and their completions."""

    @property
    def link_bytes(self) -> int:
        payload_bytes = self.to_device_bytes + self.to_host_bytes + self.peer_bytes
        return payload_bytes + self.index_bytes + self.descriptor_bytes


class TransferError(DeviceError):
    """One transfer failed. The others, and the engine, carry on."""

    def __init__(self, ticket: int, faults: Fault) -> None:
        reasons = ", ".join(str(fault.name).lower().replace("_", " ") for fault in faults)
        super().__init__(f"DMA transfer {ticket} failed: {reasons}")
        self.ticket, self.faults = ticket, faults


def check_devices(devices: int) -> None:
    if not 1 <= devices <= MAX_DEVICES:
        raise InputError(f"{devices} devices: expected 1 to {MAX_DEVICES}")


class Dma(Block[None]):
    """`devices` engines, each with a memory and a link of its own, and one host memory.

    An engine has four queues: reads and writes, in the foreground and the background. Transfers
    of one queue finish in order; nothing orders the bytes of two that are in flight together.
    A transfer may touch its rows at any time until `wait` has returned its completion.

    A host that waits wakes `host.reaction_ns` after an interrupt. A transfer that failed raises
    TransferError.
    """

    def __init__(self, devices: int) -> None:
        super().__init__()
        self.devices = devices
        self.traffic = Traffic()
        self.on_start: Callable[[Transfer], None] = lambda transfer: None
        """Is told of each descriptor, so that a simulated machine can charge for it."""
        self._free = {HOST: _FIRST_HOST_ADDRESS} | dict.fromkeys(range(devices), 0)
        self._parts_left: dict[int, int] = {}
        self._faults: dict[int, Fault] = {}

    def allocate(
        self, place: int, count: int, row_bytes: int, pitch_bytes: int | None = None
    ) -> Rows:
        """A table of zeros, for good. A simulator takes memory only as the table fills."""
        pitch_bytes = pitch_bytes or row_bytes
        if place not in self._free or count < 0 or not 0 < row_bytes <= pitch_bytes:
            raise ValueError(f"{count} rows of {row_bytes} B every {pitch_bytes} B in {place}")
        address = self._free[place]
        end = address + -(-count * pitch_bytes // PAGE_BYTES) * PAGE_BYTES
        if end > 1 << DEVICE_ADDRESS_BITS:
            raise InputError(f"{count:,} rows of {pitch_bytes:,} B: a memory holds 1 TiB at most")
        self._free[place] = end
        return Rows(place, address, count, row_bytes, pitch_bytes)

    def read(self, rows: Rows) -> NDArray[np.uint8]:
        """A copy of the rows as their memory's owner sees them now. No link is involved."""
        return self._read(rows.joined()).reshape(rows.count, rows.row_bytes)

    def write(self, rows: Rows, values: NDArray[Any]) -> None:
        """Stores the bytes of `values`, as the memory's owner would. No link is involved."""
        if values.nbytes != rows.size_bytes:
            raise ValueError(f"{values.nbytes} B for {rows.count} rows of {rows.row_bytes} B")
        if rows.count:
            rows = rows.joined()
            flat = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
            self._write(rows, flat.reshape(rows.count, rows.row_bytes))

    def submit(
        self,
        device: int,
        source: Rows,
        target: Rows,
        *,
        background: bool = False,
        index_space: Rows | None = None,
    ) -> int:
        """Has `device`'s engine copy `source` to `target`, row by row, and returns a ticket.

        One of the two is in that device's memory; the other is in the host's, or in another
        device's for a peer-to-peer transfer. Index lists cross the link too, unless the device
        makes them itself: `index_space` is then room for them, in its memory.
        """
        is_write = source.place == device
        near, far = (source, target) if is_write else (target, source)
        if near.place != device or far.place == device or device == HOST:
            raise ValueError(f"device {device} cannot copy from {source.place} to {target.place}")
        parts = _in_descriptors(Transfer(near, far, is_write, background))
        if index_space is not None:
            parts = self._place_indices(parts, index_space)
        ticket = self._new_ticket()
        self._parts_left[ticket] = len(parts)
        for part in parts:
            self._count(part)
            self.on_start(part)
            self._start(ticket, part)
        return ticket

    def counters(self, device: int = 0) -> dict[str, int]:
        """An engine's own counters. A model has none."""
        return {}

    def _finish(self, ticket: int, faults: int = 0) -> None:
        """Notes the completion of one of a ticket's descriptors."""
        if faults:
            self._faults[ticket] = Fault(faults) | self._faults.get(ticket, 0)
        self._parts_left[ticket] -= 1
        if not self._parts_left[ticket]:
            del self._parts_left[ticket]
            if ticket in self._faults:
                self._fail(TransferError(ticket, self._faults.pop(ticket)))
            else:
                self._complete(ticket, None, self.now_ps)

    def _count(self, part: Transfer) -> None:
        traffic = self.traffic
        if part.far.place != HOST:
            traffic.peer_bytes += part.far.size_bytes
        elif part.is_write:
            traffic.to_host_bytes += part.far.size_bytes
        else:
            traffic.to_device_bytes += part.far.size_bytes
        if part.index_address is None:
            traffic.index_bytes += part.index_bytes
        traffic.descriptor_bytes += DESCRIPTOR.size_bytes + COMPLETION.size_bytes

    def _place_indices(self, parts: list[Transfer], space: Rows) -> list[Transfer]:
        needed_bytes = sum(part.index_bytes for part in parts)
        if (
            space.place != parts[0].near.place
            or space.address % INDEX_BLOCK_BYTES
            or space.joined().row_bytes < needed_bytes
        ):
            raise ValueError(f"the index lists need {needed_bytes} B of the device, 64 B aligned")
        placed, address = [], space.address
        for part in parts:
            if part.index_bytes:
                index = part.index_list()
                self.write(Rows(space.place, address, len(index), INDEX_BYTES, INDEX_BYTES), index)
            placed.append(Transfer(part.near, part.far, part.is_write, part.background, address))
            address += part.index_bytes
        return placed

    @abstractmethod
    def _read(self, rows: Rows) -> NDArray[np.uint8]: ...

    @abstractmethod
    def _write(self, rows: Rows, values: NDArray[np.uint8]) -> None: ...

    @abstractmethod
    def _start(self, ticket: int, transfer: Transfer) -> None:
        """`_collect` calls `_finish` for it once its completion has reached host memory."""


def _in_descriptors(whole: Transfer) -> list[Transfer]:
    near, far = whole.near, whole.far
    if (near.count, near.row_bytes, near.pitch_bytes) != (
        far.count,
        far.row_bytes,
        far.pitch_bytes,
    ):
        shapes = (f"{r.count} rows of {r.row_bytes} B every {r.pitch_bytes} B" for r in (near, far))
        raise ValueError("a transfer joins rows of one shape, not " + " and ".join(shapes))
    if near.index is None and far.index is None and near.pitch_bytes == near.row_bytes:
        near, far = (Rows(r.place, r.address, r.size_bytes, 1, 1) for r in (near, far))
        cuts = range(0, near.count or 1, BYTES_PER_DESCRIPTOR)
        pairs = [[r[at : at + cuts.step].joined() for r in (near, far)] for at in cuts]
    elif near.pitch_bytes >> PITCH_BITS:
        raise InputError(f"rows of {near.pitch_bytes:,} B: the DMA engine gathers under 256 KiB")
    elif near.count <= ROWS_PER_DESCRIPTOR:
        return [whole]
    else:
        cuts = range(0, near.count, ROWS_PER_DESCRIPTOR)
        pairs = [[r[at : at + cuts.step] for r in (near, far)] for at in cuts]
    return [Transfer(a, b, whole.is_write, whole.background) for a, b in pairs]
