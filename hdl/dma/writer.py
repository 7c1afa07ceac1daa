"""Moves bytes from the device to the link."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.dma import tlp
from nearmem.hdl.dma.aligner import Aligner, last_beat
from nearmem.hdl.dma.channels import LENGTH, RECORD, REPORT, REQUEST, ROUTE, Kind, fill_channel
from nearmem.hdl.dma.device_port import device_channel, start_burst
from nearmem.hdl.dma.interface import COMPLETION, Fault
from nearmem.hdl.lib.axi import OKAY
from nearmem.hdl.lib.fifo import Fifo
from nearmem.hdl.lib.streams import Port, fires
from nearmem.models.machine.dma import DmaConfig


class Writer(wiring.Component):
    """Reads each `request` from device memory as one burst, and sends it as one write TLP.

    An index block goes to `fill` instead. All keep their order, so a fence is reported only once
    the link has taken the data before it. A `record` slips in between two TLPs, on the same
    stream: PCIe's ordering of writes then keeps it behind its descriptor's data. A TLP that
    would start while the engine `is_muted` is dropped.
    """

    request: Port
    record: Port
    ar: Port
    r: Port
    tx: Port
    fill: Port
    report: Port
    requester_id: Signal
    is_muted: Signal
    sent_bytes: Signal

    def __init__(self, config: DmaConfig) -> None:
        self._config = config
        super().__init__(
            {
                "request": In(REQUEST),
                "record": In(RECORD),
                **{name: device_channel(name, config.data_bits) for name in ("ar", "r")},
                "tx": Out(tlp.write_channel(config.data_bits)),
                "fill": Out(fill_channel(config.data_bits)),
                "report": Out(REPORT),
                "requester_id": In(16),
                "is_muted": In(1),
                "sent_bytes": Out(LENGTH),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.requests = requests = Fifo(REQUEST, 2)
        m.submodules.aligner = aligner = Aligner(
            data_bits=self._config.data_bits,
            jobs=self._config.device_bursts,
            host=64,
            length=LENGTH,
            route=ROUTE,
        )
        wiring.connect(m, wiring.flipped(self.request), requests.i)
        self._ask(m, requests.o, aligner.job)
        m.d.comb += [
            aligner.i.valid.eq(self.r.valid),
            self.r.ready.eq(aligner.i.ready),
            aligner.i.data.eq(self.r.data),
            aligner.i.last.eq(self.r.last),
            aligner.i.error.eq(self.r.resp != OKAY),
        ]
        self._deliver(m, aligner.o)
        return m

    def _ask(self, m: Module, request: Port, job: Port) -> None:
        is_fence = request.route.kind == Kind.FENCE
        beats = last_beat(job.in_lane, request.length)
        m.d.comb += [
            self.ar.valid.eq(request.valid & job.ready & ~is_fence),
            start_burst(self.ar, request.device, beats, self._config.data_bits),
            request.ready.eq(job.ready & (self.ar.ready | is_fence)),
            job.valid.eq(fires(request)),
            job.in_lane.eq(request.device),
            job.out_lane.eq(request.host[:2]),
            job.size.eq(request.length),
            job.discard.eq(is_fence),
            job.has_input.eq(~is_fence),
            job.host.eq(request.host),
            job.length.eq(request.length),
            job.route.eq(request.route),
        ]

    def _deliver(self, m: Module, beat: Port) -> None:
        is_data, is_index = beat.route.kind == Kind.DATA, beat.route.kind == Kind.INDEX
        faults = Mux(beat.error, Fault.DEVICE_MEMORY, 0)
        # Nothing moves while a report waits, which it does only between two TLPs.
        is_offered = beat.valid & ~self.report.valid
        link_takes = self._send(m, beat, is_offered & is_data)
        is_taken = Mux(is_data, link_takes, ~is_index | self.fill.ready)
        m.d.comb += [
            beat.ready.eq(is_taken & ~self.report.valid),
            self.fill.valid.eq(is_offered & is_index),
            self.fill.data.eq(beat.data),
            self.fill.number.eq(beat.number),
            self.fill.last.eq(beat.last),
            self.fill.route.eq(beat.route),
            self.fill.faults.eq(faults),
        ]
        with m.If(self.report.valid):
            m.d.sync += self.report.valid.eq(~self.report.ready)
        with m.Elif(fires(beat) & beat.last & ~is_index & (beat.error | ~is_data)):
            m.d.sync += [
                self.report.valid.eq(1),
                self.report.route.eq(beat.route),
                self.report.faults.eq(faults),
            ]

    def _send(self, m: Module, beat: Port, has_data: Port) -> Port:
        """Drives the link, and returns whether it would take a beat of data."""
        tx, record = self.tx, self.record
        records_turn, in_packet, is_dropping = Signal(), Signal(), Signal()
        has_beat, is_taken = records_turn | has_data, tx.ready | is_dropping
        address = Mux(records_turn, record.address, beat.host)
        length = Mux(records_turn, COMPLETION.size_bytes, beat.length)
        m.d.comb += [
            tx.valid.eq(has_beat & ~is_dropping),
            tx.header.eq(tlp.request_header(address, length, self.requester_id)),
            tx.data.eq(Mux(records_turn, record.word, beat.data)),
            tx.last.eq(records_turn | beat.last),
            tx.notify.eq(records_turn),
            record.ready.eq(records_turn & is_taken),
            self.sent_bytes.eq(Mux(fires(tx) & tx.last, length, 0)),
        ]
        with m.If(Mux(has_beat, is_taken & tx.last, ~in_packet)):
            m.d.sync += is_dropping.eq(self.is_muted)
        with m.If(has_beat & is_taken):
            m.d.sync += in_packet.eq(~tx.last)
            m.d.sync += records_turn.eq(tx.last & record.valid & ~records_turn)
        with m.Elif(~has_beat & ~in_packet):
            m.d.sync += records_turn.eq(record.valid)
        return is_taken & ~records_turn
