"""What `nearmem kernel` is asked to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True, kw_only=True)
class KernelJob:
    sources: Sequence[Path]
    dpus: int = 1
    only: Sequence[int] | None = None
    """The DPUs that take part. By default, all do."""
    tasklets: int | None = None
    stack_bytes: int | None = None
    stack_check: bool = True
    defines: Mapping[str, str] = field(default_factory=dict)
    include: Sequence[Path] = ()
    flags: Sequence[str] = ()
    max_cycles: int | None = None
    scatter: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Each array is split evenly over the DPUs, along its first axis."""
    broadcast: Mapping[str, ArrayLike] = field(default_factory=dict)
    gather: Mapping[str, tuple[str | None, int | Sequence[int] | None]] = field(
        default_factory=dict
    )
    """A type, and one count or a count for each DPU. By default, all that the program declares."""
    image: Path | None = None
    """A folder for what a bare C driver loads."""

    @property
    def compiler_options(self) -> dict[str, Any]:
        names = "tasklets", "stack_bytes", "stack_check", "defines", "include", "flags"
        return {name: getattr(self, name) for name in names}

    @property
    def wants_only_image(self) -> bool:
        return self.image is not None and not (self.scatter or self.broadcast or self.gather)
