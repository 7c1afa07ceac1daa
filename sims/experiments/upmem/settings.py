"""What `nearmem upmem` is asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class UpmemJob:
    command: Sequence[str]
    dpus: int | None = None
    """How many DPUs a program gets that asks for all of them. By default, one rank."""
    max_cycles: int | None = None
    output_to_stderr: bool = False
