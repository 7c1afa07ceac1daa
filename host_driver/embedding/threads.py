"""The time that the host's worker threads take."""

from collections import deque

from nearmem.models.machine.host import HostConfig
from nearmem.models.units import PS_PER_NS


class Threads:
    """The worker threads, as one pool. Applying writes comes first; upkeep fills the gaps."""

    def __init__(self, config: HostConfig) -> None:
        self._op_ps = config.queue_op_ns * PS_PER_NS / config.threads
        self._byte_ps = config.apply_128b_ns * PS_PER_NS / 128 / config.threads
        self.busy_ps = 0
        """The time for which all threads together have been given work."""
        self._free_ps = self._upkeep_ps = 0
        self._ends_ps: deque[int] = deque()

    @property
    def idle_ps(self) -> int:
        """When all will be done, if no more comes."""
        return self._free_ps + self._upkeep_ps

    def apply(self, now_ps: int, size_bytes: int) -> tuple[int, int]:
        """When the job will start and end."""
        self._catch_up(now_ps)
        start_ps = self._free_ps
        self._free_ps += round(size_bytes * self._byte_ps)
        self.busy_ps += self._free_ps - start_ps
        self._ends_ps.append(self._free_ps)
        return start_ps, self._free_ps

    def upkeep(self, now_ps: int, operations: int) -> None:
        self._catch_up(now_ps)
        self._upkeep_ps += (duration_ps := round(operations * self._op_ps))
        self.busy_ps += duration_ps

    def has_upkeep(self, now_ps: int) -> bool:
        return self._upkeep_ps > 0 and now_ps < self.idle_ps

    def next_event_ps(self, now_ps: int) -> int | None:
        self._catch_up(now_ps)
        if self._ends_ps:
            return self._ends_ps[0]
        return self.idle_ps if self._upkeep_ps else None

    def _catch_up(self, now_ps: int) -> None:
        while self._ends_ps and self._ends_ps[0] <= now_ps:
            self._ends_ps.popleft()
        if now_ps > self._free_ps:
            self._upkeep_ps, self._free_ps = max(self.idle_ps - now_ps, 0), now_ps
