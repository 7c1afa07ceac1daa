"""The parameters outside the tables, of which every device has a copy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from nearmem.host_driver.blocks.dma.api import HOST, Rows
from nearmem.host_driver.embedding.buffers import Buffer, read
from nearmem.host_driver.embedding.host import Host
from nearmem.host_driver.embedding.store import Training
from nearmem.host_driver.platform import Work
from nearmem.models.learners.base import Floats
from nearmem.models.optimizers import SGD
from nearmem.models.timing.dma.device import memory_ps

ALL_REDUCE = "all-reduce"
_LEAST_SHARE_FLOATS = 2**12  # less is over sooner than a link's round trip
_LEAST_PIECE_FLOATS = 2**16  # less is over sooner than the call that starts a bucket
_MOST_BUCKETS = 16
_FORWARD_SHARE = 1 / 3  # of a step's compute, since the backward pass has twice the arithmetic


@dataclass
class _Piece:
    reducer: int
    """The place in which its gradients are added."""
    span: slice
    copies: list[Rows]
    """Each device's gradient, and then its new values."""
    staged: list[Rows]
    """Each device's gradient at the reducer."""
    missing: int


class DenseParameters:
    """An all-reduce in pieces. Each device sends its gradient of a piece to that piece's reducer,
    which adds them in device order, applies plain SGD, and gives each device the new values.

    The reducer is the host, so a link carries the parameters once in each direction. With `peers`,
    the devices take turns instead, which is a reduce-scatter and an all-gather. As in PyTorch's
    DistributedDataParallel, the pieces leave in buckets while the backward pass still runs. They
    take the background queues, where they hold up no row that a step waits for.
    """

    def __init__(self, host: Host, training: Training, values: Floats, *, peers: bool) -> None:
        self.values = values.copy()
        self._host, self._training = host, training
        self._devices = devices = range(training.model.devices)
        self._reducers = list(devices) if peers or len(devices) == 1 else [HOST]
        self._copies = [Buffer(host.dma, device, 4) for device in devices]
        self._staged = {
            at: [Buffer(host.dma, at, 4) for device in devices] for at in self._reducers
        }
        self._has_values = training.values and len(values) > 0
        self._unfinished, self._rate = 0, 0.0
        for copy in self._copies:
            host.dma.write(copy.take(len(values)), values)

    def wait(self) -> None:
        if self._unfinished:
            self._host.wait(ALL_REDUCE, lambda: not self._unfinished)

    def read(self) -> list[Floats]:
        """Waits for the last step's exchange, and gives what each device then has."""
        self.wait()
        if not self._has_values:
            return [self.values for _ in self._devices]
        return [self._read(copy.take(len(self.values))) for copy in self._copies]

    def write(self, gradients: Sequence[Floats], rate: float, compute_ps: int) -> None:
        """The devices begin a step of this length, in which they make these gradients."""
        self._rate = 0.0 if math.isnan(rate) else rate  # see REHEARSAL
        if self._has_values:
            for copy, own in zip(self._copies, gradients, strict=True):
                self._host.dma.write(copy.take(len(own)), own)
        self._start(self._training.model.dense_size, compute_ps)

    def agree(self) -> None:
        """The devices add up one number that depends on all gradients, such as their norm."""
        assert not self._has_values, "the number travels in the parameters' place"
        self.wait()
        self._start(1, 0)
        self.wait()

    def _start(self, size: int, compute_ps: int) -> None:
        if not (reducers := self._reducers[: -(-size // _LEAST_SHARE_FLOATS)]):
            return
        most = max(-(-size // _LEAST_PIECE_FLOATS) // len(reducers), 1)
        buckets = min(most, _MOST_BUCKETS) if len(self._devices) > 1 else 1
        count = buckets * len(reducers)
        length = -(-size // count // 16) * 16  # whole lines of 64 B
        edges = [min(number * length, size) for number in range(count + 1)]
        # Pieces without values share one place, so that a large model takes little memory.
        spans = [slice(a, b) if self._has_values else slice(b - a) for a, b in pairwise(edges)]
        room = max(span.stop for span in spans)
        for bucket in range(buckets):
            pieces = [
                self._piece(reducer, spans[bucket * len(reducers) + number], room)
                for number, reducer in enumerate(reducers)
            ]
            share = _FORWARD_SHARE + (1 - _FORWARD_SHARE) * (bucket + 1) / buckets
            self._unfinished += len(pieces) * len(self._devices)
            ready_ps = self._host.now_ps + round(share * compute_ps)
            self._host.clock.at(ready_ps, partial(self._scatter, pieces))

    def _piece(self, reducer: int, span: slice, room: int) -> _Piece:
        copies = [copy.take(room)[span] for copy in self._copies]
        staged = [
            copies[device] if device == reducer else buffer.take(room)[span]
            for device, buffer in enumerate(self._staged[reducer])
        ]
        return _Piece(reducer, span, copies, staged, len(copies))

    def _scatter(self, pieces: list[_Piece]) -> None:
        """Each device starts at another reducer, so that no link gets all at once."""
        for device in self._devices:
            for turn in range(len(pieces)):
                piece = pieces[(device + turn) % len(pieces)]
                self._move(piece.copies[device], piece.staged[device], partial(self._add, piece))

    def _add(self, piece: _Piece) -> None:
        piece.missing -= 1
        if piece.missing:
            return
        host, size_bytes = self._host, piece.copies[0].size_bytes
        count, gather = len(piece.staged), partial(self._gather, piece)
        if piece.reducer == HOST:
            host.cpu.run("all-reduce", Work.applying(count, 1, size_bytes, size_bytes), gather)
        else:  # it reads each gradient, and reads and writes the values
            busy_ps = memory_ps(self._training.machine.device, (count + 2) * size_bytes)
            host.clock.at(host.now_ps + busy_ps, gather)

    def _gather(self, piece: _Piece) -> None:
        first = max(piece.reducer, 0)
        source = piece.staged[first]
        if self._has_values:
            values = self.values[None, piece.span]
            total = sum(map(self._read, piece.staged), np.zeros_like(values))
            values[:] = SGD.updated(values, total, self._rate, 1)
            self._host.dma.write(source, values)
        for target in piece.copies[first:] + piece.copies[:first]:
            self._move(source, target, self._arrive)

    def _arrive(self) -> None:
        self._unfinished -= 1

    def _move(self, source: Rows, target: Rows, then: Callable[[], None]) -> None:
        if source.place == target.place:
            then()
        else:
            engine = target.place if source.place == HOST else source.place
            self._host.transfer(ALL_REDUCE, engine, source, target, background=True, then=then)

    def _read(self, rows: Rows) -> Floats:
        self._host.add_to_checksum(values := read(self._host.dma, rows).ravel())
        return values
