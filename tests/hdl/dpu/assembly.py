"""Instruction words, from the RISC-V specification's formats, and random programs of them."""

import random

import numpy as np

from nearmem.hdl.dpu.interface import (
    EXTENDED_OPCODE,
    MRAM_BASE,
    MULTIPLY_OPCODE,
    PACKED_OPCODE,
    SPECIAL_OPCODE,
    WRAM_BASE,
    Extended,
    Packed,
    Special,
)
from nearmem.host_driver.blocks.dpu.program import Program, Symbol

LOAD, FENCE, OP_IMM, AUIPC, STORE, OP = 0x03, 0x0F, 0x13, 0x17, 0x23, 0x33
LUI, BRANCH, JALR, JAL = 0x37, 0x63, 0x67, 0x6F
EBREAK, NOP = 0x0010_0073, OP_IMM


def bits(value, high, low):
    return value >> low & (1 << high - low + 1) - 1


def r_type(opcode, funct3, rd=0, rs1=0, rs2=0, funct7=0):
    return opcode | rd << 7 | funct3 << 12 | rs1 << 15 | rs2 << 20 | funct7 << 25


def i_type(opcode, funct3, rd, rs1, value):
    return r_type(opcode, funct3, rd, rs1) | bits(value, 11, 0) << 20


def store(funct3, base, data, offset):
    return r_type(STORE, funct3, bits(offset, 4, 0), base, data, bits(offset, 11, 5))


def branch(funct3, rs1, rs2, offset):
    low = bits(offset, 4, 1) << 1 | bits(offset, 11, 11)
    return r_type(BRANCH, funct3, low, rs1, rs2, bits(offset, 12, 12) << 6 | bits(offset, 10, 5))


def jal(rd, offset):
    top = bits(offset, 20, 20) << 11 | bits(offset, 10, 1) << 1 | bits(offset, 11, 11)
    return JAL | rd << 7 | bits(offset, 19, 12) << 12 | top << 20


def addi(rd, rs1, value):
    return i_type(OP_IMM, 0, rd, rs1, value)


def li(rd, value):
    return [LUI | rd << 7 | bits(value + 0x800, 31, 12) << 12, addi(rd, rd, value)]


def special(which, rd=0, rs1=0, rs2=0, funct7=0):
    return r_type(SPECIAL_OPCODE, which, rd, rs1, rs2, funct7)


def dma(which, wram, mram, size):
    return [*li(5, wram), *li(6, mram), *li(7, size), special(which, 7, 5, 6)]


def cycles(rd):
    return special(Special.QUERY, rd, funct7=1)


STOP, BARRIER = special(Special.STOP), special(Special.BARRIER)
SLEEP = special(Special.BARRIER, funct7=1)


def wake(rs1):
    return special(Special.UNLOCK, rs1=rs1, funct7=1)


def assembled(words, config, tasklets=1, **fields):
    """The host reaches all of its memories, as `wram` and `mram`."""
    memories = (
        Symbol("wram", WRAM_BASE, config.wram_bytes),
        Symbol("mram", MRAM_BASE, config.mram_bytes),
    )
    return Program(
        code=np.array(words, "<u4").tobytes(),
        tasklets=tasklets,
        variables={each.name: each for each in memories},
        **fields,
    )


OWN_WRAM_BYTES, OWN_MRAM_BYTES = 1024, 4096
_EDGES = (0, 1, -1, 2, 31, 32, 0x7F, 0x80, 0xFF, 0x8000, 0xFFFF, 1 << 20, 2**31 - 1, -(2**31))
_LAST_FREE, _SHARED, _TEMPORARY, _ROUNDS, _OWN_MRAM, _OWN_WRAM = range(26, 32)


class RandomProgram:
    """It ends, and has no fault. The tasklets race for the last bytes of WRAM, but each has its
    own parts of WRAM and MRAM for DMA."""

    def __init__(self, seed, config):
        self._rng, self._config = random.Random(seed), config

    def words(self, parts):
        words = [special(Special.QUERY, _TEMPORARY)]
        for own, base, shift in ((_OWN_WRAM, WRAM_BASE, 10), (_OWN_MRAM, MRAM_BASE, 12)):
            words += [*li(1, base), i_type(OP_IMM, 1, own, _TEMPORARY, shift)]
            words += [r_type(OP, 0, own, own, 1)]
        words += li(_SHARED, WRAM_BASE + self._config.wram_bytes)
        for register in range(1, _LAST_FREE + 1):
            words += [i_type(LOAD, 2, register, _OWN_WRAM, 4 * register)]
        kinds = self._simple, self._skip, self._dma, self._loop, self._locked, self._sleep
        for make in self._rng.choices(kinds, (60, 24, 5, 3, 3, 2), k=parts):
            words += make()
        return [*words, STOP]

    def _rd(self):
        return self._rng.randint(0, _LAST_FREE)

    def _rs(self):
        return self._rng.randrange(32)

    def _value(self):
        rng = self._rng
        return rng.choice((rng.choice(_EDGES), rng.getrandbits(32) >> rng.randrange(32), -1 << 20))

    def _simple(self):
        rng, rd, a, b = self._rng, self._rd(), self._rs(), self._rs()
        funct3, size = rng.randrange(8), rng.randrange(3)
        alternate = 0x20 * rng.randrange(2) * (funct3 in (0, 5))
        immediate = alternate << 5 | rng.randrange(32) if funct3 in (1, 5) else self._value()
        base, at = rng.choice(
            ((_SHARED, -rng.randint(1, 16)), (_OWN_WRAM, rng.randrange(OWN_WRAM_BYTES)))
        )
        at &= -1 << size
        choices = [
            *[[r_type(OP, funct3, rd, a, b, alternate)]] * 4,
            *[[i_type(OP_IMM, funct3, rd, a, immediate)]] * 3,
            *[[i_type(LOAD, size | 4 * rng.randrange(2) * (size < 2), rd, base, at)]] * 3,
            *[[store(size, base, a, at)]] * 2,
            *[[r_type(MULTIPLY_OPCODE, funct3, rd, a, b, rng.randrange(64))]] * 2,
            li(rd, self._value()),
            [rng.choice((LUI, AUIPC)) | rd << 7 | rng.getrandbits(20) << 12],
            [special(Special.QUERY, rd, a, b, rng.randrange(2 + self._config.extended_isa))],
            [i_type(FENCE, 0, 0, 0, 0xFF)],
        ]
        if self._config.sigmoid == "lut":
            scaled = i_type(OP_IMM, 5, _TEMPORARY, a, 0x400 | rng.randrange(16))
            choices += [[scaled, special(Special.SIGMOID, rd, _TEMPORARY)]]
        if self._config.multiplier == 32:
            choices += [[r_type(OP, funct3 % 4, rd, a, b, 1)]] * 3
        even, pair, other_pair = (rng.randrange(0, end, 2) for end in (_LAST_FREE, 32, 32))
        if self._config.has_wide_loads:
            choices += [[i_type(LOAD, 3, even, base, at & -8)], [store(3, base, even, at & -8)]]
        if self._config.dot_product:
            choices += [[r_type(PACKED_OPCODE, Packed.DOT4, even, pair, other_pair)]] * 2
            choices += [[r_type(PACKED_OPCODE, Packed.DOT2, even, pair, b)]] * 2
        if self._config.rounding_shift:
            # Most random pairs would saturate.
            smaller = i_type(OP_IMM, 5, even + 1, a, 0x400 | rng.randrange(32))
            choices += [[smaller, r_type(PACKED_OPCODE, Packed.ROUND, rd, even, b)]] * 2
        if self._config.extended_isa:
            chained = 0x20 * rng.randrange(2)
            unary = rng.choice((Extended.DIVIDE_STEP, Extended.LEADING_ZEROS))
            carry = r_type(EXTENDED_OPCODE, Extended.ADD_CARRY, rd, a, b, chained | funct3 % 2)
            choices += [
                [r_type(OP, rng.choice((2, 4, 6)), rd, a, b, 0x10)],
                *[[carry]] * 3,
                *[
                    [
                        *li(_TEMPORARY, self._value()),
                        r_type(EXTENDED_OPCODE, unary, rd, _TEMPORARY, b),
                    ]
                ]
                * 2,
                self._last_steps(rd, a, b),
            ]
        return rng.choice(choices)

    def _last_steps(self, rd, a, b):
        """The last few steps of a product, which end early if `b` is small."""
        bits = range(self._rng.randint(24, 31), 32)
        return [r_type(EXTENDED_OPCODE, Extended.MULTIPLY_STEP, rd, a, b, bit) for bit in bits]

    def _sleep(self):
        """A barrier, or a sleep that the tasklet's own earlier wake-up ends."""
        return self._rng.choice(
            ([BARRIER], [special(Special.QUERY, _ROUNDS), wake(_ROUNDS), SLEEP])
        )

    def _some(self):
        return [word for _ in range(self._rng.randint(1, 3)) for word in self._simple()]

    def _skip(self):
        rng, body, a = self._rng, self._some(), self._rs()
        over = 4 + 4 * len(body)
        b = rng.choice((a, self._rs(), self._rs()))
        jumps = [
            *[[branch(rng.choice((0, 1, 4, 5, 6, 7)), a, b, over)]] * 4,
            [jal(self._rd(), over)],
            # jalr drops the lowest bit of its target.
            [
                AUIPC | _TEMPORARY << 7,
                i_type(JALR, 0, self._rd(), _TEMPORARY, over + rng.randint(4, 5)),
            ],
        ]
        return [*rng.choice(jumps), *body]

    def _loop(self):
        body = [*self._skip(), addi(_ROUNDS, _ROUNDS, -1)]
        again = [branch(1, _ROUNDS, 0, -4 * len(body))]
        if self._rng.randrange(2):
            again = [branch(0, _ROUNDS, 0, 8), jal(0, -4 - 4 * len(body))]
        return [addi(_ROUNDS, 0, self._rng.randint(1, 4)), *body, *again]

    def _locked(self):
        choose = addi(_ROUNDS, 0, self._rng.randrange(2 * self._config.locks))
        take, leave = (special(each, rs1=_ROUNDS) for each in (Special.LOCK, Special.UNLOCK))
        if self._config.extended_isa and self._rng.randrange(2):
            body, tries = self._some(), special(Special.LOCK, _TEMPORARY, _ROUNDS, funct7=1)
            return [choose, tries, branch(1, _TEMPORARY, 0, 8 + 4 * len(body)), *body, leave]
        return [choose, take, *self._some(), leave]

    def _dma(self):
        rng = self._rng
        size = 8 * rng.randint(1, rng.choice((2, 16, OWN_WRAM_BYTES // 8)))
        return [
            addi(5, _OWN_WRAM, rng.randrange(0, OWN_WRAM_BYTES - size + 1, 8)),
            addi(6, _OWN_MRAM, rng.randrange(0, 2048, 8)),
            addi(7, 0, size),
            special(rng.choice((Special.DMA_READ, Special.DMA_WRITE)), 7, 5, 6),
        ]


def load_random(dpus, seed, tasklets, parts=150):
    """A random program, and other random data on each DPU."""
    config, rng = dpus.config, np.random.default_rng(seed)
    dpus.load(assembled(RandomProgram(seed, config).words(parts), config, tasklets))
    for name, size in (("wram", OWN_WRAM_BYTES), ("mram", OWN_MRAM_BYTES)):
        dpus.scatter(name, rng.integers(256, size=(dpus.count, tasklets * size), dtype=np.uint8))
