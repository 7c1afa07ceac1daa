"""The Bus over compiled RTL."""

import ctypes
import weakref
from collections.abc import Mapping, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearmem.hdl.lib.design import Design
from nearmem.host_driver.blocks.bus import Bus, as_rows, refused
from nearmem.host_driver.blocks.registers import Registers
from nearmem.host_driver.files import unused
from nearmem.host_driver.tools import cores
from nearmem.models.errors import DeviceError, HangError, InputError
from nearmem.sims.native.build import simulator_library
from nearmem.sims.native.options import NativeOptions, Waves

_NEVER = 2**64 - 1
_POINTER, _U32, _U64, _SIZE = ctypes.c_void_p, ctypes.c_uint32, ctypes.c_uint64, ctypes.c_size_t
_INT = ctypes.c_int
# The functions of api.cpp: result, then arguments.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "nm_message": (ctypes.c_char_p,),
    "nm_create": (_INT, _POINTER, _U32, _SIZE, _POINTER, _POINTER),
    "nm_destroy": (None, _POINTER),
    "nm_now": (_U64, _POINTER),
    "nm_stuck_unit": (_U32, _POINTER),
    "nm_run": (_INT, _POINTER, _U64, _INT),
    "nm_interrupts": (_INT, _POINTER, _POINTER),
    "nm_words": (_INT, _POINTER, _POINTER, _SIZE, _INT, _U32, _POINTER, _SIZE, _POINTER),
    "nm_rows": (_INT, _POINTER, _U32, _INT, _U32, _POINTER, _SIZE, _POINTER, _SIZE),
    "nm_evaluated": (_U64, _POINTER),
    "nm_counters": (_INT, _POINTER, _U32),
    "nm_waves": (_INT, _POINTER, _U32, ctypes.c_char_p, _U64, _U64),
    "nm_tape": (_INT, _POINTER, ctypes.c_char_p, _U64),
    "nm_play": (_INT, ctypes.c_char_p, _SIZE, _SIZE, _POINTER, _POINTER),
}


class _Stop(IntEnum):
    """Why the clock loop returned; see harness.h."""

    REACHED = 0
    INTERRUPT = 1
    PAUSED = 2
    STUCK = 3
    ASLEEP = 4


class NativeBus(Bus):
    """`units` instances of `design`, amid the models of the header `world` (see harness.h).

    `params` reach the World's constructor. With a `quantum_ps` of 0 the units share nothing and
    run freely. A unit that is busy for `watchdog_cycles` with no transfer on any port is stuck.
    """

    def __init__(
        self,
        design: Design,
        world: Path,
        params: Mapping[str, float],
        *,
        units: int,
        period_ps: int,
        quantum_ps: int = 0,
        watchdog_cycles: int = 1_000_000,
        options: NativeOptions | None = None,
    ) -> None:
        options = options or NativeOptions()
        self.units, self._design, self._watchdog_cycles = units, design, watchdog_cycles
        self._library = load_library(simulator_library(design, world, options, units))
        values = {
            **params,
            "period_ps": period_ps,
            "quantum_ps": quantum_ps,
            "watchdog_cycles": watchdog_cycles,
            "skip_idle": options.skip_idle,
            "threads": options.threads or cores(),
        }
        names = (ctypes.c_char_p * len(values))(*(name.encode() for name in values))
        numbers = (ctypes.c_double * len(values))(*values.values())
        self._sim = ctypes.c_void_p()
        create = self._library.nm_create
        self._check(create(ctypes.byref(self._sim), units, len(values), names, numbers))
        self._destroy = weakref.finalize(self, self._library.nm_destroy, self._sim)
        self._interrupting = (_U32 * units)()
        if waves := options.waves:
            self._record(waves)
        elif tape := options.tape:
            self._check(self._library.nm_tape(self._sim, bytes(tape.path), tape.cycles))

    def close(self) -> None:
        """Frees the simulator, and ends its waveform, without waiting for garbage collection."""
        self._destroy()

    @property
    def now_ps(self) -> int:
        return int(self._library.nm_now(self._live))

    @property
    def rtl_cycles(self) -> int:
        """Cycles really evaluated, over all units."""
        return int(self._library.nm_evaluated(self._live))

    def model_counters(self, unit: int) -> dict[str, int]:
        """What the models around a unit have counted."""
        self._check(self._library.nm_counters(self._live, unit))
        return {name: int(count) for name, count in map(str.split, self._message().splitlines())}

    def read_words(self, unit: int, address: int, count: int) -> NDArray[np.uint32]:
        return self.read_each([unit], address, count).reshape(-1)

    def write_words(self, unit: int, address: int, words: ArrayLike) -> None:
        self._words([unit], True, address, np.ascontiguousarray(words, np.uint32).reshape(1, -1))

    def read_each(self, units: Sequence[int], address: int, count: int) -> NDArray[np.uint32]:
        return self._words(units, False, address, np.empty((len(units), count), np.uint32))

    def write_each(self, units: Sequence[int], address: int, rows: ArrayLike) -> None:
        words = np.asarray(rows, np.uint32)
        each = np.broadcast_to(words, (len(units), words.shape[-1]))
        self._words(units, True, address, np.ascontiguousarray(each))

    def read_rows(
        self, unit: int, space: int, addresses: ArrayLike, row_bytes: int
    ) -> NDArray[np.uint8]:
        flat = np.ascontiguousarray(addresses, np.uint64).reshape(-1)
        return self._rows(unit, False, space, flat, np.empty((len(flat), row_bytes), np.uint8))

    def write_rows(self, unit: int, space: int, addresses: ArrayLike, rows: NDArray[Any]) -> None:
        self._rows(unit, True, space, *as_rows(addresses, rows))

    def wait(self, deadline_ps: int | None = None) -> list[int]:
        self._run(_NEVER if deadline_ps is None else deadline_ps, stop_at_irq=True)
        return self._interrupting[: self._library.nm_interrupts(self._live, self._interrupting)]

    def advance(self, duration_ps: int) -> None:
        self._run(self.now_ps + duration_ps, stop_at_irq=False)

    def settle(self) -> None:
        """Lets units run on to rest or to an interrupt, as a `wait` without a deadline does."""
        while self._check(self._library.nm_run(self._live, _NEVER, True)) == _Stop.PAUSED:
            pass

    @property
    def _live(self) -> ctypes.c_void_p:
        if not self._destroy.alive:
            raise DeviceError(f"the {self._design.name} simulator is closed")
        return self._sim

    def _record(self, waves: Waves) -> None:
        if waves.unit >= self.units:
            raise InputError(f"--waves: no instance {waves.unit}; expected 0 to {self.units - 1}")
        waves.path.parent.mkdir(parents=True, exist_ok=True)
        window, path = (waves.first_cycle, waves.cycles), unused(waves.path)
        self._check(self._library.nm_waves(self._sim, waves.unit, bytes(path), *window))

    def _run(self, deadline_ps: int, *, stop_at_irq: bool) -> None:
        stop: int = _Stop.PAUSED
        while stop == _Stop.PAUSED:
            stop = self._check(self._library.nm_run(self._live, max(deadline_ps, 0), stop_at_irq))
        if stop == _Stop.STUCK:
            unit = self._library.nm_stuck_unit(self._sim)
            raise self._hang(unit, f"has moved no data for {self._watchdog_cycles:,} cycles")
        if stop == _Stop.ASLEEP:
            raise self._hang(0, "and all others are idle, yet the driver waits for an interrupt")

    def _hang(self, unit: int, how: str) -> HangError:
        state = Registers(self, unit, self._design.registers).state()
        return HangError(f"{self._design.name} {unit} {how}. Its state: {state}")

    def _words(
        self, units: Sequence[int], is_write: bool, address: int, rows: NDArray[np.uint32]
    ) -> NDArray[np.uint32]:
        array = _U32 * len(units)
        responses, request = array(), (is_write, address, rows.ctypes.data, rows.shape[1])
        status = self._library.nm_words(self._live, array(*units), len(units), *request, responses)
        if self._check(status):
            unit, response = next(pair for pair in zip(units, responses, strict=True) if pair[1])
            raise refused(unit, is_write, address, response)
        return rows

    def _rows(
        self, unit: int, is_write: bool, space: int, at: NDArray[np.uint64], rows: NDArray[np.uint8]
    ) -> NDArray[np.uint8]:
        where = at.ctypes.data, len(at), rows.ctypes.data, rows.shape[1]
        self._check(self._library.nm_rows(self._live, unit, is_write, space, *where))
        return rows

    def _message(self) -> str:
        return str(self._library.nm_message().decode(errors="replace"))

    def _check(self, status: int) -> int:
        if status < 0:
            raise DeviceError(f"{self._design.name}: {self._message()}")
        return status


def load_library(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    for name, (result, *arguments) in _FUNCTIONS.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library
