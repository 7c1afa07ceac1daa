"""The two-level priority queue, driven by arrays."""

from collections import deque
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearmem.models.learners.base import Ints

NEVER = 2**63 - 1
"""The priority ∞."""
_ABSENT = -1
_FAR = 255
_TOLERATED_GARBAGE = 256


@dataclass(slots=True)
class _Slot:
    """The items of one priority, in order of arrival, with those that have since left."""

    blocks: deque[tuple[int, Ints]] = field(default_factory=deque)
    live: int = 0
    stored: int = 0


class StepQueue:
    """Items from 0 to `capacity - 1`, each with a priority: a step, or NEVER.

    The first level has a slot for each step that is in use, so finding the lowest looks only at
    those. The second level, a hash table in the paper, is a list of arrays here: items are small
    integers, so a stamp for each says which entry is its current one. Entries left behind are
    swept out once they outnumber the others. Every operation is amortised O(1) an item.

    No item may appear twice in one call.
    """

    def __init__(self, capacity: int) -> None:
        self._priority = np.full(capacity, _ABSENT)
        self._stamp = np.zeros(capacity, np.int64)
        self._stamps = 0
        self._slots: dict[int, _Slot] = {}
        self.entries_visited = 0
        """All the work done so far, sweeping included."""

    def __len__(self) -> int:
        return self.count()

    def __bool__(self) -> bool:
        return bool(self._slots)

    def count(self, up_to: int = NEVER) -> int:
        return sum(slot.live for priority, slot in self._slots.items() if priority <= up_to)

    def lowest(self) -> int:
        return min(self._slots, default=NEVER)

    def holds(self, items: Ints) -> NDArray[np.bool_]:
        return self._priority[items] > _ABSENT

    def priorities(self, items: Ints) -> Ints:
        """The priority of each of these items, all of which it must hold."""
        return self._priority[items]

    def put(self, items: Ints, priorities: Ints) -> None:
        """Inserts items, or moves those that it holds. Priorities are 0 or more."""
        self.remove(items)
        self._priority[items] = priorities
        stamp = self._restamp(items)
        for priority, places in _by_priority(priorities):
            slot = self._slots.get(priority) or self._slots.setdefault(priority, _Slot())
            slot.blocks.append((stamp, items[places]))
            slot.live += len(places)
            slot.stored += len(places)

    def remove(self, items: Ints) -> None:
        """Items that it does not hold are passed over."""
        old = self._priority[items]
        held = old > _ABSENT
        if not held.any():
            return
        self._forget(items[held])
        for priority, count in _tally(old[held])[0]:
            slot = self._slots[priority]
            slot.live -= count
            self.entries_visited += count
            if not slot.live:
                del self._slots[priority]
            elif slot.stored > 2 * slot.live + _TOLERATED_GARBAGE:
                kept = np.concatenate([self._current(*block) for block in slot.blocks])
                slot.blocks, slot.stored = deque([(self._restamp(kept), kept)]), len(kept)

    def pop(self, count: int, up_to: int = NEVER) -> Ints:
        """Takes out `count` items, or all with a priority up to `up_to`: lowest, then oldest."""
        taken = [np.arange(0)]
        while count and self._slots and (priority := self.lowest()) <= up_to:
            slot = self._slots[priority]
            stamp, entries = slot.blocks.popleft()
            if len(entries) > count:
                slot.blocks.appendleft((stamp, entries[count:]))
                entries = entries[:count]
            taken.append(items := self._current(stamp, entries))
            slot.stored -= len(entries)
            slot.live -= len(items)
            count -= len(items)
            if not slot.live:
                del self._slots[priority]
        popped = np.concatenate(taken)
        self._forget(popped)
        return popped

    def _restamp(self, items: Ints) -> int:
        self._stamps += 1
        self._stamp[items] = self._stamps
        self.entries_visited += len(items)
        return self._stamps

    def _current(self, stamp: int, entries: Ints) -> Ints:
        self.entries_visited += len(entries)
        current: Ints = entries[self._stamp[entries] == stamp]
        return current

    def _forget(self, items: Ints) -> None:
        self._priority[items] = _ABSENT
        self._stamp[items] = 0


def rising(priorities: Ints) -> Ints:
    """The order in which a queue would give out items that were put with these priorities."""
    return _tally(priorities)[1].argsort(kind="stable")


def _by_priority(priorities: Ints) -> list[tuple[int, Ints]]:
    """Each priority that occurs, and where."""
    counts, labels = _tally(priorities)
    order, ends = labels.argsort(kind="stable"), accumulate(count for _, count in counts)
    return [(each, order[end - n : end]) for (each, n), end in zip(counts, ends, strict=True)]


def _tally(priorities: Ints) -> tuple[list[tuple[int, int]], NDArray[np.integer[Any]]]:
    """Each priority that occurs with its count, and labels that sort as the priorities do.

    Steps in use lie close together, so a label is usually a byte, which gets a radix sort.
    """
    low = int(priorities.min(initial=NEVER))
    offsets = np.minimum(priorities - low, _FAR)
    counts = np.bincount(offsets)
    if len(counts) > _FAR and counts[_FAR] != np.count_nonzero(priorities == NEVER):
        values, counts = np.unique(priorities, return_counts=True)
        return list(zip(values.tolist(), counts.tolist(), strict=True)), priorities
    used = counts.nonzero()[0]
    found = zip(used.tolist(), counts[used].tolist(), strict=True)
    return [(low + at if at < _FAR else NEVER, n) for at, n in found], offsets.astype(np.uint8)
