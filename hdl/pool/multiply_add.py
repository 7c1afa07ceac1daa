"""IEEE 754 binary32 fused multiply-add, with no value wider than 64 bits.

The 48-bit product and the 24-bit addend each start at the top of a 51-bit frame, and the one with
the smaller exponent moves right, folding the bits that it loses into bit 0. Operands are not
normalised first. That is safe, because bits are lost only if they lie at least two places below
the last bit of the result.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.lib.pipeline import View, named, select, staged

LATENCY_CYCLES = 6
ONE = 0x3F80_0000
MINUS_ZERO = 0x8000_0000
INFINITY = 0x7F80_0000
NEW_NAN = 0xFFC0_0000
_FRAME_BITS = 51
_SUM_BITS = _FRAME_BITS + 1
_FAR = 63  # a shift that leaves only the sticky bit
_EXPONENT_BITS = 9
_KEPT_BITS = 32  # the result's 24, one to round by, and the 7 by which they may yet move up
# For each nibble, two bits that count its leading zeros, up to three.
_NIBBLE_ZEROS = sum(min(4 - nibble.bit_length(), 3) << 2 * nibble for nibble in range(16))

_Stage = Callable[[str, View], View]
"""Makes one of a stage's registers, from its name and its next value."""


class _Float(NamedTuple):
    bits: Value
    sign: Value
    exponent: Value
    significand: Value
    is_special: Value
    """An infinity or a NaN."""


class _Product(NamedTuple):
    product: Value
    addend: Value
    addend_leads: Value
    distance: Value
    """How far the other term moves right, less one if that is the product."""
    subtract: Value


class _Sum(NamedTuple):
    total: Value
    exponent: Value
    flags: Value
    """The sign, then whether an operand was special."""


class MultiplyAdd(wiring.Component):
    """`result = a * b * 2**boost + c`, rounded once, `LATENCY_CYCLES` later.

    It takes new operands every cycle, rounds to nearest even and keeps subnormals. A NaN operand
    comes out quiet, the first of (c, a, b); an invalid operation gives 0xFFC00000.

    `boost` widens narrow rows at no cost: FP16 and 8-bit integers are merely wired into the bits
    of `a`, which makes them too small by a fixed power of two.

    Stage n loads its registers only while bit n of `enables` is high, which it must be n cycles
    after the operands.
    """

    a: Signal
    b: Signal
    boost: Signal
    c: Signal
    enables: Signal
    result: Signal

    def __init__(self) -> None:
        operands = {"a": In(32), "b": In(32), "boost": In(8), "c": In(32)}
        super().__init__({**operands, "enables": In(LATENCY_CYCLES), "result": Out(32)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        a, b, c = _unpack(m, "a", self.a), _unpack(m, "b", self.b), _unpack(m, "c", self.c)
        # Added to a's exponent, this gives that of the product's bit 47, in two's complement.
        b = b._replace(exponent=named(m, "offset", (b.exponent + self.boost + (1024 - 126))[:10]))
        stages = [partial(staged, m, enable=self.enables[n]) for n in range(LATENCY_CYCLES)]
        total = _align_and_add(m, stages[1], stages[2], *_multiply(m, stages[0], a, b, c))
        total = _normalise_bits(m, stages[4], _normalise_bytes(stages[3], total))
        m.d.comb += self.result.eq(_round(m, stages[5], total))
        return m


def _unpack(m: Module, name: str, bits: Value) -> _Float:
    field = bits[23:31]
    is_tiny = named(m, f"{name}_is_tiny", field == 0)
    return _Float(
        bits=bits,
        sign=bits[31],
        exponent=named(m, f"{name}_exponent", field | is_tiny),
        significand=named(m, f"{name}_significand", Cat(bits[:23], ~is_tiny)),
        is_special=named(m, f"{name}_is_special", field == 0xFF),
    )


def _special_result(a: _Float, b: _Float, c: _Float) -> View:
    """The answer when any operand is an infinity or a NaN."""
    sign = a.sign ^ b.sign
    invalid = (a.significand == 0) | (b.significand == 0) | c.is_special & (sign != c.sign)
    infinite = Mux(invalid, NEW_NAN, Cat(Const(INFINITY, 31), sign))
    result: Value = Mux(a.is_special | b.is_special, infinite, c.bits)
    for operand in (b, a, c):
        quiet = Cat(operand.bits[:22], Const(0x1FF), operand.sign)
        result = Mux(operand.is_special & operand.bits[:23].any(), quiet, result)
    return result


def _multiply(
    m: Module, stage: _Stage, a: _Float, b: _Float, c: _Float
) -> tuple[_Product, Value, Value]:
    # A special result takes the addend's place, and passes through the later stages unchanged.
    is_special = named(m, "is_special", a.is_special | b.is_special | c.is_special)
    addend = named(m, "addend", Mux(is_special, _special_result(a, b, c), c.bits))
    sign = named(m, "product_sign", a.sign ^ b.sign)
    exponent: Value = named(m, "product_exponent", (a.exponent + b.exponent)[:10])
    lead = named(m, "lead", (exponent - c.exponent)[:10])
    negligible = named(m, "negligible", is_special | (a.significand == 0) | (b.significand == 0))
    addend_leads = named(m, "addend_is_larger", negligible | lead[-1])
    gap = named(m, "gap", lead[:-1] ^ Mux(lead[-1], 0x1FF, 0))
    terms = _Product(
        stage("product", a.significand * b.significand),
        stage("addend_significand", Cat(addend[:23], c.significand[23] | is_special)),
        stage("addend_leads", addend_leads),
        stage("distance", Mux(negligible | (gap[6:] != 0), _FAR, gap[:6])),
        stage("signs_differ", sign ^ c.sign),
    )
    addend_exponent = Mux(is_special, 0xFF, c.exponent)
    exponent = select(addend_leads, addend_exponent, exponent[:_EXPONENT_BITS])
    flags = Cat(select(addend_leads, addend[31], sign), is_special)
    return terms, stage("exponent1", exponent), stage("flags1", flags)


def _align_and_add(
    m: Module, first: _Stage, second: _Stage, terms: _Product, exponent: Value, flags: Value
) -> _Sum:
    """Two stages."""
    product = terms.product.shift_left(_FRAME_BITS - len(terms.product))
    addend = terms.addend.shift_left(_FRAME_BITS - len(terms.addend))
    smaller = named(m, "smaller", select(terms.addend_leads, product[1:], addend))
    lost = smaller & Const(2**_FAR - 1) >> ~terms.distance
    leading = first("leading", select(terms.addend_leads, addend, product))
    trailing = first("trailing", smaller >> terms.distance | (lost != 0))
    subtract = first("subtract", terms.subtract)
    exponent, flags = first("exponent2", exponent), first("flags2", flags)

    signed = trailing ^ Mux(subtract, 2**_SUM_BITS - 1, 0)
    forward = named(m, "forward", (leading + signed + subtract)[:_SUM_BITS])
    backward = named(m, "backward", (trailing - leading)[:_SUM_BITS])
    turns = named(m, "turns", subtract & ~backward[-1])
    sign = select(turns, ~flags[0] & forward[-1], flags[0])  # x - x is +0
    return _Sum(
        second("total", select(turns, backward, forward)),
        second("exponent3", exponent),
        second("flags3", Cat(sign, flags[1])),
    )


def _normalise_bytes(stage: _Stage, value: _Sum) -> _Sum:
    """Moves the leading one into the top byte, but only as far as the least exponent allows."""
    total, exponent, flags = value
    shift: Value = Const(_SUM_BITS // 8 * 8)
    kept: Value = _kept(total.shift_left(_SUM_BITS // 8 * 8))
    for places in reversed(range(0, _SUM_BITS - 8, 8)):
        stops = (total[-places - 8 :][:8] != 0) | (exponent < places + 8)
        shift, kept = Mux(stops, places, shift), Mux(stops, _kept(total.shift_left(places)), kept)
    return _Sum(
        stage("coarse_total", kept),
        stage("coarse_exponent", (exponent - shift)[:_EXPONENT_BITS]),
        stage("coarse_flags", flags),
    )


def _kept(total: Value) -> View:
    """The top of a sum, and below it a sticky bit for the rest."""
    kept: Value = Cat(
        total[: _SUM_BITS - _KEPT_BITS] != 0, total[_SUM_BITS - _KEPT_BITS : _SUM_BITS]
    )
    return kept


def _normalise_bits(m: Module, stage: _Stage, value: _Sum) -> _Sum:
    """Moves the leading one to the top. A false one stops it at the least exponent."""
    total, exponent, flags = value
    byte = named(m, "top_byte", total[-8:] | Mux(exponent[3:] == 0, 0x80 >> exponent[:3], 0))
    is_low = named(m, "is_low", byte[4:] == 0)
    nibble = select(is_low, byte[:4], byte[4:])
    shift = named(m, "shift", Cat(Const(_NIBBLE_ZEROS, 32).word_select(nibble, 2), is_low))
    return _Sum(
        stage("fine_total", (total << shift)[: len(total)]),
        stage("fine_exponent", (exponent - shift)[:_EXPONENT_BITS]),
        stage("fine_flags", flags),
    )


def _round(m: Module, stage: _Stage, value: _Sum) -> View:
    significand, half, rest = value.total[-24:], value.total[-25], value.total[:-25]
    up = half & ((rest != 0) | significand[0])
    # The leading one adds 1 to the exponent, and so does a carry out of the rounding.
    exponent = named(m, "final_exponent", Mux(significand[-1], value.exponent, 0))
    magnitude = (Cat(Const(0, 23), exponent) + significand + up)[:31]
    overflows = (exponent >= 0xFE) & ~value.flags[1]
    return stage("rounded", Cat(Mux(overflows, INFINITY, magnitude), value.flags[0]))
