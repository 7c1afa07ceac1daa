from tests.cocotb.runner import run_testbench
from tests.toy import DESIGN


def test_register_file():
    run_testbench(DESIGN, "tests.cocotb.lib.registers")
