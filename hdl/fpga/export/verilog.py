"""Makes the Verilog that Yosys writes fit for other tools, and for a reviewer."""

import re

from nearmem.hdl.fpga.export.expressions import (
    ASSIGNMENT,
    DECLARATION,
    NAME,
    join_expressions,
    parse,
)

_MODULE = re.compile(r"^module (\w+).*?^endmodule\n", re.MULTILINE | re.DOTALL)
_INSTANCE = re.compile(r"^  (\w+) \S+ +\(\n.*?^  \);", re.MULTILINE | re.DOTALL)
_CONNECTION = re.compile(rf"^    \.({NAME})\(", re.MULTILINE)
_STATEMENT = re.compile(rf" *(?:assign (?:\{{ )?|\.)?({NAME})(?:\[.*?\])?(?:,.*)?(\(| <= | = )(.*)")
_ZEROED = re.compile(
    rf"^  reg (?:\[\d+:0\] )?({NAME}) \[(\d+):0\];\n"
    r"(  initial begin\n(?:    .* = \d+'[hd]0+;\n)+  end\n)",
    re.MULTILINE,
)
# What Amaranth and Yosys call a net that the source has not named.
_ANONYMOUS = re.compile(r"\\\$\S+ |\\port\$\S+ |_\d+_")
_NET = re.compile(r"\\\S+ |\b_\d+_\b")
_RESULTS = {"+": "sum", "-": "difference", "*": "product", "<<": "shifted", ">>": "shifted"}
_RESULTS |= {"?": "choice", "&": "and", "|": "or", "^": "xor", "~": "not"}
_ZEROING = """\
`ifndef SYNTHESIS
  // synthesis translate_off
  initial begin : {block}
    integer i;
    for (i = 0; i <= {last}; i = i + 1) {memory}[i] = 0;
  end
  // synthesis translate_on
`endif
"""


def reviewable(verilog: str) -> str:
    """The same logic, with whole expressions, named nets, and no memory contents that are zero."""
    names: dict[str, dict[str, str]] = {}

    def tidy(found: re.Match[str]) -> str:
        module = join_expressions(found[0])
        names[found[1]] = _plain_names(module)
        return _ZEROED.sub(_zeroed_in_simulation, _renamed(module, names[found[1]]))

    def connect(instance: re.Match[str]) -> str:
        ports = names.get(instance[1], {})
        return _CONNECTION.sub(lambda port: f"    .{ports.get(port[1], port[1])}(", instance[0])

    return _INSTANCE.sub(connect, _MODULE.sub(tidy, _portable(verilog)))


def _portable(verilog: str) -> str:
    """Mends three of Yosys's habits.

    It declares a signal of no bits, and never uses it. It marks wires with initial values. And it
    wakes each `always @*` at time 0 with a variable's initial value, which as SystemVerilog is no
    event: outputs would stay at X.
    """
    verilog = re.sub(r"^ *(wire \[-1:0\] \S+ ?;|\(\* init = .*)\n", "", verilog, flags=re.MULTILINE)
    verilog = re.sub(r"\\\$auto\$verilog_backend\S+ ", "time_zero_", verilog)
    return verilog.replace("reg time_zero_ = 0;", "reg time_zero_;\n  initial time_zero_ = 0;")


def _zeroed_in_simulation(found: re.Match[str]) -> str:
    memory, last, contents = found.groups()
    return found[0].replace(contents, zeroing(memory, int(last)))


def zeroing(memory: str, last: int) -> str:
    """No block needs its memories' first contents, but a simulator's X would spread from them."""
    return _ZEROING.format(block="zero_" + memory.strip("\\ "), last=last, memory=memory)


def _renamed(module: str, names: dict[str, str]) -> str:
    """The ports of other modules, where this one connects to them, keep their names."""

    def rename(net: re.Match[str]) -> str:
        is_foreign = module[net.start() - 1] == "."
        return net[0] if is_foreign else names.get(net[0], net[0])

    return _NET.sub(rename, module)


def _plain_names(module: str) -> dict[str, str]:
    """A name without escapes for each net that lacks one. An anonymous net is called after the
    named one that it feeds, and after its last operator."""
    taken, names = set(re.findall(r"\w+", _NET.sub("", module))), {}
    expressions, sinks = dict(ASSIGNMENT.findall(module)), _sinks(module)

    def root(net: str) -> str:
        seen = set()
        while _ANONYMOUS.fullmatch(net) and net in sinks and net not in seen:
            seen.add(net)
            net = sinks[net][0]
        return "unused" if _ANONYMOUS.fullmatch(net) else net

    def wanted(net: str) -> str:
        if not _ANONYMOUS.fullmatch(net):
            return net
        if net in sinks and sinks[net][1] == " <= ":
            return f"{root(net)}_next"
        if memory := re.match(rf"({NAME})\[[^\d]", expressions.get(net, "")):
            return f"{memory[1]}_word"
        return f"{root(net)}_{_result(expressions.get(net, ''))}"

    for net in dict.fromkeys(_NET.findall(re.sub(rf"\.{NAME}\(", "(", module))):
        if re.fullmatch(r"\\\w+ ", net):  # a keyword, which must stay escaped
            continue
        stem = re.sub(r"\W", "_", re.sub(r"[\\ ]", "", wanted(net)).replace(".", "__"))
        stem = stem.strip("_")
        choices = (stem + f"_{number}" * (number > 1) for number in range(1, len(taken) + 2))
        names[net] = next(name for name in choices if name not in taken)
        taken.add(names[net])
    return names


def _result(expression: str) -> str:
    """In a word, what an expression gives."""
    while "(" in expression:
        expression = re.sub(r"\([^()]*\)", "x", expression)
    if operation := parse(expression):
        return _RESULTS.get(operation.operator, "part")
    return next((word for sign, word in _RESULTS.items() if f" {sign} " in expression), "part")


def _sinks(module: str) -> dict[str, tuple[str, str]]:
    """Maps each net to the target of a statement that reads it, and to that statement's kind."""
    sinks: dict[str, tuple[str, str]] = {}
    conditions: list[str] = []
    for line in DECLARATION.sub("", module).splitlines()[1:]:
        if re.match(r" *(end else )?(if|casez) ", line) or not (found := _STATEMENT.match(line)):
            conditions += _NET.findall(line) if "(" in line else []
            continue
        target, kind, source = found.groups()
        for net in (*conditions, *_NET.findall(source)):
            is_whole = source == f"{net};"
            if net != target and (net not in sinks or (is_whole and kind == " <= ")):
                sinks[net] = target, kind if is_whole else ""
        conditions = []
    return sinks
