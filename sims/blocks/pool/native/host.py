"""The time that the host itself takes to reach rows, through the same DRAM model as the units."""

import ctypes
import weakref
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearmem.host_driver import progress
from nearmem.host_driver.cache import cached
from nearmem.models.machine import Machine
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.units import picoseconds
from nearmem.sims.native.backends import CXX
from nearmem.sims.native.compiler import find_compiler

_POINTER, _U64, _SIZE = ctypes.c_void_p, ctypes.c_uint64, ctypes.c_size_t
# The functions of host.cpp: result, then arguments.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "host_create": (_POINTER, _SIZE, _POINTER, _POINTER),
    "host_destroy": (None, _POINTER),
    "host_access": (None, _POINTER, _SIZE, _POINTER, _POINTER, ctypes.c_int),
    "host_begin": (None, _POINTER, _U64),
    "host_flush": (None, _POINTER),
    "host_finish": (_U64, _POINTER),
    "host_counters": (None, _POINTER, _POINTER),
    "host_log": (_SIZE, _POINTER, _POINTER),
}
_COUNTERS = ("activates", "dram_reads", "dram_writes", "cache_hits", "cache_misses")
_LOG_ENTRY = np.dtype(
    [(name, "i8") for name in ("cycle", "command", "rank", "group", "bank", "row")]
)
_UNLIMITED = 2**32
_BYTES_AT_ONCE = 2**23  # a fraction of a second's work, so that Ctrl-C is answered


class Command(IntEnum):
    ACTIVATE = 0
    READ = 1
    WRITE = 2
    PRECHARGE = 3
    PRECHARGE_ALL = 4
    REFRESH = 5


def dram_params(machine: Machine) -> dict[str, float]:
    """What `DramConfig` in dram_config.h asks for."""
    return {
        **machine.dram.model_dump(exclude={"ranks"}),
        "cycle_ps": machine.dram.cycle_ps,
        "burst_cycles": machine.dram.burst_cycles,
        "link_burst_ps": machine.cxl.burst_ps,
        "link_round_trip_ps": machine.cxl.round_trip_ps,
    }


class HostMemory:
    """All ranks as one address space, behind a write-back cache of `host.cache_mb`.

    The host is given every advantage: it keeps each channel's queues full, unless
    `bursts_in_flight` limits its reads, and its arithmetic takes no time. No data is moved.
    """

    def __init__(
        self,
        machine: Machine,
        ranks: int,
        *,
        bursts_in_flight: int | None = None,
        log_commands: bool = False,
    ) -> None:
        self._machine = machine
        values = {
            **dram_params(machine),
            "ranks": machine.dram.units(ranks),
            "cache_bytes": machine.host.cache_mb * 2**20,
            "most_in_flight": min(bursts_in_flight or _UNLIMITED, _UNLIMITED),
            "logs": log_commands,
        }
        names = (ctypes.c_char_p * len(values))(*(name.encode() for name in values))
        numbers = (ctypes.c_double * len(values))(*values.values())
        self._library = _library()
        self._host = self._library.host_create(len(values), names, numbers)
        weakref.finalize(self, self._library.host_destroy, self._host)

    def access(
        self, addresses: ArrayLike, row_bytes: ArrayLike, *, write: bool = False, ahead_ps: int = 0
    ) -> int:
        """Picoseconds to read these rows, in order, and with `write` to modify them too.

        A modified row stays in the cache until it is pushed out, or until `flush`. If the access
        was queued `ahead_ps` before the last one ended, idle channels have begun on it.
        """
        self._library.host_begin(self._host, int(ahead_ps / self._machine.dram.cycle_ps))
        starts = np.ascontiguousarray(addresses, np.uint64).reshape(-1)
        sizes = np.ascontiguousarray(np.broadcast_to(row_bytes, starts.shape), np.uint64)
        step = max(_BYTES_AT_ONCE // int(sizes.max(initial=BURST_BYTES)), 1)
        for first in range(0, len(starts), step):
            part = starts[first : first + step]
            self._library.host_access(
                self._host, len(part), part.ctypes, sizes[first:].ctypes, write
            )
        cache_s = int(sizes.sum()) * (1 + write) / (self._machine.host.cache_gb_per_s * 1e9)
        return max(self._finish(), picoseconds(cache_s))

    def flush(self) -> int:
        """Picoseconds to write the modified rows back."""
        self._library.host_flush(self._host)
        return self._finish()

    def counters(self) -> dict[str, int]:
        """Reads, writes, hits and misses count 64 B bursts."""
        values = (_U64 * len(_COUNTERS))()
        self._library.host_counters(self._host, values)
        return dict(zip(_COUNTERS, values, strict=True))

    def commands(self) -> NDArray[np.void]:
        """Gives each `Command` on the first channel with its cycle, if `log_commands` is on."""
        start = ctypes.c_void_p()
        count = self._library.host_log(self._host, ctypes.byref(start))
        return np.frombuffer(ctypes.string_at(start, count * _LOG_ENTRY.itemsize), _LOG_ENTRY)

    def _finish(self) -> int:
        cycles: int = self._library.host_finish(self._host)
        return round(cycles * self._machine.dram.cycle_ps)


def _library() -> ctypes.CDLL:
    compiler, source = find_compiler(), Path(__file__).with_name("host.cpp")

    def build(folder: Path) -> None:
        with progress.task("Compiling the DRAM model (once)"):
            compiler.run(folder, "-shared", f"-I{CXX}", source, "-o", "host.so")

    headers = [*sorted(source.parent.glob("dram*.h")), CXX / "support.h"]
    inputs: list[str | Path] = [compiler.identity, source, *headers]
    library = ctypes.CDLL(str(cached("pool-host", inputs, build) / "host.so"))
    for name, (result, *arguments) in _FUNCTIONS.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library
