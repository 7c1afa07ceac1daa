"""The multipliers. Each takes operands in every cycle."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In

from nearmem.hdl.dpu.interface import MULTIPLY_FUNCTION
from nearmem.hdl.dpu.stages import CONTROL
from nearmem.hdl.lib.pipeline import View, staged
from nearmem.hdl.lib.registers import layout


class _Multiplier(wiring.Component):
    s7_control: View
    s7_a: Signal
    s7_b: Signal

    def __init__(self) -> None:
        super().__init__({"s7_control": In(CONTROL), "s7_a": In(32), "s7_b": In(32)})


def _extended(bits: Value, is_signed: Value) -> View:
    return Cat(bits, bits[-1] & is_signed).as_signed()


class NarrowMultiplier(_Multiplier):
    """One byte of each operand, multiplied and shifted. Zero for any other instruction."""

    def __init__(self) -> None:
        super().__init__()
        self.s10_product = Signal(32, reset_less=True)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        control = self.s7_control
        function: View = layout(MULTIPLY_FUNCTION)(Cat(control.funct3, control.funct7))
        a = Mux(control.narrow_multiply, self.s7_a.word_select(function.a_byte, 8), 0)
        b = self.s7_b.word_select(function.b_byte, 8)
        s8_a = staged(m, "s8_a", _extended(a, function.a_signed))
        s8_b = staged(m, "s8_b", _extended(b, function.b_signed))
        s9_shift = staged(m, "s9_shift", staged(m, "s8_shift", function.shift_bytes))
        m.d.sync += self.s10_product.eq(staged(m, "s9_product", s8_a * s8_b) << (s9_shift << 3))
        return m


class WideMultiplier(_Multiplier):
    """RISC-V's mul, mulh, mulhsu and mulhu, from four products that each fit an FPGA's 18 x 18."""

    def __init__(self) -> None:
        super().__init__()
        self.s12_product = Signal(64, reset_less=True)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        funct3 = self.s7_control.funct3
        a = staged(m, "s8_a", _extended(self.s7_a, funct3[:2] != 0b11))
        b = staged(m, "s8_b", _extended(self.s7_b, ~funct3[1]))
        a_high, b_high = a[16:].as_signed(), b[16:].as_signed()
        low = staged(m, "s9_low", a[:16] * b[:16])
        high = staged(m, "s9_high", (a_high * b_high)[:32])
        crossed = staged(m, "s9_left", a_high * b[:16]), staged(m, "s9_right", a[:16] * b_high)
        middle = Signal(signed(48), name="s10_middle", reset_less=True)
        m.d.sync += middle.eq(crossed[0] + crossed[1])
        outer = staged(m, "s10_outer", Cat(low, high))
        product = Cat(outer[:16], (outer[16:] + middle)[:48])
        m.d.sync += self.s12_product.eq(staged(m, "s11_product", product))
        return m
