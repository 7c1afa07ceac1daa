"""Takes the large memories out of a netlist, and leaves an instance in the place of each."""

import math
import re
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from amaranth.lib import wiring

from nearmem.hdl.lib.netlist import MODULE, Pin, merge_equal_modules, to_rtlil

# A smaller memory is not worth a macro's decoders and sense amplifiers.
LEAST_WORDS, LEAST_BITS = 32, 2048

_MEMORY = re.compile(r"^(?:  attribute .*\n)*  memory width (\d+) size (\d+) \\(\S+)\n", re.M)
_CELL = re.compile(
    r"^(?:  attribute .*\n)*  cell \$mem(init|wr|rd)_v2 .*\n(?:    .*\n)*  end\n", re.M
)
_SETTING = re.compile(r"^    (?:parameter|connect) \\(\w+) (.*)$", re.M)
_CHUNK = re.compile(r"(\S+) \[(\d+)(?::(\d+))?\]|\d+'([01]+)")

_Port = dict[str, str]


@dataclass(frozen=True)
class Sram:
    """A memory whose ports are all clocked. A read port holds its word until it reads again."""

    module: str
    words: int
    width: int
    write_enables: tuple[int, ...]
    """For each write port, the number of equal parts of a word that it can write singly."""
    read_sees: tuple[tuple[int, ...], ...]
    """For each read port, the write ports whose word it gives if it is written in that cycle."""
    one_address: bool
    """Whether there is one port of each kind, and both always have the same address."""

    @property
    def bits(self) -> int:
        return self.words * self.width

    @property
    def port_count(self) -> int:
        return len(self.writes) + len(self.reads) - self.one_address

    @property
    def ports(self) -> str:
        return "1RW" if self.one_address else f"{len(self.reads)}R{len(self.writes)}W"

    @property
    def writes(self) -> list[str]:
        return _numbered("write", len(self.write_enables))

    @property
    def reads(self) -> list[str]:
        return _numbered("read", len(self.read_sees))

    def address(self, port: str) -> str:
        return "address" if self.one_address else f"{port}_address"

    @property
    def pins(self) -> list[Pin]:
        """All but `clk`."""
        pins = []
        enables = (*self.write_enables, *[1] * len(self.reads))
        for port, parts in zip(self.writes + self.reads, enables, strict=True):
            pins += [
                Pin(self.address(port), (self.words - 1).bit_length(), False),
                Pin(f"{port}_enable", parts, False),
                Pin(f"{port}_data", self.width, port in self.reads),
            ]
        return list(dict.fromkeys(pins))


def _numbered(name: str, count: int) -> list[str]:
    return [name + str(number) * (count > 1) for number in range(count)]


class _Bank(NamedTuple):
    name: str
    words: int
    width: int
    writes: list[_Port]
    reads: list[_Port]
    texts: list[str]

    @property
    def controls(self) -> tuple[object, ...]:
        """Banks that agree in this are parts of one word."""
        enables = [_enables(port) for port in self.writes + self.reads]
        addresses = [port["ADDR"] for port in self.writes + self.reads]
        sees = [port["TRANSPARENCY_MASK"] for port in self.reads]
        is_masked = any(len(each) > 1 for each in enables)
        return self.words, *enables, *addresses, *sees, is_masked and self.name


def without_srams(component: wiring.Component, name: str) -> tuple[str, list[Pin], list[Sram]]:
    """As `to_rtlil`, but each memory has a module of its own, which the caller must define."""
    netlist, pins = to_rtlil(component, name, merge=False)
    srams: list[Sram] = []

    def replace(module: re.Match[str]) -> str:
        text = module[0]
        for banks in _large_memories(module[2]):
            srams.append(sram := _sram(module[1], banks))
            *others, last = (each for bank in banks for each in bank.texts)
            for other in others:
                text = text.replace(other, "")
            text = text.replace(last, _instance(sram, banks))
        return text

    return merge_equal_modules(MODULE.sub(replace, netlist)), pins, srams


def _large_memories(body: str) -> list[list[_Bank]]:
    cells = [(cell[1], dict(_SETTING.findall(cell[0])), cell[0]) for cell in _CELL.finditer(body)]
    memories: dict[object, list[_Bank]] = {}
    for found in _MEMORY.finditer(body):
        own = [cell for cell in cells if cell[1]["MEMID"] == f'"\\\\{found[3]}"']
        contents, writes, reads = (
            [port for kind, port, _ in own if kind == wanted] for wanted in ("init", "wr", "rd")
        )
        is_blank = all("1" not in each["DATA"].partition("'")[2] for each in contents)
        if is_blank and writes and reads and all(port["CLK_ENABLE"] == "1" for port in reads):
            texts = [found[0], *(text for *_, text in own)]
            bank = _Bank(found[3], int(found[2]), int(found[1]), writes, reads, texts)
            memories.setdefault(bank.controls, []).append(bank)
    return [
        banks
        for banks in memories.values()
        if banks[0].words >= LEAST_WORDS
        and banks[0].words * sum(bank.width for bank in banks) >= LEAST_BITS
    ]


def _enables(port: _Port) -> tuple[str, ...]:
    """RTLIL has an enable for each bit. These are the fewest that do, the highest first."""
    bits: list[str] = []
    for wire, high, low, constant in _CHUNK.findall(port["EN"]):
        bits += [f"1'{bit}" for bit in constant]
        if wire:
            bits += [f"{wire} [{bit}]" for bit in range(int(high), int(low or high) - 1, -1)]
    runs = [len(list(run)) for _, run in groupby(bits)]
    return tuple(bits[:: math.gcd(*runs)])


def _sram(parent: str, banks: list[_Bank]) -> Sram:
    first = banks[0]
    masks = [port["TRANSPARENCY_MASK"].partition("'")[2][::-1] for port in first.reads]
    addresses = [port["ADDR"] for port in first.writes + first.reads]
    return Sram(
        module=f"{parent}_{first.name}",
        words=first.words,
        width=sum(bank.width for bank in banks),
        write_enables=tuple(len(_enables(port)) for port in first.writes),
        read_sees=tuple(tuple(n for n, bit in enumerate(mask) if bit == "1") for mask in masks),
        one_address=addresses == [addresses[0]] * 2,
    )


def _instance(sram: Sram, banks: list[_Bank]) -> str:
    nets = {"clk": banks[0].writes[0]["CLK"]}
    for number, name in enumerate(sram.writes + sram.reads):
        ports = [(bank.writes + bank.reads)[number] for bank in banks]
        nets[sram.address(name)] = ports[0]["ADDR"]
        nets[f"{name}_enable"] = f"{{ {' '.join(_enables(ports[0]))} }}"
        nets[f"{name}_data"] = f"{{ {' '.join(port['DATA'] for port in reversed(ports))} }}"
    connections = "".join(f"    connect \\{pin} {net}\n" for pin, net in nets.items())
    return f"  cell \\{sram.module} \\{banks[0].name}\n{connections}  end\n"
