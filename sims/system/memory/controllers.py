"""The CPU's cache and memory controllers, over the same model of DRAM as the units have."""

import ctypes
import weakref
from enum import IntEnum
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearmem.host_driver import progress
from nearmem.host_driver.cache import cached
from nearmem.models.machine import Machine
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.machine.sides import host_side
from nearmem.models.tables import GOLDEN
from nearmem.models.units import PS_PER_NS
from nearmem.sims.native.backends import CXX
from nearmem.sims.native.compiler import find_compiler
from nearmem.sims.setup import Stopwatch

_POINTER, _U64, _SIZE = ctypes.c_void_p, ctypes.c_uint64, ctypes.c_size_t
# The functions of controllers.cpp: result, then arguments.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "create": (_POINTER, _SIZE, _POINTER, _POINTER),
    "destroy": (None, _POINTER),
    "reach": (None, _POINTER, _SIZE, _POINTER, _POINTER, ctypes.c_int),
    "begin": (None, _POINTER, _U64),
    "flush": (None, _POINTER),
    "finish": (_U64, _POINTER, _POINTER),
    "create_cache": (_POINTER, _U64),
    "destroy_cache": (None, _POINTER),
    "look_up": (None, _POINTER, _SIZE, _POINTER, _POINTER),
    "commands": (_SIZE, _POINTER, _POINTER),
}
LOG_ENTRY = np.dtype(
    [(name, "i8") for name in ("cycle", "command", "rank", "group", "bank", "row")]
)
_UNLIMITED = 2**32
_BYTES_AT_ONCE = 2**23  # a fraction of a second's work, so that Ctrl-C is answered
_PROBE_BURSTS = 8192  # several refresh intervals
_SAMPLED_BURSTS = 4096  # of a batch: enough that filling the queues is a small part of it
_SAMPLED_ROWS = 2048  # of a batch: enough that chance moves their number by about 2%
_SAMPLED_CACHE_MB = 0.25
_BLOCK_ROWS = 8  # neighbours are sampled together, since they may share a cache line
_MOST_THINNING = 64


class Mode(IntEnum):
    READ = 0
    UPDATE = 1
    PRELOAD = 2
    PRELOAD_UPDATED = 3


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
        "read_efficiency": machine.host.memory_efficiency,
        "write_efficiency": machine.host.write_efficiency,
        "ranks_per_unit": machine.pool.ranks_per_unit,
        "link_burst_ps": machine.cxl.burst_ps,
        "link_round_trip_ps": machine.cxl.round_trip_ps,
    }


def in_unit(unit: int, address: int) -> int:
    """The CPU's address for one in the memory of a pooling unit."""
    return (unit + 1 << 48) * BURST_BYTES + address


def thinning(machine: Machine, rows: float, size_bytes: float) -> int:
    """The n for which one row in n is a fair sample of accesses that each fetch about so much."""
    cache_mb, channels = machine.host.cache_mb, machine.dram.channels
    limits = [
        size_bytes / BURST_BYTES / _SAMPLED_BURSTS / channels,
        rows / _SAMPLED_ROWS / channels,
    ]
    limits += [cache_mb / _SAMPLED_CACHE_MB] if cache_mb else []
    return max(int(min(_MOST_THINNING, *limits)), 1)


class Traffic(NamedTuple):
    """What an access did. The counts are of 64 B bursts."""

    time_ps: float
    hits: int
    misses: int
    reads: int
    writes: int
    activates: int


class Controllers:
    """All ranks as one address space, behind a cache of `host.cache_mb`. No data is moved.

    The CPU keeps each channel's queues full, unless `bursts_in_flight` limits its reads, and gets
    `host.memory_efficiency` and `host.write_efficiency` of what they then serve.

    With a `thinning` of n, one block of rows in n goes through a cache that is n times smaller,
    and counts n times (as in Waldspurger et al., FAST 2015).
    """

    def __init__(
        self,
        machine: Machine,
        *,
        cached: bool = True,
        thinning: int = 1,
        bursts_in_flight: int | None = None,
        log_commands: bool = False,
    ) -> None:
        values = {
            **dram_params(machine),
            "ranks": machine.ranks,
            "cache_bytes": cached * machine.host.cache_mb * 2**20 / thinning,
            "most_in_flight": min(bursts_in_flight or _UNLIMITED, _UNLIMITED),
            "logs": log_commands,
        }
        self._machine, self._thinning, self._has_cache = machine, thinning, values["cache_bytes"]
        names = (ctypes.c_char_p * len(values))(*(name.encode() for name in values))
        numbers = (ctypes.c_double * len(values))(*values.values())
        self._library, self._counts = _library(), np.zeros(4, np.int64)
        self._native = self._library.create(len(values), names, numbers)
        weakref.finalize(self, self._library.destroy, self._native)

    def access(
        self, addresses: ArrayLike, sizes: ArrayLike, mode: Mode = Mode.READ, ahead_ps: float = 0
    ) -> Traffic:
        """Reaches these rows in order. If the access was queued `ahead_ps` before the last one
        ended, channels that were idle have begun on it."""
        starts = np.ascontiguousarray(addresses, np.int64).reshape(-1)
        sizes = np.ascontiguousarray(np.broadcast_to(sizes, starts.shape), np.int64)
        bursts = int((((starts & BURST_BYTES - 1) + sizes + BURST_BYTES - 1) >> 6).sum())
        if self._thinning > 1:
            # Without a cache the hottest rows matter as much as any, so the sample is by position.
            blocks = starts // (_BLOCK_ROWS * np.maximum(sizes, BURST_BYTES))
            keys = (blocks if self._has_cache else np.arange(len(starts))).view(np.uint64)
            chosen = keys * GOLDEN <= np.uint64((2**64 - 1) // self._thinning)
            starts, sizes = starts[chosen], sizes[chosen]
        ahead = ahead_ps * self._machine.host.write_efficiency / self._machine.dram.cycle_ps
        self._library.begin(self._native, int(ahead / self._thinning))
        step = max(_BYTES_AT_ONCE // int(sizes.max(initial=BURST_BYTES)), 1)
        for first in range(0, len(starts), step):
            part = starts[first : first + step]
            self._library.reach(self._native, len(part), part.ctypes, sizes[first:].ctypes, mode)
        return self._finish(bursts, ahead_ps)

    def flush(self) -> Traffic:
        """Writes the dirty lines back."""
        self._library.flush(self._native)
        return self._finish(0, 0)

    def commands(self) -> NDArray[np.void]:
        """Gives each `Command` on the first channel with its cycle, if `log_commands` is on."""
        start = ctypes.c_void_p()
        count = self._library.commands(self._native, ctypes.byref(start))
        return np.frombuffer(ctypes.string_at(start, count * LOG_ENTRY.itemsize), LOG_ENTRY)

    def _finish(self, bursts: int, ahead_ps: float) -> Traffic:
        machine, host, before = self._machine, self._machine.host, self._counts.copy()
        cycles = self._thinning * self._library.finish(self._native, self._counts.ctypes)
        misses, reads, writes, activates = (self._thinning * (self._counts - before)).tolist()
        slowness = reads / host.memory_efficiency + writes / host.write_efficiency
        time_ps = cycles * machine.dram.cycle_ps * slowness / max(reads + writes, 1)
        # Reads cross a link one way and writes the other, and the CPU keeps the busier way full.
        if link_ps := machine.cxl.burst_ps * max(reads, writes):
            time_ps = max(time_ps, link_ps + max(machine.cxl.round_trip_ps - ahead_ps, 0))
        return Traffic(time_ps, max(bursts - misses, 0), misses, reads, writes, activates)


class Cache:
    """A cache like that of `Controllers`, with so many entries and no memory behind it."""

    def __init__(self, entries: int) -> None:
        self._library = _library()
        self._native = self._library.create_cache(entries)
        weakref.finalize(self, self._library.destroy_cache, self._native)

    def misses(self, keys: ArrayLike) -> NDArray[np.bool_]:
        """Looks the keys up in order, and says which of them missed."""
        keys = np.ascontiguousarray(keys, np.int64)
        missed = np.zeros(len(keys), np.bool_)
        self._library.look_up(self._native, len(keys), keys.ctypes, missed.ctypes)
        return missed


class Rates(NamedTuple):
    """The time for which traffic that passes by the cache holds a whole memory."""

    read_ps: float
    write_ps: float
    """These two are for 64 B of a long row."""
    activate_ps: float = 0
    """The least for a row, however short it is."""
    link_ps: float = 0
    """For 64 B on a CXL link, each way."""

    def time_ps(self, reads: float, writes: float, activates: float) -> float:
        bus_ps = reads * self.read_ps + writes * self.write_ps
        return max(bus_ps, activates * self.activate_ps, max(reads, writes) * self.link_ps)

    @property
    def line_ps(self) -> tuple[float, float]:
        """A read's and a write's, where they wait in one queue."""
        return max(self.read_ps, self.link_ps), max(self.write_ps, self.link_ps)


def main_rates(machine: Machine) -> Rates:
    """Those of the memory that the DMA engines use."""
    line_ps = BURST_BYTES * PS_PER_NS / machine.host.memory_gb_per_s
    return dram_rates(host_side(machine)) if machine.host.same_dram else Rates(line_ps, line_ps)


@lru_cache(maxsize=8)
def dram_rates(machine: Machine) -> Rates:
    """They are measured on one channel of the DRAM's model, with scattered rows."""
    dram, rng = machine.dram, np.random.default_rng(0)
    one = machine.changed("dram", channels=1, ranks=machine.ranks // dram.channels)
    controllers = Controllers(one.changed("cxl", enabled=False), cached=False)

    def burst_ps(row_bytes: int, mode: Mode) -> float:
        rows = rng.integers(2**33 // row_bytes, size=_PROBE_BURSTS * BURST_BYTES // row_bytes)
        time_ps = controllers.access(rows * row_bytes, row_bytes, mode).time_ps
        return time_ps / _PROBE_BURSTS / dram.channels

    read_ps, both_ps = burst_ps(256, Mode.READ), burst_ps(256, Mode.UPDATE)
    write_ps = max(both_ps - read_ps, read_ps)
    return Rates(read_ps, write_ps, burst_ps(BURST_BYTES, Mode.READ), machine.cxl.burst_ps)


@cache
def _library() -> ctypes.CDLL:
    compiler, source = find_compiler(), Path(__file__).with_name("controllers.cpp")

    def build(folder: Path) -> None:
        with progress.task("Compiling the DRAM model (once)"):
            compiler.run(folder, "-shared", f"-I{CXX}", source, "-o", "controllers.so")

    headers = [*sorted(source.parent.glob("*.h")), CXX / "support.h"]
    with Stopwatch.paused():
        folder = cached("controllers", [compiler.identity, source, *headers], build)
    library = ctypes.CDLL(str(folder / "controllers.so"))
    for name, (result, *arguments) in _FUNCTIONS.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library
