"""Finds the usable cells in a user's Liberty files."""

import math
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from nearmem.models.errors import InputError
from nearmem.sims.silicon.cells import EDGES, FlipFlop, Gate, Input, Library, Table
from nearmem.sims.silicon.files import library_files
from nearmem.sims.silicon.liberty import Group, parse

_UNREAD = re.compile(r".*(power|current_|ccsn_|receiver_|ecsm_|waveform).*")
_PICOSECONDS = {"fs": 1e-3, "ps": 1.0, "ns": 1e3, "us": 1e6}
_FEMTOFARADS = {"ff": 1.0, "pf": 1e3}
_SPECIAL = {"dont_use", "pad_cell", "is_macro_cell", "is_isolation_cell", "is_level_shifter"}
_SPECIAL |= {"always_on"}
_WITH_STATE = ("ff", "latch", "statetable", "ff_bank", "latch_bank", "bus", "bundle", "memory")
_SENSES = ("positive_unate", "negative_unate")
_PIN_NAMES = "ABCDEF"  # ABC maps to gates of at most six inputs
_NAME = re.compile(r"[A-Za-z_][\w\[\]]*")
_LITERAL = re.compile(r"[( ]*(!?)[( ]*(\w+)[) ]*('?)[) ]*")
_DELAY_AXES = ("input_net_transition", "total_output_net_capacitance")
_SETUP_AXES = ("related_pin_transition", "constrained_pin_transition")


def read_library(path: Path, dont_use: Sequence[str] = ()) -> Library:
    """The gates with one output, and the smallest flip-flop. `dont_use` has shell patterns."""
    gates: list[Gate] = []
    flip_flops: list[FlipFlop] = []
    for file, reader, cell in _cells(path, dont_use):
        try:
            if _number(cell.attributes.get("area", "0")) > 0:
                gates += reader.gates(cell)
                flip_flops += reader.flip_flops(cell)
        except (KeyError, ValueError) as error:
            fault = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(f"{file}, cell {cell.name!r}: {fault}") from None
    keyed = {f"gate{number}": gate for number, gate in enumerate(sorted(gates))}
    found = {
        "flip-flop for the rising edge": flip_flops,
        "inverter": _with_one_input(keyed, "negative_unate"),
        "buffer": (buffers := _with_one_input(keyed, "positive_unate")),
        "AND, NAND, OR or NOR gate of two inputs": [
            gate
            for gate in gates
            if [pin.sense in _SENSES for pin in gate.inputs.values()] == [True, True]
        ],
    }
    if lacking := [kind for kind, cells in found.items() if not cells]:
        raise InputError(
            f"{path} has no usable {', and no '.join(lacking)}. A cell needs an area and tables "
            "of delay; if the library comes as several files, give their folder"
        )
    flip_flop = min(flip_flops, key=lambda each: (each.area_um2, each.name))
    slope = flip_flop.clock.ps_per_ff
    buffer = min(buffers, key=lambda key: abs(keyed[key].inputs["A"].ps_per_ff - slope))
    return Library(keyed, flip_flop, buffer)


def _with_one_input(gates: dict[str, Gate], sense: str) -> list[str]:
    return [
        key for key, gate in gates.items() if [p.sense for p in gate.inputs.values()] == [sense]
    ]


def _cells(path: Path, dont_use: Sequence[str]) -> Iterator[tuple[str, "_Reader", Group]]:
    homes: dict[str, str] = {}
    for source in library_files(path):
        file = source.name
        for library in parse(source, _UNREAD):
            reader = _Reader(file, library)
            for cell in library.all("cell"):
                if cell.name in homes:
                    raise InputError(
                        f"the cell {cell.name!r} is in {homes[cell.name]} and again in {file}; "
                        "give the files of one corner only"
                    )
                homes[cell.name] = file
                is_special = any(cell.attributes.get(each) == "true" for each in _SPECIAL)
                is_unwanted = any(fnmatchcase(cell.name, each) for each in dont_use)
                if not is_special and not is_unwanted:
                    yield file, reader, cell
    for pattern in dont_use:
        if not any(fnmatchcase(name, pattern) for name in homes):
            raise InputError(f"no cell of {path} matches {pattern!r}, which is not to be used")


class _Reader:
    """Reads cells in the units of their library. One of another kind yields nothing."""

    def __init__(self, file: str, library: Group) -> None:
        def unit(name: str, default: str, scales: dict[str, float]) -> float:
            text = library.attributes.get(name, default)
            found = re.fullmatch(r"(\d+\.?\d*)[\s,]*(\w+)", text.lower())
            if not found or found[2] not in scales or not float(found[1]):
                expected = f"a number and {' or '.join(scales)}"
                raise InputError(f"{file}: its {name} is {text!r}; expected {expected}")
            return float(found[1]) * scales[found[2]]

        self._ps = unit("time_unit", "1ns", _PICOSECONDS)  # Liberty's default
        self._ff = unit("capacitive_load_unit", "", _FEMTOFARADS)
        self._default_load = library.attributes.get("default_input_pin_cap", "0")
        self._templates = {each.name: each.attributes for each in library.all("lu_table_template")}

    def gates(self, cell: Group) -> Iterator[Gate]:
        inputs, outputs = _pins(cell, "input"), list(_pins(cell, "output").values())
        if any(map(cell.all, _WITH_STATE)) or len(outputs) != 1 or _pins(cell, "inout"):
            return
        function = outputs[0].attributes.get("function", "")
        arcs = {name: _arcs(outputs[0], name, "combinational") for name in inputs}
        if (
            0 < len(inputs) <= len(_PIN_NAMES)
            and set(_NAME.findall(function)) == set(inputs)
            and "three_state" not in outputs[0].attributes
            and all(arcs.values())
        ):
            names = dict(zip(inputs, _PIN_NAMES, strict=False))
            plain = "".join(_NAME.sub(lambda pin: names[pin[0]], function).split())
            plain = re.sub(r"(?<=[\w)'])(?=[\w(!])", "*", plain)  # side by side means AND
            if not _is_formula(plain):
                raise ValueError(f"cannot read the function {function!r}")
            pins = {names[name]: self._input(pin, arcs[name]) for name, pin in inputs.items()}
            yield Gate(cell.name, _number(cell.attributes["area"]), plain, pins)

    def flip_flops(self, cell: Group) -> Iterator[FlipFlop]:
        """Any set or reset that it has stays unused."""
        inputs = _pins(cell, "input")
        for state in cell.all("ff"):
            clock, clock_is_inverted = _literal(state.attributes.get("clocked_on", ""))
            data, inverts = _literal(state.attributes.get("next_state", ""))
            if clock_is_inverted or not {clock, data} <= set(inputs):
                continue
            checks = _arcs(inputs[data], clock, "setup_rising")
            variables = [each.strip() for each in state.name.split(",")]
            for output in _pins(cell, "output").values():
                variable, is_inverted = _literal(output.attributes.get("function", ""))
                if (
                    checks
                    and variable in variables
                    and (arcs := _arcs(output, clock, "rising_edge"))
                ):
                    yield FlipFlop(
                        name=cell.name,
                        area_um2=_number(cell.attributes["area"]),
                        inverts=inverts ^ is_inverted ^ (variable != variables[0]),
                        clock=self._input(inputs[clock], arcs),
                        data_load_ff=self._load_ff(inputs[data]),
                        setups=[self._worst(checks, f"{e}_constraint", _SETUP_AXES) for e in EDGES],
                    )

    def _load_ff(self, pin: Group) -> float:
        return _number(pin.attributes.get("capacitance", self._default_load)) * self._ff

    def _input(self, pin: Group, arcs: list[Group]) -> Input:
        senses = {arc.attributes.get("timing_sense", "") for arc in arcs}
        delays = [self._worst(arcs, f"cell_{edge}", _DELAY_AXES) for edge in EDGES]
        if any(np.max(table.values) <= 0 for table in delays):
            raise ValueError(f"its pin {pin.name!r} has no delay above 0")
        return Input(
            load_ff=self._load_ff(pin),
            sense=next((sense for sense in _SENSES if senses == {sense}), "non_unate"),
            delays=delays,
            transitions=[self._worst(arcs, f"{edge}_transition", _DELAY_AXES) for edge in EDGES],
        )

    def _worst(self, arcs: list[Group], kind: str, axes: tuple[str, str]) -> Table:
        """A pin may have an arc for each state of the other pins."""
        tables = [self._table(table, axes) for arc in arcs for table in arc.all(kind)]
        if not tables:
            raise KeyError(kind)
        rows, columns, _ = tables[0]
        values = [
            [max(each.at(row, column) for each in tables) for column in columns] for row in rows
        ]
        return Table(rows, columns, values)

    def _table(self, table: Group, axes: tuple[str, str]) -> Table:
        """Its axes may come in either order, and it need not have both."""
        given = ({} if table.name == "scalar" else self._templates[table.name]) | table.attributes
        indices = {
            given[f"variable_{n}"]: _numbers(given[f"index_{n}"])
            for n in (1, 2, 3)
            if f"variable_{n}" in given
        }
        if strays := set(indices) - set(axes):
            raise ValueError(f"its {table.kind} depends on {min(strays)!r}; expected {axes}")
        values = np.array(_numbers(given["values"])) * self._ps
        points = [indices.get(axis, [0.0]) for axis in axes]
        if len(values) != math.prod(map(len, points)) or any(p != sorted(set(p)) for p in points):
            raise ValueError(f"its {table.kind} needs rising indices, and a value for each pair")
        grid = values.reshape(len(points[0]), -1, order="C" if [*indices][:1] == [axes[0]] else "F")
        scales = [self._ff if axis.endswith("capacitance") else self._ps for axis in axes]
        rows, columns = (
            [point * scale for point in each] if len(each) > 1 else [0.0, 1.0]
            for each, scale in zip(points, scales, strict=True)
        )
        return Table(rows, columns, np.broadcast_to(grid, (len(rows), len(columns))).tolist())


def _pins(cell: Group, direction: str) -> dict[str, Group]:
    """One group may describe several pins."""
    pins = (pin for pin in cell.all("pin") if pin.attributes.get("direction") == direction)
    return {name.strip(): pin for pin in pins for name in pin.name.split(",")}


def _arcs(pin: Group, related: str, kind: str) -> list[Group]:
    return [
        arc
        for arc in pin.all("timing")
        if related in arc.attributes.get("related_pin", "").split()
        and arc.attributes.get("timing_type", "combinational").startswith(kind)
    ]


def _literal(function: str) -> tuple[str, bool]:
    """The one name in a function, and whether it is inverted."""
    found = _LITERAL.fullmatch(function)
    return (found[2], bool(found[1]) != bool(found[3])) if found else ("", False)


def _is_formula(function: str) -> bool:
    """Whether Liberty's operators join the pins."""
    rest, count = re.sub(r"[A-F01]", "x", function), 1
    while count:
        rest, count = re.subn(r"!x|x'|\(x\)|x[&*|+^]x", "x", rest)
    return rest == "x"


def _numbers(text: str) -> list[float]:
    return [_number(word) for word in text.replace(",", " ").split() or [text]]


def _number(text: str) -> float:
    if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text) or abs(float(text)) > 1e12:
        raise ValueError(f"expected a number, not {text[:40]!r}")
    return float(text)
