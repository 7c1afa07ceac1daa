"""The engine in systems that give it less than our own models do."""

import cocotb

from nearmem.hdl.dma.interface import Queue
from tests.cocotb.dma.rig import HIGH, started
from tests.cocotb.serial_memory import PREFERENCES

test = cocotb.test(timeout_time=200, timeout_unit="us")


@test
@cocotb.parametrize(prefers=PREFERENCES)
async def device_memory_serves_one_transaction_at_a_time(dut, prefers):
    rig = await started(dut, stall=0.2, prefers=prefers)
    for queue in Queue:
        index = rig.random.sample(range(20), 20)
        options = {"rows": 20, "pitch": 64, "device_index": index, "index_on_device": True}
        await rig.copy(queue, HIGH + rig.place(), rig.place() + 3, 40, ring=False, **options)
    for queue in Queue:
        await rig.ring(queue)
    await rig.finish()
    assert rig.axi.contests
