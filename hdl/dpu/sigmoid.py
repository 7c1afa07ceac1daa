"""The sigmoid as a pipeline instruction."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from nearmem.hdl.dpu.interface import (
    SIGMOID_ENTRIES,
    SIGMOID_ENTRY,
    SIGMOID_FRACTION_BITS,
    SIGMOID_INTERVAL_BITS,
)
from nearmem.hdl.lib.pipeline import View, staged
from nearmem.hdl.lib.registers import WindowPort, layout

_POINT = 16  # fractional bits of Q16.16
_RANGE_BITS = SIGMOID_INTERVAL_BITS + (SIGMOID_ENTRIES - 1).bit_length()
_SURPLUS_BITS = SIGMOID_FRACTION_BITS + SIGMOID_INTERVAL_BITS - _POINT


class Sigmoid(wiring.Component):
    """Interpolates the host's table at |x|, and mirrors the result for a negative x.

    Q16.16 in and out, one value a cycle. An |x| beyond the table counts as the last within it.
    Any other function with f(-x) = 1 - f(x) that never falls can be loaded instead.
    """

    running: Signal
    s7_wanted: Signal
    s7_x: Signal
    s12_y: Signal

    def __init__(self, window: WindowPort) -> None:
        super().__init__({"running": In(1), "s7_wanted": In(1), "s7_x": In(32), "s12_y": Out(32)})
        self._window = window

    def elaborate(self, platform: object) -> Module:
        m = Module()
        wanted = Signal(4, reset_less=True)  # in stages 8 to 11
        negative = Signal(5, reset_less=True)  # in stages 8 to 12
        index = Signal(range(SIGMOID_ENTRIES))
        s9_entry = self._look_up(m, index, wanted[0])
        m.d.sync += wanted.eq(Cat(self.s7_wanted, wanted))
        # The stages rest while they are empty, which saves a simulator's time as it does power.
        with m.If(self.s7_wanted | wanted.any()):
            m.d.sync += negative.eq(Cat(self.s7_x[31], negative))
            size = staged(m, "s8_size", Mux(self.s7_x[31], -self.s7_x, self.s7_x)[:32])
            x = Mux(size[_RANGE_BITS:].any(), Const(-1, _RANGE_BITS), size[:_RANGE_BITS])
            entry = staged(m, "s10_entry", s9_entry)
            beyond = staged(m, "s10_beyond", staged(m, "s9_beyond", x[:SIGMOID_INTERVAL_BITS]))
            gain = staged(m, "s11_gain", entry.rise * beyond)
            half = 1 << _SURPLUS_BITS - 1 - SIGMOID_INTERVAL_BITS
            start = staged(m, "s11_start", entry.start + half)
            upper = staged(m, "s12_upper", (start.shift_left(len(beyond)) + gain)[_SURPLUS_BITS:])
        m.d.comb += [
            index.eq(x[SIGMOID_INTERVAL_BITS:]),
            self.s12_y.eq(Mux(negative[-1], ((1 << _POINT) - upper)[: _POINT + 1], upper)),
        ]
        return m

    def _look_up(self, m: Module, index: View, wanted: View) -> View:
        m.submodules.table = table = Memory(shape=32, depth=SIGMOID_ENTRIES, init=[])
        read, write, host = table.read_port(), table.write_port(), self._window
        # The host's address and data hold for some cycles, so the write may come one late.
        writing = staged(m, "writing", host.write & ~self.running)
        m.d.comb += [
            read.addr.eq(index),
            read.en.eq(wanted & ~writing),
            write.addr.eq(host.index),
            write.data.eq(host.write_data),
            write.en.eq(writing),
            host.refuse.eq(~writing),
        ]
        return layout(SIGMOID_ENTRY)(read.data)
