"""Turns the rows that memory returns into steps for the accumulator."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.lib.pipeline import named, staged
from nearmem.hdl.lib.streams import Channel, Port
from nearmem.hdl.pool.accumulator import step_signature
from nearmem.hdl.pool.adagrad import STATE
from nearmem.hdl.pool.interface import INT8_HEADER_BYTES, Operation, RowFormat
from nearmem.hdl.pool.lane import FP16_BOOST
from nearmem.hdl.pool.streams import Action, Shapes, Source, Target, offer, reads_sums


class Sequencer(wiring.Component):
    """Pairs each of `rows` with its `beats`, and issues one step a cycle.

    A step waits while its sums are in the pipeline, or, if it closes a bag, while `room` is low.
    From a bad row or a failed access until the next `start`, every output is marked as spoilt.
    Under AdaGrad, the steps of the row that closes a bag only square the bag's sums, and the row's
    state then leaves on `states`.
    """

    header: Port
    start: Signal
    rows: Port
    beats: Port
    step: Port
    factors: Port
    states: Port
    room: Signal
    write_failed: Signal
    read_failed: Signal
    adder_wait: Signal
    output_wait: Signal
    idle: Signal

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        super().__init__(
            {
                "header": In(shapes.header),
                "start": In(1),
                "rows": In(shapes.row),
                "beats": In(shapes.read_beat),
                "step": Out(step_signature(shapes)),
                "factors": In(Channel(scale=32, bias=32)),
                "states": Out(STATE),
                "room": In(1),
                "write_failed": In(1),
                "read_failed": Out(1),
                "adder_wait": Out(1),
                "output_wait": Out(1),
                "idle": Out(1),
            }
        )
        self._row: Port = shapes.row.create(path=("row",))
        self._has_row = self._row.valid
        self._in_header = Signal()  # of an INT8 row, which starts with its scale and bias
        self._in_state = Signal()  # of a row that AdaGrad changes
        self._count = Signal(range(shapes.sums))  # pieces taken, of the header or of the values
        self._scale = Signal(32, reset_less=True)
        self._bias = Signal(32, reset_less=True)
        self._has_beat = Signal()
        self._weighing = Signal()  # the lanes are multiplying scale and bias by the row's weight
        self._spoilt = Signal()
        self._takes_piece = Signal()
        self._ends_row = Signal()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._hold_beat(m)
        self._describe_step(m)
        self._advance(m)
        m.d.comb += self.rows.ready.eq(~self._has_row | self._ends_row)
        m.d.comb += self.factors.ready.eq(1)
        with m.If(self.rows.ready):
            m.d.sync += self._has_row.eq(self.rows.valid)
        with m.If(self.rows.ready & self.rows.valid):
            m.d.sync += [
                *self._shapes.row.copy(self._row, self.rows),
                self.step.address.eq(self.rows.sums),
                self._in_header.eq(self._is(RowFormat.INT8)),
            ]
        return m

    def _is(self, row_format: RowFormat) -> Value:
        matches: Value = self.header.format == row_format
        return matches

    def _hold_beat(self, m: Module) -> None:
        """A beat is one piece of FP32, two of FP16 or four of INT8: a value for each lane."""
        beats, bits = self.beats, self._shapes.data_bits
        values = Signal(bits, reset_less=True)
        m.d.comb += self.step.values.eq(values)
        pieces_left = Signal(2)
        is_last = Signal()
        failed = Signal()
        dropping = Signal()  # the padding between the end of a row and the end of its burst
        used_up = self._takes_piece & (pieces_left == 0) | self._ends_row
        m.d.comb += beats.ready.eq(~self._has_beat | used_up)
        drops = dropping | self._ends_row & ~is_last
        with m.If(beats.ready):
            m.d.sync += self._has_beat.eq(beats.valid & ~drops)
            m.d.sync += dropping.eq(drops & ~(beats.valid & beats.last))
        with m.If(beats.ready & beats.valid):
            m.d.sync += [values.eq(beats.data), is_last.eq(beats.last), failed.eq(beats.failed)]
            m.d.sync += pieces_left.eq(Mux(self._is(RowFormat.INT8), 3, self._is(RowFormat.FP16)))
        with m.Elif(self._takes_piece):
            rest = Mux(self._is(RowFormat.INT8), values[bits // 4 :], values[bits // 2 :])
            m.d.sync += [values.eq(rest), pieces_left.eq(pieces_left - 1)]

        was_spoilt = Signal()
        m.d.comb += self.read_failed.eq(self._has_beat & failed)
        m.d.comb += self._spoilt.eq(was_spoilt | self.read_failed | self._has_row & self._row.bad)
        m.d.sync += was_spoilt.eq((self._spoilt | self.write_failed) & ~self.start)
        m.d.comb += self.idle.eq(~self._has_row & ~dropping)

    def _describe_step(self, m: Module) -> None:
        step, row, operation = self.step, self._row, self.header.operation
        output = Mux(self._spoilt, Target.OUTPUT_SPOILT, Target.OUTPUT)
        m.d.comb += [
            step.source.eq(self.header.format),
            step.action.eq(Mux(row.first, Action.START, Action.ADD)),
            step.factor.eq(Mux(self._is(RowFormat.INT8), self._bias, row.weight)),
            step.boost.eq(Mux(self._is(RowFormat.FP16), FP16_BOOST, 0)),
            step.scale.eq(self._scale),
            step.target.eq(Mux(row.last, output, Target.SUMS)),
        ]
        with m.If(self._in_header):
            m.d.comb += [step.source.eq(Source.FP32), step.action.eq(Action.SCALE)]
            m.d.comb += [step.factor.eq(row.weight), step.target.eq(Target.FACTORS)]
        with m.Elif(operation == Operation.MAX):
            m.d.comb += step.action.eq(Mux(row.first, Action.SCALE, Action.KEEP_GREATER))
            # FP16 is compared as it is wired, so only the bag's result is scaled up.
            with m.If(~row.last):
                m.d.comb += step.boost.eq(0)
        with m.Elif((operation == Operation.UPDATE) & row.last):
            m.d.comb += [step.action.eq(Action.APPLY), step.factor.eq(self.header.step)]
        with m.Elif(self._shapes.is_adagrad(self.header) & row.last):
            m.d.comb += [step.action.eq(Action.SQUARE), step.target.eq(Target.SQUARES)]

    def _advance(self, m: Module) -> None:
        step, count, in_header = self.step, self._count, self._in_header
        in_state = self._in_state
        in_values = named(m, "in_values", ~in_header & ~in_state)
        needs_lanes = named(
            m, "needs_lanes", in_values | in_header & (count == 0) & self.header.weighted
        )
        has_operands = self._has_row & self._has_beat & (in_header | ~self._weighing)
        could_go = named(m, "could_go", has_operands & ~(needs_lanes & step.taken))
        m.d.comb += self.adder_wait.eq(
            could_go & ~in_state & reads_sums(step.action) & step.pending
        )
        lacks_room = Mux(in_state, ~self.states.ready, in_values & self._row.last & ~self.room)
        m.d.comb += self.output_wait.eq(could_go & lacks_room)
        goes = self._takes_piece

        final_step = staged(m, "final_step", self._shapes.final_step(self.header), self.start)
        final_piece = Mux(in_header, INT8_HEADER_BYTES // self._shapes.lanes - 1, final_step)
        ends_part = named(m, "ends_part", in_state | (count == final_piece))
        state_follows = self._shapes.is_adagrad(self.header) & self._row.last & in_values
        offer(m, self.states, goes & in_state, value=step.values, spoilt=self._spoilt)
        m.d.comb += [
            goes.eq(could_go & ~self.adder_wait & ~self.output_wait),
            step.valid.eq(goes & needs_lanes),
            self._ends_row.eq(goes & ~in_header & ends_part & ~state_follows),
        ]
        with m.If(goes):
            m.d.sync += count.eq(Mux(ends_part, 0, count + 1))
        with m.If(goes & ends_part):
            m.d.sync += [in_header.eq(0), in_state.eq(state_follows)]
        with m.If(goes & ~in_header):
            m.d.sync += step.address.eq(step.address + 1)

        factors = Cat(self._scale, self._bias)
        with m.If(goes & in_header & (count == 0)):
            m.d.sync += [factors.eq(step.values), self._weighing.eq(self.header.weighted)]
        with m.If(self.factors.valid):
            m.d.sync += [
                factors.eq(Cat(self.factors.scale, self.factors.bias)),
                self._weighing.eq(0),
            ]
