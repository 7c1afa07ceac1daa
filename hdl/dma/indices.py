"""Fetches index lists ahead of the rows that need them."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.dma.channels import FAULT_BITS, FETCH, QUEUE, ROUTE, Kind, bit_at, fill_channel
from nearmem.hdl.dma.interface import INDEX_BLOCK_BYTES, INDEX_BYTES, Queue
from nearmem.hdl.lib.fifo import Ram
from nearmem.hdl.lib.pipeline import packed
from nearmem.hdl.lib.streams import Channel, Port

BLOCK_BITS = (INDEX_BLOCK_BYTES - 1).bit_length()
ENTRY_BITS = (INDEX_BLOCK_BYTES // INDEX_BYTES - 1).bit_length()
INDEX_BITS = 8 * INDEX_BYTES
# Blocks are counted in a byte for each queue, of which seven bits can lap the largest buffer.
COUNT_BITS = 8
_WITHOUT_CARRIES = 0x7F7F

# What is left of a list: the address of a `block`, in blocks, and how many `more` follow it.
_REST = Channel(block=64 - BLOCK_BITS, more=INDEX_BITS + 1 - ENTRY_BITS, on_device=1)
INDEX_LIST = Channel(queue=QUEUE, **_REST.fields)

# `present` has a bit for each class whose oldest block has come. `read` fetches from that block
# the aligned `pair` around `entry`, and its `faults`; both hold until the next read.
INDEX_READER = wiring.Signature(
    {
        "present": In(2),
        "is_background": Out(1),
        "entry": Out(ENTRY_BITS),
        "read": Out(1),
        "release": Out(1),
        "pair": In(2 * INDEX_BITS),
        "faults": In(FAULT_BITS),
    }
)


class IndexFetcher(wiring.Component):
    """Works through one list for each queue that is `listing`, a block at a time and in turn.

    It asks for a block only if the queue's buffer of `blocks` has room, going by the counts of
    those `released`. So an answer never waits. `on_device` says where `fetch` must look.
    """

    lists: Port
    listing: Signal
    released: Signal
    fetch: Port
    on_device: Signal

    def __init__(self, blocks: int) -> None:
        self._blocks = blocks
        super().__init__(
            {
                "lists": In(INDEX_LIST),
                "listing": Out(len(Queue)),
                "released": In(len(Queue) * COUNT_BITS),
                "fetch": Out(FETCH),
                "on_device": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, lists, fetch = Module(), self.lists, self.fetch
        turn, asked = Signal(QUEUE), Signal.like(self.released)
        count, released = (each.word_select(turn, COUNT_BITS) for each in (asked, self.released))
        place_bits = (self._blocks - 1).bit_length()
        has_room = (count ^ released)[: place_bits + 1] != self._blocks
        visits = self.listing.any() & ~fetch.valid & ~lists.valid
        asks = visits & self.listing.bit_select(turn, 1) & has_room

        rests = Ram(m, _REST, len(Queue), "comb")
        rest, new = _REST.create(path=("rest",)), _REST.create(path=("new",))
        rests.read(turn, rest)
        rests.write(Mux(lists.valid, lists.queue, turn), new, lists.valid | asks)
        m.d.comb += [
            new.block.eq(Mux(lists.valid, lists.block, rest.block + 1)),
            new.more.eq(Mux(lists.valid, lists.more, rest.more - 1)),
            new.on_device.eq(Mux(lists.valid, lists.on_device, rest.on_device)),
        ]
        m.d.sync += [turn.eq(turn + visits), fetch.valid.eq(asks | fetch.valid & ~fetch.ready)]
        with m.If(lists.valid):
            m.d.sync += self.listing.eq(self.listing | bit_at(lists.queue))
        with m.If(asks):
            m.d.sync += [
                fetch.address.eq(Cat(Const(0, BLOCK_BITS), rest.block)),
                fetch.route.eq(packed(ROUTE, kind=Kind.INDEX, queue=turn, note=count[:place_bits])),
                self.on_device.eq(rest.on_device),
                self.listing.eq(self.listing & ~bit_at(turn, rest.more == 0)),
                count.eq(count + 1),
            ]
        return m


class IndexBuffer(wiring.Component):
    """Keeps a ring of `blocks` blocks for each class of one direction.

    They may come on `fill` in any order, and are read in the order of their lists.
    """

    fill: Port
    reader: Port
    released: Signal

    def __init__(self, *, data_bits: int, blocks: int) -> None:
        self._data_bits, self._blocks = data_bits, blocks
        super().__init__(
            {
                "fill": In(fill_channel(data_bits)),
                "reader": In(INDEX_READER),
                "released": Out(2 * COUNT_BITS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, fill, reader = Module(), self.fill, self.reader
        place_bits = (self._blocks - 1).bit_length()
        place, is_background = fill.route.note[:place_bits], fill.route.queue[0]
        for number in range(2):
            # A place's bit flips with each block that lands there: it tells this lap from the last.
            laps = Signal(self._blocks, name=f"laps_{number}")
            count = self.released.word_select(number, COUNT_BITS)
            with m.If(fill.valid & fill.last & (is_background == number)):
                m.d.sync += laps.eq(laps ^ bit_at(place))
            is_present = laps.bit_select(count[:place_bits], 1) != count[place_bits]
            m.d.comb += reader.present[number].eq(is_present)

        oldest = self.released.word_select(reader.is_background, COUNT_BITS)
        with m.If(reader.release):
            step = Mux(reader.is_background, 1 << COUNT_BITS, 1)
            m.d.sync += self.released.eq(self.released + step & _WITHOUT_CARRIES)
        self._store(m, Cat(place, is_background), Cat(oldest[:place_bits], reader.is_background))
        return m

    def _store(self, m: Module, newest: Port, oldest: Port) -> None:
        fill, reader, pair_bits = self.fill, self.reader, len(self.reader.pair)
        chosen = Signal(range(self._data_bits // pair_bits), reset_less=True)
        beat = reader.entry[1 + len(chosen) :]
        outputs = []
        for name, value, write_address, read_address in (
            ("entries", fill.data, Cat(fill.number, newest), Cat(beat, oldest)),
            ("faults", fill.faults, newest, oldest),
        ):
            ram = memory.Memory(shape=len(value), depth=2 ** len(read_address), init=[])
            m.submodules[name] = ram
            write, read = ram.write_port(), ram.read_port()
            m.d.comb += [
                write.addr.eq(write_address),
                write.data.eq(value),
                write.en.eq(fill.valid),
                read.addr.eq(read_address),
                read.en.eq(reader.read),
            ]
            outputs.append(read.data)
        with m.If(reader.read):
            m.d.sync += chosen.eq(reader.entry[1:])
        m.d.comb += [
            reader.pair.eq(outputs[0].word_select(chosen, pair_bits)),
            reader.faults.eq(outputs[1]),
        ]
