"""WRAM, with one read port and one write port that the pipeline, DMA and the host share."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from nearmem.hdl.dpu.stages import SIZE_BITS, WRAM_WORD_BITS, Size, extended
from nearmem.hdl.lib.pipeline import View, named, staged
from nearmem.hdl.lib.registers import WindowPort

READ_LATENCY = 3

# Seen from the DMA engine. A word is read or written in a cycle in which that port is free.
DMA_PORT = wiring.Signature(
    {
        "word": Out(WRAM_WORD_BITS),
        "read": Out(1),
        "write": Out(1),
        "write_data": Out(32),
        "write_free": In(1),
        "read_free": In(1),
        "read_data": In(32),
    }
)


class Scratchpad(wiring.Component):
    """Loads and stores come from stage 9, and never wait; DMA takes the cycles that they leave.

    A store happens only with `s9_commit`. The word that was read appears `READ_LATENCY` cycles
    later, in `s12_word` and on the DMA port. The host has both ports while the DPU is stopped.
    With `has_pairs` the memory is two words wide, and `s12_high` is the odd word of the row.
    """

    running: Signal
    s9_load: Signal
    s9_store: Signal
    s9_commit: Signal
    s9_size: Signal
    s9_address: Signal
    s9_data: Signal
    s9_high: Signal
    dma: View

    def __init__(self, size_bytes: int, window: WindowPort, has_pairs: bool) -> None:
        super().__init__(
            {
                **dict.fromkeys(("running", "s9_load", "s9_store", "s9_commit"), In(1)),
                "s9_size": In(3),
                "s9_address": In(32),
                "s9_data": In(32),
                "s9_high": In(32),
                "dma": In(DMA_PORT),
            }
        )
        self.s12_word = Signal(32, reset_less=True)
        self.s12_high = Signal(32, reset_less=True)
        self._words, self._window, self._has_pairs = size_bytes // 4, window, has_pairs

    def elaborate(self, platform: object) -> Module:
        m = Module()
        row_words = 1 + self._has_pairs
        m.submodules.wram = wram = Memory(
            shape=32 * row_words, depth=self._words // row_words, init=[]
        )
        allowed = named(m, "host_allowed", ~self.running & (self._window.index < self._words))
        m.d.comb += self._window.refuse.eq(~allowed)
        self._read(m, wram.read_port(), allowed)
        self._write(m, wram.write_port(granularity=8), allowed)
        return m

    def _read(self, m: Module, port: View, host_allowed: Value) -> None:
        host, dma = self._window, self.dma
        wanted = Signal(range(self._words), name="read_word", reset_less=True)
        place, word = Mux(host_allowed, host.index, wanted), port.data
        if self._has_pairs:
            place, word = place[1:], word.word_select(staged(m, "read_odd", place[0]), 32)
            m.d.sync += self.s12_high.eq(port.data[32:])
        m.d.sync += [
            wanted.eq(Mux(self.s9_load, self.s9_address[2:], dma.word)),
            self.s12_word.eq(word),
        ]
        m.d.comb += [
            port.addr.eq(place),
            port.en.eq(staged(m, "reading", self.s9_load | dma.read) | host.read & host_allowed),
            host.read_data.eq(word),
            dma.read_data.eq(self.s12_word),
            dma.read_free.eq(~self.s9_load),
        ]

    def _write(self, m: Module, port: View, host_allowed: Value) -> None:
        def chosen(from_store: Value, from_dma: Value, from_host: Value) -> View:
            return Mux(self.running, Mux(self.s9_store, from_store, from_dma), from_host)

        host, dma, offset = self._window, self.dma, self.s9_address[:2]
        size: View = SIZE_BITS(self.s9_size)
        store_lanes = (Cat(1, size.half | size.word, size.word.replicate(2)) << offset)[:4]
        lanes = chosen(
            Mux(self.s9_commit, store_lanes, 0),
            Mux(dma.write, 0b1111, 0),
            Mux(host.write & host_allowed, host.write_strobe, 0),
        )
        place = chosen(self.s9_address[2:], dma.word, host.index)
        value = chosen((self.s9_data << (offset << 3))[:32], dma.write_data, host.write_data)
        if self._has_pairs:
            is_pair = named(m, "stores_pair", self.s9_store & (self.s9_size == Size.PAIR))
            lanes = Cat(Mux(place[0], 0, lanes), Mux(place[0] | is_pair, lanes, 0))
            place, value = place[1:], Cat(value, Mux(is_pair, self.s9_high, value))
        m.d.sync += port.en.eq(lanes)
        m.d.comb += [
            port.addr.eq(staged(m, "write_row", place)),
            port.data.eq(staged(m, "write_value", value)),
            dma.write_free.eq(~self.s9_store),
        ]


def loaded_value(word: Value, offset: Value, funct3: Value) -> View:
    """What a load leaves in its register, given the word around its address."""
    size: View = SIZE_BITS(funct3)
    half = word.word_select(offset[1], 16)
    byte = half.word_select(offset[0], 8)
    parts = [extended(part, part[-1] & ~size.unsigned) for part in (half, byte)]
    return Mux(size.word, word, Mux(size.half, *parts))
