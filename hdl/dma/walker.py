"""Turns descriptors into the addresses of their rows."""

from typing import Any, NamedTuple

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from nearmem.hdl.dma.arbiter import Arbiter
from nearmem.hdl.dma.channels import FAULT_BITS, PAGE_BITS, PART, QUEUE, ROUTE, SLOT, Kind, bit_at
from nearmem.hdl.dma.indices import INDEX_BITS, INDEX_READER
from nearmem.hdl.dma.interface import DEVICE_ADDRESS_BITS, PITCH_BITS
from nearmem.hdl.lib.fifo import Ram
from nearmem.hdl.lib.pipeline import View, packed
from nearmem.hdl.lib.streams import Channel, Port

_SHAPE = Channel(last_row=32, row_span=32, host_indexed=1, device_indexed=1, slot=SLOT, queue=QUEUE)
_PLACE = Channel(host_address=64, device_address=DEVICE_ADDRESS_BITS, pitch_bytes=PITCH_BITS)
# A job that `is_void` has no rows and no index list, whatever its other fields say.
JOB = Channel(**_SHAPE.fields, **_PLACE.fields, is_void=1, faults=FAULT_BITS)

_WORD_BYTES = 4
# Each class keeps its faults in a byte, so that finding them takes no multiplication.
_FAULTS_STRIDE = 8

# The next part's row, and the span from that part's first byte to the row's last.
_CURSOR = Channel(row=32, left=32)
# What a part takes through the pipeline besides its addresses.
_TOKEN = data.StructLayout(
    {
        "span": PAGE_BITS,
        "is_fence": 1,
        "slot": SLOT,
        "queue": QUEUE,
        "host_indexed": 1,
        "device_indexed": 1,
    }
)


class _Cut(NamedTuple):
    """The first stage: a part of a row, and where in that row it starts."""

    token: View
    row: Signal
    offset: Signal


class _Picked(NamedTuple):
    """The second stage, in which the row's number has become an index on each side."""

    token: View
    host_index: Signal
    device_index: Signal
    offset: Signal


def _register(shape: Any, name: str) -> View:
    return Signal(shape, name=name, reset_less=True)


class Walker(wiring.Component):
    """Walks one `job` of each class of a direction: its rows, in parts of up to `size_mask` + 1
    bytes, and then a fence. A part a cycle, in three stages: cut it, pick its indices, multiply.

    The foreground overtakes between any two parts, but at most `burst` times in a row.
    A class takes no job while its bit in `walking` is high. Rows whose indices were lost on their
    way are left out, and the fence says why.
    """

    job: Port
    walking: Signal
    size_mask: Signal
    indices: Port
    part: Port

    def __init__(self, burst: int) -> None:
        self._burst = burst
        super().__init__(
            {
                "job": In(JOB),
                "walking": Out(2),
                "size_mask": In(PAGE_BITS),
                "indices": Out(INDEX_READER),
                "part": Out(PART),
            }
        )
        # Each of these has a bit for each class: it has parts or its fence left to cut; only the
        # fence is left; it has an index list; its rows may start inside a word of host memory.
        self._cutting, self._ending = Signal(2, name="cutting"), Signal(2, name="ending")
        self._indexed, self._unaligned = Signal(2, name="indexed"), Signal(2, name="unaligned")
        self._faults = Signal(2 * _FAULTS_STRIDE, name="faults")

    def elaborate(self, platform: object) -> Module:
        m, part = Module(), self.part
        cut_valid, picked_valid = Signal(), Signal()
        # The stages rest while a job is being loaded, which has the classes' state to itself.
        advance = (part.ready | ~part.valid) & ~self.job.valid
        steps = self._choose(m, advance)
        cut = self._cut(m, steps)
        picked, is_lost = self._pick(m, advance & cut_valid, cut)
        self._multiply(m, advance & picked_valid, picked)
        m.d.sync += part.valid.eq(advance & picked_valid | part.valid & ~part.ready)
        with m.If(advance):
            m.d.sync += [cut_valid.eq(steps), picked_valid.eq(cut_valid & ~is_lost)]
        self._load(m)
        return m

    def _load(self, m: Module) -> None:
        job, which = self.job, self.job.queue[0]
        flags = (
            (self.walking, 1),
            (self._cutting, 1),
            (self._ending, job.is_void),
            (self._indexed, job.host_indexed | job.device_indexed),
            (self._unaligned, (job.host_address[:2] | job.pitch_bytes[:2]).any()),
        )
        with m.If(job.valid):
            for bits, value in flags:
                m.d.sync += bits.eq(bits & ~bit_at(which) | bit_at(which, value))
            m.d.sync += self._faults.word_select(which, _FAULTS_STRIDE).eq(job.faults)

    def _stored(self, m: Module, name: str, fields: Channel, which: Value) -> Port:
        """Stores these fields of each class's job, and returns those of class `which`."""
        jobs, stored = Ram(m, fields, 2, "comb"), fields.create(path=(name,))
        jobs.write(self.job.queue[0], self.job, self.job.valid)
        jobs.read(which, stored)
        return stored

    def _choose(self, m: Module, may_step: Value) -> Value:
        """Sets whose turn it is, and returns whether that class takes a step now."""
        m.submodules.arbiter = arbiter = Arbiter(self._burst)
        m.d.comb += [
            arbiter.ready.eq(
                self._cutting & (self._ending | ~self._indexed | self.indices.present)
            ),
            arbiter.may_step.eq(may_step),
            self.indices.is_background.eq(arbiter.is_background),
        ]
        return arbiter.steps

    def _cut(self, m: Module, steps: Value) -> _Cut:
        job, indices, which = self.job, self.indices, self.indices.is_background
        shape = self._stored(m, "shape", _SHAPE, which)
        cursor, moved = _CURSOR.create(path=("cursor",)), _CURSOR.create(path=("moved",))
        cursors = Ram(m, _CURSOR, 2, "comb")
        cursors.write(Mux(job.valid, job.queue[0], which), moved, job.valid | steps)
        cursors.read(which, cursor)

        # A part that may start inside a word must leave that word's room in its TLP. The mask's
        # low bits are all ones, so to clear one bit is to subtract it.
        a_word_less = self.size_mask ^ _WORD_BYTES
        longest = Mux(self._unaligned.bit_select(which, 1), a_word_less, self.size_mask)
        is_fence, is_indexed = self._ending.bit_select(which, 1), self._indexed.bit_select(which, 1)
        ends_row = (cursor.left[PAGE_BITS:] == 0) & (cursor.left[:PAGE_BITS] <= longest)
        ends_job = ends_row & (cursor.row == shape.last_row)
        has_two_indices = shape.host_indexed & shape.device_indexed
        ends_index_block = ends_row & (indices.entry | has_two_indices).all() | ends_job
        next_row = Mux(ends_row, cursor.row + 1, cursor.row)
        next_left = Mux(ends_row, shape.row_span, cursor.left - longest - 1)
        m.d.comb += [
            moved.row.eq(Mux(job.valid, 0, next_row)),
            moved.left.eq(Mux(job.valid, job.row_span, next_left)),
            indices.entry.eq(cursor.row << has_two_indices),
            indices.read.eq(steps & is_indexed & ~is_fence),
            indices.release.eq(indices.read & ends_index_block),
        ]
        token = packed(
            _TOKEN,
            span=Mux(is_fence, 0, Mux(ends_row, cursor.left[:PAGE_BITS], longest)),
            is_fence=is_fence,
            slot=shape.slot,
            queue=shape.queue,
            host_indexed=shape.host_indexed,
            device_indexed=shape.device_indexed,
        )
        cut = _Cut(
            token=_register(_TOKEN, "cut_token"),
            row=_register(len(cursor.row), "cut_row"),
            offset=_register(len(cursor.left), "cut_offset"),
        )
        with m.If(steps):
            m.d.sync += [
                cut.token.eq(token),
                cut.row.eq(cursor.row),
                cut.offset.eq(shape.row_span - cursor.left),
                self._ending.eq(self._ending | bit_at(which, ends_job)),
                self._cutting.eq(self._cutting & ~bit_at(which, is_fence)),
            ]
        return cut

    def _pick(self, m: Module, moves: Value, cut: _Cut) -> tuple[_Picked, Value]:
        """Also returns whether the part's indices were lost."""
        indices, token = self.indices, cut.token
        picked = _Picked(
            token=_register(_TOKEN, "picked_token"),
            host_index=_register(INDEX_BITS, "picked_host_index"),
            device_index=_register(INDEX_BITS, "picked_device_index"),
            offset=_register(len(cut.offset), "picked_offset"),
        )
        # A pair of entries holds one row's two indices, or else those of an even and an odd row.
        first, second = indices.pair[:INDEX_BITS], indices.pair[INDEX_BITS:]
        has_two_indices, is_odd = token.host_indexed & token.device_indexed, cut.row[0]
        host_entry = Mux(is_odd & ~has_two_indices, second, first)
        device_entry = Mux(is_odd | has_two_indices, second, first)
        needs_index = (token.host_indexed | token.device_indexed) & ~token.is_fence
        is_lost = needs_index & indices.faults.any()
        with m.If(moves):
            m.d.sync += [
                picked.token.eq(token),
                picked.host_index.eq(Mux(token.host_indexed, host_entry, cut.row)),
                picked.device_index.eq(Mux(token.device_indexed, device_entry, cut.row)),
                picked.offset.eq(cut.offset),
            ]
            with m.If(is_lost):
                new_faults = indices.faults << token.queue[0].shift_left(exact_log2(_FAULTS_STRIDE))
                m.d.sync += self._faults.eq(self._faults | new_faults)
        return picked, is_lost

    def _multiply(self, m: Module, moves: Value, picked: _Picked) -> None:
        """The last stage. It holds two halves of each address, which are added on their way out."""
        part, token, which = self.part, picked.token, picked.token.queue[0]
        place = self._stored(m, "place", _PLACE, which)
        for side, address, base, index in (
            ("host", part.host, place.host_address, picked.host_index),
            ("device", part.device, place.device_address, picked.device_index),
        ):
            start = _register(len(address), f"{side}_start")
            product = _register(len(address), f"{side}_product")
            m.d.comb += address.eq(start + product)
            with m.If(moves):
                m.d.sync += [start.eq(base + picked.offset), product.eq(index * place.pitch_bytes)]
        route = packed(
            ROUTE,
            kind=Mux(token.is_fence, Kind.FENCE, Kind.DATA),
            slot=token.slot,
            queue=token.queue,
            note=self._faults.word_select(which, _FAULTS_STRIDE),
        )
        with m.If(moves):
            m.d.sync += [
                part.span.eq(token.span),
                part.route.eq(route),
                self.walking.eq(self.walking & ~bit_at(which, token.is_fence)),
            ]
