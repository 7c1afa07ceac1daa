"""Block RAM that stands in for DRAM."""

from amaranth.hdl import Cat, Module, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In
from amaranth.utils import exact_log2

from nearmem.hdl.fpga.words import WORDS
from nearmem.hdl.lib.axi import DECERR, OKAY, AxiSignature
from nearmem.hdl.lib.fifo import Fifo
from nearmem.hdl.lib.interface import WORD_BITS, WORD_BYTES
from nearmem.hdl.lib.pipeline import delay_line
from nearmem.hdl.lib.streams import Channel, Port, fires

_READS_IN_FLIGHT = 8
_READ_CYCLES = 3


class AxiRam(wiring.Component):
    """`size_bytes` of memory, shared by an AXI4 manager and the host.

    It serves incrementing bursts of full width. A burst that starts outside the memory gets
    DECERR. After a reset it zeroes itself, while all others wait. It has a single port, which
    every FPGA's block RAM offers without added logic: writes may take every other cycle, and
    reads the rest.
    """

    s_axi: Port
    host: Port

    def __init__(self, *, size_bytes: int, address_bits: int, data_bits: int, id_bits: int) -> None:
        bus = AxiSignature(address_bits=address_bits, data_bits=data_bits, id_bits=id_bits)
        super().__init__({"s_axi": In(bus), "host": In(WORDS)})
        self._size_bytes, self._beat_bytes = size_bytes, data_bits // 8
        self._read_channel = Channel(id=id_bits, data=data_bits, resp=2, last=1)
        self._depth = size_bytes // self._beat_bytes
        self._tag = data.StructLayout({"id": id_bits, "resp": 2, "last": 1})
        # What the memory does in the next cycle.
        self._index = Signal(range(self._depth), name="index", reset_less=True)
        self._strobes = Signal(self._beat_bytes, name="strobes")
        self._write_data = Signal(data_bits, name="write_data", reset_less=True)
        # Valid `_READ_CYCLES` after a read was asked for.
        self._read_data = Signal(data_bits, name="read_data", reset_less=True)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.cells = cells = Memory(shape=len(self._read_data), depth=self._depth, init=[])
        write, read = cells.write_port(granularity=8), cells.read_port()
        m.d.comb += [
            write.addr.eq(self._index),
            write.data.eq(self._write_data),
            write.en.eq(self._strobes),
            read.addr.eq(self._index),
            read.en.eq(self._strobes == 0),
        ]
        m.d.sync += [self._read_data.eq(read.data), self._strobes.eq(0)]

        zeroed = Signal(range(self._depth + 1))
        zeroing, host_waits, host_turn = Signal(init=1), Signal(), Signal()
        m.d.sync += [
            host_waits.eq((host_waits | self.host.start) & zeroing),
            host_turn.eq((host_waits | self.host.start) & ~zeroing),
        ]
        # Writes have the cycle after one in which their data was seen waiting.
        writes_turn, w = Signal(), self.s_axi.w
        m.d.sync += writes_turn.eq(w.valid & ~writes_turn)
        self._serve_writes(m, ~zeroing & ~host_turn & writes_turn)
        self._serve_reads(m, ~zeroing & ~host_turn & ~writes_turn)
        self._serve_host(m, host_turn)
        with m.If(zeroing):
            m.d.sync += [zeroed.eq(zeroed + 1), zeroing.eq(zeroed != self._depth - 1)]
            m.d.sync += [self._index.eq(zeroed), self._strobes.eq(-1), self._write_data.eq(0)]
        return m

    def _accept(self, m: Module, request: Port) -> tuple[Signal, Signal, data.View]:
        """Takes one burst at a time. Returns whether it is open, its next index and its tag."""
        tag: Port
        is_open, index, tag = Signal(), Signal.like(self._index), Signal(self._tag)
        m.d.comb += request.ready.eq(~is_open)
        with m.If(~is_open):
            m.d.sync += [
                is_open.eq(request.valid),
                index.eq(request.addr[exact_log2(self._beat_bytes) :]),
                tag.id.eq(request.id),
                tag.last.eq(request.len == 0),
                tag.resp.eq(self._response(request.addr)),
            ]
        return is_open, index, tag

    def _serve_writes(self, m: Module, granted: Value) -> None:
        w, b = self.s_axi.w, self.s_axi.b
        is_open, index, tag = self._accept(m, self.s_axi.aw)
        m.d.comb += [w.ready.eq(granted & is_open & ~b.valid), b.id.eq(tag.id), b.resp.eq(tag.resp)]
        m.d.sync += [self._index.eq(index), self._write_data.eq(w.data)]
        with m.If(fires(w)):
            m.d.sync += [index.eq(index + 1), b.valid.eq(w.last)]
            with m.If(tag.resp == OKAY):
                m.d.sync += self._strobes.eq(w.strb)
        with m.If(fires(b)):
            m.d.sync += [b.valid.eq(0), is_open.eq(0)]

    def _serve_reads(self, m: Module, granted: Value) -> None:
        is_open, index, tag = self._accept(m, self.s_axi.ar)
        beats_left, reading = Signal.like(self.s_axi.ar.len), Signal()
        m.d.comb += reading.eq(granted & is_open & self._return_reads(m, reading, tag))
        with m.If(~is_open):
            m.d.sync += beats_left.eq(self.s_axi.ar.len)
        with m.If(reading):
            m.d.sync += [
                self._index.eq(index),
                index.eq(index + 1),
                beats_left.eq(beats_left - 1),
                tag.last.eq(beats_left == 1),
                is_open.eq(~tag.last),
            ]

    def _return_reads(self, m: Module, reading: Value, tag: data.View) -> Value:
        """Queues what each read finds. Returns whether the queue has room for one more."""
        r = self.s_axi.r
        m.submodules.reads = reads = Fifo(self._read_channel, _READS_IN_FLIGHT)
        wiring.connect(m, reads.o, wiring.flipped(r))
        late_tag = delay_line(m, "read_tag", tag.as_value(), _READ_CYCLES)[-1]
        m.d.comb += [
            reads.i.valid.eq(_delayed(m, reading)),
            reads.i.data.eq(self._read_data),
            Cat(getattr(reads.i, str(name)) for name, _ in self._tag).eq(late_tag),
        ]
        in_flight, taken = Signal(range(_READS_IN_FLIGHT + 1)), Signal()
        m.d.sync += [taken.eq(fires(r)), in_flight.eq(in_flight + reading - taken)]
        has_room: Value = in_flight != _READS_IN_FLIGHT
        return has_room

    def _serve_host(self, m: Module, granted: Value) -> None:
        host, words = self.host, self._beat_bytes // WORD_BYTES
        lane = host.address[exact_log2(WORD_BYTES) : exact_log2(self._beat_bytes)]
        m.d.sync += [
            host.response.eq(self._response(host.address)),
            host.done.eq(_delayed(m, granted)),
            host.read_data.eq(self._read_data.word_select(lane, WORD_BITS)),
        ]
        with m.If(granted):
            m.d.sync += [
                self._index.eq(host.address[exact_log2(self._beat_bytes) :]),
                self._write_data.eq(host.write_data.replicate(words)),
            ]
            with m.If(host.write & (host.response == OKAY)):
                m.d.sync += self._strobes.word_select(lane, WORD_BYTES).eq(-1)

    def _response(self, address: Value) -> Value:
        response: Value = (address[exact_log2(self._size_bytes) :] != 0) * DECERR
        return response


def _delayed(m: Module, flag: Value) -> Value:
    """A flag, as late as the data of a read that starts with it. A reset clears it."""
    history = Signal(_READ_CYCLES)
    m.d.sync += history.eq(Cat(flag, history))
    late: Value = history[-1]
    return late
