"""The cells that a block is mapped to, with times in ps, loads in fF and areas in µm²."""

from bisect import bisect
from collections.abc import Iterable, Iterator
from statistics import mean, median
from typing import NamedTuple

import numpy as np

CLOCK, DATA, OUTPUT = "CLK", "D", "Y"
EDGES = ("rise", "fall")
_USUAL_FANOUT = 3
_POINTS = 7  # ABC takes only tables of their template's size


class Table(NamedTuple):
    """A time for each transition time at an input (the rows) and each load (the columns)."""

    rows: list[float]
    columns: list[float]
    values: list[list[float]]

    def at(self, row: float, column: float) -> float:
        """Interpolates, and extrapolates beyond the table, as Liberty's users do."""
        rows, columns, values = self
        i, j = bisect(rows, row, 1, len(rows) - 1), bisect(columns, column, 1, len(columns) - 1)
        down = (row - rows[i - 1]) / (rows[i] - rows[i - 1])
        across = (column - columns[j - 1]) / (columns[j] - columns[j - 1])
        above, below = values[i - 1], values[i]
        near = above[j - 1] + across * (above[j] - above[j - 1])
        return near + down * (below[j - 1] + across * (below[j] - below[j - 1]) - near)


class Input(NamedTuple):
    """A pin, and its arc to the cell's output. The pairs are for the output's `EDGES`."""

    load_ff: float
    sense: str
    delays: list[Table]
    transitions: list[Table]

    @property
    def ps_per_ff(self) -> float:
        """How weakly the cell drives a load."""
        _, loads, (delays, *_) = self.delays[0]
        return (delays[-1] - delays[0]) / (loads[-1] - loads[0])


class Gate(NamedTuple):
    name: str
    area_um2: float
    function: str
    inputs: dict[str, Input]


class FlipFlop(NamedTuple):
    name: str
    area_um2: float
    inverts: bool
    clock: Input
    data_load_ff: float
    setups: list[Table]
    """For each of the data's `EDGES`, by the transition times of the clock and of the data."""


class Library(NamedTuple):
    """Yosys and ABC know a gate by its key here, so no name of the user's gets into a script."""

    gates: dict[str, Gate]
    flip_flop: FlipFlop
    buffer: str
    """The one that drives a load most as the flip-flop does."""

    def as_liberty(self) -> str:
        flip_flop = self.flip_flop
        lines = [
            "library (cells) {",
            'delay_model : table_lookup; time_unit : "1ps"; capacitive_load_unit (1, ff);',
            "lu_table_template (table) { variable_1 : input_net_transition;",
            "variable_2 : total_output_net_capacitance;",
            f"index_1 ({_quoted(range(_POINTS))}); index_2 ({_quoted(range(_POINTS))}); }}",
            f"cell (flip_flop) {{ area : {flip_flop.area_um2};",
            f'ff (IQ, IQN) {{ clocked_on : "{CLOCK}";',
            f'next_state : "{"!" * flip_flop.inverts}{DATA}"; }}',
            *(f"pin ({pin}) {{ direction : input; }}" for pin in (CLOCK, DATA)),
            f'pin ({OUTPUT}) {{ direction : output; function : "IQ"; }} }}',
        ]
        for key, gate in self.gates.items():
            lines += [f"cell ({key}) {{ area : {gate.area_um2};", *_pins(gate), "}"]
        return "\n".join([*lines, "}\n"]).replace("; ", ";\n")

    def as_genlib(self) -> str:
        """ABC maps with one delay for each pin, which is 1 unless it is told.

        Here it is the gate's delay at a usual load, and what the pin costs the gate before it.
        """
        pins = [pin for gate in self.gates.values() for pin in gate.inputs.values()]
        load_ff = _USUAL_FANOUT * median(pin.load_ff for pin in pins)
        ps_per_ff = median(pin.ps_per_ff for pin in pins)
        transition_ps = median(
            pin.transitions[0].at(pin.delays[0].rows[0], load_ff) for pin in pins
        )
        lines = [f"GATE _const{value}_ 0 {OUTPUT}=CONST{value};" for value in (0, 1)]
        for key, gate in self.gates.items():
            area = 100 * gate.area_um2 / self.flip_flop.area_um2  # ABC rounds small numbers
            lines.append(f"GATE {key} {area:f} {OUTPUT}={gate.function};")
            for name, pin in gate.inputs.items():
                delay_ps = mean(table.at(transition_ps, load_ff) for table in pin.delays)
                delay_ps += ps_per_ff * pin.load_ff
                lines.append(f"PIN {name} UNKNOWN 1 999 {delay_ps:f} 0 {delay_ps:f} 0")
        return "\n".join([*lines, ""])


def _pins(gate: Gate) -> Iterator[str]:
    for name, pin in gate.inputs.items():
        yield f"pin ({name}) {{ direction : input; capacitance : {pin.load_ff}; }}"
    yield f'pin ({OUTPUT}) {{ direction : output; function : "{gate.function}";'
    for name, pin in gate.inputs.items():
        yield f'timing () {{ related_pin : "{name}"; timing_sense : {pin.sense};'
        for edge, delay, transition in zip(EDGES, pin.delays, pin.transitions, strict=True):
            yield _table(f"cell_{edge}", delay)
            yield _table(f"{edge}_transition", transition)
        yield "}"
    yield "}"


def _table(kind: str, table: Table) -> str:
    rows, columns = (
        np.interp(np.linspace(0, len(axis) - 1, _POINTS), range(len(axis)), axis).tolist()
        for axis in (table.rows, table.columns)
    )
    values = ", ".join(_quoted(table.at(row, column) for column in columns) for row in rows)
    indices = f"index_1 ({_quoted(rows)}); index_2 ({_quoted(columns)});"
    return f"{kind} (table) {{ {indices} values ({values}); }}"


def _quoted(numbers: Iterable[float]) -> str:
    return '"' + ", ".join(f"{number:f}" for number in numbers) + '"'
