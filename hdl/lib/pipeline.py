"""The signals of a pipelined datapath, for all blocks."""

from contextlib import nullcontext
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data

# Amaranth makes a view's fields, and many values, at run time, out of a type checker's sight.
View = Any


def named(m: Module, name: str, value: View) -> View:
    """`value` as a signal, so that it is computed once and shows in waveforms."""
    signal = Signal.like(value, name=name)
    m.d.comb += signal.eq(value)
    return signal


def staged(m: Module, name: str, value: View, enable: Value | None = None) -> View:
    """`value` a cycle later. The register has no reset, which saves area and simulation time.

    With `enable`, it is loaded only while that is high, so synthesis can gate its clock.
    """
    register = Signal.like(value, name=name, reset_less=True)
    with nullcontext() if enable is None else m.If(enable):
        m.d.sync += register.eq(value)
    return register


def packed(layout: data.StructLayout, others: int = 0, /, **fields: View) -> View:
    """A struct as one expression, which simulates faster than an assignment to each field."""
    parts = (
        Cat(fields.get(str(name), Const(others, each.width)), Const(0, each.width))[: each.width]
        for name, each in layout
    )
    return layout(Cat(parts))


def select(condition: Value, chosen: Value, otherwise: Value) -> Value:
    """A `Mux` for a condition that follows the data. It makes the same gates, but in a compiled
    simulator it is no branch, which the processor would mispredict half the time."""
    selected: Value = otherwise ^ Mux(condition, chosen ^ otherwise, 0)
    return selected


def delay_line(
    m: Module, name: str, value: Value, cycles: int, enables: Value | None = None
) -> list[Value]:
    """`value` after 1, 2 and so on up to `cycles` cycles. `enables` has a bit for each stage."""
    stages = [value]
    for cycle in range(1, cycles + 1):
        enable = None if enables is None else enables[cycle - 1]
        stages.append(staged(m, f"{name}{cycle}", stages[-1], enable))
    return stages[1:]
