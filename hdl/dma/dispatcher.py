"""Keeps the descriptors that have been fetched, checks them, and hands them on in order."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.dma.channels import QUEUE, SLOT_BITS, SLOTS, bit_at, fill_channel, slot_of
from nearmem.hdl.dma.indices import BLOCK_BITS, ENTRY_BITS, INDEX_LIST
from nearmem.hdl.dma.interface import DESCRIPTOR, Fault, Queue
from nearmem.hdl.dma.walker import JOB
from nearmem.hdl.lib.streams import Port

_WORD_BITS = 64


class Dispatcher(wiring.Component):
    """Descriptors come on `fill`, in any order. Each is read twice, in its queue's order: for
    its `index_list` as early as can be, and for its `job` when the one before has been walked.

    It visits a queue a cycle. Neither output waits: `listing` and `walking` have a bit for each
    queue that could not take one now. A faulty descriptor becomes a job without rows. A queue's
    bit in `clear` makes slot 0 its next.
    """

    fill: Port
    listing: Signal
    walking: Signal
    clear: Signal
    index_list: Port
    job: Port

    def __init__(self, data_bits: int) -> None:
        self._data_bits = data_bits
        super().__init__(
            {
                "fill": In(fill_channel(data_bits)),
                "listing": In(len(Queue)),
                "walking": In(len(Queue)),
                "clear": In(len(Queue)),
                "index_list": Out(INDEX_LIST),
                "job": Out(JOB),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, fill, job = Module(), self.fill, self.job
        # A bit for each slot whose descriptor awaits its first reading, and its second.
        arrived, listed = Signal(SLOTS), Signal(SLOTS)
        # Each queue's next slot for either; they rotate, with the visited queue's at the bottom.
        to_list, to_walk = Signal(len(Queue) * SLOT_BITS), Signal(len(Queue) * SLOT_BITS)
        turn, is_awake = Signal(QUEUE), (arrived | listed).any()
        list_slot, walk_slot = (Cat(slots[:SLOT_BITS], turn) for slots in (to_list, to_walk))
        walks = listed.bit_select(walk_slot, 1) & ~self.walking.bit_select(turn, 1)
        lists = arrived.bit_select(list_slot, 1) & ~self.listing.bit_select(turn, 1) & ~walks

        is_list = Signal()
        m.d.sync += [job.valid.eq(walks), is_list.eq(lists)]
        cleared = self.clear.replicate(2).bit_select(turn, len(Queue))
        kept = ~Cat(bit.replicate(SLOT_BITS) for bit in cleared)
        kept_to_list, kept_to_walk = to_list & kept, to_walk & kept
        m.d.sync += [to_list.eq(kept_to_list), to_walk.eq(kept_to_walk)]
        with m.If(is_awake | fill.valid):
            new = bit_at(slot_of(fill.route), fill.valid & fill.last)
            m.d.sync += [
                arrived.eq(arrived & ~bit_at(list_slot, lists) | new),
                listed.eq(listed & ~bit_at(walk_slot, walks) | bit_at(list_slot, lists)),
                to_list.eq(Cat(kept_to_list[SLOT_BITS:], kept_to_list[:SLOT_BITS] + lists)),
                to_walk.eq(Cat(kept_to_walk[SLOT_BITS:], kept_to_walk[:SLOT_BITS] + walks)),
                turn.eq(turn + 1),
                job.queue.eq(turn),
                job.slot.eq(walk_slot),
            ]
        self._decode(m, *self._store(m, Mux(walks, walk_slot, list_slot), walks | lists), is_list)
        return m

    def _store(self, m: Module, slot: Value, read: Value) -> tuple[dict[str, Any], Value]:
        """The fields of the descriptor in `slot`, and the faults of its fetch, after `read`."""
        fill, words_per_beat = self.fill, self._data_bits // _WORD_BITS

        def stored(name: str, value: Value, is_here: Value) -> Value:
            m.submodules[name] = ram = memory.Memory(shape=len(value), depth=SLOTS, init=[])
            writing, reading = ram.write_port(), ram.read_port()
            m.d.comb += [
                writing.addr.eq(slot_of(fill.route)),
                writing.data.eq(value),
                writing.en.eq(fill.valid & is_here),
                reading.addr.eq(slot),
                reading.en.eq(read),
            ]
            word: Value = reading.data
            return word

        words = []
        for number in range(DESCRIPTOR.bits // _WORD_BITS):
            beat, position = divmod(number, words_per_beat)
            value = fill.data.word_select(position, _WORD_BITS)
            words.append(stored(f"word_{number}", value, fill.number == beat))
        fields = {}
        for name, field in DESCRIPTOR.fields.items():
            word, start = divmod(DESCRIPTOR.offsets[name], _WORD_BITS)
            fields[name] = words[word][start : start + field.bits]
        return fields, stored("faults", fill.faults, fill.last)

    def _decode(self, m: Module, field: dict[str, Any], lost: Value, is_list: Value) -> None:
        index_list, job = self.index_list, self.job
        is_indexed = field["host_indexed"] | field["device_indexed"]
        both = field["host_indexed"] & field["device_indexed"]
        is_bad = field["_reserved"].any() | is_indexed & field["index_address"][:BLOCK_BITS].any()
        is_void = lost.any() | is_bad | (field["row_bytes"] == 0) | (field["rows"] == 0)
        last_row = (field["rows"] - 1)[: len(job.last_row)]
        m.d.comb += [
            index_list.valid.eq(is_list & is_indexed & ~is_void),
            index_list.queue.eq(job.queue),
            index_list.block.eq(field["index_address"][BLOCK_BITS:]),
            index_list.more.eq(Mux(both, last_row[ENTRY_BITS - 1 :], last_row[ENTRY_BITS:])),
            index_list.on_device.eq(field["index_on_device"]),
            *(getattr(job, name).eq(field[name]) for name in JOB.fields if name in field),
            job.last_row.eq(last_row),
            job.row_span.eq(field["row_bytes"] - 1),
            job.is_void.eq(is_void),
            job.faults.eq(Mux(lost.any() | ~is_bad, lost, Fault.BAD_DESCRIPTOR)),
        ]
