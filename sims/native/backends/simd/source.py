"""Writes `design.h`: a netlist's state, and the function that takes it through one cycle."""

import itertools
from collections.abc import Iterator

from nearmem.sims.native.backends.simd.cycle import Cycle
from nearmem.sims.native.backends.simd.rtlil import Netlist
from nearmem.sims.native.backends.simd.schedule import schedule
from nearmem.sims.native.backends.simd.words import Node


def design_source(netlist: str) -> str:
    cycle = Cycle(Netlist(netlist))
    words, flags = cycle.initial["Word"], cycle.initial["Flag"]
    operations = schedule(cycle.statements)
    constants = [each for _, each in operations if each.is_constant and each.type == "Word"]
    constants = [each for each in constants if each.ones]
    lines = [
        f"CONSTANTS constants[] = {{{''.join(f'{each.ones:#x}, ' for each in constants)}0}};",
        f"struct State {{ Word words[{len(words)}]; Flag flags[{len(flags) + 1}]; }};",
        *(
            f"static Word *pin_{name}(State &state) {{ return &{places[0].code}; }}"
            for name, places in cycle.pins.items()
        ),
        "struct Memories {",
        *(
            f"  Memory<{m.row_words}, {m.address_bits}> m{number};"
            for number, m in enumerate(cycle.memories)
        ),
        "};",
        "static void initialize(State &state, Memories &memories) {",
        *(f"  state.words[{at}] = splat({value:#x});" for at, value in enumerate(words) if value),
        *(f"  state.flags[{at}] = ~Flag();" for at, value in enumerate(flags) if value),
        *(
            f"  {{ static const uint32_t words[] = {{{', '.join(map(hex, m.initial))}}};"
            f" {m.name}.fill(words, {len(m.initial)}); }}"
            for m in cycle.memories
            if any(m.initial)
        ),
        "}",
        "static void step(State &__restrict state, Memories &__restrict memories, Flag active) {",
        *_body(operations, constants),
        "}",
    ]
    return "\n".join([*lines, ""])


def _body(operations: list[tuple[Node | None, Node]], constants: list[Node]) -> Iterator[str]:
    names = {each: each.code for _, each in operations if each.is_constant}
    names |= {each: f"splat(constants[{at}])" for at, each in enumerate(constants)}

    def name(each: Node) -> str:
        return names.setdefault(each, f"t{len(names)}")

    def code(each: Node) -> str:
        return each.code.format(*map(name, each.operands))

    computed = [(guard, each) for guard, each in operations if not each.is_constant]
    for guard, run in itertools.groupby(computed, lambda pair: pair[0]):
        nodes = [each for _, each in run]
        if guard:
            yield from (f"  {each.type} {name(each)} = {{}};" for each in nodes)
            yield f"  if (any({name(guard)} & active)) {{"
            yield from (f"    {name(each)} = {code(each)};" for each in nodes)
            yield "  }"
        else:
            for each in nodes:
                target = "" if each.type == "void" else f"{each.type} {name(each)} = "
                yield f"  {target}{code(each)};"
