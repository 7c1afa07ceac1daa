"""IEEE 754 binary32 addition, division and square root of magnitudes: floats without a sign.

Each result is rounded to nearest even, and subnormals are kept. A NaN result may have any payload.

This logic is idle during look-ups. So every stage is described under the `If` that enables it,
and every value that is used twice is `named` there. Nothing toggles while a stage is idle, and a
compiled simulator skips it. Without this, the whole unit simulates at half the speed.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.lib.pipeline import View, named, staged
from nearmem.hdl.lib.streams import Channel, Port, fires
from nearmem.hdl.pool.multiply_add import INFINITY
from nearmem.hdl.pool.streams import offer

MAGNITUDE_BITS = 31
MAGNITUDE = Channel(value=MAGNITUDE_BITS)
_NAN = 0x7FC0_0000
_BIAS = 127
_EXPONENT_BITS = 10  # with a sign
# After the leading one come 23 bits of the result, and one to round by.
_STEPS_A_CYCLE, _CYCLES = 2, 12

_State = dict[str, View]


class Aligned(NamedTuple):
    """The registers between the two stages of an addition."""

    larger: View
    addend: View


@contextmanager
def stage(m: Module, name: str, source: Port) -> Iterator[Port]:
    """Gives the handshake of a pipeline stage. Registers that are `staged` inside load when
    `source` makes a transfer, which it can do in every second cycle."""
    port = Channel().create(path=(name,))
    m.d.comb += source.ready.eq(~port.valid)
    m.d.sync += port.valid.eq(Mux(port.valid, ~port.ready, source.valid))
    with m.If(fires(source)):
        yield port


def align(m: Module, name: str, a: View, b: View) -> Aligned:
    """The first stage of a + b."""
    a_leads = named(m, f"{name}_a_leads", a > b)
    larger = named(m, f"{name}_larger", Mux(a_leads, a, b))
    smaller = named(m, f"{name}_smaller", Mux(a_leads, b, a))
    # Both differences are taken while the comparison runs, which keeps them off the longest path.
    distance = Mux(a_leads, _exponent(a) - _exponent(b), _exponent(b) - _exponent(a))
    distance = named(m, f"{name}_distance", distance[:8])
    addend = _shifted_right(Cat(Const(0, 2), _significand(smaller)), distance)
    return Aligned(staged(m, f"{name}_augend", larger), staged(m, f"{name}_addend", addend))


def add_aligned(m: Module, name: str, operands: Aligned) -> View:
    """The second stage of a + b."""
    larger, addend = operands
    total = named(m, f"{name}_total", Cat(Const(0, 2), _significand(larger)) + addend)
    bits = named(m, f"{name}_bits", Mux(total[-1], Cat(total[:2].any(), total[2:]), total[:-1]))
    rounded = _rounded(named(m, f"{name}_exponent", _exponent(larger) + total[-1]), bits)
    return staged(m, f"{name}_sum", Mux(_is_special(larger), larger, rounded))


def from_integer(m: Module, name: str, integer: View) -> View:
    """A register that holds an integer from 1 to 2**23 as a magnitude."""
    as_subnormal = Cat(integer, Const(0, MAGNITUDE_BITS - len(integer)))  # which counts 2**-149
    exponent, significand = _normalised(m, as_subnormal)
    return staged(m, name, Cat(significand[:23], (exponent + 149)[:8]))


class Divider(wiring.Component):
    """`o.value = i.dividend / i.divisor`, in 16 cycles, and one every 13.

    The divisor must be neither zero nor subnormal.
    """

    i: Port
    o: Port

    def __init__(self) -> None:
        operands = Channel(dividend=MAGNITUDE_BITS, divisor=MAGNITUDE_BITS)
        super().__init__({"i": In(operands), "o": Out(MAGNITUDE)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        a, b = self.i.dividend, self.i.divisor
        with stage(m, "unpacked", self.i) as unpacked:
            exponent, significand = _normalised(m, a)
            dividend = staged(m, "dividend", significand)
            divisor = staged(m, "divisor", _significand(b))
            exponent = staged(m, "exponent", _fitted(exponent - b[23:] + _BIAS))
            is_special = staged(m, "is_special", (a == 0) | _is_special(a) | _is_special(b))
            by_special = Mux(_is_special(a) | (b != INFINITY), _NAN, 0)
            special = staged(m, "special", Mux(_is_special(b), by_special, a))

        is_less = named(m, "is_less", dividend < divisor)
        divided, found = _iterate(
            m,
            unpacked,
            _divide,
            remainder=((dividend << is_less) - divisor)[:24],
            divisor=divisor,
            exponent=_fitted(exponent - is_less),
            is_special=is_special,
            special=special,
        )
        with stage(m, "shifted", divided) as shifted:
            exponent = found["exponent"]
            places = named(m, "places", Mux(exponent < 1, 1 - exponent, 0)[:8])
            bits = _shifted_right(Cat(found["remainder"].any(), found["result"]), places)
            bits = staged(m, "quotient_bits", bits)
            exponent = staged(m, "quotient_exponent", Mux(exponent < 1, 1, exponent)[:9])
            is_special = staged(m, "quotient_is_special", found["is_special"])
            special = staged(m, "quotient_special", found["special"])
        with stage(m, "rounded", shifted) as rounded:
            value = staged(m, "quotient", Mux(is_special, special, _rounded(exponent, bits)))
        offer(m, self.o, rounded.valid, value=value)
        m.d.comb += rounded.ready.eq(self.o.ready)
        return m


class SquareRoot(wiring.Component):
    """`o.value = sqrt(i.value)`, in 15 cycles, and one every 13."""

    i: Port
    o: Port

    def __init__(self) -> None:
        super().__init__({"i": In(MAGNITUDE), "o": Out(MAGNITUDE)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        with stage(m, "unpacked", self.i) as unpacked:
            exponent, significand = _normalised(m, self.i.value)
            exponent = staged(m, "exponent", exponent)
            significand = staged(m, "significand", significand)
            square = staged(m, "square", self.i.value)

        # An odd power of two, which the bias makes even, goes into the radicand: 1 <= radicand < 4.
        radicand = named(m, "radicand", significand << ~exponent[0])
        extracted, found = _iterate(
            m,
            unpacked,
            _extract_root,
            remainder=Cat((radicand[23:] - 1)[:2], Const(0, 24)),
            radicand=Cat(Const(0, 1), radicand[:23]),
            exponent=(exponent + _BIAS)[1:9],
            square=square,
        )
        with stage(m, "rounded", extracted) as rounded:
            square = found["square"]
            bits = named(m, "root_bits", Cat(found["remainder"].any(), found["result"]))
            root = _rounded(found["exponent"], bits)
            value = staged(m, "root", Mux((square == 0) | _is_special(square), square, root))
        offer(m, self.o, rounded.valid, value=value)
        m.d.comb += rounded.ready.eq(self.o.ready)
        return m


def _divide(m: Module, state: _State) -> _State:
    """One step of long division."""
    doubled = named(m, "doubled", state["remainder"].shift_left(1))
    difference = named(m, "difference", doubled - state["divisor"])
    is_short = difference[-1]
    return {
        "remainder": Mux(is_short, doubled, difference),
        "result": Cat(~is_short, state["result"]),
    }


def _extract_root(m: Module, state: _State) -> _State:
    """One step of the square root by hand, which brings down two bits of the radicand."""
    widened = named(m, "widened", Cat(state["radicand"][-2:], state["remainder"]))
    difference = named(m, "difference", widened - Cat(Const(1, 2), state["result"]))
    is_short = difference[-1]
    return {
        "remainder": Mux(is_short, widened, difference),
        "result": Cat(~is_short, state["result"]),
        "radicand": state["radicand"].shift_left(2),
    }


def _iterate(
    m: Module, source: Port, step: Callable[[Module, _State], _State], **first: View
) -> tuple[Port, _State]:
    """A stage that holds its operands until `step` has found every bit of `result`.

    Returns its handshake and its registers.
    """
    port = Channel().create(path=("iterated",))
    cycles_left = Signal(range(_CYCLES + 1))
    m.d.comb += source.ready.eq((cycles_left == 0) & (~port.valid | port.ready))
    m.d.sync += port.valid.eq((cycles_left == 1) | port.valid & ~port.ready)
    with m.If(fires(source)):
        first["result"] = Const(1, 25)
        registers = {key: staged(m, f"iterated_{key}", value) for key, value in first.items()}
        m.d.sync += cycles_left.eq(_CYCLES)
    with m.If(cycles_left != 0):
        state = dict(registers)
        for _ in range(_STEPS_A_CYCLE):
            changed = step(m, state)
            state |= {key: value[: len(state[key])] for key, value in changed.items()}
        m.d.sync += [registers[key].eq(state[key]) for key in changed]
        m.d.sync += cycles_left.eq(cycles_left - 1)
    return port, registers


def _is_special(magnitude: View) -> View:
    """An infinity or a NaN."""
    return magnitude[23:].all()


def _exponent(magnitude: View) -> View:
    return magnitude[23:] | (magnitude[23:] == 0)


def _significand(magnitude: View) -> View:
    return Cat(magnitude[:23], magnitude[23:].any())


def _fitted(exponent: View) -> View:
    return exponent[:_EXPONENT_BITS].as_signed()


def _normalised(m: Module, magnitude: View) -> tuple[View, View]:
    """The exponent and the significand, with the leading one of a subnormal moved to the top."""
    zeros: View = Const(0, 5)
    for place in range(23):
        zeros = Mux(magnitude[place], 23 - place, zeros)
    zeros = named(m, "leading_zeros", Mux(magnitude[23:].any(), 0, zeros))
    return _fitted(_exponent(magnitude) - zeros), (_significand(magnitude) << zeros)[:24]


def _shifted_right(bits: View, places: View) -> View:
    """What is shifted out is folded into bit 0, the sticky bit."""
    kept = Mux(places[5:].any(), 0, Const(2 ** len(bits) - 1) << places[:5])
    return bits >> places | (bits & ~kept).any()


def _rounded(exponent: View, bits: View) -> View:
    """`bits` are a sticky bit, a bit to round by, and the significand. `exponent` is at least 1."""
    sticky, half, significand = bits[0], bits[1], bits[2:]
    up = half & (sticky | significand[0])
    # Without a leading one it is subnormal. A carry out of the rounding adds 1 to the exponent.
    truncated = Cat(significand[:23], Mux(significand[23], exponent, 0))
    magnitude = (truncated + up)[:MAGNITUDE_BITS]
    return Mux(exponent >= 0xFF, INFINITY, magnitude)
