"""The kernel's work, counted in the actions and DMAs that lie between its barriers."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from nearmem.hdl.dpu.interface import DMA_MAX_BYTES
from nearmem.host_driver.linear.formats import Array
from nearmem.host_driver.linear.layout import COUNT_BYTES, PIECE, Command
from nearmem.host_driver.linear.work import WorkCounts, pieces
from nearmem.models.timing.dpu.kernel import Phase


class Phases:
    """A step's phases have a row for each DPU and batch of `work`. The others are alike for all."""

    def __init__(self, work: WorkCounts) -> None:
        self.work, self._layout, self._kernel = work, work.layout, work.layout.kernel
        self._tasklet = np.arange(self._kernel.tasklets)
        self._each = np.ones(self._kernel.tasklets)
        self._own = np.diff(self._layout.column_ranges).ravel()
        self._is_banked = int(not self._kernel.is_resident)

    def step(self, exports: bool) -> list[Phase]:
        return [*self._gathering(), *self._rows(), self._columns(exports)]

    def around(self, exports: bool) -> list[Phase]:
        """What a launch does before its steps, and last, what it does after them."""
        leads, weight_bytes = self._tasklet == 0, 4 * self._layout.padded_width
        moved_bytes = self._kernel.is_resident * weight_bytes
        moves = leads * -(-moved_bytes // DMA_MAX_BYTES)
        start = Phase(
            {"start": self._each, "command": leads, "move_in": moves},
            reads=leads + moves,
            dma_bytes=leads * (self._layout.weights_at + moved_bytes),
        )
        end = Phase(
            {"end": self._each, "count": leads, "move_out": moves * (not exports)},
            writes=leads + moves * (not exports),
            dma_bytes=leads * (COUNT_BYTES + moved_bytes * (not exports)),
        )
        before = [start, Phase({"enter": self._each}, has_barrier=False)]
        if exports and self._kernel.is_sparse:
            count = pieces(self._own)
            before.append(Phase({"zeroed": np.minimum(self._own, PIECE)}, has_barrier=False))
            before.append(Phase({"clear_piece": count}, writes=count, dma_bytes=8 * self._own))
        return [*before, end]

    def of_launch(self, command: Command, first_batch: int) -> list[Phase]:
        """All that the first DPU goes through in one launch, in order."""
        *phases, end = self.around(bool(command.exports))
        step, pull, shape = self.step(bool(command.exports)), self.pull(), self.work.samples.shape
        for done in range(1, command.steps + 1):
            at = 0, (first_batch + done - 1) % shape[1]
            for actions, *dmas, has_barrier in step:
                actions = {name: np.broadcast_to(n, shape)[at] for name, n in actions.items()}
                reads, writes, dma_bytes = (np.broadcast_to(n, shape)[at] for n in dmas)
                phases.append(Phase(actions, reads, writes, dma_bytes, has_barrier))
            if command.pull_period and (done % command.pull_period == 0 or done == command.steps):
                phases += pull
        return [*phases, end]

    def of_run(self, counters: Mapping[str, int | None]) -> Iterator[tuple[int, bool, Phase]]:
        """Each phase of a whole run: how often it ran, whether in a launch that exports, and it."""
        steps, gradients, pulls, launches = (
            counters.get(name) or 0 for name in ("steps", "gradients", "pulls", "launches")
        )
        yield from ((pulls, False, phase) for phase in self.pull())
        kinds = (False, launches - gradients, steps), (True, gradients, gradients)
        for exports, starts, batches in kinds:
            if starts:
                yield from ((starts, exports, phase) for phase in self.around(exports))
                yield from ((batches, exports, phase) for phase in self.step(exports))

    def pull(self) -> list[Phase]:
        count, banked = pieces(self._own), self._is_banked
        actions = {"pull": self._each, "pulls": count > 0, "pull_piece": count, "pulled": self._own}
        return [Phase(actions, (1 + banked) * count, banked * count, (4 + 8 * banked) * self._own)]

    @cached_property
    def _refills(self) -> list[Array]:
        """How often each tasklet's buffer runs out in the gathering, the rows and the columns."""
        work = self.work
        parts = np.stack([work.gather_bytes, work.row_bytes, work.column_bytes], axis=2)
        dpus, _, count, tasklets = parts.shape
        read = -(-parts.reshape(dpus, -1, tasklets).cumsum(axis=1) // self._kernel.stream_bytes)
        refills = np.diff(read, axis=1, prepend=0)
        return [refills[:, part::count] for part in range(count)]

    def _gathering(self) -> Iterator[Phase]:
        if self._kernel.gathers:
            count, refills = self.work.gathered, self._refills[0]
            actions = {"gather": self._each, "gathers": count > 0, "gathered": count}
            dma_bytes = self._kernel.refill_bytes * refills + 8 * count
            yield Phase(actions | {"refill": refills}, reads=refills + count, dma_bytes=dma_bytes)

    def _rows(self) -> Iterator[Phase]:
        work, refills, is_shared = self.work, self._refills[1], self._layout.parts > 1
        if self._kernel.is_sparse:
            fetches, fetched_bytes = work.fetched_values, 8 * work.fetched_values
            slow_values = work.fetched_values
        else:
            fetches, fetched_bytes = work.row_pieces, 4 * work.row_values
            slow_values = work.samples * (np.diff(self._layout.row_ranges).ravel() % 16)
        actions = {
            "row_half": self._each,
            "rows": work.samples > 0,
            "sample": work.samples * (not is_shared),
            "row_piece": work.row_pieces,
            "row_value": work.row_values,
            "slow_row_value": slow_values,
            "shared_sample": work.samples * is_shared,
            "refill": refills,
        }
        dma_bytes = self._kernel.refill_bytes * refills + self._is_banked * fetched_bytes
        yield Phase(actions, reads=refills + self._is_banked * fetches, dma_bytes=dma_bytes)
        if is_shared:
            adds = self._tasklet < self._layout.batch
            parts = -((self._tasklet - len(self._tasklet)) // self._layout.batch)
            yield Phase({"sharing": self._each, "adding": adds, "part": adds * parts})

    def _columns(self, exports: bool) -> Phase:
        work, refills, is_sparse = self.work, self._refills[2], self._kernel.is_sparse
        transfers = work.columns if is_sparse else work.column_pieces
        refilled_bytes = self._kernel.refill_bytes * refills
        actions = {
            "column_half": self._each,
            "columns": work.columns > 0,
            "column": work.columns,
            "column_piece": work.column_pieces,
            "column_value": work.column_values,
            "untiled_value": work.columns * (0 if is_sparse else self._layout.batch % 4),
            "refill": refills,
        }
        if exports:
            dma_bytes = refilled_bytes + 8 * work.columns
            return Phase(actions, refills, transfers, dma_bytes, has_barrier=False)
        moved = self._is_banked * transfers
        moved_bytes = self._is_banked * work.columns * (16 if is_sparse else 8)
        return Phase(actions, refills + moved, moved, refilled_bytes + moved_bytes)
