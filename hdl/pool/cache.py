"""The write-back cache of rows."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, memory
from amaranth.lib.wiring import In, Out, connect, flipped

from nearmem.hdl.lib.fifo import Fifo
from nearmem.hdl.lib.pipeline import View, named
from nearmem.hdl.lib.streams import Channel, Port, fires
from nearmem.hdl.pool.interface import FLUSHED_LINES, PAGE_LINES, RUN_LINES
from nearmem.hdl.pool.store import Lines, Store
from nearmem.hdl.pool.streams import ROW_BURSTS, Shapes, offer

_FATE = Channel(hit=1, deferred=1)
"""What becomes of a burst that an update has read: its line takes the new value if it was a `hit`
or is `deferred`, and memory takes it unless it is `deferred`."""


class Cache(Store):
    """A direct-mapped cache of 64 B bursts. It answers `reads` in order, at one beat a cycle.

        reads -> tags -> misses, to memory        writes -> passed, to memory
                  | '-> outcomes -> lines -> beats   ^ '-> lines
                  '-> fates -------------------------'

    The tags change when a read is issued, and the lines when its turn comes to be answered or
    written. Both see the reads in the same order, so a read can hit a line not yet filled.

    A look-up fills lines. An update writes through those that it hits, and leaves gradients alone.
    If it is `deferring`, a row with `fill` is written only to the cache, and its lines are pinned.
    No other row may take a pinned line, so nothing is ever written back in the middle of a command.

    A command that is not `deferring` first writes the pinned lines back, at one line a cycle at
    best. So does one that must first empty the cache, which takes a cycle for each 64 lines. That
    is the first command after a reset, one after a command that `has_failed`, and one with `flush`.
    """

    COUNTERS = "cache_hits", "cache_misses", "cache_fills", "cache_stores", "cache_write_backs"

    has_failed: Signal
    deferred: Signal
    idle: Signal
    cache_hits: Signal
    cache_misses: Signal
    cache_fills: Signal
    cache_stores: Signal
    cache_write_backs: Signal

    def __init__(self, shapes: Shapes) -> None:
        super().__init__(shapes, has_failed=In(1), deferred=Out(1), idle=Out(1))
        self._count = shapes.config.cache_lines
        self._line_bits = self._count.bit_length() - 1
        self._word_lines = min(FLUSHED_LINES, self._count // 2)
        self._has_pins = Signal()
        self._is_cleaning = Signal()  # from the start of a write-back until its last beat has left
        self._sweeps: Port = Channel(line=self._line_bits).create(path=("sweeps",))
        self._empties: Port = Channel(word=range(self._count // self._word_lines)).create(
            path=("empties",)
        )
        self._is_checking = Signal()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shapes, config = self._shapes, self._shapes.config
        m.submodules.lines = lines = Lines(shapes, self._count, is_cache=True)
        # AdaGrad writes nothing of a row until it has read all of it.
        depth = max(config.reads_in_flight, ROW_BURSTS[-1] * config.rowwise_adagrad)
        m.submodules.fates = fates = Fifo(_FATE, depth)
        m.submodules.evicted = evicted = Fifo(Channel(burst=shapes.burst_bits), RUN_LINES)
        connect(m, flipped(self.fetched), lines.fetched)
        self._sweep(m, evicted.idle)
        self._check_tags(m, lines.outcomes, fates.i, evicted.i)
        self._write(m, lines, fates.o, evicted.o)
        return m

    def _sweep(self, m: Module, has_written: Value) -> None:
        """What comes before a command: the write-back, and then the emptying."""
        header, sweeps, empties = self.header, self._sweeps, self._empties
        # The tags are random after a reset, and a command that failed may have cached bad data.
        is_suspect = Signal(init=1)
        must_empty = Signal()
        count = Signal(self._line_bits)
        run_bits = RUN_LINES.bit_length() - 1
        page_bits = min(PAGE_LINES.bit_length() - 1, self._line_bits)
        pages = count[run_bits:][: self._line_bits - page_bits]
        m.d.comb += [
            sweeps.line.eq(Cat(count[:run_bits], count[run_bits + len(pages) :], pages)),
            empties.valid.eq(must_empty & ~self._is_cleaning),
            self.idle.eq(~self._is_cleaning & ~must_empty),
        ]
        m.d.sync += [
            is_suspect.eq(self.has_failed | is_suspect & ~self.start),
            count.eq(count + fires(sweeps)),
            empties.word.eq(empties.word + empties.valid),
        ]
        with m.If(fires(sweeps) & count.all()):
            m.d.sync += [sweeps.valid.eq(0), self._has_pins.eq(0)]
        with m.If(~sweeps.valid & ~self._is_checking & has_written):
            m.d.sync += self._is_cleaning.eq(0)
        with m.If(empties.valid & empties.word.all()):
            m.d.sync += must_empty.eq(0)
        with m.If(self.start):
            empty = header.flush | is_suspect
            clean = self._has_pins & (empty | ~header.deferring)
            m.d.sync += [must_empty.eq(empty), sweeps.valid.eq(clean), self._is_cleaning.eq(clean)]

    def _check_tags(self, m: Module, outcomes: Port, fates: Port, evicted: Port) -> None:
        """Two stages: read the line's tag, then compare and rewrite it."""
        reads, misses, sweeps = self.reads, self.misses, self._sweeps
        read: Port = self._shapes.read.create(path=("read",))
        line, tag = read.burst[: self._line_bits], read.burst[self._line_bits :]
        has_room = (~misses.valid | misses.ready) & outcomes.ready & fates.ready & evicted.ready
        moves = named(m, "moves", has_room)
        arrives = named(m, "arrives", moves & (reads.valid | sweeps.valid))
        arriving = named(m, "arriving", Mux(sweeps.valid, sweeps.line, reads.burst))
        m.d.comb += [reads.ready.eq(moves), sweeps.ready.eq(moves)]
        with m.If(moves):
            m.d.sync += [read.valid.eq(reads.valid), self._is_checking.eq(sweeps.valid)]
        with m.If(arrives):
            m.d.sync += [read.burst.eq(arriving), read.fill.eq(reads.fill)]
            m.d.sync += read.rewrite.eq(reads.rewrite)

        layout = data.StructLayout({"tag": len(tag), "pinned": 1})
        m.submodules.tags = tags = memory.Memory(shape=layout.size, depth=self._count, init=[])
        write = tags.write_port()
        port = tags.read_port(transparent_for=[write])
        found: View = layout(port.data)
        takes = Signal()
        is_valid = self._valid_bit(m, arriving, arrives, line, takes)
        is_pinned = named(m, "is_pinned", is_valid & found.pinned)

        is_read = named(m, "is_read", moves & read.valid)
        is_row = named(m, "is_row", read.rewrite | ~self._shapes.is_update(self.header))
        hits = named(m, "hits", is_row & is_valid & (found.tag == tag))
        defers = read.rewrite & self.header.deferring & Mux(is_pinned, hits, read.fill)
        defers = named(m, "defers", defers)
        fills = named(m, "fills", is_row & ~read.rewrite & read.fill & ~hits & ~is_pinned)
        evicts = named(m, "evicts", moves & self._is_checking & is_pinned)
        m.d.comb += [
            port.addr.eq(arriving),
            port.en.eq(arrives),
            takes.eq(is_read & (fills | defers)),
            write.en.eq(takes | evicts),
            write.addr.eq(line),
            write.data.eq(Cat(Mux(evicts, found.tag, tag), is_read & defers)),
            self.cache_hits.eq(is_read & hits),
            self.cache_misses.eq(is_read & ~hits),
            self.cache_fills.eq(is_read & fills),
            self.cache_write_backs.eq(evicts),
        ]
        offer(m, outcomes, is_read | evicts, line=line, hit=hits | evicts, fill=self.cache_fills)
        offer(m, fates, is_read & read.rewrite, hit=hits, deferred=defers)
        offer(m, evicted, evicts, burst=Cat(line, found.tag))
        with m.If(is_read & defers):
            m.d.sync += self._has_pins.eq(1)
        with m.If(misses.ready):
            m.d.sync += misses.valid.eq(0)
        with m.If(self.cache_misses):
            m.d.sync += [misses.valid.eq(1), misses.burst.eq(read.burst)]

    def _valid_bit(
        self, m: Module, arriving: Value, arrives: Value, line: Value, takes: Value
    ) -> Value:
        """Whether `line` is valid, which it becomes if a read `takes` it."""
        width, empties = self._word_lines, self._empties
        bits = width.bit_length() - 1
        m.submodules.valid = valid = memory.Memory(shape=width, depth=self._count >> bits, init=[])
        write = valid.write_port()
        port = valid.read_port(transparent_for=[write])
        m.d.comb += [
            port.addr.eq(arriving[bits:]),
            port.en.eq(arrives),
            write.en.eq(takes | empties.valid),
            write.addr.eq(Mux(empties.valid, empties.word, line[bits:])),
            write.data.eq(Mux(empties.valid, 0, port.data | 1 << line[:bits])),
        ]
        is_valid: Value = named(m, "is_valid", port.data.bit_select(line[:bits], 1))
        return is_valid

    def _write(self, m: Module, lines: Lines, fate: Port, evicted: Port) -> None:
        """A write has a fate unless it is a gradient's. A line's mark says that it is newer than
        memory. A spoilt beat leaves a line that was hit as it is, and another one unmarked."""
        shapes, writes, passed, answer = self._shapes, self.writes, self.passed, lines.beats
        is_cleaning = self._is_cleaning
        stays = named(m, "stays", fate.valid & fate.deferred)
        is_stored = fate.valid & Mux(fate.hit, ~writes.spoilt, fate.deferred)
        place = {"line": writes.burst, "beat": writes.beat}
        mark = stays & ~writes.spoilt
        offer(m, lines.stores, fires(writes) & is_stored, data=writes.data, mark=mark, **place)
        beat = Signal(range(shapes.burst_beats))
        m.d.sync += beat.eq(beat + (is_cleaning & fires(passed)))
        written_back = {
            "valid": answer.valid,
            "data": answer.data,
            "spoilt": ~lines.is_marked,
            "burst": evicted.burst,
            "beat": beat,
        }
        for name, value in written_back.items():
            own = (
                writes.valid & ~stays & lines.stores.ready
                if name == "valid"
                else getattr(writes, name)
            )
            m.d.comb += getattr(passed, name).eq(Mux(is_cleaning, value, own))
        m.d.comb += [
            lines.wants_mark.eq(is_cleaning),
            writes.ready.eq(~is_cleaning & lines.stores.ready & (stays | passed.ready)),
            fate.ready.eq(fires(writes) & shapes.is_last(writes.beat)),
            evicted.ready.eq(is_cleaning & fires(passed) & answer.last),
            self.beats.valid.eq(answer.valid & ~is_cleaning),
            *shapes.read_beat.copy(self.beats, answer),
            answer.ready.eq(Mux(is_cleaning, passed.ready, self.beats.ready)),
            self.deferred.eq(fate.ready & stays),
            self.cache_stores.eq(fate.ready & lines.stores.valid),
        ]
