"""The parameters outside the tables, while the tables are pooled in the host's memory."""

from collections.abc import Sequence

import numpy as np

from nearmem.host_driver.blocks.dma.api import HOST, Rows
from nearmem.host_driver.embedding.buffers import read
from nearmem.host_driver.embedding.host import Host
from nearmem.models.learners.base import Floats
from nearmem.models.optimizers import SGD


class DenseParameters:
    """They stay in plain host memory. Every device fetches them in
    every step, and the host's threads sum their gradients in device order."""

    def __init__(self, host: Host, values: Floats) -> None:
        dma, size = host.dma, len(values)
        self._host, self.values = host, values
        self._devices = range(dma.devices if size else 0)
        self._master = dma.allocate(HOST, size, 4)
        self._staged = [dma.allocate(HOST, size, 4) for _ in self._devices]
        self._copies = [dma.allocate(device, size, 4) for device in self._devices]
        self._missing = self._applied_ps = 0

    @property
    def are_current(self) -> bool:
        return not self._missing and self._applied_ps <= self._host.now_ps

    def fetch(self) -> list[int]:
        self._host.dma.write(self._master, self.values)
        return [
            self._host.transfer("fetch", d, self._master, self._copies[d]) for d in self._devices
        ]

    def fetched(self, device: int) -> Floats:
        return self._read(self._copies[device]) if self._devices else self.values

    def flush(self, gradients: Sequence[Floats], rate: float) -> None:
        self._missing = len(self._devices)
        for device in self._devices:
            ends = self._copies[device], self._staged[device]
            self._host.dma.write(ends[0], gradients[device])
            self._host.transfer("flush", device, *ends, then=lambda: self._arrive(rate))

    def _arrive(self, rate: float) -> None:
        self._missing -= 1
        if not self._missing:
            total = sum(map(self._read, self._staged), np.zeros_like(self.values))
            self.values = SGD.updated(self.values[None], total[None], rate, 1)[0]
            size_bytes = len(self._devices) * self.values.nbytes
            _, self._applied_ps = self._host.threads.apply(self._host.now_ps, size_bytes)

    def _read(self, rows: Rows) -> Floats:
        self._host.add_to_checksum(values := read(self._host.dma, rows).ravel())
        return values
