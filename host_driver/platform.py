"""What a scheduler needs of the computer that it runs on: a clock, and a CPU that takes time.

A scheduler computes its values in NumPy, and tells the CPU what good code would have had to do.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Protocol

from nearmem.host_driver.blocks.base import Block, Completion, Values
from nearmem.host_driver.timeline import Timeline
from nearmem.models.errors import HangError
from nearmem.models.machine import Machine
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.tables import Ints

Action = Callable[[], object]


class IdleError(HangError):
    """The host would wait for ever."""


@dataclass(kw_only=True, slots=True)
class Work:
    """One job for the host's threads together."""

    threads: int | None = None
    """How many share it, if not all. Only `run` heeds this."""
    packed_keys: int = 0
    counted_keys: int = 0
    sorted_keys: int = 0
    queue_operations: int = 0
    pooled_bags: int = 0
    pooled_bytes: int = 0
    """The bags that it pools, and their sums."""
    stored_bytes: int = 0
    """Commands that it writes out."""
    joined_bytes: int = 0
    """Partial sums that it adds up."""
    added_bytes: int = 0
    """Gradients that it adds up."""
    applied_bytes: int = 0
    """Rows that it updates."""
    trained_samples: int = 0
    dense_values: int = 0
    sparse_values: int = 0
    """These three take part in steps of SGD on a linear model."""
    barrier_waits: int = 0
    """One for each thread and barrier."""
    cached_bytes: int = 0
    """What it reads from the last-level cache."""
    read_bytes: int = 0
    written_bytes: int = 0
    """These two go to the memory that the devices use, in rows of `row_bytes`."""
    row_bytes: int = BURST_BYTES
    is_prefetched: bool = False
    """Whether its reads go on while it computes, so that only the longer of the two takes time."""

    @staticmethod
    def applying(gradients: int, rows: int, gradient_bytes: int, row_bytes: int) -> "Work":
        """Reads each gradient where a device has put it, and reads and writes each row once."""
        added_bytes, applied_bytes = gradients * gradient_bytes, rows * row_bytes
        return Work(
            added_bytes=added_bytes,
            applied_bytes=applied_bytes,
            read_bytes=added_bytes + applied_bytes,
            written_bytes=applied_bytes,
            row_bytes=row_bytes,
        )


class Access(IntEnum):
    """What the CPU does with rows of a placed table."""

    READ = 0
    UPDATE = 1
    """The rows are distinct, and stay in its cache."""
    REWRITE = 2
    """The rows are distinct, and go straight back to DRAM, where a pooling unit will read them."""


class Clock(Protocol):
    now_ps: int
    timeline: Timeline

    def at(self, time_ps: int, action: Action) -> None:
        """Calls `action` at that time, or at once if it has come."""

    def step(self, deadline_ps: int | None = None) -> None:
        """Lets time pass until some work has finished and its callback has run, or until the
        deadline. Raises IdleError if there is no deadline and nothing is under way."""


class Cpu(Protocol):
    """Each method queues a job, and calls `then` when it has ended. The jobs of `run` come first,
    in order, then those of `reach`, and those in the `background` fill the gaps."""

    def run(self, name: str, work: Work, then: Action, *, background: bool = False) -> None: ...

    def reach(self, access: Access, table: int, rows: Ints, work: Work, then: Action) -> None:
        """Reads or updates rows of a placed table, and does `work` besides."""

    def write_back(self, then: Action) -> None:
        """Writes the updated rows that are still in the cache to DRAM."""


class Platform(Protocol):
    @property
    def machine(self) -> Machine: ...

    @property
    def clock(self) -> Clock: ...

    @property
    def cpu(self) -> Cpu: ...

    def attach(self, block: Block[Values], take: Callable[[Completion[Values]], object]) -> None:
        """Puts a block on the clock, which gives each of its completions to `take`."""

    def counts(self) -> dict[str, int]:
        """What the machine has done so far, for a checkpoint."""

    def restore(self, account: Mapping[str, Any]) -> None:
        """Replaces the counts with those that a checkpoint's `account` has as "counts"."""


def perform(platform: Platform, name: str, *works: Work) -> int:
    """Waits until the CPU has done these jobs, and gives the time that has passed."""
    clock, left = platform.clock, list(works)
    start_ps = clock.now_ps
    for work in works:
        platform.cpu.run(name, work, left.pop)
    while left:
        clock.step()
    return clock.now_ps - start_ps
