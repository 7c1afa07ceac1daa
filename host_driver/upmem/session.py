"""Carries out one host program's calls on DPUs.

Every call takes effect at once, even an asynchronous one. Only its time is scheduled.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nearmem.host_driver.blocks.dpu.api import PARTS, Account
from nearmem.host_driver.blocks.dpu.driver import DpuDriver
from nearmem.host_driver.blocks.dpu.elf import read_elf
from nearmem.host_driver.blocks.dpu.faults import DpuFault
from nearmem.host_driver.blocks.dpu.profile import Sums
from nearmem.host_driver.upmem.protocol import ALL_DPUS, Call, Connection, Error, Request
from nearmem.host_driver.upmem.schedule import Rank, Schedule
from nearmem.models.errors import InputError
from nearmem.models.machine import Machine
from nearmem.models.text import printable
from nearmem.models.timing.dpu import link
from nearmem.models.units import PS_PER_NS, PS_PER_US, period_ps

_SYMBOLS = {"__sys_used_mram_end": "dpu_heap"}
# A poll with dpu_status lets this share of the remaining time pass, so that a loop of them ends.
_POLLS = 64


@dataclass
class Totals:
    """What the programs of one command have done. Their time is that of the devices alone."""

    machine: Machine
    schedule: Schedule = field(default_factory=Schedule)
    ideal: Schedule = field(default_factory=Schedule)
    """The same calls and waits, with every transfer and kernel at its peak rate."""
    counters: Counter[str] = field(default_factory=Counter)
    profile: Sums = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    rtl_cycles: int = 0
    most_dpus: int = 0
    """The most that were allocated at one time."""
    allocated: int = 0
    dpu_ps: int = 0
    """The time for which each DPU was allocated, summed."""

    @property
    def account(self) -> Account:
        waited_ps = self.schedule.waited_ps
        parts_ps = {part: waited_ps[part] for part in PARTS}
        least_ps = sum(self.ideal.waited_ps[part] for part in PARTS)
        return Account(parts_ps, self.counters, waited_ps["load"], least_ps)

    @property
    def energy_parts_j(self) -> dict[str, float]:
        return self.account.energy_parts_j(self.machine, 1, self.dpu_ps)

    def wait(self, ranks: list[Rank] | None = None) -> None:
        """Waits for some ranks, or for all."""
        before_ps = self.account.time_ps
        for schedule in self.schedule, self.ideal:
            schedule.drain() if ranks is None else schedule.wait(ranks)
        self.dpu_ps += self.allocated * (self.account.time_ps - before_ps)


class _Refusal(Exception):
    """A call fails with this error and this text."""


@contextmanager
def _refused_as(error: Error) -> Iterator[None]:
    try:
        yield
    except InputError as cause:
        raise _Refusal(error, str(cause)) from None


class Session:
    """`allocate` opens a number of DPUs, and DPU_ALLOCATE_ALL asks for `all_dpus` of them."""

    def __init__(
        self,
        connection: Connection,
        totals: Totals,
        allocate: Callable[[int], DpuDriver],
        all_dpus: int,
    ) -> None:
        self._connection, self._totals, self._open, self._all = (
            connection,
            totals,
            allocate,
            all_dpus,
        )
        self._config = totals.machine.dpu
        self._allocations: list[DpuDriver | None] = []
        # The program's own clock also counts its CPU time, which can hide asynchronous work.
        self._clock, self._cpu_ps = Schedule(), 0
        self._unreported: dict[Rank, str] = {}  # the faults of asynchronous launches

    def serve(self) -> None:
        """Answers one request."""
        request = self._connection.request()
        passed_ps = max(request.cpu_ns * PS_PER_NS - self._cpu_ps, 0)
        self._cpu_ps += passed_ps
        self._clock.now_ps += passed_ps
        try:
            if request.call is Call.ALLOCATE:
                self._allocate(request)
            elif request.call is Call.PROBE:
                self._reply(round(sum(self._totals.energy_parts_j.values()) * 1e12))
            else:
                self._act(request)
        except _Refusal as refusal:
            error, text = refusal.args
            self._connection.reply(error, self._waited_ns, text=printable(text)[:4000])

    def close(self) -> None:
        """Frees what the program has left allocated, once its work is done."""
        for number, dpus in enumerate(self._allocations):
            if dpus:
                self._totals.wait(list(self._ranks(dpus)))
                self._release(number, dpus)

    def _allocate(self, request: Request) -> None:
        count = request.size * (self._config.dpus_per_rank if request.offset else 1)
        with _refused_as(Error.ALLOCATION):
            dpus = self._open(self._all if request.size == ALL_DPUS else count)
        dpus.meanwhile = self._connection.require_alive
        self._allocations.append(dpus)
        self._totals.allocated += dpus.count
        self._totals.most_dpus = max(self._totals.most_dpus, self._totals.allocated)
        self._reply(len(self._allocations) - 1, dpus.count, self._config.dpus_per_rank)

    def _act(self, request: Request) -> None:
        dpus = dict(enumerate(self._allocations)).get(request.allocation)
        if dpus is None:
            raise _Refusal(Error.INVALID_DPU_SET, "these DPUs were freed, or are another process's")
        if not request.dpus:  # a push for which no buffer was prepared
            return self._reply()
        with _refused_as(Error.INVALID_DPU_SET), dpus.only(request.dpus):
            match request.call:
                case Call.FREE:
                    self._free(request, dpus)
                case Call.LOAD:
                    self._load(request, dpus)
                case Call.LAUNCH:
                    self._launch(request, dpus)
                case Call.STATUS:
                    self._status(dpus)
                case Call.SYNC:
                    self._settle(request, dpus)
                    self._reply()
                case Call.LOG:
                    self._wait(request, dpus)
                    self._reply(text=printable(dpus.output.get(request.dpus[0], "")))
                case _:
                    self._transfer(request, dpus)

    def _free(self, request: Request, dpus: DpuDriver) -> None:
        if len(dpus.chosen) != dpus.count:
            raise _Refusal(
                Error.INVALID_DPU_SET, "dpu_free takes the whole set that dpu_alloc gave"
            )
        self._wait(request, dpus)
        self._release(request.allocation, dpus)
        self._reply()

    def _release(self, number: int, dpus: DpuDriver) -> None:
        self._keep_profile(dpus)
        self._count(dpus)
        self._totals.rtl_cycles += dpus.rtl_cycles
        self._totals.allocated -= dpus.count
        self._allocations[number] = None
        dpus.close()

    def _load(self, request: Request, dpus: DpuDriver) -> None:
        with _refused_as(Error.ELF_INVALID_FILE):
            program = read_elf(Path(request.name))
        try:
            program.require_fit(self._config)
        except InputError as error:
            advice = "build it again with the --machine and --set of this run"
            raise _Refusal(Error.ELF_INVALID_FILE, f"{request.name}: {error}: {advice}") from None
        self._keep_profile(dpus)
        dpus.load(program)
        self._count(dpus)
        self._queue_transfer("load", dpus, program.size_bytes)
        self._wait(request, dpus)
        self._reply()

    def _keep_profile(self, dpus: DpuDriver) -> None:
        for group in _by_program(dpus, [dpu for dpu in dpus.chosen if dpu in dpus.output]):
            with dpus.only(group):
                self._totals.profile.update(dpus.profile_sums())

    def _launch(self, request: Request, dpus: DpuDriver) -> None:
        ranks = self._ranks(dpus)
        for group in self._loaded(dpus):
            with dpus.only(group):
                try:
                    dpus.launch()
                except DpuFault as fault:
                    self._totals.faults.append(str(fault))
                    for rank, members in ranks.items():
                        if own := set(members).intersection(dpus.faulted):
                            self._unreported.setdefault(rank, str(dpus.fault_of(min(own))))
        self._count(dpus)
        cycle_ps = period_ps(self._config.clock_mhz)
        launch_ps = link.launch_ps(self._config, len(dpus.chosen))
        self._queue("launch", dict.fromkeys(ranks, launch_ps), dict.fromkeys(ranks, 0))
        kernel_ps, least_ps = (
            {rank: int(cycles[each].max()) * cycle_ps for rank, each in ranks.items()}
            for cycles in (dpus.cycles, dpus.least_cycles)
        )
        self._queue("kernel", kernel_ps, least_ps)
        self._settle(request, dpus)
        self._reply()

    def _count(self, dpus: DpuDriver) -> None:
        self._totals.counters.update(dpus.account.counters)
        dpus.account.counters.clear()

    def _status(self, dpus: DpuDriver) -> None:
        ranks = list(self._ranks(dpus))
        poll_ps = (
            round(self._config.rank_setup_us * PS_PER_US) + self._clock.left_ps(ranks) // _POLLS
        )
        self._clock.wait(ranks, poll_ps + 1)
        if is_done := not self._clock.left_ps(ranks):
            self._totals.wait(ranks)
        self._reply(is_done, is_done and any(rank in self._unreported for rank in ranks))

    def _transfer(self, request: Request, dpus: DpuDriver) -> None:
        name, offset, size = _SYMBOLS.get(request.name, request.name), request.offset, request.size
        groups = self._loaded(dpus)
        for group in groups:
            with dpus.only(group):
                with _refused_as(Error.UNKNOWN_SYMBOL):
                    symbol = dpus.program.symbol(name)
                with _refused_as(Error.INVALID_SYMBOL_ACCESS):
                    symbol.require_room(offset, size)
        self._queue_transfer("from_dpu" if request.call is Call.FROM_DPUS else "to_dpu", dpus, size)
        self._wait(request, dpus)
        self._reply()
        shared = self._connection.receive(size) if request.call is Call.BROADCAST else None
        for dpu in request.dpus:
            with dpus.only(dpu):
                if request.call is Call.FROM_DPUS:
                    self._connection.channel.sendall(
                        dpus.gather(name, np.uint8, size, offset)[0].data
                    )
                else:
                    dpus.scatter(
                        name, [self._connection.receive(size) if shared is None else shared], offset
                    )
        self._count(dpus)

    def _loaded(self, dpus: DpuDriver) -> list[list[int]]:
        if empty := [dpu for dpu in dpus.chosen if dpus.program_of(dpu) is None]:
            raise _Refusal(
                Error.NO_PROGRAM_LOADED, f"DPU {empty[0]} has no program: call dpu_load first"
            )
        return _by_program(dpus, list(dpus.chosen))

    def _ranks(self, dpus: DpuDriver) -> dict[Rank, list[int]]:
        """The chosen DPUs of each rank."""
        ranks: dict[Rank, list[int]] = {}
        for dpu in dpus.chosen:
            ranks.setdefault((dpus, dpu // self._config.dpus_per_rank), []).append(dpu)
        return ranks

    def _queue_transfer(self, part: str, dpus: DpuDriver, size_bytes: int) -> None:
        ranks, transfer = self._ranks(dpus), (self._config, part, len(dpus.chosen), size_bytes)
        time_ps = link.transfer_ps(*transfer)
        # Loading counts in neither time, and must hide as much of other ranks' work in both.
        least_ps = time_ps if part == "load" else link.least_transfer_ps(*transfer)
        self._queue(part, dict.fromkeys(ranks, time_ps), dict.fromkeys(ranks, least_ps))

    def _queue(
        self, part: str, durations_ps: Mapping[Rank, int], least_ps: Mapping[Rank, int]
    ) -> None:
        self._totals.ideal.add(part, least_ps)
        self._clock.add(part, durations_ps)
        self._totals.schedule.add(part, durations_ps)

    def _wait(self, request: Request, dpus: DpuDriver) -> None:
        if not request.is_async:
            self._clock.wait(ranks := list(self._ranks(dpus)))
            self._totals.wait(ranks)

    def _settle(self, request: Request, dpus: DpuDriver) -> None:
        """Waits, and fails if a launch on these ranks has faulted."""
        self._wait(request, dpus)
        ranks = [] if request.is_async else self._ranks(dpus)
        if faults := [self._unreported.pop(rank) for rank in ranks if rank in self._unreported]:
            raise _Refusal(Error.DPU_FAULT, faults[0])

    @property
    def _waited_ns(self) -> int:
        return sum(self._clock.waited_ps.values()) // PS_PER_NS

    def _reply(self, *values: int, text: str = "") -> None:
        self._connection.reply(Error.OK, self._waited_ns, values, text)


def _by_program(dpus: DpuDriver, some: list[int]) -> list[list[int]]:
    groups: dict[int, list[int]] = {}
    for dpu in some:
        groups.setdefault(id(dpus.program_of(dpu)), []).append(dpu)
    return list(groups.values())
