"""What `nearmem upmem` is asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass

from nearmem.models.settings import Checked, setting, whole


@dataclass(frozen=True, kw_only=True)
class UpmemJob(Checked):
    command: Sequence[str]
    dpus: int | None = setting(None, whole(), "what DPU_ALLOCATE_ALL gives", "one rank")
    max_cycles: int | None = setting(None, whole(), "halt a longer launch, and say where it is")
    output_to_stderr: bool = False
