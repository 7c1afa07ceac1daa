"""The block API over a Bus: the DPUs' registers, windows and banks."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearmem.hdl.dpu import interface
from nearmem.hdl.dpu.interface import (
    BANK_ALIGN_BYTES,
    MRAM_BASE,
    REGISTERS,
    WRAM_BASE,
    Fault,
    Space,
)
from nearmem.hdl.lib.interface import Access
from nearmem.host_driver.blocks.bus import Bus
from nearmem.host_driver.blocks.dpu.api import Dpus, Launch, PerDpu
from nearmem.host_driver.blocks.dpu.faults import DpuFault, describe_fault
from nearmem.host_driver.blocks.dpu.printing import format_log
from nearmem.host_driver.blocks.dpu.profile import (
    Activity,
    Profile,
    Row,
    profile_rows,
    read_recorded,
    recorded_bytes,
    word_kinds,
)
from nearmem.host_driver.blocks.dpu.program import Program, Symbol
from nearmem.host_driver.blocks.registers import Registers
from nearmem.models import arguments
from nearmem.models.errors import DeviceError, HangError, InputError
from nearmem.models.machine.dpu import DpuConfig
from nearmem.models.units import period_ps

# Far longer than the DMAs of all tasklets take to finish, which is all that a halt waits for.
_HALT_CYCLES = 10_000_000
_POLL_CYCLES = 1000
_CYCLES_PER_LOOK = 2_000_000  # over all DPUs, between two calls of `meanwhile`
_MOST_CYCLES = 10**12
# They follow one another, and have two words each.
_COUNTERS = [register.name for register in REGISTERS.having(Access.COUNTER)]
_RUNNING = REGISTERS.registers["status"].encode(running=1)
_ACKNOWLEDGE = np.array([REGISTERS.registers["irq_status"].encode(stopped=1)], np.uint32)


def sigmoid_table() -> NDArray[np.uint8]:
    """The entries of SIGMOID_ENTRY for the logistic function."""
    x = np.arange(interface.SIGMOID_ENTRIES + 1) * 2.0 ** (interface.SIGMOID_INTERVAL_BITS - 16)
    knots = np.rint(2**interface.SIGMOID_FRACTION_BITS / (1 + np.exp(-x))).astype(np.int64)
    return interface.SIGMOID_ENTRY.pack(start=knots[:-1], rise=np.diff(knots))


class DpuDriver(Dpus):
    """Drives every unit of `bus`. A launch that outlasts `max_cycles` is halted, as a fault.

    A kernel's time comes from the DPUs' own cycle counters, so it is the same on every Bus.
    `bank_base` is where each DPU's bank begins in the memory behind it.
    """

    bus: Bus
    meanwhile: Callable[[], None] | None = None
    """Called a few times a second during a launch. If it raises, the launch is abandoned."""

    def __init__(
        self,
        bus: Bus,
        config: DpuConfig,
        max_cycles: int | None = None,
        has_profile: bool = False,
        *,
        bank_base: int = 0,
    ) -> None:
        super().__init__(config, bus.units)
        max_cycles = arguments.optional_whole("max_cycles", max_cycles, 1, _MOST_CYCLES)
        self.bus, self.max_cycles, self._has_profile = bus, max_cycles, has_profile
        if bank_base % BANK_ALIGN_BYTES or not 0 <= bank_base <= 2**32 - config.mram_bytes:
            raise InputError(
                f"a bank at {bank_base:#x}: expected a multiple of 4 KiB, and its end within 4 GiB"
            )
        self._bank_base = bank_base
        self._units = [Registers(bus, unit, REGISTERS) for unit in range(bus.units)]
        for registers in self._units:
            registers.identify()
            _require_build(registers, config)
            registers.write("irq_enable", stopped=1)
        self._take_over()
        self.output: dict[int, str] = {}
        """What each DPU printed during its last launch, even if that ended in a fault."""
        self.cycles = np.zeros(self.count, np.int64)
        """How long each DPU's last launch took, likewise."""
        self.faulted: list[int] = []
        """The DPUs that faulted in the last launch, which raises only the first one's fault."""
        self._started: Sequence[int] = ()
        self.is_closed = False

    def close(self) -> None:
        self.is_closed = True
        super().close()

    def fault_of(self, dpu: int) -> DpuFault:
        """The fault of one of the `faulted` DPUs."""
        registers = self._units[dpu]
        message = describe_fault(registers, self._started_program, self.config)
        return DpuFault(dpu, Fault(registers.fields("status")["fault"]), message, self.output[dpu])

    def profile(self, by: str = "function") -> list[Row]:
        """Instructions and time by `function` or `line`, over the DPUs' launches since `load`."""
        by_line = arguments.choice("by", by, ("function", "line")) == "line"
        profile, _ = self.recorded()
        return profile_rows(profile.by_line() if by_line else profile.by_function())

    def recorded(self, *, then_clear: bool = False) -> tuple[Profile, Activity]:
        """The chosen DPUs' profile, and the activity of their last launch."""
        if not self._has_profile:
            raise InputError("these DPUs keep no profile: that needs --engine rtl")
        self._require_rest()
        program, first = self.program, self.chosen[0]
        self.bus.write_memory(first, Space.PROFILED, then_clear, np.array(self.chosen, np.uint32))
        recorded = self.bus.read_memory(first, Space.PROFILE, 0, recorded_bytes(program))
        return read_recorded(program, recorded.view(np.int64))

    def _take_over(self) -> None:
        """Halts what an earlier host program, or a launch that met Ctrl-C, has left running."""
        statuses, self._counted = self._read_state(range(self.count))
        if running := np.flatnonzero(statuses & _RUNNING).tolist():
            self._halt(running)
            self._counted = self._read_state(range(self.count))[1]
        for unit, registers in enumerate(self._units):
            self._acknowledge(unit)
            registers.write("bank_base", self._bank_base)
        self._may_run = False

    def _require_rest(self) -> None:
        super()._require_rest()
        if self._may_run:
            self._take_over()

    def _load(self, program: Program) -> None:
        table = sigmoid_table()
        kinds = word_kinds(program) if self._has_profile else None
        for unit in self.chosen:
            if kinds is not None:
                self.bus.write_memory(unit, Space.PROFILE, 0, kinds)
            self._put(unit, MRAM_BASE, np.frombuffer(program.mram_data, np.uint8))
        self._fill("iram", program.code)
        self._fill("wram", program.data)
        self._fill("stack_limit", program.stack_limits.tobytes())
        if self.config.sigmoid == "lut":
            self._fill("sigmoid", table.tobytes())
        elif symbol := program.variables.get("__sigmoid_table"):
            self._write(symbol, 0, [table] * len(self.chosen))

    def _fill(self, window: str, contents: bytes) -> None:
        address = REGISTERS.windows[window].address
        self.bus.write_each(self.chosen, address, np.frombuffer(contents, "<u4"))

    def _write(self, symbol: Symbol, offset: int, arrays: PerDpu) -> None:
        sizes = {array.nbytes for array in arrays}
        if len(sizes) == 1 and (address := _in_window(symbol.address + offset, *sizes)):
            rows = [np.frombuffer(array.tobytes(), "<u4") for array in arrays]
            self.bus.write_each(self.chosen, address, rows)
            return
        for unit, array in zip(self.chosen, arrays, strict=True):
            self._put(unit, symbol.address + offset, array)

    def _read(self, symbol: Symbol, offset: int, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        if address := _in_window(symbol.address + offset, size_bytes := count * dtype.itemsize):
            return self.bus.read_each(self.chosen, address, size_bytes // 4).view(dtype)
        rows = np.empty((len(self.chosen), count), dtype)
        for unit, row in zip(self.chosen, rows, strict=True):
            row.view(np.uint8)[:] = self._get(unit, symbol.address + offset, row.nbytes)
        return rows

    def _start(self, program: Program) -> None:
        self._may_run, self._started, self._started_program = True, self.chosen, program
        self.output |= dict.fromkeys(self.chosen, "")
        entries = np.zeros(program.tasklets, np.uint32)
        started = np.array([(1 << program.tasklets) - 1], np.uint32)
        self.bus.write_each(self.chosen, REGISTERS.windows["pc"].address, entries)
        self.bus.write_each(self.chosen, REGISTERS.addresses["start"], started)

    def _finish(self) -> Launch:
        self._wait_for_all()
        units = list(self._started)
        statuses, counted = self._read_state(units)
        gained = dict(zip(_COUNTERS, (counted - self._counted[units]).T, strict=True))
        self._counted[units], self.cycles[units] = counted, gained["cycles"]
        output, self._may_run = self._take_output(), False
        self.output |= output
        counters = {name: int(counts.sum()) for name, counts in gained.items()}
        unusual = itertools.compress(units, statuses)
        self.faulted = [unit for unit in unusual if self._units[unit].fields("status")["fault"]]
        if self.faulted:
            self.account.counters.update(counters)
            raise self.fault_of(self.faulted[0])
        return Launch(gained["cycles"], counters, output)

    def _read_state(self, units: Sequence[int]) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
        """Each DPU's `status` and its row of counters, in one access: short launches are many."""
        start, counters = (REGISTERS.addresses[name] for name in ("status", _COUNTERS[0]))
        count = (counters - start) // 4 + 2 * len(_COUNTERS)
        words = self.bus.read_each(units, start, count)
        return words[:, 0], words[:, (counters - start) // 4 :].copy().view(np.int64)

    def _wait_for_all(self) -> None:
        running, left_cycles = set(self._started), self.max_cycles
        if self.meanwhile:
            left_cycles = min(
                _CYCLES_PER_LOOK // len(running) + _POLL_CYCLES, left_cycles or _MOST_CYCLES
            )
        while running:
            deadline_ps = None if left_cycles is None else self._after(left_cycles)
            while running and (stopped := self.bus.wait(deadline_ps)):
                for unit in stopped:
                    self._acknowledge(unit)
                running.difference_update(stopped)
            if running and self.meanwhile:
                self.meanwhile()
            if running and self.max_cycles:
                # The host's clock and a DPU's are not in step, so the DPU's own count decides.
                units = sorted(running)
                gained = self._read_state(units)[1] - self._counted[units]
                spent = gained[:, _COUNTERS.index("cycles")]
                late = np.compress(spent >= self.max_cycles, units).tolist()
                self._halt(late)
                running.difference_update(late)
                left_cycles = max(
                    min(self.max_cycles - int(spent.max()), left_cycles or 0), _POLL_CYCLES
                )

    def _acknowledge(self, unit: int) -> None:
        self.bus.write_words(unit, REGISTERS.addresses["irq_status"], _ACKNOWLEDGE)

    def _halt(self, units: Sequence[int]) -> None:
        for unit in units:
            self._units[unit].write("halt", 1)
        deadline_ps = self._after(_HALT_CYCLES)
        for unit in units:
            registers = self._units[unit]
            while registers.fields("status")["running"]:
                if self.bus.now_ps > deadline_ps:
                    raise HangError(f"DPU {unit} does not halt. Its state: {registers.state()}")
                self.bus.advance(_POLL_CYCLES * period_ps(self.config.clock_mhz))
            self._acknowledge(unit)

    def _after(self, cycles: int) -> int:
        return self.bus.now_ps + cycles * period_ps(self.config.clock_mhz)

    def _take_output(self) -> dict[int, str]:
        """What printf has logged (see runtime/print.c). Reading it is not charged."""
        variables = self._started_program.variables
        symbols = [variables.get(f"__log{end}") for end in ("", "_tail", "_length")]
        log, tail, length = symbols
        if log is None or tail is None or length is None or not tail.size_bytes:
            return {}
        texts = {unit: self._take_log(unit, log, tail, length) for unit in self._started}
        return {unit: text for unit, text in texts.items() if text}

    def _take_log(self, unit: int, log: Symbol, tail: Symbol, length: Symbol) -> str:
        logged = int.from_bytes(self._get(unit, length.address, 4).tobytes(), "little")
        self._put(unit, length.address, np.zeros(1, np.uint32))
        kept = min(logged, log.size_bytes)
        in_tail = kept % tail.size_bytes
        parts = self._get(unit, log.address, kept - in_tail), self._get(unit, tail.address, in_tail)
        text = format_log(np.concatenate(parts).tobytes())
        return text + (
            f"\n[printf's log holds {kept:,} of {logged:,} B]\n" if kept < logged else ""
        )

    def _in_bank(self, address: int) -> int:
        return self._bank_base + address - MRAM_BASE

    def _put(self, unit: int, address: int, array: NDArray[Any]) -> None:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        if not data.size:
            return
        if address >= MRAM_BASE:
            self.bus.write_memory(unit, Space.MRAM, self._in_bank(address), data)
            return
        before, after = address % 4, -(address + data.size) % 4
        if before or after:  # the window takes whole words
            head = self._get(unit, address - before, before)
            data = np.concatenate([head, data, self._get(unit, address + data.size, after)])
        self._units[unit].write_window("wram", address - before - WRAM_BASE, data)

    def _get(self, unit: int, address: int, size_bytes: int) -> NDArray[np.uint8]:
        if not size_bytes:
            return np.empty(0, np.uint8)
        if address >= MRAM_BASE:
            return self.bus.read_memory(unit, Space.MRAM, self._in_bank(address), size_bytes)
        before, after = address % 4, -(address + size_bytes) % 4
        start = address - before - WRAM_BASE
        words = self._units[unit].read_window("wram", start, before + size_bytes + after)
        return words[before : before + size_bytes]


def _in_window(address: int, size_bytes: int) -> int | None:
    """Where the host finds these bytes, if they are whole words of WRAM."""
    if address >= MRAM_BASE or (address | size_bytes) % 4 or not size_bytes:
        return None
    return REGISTERS.windows["wram"].address + address - WRAM_BASE


def _require_build(registers: Registers, config: DpuConfig) -> None:
    built = registers.fields("build") | registers.fields("features")
    described = interface.build_of(config) | interface.build_of(config, "features")
    for name, value in built.items():
        if value != described[name]:
            raise DeviceError(
                f"the DPU was built with {name} = {value}, but the machine description gives "
                f"{described[name]}: use the --machine and --set that it was built with"
            )
