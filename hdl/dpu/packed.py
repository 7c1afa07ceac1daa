"""Arithmetic on pairs of registers. The stages of a unit rest while they are empty."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In

from nearmem.hdl.dpu.interface import Packed
from nearmem.hdl.dpu.stages import CONTROL
from nearmem.hdl.lib.pipeline import View, named, staged

_LARGEST, _SMALLEST = 2**31 - 1, 2**31


class DotProduct(wiring.Component):
    """Four 17 x 16 multipliers and a 64-bit sum, which wraps. It takes operands in every cycle.

    For `Packed.DOT2`, each word of `s7_a` takes two of the multipliers: one for its unsigned low
    half, and one for its high half, whose product is then moved up.
    """

    s7_control: View
    s7_a: Signal
    s7_b: Signal
    s9_sum: Signal

    def __init__(self) -> None:
        super().__init__(
            {"s7_control": In(CONTROL), "s7_a": In(64), "s7_b": In(64), "s9_sum": In(64)}
        )
        self.s12_sum = Signal(64, reset_less=True)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        wanted, of_words = Signal(4, reset_less=True), Signal(3, reset_less=True)  # from stage 8 on
        s7_of_words = named(m, "s7_of_words", self.s7_control.funct3[:2] == Packed.DOT2)
        m.d.sync += wanted.eq(Cat(self.s7_control.dot, wanted))
        m.d.sync += of_words.eq(Cat(s7_of_words, of_words))
        products = []
        for lane in range(4):
            a, is_low = self.s7_a.word_select(lane, 16), s7_of_words & (lane % 2 == 0)
            b = Mux(s7_of_words, *(self.s7_b.word_select(at, 16) for at in (lane // 2, lane)))
            with m.If(self.s7_control.dot):
                s8_a = staged(m, f"s8_a{lane}", Cat(a, a[-1] & ~is_low).as_signed())
                s8_b = staged(m, f"s8_b{lane}", b.as_signed())
            with m.If(wanted[0]):
                # No product needs a 33rd bit, since the 17-bit operand is at least -2**15.
                products.append(staged(m, f"s9_product{lane}", (s8_a * s8_b)[:32].as_signed()))
        with m.If(wanted[1]):
            s10_sum = staged(m, "s10_sum", self.s9_sum)
            even = staged(m, "s10_even", products[0] + products[2])
            odd = staged(m, "s10_odd", products[1] + products[3])
        s11_terms = Signal(signed(50), reset_less=True)
        with m.If(wanted[2]):
            s11_sum = staged(m, "s11_sum", s10_sum)
            m.d.sync += s11_terms.eq(even + Mux(of_words[2], odd.shift_left(16), odd))
        with m.If(wanted[3]):
            m.d.sync += self.s12_sum.eq(s11_sum + s11_terms)
        return m


class RoundingShift(wiring.Component):
    """Shifts 64 bits right, rounds half up, and saturates to a word, one value a cycle."""

    s7_control: View
    s7_a: Signal
    s7_distance: Signal

    def __init__(self) -> None:
        super().__init__({"s7_control": In(CONTROL), "s7_a": In(64), "s7_distance": In(5)})
        self.s10_word = Signal(32, reset_less=True)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        s8_wanted = staged(m, "s8_wanted", self.s7_control.rounds)
        with m.If(self.s7_control.rounds):
            shifted = staged(m, "s8_shifted", self.s7_a.as_signed() >> self.s7_distance)
            last_out = Cat(Const(0, 1), self.s7_a[:31]).bit_select(self.s7_distance, 1)
            s8_rounds_up = staged(m, "s8_rounds_up", last_out)
        with m.If(s8_wanted):
            fits = shifted[31:].all() | ~shifted[31:].any()
            held = Mux(fits, shifted[:32], Mux(shifted[-1], _SMALLEST, _LARGEST))
            s9_word = staged(m, "s9_word", held)
            s9_rounds_up = staged(
                m, "s9_rounds_up", s8_rounds_up & fits & (shifted[:32] != _LARGEST)
            )
        with m.If(staged(m, "s9_wanted", s8_wanted)):
            m.d.sync += self.s10_word.eq(s9_word + s9_rounds_up)
        return m
