"""The bus inside a board design: one word at a time, with any latency."""

from amaranth.hdl import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.lib.axi import AxiLiteSignature
from nearmem.hdl.lib.interface import WORD_BITS
from nearmem.hdl.lib.streams import Port

# `start` is high for a cycle, and the fields after it hold until `done` has been, in a later one.
WORDS = wiring.Signature(
    {
        "start": Out(1),
        "write": Out(1),
        "address": Out(WORD_BITS),
        "write_data": Out(WORD_BITS),
        "done": In(1),
        "read_data": In(WORD_BITS),
        "response": In(2),
    }
)


class AxiLiteManager(wiring.Component):
    """Makes each word an AXI4-Lite access. `busy` is high while one is under way."""

    words: Port
    m_axil: Port
    busy: Signal

    def __init__(self, *, address_bits: int) -> None:
        bus = AxiLiteSignature(address_bits=address_bits)
        super().__init__({"words": In(WORDS), "m_axil": Out(bus), "busy": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        words, bus = self.words, self.m_axil
        m.d.comb += [
            bus.aw.addr.eq(words.address),
            bus.ar.addr.eq(words.address),
            bus.w.data.eq(words.write_data),
            bus.w.strb.eq(-1),
            bus.b.ready.eq(1),
            bus.r.ready.eq(1),
        ]
        for channel, wanted in (bus.aw, words.write), (bus.w, words.write), (bus.ar, ~words.write):
            m.d.sync += channel.valid.eq(channel.valid & ~channel.ready | words.start & wanted)
        m.d.sync += [
            self.busy.eq(self.busy & ~words.done | words.start),
            words.done.eq(bus.b.valid | bus.r.valid),
            words.read_data.eq(bus.r.data),
            words.response.eq(bus.r.resp),
        ]
        with m.If(words.write):
            m.d.sync += words.response.eq(bus.b.resp)
        return m
