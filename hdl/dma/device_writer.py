"""Takes the payload of completions to where it belongs."""

from amaranth.hdl import Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.dma.aligner import Aligner, last_beat
from nearmem.hdl.dma.channels import FAULT_BITS, REPORT, ROUTE, Kind, fill_channel
from nearmem.hdl.dma.completion_checker import PIECE
from nearmem.hdl.dma.device_port import burst_channel, device_channel, start_burst
from nearmem.hdl.dma.interface import Fault
from nearmem.hdl.lib.axi import OKAY
from nearmem.hdl.lib.fifo import Fifo
from nearmem.hdl.lib.streams import Channel, Port, fires

_PIECES = 8
_BURSTS = 2
_BEATS = 16  # a payload waits here while its header is being matched
_LANDING = Channel(route=ROUTE, faults=FAULT_BITS, has_burst=1)


class DeviceWriter(wiring.Component):
    """Writes each `piece` of data to device memory as one burst, and gives fetches to `fill`.

    Every piece has its packet on `payload`, unless it says otherwise. A faulty or stray one is
    dropped. Reports keep the pieces' order and wait for the write responses, so that a fence is
    reported only once all data before it is in memory. `report` must always be ready.
    """

    piece: Port
    payload: Port
    aw: Port
    w: Port
    b: Port
    fill: Port
    report: Port
    idle: Signal

    def __init__(self, *, data_bits: int, bursts: int) -> None:
        self._data_bits, self._bursts = data_bits, bursts
        self._payload = Channel(data=data_bits, last=1, error=1)
        super().__init__(
            {
                "piece": In(PIECE),
                "payload": In(self._payload),
                **{name: device_channel(name, data_bits) for name in ("aw", "w", "b")},
                "fill": Out(fill_channel(data_bits)),
                "report": Out(REPORT),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.aligner = aligner = Aligner(
            data_bits=self._data_bits, jobs=_PIECES, route=ROUTE, faults=FAULT_BITS, fills=1
        )
        m.submodules.bursts = bursts = Fifo(burst_channel(), _BURSTS)
        m.submodules.landings = landings = Fifo(_LANDING, self._bursts)
        m.submodules.beats = beats = Fifo(self._payload, _BEATS)
        wiring.connect(m, wiring.flipped(self.payload), beats.i)
        wiring.connect(m, beats.o, aligner.i)
        m.d.comb += self.idle.eq(aligner.idle)

        self._fork(m, aligner.job, bursts.i, landings.i)
        m.d.comb += [self.aw.valid.eq(bursts.o.valid), bursts.o.ready.eq(self.aw.ready)]
        m.d.comb += start_burst(self.aw, bursts.o.address, bursts.o.last_beat, self._data_bits)
        self._deliver(m, aligner.o)
        self._report(m, landings.o)
        return m

    def _fork(self, m: Module, job: Port, burst: Port, landing: Port) -> None:
        piece, kind = self.piece, self.piece.route.kind
        is_fetch = (kind == Kind.DESCRIPTOR) | (kind == Kind.INDEX)
        is_sound = ~piece.is_stray & (piece.faults == 0) & (kind != Kind.FENCE)
        m.d.comb += [
            piece.ready.eq(job.ready & burst.ready & landing.ready),
            job.valid.eq(fires(piece)),
            job.in_lane.eq(piece.lane),
            job.out_lane.eq(Mux(is_fetch, 0, piece.device)),
            job.size.eq(piece.size),
            job.fills.eq(is_fetch & piece.closes & ~piece.is_stray),
            job.discard.eq(~is_sound | is_fetch & ~piece.closes),
            job.has_input.eq(piece.has_payload),
            job.route.eq(piece.route),
            job.faults.eq(piece.faults),
            burst.valid.eq(landing.valid & is_sound),
            burst.address.eq(piece.device),
            burst.last_beat.eq(last_beat(piece.device[: len(job.out_lane)], piece.size)),
            landing.valid.eq(fires(piece) & ~piece.is_stray & ~is_fetch),
            landing.route.eq(piece.route),
            landing.faults.eq(piece.faults),
            landing.has_burst.eq(is_sound),
        ]

    def _deliver(self, m: Module, beat: Port) -> None:
        lanes = len(self.w.strb)
        every_lane = Const(-1, lanes).as_unsigned()
        # Two shifts within a word, as a simulator would have it: neither widens the mask.
        up_to_last = every_lane >> ~beat.last_lane
        before_first = every_lane >> ~beat.first_lane >> 1
        is_write = ~beat.fills & ~beat.discard
        m.d.comb += [
            self.w.valid.eq(beat.valid & is_write),
            self.w.data.eq(beat.data),
            self.w.strb.eq(up_to_last & ~before_first),
            self.w.last.eq(beat.last),
            self.fill.valid.eq(beat.valid & beat.fills),
            *(
                getattr(self.fill, name).eq(getattr(beat, name))
                for name in self.fill.signature.fields
            ),
            beat.ready.eq(
                Mux(is_write, self.w.ready, beat.discard & ~beat.fills | self.fill.ready)
            ),
        ]

    def _report(self, m: Module, landing: Port) -> None:
        failed = landing.has_burst & (self.b.resp != OKAY)
        m.d.comb += [
            self.b.ready.eq(landing.valid & landing.has_burst),
            landing.ready.eq(self.b.valid | ~landing.has_burst),
        ]
        m.d.sync += [
            self.report.valid.eq(fires(landing) & (failed | ~landing.has_burst)),
            self.report.route.eq(landing.route),
            self.report.faults.eq(Mux(failed, Fault.DEVICE_MEMORY, landing.faults)),
        ]
