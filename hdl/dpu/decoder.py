"""Stage 5: from an instruction word to the signals that steer it."""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.dpu.interface import (
    EXTENDED_OPCODE,
    MULTIPLY_OPCODE,
    PACKED_OPCODE,
    SPECIAL_OPCODE,
    Extended,
    Packed,
    Special,
)
from nearmem.hdl.dpu.stages import CONTROL, SOURCE, Alu, Compare, Size, extended
from nearmem.hdl.lib.pipeline import View, named, packed
from nearmem.models.machine.dpu import DpuConfig

_EBREAK = 0x0010_0073
# Patterns for funct7.
_ANY, _ZERO, _ONE, _ZERO_OR_ALTERNATE = "-------", "0000000", "0000001", "0-00000"


class Opcode(IntEnum):
    """The opcodes of the RISC-V unprivileged specification, and our own four."""

    LOAD = 0x03
    FENCE = 0x0F
    OP_IMM = 0x13
    AUIPC = 0x17
    STORE = 0x23
    OP = 0x33
    LUI = 0x37
    BRANCH = 0x63
    JALR = 0x67
    JAL = 0x6F
    MULTIPLY = MULTIPLY_OPCODE
    SPECIAL = SPECIAL_OPCODE
    EXTENDED = EXTENDED_OPCODE
    PACKED = PACKED_OPCODE


class _Rule(NamedTuple):
    """Some instructions, and the fields of CONTROL that they set. A `funct3` of None is any."""

    opcode: Opcode
    funct3: Iterable[int] | None
    funct7: str
    fields: str

    def patterns(self) -> list[str]:
        choices = ["---"] if self.funct3 is None else [f"{each:03b}" for each in self.funct3]
        return [f"{self.funct7} {funct3} {self.opcode:07b}" for funct3 in choices]

    def control(self) -> View:
        """The fields that hold bits of the instruction, such as `rd`, are masks over those bits."""
        names = ["funct3", "funct7", *self.fields.split()]
        return packed(CONTROL, **{name: Const(-1, CONTROL[name].width) for name in names})


def _rules(config: DpuConfig) -> Iterator[_Rule]:
    """The first rule that matches counts. The commonest come first, which simulates faster."""
    words = Size.BYTE, Size.HALF, Size.WORD
    loads = *words, Size.UNSIGNED_BYTE, Size.UNSIGNED_HALF
    logic = Alu.LESS, Alu.LESS_UNSIGNED, Alu.XOR, Alu.OR, Alu.AND
    yield _Rule(Opcode.OP_IMM, [Alu.ADD], _ANY, "rd from_immediate add")
    yield _Rule(Opcode.OP, [Alu.ADD], _ZERO_OR_ALTERNATE, "rd add alternate")
    yield _Rule(Opcode.MULTIPLY, None, "0------", "rd narrow_multiply")
    yield _Rule(Opcode.LOAD, loads, _ANY, "rd from_immediate load")
    yield _Rule(Opcode.STORE, words, _ANY, "from_immediate store")
    yield _Rule(Opcode.BRANCH, Compare, _ANY, "branch")
    for opcode, funct7, fields in (
        (Opcode.OP_IMM, _ANY, "rd alu from_immediate"),
        (Opcode.OP, _ZERO, "rd alu"),
    ):
        yield _Rule(opcode, logic, funct7, fields)
        yield _Rule(opcode, [Alu.SHIFT_LEFT], _ZERO, fields)
        yield _Rule(opcode, [Alu.SHIFT_RIGHT], _ZERO_OR_ALTERNATE, f"{fields} alternate")
    if config.has_wide_loads:
        yield _Rule(Opcode.LOAD, [Size.PAIR], _ANY, "rd from_immediate load pair")
        yield _Rule(Opcode.STORE, [Size.PAIR], _ANY, "from_immediate store pair")
    if config.dot_product:
        yield _Rule(Opcode.PACKED, [Packed.DOT4, Packed.DOT2], _ZERO, "rd dot pair")
    if config.rounding_shift:
        yield _Rule(Opcode.PACKED, [Packed.ROUND], _ZERO, "rd rounds")
    if config.extended_isa:
        yield _Rule(Opcode.OP, (2, 4, 6), "0010000", "rd add scaled")  # Zba: sh1add to sh3add
        yield _Rule(Opcode.EXTENDED, [Extended.ADD_CARRY], "0-0000-", "rd add alternate carries")
        yield _Rule(Opcode.EXTENDED, [Extended.MULTIPLY_STEP], "00-----", "rd step")
        yield _Rule(
            Opcode.EXTENDED, [Extended.DIVIDE_STEP, Extended.LEADING_ZEROS], _ZERO, "rd step"
        )
        yield _Rule(Opcode.SPECIAL, [Special.QUERY], "0000010", "rd query")
        yield _Rule(Opcode.SPECIAL, [Special.LOCK], _ONE, "rd lock")
    if config.multiplier == 32:
        yield _Rule(Opcode.OP, range(4), _ONE, "rd wide_multiply")
    yield _Rule(Opcode.LUI, None, _ANY, "rd from_immediate")
    yield _Rule(Opcode.AUIPC, None, _ANY, "rd from_immediate from_pc")
    yield _Rule(Opcode.JAL, None, _ANY, "rd from_immediate from_pc jump")
    yield _Rule(Opcode.JALR, [0], _ANY, "rd from_immediate jump")
    yield _Rule(Opcode.FENCE, [0], _ANY, "")
    yield _Rule(Opcode.SPECIAL, [Special.QUERY], "000000-", "rd query")
    yield _Rule(Opcode.SPECIAL, [Special.BARRIER], _ONE, "sleep")
    yield _Rule(Opcode.SPECIAL, [Special.UNLOCK], _ONE, "wake")
    if config.sigmoid == "lut":
        yield _Rule(Opcode.SPECIAL, [Special.SIGMOID], _ZERO, "rd sigmoid")
    for special in Special:
        if special not in (Special.QUERY, Special.SIGMOID):
            yield _Rule(Opcode.SPECIAL, [special], _ZERO, special.name.lower())


class Decoder(wiring.Component):
    """Decodes RV32I and the custom instructions in one cycle.

    `s5_sources` are the three registers to read, and come without that delay. The third is what a
    store stores, or else rd, which the multiply steps, the dot products and DMA read. `fence` does
    nothing, since memory is accessed in order. `ecall`, a pair that begins at an odd register, and
    whatever the block was built without are illegal.
    """

    s5_word: Signal
    s5_sources: View
    s6_control: View
    s6_immediate: Signal

    def __init__(self, config: DpuConfig) -> None:
        super().__init__({"s5_word": In(32), "s5_sources": Out(data.ArrayLayout(SOURCE, 3))})
        self.s6_control = Signal(CONTROL, reset_less=True)
        self.s6_immediate = Signal(32, reset_less=True)
        self._config = config

    def elaborate(self, platform: object) -> Module:
        m = Module()
        word, rule = self.s5_word, self._match(m)
        rd, funct3 = word[7:12], word[12:15]
        own_bits = packed(CONTROL, -1, rd=rd, funct3=funct3, funct7=word[25:], alternate=word[30])
        odd_pairs = [each.is_pair & each.register[0] for each in self.s5_sources]
        odd_pairs.append(rule.pair & rule.load & rd[0])
        is_illegal = Cat(odd_pairs).any() if self._config.has_pairs else Const(0)
        faults = packed(CONTROL, illegal=is_illegal, breakpoint=word == _EBREAK)
        m.d.sync += [
            self.s6_control.eq(rule.as_value() & own_bits.as_value() | faults.as_value()),
            self.s6_immediate.eq(self._immediate()),
        ]
        m.d.comb += self.s5_sources.eq(Cat(self._sources(m)))
        return m

    def _sources(self, m: Module) -> list[View]:
        """They follow from the opcode, and not from the rule, which takes longer to find."""
        word, is_store = self.s5_word, named(m, "s5_is_store", self._is(Opcode.STORE))
        rd, funct3, rs1, rs2 = word[7:12], word[12:15], word[15:20], word[20:25]
        is_custom = self._is(Opcode.MULTIPLY, Opcode.SPECIAL, Opcode.EXTENDED, Opcode.PACKED)
        reads_rd = (
            self._is(Opcode.MULTIPLY) & funct3[0]  # which is `step`
            | self._is(Opcode.SPECIAL) & funct3.matches(Special.DMA_READ, Special.DMA_WRITE)
            | self._is(Opcode.EXTENDED) & (funct3 == Extended.MULTIPLY_STEP)
            | self._is(Opcode.PACKED) & (funct3 != Packed.ROUND)
        )
        registers = (
            Mux(self._is(Opcode.LUI, Opcode.AUIPC, Opcode.JAL), 0, rs1),
            Mux(self._is(Opcode.OP, Opcode.BRANCH) | is_custom, rs2, 0),
            Mux(is_store, rs2, Mux(reads_rd, rd, 0)),
        )
        is_packed = self._is(Opcode.PACKED)
        pairs = (
            is_packed,
            is_packed & (funct3 == Packed.DOT4),
            is_packed | is_store & (funct3 == Size.PAIR),
        )
        return [
            packed(SOURCE, register=register, is_pair=is_pair & self._config.has_pairs)
            for register, is_pair in zip(registers, pairs, strict=True)
        ]

    def _match(self, m: Module) -> View:
        word, matched = self.s5_word, Signal(CONTROL, name="s5_rule")
        with m.Switch(named(m, "s5_encoding", Cat(word[:7], word[12:15], word[25:]))):
            for rule in _rules(self._config):
                with m.Case(*rule.patterns()):
                    m.d.comb += matched.eq(rule.control())
            with m.Default():
                m.d.comb += matched.eq(packed(CONTROL, illegal=1))
        return matched

    def _is(self, *opcodes: Opcode) -> View:
        return self.s5_word[2:7].matches(*(opcode >> 2 for opcode in opcodes))

    def _immediate(self) -> Value:
        word, zero = self.s5_word, Const(0, 1)
        formats = (
            (self._is(Opcode.STORE), Cat(word[7:12], word[25:31])),
            (self._is(Opcode.BRANCH), Cat(zero, word[8:12], word[25:31], word[7])),
            (self._is(Opcode.JAL), Cat(zero, word[21:31], word[20], word[12:20])),
            (self._is(Opcode.LUI, Opcode.AUIPC), Cat(Const(0, 12), word[12:31])),
        )
        immediate = extended(word[20:31], word[31])
        for applies, bits in formats:
            immediate = Mux(applies, extended(bits, word[31]), immediate)
        return immediate
