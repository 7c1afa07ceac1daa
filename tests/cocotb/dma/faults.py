"""A fault fails one descriptor of the DMA engine, frees its tags, and leaves the engine running."""

import itertools

import cocotb
from cocotb.triggers import ClockCycles
from cocotbext.pcie.core.tlp import CplStatus, Tlp, TlpType
from cocotbext.pcie.core.utils import PcieId

from nearmem.hdl.dma.interface import Fault, Queue
from tests.cocotb.dma.pcie_core import PAGE
from tests.cocotb.dma.rig import HIGH, LOW, PERIOD_PS, READ, TOP, WRITE, started

DEVICE = 0x12_3450_0000
VICTIM = 0x9_0000_0000
TIMEOUT_CYCLES = 400


def changed(tlp, **fields):
    copy = Tlp(tlp)
    for name, value in fields.items():
        setattr(copy, name, value)
    return copy


def refusal(tlp, status=CplStatus.UR):
    return changed(tlp, fmt_type=TlpType.CPL, status=status, length=0, data=bytearray())


def tamper_with(rig, address, change, size=PAGE):
    def tamper(request, tlp):
        return change(tlp) if 0 <= request.address - address < size else [tlp]

    rig.core.tamper = tamper


async def healthy(rig, *queues):
    for queue in queues:
        at = rig.place()
        await rig.copy(queue, HIGH + at + 1, DEVICE + at, 70, rows=2, pitch=70, host_index=[1, 0])


def longer(tlp):
    return changed(tlp, length=tlp.length + 1, data=tlp.data + b"more")


DAMAGE = {
    "unsupported": (lambda tlp: [refusal(tlp)], Fault.ERROR_COMPLETION),
    "aborted_with_data": (lambda tlp: [changed(tlp, status=CplStatus.CA)], Fault.ERROR_COMPLETION),
    "success_without_data": (lambda tlp: [refusal(tlp, CplStatus.SC)], Fault.ERROR_COMPLETION),
    "poisoned": (lambda tlp: [changed(tlp, ep=True)], Fault.POISONED),
    "byte_count": (lambda tlp: [changed(tlp, byte_count=2048)], Fault.MALFORMED_COMPLETION),
    "address": (
        lambda tlp: [changed(tlp, lower_address=tlp.lower_address ^ 64)],
        Fault.MALFORMED_COMPLETION,
    ),
    "too_long": (lambda tlp: [longer(tlp)], Fault.MALFORMED_COMPLETION),
    "lost": (lambda tlp: [], Fault.TIMEOUT),
}


@cocotb.test()
async def damaged_data_fails_its_descriptor_alone(dut):
    rig = await started(dut, stall=0.1, timeout=TIMEOUT_CYCLES)
    for (change, fault), queue in zip(DAMAGE.values(), itertools.cycle([READ, Queue(1), READ])):
        tamper_with(rig, VICTIM, change)
        await healthy(rig, queue)
        await rig.copy(queue, VICTIM, DEVICE + rig.place(), 200, faults=fault, untouched=True)
        await healthy(rig, queue, Queue(queue ^ 1))
        await rig.finish()


@cocotb.test()
async def a_damaged_index_list_moves_no_row(dut):
    rig = await started(dut, timeout=TIMEOUT_CYCLES)
    for (change, fault), queue in zip(DAMAGE.values(), itertools.cycle(Queue)):
        tamper_with(rig, VICTIM, change)
        lists = {"host_index": [*range(18)], "index_address": VICTIM, "rows": 18, "pitch": 4}
        at = rig.place()
        await rig.copy(queue, HIGH + at, DEVICE + at, 4, **lists, faults=fault, untouched=True)
        await healthy(rig, queue)
        await rig.finish()


@cocotb.test()
async def a_damaged_descriptor_moves_nothing(dut):
    rig = await started(dut, timeout=TIMEOUT_CYCLES)
    for (change, fault), queue in zip(DAMAGE.values(), itertools.cycle(Queue)):
        changes = iter([change])
        rig.core.tamper = lambda request, tlp, left=changes: next(left, lambda same: [same])(tlp)
        at = rig.place()
        await rig.copy(queue, HIGH + at, DEVICE + at, 40, faults=fault, untouched=True)
        await healthy(rig, queue)
        await rig.finish()


@cocotb.test()
async def an_index_block_in_two_pieces_is_malformed(dut):
    def halves(tlp):
        first = changed(tlp, length=8, data=tlp.data[:32])
        return [first, changed(first, byte_count=32, lower_address=32, data=tlp.data[32:])]

    rig = await started(dut)
    tamper_with(rig, VICTIM, halves)
    lists = {"host_index": [0], "index_address": VICTIM, "untouched": True}
    await rig.copy(READ, LOW, DEVICE - PAGE, 4, **lists, faults=Fault.MALFORMED_COMPLETION)
    await healthy(rig, READ)
    await rig.finish()


@cocotb.test()
async def bad_descriptors_are_refused(dut):
    rig = await started(dut)
    flaws = [{"reserved": 1}, {"reserved": 4}]
    flaws += [{"index_address": TOP + 32, "host_index": [0]}]
    flaws += [{"index_address": TOP + 1, "device_index": [0]}]
    for flaw, queue in zip(flaws, Queue, strict=True):
        at, outcome = rig.place(), {"faults": Fault.BAD_DESCRIPTOR, "untouched": True}
        await rig.copy(queue, HIGH + at, DEVICE + at, 40, **flaw, **outcome)
        await rig.copy(queue, HIGH + at + PAGE, DEVICE + at + PAGE, 8, index_address=1)
        await healthy(rig, queue)
    await rig.finish()


@cocotb.test()
async def errors_of_device_memory_are_reported(dut):
    rig = await started(dut, stall=0.1)
    rig.device.broken.add(VICTIM // PAGE)
    outcome = {"faults": Fault.DEVICE_MEMORY}
    for queue in Queue:
        await rig.copy(queue, HIGH + rig.place(), VICTIM + PAGE - 70, 200, **outcome)
        lists = {"host_index": [0], "index_address": VICTIM + 1024, "index_on_device": True}
        at = rig.place()
        await rig.copy(queue, HIGH + at, DEVICE + at, 8, **lists, **outcome, untouched=True)
        # Every slot is used again, and must have forgotten its faults.
        for _ in range(8):
            await rig.copy(queue, HIGH, DEVICE, 0)
    await rig.finish()


@cocotb.test()
async def error_completions_free_their_tags(dut):
    """litepcie 166: more of them than there is room, from the root complex itself."""
    rig = await started(dut)
    rig.host.broken.add(VICTIM // PAGE)
    await rig.copy(READ, VICTIM, DEVICE - PAGE, 8, rows=70, pitch=8, faults=Fault.ERROR_COMPLETION)
    await healthy(rig, READ)
    await rig.finish()


@cocotb.test()
async def a_false_byte_count_frees_no_tag_early(dut):
    """litepcie 178: the first half claims to be the last, and the second comes much later."""
    rig = await started(dut)
    rig.core.root.split_on_all_rcb, held = True, []

    def lie(tlp):
        held.append(tlp)
        return [changed(tlp, byte_count=64)] * (tlp.byte_count == 128)

    tamper_with(rig, VICTIM, lie)
    job = await rig.copy(READ, VICTIM, DEVICE, 128, faults=Fault.MALFORMED_COMPLETION)
    await ClockCycles(dut.clk, 300)
    assert not job.is_done
    rig.core.inject(held[1])
    await rig.finish()
    assert await rig.read("stray_completions") == 0


@cocotb.test()
async def a_lost_read_times_out_on_time_and_its_late_answer_is_dropped(dut):
    """litepcie 178."""
    rig = await started(dut, timeout=TIMEOUT_CYCLES)
    held = []
    tamper_with(rig, VICTIM, lambda tlp: held.append(tlp) or [])
    job = await rig.copy(READ, VICTIM, DEVICE, 64, faults=Fault.TIMEOUT, untouched=True)
    await rig.until(lambda: rig.core.reads[1:])
    sent_ps = rig.bus.now_ps
    await rig.until(lambda: job.is_done)
    assert -10 < (rig.bus.now_ps - sent_ps) / PERIOD_PS - TIMEOUT_CYCLES < 60
    rig.core.inject(held[0])
    await healthy(rig, READ)
    await rig.finish()
    assert await rig.read("stray_completions") == 1


@cocotb.test()
async def completions_for_others_and_repeated_ones_are_dropped(dut):
    def amid_strays(tlp):
        wrong = changed(tlp, data=bytearray(b"\xee" * len(tlp.data)))
        before = [
            changed(wrong, requester_id=PcieId(9, 0, 0)),
            changed(wrong, tag=tlp.tag ^ 128),
            changed(wrong, fmt_type=TlpType.CPL_LOCKED_DATA),
        ]
        return [*before, tlp, *(changed(wrong) for _ in range(4))]

    rig = await started(dut)
    tamper_with(rig, VICTIM, amid_strays)
    await rig.copy(READ, VICTIM, DEVICE - PAGE, 4)
    await rig.copy(WRITE, LOW, DEVICE, 0)
    await rig.finish()
    assert await rig.read("stray_completions") == 7
