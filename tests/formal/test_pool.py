"""The pooling unit's AXI4 port and its stream of results."""

import pytest
from amaranth.hdl import Module, Signal
from amaranth.lib import wiring

from nearmem.hdl.lib.fifo import Fifo
from nearmem.hdl.lib.streams import Channel, fires
from nearmem.hdl.pool.memory_port import Reader, ReadPort, WritePort
from nearmem.hdl.pool.streams import Shapes
from nearmem.models.machine.pool import PoolConfig
from tests.formal.proof import Proof

SHAPES = Shapes(PoolConfig(lanes=4, reads_in_flight=4))


@pytest.mark.full
def test_reads_keep_their_handshake_and_page_and_always_find_room():
    """The memory may answer whenever it likes, and the sequencer may stall for ever."""
    m = Module()
    m.submodules.reader = reader = Reader(SHAPES)
    m.submodules.port = port = ReadPort(SHAPES)
    wiring.connect(m, reader.reads, port.reads)
    owed, beat = Signal(8), Signal(range(SHAPES.burst_beats))  # what the memory has yet to send
    m.d.sync += owed.eq(owed + fires(port.ar) * SHAPES.burst_beats - port.r.valid)
    m.d.sync += beat.eq(beat + fires(port.beats))
    m.d.comb += reader.retired.eq(fires(port.beats) & beat.all())

    proof = Proof(m)
    ((_, reading),), ((_, buffer),) = proof.parts(Reader), proof.parts(ReadPort)
    proof.assume(owed != 0, given=port.r.valid)
    proof.keeps_handshake(port.ar)
    proof.stays_in_page(port.ar)
    held = (buffer["written"] - buffer["taken"])[: len(buffer["written"])]
    on_its_way = port.ar.valid * SHAPES.burst_beats + owed
    limit = SHAPES.config.reads_in_flight
    proof.holds(reading["in_flight"] <= limit)
    proof.holds(on_its_way + held + beat == reading["in_flight"] * SHAPES.burst_beats)
    proof.holds(port.r.ready & (held < limit * SHAPES.burst_beats), given=port.r.valid)
    proof.can_happen(held == limit * SHAPES.burst_beats)
    proof.by_induction(cover_depth=22)


@pytest.mark.full
def test_writes_keep_their_handshakes_and_their_page():
    proof = Proof(writer := WritePort(SHAPES))
    ((_, inner),) = proof.parts(WritePort)
    proof.assume(inner["in_flight"] != 0, given=writer.b.valid)
    proof.assume_handshake(writer.beats)
    # All beats of a burst name the same address.
    proof.assume(writer.beats.burst == inner["burst"], given=inner["is_begun"] & writer.beats.valid)
    proof.keeps_handshake(writer.aw)
    proof.keeps_handshake(writer.w)
    proof.stays_in_page(writer.aw)
    proof.by_induction()


@pytest.mark.full
def test_the_buffer_that_drives_the_result_stream_keeps_its_handshake():
    proof = Proof(buffer := Fifo(Channel(data=2), 17))
    proof.keeps_handshake(buffer.o)
    proof.by_induction()
