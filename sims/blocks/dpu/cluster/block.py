"""The block API of DPUs that a Dask cluster's workers hold between them."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver import progress
from nearmem.host_driver.blocks.dpu.api import Dpus, Launch, PerDpu
from nearmem.host_driver.blocks.dpu.program import Program, Symbol
from nearmem.models.errors import NearmemError, ToolError
from nearmem.sims.identity import simulator
from nearmem.sims.setup import Setup

if TYPE_CHECKING:
    from distributed import Client, Future

_POLL_S = 0.5
_MOST_RESTARTS = 3
_LOST = "lost the scheduler; a run with --out goes on with --resume"
_LARGE_BYTES = 1 << 20
"""More than this goes to a worker as data. In a task it would stay in the scheduler's memory."""


class _Rows(NamedTuple):
    """An argument with a row for each DPU of the run. A group gets only its own."""

    array: NDArray[Any]

    def of(self, numbers: range) -> NDArray[Any]:
        is_broadcast = self.array.strides[0] == 0
        return self.array[:1] if is_broadcast else self.array[numbers.start : numbers.stop]


_Call = tuple[Any, ...]
"""The name of a method of `Group`, and then its arguments."""


@dataclass
class _Share:
    """A `Group` as the client sees it."""

    numbers: range
    worker: str
    group: "Future[Any]"
    unsent: list[_Call]
    restarts: int
    requests: int = 0
    rtl_cycles: int = 0


class SpreadDpus(Dpus):
    """Gives the values and the cycles of DPUs on one computer.

    Each worker gets a share of the DPUs in proportion to its threads. What is loaded goes there
    once. This object keeps it, and every call since `mark_restart_point`, so that it can bring
    the DPUs of a worker that has died to the same state on the others.
    """

    def __init__(self, client: "Client", setup: Setup, count: int) -> None:
        super().__init__(setup.machine.dpu, count)
        self._client, self._setup = client, setup
        self._loads: list[_Call] = []
        self._journal: list[_Call] = []
        self._stops_ps = np.zeros(0, np.int64)
        self._lost_cycles = 0
        self._shares = list(self._place(range(count), restarts=0))

    def mark_restart_point(self) -> None:
        """Promises that from here on the program needs only what was loaded or will be sent."""
        if len(self._stops_ps):
            self._journal = [("skip_to", _Rows(self._stops_ps), int(self._stops_ps.max()))]

    @property
    def rtl_cycles(self) -> int:
        return self._lost_cycles + sum(share.rtl_cycles for share in self._shares)

    def close(self) -> None:
        """Dask frees a group once its future is gone, as it does if this process dies."""
        self._lost_cycles, self._shares, self._loads, self._journal = self.rtl_cycles, [], [], []

    def _load(self, program: Program) -> None:
        self._tell(self._loads, ("load", program))

    def _write(self, symbol: Symbol, offset: int, arrays: PerDpu) -> None:
        call = "write", symbol, offset, _Rows(np.asarray(arrays))
        self._tell(self._loads if self._is_loading else self._journal, call)

    def _read(self, symbol: Symbol, offset: int, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        return np.concatenate(self._ask(("read", symbol, offset, dtype, count)))

    def _start(self, program: Program) -> None:
        self._stops_ps = np.concatenate(self._ask(("start",)))

    def _finish(self) -> Launch:
        launches: list[Launch] = self._ask(("finish", int(self._stops_ps.max())))
        counters = Counter[str]()
        for launch in launches:
            counters.update(launch.counters)
        cycles = np.concatenate([launch.cycles for launch in launches])
        return Launch(cycles, dict(counters))

    def _tell(self, record: list[_Call], call: _Call) -> None:
        """A call without an answer travels with the next one that has an answer."""
        record.append(call)
        for share in self._shares:
            share.unsent.append(call)

    def _ask(self, call: _Call) -> list[Any]:
        """Every group's answer, in the order of their DPUs."""
        self._tell(self._journal, call)
        answers: dict[int, Any] = {}
        while waiting := [share for share in self._shares if share.numbers.start not in answers]:
            for share, future in [(share, self._send(share)) for share in waiting]:
                if reply := future and self._reply(share, future):
                    answers[share.numbers.start], share.rtl_cycles = reply
                else:
                    self._restart(share)
        return [answers[first] for first in sorted(answers)]

    def _send(self, share: _Share) -> "Future[Any] | None":
        """Gives None if the worker has died."""
        calls: Any = [
            tuple(each.of(share.numbers) if isinstance(each, _Rows) else each for each in call)
            for call in share.unsent
        ]
        size_bytes = sum(getattr(each, "nbytes", 0) for call in calls for each in call)
        request, share.requests, share.unsent = share.requests, share.requests + 1, []
        parcel = _Parcel(request, calls)
        if size_bytes > _LARGE_BYTES:
            try:
                parcel = self._client.scatter(parcel, workers=[share.worker], hash=False)
            except Exception:  # Dask has many ways to say that a worker is gone
                return None
        return self._submit(share.worker, _serve, share.group, parcel)

    def _submit(self, worker: str, task: Callable[..., Any], *arguments: Any) -> "Future[Any]":
        if self._client.status != "running":
            raise NearmemError(_LOST)
        future: Future[Any] = self._client.submit(task, *arguments, workers=[worker], pure=False)
        return future

    def _reply(self, share: _Share, future: "Future[Any]") -> tuple[Any, int] | None:
        """Waits for a group's answer. Gives None if the worker has died."""
        from distributed import KilledWorker

        while True:
            try:
                reply: tuple[Any, int] | None = future.result(_POLL_S)
            except TimeoutError:
                if share.worker not in live_workers(self._client):
                    return None
            except NearmemError:
                raise
            except (KilledWorker, CancelledError):
                return None
            except Exception as error:  # as from a worker that lacks nearmem
                live_workers(self._client)
                raise ToolError(
                    f"the worker at {share.worker} failed: {type(error).__name__}: {error}"
                ) from None
            else:
                return reply

    def _restart(self, lost: _Share) -> None:
        live_workers(self._client)
        if lost.restarts == _MOST_RESTARTS:
            raise NearmemError(
                f"DPU {lost.numbers.start} has lost {_MOST_RESTARTS + 1} workers; out of memory?"
            )
        progress.note(
            f"Lost the worker at {lost.worker}. Its DPUs, {lost.numbers[0]:,} to "
            f"{lost.numbers[-1]:,}, start again from the last epoch on the others."
        )
        self._lost_cycles += lost.rtl_cycles
        self._shares.remove(lost)
        self._shares += self._place(lost.numbers, lost.restarts + 1)

    def _place(self, numbers: range, restarts: int) -> Iterator[_Share]:
        workers = _wait_for_workers(self._client)
        threads = np.cumsum([0, *workers.values()])
        edges = (len(numbers) * threads // threads[-1]).tolist()
        for (worker, own_threads), first, end in zip(
            workers.items(), edges, edges[1:], strict=False
        ):
            if own := numbers[first:end]:
                opening = _Parcel(self._setup, own, own_threads, simulator())
                group = self._submit(worker, _open, opening)
                yield _Share(own, worker, group, self._loads + self._journal, restarts)


def live_workers(client: "Client") -> dict[str, int]:
    """Each worker's address, and its threads."""
    if client.status == "running":
        with suppress(OSError, AttributeError, CancelledError):
            return dict(sorted(client.nthreads().items()))
    raise NearmemError(_LOST)


def _wait_for_workers(client: "Client") -> dict[str, int]:
    if not live_workers(client):
        progress.note("The scheduler has no workers; waiting for one to join.")
    while not (workers := live_workers(client)):
        time.sleep(_POLL_S)
    return workers


class _Parcel:
    """Arguments that Dask passes on unopened. It would search lists and tuples for tasks."""

    def __init__(self, *contents: Any) -> None:
        self.contents = contents


def _open(arguments: _Parcel) -> Any:
    from nearmem.sims.blocks.dpu.cluster.group import Group  # only workers need Amaranth

    return Group(*arguments.contents)


def _serve(group: Any, arguments: _Parcel) -> Any:
    return group.serve(*arguments.contents)
