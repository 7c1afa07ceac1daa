"""Serving and training a trace, a batch at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearmem.host_driver.data.types import Trace
from nearmem.host_driver.pooling.hybrid import HotRows
from nearmem.host_driver.pooling.tables import Floats, Mask, PlacedTables, Request

BATCHES_IN_FLIGHT = 2
"""While serving. With one, every unit would wait for the slowest, and then for the host."""


@dataclass(frozen=True)
class Served:
    batch: Trace
    on_host: Sequence[Mask | None]
    """For each table, the indices that the host served."""
    pooled: list[Floats] | None
    """For each table, a row for each bag. None where values are skipped."""
    submitted_ps: int
    looked_up_ps: int
    finished_ps: int
    """After the update, when training."""


class _Sent(NamedTuple):
    batch: Trace
    on_host: Sequence[Mask | None]
    submitted_ps: int
    requests: list[Request]


def batches_of(trace: Trace, size: int) -> Iterator[Trace]:
    return (trace.between(first, first + size) for first in range(0, len(trace), size))


class Batches:
    """Runs batches on `tables`, and gives them back in order. With `hot`, the host serves some
    rows of each."""

    def __init__(self, tables: PlacedTables, mode: str, hot: HotRows | None = None) -> None:
        self._tables, self._mode, self._hot = tables, mode, hot
        self._clock = tables.platform.clock

    def serve(self, batches: Iterable[Trace], depth: int = BATCHES_IN_FLIGHT) -> Iterator[Served]:
        """Looks up each batch, with so many in flight."""
        flying = deque[_Sent]()
        for batch in batches:
            flying.append(self._look_up(batch))
            if len(flying) == depth:
                yield self._served(flying.popleft())
        yield from map(self._served, flying)

    def answer(self, batches: Iterable[Trace], arrivals_ps: Iterable[int]) -> Iterator[Served]:
        """Looks up each batch so long from now, whether or not earlier ones have finished."""
        clock, start_ps, flying = self._clock, self._clock.now_ps, deque[_Sent]()
        for batch, arrival_ps in zip(batches, arrivals_ps, strict=True):
            while clock.now_ps < start_ps + arrival_ps:
                clock.step(start_ps + arrival_ps)
                while flying and all(each.finished_ps is not None for each in flying[0].requests):
                    yield self._served(flying.popleft())
            flying.append(self._look_up(batch))
        yield from map(self._served, flying)

    def train(
        self, batches: Iterable[Trace], rate: float, gradient: Callable[[Floats], Floats]
    ) -> Iterator[Served]:
        """Looks up each batch and applies `gradient` of the result. The next look-up is queued
        right behind the update, so a unit that finishes early goes on."""
        tables, sent = self._tables, map(self._look_up_and_sort, batches)
        submitted_ps, step, current = self._clock.now_ps, 1, next(sent, None)
        while current is not None:
            (batch, on_host, _, lookups), updates = current, []
            pooled, looked_up_ps = self._collect(lookups)
            for table, (bags, own) in enumerate(zip(batch.tables, on_host, strict=True)):
                zeros = np.broadcast_to(np.float32(0), (len(bags), tables.layouts[table].shape.dim))
                gradients = zeros if pooled is None else gradient(pooled[table])
                updates.append(
                    tables.update(
                        table, bags, gradients, rate, self._mode, step, on_host=own, is_sorted=True
                    )
                )
            current = next(sent, None)
            _, finished_ps = self._collect(updates)
            yield Served(batch, on_host, pooled, submitted_ps, looked_up_ps, finished_ps)
            submitted_ps, step = finished_ps, step + 1

    def _look_up(self, batch: Trace) -> _Sent:
        on_host: Sequence[Mask | None] = [None] * len(batch.tables)
        if self._hot:
            on_host = self._hot.choose(batch)
        requests = [
            self._tables.look_up(table, bags, self._mode, on_host=on_host[table])
            for table, bags in enumerate(batch.tables)
        ]
        return _Sent(batch, on_host, self._clock.now_ps, requests)

    def _look_up_and_sort(self, batch: Trace) -> _Sent:
        sent = self._look_up(batch)
        for table, (bags, own) in enumerate(zip(batch.tables, sent.on_host, strict=True)):
            self._tables.sort(table, bags, on_host=own)
        return sent

    def _served(self, sent: _Sent) -> Served:
        pooled, end_ps = self._collect(sent.requests)
        return Served(sent.batch, sent.on_host, pooled, sent.submitted_ps, end_ps, end_ps)

    def _collect(self, requests: list[Request]) -> tuple[list[Floats] | None, int]:
        """The rows of these requests, if they all have any, and when the last one ended."""
        for request in requests:
            while request.finished_ps is None:
                self._clock.step()
        rows = [each.values for each in requests if each.values is not None]
        end_ps = max(each.finished_ps or 0 for each in requests)
        return rows if len(rows) == len(requests) else None, end_ps
