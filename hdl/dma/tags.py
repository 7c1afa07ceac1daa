"""Which tags are in use, and how far each one's read has got."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import enum, memory, wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.dma.interface import SHORT_TAGS
from nearmem.hdl.lib.streams import Channel, Port, fires


class TagState(enum.Enum, shape=2):
    CLOSED = 0
    FRESH = 1  # no completion has come yet
    STARTED = 2


class TagRing(wiring.Component):
    """Hands out `tags` tags, a power of two, in a circle, and takes them back in that order.

    `issue` offers the next free tag. `update` notes a completion for an open tag, which may close
    it. `retire` offers the oldest tag once it is closed; taking it frees it. So a tag rests as
    long as it can before its next use, and only the oldest has to be watched for a timeout.

    `probe.is_open` answers for any `probe.tag`, and `update.started` for `update.tag`.

    With `short_tags` the circle has only the first `short_count` tags. It changes its size once
    it is empty, and issues nothing until then.
    """

    issue: Port
    update: Port
    retire: Port
    probe: Port
    short_tags: Signal
    in_use: Signal

    def __init__(self, tags: int, short_count: int = SHORT_TAGS) -> None:
        tag = range(tags)
        update = {"valid": Out(1), "tag": Out(tag), "closes": Out(1), "started": In(1)}
        super().__init__(
            {
                "issue": Out(Channel(tag=tag)),
                "update": In(wiring.Signature(update)),
                "retire": Out(Channel(tag=tag)),
                "probe": In(wiring.Signature({"tag": Out(tag), "is_open": In(1)})),
                "short_tags": In(1),
                "in_use": Out(range(tags + 1)),
            }
        )
        self.tags, self._short_count = tags, short_count
        self.last_tag = Signal(tag, init=tags - 1, name="last_tag")
        self.states = memory.Memory(shape=TagState, depth=tags, init=[])

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.states = self.states
        issue, update, retire, probe = self.issue, self.update, self.retire, self.probe
        opening, updating = self.states.write_port(), self.states.write_port()
        oldest, probed, updated = (self.states.read_port(domain="comb") for _ in range(3))

        last_tag = self.last_tag
        wanted_last_tag = Mux(self.short_tags, min(self.tags, self._short_count) - 1, self.tags - 1)
        is_resizing = last_tag != wanted_last_tag
        m.d.comb += [
            issue.valid.eq((self.in_use <= last_tag) & ~is_resizing),
            opening.addr.eq(issue.tag),
            opening.data.eq(TagState.FRESH),
            opening.en.eq(fires(issue)),
            updated.addr.eq(update.tag),
            update.started.eq(updated.data == TagState.STARTED),
            updating.addr.eq(update.tag),
            updating.data.eq(Mux(update.closes, TagState.CLOSED, TagState.STARTED)),
            updating.en.eq(update.valid),
            oldest.addr.eq(retire.tag),
            retire.valid.eq((self.in_use != 0) & (oldest.data == TagState.CLOSED)),
        ]
        # A reset leaves the states as they were, so they count only for tags that are in use.
        age = (probe.tag - retire.tag)[: len(probe.tag)] & last_tag
        is_in_use = (age < self.in_use) & ~(probe.tag & ~last_tag).any()
        m.d.comb += [
            probed.addr.eq(probe.tag),
            probe.is_open.eq(is_in_use & (probed.data != TagState.CLOSED)),
        ]
        for port in (issue, retire):
            with m.If(fires(port)):
                m.d.sync += port.tag.eq(port.tag + 1 & last_tag)
        with m.If(is_resizing & (self.in_use == 0)):
            m.d.sync += [last_tag.eq(wanted_last_tag), issue.tag.eq(0), retire.tag.eq(0)]
        with m.If(fires(issue) != fires(retire)):
            m.d.sync += self.in_use.eq(Mux(fires(issue), self.in_use + 1, self.in_use - 1))
        return m
