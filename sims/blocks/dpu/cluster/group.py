"""What runs on a Dask worker: some of a run's DPUs, in step with all the others.

A kernel's cycles depend on when its bank refreshes, and so on the bus's clock. On one computer a
launch leaves that clock where the slowest DPU stopped. So that a group's DPUs take the very same
cycles, a launch has two halves here: `start` tells when each DPU stopped, and `finish` is told
when the last of the whole run did.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.blocks.dpu.api import Launch
from nearmem.host_driver.blocks.dpu.driver import DpuDriver
from nearmem.host_driver.blocks.dpu.program import Symbol
from nearmem.models.errors import DeviceError, ToolError
from nearmem.sims.blocks.dpu.native import open_bus
from nearmem.sims.identity import simulator
from nearmem.sims.native.bus import NativeBus
from nearmem.sims.setup import Setup


class Group(DpuDriver):
    """The DPUs `numbers` of a run. The client's simulator, `expected`, must be the worker's."""

    bus: NativeBus

    def __init__(self, setup: Setup, numbers: range, threads: int, expected: object) -> None:
        if simulator() != expected:
            raise ToolError("a worker has another version of nearmem; install the same on each")
        bus = open_bus(setup.machine, len(numbers), replace(setup.native, threads=threads))
        super().__init__(bus, setup.machine.dpu)
        self._numbers, self._requests = numbers, 0

    def serve(self, request: int, calls: Sequence[tuple[Any, ...]]) -> tuple[Any, int] | None:
        """Makes the calls, and gives the last one's answer and the RTL's cycles so far.

        Dask may repeat a task, or make a group afresh on a worker that was restarted. The
        request's number shows that, and the answer is then None.
        """
        if request != self._requests:
            return None
        self._requests += 1
        try:
            answers = [getattr(self, name)(*arguments) for name, *arguments in calls]
        except DeviceError as error:
            raise DeviceError(f"counting from DPU {self._numbers.start}: {error}") from None
        return answers[-1], self.rtl_cycles

    def write(self, symbol: Symbol, offset: int, rows: NDArray[Any]) -> None:
        """`rows` has a row for each DPU, or one for them all."""
        self._write(symbol, offset, np.broadcast_to(rows, (self.count, *rows.shape[1:])))

    def read(self, symbol: Symbol, offset: int, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        return self._read(symbol, offset, dtype, count)

    def start(self) -> NDArray[np.int64]:
        """Runs the program, and gives the bus's time at which each DPU stopped."""
        self._start(self.program)
        stops_ps = np.zeros(self.count, np.int64)
        while not stops_ps.all():
            for unit in self.bus.wait():
                stops_ps[unit] = self.bus.now_ps
                self._acknowledge(unit)
        return stops_ps

    def finish(self, last_stop_ps: int) -> Launch:
        self._wait_until(last_stop_ps)
        return self._finish()

    def skip_to(self, stops_ps: NDArray[np.int64], last_stop_ps: int) -> None:
        """Sets the clocks as a launch with these stops left them, without running anything."""
        for unit in np.argsort(stops_ps).tolist():
            self._wait_until(int(stops_ps[unit]))
            self._acknowledge(unit)
        self._started, self._started_program = self.chosen, self.program
        self.finish(last_stop_ps)

    def _wait_for_all(self) -> None:
        """`start` has waited already."""

    def _wait_until(self, stop_ps: int) -> None:
        """Has the same effect on the stopped DPUs as waiting for another that stops then."""
        if stop_ps > self.bus.now_ps:
            self.bus.settle()
            self.bus.advance(stop_ps - self.bus.now_ps)
