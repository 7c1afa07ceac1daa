"""The two ends of a descriptor's life: its fetch from one ring, and its completion in another.

Both parts serve the four queues in turn, and keep their four counters side by side in one word.
"""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.dma.channels import (
    FAULT_BITS,
    FETCH,
    QUEUE,
    RECORD,
    REPORT,
    ROUTE,
    SLOT_BITS,
    SLOTS,
    Kind,
    bit_at,
    slot_of,
)
from nearmem.hdl.dma.interface import (
    COMPLETION,
    DESCRIPTOR,
    DESCRIPTORS_IN_FLIGHT,
    SEQUENCE_BITS,
    Queue,
)
from nearmem.hdl.lib.interface import Record
from nearmem.hdl.lib.pipeline import packed
from nearmem.hdl.lib.streams import Port, fires

COUNTS_BITS = len(Queue) * SEQUENCE_BITS
RINGS = wiring.Signature({"address": Out(64), "bits": Out(4)})


def _zero_counts(m: Module, counts: Signal, clear: Value) -> None:
    for queue in Queue:
        with m.If(clear[queue]):
            m.d.sync += counts.word_select(queue, SEQUENCE_BITS).eq(0)


def _entry_address(rings: Port, queue: Value, count: Value, entry: Record) -> Value:
    mask = ~(Const(-1, SEQUENCE_BITS) << rings.bits)[:SEQUENCE_BITS]
    number = queue << rings.bits | count & mask
    address: Value = rings.address | number.shift_left(entry.size_bytes.bit_length() - 1)
    return address


class DescriptorFetcher(wiring.Component):
    """Asks for each descriptor that a doorbell has counted, as soon as its queue has a free slot.

    A descriptor holds one of its queue's eight slots until its completion has left. `may_fetch`
    and `clear`, which zeroes a queue's count, have a bit for each queue.
    """

    rings: Port
    doorbells: Signal
    completed: Signal
    may_fetch: Signal
    clear: Signal
    fetched: Signal
    fetch: Port

    def __init__(self) -> None:
        super().__init__(
            {
                "rings": In(RINGS),
                "doorbells": In(COUNTS_BITS),
                "completed": In(COUNTS_BITS),
                "may_fetch": In(len(Queue)),
                "clear": In(len(Queue)),
                "fetched": Out(COUNTS_BITS),
                "fetch": Out(FETCH),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, fetch = Module(), self.fetch
        turn, fetched = Signal(QUEUE), self.fetched
        count, rung, completed = (
            counts.word_select(turn, SEQUENCE_BITS)
            for counts in (fetched, self.doorbells, self.completed)
        )
        has_slot = (count ^ completed)[: SLOT_BITS + 1] != DESCRIPTORS_IN_FLIGHT
        with m.If(fetch.valid):
            m.d.sync += fetch.valid.eq(~fetch.ready)
        with m.Elif(fetched != self.doorbells):
            m.d.sync += turn.eq(turn + 1)
            with m.If((count != rung) & has_slot & self.may_fetch.bit_select(turn, 1)):
                m.d.sync += [
                    fetch.valid.eq(1),
                    fetch.address.eq(_entry_address(self.rings, turn, count, DESCRIPTOR)),
                    fetch.route.eq(packed(ROUTE, kind=Kind.DESCRIPTOR, slot=count, queue=turn)),
                    count.eq(count + 1),
                ]
        _zero_counts(m, fetched, self.clear)
        return m


class Completer(wiring.Component):
    """Gathers each slot's faults from the `reports` of reads and of writes, one a cycle. Once a
    queue's oldest descriptor is fenced, it sends the `record` of its completion.

    Entry n of a completion ring answers entry n of the descriptor ring. So it is never full, and
    a host that neglects one queue holds up no other. A queue's bit in `clear` zeroes its count.
    """

    rings: Port
    reports: list[Port]
    clear: Signal
    record: Port
    completed: Signal

    def __init__(self) -> None:
        super().__init__(
            {
                "rings": In(RINGS),
                "reports": In(REPORT).array(2),
                "clear": In(len(Queue)),
                "record": Out(RECORD),
                "completed": Out(COUNTS_BITS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, record = Module(), self.record
        m.submodules.faults = faults = memory.Memory(shape=FAULT_BITS, depth=SLOTS, init=[])
        turn, fenced = Signal(QUEUE), Signal(SLOTS)
        count = self.completed.word_select(turn, SEQUENCE_BITS)
        slot, told = Cat(count[:SLOT_BITS], turn), faults.read_port(domain="comb")
        m.d.comb += told.addr.eq(slot)

        is_gathering = self._gather(m, faults, fenced)
        with m.If(~record.valid & ~is_gathering & fenced.any()):
            with m.If(fenced.bit_select(slot, 1)):
                m.d.sync += [
                    record.valid.eq(1),
                    record.address.eq(_entry_address(self.rings, turn, count, COMPLETION)),
                    record.word.eq(Cat((count + 1)[:SEQUENCE_BITS], told.data)),
                    fenced.eq(fenced & ~bit_at(slot)),
                ]
            with m.Else():
                m.d.sync += turn.eq(turn + 1)
        with m.If(fires(record)):
            m.d.sync += [record.valid.eq(0), count.eq(record.word), turn.eq(turn + 1)]
        _zero_counts(m, self.completed, self.clear)
        return m

    def _gather(self, m: Module, faults: memory.Memory, fenced: Signal) -> Value:
        """Takes a report into a register, and then into `faults`. Returns whether one is there."""
        report, (read, write) = REPORT.create(path=("report",)), self.reports
        m.d.comb += [read.ready.eq(1), write.ready.eq(~read.valid)]
        m.d.sync += report.valid.eq(read.valid | write.valid)
        with m.If(read.valid):
            m.d.sync += REPORT.copy(report, read)
        with m.Elif(write.valid):
            m.d.sync += REPORT.copy(report, write)

        # A slot's entry counts only if this descriptor has written it.
        is_written = Signal(SLOTS)
        slot, is_fence = slot_of(report.route), report.route.kind == Kind.FENCE
        before, after = faults.read_port(domain="comb"), faults.write_port()
        earlier = Mux(is_written.bit_select(slot, 1), before.data, 0)
        m.d.comb += [
            before.addr.eq(slot),
            after.addr.eq(slot),
            after.data.eq(earlier | report.faults | Mux(is_fence, report.route.note, 0)),
            after.en.eq(report.valid),
        ]
        with m.If(report.valid):
            m.d.sync += [
                is_written.eq(is_written & ~bit_at(slot) | bit_at(slot, ~is_fence)),
                fenced.eq(fenced | bit_at(slot, is_fence)),
            ]
        is_gathering: Value = report.valid
        return is_gathering
