"""What each of Yosys's combinational cells computes, and an order in which to compute them."""

import operator
from collections.abc import Callable, Iterator
from graphlib import CycleError, TopologicalSorter

from nearmem.sims.native.backends.simd import integers
from nearmem.sims.native.backends.simd.integers import Bits, any_set, bitwise, extend
from nearmem.sims.native.backends.simd.rtlil import Cell
from nearmem.sims.native.backends.simd.words import Node

# These take operands of their result's width.
_ARITHMETIC: dict[str, Callable[[Bits, Bits], Bits]] = {
    "$not": lambda a, _: bitwise(operator.invert, a),
    "$and": lambda a, b: bitwise(operator.and_, a, b),
    "$or": lambda a, b: bitwise(operator.or_, a, b),
    "$xor": lambda a, b: bitwise(operator.xor, a, b),
    "$neg": lambda a, _: integers.negate(a),
    "$add": integers.add,
    "$sub": integers.subtract,
    "$mul": integers.multiply,
}
# These take operands of one width, and whether they are signed.
_TESTS: dict[str, Callable[[Bits, Bits, bool], Node]] = {
    "$reduce_or": lambda a, *_: any_set(a),
    "$reduce_bool": lambda a, *_: any_set(a),
    "$reduce_and": lambda a, *_: integers.matches(a, "1" * len(a)),
    "$reduce_xor": lambda a, *_: integers.parity(a),
    "$eq": lambda a, b, _: integers.equal(a, b),
    "$ne": lambda a, b, _: ~integers.equal(a, b),
    "$lt": integers.less,
    "$ge": lambda a, b, signed: ~integers.less(a, b, signed),
    "$gt": lambda a, b, signed: integers.less(b, a, signed),
    "$le": lambda a, b, signed: ~integers.less(b, a, signed),
}
_SHIFTS = ("$shl", "$shr", "$sshr", "$shift")
_DIVISIONS = ("$divfloor", "$modfloor")
_BITWISE = ("$not", "$and", "$or", "$xor", "$mux")
KINDS = {*_ARITHMETIC, *_TESTS, *_SHIFTS, *_DIVISIONS, "$mux", "$match"}


def evaluate(cell: Cell, inputs: dict[str, Bits]) -> Bits:
    kind, a, b = cell.kind, inputs["A"], inputs.get("B", [])
    width, signed = len(cell.ports["Y"]), bool(cell.number("A_SIGNED"))
    if kind == "$mux":
        return integers.select(any_set(inputs["S"]), b, a)
    if kind == "$match":
        return [(integers.matches(a, cell.parameters["PATTERN"]), 0)]
    if kind in _ARITHMETIC:
        return _ARITHMETIC[kind](extend(a, width, signed), extend(b, width, signed))
    if kind in _TESTS:
        width = max(len(a), len(b))
        return [(_TESTS[kind](extend(a, width, signed), extend(b, width, signed), signed), 0)]
    a = extend(a, max(len(a), width), signed)
    if kind in _DIVISIONS:
        return integers.divide(a, extend(b, len(a), signed), signed)[_DIVISIONS.index(kind)]
    if kind == "$sshr":  # inverted twice, the zeros that come in are copies of the sign
        signs = a[-1:] * len(a)
        moved = integers.shift(bitwise(operator.xor, a, signs), b, left=False)
        return bitwise(operator.xor, moved, signs)[:width]
    return integers.shift(a, b, left=kind == "$shl")[:width]


def in_order(cells: list[Cell]) -> list[Cell]:
    """Each cell comes after those that drive its inputs. Its output is the port Y.

    One bit of a bitwise cell may depend on another. Such a cell is split into a cell for each bit.
    """
    while True:
        drivers = {net: cell for cell in cells for net in cell.ports["Y"]}
        needs = {cell: [drivers[net] for net in _inputs(cell) if net in drivers] for cell in cells}
        try:
            return list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            loop = {c for c in error.args[1] if c.kind in _BITWISE and len(c.ports["Y"]) > 1}
            if not loop:
                raise
            cells = [part for cell in cells for part in (_split(cell) if cell in loop else [cell])]


def _inputs(cell: Cell) -> Iterator[int]:
    return (net for name, nets in cell.ports.items() if name != "Y" for net in nets)


def _split(cell: Cell) -> Iterator[Cell]:
    for bit in range(len(cell.ports["Y"])):
        ports = {name: nets if name == "S" else [nets[bit]] for name, nets in cell.ports.items()}
        yield Cell(cell.kind, ports)
