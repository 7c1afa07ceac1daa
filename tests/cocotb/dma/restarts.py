"""Drivers that are killed, that start again, or that ring nonsense, harm no memory."""

import cocotb
import numpy as np
from cocotb.task import bridge
from cocotb.triggers import ClockCycles
from cocotbext.axi import AxiResp

from nearmem.hdl.dma.interface import REGISTERS, Queue
from nearmem.host_driver.blocks.dma.api import HOST
from nearmem.host_driver.blocks.dma.driver import DmaDriver
from nearmem.models.machine import load_machine
from tests.cocotb.dma.faults import DEVICE, healthy
from tests.cocotb.dma.rig import HIGH, PERIOD_PS, READ, WRITE, Rig, started

test = cocotb.test(timeout_time=400, timeout_unit="us")
QUICK_HOST = {"host.reaction_ns": 20, "pcie.doorbell_ns": 20}


def control(**zeros):
    bits = {"enable": 1, "bus_master": 1, "extended_tags": 1} | zeros
    return REGISTERS.registers["control"].encode(**bits)


async def status(rig):
    fields = REGISTERS.registers["queue_status"].decode(await rig.read("queue_status"))
    return {name: bits for name, bits in fields.items() if bits}


async def reset(rig, queues):
    await rig.write(queue_reset=queues)
    while "resetting" in await status(rig):
        pass


async def stays_silent(rig, cycles=100):
    before = len(rig.core.reads), len(rig.core.writes)
    await ClockCycles(rig.dut.clk, cycles)
    assert (len(rig.core.reads), len(rig.core.writes)) == before


@test
async def a_doorbell_outside_the_ring_is_refused(dut):
    rig = await started(dut, bits=2)
    for queue in Queue:
        doorbell = f"{queue.prefix}_doorbell"
        await healthy(rig, *[queue] * 4)
        await rig.finish()
        # 1 is what a second driver rings if it counts from 0 without a reset.
        for count in (1, 3, 9, 0x8004):
            assert await rig.write(**{doorbell: count}) == AxiResp.SLVERR
        await stays_silent(rig, 30)
        assert await rig.read(doorbell) == 4
        assert await status(rig) == {"refused": (2 << queue) - 1}

        await rig.write(control=control(enable=0))
        await healthy(rig, *[queue] * 4)
        assert await rig.write(**{doorbell: 7}) == AxiResp.SLVERR
        assert await rig.write(**{doorbell: 8}) == AxiResp.OKAY
        await stays_silent(rig, 30)
        await rig.write(control=control())
        await rig.finish()
    await reset(rig, 0b0110)
    assert await status(rig) == {"refused": 0b1001}


@test
async def a_reset_finishes_what_was_fetched_and_leaves_other_queues_alone(dut):
    rig = await started(dut, stall=0.1, bits=4)
    for queue in Queue:
        other = Queue(queue ^ 3)
        await healthy(rig, queue, other, other)
        await rig.finish()
        rig.core.gives_completions, done = False, len(rig.finished)
        for _ in range(11):
            await rig.copy(queue, HIGH + rig.place(), DEVICE + rig.place(), 8, ring=False)
        await rig.ring(queue)
        await ClockCycles(dut.clk, 80)
        await rig.write(queue_reset=1 << queue)
        assert await status(rig) == {"resetting": 1 << queue}
        assert await rig.write(**{f"{queue.prefix}_doorbell": 14}) == AxiResp.SLVERR

        rig.core.gives_completions = True
        await rig.until(lambda done=done: len(rig.finished) > done)
        await reset(rig, 0)
        assert len(rig.finished) == done + 8 and not await status(rig)
        await stays_silent(rig, 40)
        rig.forget(queue)
        await healthy(rig, queue, other, queue)
        await rig.finish()


@test
async def a_reset_waits_until_its_last_completion_has_landed(dut):
    rig = await started(dut)
    await healthy(rig, READ)
    await rig.finish()
    rig.core.delivers_writes.clear()
    for _ in range(2):
        await rig.copy(WRITE, HIGH, DEVICE, 0)
    await rig.until(lambda: len(rig.core.writes) == 3)
    await rig.write(queue_reset=1 << WRITE)
    for _ in range(2):
        await ClockCycles(dut.clk, 40)
        assert await status(rig) == {"resetting": 1 << WRITE} and not dut.idle.value
        rig.core.on_write = lambda tlp: rig.core.delivers_writes.clear()
        rig.core.delivers_writes.set()
    await ClockCycles(dut.clk, 40)
    assert not await status(rig)


@test
async def without_bus_master_nothing_leaves_and_old_work_never_resumes(dut):
    rig = await started(dut, stall=0.2)
    await rig.write(control=control(bus_master=0))
    await rig.write(control=control())
    assert not await status(rig)
    for queue in (READ, WRITE):
        index = {"rows": 100, "pitch": 64, "host_index": [*range(100)]}
        await rig.copy(queue, HIGH + rig.place(), DEVICE + rig.place(), 64, **index)
    await rig.until(lambda: len(rig.core.writes) > 3)
    await rig.write(control=control(bus_master=0))
    await ClockCycles(dut.clk, 40)  # a TLP that was on offer is finished
    sent = len(rig.core.reads), len(rig.core.writes)
    await rig.write(control=control())
    assert await status(rig) == {"halted": 1 << READ | 1 << WRITE}
    assert await rig.write(read_foreground_doorbell=2) == AxiResp.SLVERR
    await reset(rig, 0b1111)
    assert (len(rig.core.reads), len(rig.core.writes)) == sent and not rig.finished
    assert (await rig.read("read_requests"), await rig.read("write_requests")) == sent
    for queue in Queue:
        rig.forget(queue)
    await healthy(rig, *Queue)
    await rig.finish()


@test
@cocotb.parametrize(killed_after_cycles=[15, 70, 160, 900])
async def a_second_driver_follows_one_that_was_killed(dut, killed_after_cycles):
    machine = load_machine("fpga", QUICK_HOST)
    rig, pcie = await Rig(dut, stall=0.1).start(), machine.pcie
    rig.core.set_link(pcie.max_payload_bytes, pcie.max_read_bytes, pcie.completion_buffer_bytes)

    def drivers():
        old = DmaDriver(rig.bus, machine)
        far, near = old.allocate(HOST, 4, 32), old.allocate(0, 4, 32)
        old.write(near, np.full(128, 1, np.uint8))
        for row in range(4):
            old.submit(0, near[row : row + 1], far[row : row + 1])
        old.advance(killed_after_cycles * PERIOD_PS)

        new = DmaDriver(rig.bus, machine)
        far, near = new.allocate(HOST, 4, 32), new.allocate(0, 4, 32)
        new.write(far, np.full(128, 2, np.uint8))
        new.write(near, np.full(128, 3, np.uint8))
        for row in (3, 2):
            new.submit(0, near[row : row + 1], far[row : row + 1])
        assert new.wait() and new.read(far)[3, 0] == 3
        new.drain()
        assert new.read(far)[:, 0].tolist() == [2, 2, 3, 3]
        new.advance(100 * PERIOD_PS)
        assert new.read(far)[:, 0].tolist() == [2, 2, 3, 3]

    await bridge(drivers)()
