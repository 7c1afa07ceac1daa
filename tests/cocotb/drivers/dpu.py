import cocotb
import numpy as np

from nearmem.models.reference.dpu import sigmoid
from tests.cocotb.bus import CocotbBus
from tests.cocotb.drivers.library import Program, Shared
from tests.cocotb.serial_memory import SerialMemory

TASKLETS, BANK_BASE = 3, 0x4000_3000
WRONG_BLOCK, GAVE_UP, REFUSED = -1, -2, -3


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def the_driver_runs_an_image_after_a_run_that_was_given_up(dut):
    bank, bus = np.full(8192, 0xEE, np.uint8), CocotbBus(dut, {}, 10_000)
    SerialMemory(dut, "reads", Shared(bank, BANK_BASE))
    await bus.start()
    program = Program(bus)
    x, w = np.random.default_rng(0).integers(-(2**17), 2**17, (2, TASKLETS, 6), np.int32)
    y, total = np.zeros_like(x), np.zeros(1, np.int32)

    assert await program.call("load_for_another_dpu") == WRONG_BLOCK
    assert await program.call("load", BANK_BASE + 8, bank, w, x) == REFUSED
    assert await program.call("load", BANK_BASE, bank, w, x) == 0
    assert await program.call("run", bank, y, total, patience=8) == GAVE_UP
    assert await program.call("run", bank, y, total) == REFUSED

    assert await program.call("load", BANK_BASE, bank, x, w) == 0
    assert await program.call("run", bank, y, total) == 0
    expected = sigmoid(x.astype(np.int64) * w[0] >> 16)
    assert (y.tolist(), total[0]) == (expected.tolist(), expected.sum())
