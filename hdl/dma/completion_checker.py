"""The second half of a read: checks each completion against the request that it answers."""

from types import SimpleNamespace
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, memory, wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.dma import tlp
from nearmem.hdl.dma.channels import FAULT_BITS, LENGTH, PAGE_BITS, ROUTE, Kind
from nearmem.hdl.dma.interface import DEVICE_ADDRESS_BITS, Fault
from nearmem.hdl.dma.tags import TagRing
from nearmem.hdl.lib.fifo import Ram
from nearmem.hdl.lib.pipeline import packed
from nearmem.hdl.lib.streams import Channel, Port

_LOWER_ADDRESS_BITS = 7
# What is kept of a request.
READ = Channel(device=DEVICE_ADDRESS_BITS, length=LENGTH, host=_LOWER_ADDRESS_BITS, route=ROUTE)
# `size` bytes for `device`, from byte `lane` of the payload on; unless there are `faults`.
PIECE = Channel(
    device=DEVICE_ADDRESS_BITS,
    size=LENGTH,
    lane=2,
    route=ROUTE,
    faults=FAULT_BITS,
    closes=1,
    is_stray=1,
    has_payload=1,
)
_COMPLETION = data.StructLayout(
    {
        "tag": 8,
        "is_forced": 1,
        "succeeded": 1,
        "poisoned": 1,
        "payload_bytes": LENGTH,
        "byte_count": LENGTH,
        "lower_address": _LOWER_ADDRESS_BITS,
    }
)


class _Stage:
    """A completion in the pipeline. It is `live` while its tag is known to be open."""

    def __init__(self, name: str) -> None:
        self.valid, self.live = Signal(name=f"{name}_valid"), Signal(name=f"{name}_live")
        self.completion: Any = Signal(_COMPLETION, name=f"{name}_completion", reset_less=True)
        self.read: Any = SimpleNamespace()
        for field, shape in READ.fields.items():
            setattr(self.read, field, Signal(shape, name=f"{name}_{field}", reset_less=True))


class CompletionChecker(wiring.Component):
    """Turns each `header` into a `piece`, one a cycle, in five stages that stall together.

    It counts a read's bytes itself, and closes the tag when all have come or at an error status.
    A completion whose byte count or address says otherwise is malformed. While `overdue` is high
    it closes the oldest tag unanswered. `issued` stores a request under `issued_tag`.
    """

    header: Port
    piece: Port
    issued: Port
    issued_tag: Signal
    probe: Port
    update: Port
    oldest_tag: Signal
    overdue: Signal
    requester_id: Signal
    idle: Signal

    def __init__(self, ring: TagRing) -> None:
        self._tags = ring.tags
        super().__init__(
            {
                "header": In(Channel(bits=tlp.COMPLETION_HEADER)),
                "piece": Out(PIECE),
                "issued": In(READ),
                "issued_tag": In(range(ring.tags)),
                "probe": ring.signature.members["probe"].flip(),
                "update": ring.signature.members["update"].flip(),
                "oldest_tag": In(range(ring.tags)),
                "overdue": In(1),
                "requester_id": In(16),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        stages = parsed, looked_up, counted, judged = [
            _Stage(name) for name in ("parsed", "looked_up", "counted", "judged")
        ]
        advance, in_use = self.piece.ready, Cat(stage.valid for stage in stages).any()
        m.d.comb += self.idle.eq(~in_use & ~self.piece.valid)

        reads = Ram(m, READ, self._tags, "sync")
        reads.write(self.issued_tag, self.issued, self.issued.valid)
        reads.read(parsed.completion.tag, looked_up.read, advance & parsed.valid)
        m.d.comb += self.probe.tag.eq(parsed.completion.tag)

        # `overdue` lasts until a cycle after the forced tag has closed: it must not force twice.
        forcing = Signal()
        force = self.overdue & ~forcing
        m.d.comb += self.header.ready.eq(advance & ~force)
        is_forced = judged.valid & judged.completion.is_forced
        counts = self._count(m, looked_up, counted, advance)
        with m.If(advance & (~self.idle | force | self.header.valid)):
            m.d.sync += forcing.eq(force | forcing & ~is_forced)
            self._parse(m, parsed, force)
            self._pass(m, looked_up, parsed, self.probe.is_open)
            self._pass(m, counted, looked_up)
            m.d.sync += [judged.valid.eq(counted.valid), judged.live.eq(counted.live)]
            m.d.sync += judged.completion.eq(counted.completion)
            m.d.sync += [
                READ.copy(counted.read, looked_up.read),
                READ.copy(judged.read, counted.read),
            ]
            self._judge(m, judged, *counts)
        return m

    def _closing(self, tag: Value) -> Value:
        closing: Value = self.update.valid & self.update.closes & (self.update.tag == tag)
        return closing

    def _pass(self, m: Module, to: _Stage, stage: _Stage, is_open: Value | int = 1) -> None:
        m.d.sync += [
            to.valid.eq(stage.valid),
            to.live.eq(stage.live & is_open & ~self._closing(stage.completion.tag)),
            to.completion.eq(stage.completion),
        ]

    def _parse(self, m: Module, stage: _Stage, force: Value) -> None:
        header = self.header.bits
        has_data = header.format == tlp.FORMAT_WITH_DATA
        is_ours = (
            (header.type == tlp.COMPLETION_TYPE)
            & (header.requester_id == self.requester_id)
            & (header.tag < self._tags)
        )
        payload_bytes = Cat(Const(0, 2), tlp.zero_means_most(header.dwords))
        fields = {
            "tag": Mux(force, self.oldest_tag | Const(0, 8), header.tag),
            "is_forced": force,
            "succeeded": has_data & (header.status == tlp.SUCCESS) & ~force,
            "poisoned": header.poisoned,
            "payload_bytes": payload_bytes,
            "byte_count": tlp.zero_means_most(header.byte_count),
            "lower_address": header.lower_address,
        }
        m.d.sync += [
            stage.valid.eq(force | self.header.valid),
            stage.live.eq(Mux(force, ~self._closing(self.oldest_tag), self.header.valid & is_ours)),
        ]
        with m.If(force | self.header.valid):
            m.d.sync += stage.completion.eq(packed(_COMPLETION, **fields))

    def _count(
        self, m: Module, coming: _Stage, stage: _Stage, advance: Value
    ) -> tuple[Signal, Signal, Signal]:
        """Returns, a cycle later: the bytes that were due, those that came, and if it closed."""
        m.submodules.bytes_due = bytes_due = memory.Memory(shape=LENGTH, depth=self._tags, init=[])
        after = bytes_due.write_port()
        before = bytes_due.read_port(transparent_for=[after])
        completion, update = stage.completion, self.update
        due = Mux(update.started, before.data, stage.read.length)
        # Only a read's first piece can start inside a word.
        carried = completion.payload_bytes - Mux(update.started, 0, stage.read.host[:2])
        m.d.comb += [
            update.valid.eq(stage.live & advance),
            update.tag.eq(completion.tag),
            update.closes.eq(~completion.succeeded | (due <= carried)),
            before.addr.eq(coming.completion.tag),
            before.en.eq(coming.live & advance),
            after.addr.eq(completion.tag),
            after.data.eq(due - carried),
            after.en.eq(update.valid),
        ]
        was_due, came = Signal(LENGTH, reset_less=True), Signal(LENGTH, reset_less=True)
        closed = Signal(reset_less=True)
        with m.If(update.valid):
            m.d.sync += [was_due.eq(due), came.eq(carried), closed.eq(update.closes)]
        return was_due, came, closed

    def _judge(self, m: Module, stage: _Stage, due: Value, came: Value, closed: Value) -> None:
        completion, read, piece = stage.completion, stage.read, self.piece
        offset = (read.length - due)[:PAGE_BITS]
        is_malformed = (
            (completion.byte_count != due)
            | (completion.lower_address != (read.host + offset)[:_LOWER_ADDRESS_BITS])
            | (came > due + 3)
            # A descriptor or an index block is too small to be split.
            | (read.route.kind != Kind.DATA) & (due != read.length)
        )
        faults = Mux(is_malformed, Fault.MALFORMED_COMPLETION, 0)
        faults = Mux(completion.poisoned, Fault.POISONED, faults)
        faults = Mux(completion.succeeded, faults, Fault.ERROR_COMPLETION)
        faults = Mux(completion.is_forced, Fault.TIMEOUT, faults)
        m.d.sync += [
            piece.valid.eq(stage.valid),
            piece.faults.eq(Mux(read.route.kind == Kind.FENCE, 0, faults)),
            piece.device.eq(
                Cat((read.device[:PAGE_BITS] + offset)[:PAGE_BITS], read.device[PAGE_BITS:])
            ),
            piece.size.eq(Mux(closed, due, came)),
            piece.lane.eq(completion.lower_address),
            piece.route.eq(read.route),
            piece.closes.eq(closed),
            piece.is_stray.eq(~stage.live),
            piece.has_payload.eq(~completion.is_forced),
        ]
