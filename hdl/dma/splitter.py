"""Cuts parts of rows into requests that PCIe and AXI allow."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.dma.channels import PAGE_BITS, PART, REQUEST
from nearmem.hdl.lib.streams import Port, fires


class Splitter(wiring.Component):
    """Cuts a part wherever its host or its device address reaches a multiple of 4 KiB.

    One request a cycle, a cycle after the part.
    """

    i: Port
    o: Port

    def __init__(self) -> None:
        super().__init__({"i": In(PART), "o": Out(REQUEST)})

    def elaborate(self, platform: object) -> Module:
        m, i, o = Module(), self.i, self.o
        span = Signal(PAGE_BITS, reset_less=True)
        host_span, device_span = ~o.host[:PAGE_BITS], ~o.device[:PAGE_BITS]
        cut = Mux(host_span < device_span, host_span, device_span)
        fits = (span <= host_span) & (span <= device_span)

        m.d.comb += [o.length.eq(Mux(fits, span, cut) + 1), i.ready.eq(~o.valid | o.ready & fits)]
        m.d.sync += o.valid.eq(i.valid | ~i.ready)
        with m.If(fires(i)):
            m.d.sync += [o.host.eq(i.host), o.device.eq(i.device), o.route.eq(i.route)]
            m.d.sync += span.eq(i.span)
        with m.Elif(fires(o) & ~fits):
            m.d.sync += [
                o.host.eq((o.host + cut)[:64] + 1),
                o.device.eq(o.device + cut + 1),
                span.eq(span + ~cut),
            ]
        return m
