"""What the gradient buffer and the cache share: an SRAM on the way to memory."""

from typing import Any, ClassVar

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from nearmem.hdl.lib.fifo import Fifo
from nearmem.hdl.lib.pipeline import named
from nearmem.hdl.lib.streams import Channel, Port
from nearmem.hdl.pool.sram import BankedSram, single_port
from nearmem.hdl.pool.streams import Shapes, offer


class Store(wiring.Component):
    """Answers `reads` on `beats`, in order. It asks for those that it does not hold on `misses`,
    and they come back on `fetched`. The `writes` that must go on to memory leave on `passed`.

    Each of its `COUNTERS` is an output, which is high for one cycle for each burst.
    """

    COUNTERS: ClassVar[tuple[str, ...]]

    header: Port
    start: Signal
    reads: Port
    misses: Port
    fetched: Port
    beats: Port
    writes: Port
    passed: Port

    def __init__(self, shapes: Shapes, **members: Any) -> None:
        self._shapes = shapes
        super().__init__(
            {
                "header": In(shapes.header),
                "start": In(1),
                "reads": In(shapes.read),
                "misses": Out(shapes.read),
                "fetched": In(shapes.read_beat),
                "beats": Out(shapes.read_beat),
                "writes": In(shapes.placed_beat),
                "passed": Out(shapes.placed_beat),
                **{name: Out(1) for name in self.COUNTERS},
                **members,
            }
        )


class Lines(wiring.Component):
    """An SRAM of `count` bursts. For each of its `outcomes`, in order, it gives a burst on `beats`:
    a line if it is a `hit`, and otherwise the next that is `fetched`.

    In a cache, that burst may `fill` the line, in a command that has no `stores`. Each beat has a
    bit that a store sets to its `mark` and a fill clears, which `is_marked` gives for a hit that
    `wants_mark`. Outside a cache, stores are never refused, but none may come with a hit.
    """

    outcomes: Port
    fetched: Port
    stores: Port
    beats: Port
    wants_mark: Signal
    is_marked: Signal

    def __init__(self, shapes: Shapes, count: int, *, is_cache: bool) -> None:
        self._shapes, self._depth, self._is_cache = shapes, count * shapes.burst_beats, is_cache
        self._outcome = Channel(line=range(count), hit=1, fill=int(is_cache))
        store = Channel(
            line=range(count), beat=range(shapes.burst_beats), data=shapes.data_bits, mark=1
        )
        super().__init__(
            {
                "outcomes": In(self._outcome),
                "fetched": In(shapes.read_beat),
                "stores": In(store),
                "beats": Out(shapes.read_beat),
                "wants_mark": In(1),
                "is_marked": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shapes, fetched, stores, beats = self._shapes, self.fetched, self.stores, self.beats
        m.submodules.queue = queue = Fifo(self._outcome, shapes.config.reads_in_flight)
        connect(m, flipped(self.outcomes), queue.i)
        outcome = queue.o

        beat = Signal(range(shapes.burst_beats))
        is_vacant = named(m, "is_vacant", ~beats.valid | beats.ready)
        answers = named(m, "answers", is_vacant & outcome.valid & (outcome.hit | fetched.valid))
        place = named(m, "place", Cat(beat, outcome.line))
        was_hit = Signal()
        from_memory = Signal(shapes.data_bits, reset_less=True)
        hits = named(m, "hits", answers & outcome.hit)
        if self._is_cache:
            line = self._cache(m, place, hits, answers & outcome.fill)
        else:
            address = Mux(stores.valid, Cat(stores.beat, stores.line), place)
            uses = {"writes": stores.valid, "reads": hits}
            line = single_port(m, "data", self._depth, address, stores.data, **uses)
        m.d.comb += [
            beats.data.eq(Mux(was_hit, line, from_memory)),
            outcome.ready.eq(answers & shapes.is_last(beat)),
            fetched.ready.eq(answers & ~outcome.hit),
        ]
        m.d.sync += beats.valid.eq(answers | ~is_vacant)
        with m.If(answers):
            m.d.sync += [beat.eq(beat + 1), was_hit.eq(outcome.hit)]
            m.d.sync += beats.last.eq(shapes.is_last(beat))
            m.d.sync += beats.failed.eq(fetched.ready & fetched.failed)
        with m.If(fetched.ready):
            m.d.sync += from_memory.eq(fetched.data)
        return m

    def _cache(self, m: Module, place: Value, hits: Value, fills: Value) -> Signal:
        """Returns the beat of the last hit."""
        stores, address = self.stores, Cat(self.stores.beat, self.stores.line)
        m.submodules.data = banks = BankedSram(self._shapes.data_bits, self._depth)
        m.submodules.marks = marks = memory.Memory(shape=1, depth=self._depth, init=[])
        write, read = marks.write_port(), marks.read_port()
        offer(m, banks.stores, stores.valid, address=address, data=stores.data)
        m.d.comb += [
            stores.ready.eq(banks.stores.ready),
            banks.address.eq(place),
            banks.reads.eq(hits),
            banks.fills.eq(fills),
            banks.filling.eq(self.fetched.data),
            write.en.eq(stores.valid | fills),
            write.addr.eq(Mux(stores.valid, address, place)),
            write.data.eq(stores.valid & stores.mark),
            read.en.eq(hits & self.wants_mark),
            read.addr.eq(place),
            self.is_marked.eq(read.data),
        ]
        return banks.word
