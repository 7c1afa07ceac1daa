"""The engine's reads and writes, onto the core's stream RQ."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.dma import tlp
from nearmem.hdl.fpga.wrappers.ultrascale_plus import core
from nearmem.hdl.fpga.wrappers.ultrascale_plus.packets import PacketFifo, frame
from nearmem.hdl.lib.fifo import Fifo
from nearmem.hdl.lib.interface import WORD_BITS
from nearmem.hdl.lib.streams import Port, fires


class Requests(wiring.Component):
    """Puts a descriptor before each request's payload. Reads and writes take turns.

    A write waits until it is whole, because the core allows no gap in a packet. One that is marked
    `notify` gets the sequence number 1, and all other requests get 0.
    """

    reads: Port
    writes: Port
    rq: Port

    def __init__(self, data_bits: int) -> None:
        self._writes, self._rq = tlp.write_channel(data_bits), core.stream("rq", data_bits)
        super().__init__(
            {"reads": In(tlp.READ_CHANNEL), "writes": In(self._writes), "rq": Out(self._rq)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.whole_writes = whole_writes = PacketFifo(self._writes)
        m.submodules.beats = beats = Fifo(self._rq, 2)
        self._hold_headers(m, whole_writes.i)
        wiring.connect(m, beats.o, wiring.flipped(self.rq))
        read, write, out = self.reads, whole_writes.o, beats.i

        is_write = Signal()
        with m.If(~out.valid | out.ready & out.last):
            m.d.sync += is_write.eq(Mux(is_write, ~read.valid, write.valid))
        descriptor = self._describe(m, Mux(is_write, write.header, read.header), out)
        payload_words = Mux(is_write, descriptor.words, 0)
        beat = frame(m, out, core.REQUEST.size // WORD_BITS + payload_words)
        has_payload = self._fill(m, out, beat, descriptor.as_value(), write.data)
        m.d.comb += [
            descriptor.type.eq(is_write),
            out.user.sequence.eq(is_write & write.notify),
            out.valid.eq(Mux(is_write, write.valid, read.valid)),
            read.ready.eq(~is_write & out.ready & out.last),
            # The last beat of a payload stays, with its header, until its packet has ended.
            write.ready.eq(is_write & out.ready & has_payload & (out.last | ~write.last)),
        ]
        return m

    def _hold_headers(self, m: Module, target: Port) -> None:
        """The engine's `header` and `notify` count on a first beat, and the queue's on a last."""
        write, in_packet = self.writes, Signal()
        held = Signal(len(write.header) + 1, reset_less=True)
        marks = Mux(in_packet, held, Cat(write.header, write.notify))
        m.d.comb += [
            target.valid.eq(write.valid),
            write.ready.eq(target.ready),
            target.data.eq(write.data),
            target.last.eq(write.last),
            Cat(target.header, target.notify).eq(marks),
        ]
        with m.If(fires(write)):
            m.d.sync += [in_packet.eq(~write.last), held.eq(marks)]

    def _describe(self, m: Module, bits: Value, out: Port) -> Port:
        """The core fills in the requester's ID."""
        header: Port = tlp.REQUEST_HEADER(bits)
        descriptor: Port = Signal(core.REQUEST)
        address = Mux(header.is_long, header.long_address, header.short_address)
        m.d.comb += [
            descriptor.word_address.eq(address[2:]),
            descriptor.words.eq(tlp.zero_means_most(header.dwords)),
            descriptor.tag.eq(header.tag),
            out.user.first_enables.eq(header.first_enables),
            out.user.last_enables.eq(header.last_enables),
        ]
        return descriptor

    def _fill(self, m: Module, out: Port, beat: Value, descriptor: Value, payload: Value) -> Value:
        """Drives the data, and returns whether this beat reaches past the descriptor."""
        whole_beats, shift = divmod(len(descriptor), len(out.data))
        if whole_beats:
            has_payload: Value = beat >= whole_beats
            start = descriptor.word_select(beat[: whole_beats - 1], len(out.data))
            m.d.comb += out.data.eq(Mux(has_payload, payload, start))
            return has_payload
        spilled = Signal(shift, reset_less=True)
        m.d.comb += out.data.eq(Cat(Mux(beat == 0, descriptor, spilled), payload))
        with m.If(fires(out)):
            m.d.sync += spilled.eq(payload[-shift:])
        return Const(1)
