"""Rewrites a program's optimized LLVM IR, for what RISC-V's code generator does not know.

These rewrites stand in for a compiler back end of our own. Each replaces one line of IR.
"""

import itertools
import re
from collections.abc import Iterator

from nearmem.hdl.dpu.interface import (
    DMA_ALIGN_BYTES,
    EXTENDED_OPCODE,
    MULTIPLY_OPCODE,
    WRAM_BASE,
    Extended,
)

MRAM_ADDRESS_SPACE = 255
"""Clang's number for pointers to MRAM that a program may dereference."""

_MRAM = f"ptr addrspace({MRAM_ADDRESS_SPACE})"
_NAME, _OPERAND = r"%[\w.]+", r"%[\w.]+|-?\d+"
_LOCATION = r"(?P<location>, !dbg !\d+)?"
_WIDE_SUM = re.compile(
    rf"  (?P<result>{_NAME}) = (?P<operation>add|sub)(?: nuw| nsw)* i64 "
    rf"(?P<a>{_OPERAND}), (?P<b>{_OPERAND}){_LOCATION}$",
    re.MULTILINE,
)
_WIDENED_BYTE = re.compile(rf"({_NAME}) = ([sz])ext(?: nneg)? i8 ({_NAME}) to i(?:16|32)\b")
_PRODUCT = re.compile(
    rf"  (?P<result>{_NAME}) = mul(?: nuw| nsw)* (?P<type>i8|i16|i32) "
    rf"(?P<a>{_NAME}), (?P<b>{_NAME}){_LOCATION}$",
    re.MULTILINE,
)
_WIDE_EQUALITY = re.compile(
    rf"  (?P<result>{_NAME}) = icmp (?P<test>eq|ne) i64 (?P<a>{_NAME}), (?P<b>{_NAME}){_LOCATION}"
    r"(?=\n  br i1 (?P=result),)"
)
_ACCESS = re.compile(
    rf"^  (?P<operands>(?:{_NAME} = load|store)(?: volatile)? (?P<type>{re.escape(_MRAM)}|\w+).*), "
    rf"align (?P<align>\d+){_LOCATION}.*$",
    re.MULTILINE,
)
_PLAIN_LOAD = re.compile(
    rf"(= load \w+, ptr) (addrspacecast \({re.escape(_MRAM)} @[\w.]+ to ptr\))"
)
_MRAM_BLOCK = re.compile(
    rf"(call void @)llvm\.mem(?:cpy|move|(set))\.((?:p0\.)?p{MRAM_ADDRESS_SPACE}(?:\.p\d+)?)\.i32"
)
# These are in host_driver/upmem/device/runtime.c.
_MRAM_FUNCTIONS = f"""
declare ptr @__mram_load({_MRAM}, i32)
declare ptr @__mram_before_store({_MRAM}, i32)
declare void @__mram_store({_MRAM}, i32)
declare void @__mram_copy_out(ptr, {_MRAM}, i32, i1)
declare void @__mram_copy_in({_MRAM}, ptr, i32, i1)
declare void @__mram_copy_within({_MRAM}, {_MRAM}, i32, i1)
declare void @__mram_fill({_MRAM}, i8, i32, i1)
"""
_NEARBY = 500  # characters of IR, which is a few instructions
_SUBTRACT, _CONTINUE = 0x20, 1  # bits of ADD_CARRY's funct7


def with_extended_instructions(module: str) -> str:
    """A 64-bit sum or test of equality becomes two instructions, and a product of bytes one."""
    names = _fresh_names("extended")
    module = _WIDE_SUM.sub(_wide_sum, module)
    module = _WIDE_EQUALITY.sub(lambda found: _wide_equality(found, next(names)), module)
    return "\ndefine ".join(_byte_products(each, names) for each in module.split("\ndefine "))


def with_mram_accesses(module: str, mram_origin: int) -> str:
    """A load, store or copy through a pointer to MRAM becomes a call that does it by DMA.

    A load from a variable in MRAM through an ordinary pointer reads WRAM at the same offset, as if
    the address's high bits were ignored. PIM-Opt relies on that to find its first variable at 0.
    """
    module = _PLAIN_LOAD.sub(
        rf"\1 getelementptr (i8, ptr \2, i32 {WRAM_BASE - mram_origin})", module
    )
    names = _fresh_names("mram")
    lowered = _ACCESS.sub(lambda found: _mram_access(found, next(names)), module)
    lowered = _MRAM_BLOCK.sub(_mram_block, lowered)
    return lowered + _MRAM_FUNCTIONS * (lowered != module)


def _fresh_names(stem: str) -> Iterator[str]:
    return (f"%{stem}{number}" for number in itertools.count())


def _lines(found: re.Match[str], *lines: str) -> str:
    return "\n".join(f"  {line}{found['location'] or ''}" for line in lines)


def _wide_sum(found: re.Match[str]) -> str:
    """The operands are pairs of registers, as those of `ld` and `sd` are. No assembler can name
    the high register of a pair, so the two words are put together from the registers' numbers."""
    low = (
        EXTENDED_OPCODE | Extended.ADD_CARRY << 12 | _SUBTRACT * (found["operation"] == "sub") << 25
    )
    high = low | _CONTINUE << 25 | 1 << 7 | 1 << 15 | 1 << 20
    registers = "(${0:N} << 7) + (${1:N} << 15) + (${2:N} << 20)"
    code = f".insn 4, {low} + {registers}; .insn 4, {high} + {registers}"
    # In an unrolled loop, registers would spill if all sums moved ahead of their stores, and also
    # if sums that are not stored could not move up among their loads.
    is_stored = f"store i64 {found['result']}," in found.string[found.end() : found.end() + _NEARBY]
    stays = "sideeffect " * is_stored
    call = f'call i64 asm {stays}"{code}", "=R,R,R"(i64 {found["a"]}, i64 {found["b"]})'
    return _lines(found, f"{found['result']} = {call}")


def _wide_equality(found: re.Match[str], name: str) -> str:
    """Two tests of words make two branches, where RISC-V's own way takes four instructions."""
    lines = []
    for half, shift in (("low", 0), ("high", 32)):
        for side in "ab":
            lines.append(f"{name}.{half}.{side}64 = lshr i64 {found[side]}, {shift}")
            lines.append(f"{name}.{half}.{side} = trunc i64 {name}.{half}.{side}64 to i32")
        lines.append(f"{name}.{half} = icmp {found['test']} i32 {name}.{half}.a, {name}.{half}.b")
    both = "and" if found["test"] == "eq" else "or"
    return _lines(found, *lines, f"{found['result']} = {both} i1 {name}.low, {name}.high")


def _byte_products(function: str, names: Iterator[str]) -> str:
    widened = {wide: (byte, kind == "s") for wide, kind, byte in _WIDENED_BYTE.findall(function)}

    def product(found: re.Match[str]) -> str:
        operands = [
            (found[x], False) if found["type"] == "i8" else widened.get(found[x]) for x in "ab"
        ]
        if not (operands[0] and operands[1]):
            return found[0]
        (a, a_signed), (b, b_signed), name = operands[0], operands[1], next(names)
        code = f".insn r {MULTIPLY_OPCODE}, {a_signed << 1 | b_signed << 2}, 0, $0, $1, $2"
        narrow = "bitcast" if found["type"] == "i32" else "trunc"
        return _lines(
            found,
            f'{name} = call i32 asm "{code}", "=r,r,r"(i8 {a}, i8 {b})',
            f"{found['result']} = {narrow} i32 {name} to {found['type']}",
        )

    return _PRODUCT.sub(product, function)


def _mram_access(found: re.Match[str], name: str) -> str:
    """The access itself goes to a copy of its bytes in WRAM."""
    start, pointer = _at_last_comma(found["operands"])
    if not pointer.startswith(_MRAM):
        return found[0]
    size = f"ptrtoint (ptr getelementptr ({found['type']}, ptr null, i32 1) to i32)"
    place = f"({pointer}, i32 {size})"
    access = f"{start}, ptr {name}, align {min(int(found['align']), DMA_ALIGN_BYTES)}"
    if start.startswith("store"):
        before = f"{name} = call ptr @__mram_before_store{place}"
        return _lines(found, before, access, f"call void @__mram_store{place}")
    return _lines(found, f"{name} = call ptr @__mram_load{place}", access)


def _at_last_comma(operands: str) -> tuple[str, str]:
    """Splits off the last operand. A constant expression has commas of its own, in brackets."""
    commas = (found.start() for found in re.finditer(", ", operands))
    last = max(at for at in commas if operands.count("(", at) == operands.count(")", at))
    return operands[:last], operands[last + 2 :]


def _mram_block(found: re.Match[str]) -> str:
    call, fills, spaces = found.groups()
    copy = "out" if spaces.startswith("p0") else "in" if spaces.endswith("p0") else "within"
    return f"{call}__mram_fill" if fills else f"{call}__mram_copy_{copy}"
