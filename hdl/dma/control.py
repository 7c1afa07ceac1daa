"""What the host may ask of the queues, and what it is refused."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.dma.interface import SEQUENCE_BITS, Queue
from nearmem.hdl.dma.rings import COUNTS_BITS
from nearmem.hdl.lib.pipeline import named

_RECORD_COUNT_BITS = 16


class QueueControl(wiring.Component):
    """Judges doorbells, resets queues, and halts them when the engine may not master the bus.

    Counts lie side by side in one word, and flags have a bit for each queue.

    - A `proposed` doorbell is refused if it goes back, or lies more than a ring ahead of what has
      been `completed`, or if its queue is halted or being reset.
    - After `reset`, a queue fetches no more. Once all that it has `fetched` has completed,
      `clear` zeroes its counts. It is `resetting` until those completions are ordered too.
    - A queue that has work while the engine `is_muted` loses that work, and is `halted` until its
      reset. The engine is muted without `bus_master`, and while any queue is halted.
    """

    enable: Signal
    bus_master: Signal
    ring_bits: Signal
    doorbells: Signal
    proposed: Signal
    fetched: Signal
    completed: Signal
    is_rung: Signal
    reset: Signal
    record_sent: Signal
    record_ordered: Signal
    refuse: Signal
    clear: Signal
    may_fetch: Signal
    is_muted: Signal
    resetting: Signal
    halted: Signal
    refused: Signal

    def __init__(self) -> None:
        flags = len(Queue)
        super().__init__(
            {
                "enable": In(1),
                "bus_master": In(1),
                "ring_bits": In(4),
                **dict.fromkeys(("doorbells", "proposed", "fetched", "completed"), In(COUNTS_BITS)),
                **dict.fromkeys(("is_rung", "reset"), In(flags)),
                **dict.fromkeys(("record_sent", "record_ordered"), In(1)),
                **dict.fromkeys(("refuse", "clear", "may_fetch"), Out(flags)),
                **dict.fromkeys(("resetting", "halted", "refused"), Out(flags)),
                "is_muted": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, draining = Module(), Signal(len(Queue))
        has_work = _differ(self.doorbells, self.completed)
        is_closed = draining | self.halted
        m.d.comb += [
            self.is_muted.eq(~self.bus_master | self.halted.any()),
            self.may_fetch.eq(Mux(self.enable & ~self.is_muted, ~draining, 0)),
            self.refuse.eq(is_closed | Cat(self._is_out_of_ring(m, queue) for queue in Queue)),
        ]
        drained = draining & ~_differ(self.fetched, self.completed)
        flushing = self._flush(m)
        m.d.sync += [
            self.clear.eq(drained & ~self.clear),
            draining.eq((draining | self.reset) & ~self.clear),
            self.halted.eq((self.halted | Mux(self.is_muted, has_work, 0)) & ~self.clear),
            self.refused.eq((self.refused | self.is_rung & self.refuse) & ~self.clear),
        ]
        m.d.comb += self.resetting.eq(self.reset | draining | flushing)
        return m

    def _is_out_of_ring(self, m: Module, queue: Queue) -> Value:
        completed = self.completed.word_select(queue, SEQUENCE_BITS)
        ahead_now, ahead_then = (
            (counts.word_select(queue, SEQUENCE_BITS) - completed)[:SEQUENCE_BITS]
            for counts in (self.doorbells, self.proposed)
        )
        ahead = named(m, f"{queue.prefix}_ahead", ahead_then)
        is_out: Value = (ahead < ahead_now) | (ahead > Const(1) << self.ring_bits)
        return is_out

    def _flush(self, m: Module) -> Signal:
        """Returns the queues that are cleared, but whose last completions may still be on their
        way. One that landed after the next driver had emptied the ring would pass for its own."""
        flushing = Signal(len(Queue))
        unordered, awaited = Signal(_RECORD_COUNT_BITS), Signal(_RECORD_COUNT_BITS)
        remaining = unordered - (self.record_ordered & unordered.any())
        m.d.sync += unordered.eq(remaining + self.record_sent)
        with m.If(self.clear.any()):
            m.d.sync += [flushing.eq(flushing | self.clear), awaited.eq(remaining)]
        with m.Elif(awaited == 0):
            m.d.sync += flushing.eq(0)
        with m.Elif(self.record_ordered):
            m.d.sync += awaited.eq(awaited - 1)
        # A PCIe core drops what it holds when bus mastering ends, and reports no order for that.
        with m.If(~self.bus_master):
            m.d.sync += [unordered.eq(0), awaited.eq(0)]
        return flushing


def _differ(counts: Value, others: Value) -> Value:
    """A bit for each queue whose two counts differ."""
    flags: Value = Cat(
        counts.word_select(queue, SEQUENCE_BITS) != others.word_select(queue, SEQUENCE_BITS)
        for queue in Queue
    )
    return flags
