"""Building and timing the C++ kernels of `nearmem bench host`."""

import ctypes
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nearmem.host_driver.cache import cached
from nearmem.models.errors import MismatchError
from nearmem.sims.native.backends.simd.extensions import find_extension
from nearmem.sims.native.compiler import find_compiler

Array = NDArray[Any]


class Kernels:
    """The functions of one source file, built for the widest vectors that this CPU has."""

    def __init__(self, source: Path, defines: Mapping[str, int]) -> None:
        compiler, flags = find_compiler(), [*find_extension().flags, "-ffp-contract=fast"]
        flags += ["-mfma"] * ("-mavx2" in flags)
        flags += [f"-D{name}={value}" for name, value in defines.items()]
        folder = cached(
            "bench-host",
            [compiler.identity, source, *flags],
            lambda folder: compiler.run(folder, "-shared", *flags, source, "-o", "host.so"),
        )
        self._library = ctypes.CDLL(str(folder / "host.so"))

    def best_ns(self, name: str, repeats: int, *arguments: Array | float) -> int:
        """The thread's CPU time in the best of the repeats."""
        words, times_ns = [*map(_word, arguments)], []
        for _ in range(repeats):
            start_ns = time.thread_time_ns()
            self._library[name](*words)
            times_ns.append(time.thread_time_ns() - start_ns)
        return min(times_ns)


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
