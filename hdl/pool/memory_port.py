"""The two halves of the AXI4 manager. Every request is one aligned 64 B burst, with ID 0."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from nearmem.hdl.lib.axi import BURST_INCR, OKAY, AxiSignature
from nearmem.hdl.lib.fifo import Fifo
from nearmem.hdl.lib.pipeline import named
from nearmem.hdl.lib.streams import Port, fires
from nearmem.hdl.pool.lane import LATENCY_CYCLES
from nearmem.hdl.pool.streams import BURST_SHIFT, ROW_BURSTS, Shapes, offer

_WRITE_BEATS = 32
_WRITES_IN_FLIGHT = 255
# A step that sees room may find this many others ahead of it, since room is reported a cycle late.
ROOM_BEATS = LATENCY_CYCLES + 2


def axi_signature(shapes: Shapes) -> AxiSignature:
    return AxiSignature(address_bits=shapes.config.address_bits, data_bits=shapes.data_bits)


def _request(m: Module, shapes: Shapes, channel: Port, burst: Value) -> None:
    m.d.comb += [
        channel.addr.eq(burst.shift_left(BURST_SHIFT)),
        channel.len.eq(shapes.burst_beats - 1),
        channel.size.eq((shapes.data_bits // 8).bit_length() - 1),
        channel.burst.eq(BURST_INCR),
    ]


class Reader(wiring.Component):
    """Asks for each burst of a row on `reads`, one a cycle, and passes the row on to `rows`.

    At most `reads_in_flight` bursts are outstanding; `retired` says that the last beat of one has
    been used. In an update, a row that closes a bag is also announced on `writes`. SGD announces
    it burst by burst. AdaGrad announces it once, because it writes nothing until it has read the
    whole row, which may have more bursts than the writer's queue holds.
    """

    header: Port
    requests: Port
    reads: Port
    retired: Signal
    rows: Port
    writes: Port
    idle: Signal

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        super().__init__(
            {
                "header": In(shapes.header),
                "requests": In(shapes.request),
                "reads": Out(shapes.read),
                "retired": In(1),
                "rows": Out(shapes.row),
                "writes": Out(shapes.write),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shapes, request, reads = self._shapes, self.requests, self.reads
        limit = shapes.config.reads_in_flight
        m.submodules.rows = rows = Fifo(shapes.row, limit)
        connect(m, rows.o, flipped(self.rows))

        in_flight = Signal(range(limit + 1))
        done = Signal(ROW_BURSTS)  # bursts of this row that have been requested
        has_room = named(m, "has_room", (in_flight != limit) & rows.i.ready & self.writes.ready)
        issues = named(m, "issues", request.valid & has_room & (~reads.valid | reads.ready))
        rewrites = named(m, "rewrites", shapes.is_update(self.header) & request.last)
        at_once = shapes.is_adagrad(self.header)
        offer(
            m,
            self.writes,
            issues & rewrites & (~at_once | (done == 0)),
            burst=request.burst + done,
            following=Mux(at_once, request.bursts - 1, 0),
        )
        m.d.comb += [
            request.ready.eq(issues & (done + 1 == request.bursts)),
            rows.i.valid.eq(issues & (done == 0)),
            *shapes.row.copy(rows.i, request),
            self.idle.eq((in_flight == 0) & rows.idle),
        ]
        m.d.sync += in_flight.eq(in_flight + issues - self.retired)
        m.d.sync += reads.valid.eq(issues | reads.valid & ~reads.ready)
        with m.If(issues):
            m.d.sync += [reads.burst.eq(self.writes.burst), done.eq(done + 1)]
            m.d.sync += [reads.fill.eq(request.fill & ~rewrites), reads.drop.eq(rewrites)]
        with m.If(request.ready):
            m.d.sync += done.eq(0)
        return m


class ReadPort(wiring.Component):
    """Sends `reads` to memory, and passes on the `beats` that come back, in the same cycle.

    It has room for every read that the Reader allows, so `r.ready` is always high. A memory that
    serves one transaction at a time can therefore always finish a read and turn to the writes.
    """

    reads: Port
    ar: Port
    r: Port
    beats: Port

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        axi = axi_signature(shapes).members
        super().__init__(
            {
                "reads": In(shapes.read),
                "ar": axi["ar"],
                "r": axi["r"],
                "beats": Out(shapes.read_beat),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shapes, r, beats = self._shapes, self.r, self.beats
        _request(m, shapes, self.ar, self.reads.burst)
        m.d.comb += [self.ar.valid.eq(self.reads.valid), self.reads.ready.eq(self.ar.ready)]

        # A Fifo would add two cycles whenever the sequencer pauses. This memory reads ahead.
        bits = (shapes.config.reads_in_flight * shapes.burst_beats - 1).bit_length()
        written = Signal(bits + 1)
        taken = Signal(bits + 1)
        is_empty = named(m, "is_empty", written == taken)
        stores = named(m, "stores", r.valid & ~(is_empty & beats.ready))
        takes = named(m, "takes", ~is_empty & beats.ready)
        next_taken = named(m, "next_taken", (taken + takes)[: bits + 1])
        m.d.sync += [written.eq(written + stores), taken.eq(next_taken)]
        m.d.comb += [r.ready.eq(1), beats.valid.eq(r.valid | ~is_empty)]
        for name, arriving, leaving in (
            ("data", r.data, beats.data),
            ("flags", Cat(r.last, r.resp != OKAY), Cat(beats.last, beats.failed)),
        ):
            m.submodules[name] = ram = memory.Memory(shape=len(leaving), depth=1 << bits, init=[])
            write = ram.write_port()
            read = ram.read_port(transparent_for=[write])
            m.d.comb += [write.addr.eq(written), write.data.eq(arriving), write.en.eq(stores)]
            m.d.comb += [read.addr.eq(next_taken), read.en.eq(stores | takes)]
            m.d.comb += leaving.eq(Mux(is_empty, arriving, read.data))
        return m


class Writer(wiring.Component):
    """Writes `beats` to the addresses of `writes`. A spoilt beat goes out with no strobes.

    An address is sent only once its first beat is there, so a memory never waits long for data.
    """

    writes: Port
    beats: Port
    room: Signal
    aw: Port
    w: Port
    b: Port
    failed: Signal
    idle: Signal

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        axi = axi_signature(shapes).members
        super().__init__(
            {
                "writes": In(shapes.write),
                "beats": In(shapes.write_beat),
                "room": Out(1),
                **{channel: axi[channel] for channel in ("aw", "w", "b")},
                "failed": Out(1),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shapes, aw, w = self._shapes, self.aw, self.w
        # Each queue's output register holds one more.
        depth = max(shapes.config.reads_in_flight - 1, 2)
        m.submodules.write_queue = write_queue = Fifo(shapes.write, depth)
        m.submodules.beat_queue = beat_queue = Fifo(shapes.write_beat, _WRITE_BEATS - 1)
        connect(m, flipped(self.writes), write_queue.i)
        connect(m, flipped(self.beats), beat_queue.i)
        m.d.sync += self.room.eq(beat_queue.level < _WRITE_BEATS - ROOM_BEATS)
        write, beats = write_queue.o, beat_queue.o

        beat = Signal(range(shapes.burst_beats))
        done = Signal.like(write.following, name="done")  # bursts of this write that have gone
        address_sent = Signal()
        data_sent = Signal()
        in_flight = Signal(range(_WRITES_IN_FLIGHT + 1))
        has_burst = named(m, "has_burst", write.valid & (in_flight != _WRITES_IN_FLIGHT))
        _request(m, shapes, aw, write.burst + done)
        m.d.comb += [
            aw.valid.eq(has_burst & ~address_sent & (beats.valid | (beat != 0) | data_sent)),
            w.valid.eq(has_burst & ~data_sent & beats.valid),
            w.data.eq(beats.data),
            w.strb.eq(Mux(beats.spoilt, 0, 2 ** len(w.strb) - 1)),
            w.last.eq(beat == shapes.burst_beats - 1),
            beats.ready.eq(fires(w)),
        ]
        address_done = named(m, "address_done", address_sent | fires(aw))
        data_done = named(m, "data_done", data_sent | fires(w) & w.last)
        ends_burst = named(m, "ends_burst", address_done & data_done)
        m.d.comb += write.ready.eq(ends_burst & (done == write.following))
        m.d.sync += [
            beat.eq(beat + fires(w)),
            done.eq(Mux(write.ready, 0, done + ends_burst)),
            address_sent.eq(address_done & ~data_done),
            data_sent.eq(data_done & ~address_done),
            in_flight.eq(in_flight + ends_burst - self.b.valid),
            self.failed.eq(self.b.valid & (self.b.resp != OKAY)),
        ]
        m.d.comb += self.b.ready.eq(1)
        m.d.comb += self.idle.eq(write_queue.idle & (in_flight == 0) & ~self.failed)
        return m
