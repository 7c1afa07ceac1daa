"""The host's accesses to the engine's registers, over the core's streams CQ and CC."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.fpga.wrappers.ultrascale_plus import core
from nearmem.hdl.fpga.wrappers.ultrascale_plus.core import RequestType
from nearmem.hdl.fpga.wrappers.ultrascale_plus.packets import frame
from nearmem.hdl.lib.axi import AxiLiteSignature
from nearmem.hdl.lib.interface import WORD_BITS, WORD_BYTES
from nearmem.hdl.lib.streams import Port, fires

_MOST_WORDS = 2  # a processor's widest load or store
_UNSUPPORTED = 1  # a completion's status


class Bar(wiring.Component):
    """Serves reads and writes of one or two words, one request at a time.

    A longer write is dropped, as are a corrupt request and a message. Any other request is
    answered as unsupported. An address without a register reads as 0, because an error status
    can stop the host.
    """

    cq: Port
    cc: Port
    m_axil: Port

    def __init__(self, data_bits: int, address_bits: int) -> None:
        super().__init__(
            {
                "cq": In(core.stream("cq", data_bits)),
                "cc": Out(core.stream("cc", data_bits)),
                "m_axil": Out(AxiLiteSignature(address_bits=address_bits)),
            }
        )
        self._request: Port = Signal(core.REQUEST, name="request", reset_less=True)
        self._data = Signal(_MOST_WORDS * WORD_BITS, name="data", reset_less=True)
        self._enables = Signal(_MOST_WORDS * WORD_BYTES, name="enables", reset_less=True)

    def elaborate(self, platform: object) -> Module:
        m, cq, bus, request = Module(), self.cq, self.m_axil, self._request
        word = Signal(range(_MOST_WORDS))
        is_write = request.type == RequestType.MEMORY_WRITE
        is_read = request.type == RequestType.MEMORY_READ
        is_served = (is_read | is_write) & (request.words <= _MOST_WORDS)
        needs_answer = ~is_write & (request.type < RequestType.MESSAGE.value)
        address = Cat(Const(0, 2), request.word_address[: len(bus.ar.addr)] + word)
        m.d.comb += [
            bus.aw.addr.eq(address),
            bus.ar.addr.eq(address),
            bus.w.data.eq(self._data.word_select(word, WORD_BITS)),
            bus.w.strb.eq(self._enables.word_select(word, WORD_BYTES)),
            bus.b.ready.eq(1),
            bus.r.ready.eq(1),
        ]
        for channel in (bus.aw, bus.w, bus.ar):
            with m.If(channel.ready):
                m.d.sync += channel.valid.eq(0)
        self._capture(m)
        self._answer(m, is_served)

        with m.FSM():
            with m.State("RECEIVE"):
                m.d.comb += cq.ready.eq(1)
                m.d.sync += word.eq(0)
                with m.If(cq.valid & cq.last & ~cq.user.discontinue):
                    m.next = "ASK"
            with m.State("ASK"):
                with m.If(is_served):
                    m.d.sync += [bus.aw.valid.eq(is_write), bus.w.valid.eq(is_write)]
                    m.d.sync += bus.ar.valid.eq(is_read)
                    m.next = "WAIT"
                with m.Else():
                    m.next = "ANSWER"
            with m.State("WAIT"), m.If(bus.b.valid | bus.r.valid):
                m.d.sync += [self._data.word_select(word, WORD_BITS).eq(bus.r.data), word.eq(1)]
                with m.If(word + 1 < request.words):
                    m.next = "ASK"
                with m.Else():
                    m.next = "ANSWER"
            with m.State("ANSWER"):
                m.d.comb += self.cc.valid.eq(needs_answer)
                with m.If(~needs_answer | self.cc.ready & self.cc.last):
                    m.next = "RECEIVE"
        return m

    def _capture(self, m: Module) -> None:
        """Keeps a request's descriptor and its first two words."""
        cq, kept = self.cq, Cat(self._request, self._data)
        beats = -(-len(kept) // len(cq.data))
        beat = Signal(range(beats + 1))
        with m.If(fires(cq)):
            m.d.sync += beat.eq(Mux(cq.last, 0, beat + (beat != beats)))
            with m.If(beat == 0):
                m.d.sync += self._enables.eq(Cat(cq.user.first_enables, cq.user.last_enables))
            for number in range(beats):
                with m.If(beat == number):
                    m.d.sync += kept[number * len(cq.data) :][: len(cq.data)].eq(cq.data)

    def _answer(self, m: Module, is_served: Value) -> None:
        cc, request = self.cc, self._request
        descriptor: Port = Signal(core.COMPLETION)
        first, last = self._enables[:WORD_BYTES], self._enables[WORD_BYTES:]
        skipped = _leading_gap(first)
        left_over = _leading_gap(Mux(last.any(), last, first)[::-1])
        byte_count = Mux(first.any(), WORD_BYTES * request.words - skipped - left_over, 1)
        m.d.comb += [
            descriptor.lower_address.eq(Cat(skipped, request.word_address)),
            descriptor.byte_count.eq(byte_count),
            descriptor.words.eq(Mux(is_served, request.words, 0)),
            descriptor.status.eq(Mux(is_served, 0, _UNSUPPORTED)),
            descriptor.requester_id.eq(request.requester_id),
            descriptor.tag.eq(request.tag),
            descriptor.traffic_class.eq(request.traffic_class),
            descriptor.attributes.eq(request.attributes),
        ]
        # With an error status, the core wants the request back for its log.
        log = Cat(self._enables, Const(0, WORD_BITS - len(self._enables)), request)
        packet = Cat(descriptor, Mux(is_served, self._data, log))
        words = Mux(is_served, core.COMPLETION.size // WORD_BITS + request.words[:2], 8)
        beat = frame(m, cc, words)
        m.d.comb += cc.data.eq(packet.word_select(beat[:2], len(cc.data)))


def _leading_gap(enables: Value) -> Value:
    """The number of bytes before the first that is enabled, or 0 if none is."""
    gap: Value = Mux(enables[0], 0, Mux(enables[1], 1, Mux(enables[2], 2, enables[3] * 3)))[:2]
    return gap
