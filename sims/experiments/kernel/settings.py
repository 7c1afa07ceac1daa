"""What `nearmem kernel` is asked to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike, NDArray

from nearmem.models.settings import SWITCH, Checked, Kind, setting, whole


@dataclass(frozen=True, kw_only=True)
class KernelJob(Checked):
    sources: Sequence[Path]
    dpus: int = setting(1, whole(), "DPUs that run it")
    tasklets: int | None = setting(None, whole("T"), "threads on each DPU", "16")
    stack_bytes: int | None = setting(None, whole("B"), "the stack of each tasklet", "WRAM / 64")
    stack_check: bool = setting(True, SWITCH, "reserve x2 as a checked stack pointer")
    max_cycles: int = setting(10**9, whole(), "halt a longer run, and say where it is", "1e9")
    image: Path | None = setting(
        None,
        Kind("DIR", read=Path),
        "write what a bare C driver loads, and run only if data is given or gathered",
    )
    only: Sequence[int] | None = None
    """The DPUs that take part. By default, all do."""
    defines: Mapping[str, str] = field(default_factory=dict)
    include: Sequence[Path] = ()
    flags: Sequence[str] = ()
    scatter: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Each array is split evenly over the DPUs, along its first axis."""
    broadcast: Mapping[str, ArrayLike] = field(default_factory=dict)
    gather: Mapping[str, tuple[str | None, int | Sequence[int] | None]] = field(
        default_factory=dict
    )
    """A type, and one count or a count for each DPU. By default, all that the program declares."""

    @property
    def compiler_options(self) -> dict[str, Any]:
        names = "tasklets", "stack_bytes", "stack_check", "defines", "include", "flags"
        return {name: getattr(self, name) for name in names}

    @property
    def wants_only_image(self) -> bool:
        return self.image is not None and not (self.scatter or self.broadcast or self.gather)
