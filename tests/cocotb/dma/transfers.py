"""The DMA engine moves the right bytes, and only those, to and from a root complex."""

import itertools
import os

import cocotb
from cocotb.triggers import ClockCycles

from nearmem.hdl.dma.interface import Queue
from tests.cocotb.dma.pcie_core import PAGE
from tests.cocotb.dma.rig import HIGH, LOW, READ, TOP, WRITE, started

DEVICE = 0xA9_8760_0000
# Of all combinations, one in this many is tried.
THINNING = int(os.environ.get("THINNING", 1))


@cocotb.test()
@cocotb.parametrize(stall=[0.0, 0.4])
async def lengths_alignments_and_page_edges(dut, stall):
    rig = await started(dut, seed=1, stall=stall, max_read=256)
    rig.core.root.split_on_all_rcb = bool(stall)
    beat = rig.core.beat_bytes
    lengths = (1, 2, 3, 4, 5, beat - 1, beat, beat + 1, 125, 128, 129, 256, 300)
    offsets = (0, 1, 2, 3, beat - 1, PAGE - 130, PAGE - 4, PAGE - 1)
    cases = list(itertools.product(lengths, offsets, offsets, (READ, WRITE)))
    for length, host, device, queue in rig.random.sample(cases, len(cases) // THINNING):
        at, base = rig.place(), rig.random.choice((LOW, HIGH, TOP))
        await rig.copy(
            Queue(queue + rig.random.randrange(2)), base + at + host, DEVICE + at + device, length
        )
    await rig.finish()

    core = rig.core
    for name, tlps in (("read", core.reads), ("write", core.writes)):
        assert await rig.read(f"{name}_requests") == len(tlps)
        assert await rig.read(f"{name}_bytes") == sum(tlp.get_be_byte_count() for tlp in tlps)
    assert await rig.read("stray_completions") == 0


@cocotb.test()
async def gather_and_scatter(dut):
    rig = await started(dut, seed=2, stall=0.2)
    shapes = itertools.cycle(
        [(1, 9, 9), (16, 4, 4), (17, 7, 9), (8, 5, 8), (3, 130, 131), (70, 2, 3), (9, 4, 6)]
    )
    sides = [("host",), ("device",), ("host", "device"), ()]
    for indexed, on_device, queue in itertools.product(sides, (False, True), Queue):
        (rows, row_bytes, pitch), at = next(shapes), rig.place()
        lists = {f"{side}_index": rig.random.sample(range(2 * rows), rows) for side in indexed}
        options = {"rows": rows, "pitch": pitch, "index_on_device": on_device, **lists}
        await rig.copy(queue, HIGH + at - 50, DEVICE + at - 20, row_bytes, **options)
    await rig.finish()


@cocotb.test()
async def addresses_carry_into_their_top_bits(dut):
    rig = await started(dut)
    for queue in (READ, WRITE):
        await rig.copy(queue, (1 << 32) - 70, (1 << 36) - 100, 300)
        lists = {"host_index": [2**32 - 1, 2**31 + 5], "device_index": [2**21 + 1, 7]}
        await rig.copy(queue, TOP, 1 << 20, 20, rows=2, pitch=2**18 - 1, **lists)
        await rig.finish()
        rig.finished.clear()


@cocotb.test()
async def requests_are_as_long_as_the_link_allows(dut):
    rig = await started(dut, max_payload=256, max_read=512)
    for queue, tlps in ((READ, rig.core.reads), (WRITE, rig.core.writes)):
        at = rig.place()
        await rig.copy(queue, LOW + at + 68, DEVICE + at, 1024)
        await rig.finish()
        sizes = [4 * tlp.length for tlp in tlps if 0 <= tlp.address - LOW - at < PAGE]
        assert sizes == ([512] * 2 if queue == READ else [256] * 4)


@cocotb.test()
async def empty_descriptors_complete_and_move_nothing(dut):
    rig = await started(dut)
    for queue, lists in itertools.product((READ, WRITE), ({}, {"host_index": []})):
        await rig.copy(queue, HIGH, DEVICE, 8, rows=0, **lists)
        await rig.copy(queue, HIGH, DEVICE, 0, rows=3, **lists)
    await rig.finish()
    assert len(rig.core.reads) == len(rig.core.writes) == 8


@cocotb.test()
async def an_aligned_page_is_one_request_and_an_unaligned_one_is_split(dut):
    """verilog-pcie 35, libtlp 5. A narrow engine's requests are as long as its AXI bursts."""
    rig = await started(dut, max_payload=4096, max_read=4096)
    longest = min(PAGE, 128 * rig.core.beat_bytes)
    for queue, tlps in ((READ, rig.core.reads), (WRITE, rig.core.writes)):
        aligned, unaligned = rig.place(), rig.place() + PAGE - 64
        await rig.copy(queue, HIGH + aligned, DEVICE + aligned, PAGE)
        await rig.copy(queue, HIGH + unaligned, DEVICE + unaligned + 64, 192)
        await rig.finish()
        sizes = [4 * tlp.length for tlp in tlps if 0 <= tlp.address - HIGH < 1 << 24]
        assert sizes == [longest] * (PAGE // longest) + [64, 128]


@cocotb.test()
async def done_waits_for_the_last_write_response(dut):
    """litepcie 120."""
    rig = await started(dut)
    rig.axi.write_if.b_channel.pause = True
    job = await rig.copy(READ, HIGH, DEVICE, 100)
    await ClockCycles(dut.clk, 250)
    assert not job.is_done and not dut.irq.value and not dut.idle.value
    rig.axi.write_if.b_channel.pause = False
    await rig.finish()
    assert 250 < await rig.read("busy_cycles") < 300


@cocotb.test()
async def the_interrupt_waits_until_nothing_can_overtake_it(dut):
    """litepcie 185."""
    rig = await started(dut)
    job = await rig.copy(WRITE, HIGH, DEVICE, 600)
    await dut.irq.rising_edge
    assert job.is_done


@cocotb.test()
async def a_short_descriptor_does_not_cut_the_next_one_short(dut):
    """litepcie 82. The ring of two entries wraps, too."""
    rig = await started(dut, bits=1)
    for queue, length in itertools.product((READ, WRITE), (1, 400, 128, 129, 1)):
        at = rig.place()
        await rig.copy(queue, HIGH + at, DEVICE + at, length)
    await rig.finish()


@cocotb.test()
async def no_descriptor_fetch_crosses_a_page(dut):
    """dma_ip_drivers 49. One doorbell counts descriptors on both sides of a page's edge."""
    rig = await started(dut, bits=8)
    for _ in range(PAGE // 32 + 2):
        await rig.copy(WRITE, HIGH, DEVICE, 0, ring=False)
    await rig.ring(WRITE)
    await rig.finish()
    assert len({tlp.address // PAGE for tlp in rig.core.reads}) == 2


@cocotb.test()
async def a_stalled_consumer_holds_up_no_other_queue(dut):
    """axi-pcie-core 196. Nobody ever reads a completion ring or clears the interrupt here."""
    rig = await started(dut)
    rig.axi.read_if.ar_channel.pause = True
    stuck = [await rig.copy(WRITE, HIGH + rig.place(), DEVICE + rig.place(), 300) for _ in range(3)]
    for number in range(12):
        job = await rig.copy(Queue(number % 2), HIGH + rig.place(), DEVICE + rig.place(), 40)
    await rig.until(lambda: job.is_done)
    assert not any(each.is_done for each in stuck)
    rig.axi.read_if.ar_channel.pause = False
    await rig.finish()


@cocotb.test()
async def reads_wait_for_a_tag_and_for_room(dut):
    rig = await started(dut, max_read=1024)
    tags = int(os.environ["TAGS"])

    def hold_back_data(request, tlp):
        rig.core.gives_completions &= request.address != HIGH + at
        return [tlp]

    rig.core.tamper = hold_back_data
    # Short rows are limited by tags, or by the room less the longest read's; long ones by room.
    for rows, row_bytes, most in ((52, 32, min(tags, 48)), (5, 1024, 3)):
        at = rig.place()
        await rig.copy(READ, HIGH + at, DEVICE + at, row_bytes, rows=rows, pitch=row_bytes)
        await rig.until(lambda: not rig.core.gives_completions)
        await ClockCycles(dut.clk, 150)
        assert len(rig.core.open_reads) == await rig.read("tags_in_use") == most
        rig.core.gives_completions = True
        await rig.finish()
    assert await rig.read("read_stall_cycles") > 150


@cocotb.test()
@cocotb.parametrize(queue=[READ, WRITE])
async def the_foreground_overtakes_and_the_background_goes_on(dut, queue):
    rig = await started(dut)
    shape = {"rows": 120, "pitch": 4}
    await rig.copy(Queue(queue + 1), LOW, DEVICE, 4, **shape)
    await rig.copy(queue, HIGH, DEVICE + PAGE, 4, **(shape | {"rows": 50}))
    await rig.finish()
    tlps = rig.core.reads if queue == READ else rig.core.writes
    order = "".join({LOW: "b", HIGH: "f"}.get(tlp.address // PAGE * PAGE, "") for tlp in tlps)
    assert order.startswith("b") and order.endswith("b")
    assert f"b{'f' * 15}b{'f' * 15}b" in order


@cocotb.test()
async def a_reset_in_the_middle_of_a_job_leaves_nothing_behind(dut):
    rig = await started(dut)
    rig.axi.read_if.ar_channel.pause = rig.axi.write_if.b_channel.pause = True
    for queue in Queue:
        at = rig.place()
        await rig.copy(queue, HIGH + at, DEVICE + at, 8, rows=20, pitch=8, host_index=[*range(20)])
    await rig.until(lambda: len(rig.core.reads) > 12)
    rig.core.gives_completions = False
    await ClockCycles(dut.clk, 150)
    dut.rst.value = 1
    await ClockCycles(dut.clk, 2)
    dut.rst.value = 0
    rig.axi.read_if.ar_channel.pause = rig.axi.write_if.b_channel.pause = False
    late = len(rig.core.open_reads)
    rig.core.gives_completions = True
    await rig.until(lambda: not rig.core.open_reads)
    await ClockCycles(dut.clk, 20)
    assert await rig.read("stray_completions") >= late > 0

    await rig.configure()
    for queue in Queue:
        at = rig.place()
        await rig.copy(queue, HIGH + at, DEVICE + at, 9, rows=3, pitch=9, device_index=[2, 0, 1])
    await rig.finish()
