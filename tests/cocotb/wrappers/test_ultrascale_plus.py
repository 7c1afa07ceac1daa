import pytest

from nearmem.hdl.fpga.wrappers import wrapped
from nearmem.hdl.lib.design import block_design
from nearmem.models.machine import load_machine
from tests.cocotb.runner import run_testbench


@pytest.mark.parametrize(
    "data_bits", [64, *(pytest.param(bits, marks=pytest.mark.full) for bits in (128, 256, 512))]
)
def test_the_adapter_against_a_model_of_the_core(data_bits):
    engine = block_design("dma", load_machine("fpga", {"dma.data_bits": data_bits, "dma.tags": 64}))
    design = wrapped(engine, "ultrascale-plus")
    run_testbench(design, "tests.cocotb.wrappers.ultrascale_plus", power_up_seed=1)
