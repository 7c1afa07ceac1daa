"""The packed instructions of the exported Verilog against their references."""

import cocotb
import numpy as np
from cocotb.task import bridge

from nearmem.host_driver.blocks.dpu.driver import DpuDriver
from tests.cocotb.dpu.programs import started
from tests.hdl.dpu import ML
from tests.hdl.dpu.test_packed import check_packed


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def dot_products_and_rounding_give_the_references_bits(dut):
    rng = np.random.default_rng(0)
    operands = rng.integers(-(2**63), 2**63, (12, 3))
    operands[:, 0] >>= np.arange(0, 60, 5)
    dpus = await bridge(DpuDriver)(await started(dut), ML)
    await bridge(check_packed)(dpus, operands.view(np.uint64), 12)
