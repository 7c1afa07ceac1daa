"""One column of the accumulator's datapath."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.lib.pipeline import View, select, staged
from nearmem.hdl.pool import multiply_add
from nearmem.hdl.pool.multiply_add import INFINITY, MINUS_ZERO, ONE
from nearmem.hdl.pool.streams import Action, Source

LATENCY_CYCLES = 2 + multiply_add.LATENCY_CYCLES
# The powers of two by which a lane's wiring leaves narrow values too small.
FP16_BOOST = 127 - 15
INT8_BOOST = 149


class Lane(wiring.Component):
    """Two stages ahead of a multiply-add: widen the row's value, then choose the operands.

    Only with `squares` can it multiply its sum by itself. `value` is in the format `source`, from
    bit 0 up. `action` and `sum` are due a cycle after these, and `factor` and `boost` a cycle later
    still. Stage n loads its registers only while bit n of `enables` is high.
    """

    value: Signal
    source: View
    action: View
    sum: Signal
    factor: Signal
    boost: Signal
    enables: Signal
    result: Signal

    def __init__(self, *, squares: bool) -> None:
        self._squares = squares
        super().__init__(
            {
                "value": In(32),
                "source": In(Source),
                "action": In(Action),
                "sum": In(32),
                "factor": In(32),
                "boost": In(8),
                "enables": In(LATENCY_CYCLES),
                "result": Out(32),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        x, s = staged(m, "x", self._widened(), self.enables[0]), self.sum
        a = Signal(32, reset_less=True)
        c = Signal(32, reset_less=True)
        with m.If(self.enables[1]):
            m.d.sync += [a.eq(x), c.eq(MINUS_ZERO)]
            with m.Switch(self.action):
                with m.Case(Action.START):
                    m.d.sync += c.eq(0)
                with m.Case(Action.ADD):
                    m.d.sync += c.eq(s)
                with m.Case(Action.KEEP_GREATER):
                    m.d.sync += a.eq(select(_greater(x, s), x, s))
                with m.Case(Action.APPLY):
                    m.d.sync += [a.eq(s), c.eq(x)]
                with m.Case(Action.SQUARE):
                    m.d.sync += a.eq(s)
            is_square = staged(m, "is_square", self.action == Action.SQUARE)
        b = Mux(is_square, a, self.factor) if self._squares else self.factor
        m.submodules.fma = fma = multiply_add.MultiplyAdd()
        m.d.comb += [fma.a.eq(a), fma.b.eq(b), fma.boost.eq(self.boost), fma.c.eq(c)]
        m.d.comb += [fma.enables.eq(self.enables[2:]), self.result.eq(fma.result)]
        return m

    def _widened(self) -> Value:
        byte, half, source = self.value[:8], self.value[:16], self.source
        from_half = Cat(Const(0, 13), half[:15], Mux(half[10:15].all(), 0b111, 0), half[15])
        narrow = Mux(source == Source.FP16, from_half, Mux(source == Source.INT8, byte, ONE))
        widened: Value = Mux(source == Source.FP32, self.value, narrow)
        return widened


def _greater(x: Value, y: Value) -> Value:
    """IEEE 754's x > y: false if either is a NaN, and the two zeros are equal."""
    ordered = (x[:31] <= INFINITY) & (y[:31] <= INFINITY) & ((x | y)[:31] != 0)
    is_greater: Value = ordered & select(x[31] | y[31], x < y, x > y)
    return is_greater
