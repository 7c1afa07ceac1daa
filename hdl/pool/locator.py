"""Finds each entry's row in memory, and its bag in the accumulator."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.lib.pipeline import View, named, staged
from nearmem.hdl.lib.streams import Port, fires
from nearmem.hdl.pool.interface import BYPASS, MAX_WAYS, Fault, RowFormat
from nearmem.hdl.pool.streams import ROW_BURSTS, Shapes


class Locator(wiring.Component):
    """Three stages: follow the ways, multiply by the row's size, check the bounds.

    An entry that is out of bounds, or that finds no room in the accumulator, is marked `bad` and
    reads the first row instead, so that the command still yields all its results.
    """

    header: Port
    start: Signal
    entries: Port
    requests: Port
    fault: Signal
    passed: Signal
    bags_open: Signal
    idle: Signal

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        super().__init__(
            {
                "header": In(shapes.header),
                "start": In(1),
                "entries": In(shapes.entry),
                "requests": Out(shapes.request),
                "fault": Out(4),
                "passed": Out(32),  # entries before the one that `fault` speaks of
                "bags_open": Out(1),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shapes, header, request = self._shapes, self.header, self.requests
        is_update = named(m, "is_update", shapes.is_update(header))
        bursts = _row_bursts(header)[: ROW_BURSTS[-1].bit_length()]
        row_bursts = staged(m, "row_bursts", bursts, self.start)
        row_stride = staged(m, "row_stride", bursts + header.state_bursts, self.start)
        valid = Signal(2)
        arriving = self._follow_ways(m, is_update)
        placed: View = Signal.like(arriving, name="placed", reset_less=True)
        scaled: View = Signal.like(arriving, name="scaled", reset_less=True)
        index = Signal.like(self.entries.entry.index, name="index", reset_less=True)
        stride = Signal.like(row_stride, name="stride", reset_less=True)
        scaled_stride = Signal.like(stride, name="scaled_stride", reset_less=True)
        offset = Signal(len(index) + len(stride), reset_less=True)
        is_gradient = Signal(reset_less=True)

        size = Mux(is_gradient, header.gradient_size, header.table_size)
        outside = named(m, "outside", offset + scaled_stride > size)
        base = Mux(is_gradient, header.gradient_address, header.table_address)

        moves = named(m, "moves", ~request.valid | request.ready)
        m.d.comb += self.entries.ready.eq(moves)
        m.d.sync += self.fault.eq(Fault.NONE)
        with m.If(moves):
            m.d.sync += Cat(valid, request.valid).eq(Cat(self.entries.valid, valid))
        with m.If(moves & self.entries.valid):
            m.d.sync += [
                index.eq(
                    self.entries.entry.index & ~Mux(header.hinted, BYPASS, Const(0, len(index)))
                ),
                stride.eq(Mux(is_update & ~arriving.last, row_bursts, row_stride)),
                placed.eq(arriving),
            ]
        with m.If(moves & valid[0]):
            m.d.sync += [scaled.eq(placed), offset.eq(index * stride), scaled_stride.eq(stride)]
            m.d.sync += is_gradient.eq(is_update & ~placed.last)
        with m.If(moves & valid[1]):
            m.d.sync += [
                *shapes.row.copy(request, scaled),
                request.bad.eq(scaled.bad | outside),
                request.fill.eq(scaled.fill),
                request.burst.eq(Mux(outside, header.table_address, base + offset)),
                request.bursts.eq(row_bursts + (shapes.is_adagrad(header) & scaled.last)),
                self.fault.eq(Mux(scaled.bad, Fault.BAD_BAGS, outside * Fault.BAD_INDEX)),
            ]
        with m.If(fires(request)):
            m.d.sync += self.passed.eq(self.passed + 1)
        with m.If(self.start):
            m.d.sync += self.passed.eq(0)
        m.d.comb += self.idle.eq(~valid.any() & ~request.valid)
        return m

    def _follow_ways(self, m: Module, is_update: Value) -> View:
        """The row of the entry that is arriving."""
        shapes, entry = self._shapes, self.entries.entry
        way = Signal(MAX_WAYS, init=1)  # one-hot, or zero once the entries have run past the last
        open_ways = Signal(MAX_WAYS)
        sums = Signal(range(shapes.sums + 1))
        end = sums + shapes.steps(self.header)
        no_room = named(m, "no_room", (way == 0) | (end > shapes.sums))
        first = ~(open_ways & way).any()

        row: View = Signal(data.StructLayout({**shapes.row.fields, "fill": 1}))
        m.d.comb += [
            row.weight.eq(self.entries.weight),
            row.sums.eq(sums),
            row.first.eq(first),
            row.last.eq(entry.last),
            row.fill.eq(~(self.header.hinted & (entry.index & BYPASS).any())),
            row.bad.eq(no_room | is_update & first & entry.last),
            self.bags_open.eq(open_ways.any()),
        ]
        with m.If(self.entries.valid & self.entries.ready):
            m.d.sync += open_ways.eq(Mux(entry.last, open_ways & ~way, open_ways | way))
            m.d.sync += [way.eq(Mux(entry.turn, 1, way << 1)), sums.eq(Mux(entry.turn, 0, end))]
        with m.If(self.start):
            m.d.sync += [way.eq(1), open_ways.eq(0), sums.eq(0)]
        return row


def _row_bursts(header: Port) -> Value:
    halves, quarters = (header.chunks + 1) >> 1, (header.chunks + 4) >> 2  # INT8 has a header
    narrow = Mux(header.format == RowFormat.FP16, halves, quarters)
    bursts: Value = Mux(header.format == RowFormat.FP32, header.chunks, narrow)
    return bursts
