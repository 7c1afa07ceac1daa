"""Joins Yosys's assignments, of one operator each, into expressions that a person can read.

Verilog widens an operand to fit its surroundings before it applies an operator. An expression
therefore takes the place of its net only where that cannot change its value.
"""

import re
from collections import Counter
from functools import cache
from typing import NamedTuple

NAME = r"(?:\\\S+ |[A-Za-z_]\w*)"
UNNAMED = r"\\\$\S+ "
DECLARATION = re.compile(
    rf"^(?:  \(\*.*\n)*  (wire|reg|input|output) (?:\[(\d+):0\] )?({NAME}).*\n", re.MULTILINE
)
ASSIGNMENT = re.compile(rf"^  assign ({NAME}) = (.*);\n", re.MULTILINE)
_SELECT = r"\[\d+(?::\d+)?\]"
_ATOM = rf"(?:\d+'[hdb]\w+|{NAME}(?:{_SELECT})?)"
_OPERAND = rf"({_ATOM}|\{{ {_ATOM}(?:, {_ATOM})* \}})"
_FORMS = [
    re.compile(rf"(?P<operator>){_OPERAND}"),
    re.compile(rf"(?P<operator>[~!&|^]) {_OPERAND}"),
    re.compile(rf"{_OPERAND} (?P<operator>[-+*&|^<>=!]+) {_OPERAND}"),
    re.compile(rf"{_OPERAND} (?P<operator>\?) {_OPERAND} : {_OPERAND}"),
]
_USE = re.compile(rf"({UNNAMED})({_SELECT})?")
_COPY = re.compile(rf"( *(?:assign )?)({_ATOM}) = ({UNNAMED})(?:\[(\d+:)?0\])?;\n")
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_BITWISE = ("&", "|", "^")
# The low bits of their results do not depend on how wide the result is.
_MODULAR = ("+", "-", "*", "<<")
_LONGEST_USED_ONCE, _LONGEST_REPEATED = 80, 32


class Operation(NamedTuple):
    operator: str
    operands: list[str]


def parse(expression: str) -> Operation | None:
    """None for anything signed, and for a memory's read."""
    for form in _FORMS:
        if found := form.fullmatch(expression):
            operands = [each for each in found.groups() if each != found["operator"]]
            return Operation(found["operator"], operands)
    return None


def join_expressions(module: str) -> str:
    """`module` is the text of one module."""
    widths = {name: int(top or 0) + 1 for _, top, name in DECLARATION.findall(module)}
    ports = {name for kind, _, name in DECLARATION.findall(module) if kind in ("input", "output")}
    while (merged := _merge_duplicates(module, widths, ports)) != module:
        module = merged
    return _drop_unused(_Inliner(module, widths, ports).inlined(), ports)


def _is_temporary(name: str, ports: set[str]) -> bool:
    return name.startswith("\\$") and name not in ports


def _merge_duplicates(module: str, widths: dict[str, int], ports: set[str]) -> str:
    """An unnamed net gives way to an equal one, and above all to one that has a name."""
    assignments = ASSIGNMENT.findall(module)
    first: dict[tuple[str, int], str] = {}
    for name, expression in sorted(assignments, key=lambda each: _is_temporary(each[0], ports)):
        if name not in ports and not re.fullmatch(_ATOM, expression):
            first.setdefault((expression, widths[name]), name)
    equal = {
        name: kept
        for name, expression in assignments
        if _is_temporary(name, ports)
        and (kept := first.get((expression, widths[name]), name)) != name
    }
    module = _without(module, set(equal))
    return re.sub(UNNAMED, lambda use: equal.get(use[0], use[0]), module)


def _without(module: str, names: set[str]) -> str:
    module = ASSIGNMENT.sub(lambda line: "" if line[1] in names else line[0], module)
    return DECLARATION.sub(lambda line: "" if line[3] in names else line[0], module)


def _reads(module: str) -> Counter[str]:
    statements = ASSIGNMENT.sub(r"\2\n", DECLARATION.sub("", module))
    return Counter(re.findall(UNNAMED, statements))


def _drop_unused(module: str, ports: set[str]) -> str:
    while True:
        reads, assigned = _reads(module), (name for name, _ in ASSIGNMENT.findall(module))
        if not (unused := {n for n in assigned if _is_temporary(n, ports) and not reads[n]}):
            return module
        module = _without(module, unused)


class _Inliner:
    def __init__(self, module: str, widths: dict[str, int], ports: set[str]) -> None:
        self._module, self._widths, self._reads = module, widths, _reads(module)
        self._operations = {
            name: operation
            for name, expression in ASSIGNMENT.findall(module)
            if _is_temporary(name, ports) and (operation := parse(expression))
        }
        self._replacement = cache(self._find_replacement)

    def inlined(self) -> str:
        return "".join(map(self._line, self._module.splitlines(keepends=True)))

    def _line(self, line: str) -> str:
        if DECLARATION.match(line):
            return line
        if (copy := _COPY.fullmatch(line)) and (operation := self._modular(copy)):
            return f"{copy[1]}{copy[2]} = {self._written(operation)};\n"
        if not (assignment := ASSIGNMENT.match(line)):
            line = self._substituted(line)
            return re.sub(r"(if|casez) \(\(([^()]*)\)\)", r"\1 (\2)", line)
        operation = parse(assignment[2])
        text = self._written(operation) if operation else self._substituted(assignment[2])
        return f"  assign {assignment[1]} = {text};\n"

    def _modular(self, copy: re.Match[str]) -> Operation | None:
        """The sum or product of which a statement takes the low bits, if nothing else reads it."""
        _, target, name, _ = copy.groups()
        operation, source = self._operations.get(name), copy[0].partition(" = ")[2][:-2]
        if operation and operation.operator in _MODULAR and self._reads[name] == 1:
            return operation if self._width(target) == self._width(source) else None
        return None

    def _width(self, operand: str) -> int:
        if operand.startswith("{"):
            return sum(map(self._width, re.findall(_ATOM, operand)))
        if constant := re.match(r"(\d+)'", operand):
            return int(constant[1])
        if select := re.search(r"\[(\d+)(?::(\d+))?\]$", operand):
            return int(select[1]) - int(select[2] or select[1]) + 1
        return self._widths.get(operand, 0)

    def _find_replacement(self, name: str) -> tuple[str, str] | None:
        """The text that can stand for the net anywhere, and that text's outermost operator."""
        if not (operation := self._operations.get(name)):
            return None
        operator, width = operation.operator, self._widths[name]
        widths = [self._width(operand) for operand in operation.operands]
        if operator in ("", "~", ">>"):
            own_width = widths[0]
        elif len(widths) == 1 or operator in _COMPARISONS:
            own_width = 1
        elif operator in (*_BITWISE, "?"):
            own_width = max(widths[-2:])
        else:
            return None
        if operator == "~" and width == 1:
            operation = Operation(operator := "!", operation.operands)
        text = self._written(operation)
        if operator == "~":  # the braces keep it from being widened first
            text, operator = f"{{{text}}}", ""
        elif len(widths) == 1 and operator != "!":
            operator = "reduction" if operator else "copy"
        longest = _LONGEST_USED_ONCE if self._reads[name] == 1 else _LONGEST_REPEATED
        return (text, operator) if own_width == width and len(text) <= longest else None

    def _written(self, operation: Operation) -> str:
        operator, operands = operation
        if len(operands) == 1:
            return operator + self._substituted(operands[0])
        # `!` binds more tightly than these, and a chain of one bitwise operator has no order.
        plain = ("!", operator) if operator in _BITWISE else ("!",)
        texts = [self._substituted(operand, plain) for operand in operands]
        return "{} ? {} : {}".format(*texts) if operator == "?" else f" {operator} ".join(texts)

    def _substituted(self, text: str, plain: tuple[str, ...] = ()) -> str:
        """`plain` are the operators that need no parentheses here."""

        def replace(use: re.Match[str]) -> str:
            if use[2] or not (replacement := self._replacement(use[1])):
                return use[0]
            written, operator = replacement
            is_primary = not operator or operator == "copy"
            return written if is_primary or operator in plain else f"({written})"

        return _USE.sub(replace, text)
