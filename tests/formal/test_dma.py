"""The DMA engine: tags, page limits, fairness, and the handshakes of its ports."""

import pytest
from amaranth.hdl import Const, Module, Mux, Signal

from nearmem.hdl.dma.arbiter import Arbiter
from nearmem.hdl.dma.control import QueueControl
from nearmem.hdl.dma.reader import Reader
from nearmem.hdl.dma.requester import Requester
from nearmem.hdl.dma.rings import DescriptorFetcher
from nearmem.hdl.dma.splitter import Splitter
from nearmem.hdl.dma.tags import TagRing, TagState
from nearmem.hdl.dma.writer import Writer
from nearmem.hdl.lib.fifo import Fifo
from nearmem.hdl.lib.streams import Channel, fires
from nearmem.models.machine.dma import DmaConfig
from tests.formal.proof import PAGE_BYTES, Proof

SMALLEST = DmaConfig(data_bits=64, tags=4, device_bursts=8)


@pytest.mark.full
def test_no_tag_is_issued_twice_or_leaked(tags=8):
    proof = Proof(ring := TagRing(tags, short_count=tags // 2))
    m, issue, update, retire = proof.m, ring.issue, ring.update, ring.retire
    # The proof's own books: a bit for each tag that is out, and for each that awaits its data.
    out, awaited = Signal(tags), Signal(tags)

    def bit(tag, when):
        return (when << tag)[:tags]

    issued = bit(issue.tag, fires(issue))
    m.d.sync += out.eq(out & ~bit(retire.tag, fires(retire)) | issued)
    m.d.sync += awaited.eq(awaited & ~bit(update.tag, update.valid & update.closes) | issued)
    proof.assume(awaited.bit_select(update.tag, 1), given=update.valid)

    proof.holds(~out.bit_select(issue.tag, 1), given=issue.valid)
    proof.holds((out & ~awaited).bit_select(retire.tag, 1), given=retire.valid)
    proof.holds(ring.probe.is_open == awaited.bit_select(ring.probe.tag, 1))
    proof.holds(issue.tag < tags // 2, given=issue.valid & ring.short_tags)
    # No leak: a free tag is always on offer, unless the ring is about to change its size, and once
    # all data has come, tags keep returning.
    is_short = ring.last_tag == tags // 2 - 1
    is_full = Mux(is_short, out[: tags // 2].all(), out.all())
    proof.holds(issue.valid == ~is_full, given=is_short == ring.short_tags)
    proof.holds(retire.valid, given=out.any() & ~awaited.any())
    # For the induction.
    last = ring.last_tag
    proof.holds((is_short | (last == tags - 1)) & (retire.tag <= last))
    proof.holds((ring.in_use <= last + 1) & (retire.tag + ring.in_use & last == issue.tag))
    for tag in range(tags):
        is_open = proof.word(ring.states, Const(tag, len(issue.tag))) != TagState.CLOSED.value
        proof.holds(out[tag] == (tag <= last) & ((tag - retire.tag & last) < ring.in_use))
        proof.holds(awaited[tag] == (out[tag] & is_open))

    proof.can_happen(proof.before(out.all()) & fires(issue))
    proof.can_happen(proof.before(is_short & is_full) & fires(issue))
    proof.by_induction(cover_depth=tags + 4)


@pytest.mark.full
def test_no_doorbell_or_reset_makes_a_queue_fetch_beyond_its_ring():
    """The proof stands in for the doorbell register and for the completer, for one queue."""
    parts = Module()
    parts.submodules.control = control = QueueControl()
    parts.submodules.fetcher = fetcher = DescriptorFetcher()
    proof = Proof(parts)
    m, doorbell, completed = proof.m, Signal(16), Signal(16)
    proof.leave_free(completes := Signal())
    m.d.comb += [
        *(part.doorbells.eq(doorbell) for part in (control, fetcher)),
        *(part.completed.eq(completed) for part in (control, fetcher)),
        control.fetched.eq(fetcher.fetched),
        fetcher.may_fetch.eq(control.may_fetch),
        fetcher.clear.eq(control.clear),
        control.ring_bits.eq(proof.any_constant(4)),
    ]
    fetched = fetcher.fetched[:16]
    in_flight, submitted = ((count - completed)[:16] for count in (fetched, doorbell))
    with m.If(control.clear[0]):
        m.d.sync += [doorbell.eq(0), completed.eq(0)]
    with m.Else():
        m.d.sync += completed.eq(completed + (completes & (in_flight != 0)))
        with m.If(control.is_rung[0] & ~control.refuse[0]):
            m.d.sync += doorbell.eq(control.proposed)

    proof.holds((in_flight <= submitted) & (submitted <= Const(1) << control.ring_bits))
    proof.holds(in_flight == 0, given=control.clear[0])
    is_stopped = ~control.enable | ~control.bus_master | control.halted.any()
    proof.holds(
        fetched == proof.before(fetched), given=proof.before(is_stopped & ~control.clear[0])
    )
    proof.holds(~control.may_fetch[0], given=control.clear[0])  # for the induction
    proof.can_happen(control.clear[0] & (fetched != 0) & (doorbell != fetched))
    proof.can_happen(control.refused[0] & ~control.resetting[0] & ~control.halted[0])
    proof.by_induction()


def test_background_is_served_within_a_bound(burst=SMALLEST.foreground_burst):
    proof = Proof(arbiter := Arbiter(burst))
    is_served = arbiter.steps & arbiter.is_background
    turns_missed = Signal(range(burst + 2))
    with proof.m.If(is_served | ~arbiter.ready[1]):
        proof.m.d.sync += turns_missed.eq(0)
    with proof.m.Elif(arbiter.may_step):
        proof.m.d.sync += turns_missed.eq(turns_missed + 1)

    proof.holds(turns_missed <= burst)
    # For the induction.
    counts = (turns_missed <= arbiter.passed) & (arbiter.passed < burst)
    proof.holds(counts, given=~arbiter.is_background)
    proof.can_happen((turns_missed == burst) & arbiter.ready[0] & is_served)
    proof.by_induction(cover_depth=burst + 2)


def test_no_request_crosses_4_kib():
    proof = Proof(splitter := Splitter())
    request = splitter.o
    proof.holds(request.length != 0, given=request.valid)
    for address in request.host, request.device:
        end = address[:12] + request.length
        proof.holds(end <= PAGE_BYTES, given=request.valid)
        proof.can_happen(fires(request) & (end == PAGE_BYTES) & ~splitter.i.ready)
    proof.keeps_handshake(request)
    proof.by_induction()


def fifos_stay_in_range(proof):
    """For the induction."""
    for fifo, _ in proof.parts(Fifo):
        proof.holds((fifo.written - fifo.taken)[: len(fifo.taken)] <= fifo.depth)


def assume_split(proof, request):
    """What is proved of the splitter, for the longest part that a walker cuts."""
    size = request.length
    proof.assume((size != 0) & (size <= SMALLEST.largest_request_bytes), given=request.valid)
    for address in request.host, request.device:
        proof.assume(address[:12] + size <= PAGE_BYTES, given=request.valid)


@pytest.mark.full
@pytest.mark.parametrize("depth", [2, 3, 32], ids=["LUT RAM", "odd", "block RAM"])
def test_a_queue_keeps_its_handshake(depth):
    proof = Proof(fifo := Fifo(Channel(entry=2), depth))
    fifos_stay_in_range(proof)
    proof.keeps_handshake(fifo.o)
    proof.by_induction()


@pytest.mark.full
def test_the_reader_keeps_the_handshakes_of_aw_and_w():
    proof = Proof(reader := Reader(SMALLEST))
    fifos_stay_in_range(proof)
    proof.keeps_handshake(reader.device_writer.aw)
    proof.keeps_handshake(reader.device_writer.w)
    proof.by_induction(cover_depth=16)


@pytest.mark.full
def test_the_writer_keeps_the_handshakes_of_ar_and_tx_write():
    proof = Proof(writer := Writer(SMALLEST))
    fifos_stay_in_range(proof)
    proof.assume_constant(writer.requester_id)
    proof.assume_handshake(writer.record)
    proof.keeps_handshake(writer.ar)
    proof.keeps_handshake(writer.tx)
    starts = writer.tx.valid & proof.before(fires(writer.tx) & writer.tx.last)
    proof.holds(~proof.before(writer.is_muted), given=starts)
    proof.holds(writer.record.valid, given=writer.tx.notify)  # for the induction
    proof.by_induction(depth=3)


@pytest.mark.full
def test_tx_read_keeps_its_handshake_while_room_is_taken_and_freed():
    proof = Proof(requester := Requester(2))
    proof.assume_constant(requester.requester_id, requester.size_mask, requester.room_blocks)
    proof.assume(proof.before(1), given=requester.request.valid)  # set up before it is used
    proof.assume_handshake(requester.request)
    proof.assume_handshake(requester.issue)
    proof.keeps_handshake(requester.tx)
    proof.can_happen(proof.before(requester.stalled & requester.issue.valid) & requester.tx.valid)
    proof.bounded(cycles=7)


@pytest.mark.full
def test_bursts_from_device_memory_stay_in_their_page():
    proof = Proof(writer := Writer(SMALLEST))
    assume_split(proof, writer.request)
    proof.stays_in_page(writer.ar)
    proof.bounded(cycles=6)


@pytest.mark.full
def test_bursts_to_device_memory_stay_in_their_page_whatever_the_link_answers():
    proof = Proof(reader := Reader(SMALLEST))
    assume_split(proof, reader.request)
    proof.stays_in_page(reader.device_writer.aw)
    proof.bounded(cycles=8)
