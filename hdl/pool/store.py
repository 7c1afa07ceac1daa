"""What the gradient buffer and the cache share: an SRAM on the way to memory."""

from typing import Any, ClassVar

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from nearmem.hdl.lib.fifo import Fifo
from nearmem.hdl.lib.pipeline import named
from nearmem.hdl.lib.streams import Channel, Port
from nearmem.hdl.pool.streams import Shapes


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
    a line if it is a `hit`, and otherwise the next that is `fetched`, which may `fill` the line.

    It also takes one of its `stores` in any cycle in which no line is being filled. With `marks`,
    each beat has a bit that a store sets to its `mark` and a fill clears, which `is_marked` gives.
    """

    outcomes: Port
    fetched: Port
    stores: Port
    beats: Port
    is_marked: Signal

    def __init__(self, shapes: Shapes, count: int, *, marks: bool = False) -> None:
        self._shapes, self._count, self._has_marks = shapes, count, marks
        self._outcome = Channel(line=range(count), hit=1, fill=1)
        store = Channel(
            line=range(count), beat=range(shapes.burst_beats), data=shapes.data_bits, mark=1
        )
        super().__init__(
            {
                "outcomes": In(self._outcome),
                "fetched": In(shapes.read_beat),
                "stores": In(store),
                "beats": Out(shapes.read_beat),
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

        def sram(name: str, stored: Signal, filled: Signal | int) -> Signal:
            depth = self._count * shapes.burst_beats
            m.submodules[name] = ram = memory.Memory(shape=len(stored), depth=depth, init=[])
            write = ram.write_port()
            read = ram.read_port()
            m.d.comb += [
                write.en.eq(stores.valid | answers & outcome.fill),
                write.addr.eq(Mux(stores.valid, Cat(stores.beat, stores.line), place)),
                write.data.eq(Mux(stores.valid, stored, filled)),
                read.en.eq(answers & outcome.hit),
                read.addr.eq(place),
            ]
            word: Signal = read.data
            return word

        if self._has_marks:
            m.d.comb += self.is_marked.eq(sram("marks", stores.mark, 0))
        m.d.comb += [
            beats.data.eq(Mux(was_hit, sram("data", stores.data, fetched.data), from_memory)),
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
