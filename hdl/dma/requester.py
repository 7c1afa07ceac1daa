"""The first half of a read: its tag, its room, its request TLP and its deadline."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.dma.channels import PAGE_BITS, REQUEST, Kind
from nearmem.hdl.dma.tlp import READ_CHANNEL, request_header
from nearmem.hdl.lib.fifo import Fifo
from nearmem.hdl.lib.streams import Channel, Port, fires

# A read may be answered in as many pieces as it touches blocks of 64 B.
_BLOCK_BITS = 6
_ROOM_BITS = 16
_CLOCK_BITS = 32


class Requester(wiring.Component):
    """Sends a read for each `request` that finds a free tag, and room for the worst answer.

    A fence takes a tag, to keep its place in line, and sends nothing. So does every request while
    the engine `is_muted`. `overdue` says that the oldest tag must be closed without an answer:
    nothing was sent for it, or its time is up.
    """

    request: Port
    tx: Port
    issue: Port
    retire: Port
    may_retire: Signal
    requester_id: Signal
    size_mask: Signal
    room_blocks: Signal
    timeout_cycles: Signal
    is_muted: Signal
    sends: Signal
    overdue: Signal
    stalled: Signal

    def __init__(self, tags: int) -> None:
        self._tags = tags
        super().__init__(
            {
                "request": In(REQUEST),
                "tx": Out(READ_CHANNEL),
                "issue": In(Channel(tag=range(tags))),
                "retire": In(Channel(tag=range(tags))),
                "may_retire": In(1),
                "requester_id": In(16),
                "size_mask": In(PAGE_BITS),
                "room_blocks": In(_ROOM_BITS),
                "timeout_cycles": In(_CLOCK_BITS - 1),
                "is_muted": In(1),
                "sends": Out(1),
                "overdue": Out(1),
                "stalled": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        entry = Channel(deadline=_CLOCK_BITS, blocks=PAGE_BITS - _BLOCK_BITS + 1, is_unsent=1)
        m.submodules.pending = pending = Fifo(entry, self._tags)
        request, newest, oldest = self.request, pending.i, pending.o

        # Leaving room for the largest request keeps this one's length out of the decision.
        reserved, limit = Signal(_ROOM_BITS), Signal(_ROOM_BITS)
        spare = self.room_blocks - self.size_mask[_BLOCK_BITS:] - 2
        m.d.sync += limit.eq(Mux(spare < 0, 0, spare))
        admitted = self.issue.valid & (reserved <= limit)
        header = request_header(request.host, request.length, self.requester_id, self.issue.tag)
        has_way = self.tx.ready | ~self.tx.valid
        m.d.sync += self.tx.valid.eq(self.sends | ~has_way)
        with m.If(fires(request)):
            m.d.sync += self.tx.header.eq(header)
        end = request.host[:_BLOCK_BITS] + request.length + (2**_BLOCK_BITS - 1)
        m.d.comb += [
            newest.is_unsent.eq((request.route.kind == Kind.FENCE) | self.is_muted),
            self.sends.eq(fires(request) & ~newest.is_unsent),
            newest.blocks.eq(end[_BLOCK_BITS:]),
            request.ready.eq(admitted & has_way),
            self.issue.ready.eq(fires(request)),
            newest.valid.eq(fires(request)),
            self.stalled.eq(request.valid & ~admitted),
            self.retire.ready.eq(oldest.valid & self.may_retire),
            oldest.ready.eq(fires(self.retire)),
        ]
        kept = (reserved - Mux(oldest.ready, oldest.blocks, 0))[:_ROOM_BITS]
        m.d.sync += reserved.eq(kept + Mux(newest.valid, newest.blocks, 0))

        # This clock stands still while no read is out, so that an idle engine changes no state.
        now = Signal(_CLOCK_BITS)
        m.d.sync += now.eq(now + oldest.valid)
        m.d.comb += newest.deadline.eq(now + self.timeout_cycles)
        is_late = ~(now - oldest.deadline)[_CLOCK_BITS - 1] & self.timeout_cycles.any()
        m.d.sync += self.overdue.eq(
            oldest.valid & ~self.retire.valid & (oldest.is_unsent | is_late)
        )
        return m
