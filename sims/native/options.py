"""Choices about how RTL is simulated. None of them changes a result."""

from dataclasses import dataclass
from pathlib import Path

BACKENDS = ("simd", "verilator", "cxxrtl")


@dataclass(frozen=True)
class Waves:
    """A VCD file of one instance, over a window of its cycles."""

    path: Path
    unit: int = 0
    first_cycle: int = 0
    cycles: int = 10_000


@dataclass(frozen=True)
class Tape:
    """A record of instance 0's pins, up to `cycles` cycles after it first moves data."""

    path: Path
    cycles: int


@dataclass(frozen=True, kw_only=True)
class NativeOptions:
    backend: str | None = None
    """One of `BACKENDS`. Unset, it is `NEARMEM_BACKEND`, else the fastest for the run."""
    threads: int | None = None
    skip_idle: bool = True
    sanitize: bool = False
    """Builds with AddressSanitizer, whose runtime the process must have preloaded."""
    waves: Waves | None = None
    tape: Tape | None = None
