"""Reads the RTLIL that Amaranth writes, as one flat list of cells that are joined by nets."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

Nets = list[int]
"""The bits of a signal, lowest first. The nets 0 and 1 are those constants."""
_Lines = Iterator[list[str]]


@dataclass(eq=False)
class Cell:
    """One of Yosys's cells, or a `$match`, which compares its input A with a PATTERN."""

    kind: str
    ports: dict[str, Nets]
    parameters: dict[str, str] = field(default_factory=dict)

    def number(self, parameter: str) -> int:
        _, is_binary, digits = self.parameters.get(parameter, "0").rpartition("'")
        return int(digits, 2 if is_binary else 10)


class Netlist:
    """The module `top`, with its submodules inlined and its processes turned into multiplexers."""

    def __init__(self, text: str) -> None:
        self.cells: list[Cell] = []
        self.initial: dict[int, int] = {}
        """The first value of each net that a register drives."""
        self._modules = dict(re.findall(r"^module (\S+)\n(.*?)^end$", text, re.M | re.S))
        self._unused_nets = itertools.count(2)
        self._sources: dict[int, int] = {}
        wires = self._instantiate("\\top", {}, "top")
        ports = re.findall(r"wire width \d+ (in|out)put \d+ +(\S+)", self._modules["\\top"])
        self.inputs, self.outputs = (
            {name[1:]: self._resolved(wires[name]) for way, name in ports if way == wanted}
            for wanted in ("in", "out")
        )
        for cell in self.cells:
            cell.ports = {name: self._resolved(nets) for name, nets in cell.ports.items()}

    def _resolved(self, nets: Nets) -> Nets:
        while any(net in self._sources for net in nets):
            nets = [self._sources.get(net, net) for net in nets]
        return nets

    def _new_nets(self, count: int) -> Nets:
        return list(itertools.islice(self._unused_nets, count))

    def _instantiate(self, module: str, ports: dict[str, Nets], path: str) -> dict[str, Nets]:
        wires = {f"\\{name}": nets for name, nets in ports.items()}
        lines = (line.split() for line in self._modules[module].splitlines())
        initial: Nets = []
        for line in lines:
            match line:
                case ["attribute", "\\init", value]:
                    [initial] = _signals([value], wires)
                case ["wire", "width", width, *_, name]:
                    nets = wires.setdefault(name, self._new_nets(int(width)))
                    self.initial.update(zip(nets, initial, strict=False))
                    initial = []
                case ["connect", *words]:
                    self._sources.update(zip(*_signals(words, wires), strict=True))
                case ["cell", kind, name]:
                    cell = _read_cell(kind, lines, wires, path)
                    if kind in self._modules:
                        self._instantiate(kind, cell.ports, path + name)
                    else:
                        self.cells.append(cell)
                case ["process", _]:
                    self._read_process(lines, wires)
        return wires

    def _read_process(self, lines: _Lines, wires: dict[str, Nets]) -> None:
        values: dict[int, int] = defaultdict(int)
        taken = 1  # the net that says whether the case being read applies
        switches: list[tuple[int, Nets, dict[str, int]]] = []
        for line in lines:
            match line:
                case ["assign", *words]:
                    target, value = _signals(words, wires)
                    earlier = [values[net] for net in target]
                    chosen = self._add("$mux", len(target), A=earlier, B=value, S=[taken])
                    values.update(zip(target, chosen, strict=True))
                case ["switch", *words]:
                    switches.append((taken, _signals(words, wires)[0], {}))
                case ["case", *words]:
                    taken = self._case(*switches[-1], words)
                case ["end"] if switches:
                    taken = switches.pop()[0]
                case ["end"]:
                    break
        self._sources.update(values)

    def _case(self, outer: int, tested: Nets, earlier: dict[str, int], words: list[str]) -> int:
        """The net that is high if the case applies. `earlier` has each earlier pattern's match."""
        patterns = [word.rstrip(",").partition("'")[2][::-1] for word in words]
        matches = {}
        for pattern in patterns or ["-" * len(tested)]:
            [matches[pattern]] = self._add("$match", 1, A=tested)
            self.cells[-1].parameters["PATTERN"] = pattern
        rivals = [net for old, net in earlier.items() if any(_overlap(old, p) for p in matches)]
        earlier.update(matches)
        hit, overruled = (self._add("$reduce_or", 1, A=a) for a in ([*matches.values()], rivals))
        return self._add("$reduce_and", 1, A=[outer, *hit, *self._add("$not", 1, A=overruled)])[0]

    def _add(self, kind: str, width: int, **inputs: Nets) -> Nets:
        self.cells.append(Cell(kind, {**inputs, "Y": (output := self._new_nets(width))}))
        return output


def _overlap(first: str, second: str) -> bool:
    return all(a == b or "-" in (a, b) for a, b in zip(first, second, strict=False))


def _read_cell(kind: str, lines: _Lines, wires: dict[str, Nets], path: str) -> Cell:
    cell = Cell(kind, {})
    for keyword, *words in itertools.takewhile(lambda line: line != ["end"], lines):
        if keyword == "connect":
            [cell.ports[words[0][1:]]] = _signals(words[1:], wires)
        elif words[0] == "\\MEMID":  # a memory's name is unique only within its module
            cell.parameters["MEMID"] = path + words[1]
        else:
            cell.parameters[words[0][1:]] = words[-1]
    return cell


def _signals(words: list[str], wires: dict[str, Nets]) -> list[Nets]:
    """Reads a row of constants (`4'0110`), wires, slices (`[3:0]`) and concatenations (`{ }`)."""
    levels: list[list[Nets]] = [[]]
    for word in words:
        if word == "{":
            levels.append([])
        elif word == "}":
            parts = levels.pop()
            levels[-1].append([net for part in reversed(parts) for net in part])
        elif word == "{}":
            levels[-1].append([])
        elif word[0] == "[":
            high, _, low = word[1:-1].partition(":")
            levels[-1][-1] = levels[-1][-1][int(low or high) : int(high) + 1]
        elif word[0].isdigit():
            width, _, digits = word.partition("'")
            levels[-1].append([int(digit == "1") for digit in digits[::-1][: int(width)]])
        else:
            levels[-1].append(wires[word])
    return levels[0]
