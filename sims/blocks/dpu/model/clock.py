"""The cycles of a launch, from what its command asks for."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nearmem.host_driver.linear.formats import Array
from nearmem.host_driver.linear.layout import Command
from nearmem.models.timing.dpu.kernel import Costs, Phase, phase_cycles
from nearmem.sims.blocks.dpu.model.phases import Phases


class Coefficients(NamedTuple):
    stepping: Mapping[str, float]
    """The instructions for each action, in a launch that takes steps."""
    exporting: Mapping[str, float]
    """The same for a launch that gives a gradient."""
    costs: Costs


class KernelClock:
    def __init__(self, phases: Phases, coefficients: Coefficients) -> None:
        self._phases, self._coefficients = phases, coefficients
        self._pull = float(self._cycles(phases.pull(), exports=False))
        self._tables: dict[bool, tuple[float, Array]] = {}

    def launch_cycles(self, command: Command, first_batch: int) -> Array:
        """Gives the cycles of each DPU that the work was counted for."""
        around, until = self._table(bool(command.exports))
        rounds, within = np.divmod([first_batch, first_batch + command.steps], until.shape[1] - 1)
        steps = (rounds[1] - rounds[0]) * until[:, -1] + until[:, within[1]] - until[:, within[0]]
        return np.asarray(around + steps + command.pulls * self._pull)

    def work_counters(self, counters: Mapping[str, int | None], dpus: int) -> dict[str, int]:
        """The instructions and DMAs that the RTL would have counted in a run of these steps."""
        stepping, exporting, _ = self._coefficients
        totals = np.zeros(4)
        for times, exports, phase in self._phases.of_run(counters):
            demand = phase.demand(exporting if exports else stepping).sum(axis=-1)
            totals += times * demand.reshape(len(totals), -1).mean(axis=1)
        instructions, reads, writes, dma_bytes = (round(each) for each in dpus * totals)
        return {
            "instructions": instructions,
            "dma_transfers": reads + writes,
            "dma_bytes": dma_bytes,
        }

    def _table(self, exports: bool) -> tuple[float, Array]:
        """The fixed cycles, and for each DPU those of all steps before each batch."""
        if exports not in self._tables:
            steps = self._cycles(self._phases.step(exports), exports)
            until = np.pad(steps.cumsum(axis=1), [(0, 0), (1, 0)])
            around = self._cycles(self._phases.around(exports), exports)
            self._tables[exports] = float(around), until
        return self._tables[exports]

    def _cycles(self, phases: list[Phase], exports: bool) -> Array:
        stepping, exporting, costs = self._coefficients
        per_action = exporting if exports else stepping
        return np.asarray(sum(phase_cycles(phase.demand(per_action), costs) for phase in phases))
