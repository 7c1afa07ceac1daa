"""The block API of a set of DPUs, and the account of its time and bytes."""

import reprlib
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from nearmem.host_driver.blocks.base import Block, earliest
from nearmem.host_driver.blocks.dpu.compiler import Sources, program_from
from nearmem.host_driver.blocks.dpu.program import UPMEM_CLOCK, Program, Symbol
from nearmem.host_driver.timeline import Timeline
from nearmem.models import arguments
from nearmem.models.errors import InputError
from nearmem.models.machine.dpu import DpuConfig
from nearmem.models.timing.dpu import link as dpu_link
from nearmem.models.units import period_ps, seconds

PARTS = ("kernel", "launch", "to_dpu", "from_dpu", "host")
MAX_DPUS = 65_536
# One array for each DPU: the rows of a matrix, or a list.
PerDpu = NDArray[Any] | Sequence[NDArray[Any]]
Counts = Sequence[int] | NDArray[np.integer]


@dataclass(frozen=True)
class Launch:
    """What one run of the program did."""

    cycles: NDArray[np.int64]
    """For each DPU that ran. The launch lasts as long as the slowest."""
    counters: dict[str, int] = field(default_factory=dict)
    """Summed over the DPUs."""
    output: dict[int, str] = field(default_factory=dict)
    """What each DPU that called `printf` printed."""


@dataclass
class Account:
    """Where simulated time and link bytes went. Loading is kept apart from the rest."""

    parts_ps: dict[str, int] = field(default_factory=lambda: dict.fromkeys(PARTS, 0))
    counters: Counter[str] = field(default_factory=Counter)
    """`to_dpu_bytes`, `from_dpu_bytes`, `load_bytes`, `launches`, and those of the launches."""
    load_ps: int = 0

    @property
    def time_ps(self) -> int:
        return sum(self.parts_ps.values())

    @property
    def breakdown_s(self) -> dict[str, float]:
        return {part: seconds(time_ps) for part, time_ps in self.parts_ps.items()}

    @property
    def link_bytes(self) -> int:
        return self.counters["to_dpu_bytes"] + self.counters["from_dpu_bytes"]


class Dpus(Block[Launch]):
    """`count` DPUs that run one program together. The host reaches them only while they rest.

    Data goes by the name of a global variable of the program, in WRAM or in MRAM; `offset` is
    in bytes. A transfer moves as many bytes for each DPU, so ragged arrays cost their longest.

    This class checks arguments and keeps the account. An engine supplies the five methods at
    the end, which act on the `chosen` DPUs. Nothing here copies an array, so zero-stride
    views do where only time matters.
    """

    def __init__(self, config: DpuConfig, count: int) -> None:
        super().__init__()
        self.config, self.count = config, checked_count(count)
        self.account = Account()
        self.timeline = Timeline()
        self.chosen: Sequence[int] = range(self.count)
        """The DPUs that transfers and launches involve; see `only`."""
        self._program: Program | None = None
        self._own_programs: dict[int, Program] = {}  # that were loaded into only some DPUs
        self._is_loading = False
        self._running: tuple[int, int] | None = None  # the launch's ticket, and when it started
        self._outcome: Launch | None = None

    @property
    def now_ps(self) -> int:
        """Simulated time in picoseconds, without loading."""
        return self.account.time_ps

    @property
    def program(self) -> Program:
        """The program that the chosen DPUs hold."""
        first, *others = self.chosen if self._own_programs else [0]
        program = self.program_of(first)
        if program is None:
            raise InputError("the DPUs have no program yet: load one first")
        if different := [dpu for dpu in others if self.program_of(dpu) != program]:
            raise InputError(
                f"DPUs {first} and {different[0]} hold different programs: choose some with `only`"
            )
        return program

    def program_of(self, dpu: int) -> Program | None:
        return self._own_programs.get(dpu, self._program)

    @contextmanager
    def only(self, dpus: int | Iterable[int]) -> Iterator[None]:
        """Within this, loads, transfers, launches and the profile involve only these DPUs.

        Arrays then have a row for each of them, in this order.
        """
        listed = dpus if isinstance(dpus, Iterable) and not isinstance(dpus, str) else [dpus]
        chosen = [arguments.whole("DPU", each, 0, self.count - 1) for each in listed]
        if not chosen or len(set(chosen)) < len(chosen):
            raise arguments.refused("dpus", chosen, "one or more DPUs, with none named twice")
        before, self.chosen = self.chosen, chosen
        try:
            yield
        finally:
            self.chosen = before

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Books what happens within as one-time loading, outside `now_ps` and the link's bytes."""
        before, self._is_loading = self._is_loading, True
        try:
            yield
        finally:
            self._is_loading = before

    def load(self, program: Program | Sources, **options: Any) -> None:
        """Writes the code, and sets WRAM variables to their initial values. MRAM is kept.

        C files are compiled first, with the `options` `tasklets`, `stack_bytes`, `defines`,
        `include` and `flags`. With `stack_check=False`, x2 is an ordinary register.
        """
        self._require_rest()
        if not isinstance(program, Program):
            program = program_from(program, self.config, **options)
        elif options:
            raise InputError(
                f"the program is compiled already, so its {min(options)} cannot be chosen"
            )
        program.require_fit(self.config)
        if len(self.chosen) == self.count:
            self._program, self._own_programs = program, {}
        else:
            self._own_programs |= dict.fromkeys(self.chosen, program)
        with self.loading():
            self._book_transfer("to_dpu", program.size_bytes)
            self._count_bytes("to_dpu", program.size_bytes)
        self._load(program)
        if clock := program.host_variables.get(UPMEM_CLOCK):
            hertz = min(round(self.config.clock_mhz * 1e6), 2**32 - 1)
            self._write(clock, 0, np.full((len(self.chosen), 1), hertz, np.uint32))

    def scatter(self, name: str, arrays: PerDpu, offset: int = 0) -> None:
        """Gives `arrays[i]` to DPU i. Python's numbers and lists take the variable's type."""
        given = len(arrays) if isinstance(arrays, Sequence) or np.ndim(arrays) else "no"
        if given != (count := len(self.chosen)):
            raise InputError(f"{name}: {given} arrays for {count} DPUs; expected one each")
        if isinstance(arrays, np.ndarray):
            arrays = self._typed(name, arrays)
            size_bytes = arrays.nbytes // count
        else:
            arrays = [self._typed(name, each) for each in arrays]
            size_bytes = max(each.nbytes for each in arrays)
        self.write_at(*self._reach(name, offset, size_bytes), arrays, size_bytes)
        self._book_transfer("to_dpu", size_bytes)

    def write_at(self, symbol: Symbol, offset: int, arrays: PerDpu, size_bytes: int) -> None:
        """`scatter` without its checks or its time. `size_bytes` is that of the longest array."""
        self._count_bytes("to_dpu", size_bytes)
        self._write(symbol, offset, arrays)

    def read_at(
        self, symbol: Symbol, offset: int, dtype: np.dtype[Any], count: int
    ) -> NDArray[Any]:
        """`gather` without its checks or its time."""
        self._count_bytes("from_dpu", count * dtype.itemsize)
        return self._read(symbol, offset, dtype, count)

    def broadcast(self, name: str, array: ArrayLike, offset: int = 0) -> None:
        """Gives the same array to every DPU."""
        array = self._typed(name, array)
        self.scatter(name, np.broadcast_to(array, (len(self.chosen), *array.shape)), offset)

    @overload
    def gather(
        self, name: str, dtype: DTypeLike | None = None, count: int | None = None, offset: int = 0
    ) -> NDArray[Any]: ...

    @overload
    def gather(
        self, name: str, dtype: DTypeLike | None, count: Counts | int | None, offset: int = 0
    ) -> NDArray[Any] | list[NDArray[Any]]: ...

    def gather(
        self,
        name: str,
        dtype: DTypeLike | None = None,
        count: Counts | int | None = None,
        offset: int = 0,
    ) -> NDArray[Any] | list[NDArray[Any]]:
        """A matrix with a row of `count` values from each DPU; by default, to the variable's end.

        Given a count for each DPU, it returns a list of rows of those lengths.
        """
        dtype = self.program.dtype(name, dtype)
        if isinstance(count, list | tuple | range) or (
            isinstance(count, np.ndarray) and count.ndim
        ):
            counts = [arguments.whole("count", each, 0) for each in np.array(count, object).flat]
            if len(counts) != len(self.chosen):
                raise InputError(
                    f"{name}: {len(counts)} counts for {len(self.chosen)} DPUs; expected one each"
                )
            rows = self.gather(name, dtype, max(counts), offset)
            return [row[:each] for row, each in zip(rows, counts, strict=True)]
        symbol, offset = self._reach(name, offset, 0)
        if count is None:
            count = (symbol.size_bytes - offset) // dtype.itemsize
        count = _integer("count", count)
        symbol.require_room(offset, count * dtype.itemsize)
        self._book_transfer("from_dpu", count * dtype.itemsize)
        return self.read_at(symbol, offset, dtype, count)

    def submit(self) -> int:
        """Starts the program, and returns a ticket.

        Only the time that the host spends waiting for it counts as `kernel`.
        """
        self._require_rest()
        self._start(self.program)
        self._book("launch", dpu_link.launch_ps(self.config, len(self.chosen)))
        self._running = self._new_ticket(), self._elapsed_ps
        self.account.counters["launches"] += 1
        return self._running[0]

    def launch(self) -> Launch:
        """Runs the program to its end. A fault on any DPU raises DeviceError."""
        self.submit()
        return self.wait()[0].values

    def advance(self, duration_ps: int) -> None:
        self._book("host", arguments.whole("duration_ps", duration_ps, 0))

    def _collect(self) -> None:
        if not self._running:
            return
        try:
            # Nobody can see into a running DPU, so it may as well run to its end at once.
            self._outcome = self._outcome or self._finish()
        except BaseException:
            self._running, self.outstanding = None, 0
            raise
        if self._left_ps() <= 0:
            self.account.counters.update(self._outcome.counters)
            self._complete(self._running[0], self._outcome, self.now_ps)
            self._running = self._outcome = None

    def _sleep(self, deadline_ps: int | None) -> None:
        allowed_ps = None if deadline_ps is None else deadline_ps - self.now_ps
        if self._running:
            self._book("kernel", earliest(self._left_ps(), allowed_ps) or 0)
        else:
            self.advance(allowed_ps or 0)

    def _left_ps(self) -> int:
        assert self._running and self._outcome
        kernel_ps = int(self._outcome.cycles.max()) * period_ps(self.config.clock_mhz)
        return self._running[1] + kernel_ps - self._elapsed_ps

    @property
    def _elapsed_ps(self) -> int:
        return self.now_ps + self.account.load_ps

    def _require_rest(self) -> None:
        if self.outstanding:
            raise InputError("the DPUs are running: wait for the launch first")

    def _typed(self, name: str, values: ArrayLike) -> NDArray[Any]:
        if isinstance(values, int | float | list | tuple) and not isinstance(values, np.generic):
            return _converted(name, values, self.program.dtype(name))
        array = np.asarray(values)
        return array.astype(self.program.dtype(name, array.dtype), copy=False)

    def _reach(self, name: str, offset: int, size_bytes: int) -> tuple[Symbol, int]:
        self._require_rest()
        symbol, offset = self.program.symbol(name), _integer("offset", offset)
        symbol.require_room(offset, size_bytes)
        return symbol, offset

    def _book_transfer(self, part: str, bytes_per_dpu: int) -> None:
        self._book(part, dpu_link.transfer_ps(self.config, part, len(self.chosen), bytes_per_dpu))

    def _count_bytes(self, part: str, bytes_per_dpu: int) -> None:
        counter = "load_bytes" if self._is_loading else f"{part}_bytes"
        self.account.counters[counter] += len(self.chosen) * bytes_per_dpu

    def _book(self, part: str, duration_ps: int) -> None:
        if self._is_loading:
            self.account.load_ps += duration_ps
        else:
            track = "dpus/kernel" if part == "kernel" else f"host/{part}"
            self.timeline.add(track, part, self.now_ps, self.now_ps + duration_ps)
            self.account.parts_ps[part] += duration_ps

    @abstractmethod
    def _load(self, program: Program) -> None: ...

    @abstractmethod
    def _write(self, symbol: Symbol, offset: int, arrays: PerDpu) -> None: ...

    @abstractmethod
    def _read(self, symbol: Symbol, offset: int, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        """A matrix with a row of `count` values for each DPU."""

    @abstractmethod
    def _start(self, program: Program) -> None: ...

    @abstractmethod
    def _finish(self) -> Launch:
        """Runs the started DPUs to their end."""


def checked_count(count: int) -> int:
    return arguments.whole("dpus", count, 1, MAX_DPUS)


def _integer(name: str, value: object) -> int:
    """A negative one is left for the variable to refuse, which can say what would fit."""
    return value if type(value) is int else arguments.whole(name, value, 0)


def _converted(name: str, numbers: ArrayLike, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Python's numbers, which have no width of their own."""
    with (
        suppress(ValueError, TypeError, OverflowError, FloatingPointError),
        np.errstate(over="raise"),
    ):
        array = np.array(numbers, dtype)
        if dtype.kind == "f" or array.tolist() == np.array(numbers, object).tolist():
            return array
    raise InputError(f"{name} holds {dtype}, which cannot be {reprlib.repr(numbers)}")
