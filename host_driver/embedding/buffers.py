"""Rows of floats in the host's and the devices' memories."""

from dataclasses import replace

import numpy as np

from nearmem.host_driver.blocks.dma.api import HOST, Dma, Rows
from nearmem.models.learners.base import Floats, Ints


def read(dma: Dma, rows: Rows) -> Floats:
    return dma.read(rows).view(np.float32)


def select(rows: Rows, index: Ints) -> Rows:
    """`rows[index]`, with no index list to fetch if those rows lie back to back."""
    first, last = (int(index[0]), int(index[-1])) if len(index) else (0, 0)
    if last - first == len(index) - 1 and (index[1:] > index[:-1]).all():
        return rows[first : last + 1]
    return rows[index]


def narrowed(rows: Rows, row_bytes: int) -> Rows:
    """The first bytes of each row: its values, without the optimizer's state."""
    return rows if row_bytes == rows.row_bytes else replace(rows, row_bytes=row_bytes)


class Buffer:
    """Scratch rows in one memory."""

    def __init__(
        self, dma: Dma, place: int, row_bytes: int, pitch_bytes: int | None = None
    ) -> None:
        self._dma, self._rows = dma, dma.allocate(place, 0, row_bytes, pitch_bytes)

    def take(self, count: int) -> Rows:
        """The same memory as last time, unless that is too small."""
        if count > len(self._rows):
            old = self._rows
            self._rows = self._dma.allocate(old.place, 2 * count, old.row_bytes, old.pitch_bytes)
        return self._rows[:count]


class Inbox:
    """Where rows land on the devices: back to back, so that this side needs no index list."""

    def __init__(self, dma: Dma, row_bytes: int, pitch_bytes: int | None = None) -> None:
        self._dma = dma
        self._buffers = [Buffer(dma, n, row_bytes, pitch_bytes) for n in range(dma.devices)]
        self._rows: list[Rows] = []
        self._claims: list[list[Ints]] = []
        self._used: list[int] = []

    def open(self, receivers: Ints) -> None:
        """Empties it, and makes room for a row on each of `receivers`."""
        counts = np.bincount(receivers, minlength=len(self._buffers)).tolist()
        self._rows = [each.take(count) for each, count in zip(self._buffers, counts, strict=True)]
        self._claims, self._used = [[] for _ in counts], [0 for _ in counts]

    def claim(self, device: int, places: Ints) -> Rows:
        """The target for rows that `collect` is to put at `places`."""
        self._claims[device].append(places)
        self._used[device] += len(places)
        return self._rows[device][self._used[device] - len(places) : self._used[device]]

    def collect(self, values: Floats) -> None:
        for rows, claims, used in zip(self._rows, self._claims, self._used, strict=True):
            if used:
                values[np.concatenate(claims)] = read(self._dma, rows[:used])


class Staging:
    """Room for rows that travel between the host's memory and the devices, back to back on both."""

    def __init__(self, dma: Dma, row_bytes: int) -> None:
        self._buffers = [
            [Buffer(dma, place, row_bytes) for place in (HOST, device)]
            for device in range(dma.devices)
        ]
        self._free: list[list[Rows]] = []

    def open(self, counts: list[int]) -> None:
        """Empties it, and makes room for so many rows of each device."""
        shares = zip(self._buffers, counts, strict=True)
        self._free = [[buffer.take(count) for buffer in both] for both, count in shares]

    def claim(self, device: int, count: int) -> tuple[Rows, Rows]:
        """The next rows in the host's memory, and on the device."""
        on_host, on_device = self._free[device]
        self._free[device] = [on_host[count:], on_device[count:]]
        return on_host[:count], on_device[:count]
