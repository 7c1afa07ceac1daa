"""An engine with 64 tags, on a host that turns extended tags off and on while it works."""

import cocotb
from cocotb.triggers import ClockCycles

from tests.cocotb.dma.faults import DEVICE, changed
from tests.cocotb.dma.restarts import control
from tests.cocotb.dma.rig import HIGH, READ, started


@cocotb.test(timeout_time=100, timeout_unit="us")
async def it_falls_back_to_32_tags_and_returns(dut):
    rig = await started(dut, room=16384)
    core = rig.core

    async def reads_in_flight(extended_tags):
        """The setting changes once the descriptor's own fetch is under way."""
        first, core.gives_completions = len(core.reads), False
        await rig.copy(READ, HIGH + rig.place(), DEVICE + rig.place(), 4, rows=45, pitch=4)
        await rig.until(lambda: core.open_reads)
        await rig.write(control=control(extended_tags=extended_tags))
        core.gives_completions = True
        await rig.until(lambda: not core.open_reads or len(core.reads) > first + 1)
        core.gives_completions = False
        await ClockCycles(dut.clk, 100)
        waiting, core.gives_completions = len(core.open_reads), True
        await rig.finish()
        return waiting, max(tlp.tag for tlp in core.reads[first + 1 :])

    assert (await reads_in_flight(1))[0] > 32
    # An answer whose tag differs only above the fifth bit is a stray one.
    core.tamper = lambda request, tlp: [changed(tlp, tag=tlp.tag ^ 32, ep=True), tlp]
    assert await reads_in_flight(0) == (32, 31)
    core.tamper = lambda request, tlp: [tlp]
    assert (await reads_in_flight(1))[0] > 32
