"""The DMA engines' block API without RTL."""

from math import ceil, inf

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.blocks.dma.api import HOST, Dma, Rows, Transfer
from nearmem.models.machine import Machine
from nearmem.models.timing.dma.link import quantum_ps
from nearmem.models.units import PS_PER_NS
from nearmem.sims.blocks.dma.model.costs import Costs
from nearmem.sims.blocks.dma.model.fit import fitted_delays
from nearmem.sims.blocks.dma.model.flows import Flows
from nearmem.sims.blocks.dma.model.memory import Memory


class ModelDma(Dma):
    """Copies a transfer's rows in one go, as it completes. Without `values`, memory stays zero."""

    def __init__(self, machine: Machine, devices: int, *, seed: int, values: bool) -> None:
        super().__init__(devices)
        self._values, self._now_ps = values, 0
        self._reaction_ps = round(machine.host.reaction_ns * PS_PER_NS)
        self._quantum_ps = quantum_ps(machine)
        self._memories = {place: Memory() for place in (HOST, *range(devices))}
        self._flows = Flows(machine, devices, Costs(machine, fitted_delays(machine)), seed)

    @property
    def now_ps(self) -> int:
        return self._now_ps

    def advance(self, duration_ps: int) -> None:
        self._now_ps += duration_ps
        self._flows.run(self._now_ps)
        self._collect()

    def allocate(
        self, place: int, count: int, row_bytes: int, pitch_bytes: int | None = None
    ) -> Rows:
        table = super().allocate(place, count, row_bytes, pitch_bytes)
        self._memories[place].add(table)
        return table

    def _read(self, rows: Rows) -> NDArray[np.uint8]:
        if not (self._values and rows.count):
            return np.zeros((rows.count, rows.row_bytes), np.uint8)
        return self._memories[rows.place].read(rows)

    def _write(self, rows: Rows, values: NDArray[np.uint8]) -> None:
        if self._values:
            self._memories[rows.place].write(rows, values)

    def _start(self, ticket: int, transfer: Transfer) -> None:
        self._flows.submit(ticket, transfer)

    def _collect(self) -> None:
        while self._flows.completed:
            flow = self._flows.completed.popleft()
            near, far = flow.transfer.near, flow.transfer.far
            source, target = (near, far) if flow.transfer.is_write else (far, near)
            if self._values and source.size_bytes:
                self._write(target, self._read(source))
            self._finish(flow.ticket)

    def _sleep(self, deadline_ps: int | None) -> None:
        end_ps = inf if deadline_ps is None else deadline_ps
        interrupt_ps = self._flows.run(end_ps, until_completion=True)
        # As beside RTL, the host sees an interrupt at the end of a quantum.
        wake_ps = ceil(interrupt_ps / self._quantum_ps) * self._quantum_ps + self._reaction_ps
        self.advance(int(min(wake_ps, end_ps)) - self._now_ps)
