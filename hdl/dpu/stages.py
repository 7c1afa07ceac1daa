"""What travels down the pipeline. A signal's prefix `sN` names the stage that sees it."""

from enum import IntEnum

from amaranth.hdl import Mux, Value
from amaranth.lib import data

from nearmem.hdl.dpu.interface import COMMIT_STAGE, MAX_TASKLETS, REISSUE_CYCLES, STAGES, Special

# The stages are built by hand, so these constants describe them and cannot be chosen.
assert (STAGES, COMMIT_STAGE) == (14, 9), "pipeline.py has 14 stages, and commits in stage 9"
_REGISTER_READ_STAGE = 5
assert _REGISTER_READ_STAGE + REISSUE_CYCLES >= STAGES, "a result would need a bypass"

TASKLET_BITS = (MAX_TASKLETS - 1).bit_length()
PC_BITS = 14  # in words: up to 64 KiB of IRAM
WRAM_WORD_BITS = 16  # up to 256 KiB

SLOT = data.StructLayout({"tasklet": TASKLET_BITS, "valid": 1})


class Alu(IntEnum):
    """`funct3` of an arithmetic instruction."""

    ADD = 0
    SHIFT_LEFT = 1
    LESS = 2
    LESS_UNSIGNED = 3
    XOR = 4
    SHIFT_RIGHT = 5
    OR = 6
    AND = 7


class Compare(IntEnum):
    """`funct3` of a branch."""

    EQUAL = 0
    NOT_EQUAL = 1
    LESS = 4
    NOT_LESS = 5
    LESS_UNSIGNED = 6
    NOT_LESS_UNSIGNED = 7


class Size(IntEnum):
    """`funct3` of a load or store."""

    BYTE = 0
    HALF = 1
    WORD = 2
    PAIR = 3
    UNSIGNED_BYTE = 4
    UNSIGNED_HALF = 5


# The bits of `funct3`, by what they mean to each kind of instruction.
COMPARE_BITS = data.StructLayout({"negated": 1, "unsigned": 1, "ordered": 1})
SIZE_BITS = data.StructLayout({"half": 1, "word": 1, "unsigned": 1})

_KINDS = ("jump", "branch", "load", "store", "narrow_multiply", "wide_multiply", "sleep", "wake")
CONTROL = data.StructLayout(
    {
        "rd": 5,  # 0 if the instruction writes no register
        "funct3": 3,
        "funct7": 6,
        **{each.name.lower(): 1 for each in Special},
        **dict.fromkeys(_KINDS, 1),
        "alu": 1,  # funct3 picks the result
        "add": 1,  # the sum is the result
        "alternate": 1,  # subtract, or shift arithmetically
        "from_pc": 1,
        "from_immediate": 1,
        "illegal": 1,
        "breakpoint": 1,
        # These are set only in a DPU with the optional instructions.
        "scaled": 1,  # rs1 is shifted left before it is added
        "pair": 1,  # a pair of registers is written, or stored
        "carries": 1,
        "step": 1,
        "dot": 1,
        "rounds": 1,
    }
)

# A register that an instruction reads. A source that it does not have is x0, which needs no read.
SOURCE = data.StructLayout({"register": 5, "is_pair": 1})

# How an issue ended, for the scheduler. No bit is set for an empty slot or after a fault.
_OUTCOMES = ("go_on", "dma", "barrier", "sleep", "blocked", "stop")
OUTCOME = data.StructLayout(dict.fromkeys(_OUTCOMES, 1))


def by_name(selector: Value, choices: dict[int, Value]) -> Value:
    """The choice whose key equals `selector`, or any of them if none does.

    It looks only at the bits that tell the keys apart, which makes fewer gates than a `Switch`.
    """
    if len(choices) == 1:
        return next(iter(choices.values()))
    bit = next(n for n in range(len(selector)) if len({key >> n & 1 for key in choices}) == 2)
    halves = ({k: v for k, v in choices.items() if k >> bit & 1 == side} for side in (1, 0))
    chosen: Value = Mux(selector[bit], *(by_name(selector, half) for half in halves))
    return chosen


def extended(bits: Value, sign: Value) -> Value:
    """`bits`, filled to a word with `sign`. Verilator would copy a signed value's bit by bit."""
    word: Value = bits | Mux(sign, (1 << 32) - (1 << len(bits)), 0)
    return word


def within(address: Value, base: int, size_bytes: int) -> Value:
    """Whether `address` is in a memory whose `base` is aligned to more than its size."""
    bits = (size_bytes - 1).bit_length()
    in_page: Value = address[bits:] == base >> bits
    return in_page if size_bytes == 1 << bits else in_page & (address[:bits] < size_bytes)
