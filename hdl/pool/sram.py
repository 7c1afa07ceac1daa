"""Memories whose SRAMs have one port, and so about half the area of those with two."""

from amaranth.hdl import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.lib.fifo import Fifo
from nearmem.hdl.lib.pipeline import named, staged
from nearmem.hdl.lib.streams import Channel, Port, fires
from nearmem.hdl.pool.streams import offer

# With four banks, rows of two or more beats give none more than half of the reads or the stores.
_BANK_BITS = 2
_BANKS = 1 << _BANK_BITS
_WAITING_STORES = 4  # in each bank. They have left before the next command's header is in.


def single_port(
    m: Module, name: str, depth: int, address: Value, data: Value, *, writes: Value, reads: Value
) -> Signal:
    """The word that was read last. A cycle that `writes` reads nothing."""
    m.submodules[name] = ram = memory.Memory(shape=len(data), depth=depth, init=[])
    write, read = ram.write_port(), ram.read_port()
    address = named(m, f"{name}_address", address)
    m.d.comb += [write.addr.eq(address), write.data.eq(data), write.en.eq(writes)]
    m.d.comb += [read.addr.eq(address), read.en.eq(reads & ~writes)]
    word: Signal = read.data
    return word


class BankedSram(wiring.Component):
    """Spreads neighbouring words over several SRAMs, so that it can read and store at once.

    In any cycle it either `reads` the word at `address`, which is on `word` from the next cycle on,
    or `fills` it with `filling`. `stores` wait in a short queue while their bank is being read. No
    fill may come while one waits, and a read does not see those that do.
    """

    address: Signal
    reads: Signal
    word: Signal
    fills: Signal
    filling: Signal
    stores: Port

    def __init__(self, bits: int, depth: int) -> None:
        self._depth = depth
        super().__init__(
            {
                "address": In(range(depth)),
                "reads": In(1),
                "word": Out(bits),
                "fills": In(1),
                "filling": In(bits),
                "stores": In(Channel(address=range(depth), data=bits)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        depth, stores, words, have_room = self._depth // _BANKS, self.stores, [], []
        waiting = Channel(address=range(depth), data=len(self.word))
        for bank in range(_BANKS):
            m.submodules[f"queue{bank}"] = queue = Fifo(waiting, _WAITING_STORES)
            arrives, store = stores.valid & (stores.address[:_BANK_BITS] == bank), queue.o
            offer(m, queue.i, arrives, address=stores.address[_BANK_BITS:], data=stores.data)
            is_own = self.address[:_BANK_BITS] == bank
            reads = named(m, f"reads{bank}", self.reads & is_own)
            m.d.comb += store.ready.eq(~reads)
            address = Mux(fires(store), store.address, self.address[_BANK_BITS:])
            data = Mux(store.valid, store.data, self.filling)
            uses = {"writes": fires(store) | self.fills & is_own, "reads": reads}
            words.append(single_port(m, f"bank{bank}", depth, address, data, **uses))
            have_room.append(queue.i.ready)
        last_read = staged(m, "last_read", self.address[:_BANK_BITS], self.reads)
        m.d.comb += [
            self.word.eq(Array(words)[last_read]),
            stores.ready.eq(Cat(have_room).bit_select(stores.address[:_BANK_BITS], 1)),
        ]
        return m


class PairQueue(wiring.Component):
    """Holds `depth` + 1 pairs of words, where `depth` is a power of two. The first of a pair is
    the `data` of `i` and `o`. The second is on `i_second` and `o_second` a cycle after a transfer.

    `i` and `o` must not transfer in the same cycle. A pair that finds the queue empty reaches `o`
    only after a cycle in which none arrives.
    """

    i: Port
    i_second: Signal
    o: Port
    o_second: Signal
    idle: Signal

    def __init__(self, bits: int, depth: int) -> None:
        self._depth, word = depth, Channel(data=bits)
        seconds = {"i_second": In(bits), "o_second": Out(bits)}
        super().__init__({"i": In(word), "o": Out(word), **seconds, "idle": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        depth = self._depth
        # One bit more than an address tells full from empty.
        written = Signal(range(2 * depth))
        taken = Signal(range(2 * depth))
        is_stored, is_vacant = written != taken, ~self.o.valid | self.o.ready
        writes = named(m, "writes", fires(self.i))
        reads = named(m, "reads", is_stored & is_vacant & ~writes)
        with m.If(writes):
            m.d.sync += written.eq(written + 1)
        with m.If(reads):
            m.d.sync += taken.eq(taken + 1)

        wrote = Signal()
        has_read = Signal()
        m.d.sync += [self.o.valid.eq(reads | ~is_vacant), wrote.eq(writes), has_read.eq(reads)]
        address = Mux(writes, written, taken)[:-1]
        earlier = staged(m, "earlier_address", address, writes | reads)
        first = single_port(m, "first", depth, address, self.i.data, writes=writes, reads=reads)
        second = single_port(
            m, "second", depth, earlier, self.i_second, writes=wrote, reads=has_read
        )
        m.d.comb += [
            self.i.ready.eq(written ^ taken != depth),
            self.o.data.eq(first),
            self.o_second.eq(second),
            self.idle.eq(~is_stored & ~self.o.valid),
        ]
        return m
