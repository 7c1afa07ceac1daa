"""What the adapter's streams have in common."""

from amaranth.hdl import Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.fpga.wrappers.ultrascale_plus.core import MAX_PAYLOAD_BYTES, is_wide
from nearmem.hdl.lib.fifo import Fifo
from nearmem.hdl.lib.streams import Channel, Port, fires

_PACKETS = 16


class PacketFifo(wiring.Component):
    """Offers a packet only once all of it has come, and then without a gap.

    `channel` has `data` and `last`. Its other fields are taken with a packet's last beat, and
    given with every beat. It holds two of the longest packets.
    """

    i: Port
    o: Port

    def __init__(self, channel: Channel) -> None:
        super().__init__({"i": In(channel), "o": Out(channel)})
        self._beat = Channel(data=channel.bits("data"), last=1)
        self._header = Channel(
            **{
                name: shape
                for name, shape in channel.fields.items()
                if name not in self._beat.fields
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, i, o = Module(), self.i, self.o
        m.submodules.beats = beats = Fifo(self._beat, 2 * MAX_PAYLOAD_BYTES * 8 // len(i.data))
        m.submodules.headers = headers = Fifo(self._header, _PACKETS)
        m.d.comb += [
            i.ready.eq(beats.i.ready & headers.i.ready),
            beats.i.valid.eq(fires(i)),
            headers.i.valid.eq(fires(i) & i.last),
            self._beat.copy(beats.i, i),
            self._header.copy(headers.i, i),
            o.valid.eq(beats.o.valid & headers.o.valid),
            beats.o.ready.eq(fires(o)),
            headers.o.ready.eq(fires(o) & o.last),
            self._beat.copy(o, beats.o),
            self._header.copy(o, headers.o),
        ]
        return m


def frame(m: Module, port: Port, words: Value) -> Signal:
    """Drives `keep`, `last` and the marks in `user` for a packet of so many `words`, which must
    hold still while it is sent. Returns the number of the beat that is on offer."""
    lanes = len(port.keep)
    lane_bits = (lanes - 1).bit_length()
    beat = Signal(range(MAX_PAYLOAD_BYTES // lanes))
    last_word = (words - 1)[: lane_bits + len(beat)]
    last_lane = last_word[:lane_bits]
    every_lane = Const(-1, lanes).as_unsigned()
    m.d.comb += [
        port.last.eq(beat == last_word[lane_bits:]),
        port.keep.eq(Mux(port.last, every_lane >> ~last_lane, every_lane)),
    ]
    if is_wide(len(port.data)):
        m.d.comb += [
            port.user.starts.eq(beat == 0),
            port.user.ends.eq(port.last),
            port.user.last_word.eq(last_lane),
        ]
    with m.If(fires(port)):
        m.d.sync += beat.eq(Mux(port.last, 0, beat + 1))
    return beat
