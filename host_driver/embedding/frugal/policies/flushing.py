"""The four policies that keep a table in host memory."""

import numpy as np

from nearmem.host_driver.embedding.frugal.policies.host_table import FlushPolicy
from nearmem.host_driver.embedding.frugal.queue import NEVER
from nearmem.host_driver.embedding.frugal.step import Step
from nearmem.host_driver.embedding.host import COMPUTE
from nearmem.models.learners.base import Ints


class WriteThrough(FlushPolicy):
    """Flushes everything before the next step."""

    name = "write-through"

    def rank(self, due: Ints, made: Ints) -> Ints:
        return made

    def must_wait(self, step: int) -> bool:
        return not self.backlog.is_empty()

    def upkeep_operations(self, step: Step) -> int:
        """It needs neither read sets nor a queue."""
        return step.table_uses


class Fifo(FlushPolicy):
    """Flushes in the background, in order of arrival, behind Frugal's gate."""

    def rank(self, due: Ints, made: Ints) -> Ints:
        return made


class Frugal(FlushPolicy):
    """Flushes first what is read soonest.

    While a step waits, only what it waits for goes: anything more would keep the host's threads
    from opening the gate. The rest follows during the step.
    """

    def flush_up_to(self, step: int, stalled: bool) -> int:
        return step if stalled else NEVER


class Prefetch(Frugal):
    """Frugal, and the next step's rows come during this one, unless a write is pending or due."""

    prefetches = True

    def while_computing(self, step: Step, end_ps: int) -> None:
        if (reads := self.ahead.window.get(step.number + 1)) is None:
            return
        coming = reads.step
        unwritten = ~np.isin(coming.keys, step.keys, assume_unique=True, kind="sort")
        self.fetch(coming, unwritten & ~self.backlog.is_pending(coming.rows))
        # Rows that earlier steps wrote are flushed first, and can follow once they are applied.
        self.host.wait(COMPUTE, lambda: not self.must_wait(coming.number), end_ps)
        if self.host.now_ps < end_ps:
            self.fetch(coming, unwritten & ~self.backlog.is_pending(coming.rows))
