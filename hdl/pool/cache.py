"""The cache of rows and gradients."""

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, memory, wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.lib.fifo import Fifo
from nearmem.hdl.lib.pipeline import View, named
from nearmem.hdl.lib.streams import Channel, Port, fires
from nearmem.hdl.pool.streams import Shapes, offer


class Cache(wiring.Component):
    """A direct-mapped cache of 64 B bursts. It answers `reads` in order, at one beat a cycle.

        reads -> tags -> misses, to memory
                   '-> queue of outcomes -> data -> beats
                            fetched, from memory -'

    The tags change when a read is issued, and the data when its turn comes to be answered. Both
    see the reads in the same order, so a read can hit a line whose data is still on its way.

    Nothing is ever written through the cache. A burst that the unit rewrites leaves it, by `drop`
    in its read or by `drops`. A pulse on `flush` empties the cache, at one line a cycle, and must
    come before the first read, because the tags have no reset. `flush` and `drops` may come only
    while no read is under way.
    """

    reads: Port
    drops: Port
    flush: Signal
    misses: Port
    fetched: Port
    beats: Port
    hit: Signal
    missed: Signal
    filled: Signal
    idle: Signal

    def __init__(self, shapes: Shapes) -> None:
        self._shapes, self._lines = shapes, shapes.config.cache_lines
        self._line_bits = self._lines.bit_length() - 1
        super().__init__(
            {
                "reads": In(shapes.read),
                "drops": In(Channel(burst=shapes.burst_bits)),
                "flush": In(1),
                "misses": Out(shapes.read),
                "fetched": In(shapes.read_beat),
                "beats": Out(shapes.read_beat),
                "hit": Out(1),
                "missed": Out(1),
                "filled": Out(1),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        # The Reader's limit on reads in flight keeps this queue from filling.
        outcome = Channel(line=self._line_bits, hit=1, fill=1)
        m.submodules.outcomes = outcomes = Fifo(outcome, self._shapes.config.reads_in_flight)
        self._check_tags(m, outcomes.i)
        self._answer(m, outcomes.o)
        return m

    def _check_tags(self, m: Module, outcomes: Port) -> None:
        """Two stages: read the line's tag, then compare and rewrite it."""
        reads, drops, misses = self.reads, self.drops, self.misses
        burst = Signal(self._shapes.burst_bits, reset_less=True)
        line, tag = burst[: self._line_bits], burst[self._line_bits :]
        layout = data.StructLayout({"tag": len(tag), "valid": 1})
        m.submodules.tags = tags = memory.Memory(shape=layout.size, depth=self._lines, init=[])
        write = tags.write_port()
        read = tags.read_port(transparent_for=[write])
        found: View = layout(read.data)

        is_read = Signal()
        fill = Signal()
        drop = Signal()
        flushing = Signal()
        flushed_line = Signal(self._line_bits)
        matches = named(m, "matches", found.valid & (found.tag == tag))
        moves = named(m, "moves", ~misses.valid | misses.ready)
        arriving = named(m, "arriving", Mux(reads.valid, reads.burst, drops.burst))
        m.d.comb += [reads.ready.eq(moves), drops.ready.eq(~flushing)]
        m.d.comb += [read.addr.eq(arriving), read.en.eq(moves)]
        with m.If(moves):
            m.d.sync += [
                burst.eq(arriving),
                is_read.eq(reads.valid),
                fill.eq(reads.valid & reads.fill),
                drop.eq(reads.valid & reads.drop | fires(drops)),
                misses.valid.eq(self.missed),
                misses.burst.eq(burst),
            ]
        m.d.comb += [
            self.hit.eq(moves & is_read & matches),
            self.missed.eq(moves & is_read & ~matches),
            self.filled.eq(self.missed & fill),
            write.en.eq(flushing | self.filled | moves & drop & matches),
            write.addr.eq(Mux(flushing, flushed_line, line)),
            write.data.eq(Cat(tag, self.filled)),
            self.idle.eq(~flushing & ~drop),
        ]
        offer(m, outcomes, moves & is_read, line=line, hit=matches, fill=self.filled)
        m.d.sync += flushed_line.eq(flushed_line + flushing)
        m.d.sync += flushing.eq(self.flush | flushing & ~flushed_line.all())

    def _answer(self, m: Module, outcomes: Port) -> None:
        shapes, fetched, beats = self._shapes, self.fetched, self.beats
        depth = self._lines * shapes.burst_beats
        m.submodules.lines = lines = memory.Memory(shape=shapes.data_bits, depth=depth, init=[])
        write = lines.write_port()
        read = lines.read_port()

        beat = Signal(range(shapes.burst_beats))
        is_last = beat == shapes.burst_beats - 1
        is_vacant = named(m, "is_vacant", ~beats.valid | beats.ready)
        answers = named(m, "answers", is_vacant & outcomes.valid & (outcomes.hit | fetched.valid))
        was_hit = Signal()
        from_memory = Signal(shapes.data_bits, reset_less=True)
        m.d.comb += [
            outcomes.ready.eq(answers & is_last),
            fetched.ready.eq(answers & ~outcomes.hit),
            read.addr.eq(Cat(beat, outcomes.line)),
            read.en.eq(answers & outcomes.hit),
            write.addr.eq(read.addr),
            write.data.eq(fetched.data),
            write.en.eq(answers & outcomes.fill),
            beats.data.eq(Mux(was_hit, read.data, from_memory)),
        ]
        m.d.sync += beats.valid.eq(answers | ~is_vacant)
        with m.If(answers):
            m.d.sync += [beat.eq(beat + 1), was_hit.eq(outcomes.hit), beats.last.eq(is_last)]
            m.d.sync += beats.failed.eq(fetched.ready & fetched.failed)
        with m.If(fetched.ready):
            m.d.sync += from_memory.eq(fetched.data)
