"""The block API of DPUs that run the linear kernel, without RTL."""

from typing import Any

import numpy as np

from nearmem.host_driver.blocks.dpu.api import Dpus, Launch, PerDpu
from nearmem.host_driver.blocks.dpu.program import Program, Symbol
from nearmem.host_driver.linear.formats import PULL_BITS, Array
from nearmem.host_driver.linear.job import Job
from nearmem.host_driver.linear.layout import COMMAND_WORDS, HEAP, Command
from nearmem.models.machine.dpu import DpuConfig
from nearmem.models.reference.linear.kernel import Batches, Fixed, Scaled
from nearmem.sims.blocks.dpu.model.clock import KernelClock


class TimedDpus(Dpus):
    """Follows the commands, and computes nothing: whatever is read back is zero."""

    def __init__(self, config: DpuConfig, job: Job, clock: KernelClock | None) -> None:
        super().__init__(config, job.plan.dpus)
        self._layout, self.clock = job.layout, clock
        self._command = Command(*[0] * COMMAND_WORDS)
        self._batches = range(0)

    def _load(self, program: Program) -> None:
        pass

    def _write(self, symbol: Symbol, offset: int, arrays: PerDpu) -> None:
        if (symbol.name, offset) == (HEAP, 0):
            self._command = Command(*arrays[0][:COMMAND_WORDS].tolist())

    def _read(self, symbol: Symbol, offset: int, dtype: np.dtype[Any], count: int) -> Array:
        return np.broadcast_to(dtype.type(0), (self.count, count))

    def _start(self, program: Program) -> None:
        first = 0 if self._command.rewinds else self._batches.stop
        self._batches = range(first, first + self._command.steps)

    def _finish(self) -> Launch:
        if self.clock is None:
            return Launch(np.zeros(self.count, np.int64))
        counted = self.clock.launch_cycles(self._command, self._batches.start).astype(np.int64)
        cycles = np.tile(counted, -(-self.count // len(counted)))[: self.count]
        return Launch(cycles, {"cycles": int(cycles.sum())})


class ComputingDpus(TimedDpus):
    """Also keeps the head of each DPU's heap, and does to it what the kernel would."""

    def __init__(self, config: DpuConfig, job: Job, clock: KernelClock | None) -> None:
        super().__init__(config, job, clock)
        self._arithmetic = Fixed()
        self._data = Batches(job.fixed.x, job.fixed.labels, job.plan.loss, self._arithmetic)
        self._heap = np.zeros((self.count, job.layout.streams_at), np.uint8)

    def _write(self, symbol: Symbol, offset: int, arrays: PerDpu) -> None:
        super()._write(symbol, offset, arrays)
        if symbol.name == HEAP and offset < self._layout.streams_at:
            rows = np.asarray(arrays)
            self._view(offset, rows.dtype, rows.shape[1])[:] = rows

    def _read(self, symbol: Symbol, offset: int, dtype: np.dtype[Any], count: int) -> Array:
        return self._view(offset, dtype, count).copy()

    def _finish(self) -> Launch:
        command, layout, width = self._command, self._layout, self._layout.width
        held = self._view(layout.weights_at, np.int32, width)
        weights = held.astype(np.int64, order="C")
        by = Scaled(np.array([command.negative_gain, command.positive_gain]), command.shift)
        self._arithmetic.saturations = 0
        if command.exports:
            sums = self._data.sums(weights, self._batches.start, by)
            self._view(layout.anchors_at, np.int64, width)[:] = sums
        else:
            held[:] = self._descend(weights, by)
        # The host only ever adds the DPUs' counts up.
        self._view(layout.count_at, np.int64, 1)[0] = self._arithmetic.saturations
        return super()._finish()

    def _descend(self, weights: Array, by: Scaled) -> Array:
        period, share = self._command.pull_period, self._command.pull / 2**PULL_BITS
        anchors = self._view(self._layout.anchors_at, np.int32, self._layout.width)
        for done, batch in enumerate(self._batches, 1):
            self._data.step(weights, batch, by)
            if period and (done % period == 0 or done == len(self._batches)):
                weights = self._arithmetic.pulled(weights, anchors, share)
        return weights

    def _view(self, offset: int, dtype: Any, count: int) -> Array:
        words: Array = self._heap[:, offset : offset + count * np.dtype(dtype).itemsize].view(dtype)
        return words
