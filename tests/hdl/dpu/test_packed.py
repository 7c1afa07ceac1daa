"""The dot products and the rounding shift, as a kernel calls them, in hardware and in software."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from nearmem import InputError
from nearmem.host_driver.blocks.dpu.compiler import compile_program
from nearmem.models.reference.dpu import dot_product, rounding_shift
from tests.hdl.dpu import DEFAULT, ML, rtl_dpus

SOURCE = Path(__file__).with_name("packed.c")
HALVES = 0, 1, 0x7FFF, 0x8000, 0xFFFF


def halves(*values):
    return int(np.array(values, "<i2").view("<u8")[0])


def check_packed(dpus, operands, tasklets):
    operands = np.array(operands, np.uint64)
    dpus.load(SOURCE, tasklets=tasklets, stack_bytes=256, defines={"ROWS": len(operands)})
    dpus.broadcast("operands", operands)
    dpus.launch()
    expected = [
        [
            dot_product(total, a, b, a_bits=16),
            dot_product(total, a, b % 2**32, a_bits=32),
            rounding_shift(total, b % 32),
        ]
        for total, a, b in operands.tolist()
    ]
    assert dpus.gather("results").reshape(-1, 3).tolist() == expected


def test_the_references_on_worked_examples():
    assert dot_product(100, halves(1, -2, 3, -4), halves(5, 6, -7, -8), a_bits=16) == 104
    assert (
        dot_product(0, 3 << 32 | 2**32 - 70_000, halves(2, 5, 9, 9), a_bits=32) == 2**64 - 139_985
    )
    rounded = [rounding_shift(value % 2**64, 2) for value in (5, 6, -6, -7, 2**40, -(2**40))]
    assert np.array(rounded, np.uint32).view(np.int32).tolist() == [
        1,
        2,
        -1,
        -2,
        2**31 - 1,
        -(2**31),
    ]


def test_extreme_and_random_operands(config):
    rng = np.random.default_rng(0)
    extreme = rng.choice(HALVES, (200, 3, 4)).astype("<u2").view("<u8")[..., 0].tolist()
    extreme += [[2**63, *[halves(*[-(2**15)] * 4)] * 2]]
    smaller = rng.integers(-(2**63), 2**63, (200, 3)) >> rng.integers(64, size=(200, 3))
    # Where rounding begins to saturate, and where it goes up from -1 to 0.
    limits = itertools.product((2**31, -(2**31), 0), (0, 1, 14, 31), (0, 1, 2), (-1, 0))
    edges = [
        [((edge << by) - (down << by >> 1) + near) % 2**64, 0, by]
        for edge, by, down, near in limits
    ]
    with rtl_dpus(config) as dpus:
        check_packed(dpus, [*extreme, *smaller.view(np.uint64).tolist(), *edges], 12)


@pytest.mark.parametrize("key", ["wide_loads", "dot_product", "rounding_shift"])
def test_a_program_is_refused_by_a_dpu_that_lacks_its_instructions(key):
    program = compile_program(SOURCE, ML, defines={"ROWS": 1})
    with pytest.raises(InputError, match=f"needs dpu.{key} = true, but that is false"):
        program.require_fit(ML.model_copy(update={key: False}))
    compile_program(SOURCE, DEFAULT, defines={"ROWS": 1}).require_fit(ML)
