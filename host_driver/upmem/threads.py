"""Finds out when all of a command's threads wait, which is when simulated time may pass.

The host's own work takes no simulated time. So calls are made at the same instant unless one had
to wait for another, be it through a join, a lock, a pipe or the end of a process.
"""

import os
import platform
import re
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

PATIENCE_S = 4.0
_LEAST_PATIENCE_S = 0.01
_STATE = re.compile(rb"^State:\s+(\S)", re.MULTILINE)
_SWITCHES = re.compile(rb"ctxt_switches:\s+(\d+)")
# Linux's letters for a thread that runs, or that waits for a disk.
_AT_WORK = b"RD"
# From this release on, get_wchan in Linux's scheduler gives 0 for a thread that is still on a run
# queue. Some earlier kernels give 0 for every thread.
_ZERO_IS_QUEUED = [*map(int, re.findall(r"\d+", platform.release()))] >= [5, 16]


class _Waiting(NamedTuple):
    switches: list[bytes]
    """How often the thread has left a CPU. While these stay the same, it has done nothing."""
    children: list[int]


class Threads:
    """A thread that spins or sleeps may be waiting for the DPUs too. So one that keeps the others
    waiting for too long is passed over until its next call, and each time that happens sooner."""

    def __init__(self) -> None:
        self.passed_over: set[int] = set()
        self._patience_s = PATIENCE_S
        self._since_s: float | None = None
        self._seen: dict[int, _Waiting | None] = {}  # in the last look; None is a thread at work

    def all_wait(self, processes: Iterable[int], in_calls: Collection[int]) -> bool:
        """Looks at some processes and their descendants. The threads `in_calls` wait for us."""
        roots, known = list(dict.fromkeys(processes)), {*in_calls, *self.passed_over}
        # During one look, a thread may wake one that has been looked at, and then wait itself.
        # So two looks in a row must agree.
        for _ in range(2):
            before, self._seen = self._seen, self._look(roots, known)
            if all(self._seen.values()) and self._seen == before:
                self._since_s = None
                return True
        self._since_s = self._since_s or time.monotonic()
        if time.monotonic() - self._since_s < self._patience_s:
            return False
        self.passed_over |= {thread for thread, waiting in self._seen.items() if not waiting}
        self._patience_s, self._since_s = max(self._patience_s / 2, _LEAST_PATIENCE_S), None
        return True

    def _look(self, roots: list[int], known: set[int]) -> dict[int, _Waiting | None]:
        seen, processes = dict[int, _Waiting | None](), list(roots)
        for process in processes:
            for thread in _threads_of(process):
                folder = f"/proc/{process}/task/{thread}"
                if thread not in known:
                    seen[thread] = _waiting(folder, self._seen.get(thread))
                children = waiting.children if (waiting := seen.get(thread)) else _children(folder)
                processes += [child for child in children if child not in processes]
        return seen


def _waiting(folder: str, before: _Waiting | None) -> _Waiting | None:
    state = _STATE.search(status := _read(f"{folder}/status"))
    if not state or state[1] in _AT_WORK:
        return None
    switches = _SWITCHES.findall(status)
    if before and before.switches == switches:
        return before
    cause = _read(f"{folder}/wchan")
    # On a busy CPU, a thread stays queued for a while after it has blocked. It may only be asleep.
    is_queued = _ZERO_IS_QUEUED and (state[1], cause) == (b"S", b"0")
    return None if is_queued or b"nanosleep" in cause else _Waiting(switches, _children(folder))


def _children(folder: str) -> list[int]:
    return list(map(int, _read(f"{folder}/children").split()))


# These two run for every call of a program, where pathlib would take longer than the kernel does.
# A process or a thread that has ended has nothing in it.
def _threads_of(process: int) -> list[int]:
    with suppress(OSError):
        return list(map(int, os.listdir(f"/proc/{process}/task")))  # noqa: PTH208
    return []


def _read(path: str) -> bytes:
    with suppress(OSError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.readall()
    return b""
