"""Static timing of a mapped netlist, with an ideal clock and no wires.

The block's ports and the memories' pins are timed as if each were one of the flip-flops.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import NamedTuple

from nearmem.sims.silicon.cells import DATA, OUTPUT, Library
from nearmem.sims.silicon.mapping import Mapped

# For a rising and a falling output, the edges of the input that may cause it.
_CAUSES = {"positive_unate": ((0,), (1,)), "negative_unate": ((1,), (0,))}
_CAUSES_OTHERWISE = ((0, 1), (0, 1))


@dataclass(frozen=True)
class TimedPath:
    start: str
    end: str
    gates: int
    clock_to_q_ps: float
    logic_ps: float
    setup_ps: float

    @property
    def period_ps(self) -> float:
        return self.clock_to_q_ps + self.logic_ps + self.setup_ps


class _Edge(NamedTuple):
    """The latest edge of one direction on a net, and the slowest transition."""

    arrival_ps: float
    transition_ps: float
    gates: int
    start: str
    clock_to_q_ps: float


def longest_paths(mapped: Mapped, library: Library) -> list[TimedPath]:
    """The longest path into each register, memory pin and output, the longest of all first."""
    flip_flop, edges = library.flip_flop, _edges(mapped, library)
    longest: dict[str, TimedPath] = {}
    for end, net in _ends(mapped, library):
        for edge, setup in zip(edges.get(net, ()), flip_flop.setups, strict=False):
            path = TimedPath(
                start=edge.start,
                end=end,
                gates=edge.gates,
                clock_to_q_ps=round(edge.clock_to_q_ps, 1),
                logic_ps=round(edge.arrival_ps - edge.clock_to_q_ps, 1),
                setup_ps=round(setup.at(setup.rows[0], edge.transition_ps), 1),
            )
            if end not in longest or path.period_ps > longest[end].period_ps:
                longest[end] = path
    return sorted(longest.values(), key=lambda path: (-path.period_ps, path.end))


def _edges(mapped: Mapped, library: Library) -> dict[str, list[_Edge]]:
    """A constant net has none."""
    gates = {each.nets[OUTPUT]: each for each in mapped.instances if each.kind in library.gates}
    loads_ff: dict[str, float] = defaultdict(float)
    for _, net in _ends(mapped, library):
        loads_ff[net] += library.flip_flop.data_load_ff
    for gate in gates.values():
        for name, pin in library.gates[gate.kind].inputs.items():
            loads_ff[gate.nets[name]] += pin.load_ff

    edges: dict[str, list[_Edge]] = defaultdict(list)
    clock = library.flip_flop.clock
    for start, net in _starts(mapped, library):
        for tables in zip(clock.delays, clock.transitions, strict=True):
            delay_ps, transition_ps = (each.at(each.rows[0], loads_ff[net]) for each in tables)
            edges[net].append(_Edge(delay_ps, transition_ps, 0, start, delay_ps))

    sources = {net: set(gate.nets.values()) - {net} for net, gate in gates.items()}
    for net in filter(gates.__contains__, TopologicalSorter(sources).static_order()):
        gate, load_ff = gates[net], loads_ff[net]
        for way in (0, 1):
            caused = [
                (
                    edge.arrival_ps + pin.delays[way].at(edge.transition_ps, load_ff),
                    pin.transitions[way].at(edge.transition_ps, load_ff),
                    edge,
                )
                for name, pin in library.gates[gate.kind].inputs.items()
                if (incoming := edges[gate.nets[name]])
                for cause in _CAUSES.get(pin.sense, _CAUSES_OTHERWISE)[way]
                for edge in [incoming[cause]]
            ]
            if caused:
                arrival_ps, _, latest = max(caused)
                slowest_ps = max(transition_ps for _, transition_ps, _ in caused)
                edges[net].append(_Edge(arrival_ps, slowest_ps, latest.gates + 1, *latest[3:]))
    return edges


def _starts(mapped: Mapped, library: Library) -> Iterator[tuple[str, str]]:
    yield from ((_as_designed(net), net) for net in mapped.inputs)
    yield from _clocked_pins(mapped, library, outputs=True)


def _ends(mapped: Mapped, library: Library) -> Iterator[tuple[str, str]]:
    yield from ((_as_designed(name), net) for name, net in mapped.outputs.items())
    yield from _clocked_pins(mapped, library, outputs=False)


def _clocked_pins(mapped: Mapped, library: Library, *, outputs: bool) -> Iterator[tuple[str, str]]:
    for kind, name, nets in mapped.instances:
        if kind == "flip_flop":
            yield _as_designed(name), nets[OUTPUT if outputs else DATA]
        elif kind not in library.gates:
            for pin, net in nets.items():
                if pin != "clk" and bool(re.match(r"read\d*_data", pin)) == outputs:
                    yield f"{_as_designed(name)}.{_as_designed(pin)}", net


def _as_designed(name: str) -> str:
    """Without the number of a bit or a word, and without what the tools have added."""
    return re.sub(r"^core\.|\[\d+\]|\$_DFF_P_.*|\$\d+", "", name)
