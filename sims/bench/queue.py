"""Frugal's two-level queue beside a binary heap. The times are this computer's, not simulated."""

import time
from collections.abc import Sequence
from heapq import heapify, heappop, heappush
from typing import NamedTuple

import numpy as np

from nearmem.host_driver import progress
from nearmem.host_driver.data.limits import require_memory
from nearmem.host_driver.embedding.frugal.queue import NEVER, StepQueue
from nearmem.models.errors import InputError, MismatchError
from nearmem.models.learners.base import Ints
from nearmem.sims.result import Result, Run

_LOOKAHEAD = 10
_FEWEST_ENTRIES, _MOST = 100, 10**8
_BYTES_PER_ENTRY = 120
_SERIAL_BITS = 30  # with as many for the priority, a key is a Python integer of two digits
_LAST_PRIORITY = 2**30 - 1


class HeapQueue:
    """`heapq` at its best: plain integers as keys, a bulk start, and lazy deletion.

    All that NumPy can do for a whole batch, it does. `puts` is the most items ever to be put.
    """

    def __init__(self, capacity: int, puts: int) -> None:
        self._heap: list[int] = []
        self._serial_of, self._item_of = np.full(capacity, -1), np.full(puts, -1)
        self._serials = 0

    def put(self, items: Ints, priorities: Ints) -> None:
        serials = np.arange(self._serials, self._serials + len(items))
        self._serials += len(items)
        self._serial_of[items], self._item_of[serials] = serials, items
        keys = (np.minimum(priorities, _LAST_PRIORITY) << _SERIAL_BITS | serials).tolist()
        if heap := self._heap:
            for key in keys:
                heappush(heap, key)
        else:
            heapify(keys)
            self._heap = keys

    def pop(self, count: int) -> Ints:
        heap, taken = self._heap, [np.arange(0)]
        while count and heap:
            keys = [heappop(heap) for _ in range(min(count, len(heap)))]
            serials = np.array(keys) & (1 << _SERIAL_BITS) - 1
            items = self._item_of[serials]
            taken.append(items[self._serial_of[items] == serials])
            count -= len(taken[-1])
        return np.concatenate(taken)


class _Round(NamedTuple):
    """The lowest entries are flushed and written anew, and the look-ahead moves as many others."""

    flushed: Ints
    due: Ints
    moved: Ints
    moved_to: Ints


def bench_queue(sizes: Sequence[int], operations: int, batch: int, seed: int = 0) -> Result:
    """Plays the same `operations` on both queues, at each size. They must pop the same entries."""
    if not all(_FEWEST_ENTRIES <= size <= _MOST for size in sizes):
        raise InputError(f"--entries: expected {_FEWEST_ENTRIES} to {_MOST:,}")
    if operations > _MOST:
        raise InputError(f"--operations {operations:,}: expected at most {_MOST:,}")
    require_memory(
        f"{max(sizes):,} entries and {operations:,} operations",
        _BYTES_PER_ENTRY * (max(sizes) + operations),
    )
    runs, rows = [], []
    with progress.task("Timing the queues", len(set(sizes))) as advance:
        for size in sorted(set(sizes)):
            ours, heap = _compare(size, operations, min(batch, size // 4), seed)
            runs += [ours, heap]
            rows.append(_side_by_side(size, ours, heap))
            advance(1)
    work = [row["visits_per_operation"] for row in rows]
    return Result(
        command="bench queue",
        config={"entries": sizes, "operations": operations, "batch": batch, "seed": seed},
        runs=runs,
        tables={"Each operation": rows},
        verdict=f"At {max(sizes):,} entries, the two-level queue is {rows[-1]['speedup']:.1f}× as "
        f"fast as the heap. It visits {min(work):.1f} to {max(work):.1f} entries an operation.",
    )


def _compare(size: int, operations: int, batch: int, seed: int) -> tuple[Run, Run]:
    first, rounds = _script(size, -(-operations // (3 * batch)), batch, seed)
    done = 3 * batch * len(rounds)
    ours, heap = StepQueue(size), HeapQueue(size, size + done)
    ours.put(np.arange(size), first)
    ours.entries_visited = 0
    ours_s = _play(ours, rounds)
    heap.put(np.arange(size), first)
    heap_s = _play(heap, rounds)

    def run(name: str, cpu_s: float, visits: float | None) -> Run:
        return Run(
            name=f"{size}/{name}",
            engine="model",
            time_s=None,
            metrics={"operation_s": cpu_s / done, "visits_per_operation": visits},
            counters={"entries": size, "operations": done},
            wall_s=cpu_s,
        )

    return run("two-level", ours_s, ours.entries_visited / done), run("heapq", heap_s, None)


def _script(size: int, rounds: int, batch: int, seed: int) -> tuple[Ints, list[_Round]]:
    """Each entry's first priority, and the rounds. Half of all writes have no read in sight."""
    random, queue, now = np.random.default_rng(seed), StepQueue(size), 0

    def due(count: int) -> Ints:
        steps = now + random.integers(1, _LOOKAHEAD + 1, count)
        return np.where(random.random(count) < 0.5, steps, NEVER)

    queue.put(np.arange(size), first := due(size))
    script = []
    for _ in range(rounds):
        now = min(queue.lowest(), now + _LOOKAHEAD)
        moved = random.choice(size, batch, replace=False)
        each = _Round(queue.pop(batch), due(batch), moved, np.full(batch, now + _LOOKAHEAD))
        queue.put(each.flushed, each.due)
        queue.put(each.moved, each.moved_to)
        script.append(each)
    return first, script


def _play(queue: StepQueue | HeapQueue, rounds: list[_Round]) -> float:
    """The CPU time that it takes."""
    popped, start_s = [], time.process_time()
    for each in rounds:
        popped.append(queue.pop(len(each.flushed)))
        queue.put(each.flushed, each.due)
        queue.put(each.moved, each.moved_to)
    cpu_s = time.process_time() - start_s
    if not all(map(np.array_equal, popped, (each.flushed for each in rounds))):
        raise MismatchError("the two queues gave their entries in different orders")
    return max(cpu_s, time.get_clock_info("process_time").resolution)


def _side_by_side(size: int, ours: Run, heap: Run) -> dict[str, float]:
    return {
        "entries": size,
        "two_level_s": ours.metrics["operation_s"] or 0,
        "heapq_s": heap.metrics["operation_s"] or 0,
        "speedup": heap.wall_s / ours.wall_s,
        "visits_per_operation": ours.metrics["visits_per_operation"] or 0,
    }
