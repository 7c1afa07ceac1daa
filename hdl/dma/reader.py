"""Moves bytes from the link to the device."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.dma import tlp
from nearmem.hdl.dma.channels import REQUEST
from nearmem.hdl.dma.completion_checker import READ, CompletionChecker
from nearmem.hdl.dma.device_writer import DeviceWriter
from nearmem.hdl.dma.requester import Requester
from nearmem.hdl.dma.tags import TagRing
from nearmem.hdl.lib.fifo import Fifo
from nearmem.hdl.lib.streams import Port, fires
from nearmem.models.machine.dma import DmaConfig


class Reader(wiring.Component):
    """request → requester → link → checker → device_writer → device memory, around a ring of tags.

    Completions go straight to their place, in whatever order they come, so there is no reorder
    buffer. `requester` and `device_writer` have the remaining ports.
    """

    request: Port
    rx: Port
    sent_bytes: Signal
    stray: Signal
    idle: Signal

    def __init__(self, config: DmaConfig) -> None:
        super().__init__(
            {
                "request": In(REQUEST),
                "rx": In(tlp.completion_channel(config.data_bits)),
                "sent_bytes": Out(REQUEST.bits("length")),
                "stray": Out(1),
                "idle": Out(1),
            }
        )
        self.ring = TagRing(config.tags)
        self.requester = Requester(config.tags)
        self.device_writer = DeviceWriter(data_bits=config.data_bits, bursts=config.device_bursts)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.requests = requests = Fifo(REQUEST, 2)
        m.submodules.ring = ring = self.ring
        m.submodules.requester = requester = self.requester
        m.submodules.checker = checker = CompletionChecker(ring)
        m.submodules.device_writer = device_writer = self.device_writer

        wiring.connect(m, wiring.flipped(self.request), requests.i)
        wiring.connect(m, requests.o, requester.request)
        wiring.connect(m, ring.issue, requester.issue)
        wiring.connect(m, ring.retire, requester.retire)
        wiring.connect(m, checker.probe, ring.probe)
        wiring.connect(m, checker.update, ring.update)
        wiring.connect(m, checker.piece, device_writer.piece)
        piece = checker.piece
        m.d.comb += [
            checker.issued.valid.eq(fires(requests.o)),
            READ.copy(checker.issued, requests.o),
            checker.issued_tag.eq(ring.issue.tag),
            checker.oldest_tag.eq(ring.retire.tag),
            checker.overdue.eq(requester.overdue & ~ring.retire.valid),
            checker.requester_id.eq(requester.requester_id),
            self.sent_bytes.eq(Mux(requester.sends, requests.o.length, 0)),
            self.stray.eq(fires(piece) & piece.is_stray & piece.has_payload),
            self.idle.eq((ring.in_use == 0) & checker.idle & device_writer.idle),
        ]
        self._receive(m, checker.header, device_writer.payload)
        return m

    def _receive(self, m: Module, header: Port, payload: Port) -> None:
        """Sends headers one way and payloads the other."""
        rx = self.rx
        in_packet, tag = Signal(), Signal.like(self.ring.retire.tag, reset_less=True)
        m.d.comb += [
            rx.ready.eq(payload.ready & (in_packet | header.ready)),
            header.valid.eq(fires(rx) & ~in_packet),
            header.bits.eq(rx.header),
            payload.valid.eq(fires(rx)),
            payload.data.eq(rx.data),
            payload.last.eq(rx.last),
            # A read's room in the core is not free until its last beat has left there.
            self.requester.may_retire.eq(~in_packet | (tag != self.ring.retire.tag)),
        ]
        with m.If(fires(rx)):
            m.d.sync += in_packet.eq(~rx.last)
        with m.If(header.valid):
            m.d.sync += tag.eq(header.bits.tag)
