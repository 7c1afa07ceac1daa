"""The buffer that keeps an update's gradients on the chip."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib.wiring import connect, flipped

from nearmem.hdl.lib.pipeline import named
from nearmem.hdl.lib.streams import fires
from nearmem.hdl.pool.store import Lines, Store
from nearmem.hdl.pool.streams import offer


class GradientBuffer(Store):
    """Stands in for the memory from `gradient_address` on, for as many bursts of the command's
    gradients as it holds. All other reads and writes pass it in the same cycle.

    A read that it holds is answered three cycles later, unless earlier ones are still under way.
    A command writes all its gradients, in order, before it reads or writes anything else.
    """

    COUNTERS = "gradient_reads", "gradient_writes"

    gradient_reads: Signal
    gradient_writes: Signal

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shapes, header, reads, writes = self._shapes, self.header, self.reads, self.writes
        capacity = shapes.config.gradient_bursts
        m.submodules.lines = lines = Lines(shapes, capacity, is_cache=False)
        connect(m, flipped(self.fetched), lines.fetched)
        connect(m, lines.beats, flipped(self.beats))

        end = Signal(shapes.burst_bits + 1, reset_less=True)
        room = Signal(range(capacity + 1))  # for how many more of this command's bursts
        stores = named(m, "stores", room != 0)
        with m.If(self.gradient_writes):
            m.d.sync += room.eq(room - 1)
        with m.If(self.start):
            size = Mux(header.gradient_size < capacity, header.gradient_size, capacity)
            m.d.sync += [end.eq(header.gradient_address + size), room.eq(size)]

        # A bad row may run past a table that is shorter than a row, and so into the gradients.
        is_held = (reads.burst >= header.gradient_address) & (reads.burst < end)
        hits = named(m, "hits", is_held & ~reads.rewrite)
        # The Reader's limit on reads in flight keeps the queue of outcomes from filling.
        offer(m, lines.outcomes, fires(reads), line=reads.burst, hit=hits)
        place = {"line": writes.burst, "beat": writes.beat}
        offer(m, lines.stores, writes.valid & stores, data=writes.data, **place)
        m.d.comb += [
            self.misses.valid.eq(reads.valid & ~hits),
            *shapes.read.copy(self.misses, reads),
            reads.ready.eq(hits | self.misses.ready),
            self.passed.valid.eq(writes.valid & ~stores),
            *shapes.placed_beat.copy(self.passed, writes),
            writes.ready.eq(stores | self.passed.ready),
            self.gradient_reads.eq(reads.valid & hits),
            self.gradient_writes.eq(lines.stores.valid & shapes.is_last(writes.beat)),
        ]
        return m
