"""The DPUs of one dpu_alloc: what each call does to them, and how long it keeps their ranks."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

import numpy as np

from nearmem.host_driver.blocks.dpu.driver import DpuDriver
from nearmem.host_driver.blocks.dpu.faults import DpuFault
from nearmem.host_driver.blocks.dpu.program import Program, Symbol
from nearmem.host_driver.upmem.places import place_of
from nearmem.host_driver.upmem.protocol import Call, Error, Refusal, Request
from nearmem.host_driver.upmem.schedule import Step
from nearmem.host_driver.upmem.totals import Totals
from nearmem.models.timing.dpu import link
from nearmem.models.units import period_ps

Steps = dict[Hashable, list[Step]]
_BATCH_BYTES = 4 << 20  # of a transfer that are in this process at one time


class Allocation:
    """`ranks` are the numbers that its ranks have in the machine."""

    def __init__(self, dpus: DpuDriver, ranks: list[int], process: int, totals: Totals) -> None:
        self.dpus, self.ranks, self.process, self._totals = dpus, ranks, process, totals
        self._config = dpus.config
        self.faults: dict[int, str] = {}
        """Those of each DPU's last launch."""
        self._names: dict[int, str] = {}  # of each DPU's program

    def by_rank(self, dpus: Sequence[int]) -> dict[int, list[int]]:
        ranks: dict[int, list[int]] = {}
        for dpu in dpus:
            ranks.setdefault(self.ranks[dpu // self._config.dpus_per_rank], []).append(dpu)
        return ranks

    def load(self, dpus: list[int], program: Program, path: str) -> Steps:
        with self.dpus.only(dpus):
            self.dpus.load(program)
        self._names |= dict.fromkeys(dpus, Path(path).name)
        self.faults = {dpu: self.faults[dpu] for dpu in self.faults.keys() - dpus}
        self._count()
        return self._steps("load", dpus, program.size_bytes)

    def places(self, request: Request) -> list[Symbol]:
        """Where a transfer goes in each of its DPUs."""
        groups = self.by_program(request.dpus) if request.name else [request.dpus]
        found: dict[int, Symbol] = {}
        for group in groups:
            program = self.dpus.program_of(group[0])
            found |= dict.fromkeys(group, place_of(request, program, self._config))
        return [found[dpu] for dpu in request.dpus]

    def transfer(self, request: Request) -> Steps:
        """Moves the bytes at once, and gives the steps that take their time."""
        places, connection, size = self.places(request), request.connection, request.size
        connection.reply()
        shared = connection.receive(size) if request.call is Call.BROADCAST else None
        for symbol, batch in _batches(places, request.dpus, size):
            with self.dpus.only(batch):
                if request.call is Call.FROM_DPUS:
                    rows = self.dpus.read_at(symbol, request.offset, np.dtype(np.uint8), size)
                    connection.channel.sendall(rows.reshape(-1).data)
                else:
                    shape = len(batch), size
                    if shared is None:
                        rows = connection.receive(len(batch) * size).reshape(shape)
                    else:
                        rows = np.broadcast_to(shared, shape)
                    self.dpus.write_at(symbol, request.offset, rows, size)
        part = "from_dpu" if request.call is Call.FROM_DPUS else "to_dpu"
        self._count()
        return self._steps(part, request.dpus, size)

    def launch(self, dpus: list[int]) -> None:
        """Runs the DPUs to their end at once. `launch_steps` then gives the time."""
        self.faults = {dpu: self.faults[dpu] for dpu in self.faults.keys() - dpus}
        start_ps = self._totals.schedule.now_ps + link.launch_ps(self._config, len(dpus))
        for group in self.by_program(dpus):
            with self.dpus.only(group):
                try:
                    self.dpus.launch()
                except DpuFault as fault:
                    self._totals.faults.append(str(fault))
                    # A call reports one fault, so only the first of each rank is put into words.
                    for first, *others in self.by_rank(self.dpus.faulted).values():
                        words = str(self.dpus.fault_of(first))
                        self.faults |= dict.fromkeys([first, *others], words)
                self._totals.profiles.note_launch(self.dpus, self._names[group[0]], start_ps)
        self._count()

    def launch_steps(self, dpus: list[int]) -> Steps:
        steps, cycle_ps = self._steps("launch", dpus, 0), period_ps(self._config.clock_mhz)
        for rank, members in self.by_rank(dpus).items():
            steps[rank].append(Step("kernel", int(self.dpus.cycles[members].max()) * cycle_ps))
        return steps

    def by_program(self, dpus: list[int]) -> list[list[int]]:
        groups: dict[tuple[int, str], list[int]] = {}
        for dpu in dpus:
            if dpu not in self._names:
                raise Refusal(
                    Error.NO_PROGRAM_LOADED, f"DPU {dpu} has no program: call dpu_load first"
                )
            groups.setdefault((id(self.dpus.program_of(dpu)), self._names[dpu]), []).append(dpu)
        return list(groups.values())

    def close(self) -> None:
        self._totals.rtl_cycles += self.dpus.rtl_cycles
        self.dpus.close()

    def _count(self) -> None:
        self._totals.counters.update(self.dpus.account.counters)
        self.dpus.account.counters.clear()

    def _steps(self, part: str, dpus: list[int], bytes_per_dpu: int) -> Steps:
        steps: Steps = {}
        for rank, members in self.by_rank(dpus).items():
            costs = link.costs(self._config, part, len(members), bytes_per_dpu)
            steps[rank] = [
                Step(part, costs.latency_ps),
                Step(part, costs.setup_ps, shares="host"),
                Step(part, round(costs.cpu_ps), shares=link.cpu_of(self._config, rank)),
                Step(part, round(costs.bus_ps)),
            ]
        return steps


def _batches(
    places: list[Symbol], dpus: list[int], size_bytes: int
) -> Iterator[tuple[Symbol, list[int]]]:
    """Runs of DPUs in which a transfer has the same place."""
    most = max(_BATCH_BYTES // max(size_bytes, 1), 1)
    for symbol, pairs in itertools.groupby(zip(places, dpus, strict=True), lambda pair: pair[0]):
        run = [dpu for _, dpu in pairs]
        for first in range(0, len(run), most):
            yield symbol, run[first : first + most]
