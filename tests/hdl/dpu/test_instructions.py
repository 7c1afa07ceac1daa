"""Which words are instructions, and the arithmetic that random programs only sample."""

import itertools

import numpy as np
import pytest

from nearmem.hdl.dpu.interface import IRAM_BASE, REGISTERS, SIGMOID_ENTRY, WRAM_BASE, Fault
from nearmem.host_driver.blocks.dpu.faults import DpuFault
from nearmem.models.reference.dpu import ONE, sigmoid
from tests.hdl.dpu import DEFAULT, rtl_dpus
from tests.hdl.dpu.assembly import (
    EBREAK,
    LOAD,
    STOP,
    assembled,
    branch,
    i_type,
    jal,
    li,
    r_type,
    store,
)

# For each opcode, `funct3` and the values of `funct7` that go with it: RV32I, then ours.
ANY = range(128)
LEGAL = {
    **{opcode: dict.fromkeys(range(8), ANY) for opcode in (0x37, 0x17, 0x6F)},
    0x67: {0: ANY},
    0x0F: {0: ANY},
    0x63: dict.fromkeys((0, 1, 4, 5, 6, 7), ANY),
    0x03: dict.fromkeys((0, 1, 2, 4, 5), ANY),
    0x23: dict.fromkeys((0, 1, 2), ANY),
    0x13: {**dict.fromkeys(range(8), ANY), 1: [0], 5: [0, 32]},
    0x33: {**{funct3: [0] for funct3 in range(8)}, 0: [0, 32], 5: [0, 32]},
    0x0B: dict.fromkeys(range(8), range(64)),
    0x2B: {**{funct3: [0] for funct3 in range(8)}, 3: [0, 1], 5: [0, 1], 6: [0, 1]},
}
OPTIONAL = {
    "has_wide_loads": {0x03: {3: ANY}, 0x23: {3: ANY}},  # Zilsd
    "dot_product": {0x7B: {0: [0], 1: [0]}},
    "rounding_shift": {0x7B: {2: [0]}},
    "extended_isa": {
        0x33: {2: [16], 4: [16], 6: [16]},  # Zba
        0x2B: {3: [2], 4: [1]},
        0x5B: {0: [0, 1, 32, 33], 1: range(32), 2: [0], 3: [0]},
    },
}


def is_legal(config, opcode, funct3, funct7):
    if (opcode, funct7) == (0x33, 1):
        return config.multiplier == 32 and funct3 < 4
    if (opcode, funct3) == (0x2B, 2) and config.sigmoid != "lut":
        return False
    tables = LEGAL, *(table for key, table in OPTIONAL.items() if getattr(config, key))
    return any(funct7 in table.get(opcode, {}).get(funct3, ()) for table in tables)


def fault_of(dpus, words):
    dpus.load(assembled(words, dpus.config))
    try:
        dpus.launch()
    except DpuFault as fault:
        return fault.cause
    return Fault.NONE


def test_exactly_the_specified_words_are_legal(config):
    functions = (0, 1, 2, 4, 8, 16, 32, 33, 64)
    cases = [
        *itertools.product((0x13, 0x33, 0x0B, 0x2B, 0x5B, 0x7B), range(8), functions),
        *itertools.product(range(3, 128, 4), range(8), [0]),
        *itertools.product((0x30, 0x31, 0x32), [0], [0]),
    ]
    with rtl_dpus(config, max_cycles=200) as dpus:
        for opcode, funct3, funct7 in cases:
            fault = fault_of(dpus, [r_type(opcode, funct3, funct7=funct7), STOP])
            legal = is_legal(config, opcode, funct3, funct7)
            is_first = not dpus.bus.read_words(0, REGISTERS.windows["pc"].address, 1).any()
            refused = is_first and fault == Fault.ILLEGAL_INSTRUCTION
            assert refused != legal, (opcode, funct3, funct7)
        assert fault_of(dpus, [EBREAK]) == Fault.BREAKPOINT
        for odd_pair in (i_type(LOAD, 3, 5, 0, 0), store(3, 0, 5, 0)):
            assert fault_of(dpus, [odd_pair]) == Fault.ILLEGAL_INSTRUCTION
        for funct3, pairs in enumerate([("rd", "rs1", "rs2"), ("rd", "rs1"), ("rs1",)]):
            for odd in "rd", "rs1", "rs2":
                fault = fault_of(dpus, [r_type(0x7B, funct3, **{odd: 5}), STOP])
                assert (fault == Fault.NONE) == (config.dot_product and odd not in pairs)


@pytest.mark.parametrize("words", [2, 255, 256, 511, 512, 1023, 1024, 2047, 4000])
def test_far_jumps_land_where_they_should(words):
    """Everything but the two ends is illegal."""
    with rtl_dpus() as dpus:
        for jump in (lambda by: jal(0, 4 * by), lambda by: branch(0, 0, 0, 4 * by))[
            : 1 + (words < 1024)
        ]:
            program = [jump(words), STOP, *[0] * (words - 2), jump(1 - words)]
            assert fault_of(dpus, program) == Fault.NONE


@pytest.mark.parametrize("offset", [-2048, -1028, -4, 0x554, 2044])
def test_far_offsets_reach_the_right_word(offset):
    base = WRAM_BASE + 4096
    words = [*li(1, base), *li(2, IRAM_BASE + 5), store(2, 1, 2, offset)]
    with rtl_dpus() as dpus:
        fault_of(dpus, [*words, i_type(LOAD, 2, 3, 1, offset), store(2, 1, 3, 8), STOP])
        wram = dpus.gather("wram", np.uint32)[0]
    assert set(np.flatnonzero(wram == IRAM_BASE + 5)) == {1024 + offset // 4, 1026}


def test_the_sigmoid_is_within_1e_4_everywhere():
    """Beyond ±16 the result is that of ±16, and the function is within 2e-7 of its limit."""
    x = np.concatenate([np.arange(-17 * ONE, 17 * ONE), [-(2**31), 2**31 - 1]])
    assert np.abs(sigmoid(x) / ONE - (1 + np.tanh(x / ONE / 2)) / 2).max() < 1e-4


SIGMOIDS = """
uint32_t bytes;
int main(void) {
  int32_t block[64] DPU_ALIGNED;
  for (uint32_t at = dpu_tasklet() * 256; at < bytes; at += DPU_TASKLETS * 256) {
    dpu_read(block, dpu_heap + at, 256);
    for (int i = 0; i < 64; i++) block[i] = dpu_sigmoid(block[i]);
    dpu_write(dpu_heap + at, block, 256);
  }
}"""


@pytest.mark.parametrize("step", [101, pytest.param(1, marks=pytest.mark.full)])
def test_both_sigmoids_give_the_references_bits(config, source, step):
    powers = [sign * 2**bit + near for bit in range(32) for sign in (-1, 1) for near in (-1, 0, 1)]
    every = np.concatenate([np.arange(-17 * ONE, 17 * ONE, step), powers]).astype(np.int32)
    with rtl_dpus(config, max_cycles=None) as dpus:
        dpus.load(source(SIGMOIDS))
        for x in np.array_split(every, 1 + len(every) // 500_000):
            dpus.broadcast("dpu_heap", x)
            dpus.broadcast("bytes", x.nbytes)
            dpus.launch()
            np.testing.assert_array_equal(dpus.gather("dpu_heap", np.int32, len(x))[0], sigmoid(x))


def test_the_table_is_the_hosts(source):
    """Loaded with a ramp, the instruction computes that."""
    with rtl_dpus(DEFAULT) as dpus:
        dpus.load(source("int32_t x; int main(void) { x = dpu_sigmoid(x); }"), tasklets=1)
        ramp = SIGMOID_ENTRY.pack(start=2**17 + 512 * np.arange(256), rise=512)
        dpus.bus.write_words(0, REGISTERS.windows["sigmoid"].address, ramp.view(np.uint32))
        dpus.broadcast("x", -5 * ONE)
        dpus.launch()
        assert dpus.gather("x").item() == ONE // 2 - 5 * ONE // 32
