"""Carries out the calls of a command's programs, in simulated time.

Every call waits for its answer. A program's asynchronous calls are those of other threads, which
its library starts. A call takes effect when its ranks are free, and is answered when it has ended.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from nearmem.host_driver.blocks.dpu.driver import DpuDriver
from nearmem.host_driver.blocks.dpu.elf import MAX_ELF_BYTES, parse_elf, read_elf
from nearmem.host_driver.blocks.dpu.program import Program
from nearmem.host_driver.upmem.allocation import Allocation
from nearmem.host_driver.upmem.places import hosts_address, visible
from nearmem.host_driver.upmem.protocol import ALL_DPUS, Call, Error, Refusal, Request, refused_as
from nearmem.host_driver.upmem.schedule import Step
from nearmem.host_driver.upmem.totals import Totals
from nearmem.models.errors import InputError
from nearmem.models.machine.dpu import DpuConfig
from nearmem.models.text import printable
from nearmem.models.timing.dpu import link
from nearmem.models.units import PS_PER_NS, PS_PER_US

# These change nothing and take no time, so it does not matter when they are answered.
_QUESTIONS = (Call.CHECK, Call.SYMBOL, Call.DESCRIBE)
# A poll with dpu_status lets this share of the remaining time pass, so that a loop of them ends.
_POLLS = 64
_DPUS_PER_SLICE = 8


class Session:
    """`allocate` opens a number of DPUs, and DPU_ALLOCATE_ALL asks for `all_dpus` of them."""

    def __init__(self, totals: Totals, allocate: Callable[[int], DpuDriver], all_dpus: int) -> None:
        self._totals, self._open, self._all = totals, allocate, all_dpus
        self._config, self._schedule = totals.machine.dpu, totals.schedule
        self._allocations: dict[int, Allocation] = {}
        self._numbers = itertools.count(1)
        self._programs: list[Program] = []
        self._unstarted: list[Request] = []
        self.unanswered: dict[Request, int] = {}
        """The calls that wait for simulated time to pass, and when each was made."""

    def take(self, request: Request) -> None:
        self.unanswered[request] = self._schedule.clock_ps
        if request.call not in _QUESTIONS:
            self._unstarted.append(request)
            return
        with self._refusing(request):
            self._question(request)

    def proceed(self) -> None:
        """Starts the calls that can start, and lets time pass until a call has been answered.

        All threads must be waiting, so that no call of this instant is still to come.
        """
        before, launches = len(self.unanswered), dict[Allocation, list[Request]]()
        taken: set[int] = set()
        # The order in which the calls of one instant arrive is chance, so they get one of our own.
        self._unstarted.sort(key=lambda each: (each.allocation, each.dpus[:1], each.thread))
        for request in filter(self.unanswered.__contains__, list(self._unstarted)):
            with self._refusing(request):
                ranks = [] if request.call is Call.POLL else self._ranks(request)
                if taken.isdisjoint(ranks) and self._schedule.is_free(ranks):
                    taken.update(ranks)
                    self._unstarted.remove(request)
                    self._start(request, launches)
        for allocation, requests in launches.items():
            if requests[0] in self.unanswered:  # or else its process has ended meanwhile
                self._launch(allocation, requests)
        if len(self.unanswered) == before and not self._schedule.is_idle:
            self._advance()

    def end(self, process: int | None) -> None:
        """Frees what a process has left allocated. Work that has started still takes its time."""
        self._unstarted = [each for each in self._unstarted if each.process != process]
        self.unanswered = {
            each: made_ps for each, made_ps in self.unanswered.items() if each.process != process
        }
        for number, allocation in list(self._allocations.items()):
            if allocation.process == process:
                self._allocations.pop(number).close()

    def close(self) -> None:
        while not self._schedule.is_idle:
            self._advance()

    def _advance(self) -> None:
        before_ps, answers = self._schedule.now_ps, self._schedule.advance()
        self._totals.dpu_ps += self._allocated * (self._schedule.now_ps - before_ps)
        for answer in answers:
            answer()

    @property
    def _allocated(self) -> int:
        return sum(allocation.dpus.count for allocation in self._allocations.values())

    def _start(self, request: Request, launches: dict[Allocation, list[Request]]) -> None:
        if request.call is Call.ALLOCATE:
            return self._allocate(request)
        if request.call is Call.PROBE:
            return self._answer(request, [round(self._totals.energy_j(self._totals) * 1e12)])
        allocation = self._allocation(request)
        match request.call:
            case Call.FREE:
                self._free(request, allocation)
            case Call.LOAD:
                self._load(request, allocation)
            case Call.LAUNCH:
                allocation.by_program(request.dpus)  # which refuses a DPU that has none
                launches.setdefault(allocation, []).append(request)
            case Call.POLL:
                self._poll(request, allocation)
            case Call.LOG:
                log = allocation.dpus.output.get(request.dpus[0], "")
                self._answer(request, text=printable(log))
            case _ if not request.dpus:  # a push for which no buffer was prepared
                request.connection.reply()
                self._answer(request)
            case _:
                steps = allocation.transfer(request)
                self._schedule.start(lambda: self._answer(request), steps)

    def _question(self, request: Request) -> None:
        if request.call is Call.SYMBOL:
            if not 0 < request.size <= len(self._programs):
                raise Refusal(Error.NO_PROGRAM_LOADED, "this program does not come from dpu_load")
            symbol = visible(self._programs[request.size - 1], request.name)
            self._answer(request, [hosts_address(symbol), symbol.size_bytes])
        elif request.call is Call.CHECK:
            places = self._allocation(request).places(request) if request.dpus else []
            self._answer(request, [hosts_address(symbol) for symbol in places[:1]])
        elif ranks := self._ranks(request):
            self._answer(request, [ranks[0], link.cpu_of(self._config, ranks[0])])
        else:
            self._answer(request, text=" ".join(map(str, _description(self._config))))

    def _allocate(self, request: Request) -> None:
        per_rank = self._config.dpus_per_rank
        count = request.size * (per_rank if request.offset else 1)
        with refused_as(Error.ALLOCATION):
            dpus = self._open(self._all if request.size == ALL_DPUS else count)
        in_use = {rank for each in self._allocations.values() for rank in each.ranks}
        free = (rank for rank in itertools.count() if rank not in in_use)
        ranks = list(itertools.islice(free, -(-dpus.count // per_rank)))
        number = next(self._numbers)
        self._allocations[number] = Allocation(dpus, ranks, request.process, self._totals)
        self._totals.most_dpus = max(self._totals.most_dpus, self._allocated)
        self._totals.most_ranks = max(self._totals.most_ranks, ranks[-1] + 1)
        self._answer(request, [number, dpus.count, per_rank])

    def _free(self, request: Request, allocation: Allocation) -> None:
        if len(request.dpus) != allocation.dpus.count:
            raise Refusal(Error.INVALID_DPU_SET, "dpu_free takes the whole set that dpu_alloc gave")
        self._allocations.pop(request.allocation).close()
        self._answer(request)

    def _load(self, request: Request, allocation: Allocation) -> None:
        if request.size > MAX_ELF_BYTES:
            raise Refusal(Error.ELF_INVALID_FILE, f"{request.name} is too large for a DPU program")
        request.connection.reply()
        image = request.connection.receive(request.size).tobytes()
        with refused_as(Error.ELF_INVALID_FILE):
            program = parse_elf(image) if image else read_elf(Path(request.name))
        try:
            program.require_fit(self._config)
        except InputError as error:
            advice = "build it again with the --machine and --set of this run"
            raise Refusal(Error.ELF_INVALID_FILE, f"{request.name}: {error}: {advice}") from None
        if not image:
            self._totals.program_files.add(request.name)
        if program not in self._programs:
            self._programs.append(program)
        number = self._programs.index(program) + 1
        steps = allocation.load(request.dpus, program, request.name)
        self._schedule.start(lambda: self._answer(request, [number]), steps)

    def _launch(self, allocation: Allocation, requests: list[Request]) -> None:
        """The ranks that start at one instant are clocked together, which is faster."""
        allocation.dpus.meanwhile = requests[0].connection.require_alive
        try:
            allocation.launch([dpu for request in requests for dpu in request.dpus])
        except ConnectionError:
            return self.end(allocation.process)
        for request in requests:
            self._schedule_launch(request, allocation)

    def _schedule_launch(self, request: Request, allocation: Allocation) -> None:
        fault = next(filter(None, map(allocation.faults.get, request.dpus)), "")
        error = Error.DPU_FAULT if fault else Error.OK
        steps = allocation.launch_steps(request.dpus)
        self._schedule.start(lambda: self._answer(request, (), fault, error), steps)

    def _poll(self, request: Request, allocation: Allocation) -> None:
        ranks = self._ranks(request)

        def answer() -> None:
            has_fault = not allocation.faults.keys().isdisjoint(request.dpus)
            self._answer(request, [self._schedule.is_free(ranks), has_fault])

        asking_ps = round(self._config.rank_setup_us * PS_PER_US) + 1
        asking_ps += self._schedule.left_ps(ranks) // _POLLS
        self._schedule.start(answer, {request: [Step("poll", asking_ps)]})

    def _allocation(self, request: Request) -> Allocation:
        allocation = self._allocations.get(request.allocation)
        if allocation is None or allocation.process != request.process:
            raise Refusal(Error.INVALID_DPU_SET, "these DPUs were freed, or are another process's")
        return allocation

    def _ranks(self, request: Request) -> list[int]:
        return list(self._allocation(request).by_rank(request.dpus)) if request.dpus else []

    @contextmanager
    def _refusing(self, request: Request) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            with suppress(ValueError):
                self._unstarted.remove(request)
            self._answer(request, (), refusal.args[1], refusal.args[0])
        except ConnectionError:
            self.end(request.process)

    def _answer(
        self, request: Request, values: Sequence[int] = (), text: str = "", error: Error = Error.OK
    ) -> None:
        if request in self.unanswered:
            took_ns = (self._schedule.clock_ps - self.unanswered.pop(request)) // PS_PER_NS
            with suppress(ConnectionError):  # the server will see that the program is gone
                words = printable(text)[:4000] if error else text
                request.connection.reply(error, took_ns, values, words)


def _description(config: DpuConfig) -> list[int]:
    """The words of host/dpu_description.h."""
    members = min(config.dpus_per_rank, _DPUS_PER_SLICE)
    topology = -(-config.dpus_per_rank // members), members
    memories = config.mram_bytes, config.wram_bytes // 4, config.iram_bytes // 4
    return [round(config.clock_mhz), 1, *topology, *memories, config.tasklets]
