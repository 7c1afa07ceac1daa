"""Building and timing the C++ kernels of `nearmem machine --measure`."""

import ctypes
import os
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nearmem.host_driver.cache import cached
from nearmem.models.errors import MismatchError
from nearmem.sims.native.backends.simd.extensions import find_extension
from nearmem.sims.native.compiler import find_compiler

Array = NDArray[Any]
_TOGETHER = Path(__file__).with_name("together.cpp")
_MOST_ARGUMENTS = 6


class Kernels:
    """The functions of one source file, built for the widest vectors that this CPU has."""

    def __init__(self, source: Path, defines: Mapping[str, int]) -> None:
        compiler, extension = find_compiler(), find_extension()
        self.lanes = max(extension.lanes)
        flags = [*extension.flags, "-ffp-contract=fast", *["-mfma"] * ("-mavx2" in extension.flags)]
        flags += [f"-D{name}={value}" for name, value in {**defines, "LANES": self.lanes}.items()]
        # The kernels do without the C++ library, which Zig would take a minute to build.
        words = ["-shared", "-fno-exceptions", "-nostdlib", *flags]
        folder = cached(
            "bench-host",
            [compiler.identity, source, _TOGETHER, *words],
            lambda folder: compiler.run(folder, *words, source, _TOGETHER, "-lc", "-o", "host.so"),
        )
        self._library = ctypes.CDLL(str(folder / "host.so"))
        self.running_shares: list[float] = []
        """For each call on several threads, its CPU time over its wall time."""

    def best_ns(self, name: str, repeats: int, *arguments: Array | float) -> int:
        """The thread's CPU time in the best of the repeats."""
        function, words, times_ns = self._library[name], [*map(_word, arguments)], []
        for _ in range(repeats):
            start_ns = time.thread_time_ns()
            function(*words)
            times_ns.append(time.thread_time_ns() - start_ns)
        return min(times_ns)

    def together_ns(self, name: str, arguments: Sequence[Sequence[Array | int]]) -> int:
        """The CPU time of the slowest of some threads that begin a call at once, each with its own
        arguments. On an idle computer that is the wall time, and other programs change it less."""
        threads, function = len(arguments), self._library[name]
        times_ns = np.zeros((threads, 4), np.int64)

        cpus = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []

        def call(thread: int) -> None:
            if len(cpus) == threads:  # or two would often begin on the same CPU
                os.sched_setaffinity(0, [cpus[thread]])
            own = [
                each if isinstance(each, int) else each.ctypes.data for each in arguments[thread]
            ]
            words = np.array(own + [0] * (_MOST_ARGUMENTS - len(own)), np.int64)
            self._library.together(function, _word(words), _word(times_ns), thread, threads)

        with ThreadPoolExecutor(threads) as pool:
            try:
                list(pool.map(call, range(threads)))
            finally:
                times_ns[:, 0] = 1  # after Ctrl-C, no thread waits for one that will never arrive
        _, starts_ns, ends_ns, cpu_ns = times_ns.T
        self.running_shares.append(cpu_ns.max() / (ends_ns.max() - starts_ns.min()))
        return int(cpu_ns.max())


def aligned(count: int, dtype: DTypeLike) -> Array:
    """Zeros that begin on a cache line."""
    room = np.zeros(count + 64, dtype)
    return room[-room.ctypes.data % 64 // room.itemsize :][:count]


def require(kernel: str, found: Array, expected: Any, tolerance: float = 0) -> None:
    if found.shape != np.shape(expected) or not np.allclose(found, expected, 0, tolerance):
        raise MismatchError(f"the host's kernel `{kernel}` gave another result than NumPy")


def _word(value: Array | float) -> object:
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    return ctypes.c_float(value) if isinstance(value, float) else value
