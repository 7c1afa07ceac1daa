"""The instructions from which software builds products and quotients, one bit at a time."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.dpu.interface import Extended
from nearmem.hdl.dpu.stages import CONTROL
from nearmem.hdl.lib.pipeline import View, named, staged


class Steps(wiring.Component):
    """The multiply step, the divide step and the count of leading zeros (see `Extended`).

    Each is a sum of two terms, which stage 7 chooses and stage 8 adds. `s8_skipped` is how many
    instructions the tasklet leaves out, which is zero but for the last step of a product.
    """

    s7_control: View
    s7_a: Signal
    s7_b: Signal
    s7_c: Signal
    s8_result: Signal
    s8_skipped: Signal

    def __init__(self) -> None:
        super().__init__(
            {
                "s7_control": In(CONTROL),
                **dict.fromkeys(("s7_a", "s7_b", "s7_c"), In(32)),
                "s8_result": Out(32),
                "s8_skipped": Out(5),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        control, a, b = self.s7_control, self.s7_a, self.s7_b
        base, addend = (Signal(32, name=n, reset_less=True) for n in ("s8_base", "s8_addend"))
        bit = control.funct7[:5]
        bits_left = named(m, "s7_bits_left", b >> bit)
        multiplies = control.step & (control.funct3 == Extended.MULTIPLY_STEP)
        skipped = staged(m, "s8_skip", Mux(multiplies & ~bits_left[1:].any(), ~bit, 0))
        with m.If(multiplies):
            m.d.sync += [base.eq(self.s7_c), addend.eq(Mux(bits_left[0], a << bit, 0))]
        with m.Elif(control.step & (control.funct3 == Extended.DIVIDE_STEP)):
            doubled = Cat(Const(0, 1), a)
            m.d.sync += [base.eq(doubled), addend.eq(Mux(doubled >= b, 1 - b, 0))]
        with m.Elif(control.step):
            m.d.sync += [base.eq(_leading_zeros(m, a)), addend.eq(0)]
        m.d.comb += [self.s8_result.eq(base + addend), self.s8_skipped.eq(skipped)]
        return m


def _leading_zeros(m: Module, word: Value) -> View:
    """A binary search: each round keeps the upper half if that has a bit set."""
    rest, count = word, []
    for half in (16, 8, 4, 2, 1):
        count.append(named(m, f"upper_{half}_clear", ~rest[half:].any()))
        rest = named(m, f"leading_{half}", Mux(count[-1], rest[:half], rest[half:]))
    return Mux(rest, Cat(reversed(count)), 32)
