"""A queue for a Channel."""

from typing import Any

from amaranth.hdl import Cat, Module, Signal, Value
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.lib.streams import Channel, Port, fires

_LUT_RAM_DEPTH = 16
_MACHINE_WORD_BITS = 64


class Ram:
    """A memory with one write port and one read port, whose entries have a Channel's fields.

    Fields share a memory only up to 64 bits, the widest value that a simulator handles natively.
    """

    def __init__(self, m: Module, channel: Channel, depth: int, read_domain: str) -> None:
        self._m = m
        self._banks: list[tuple[list[str], Any, Any]] = []
        for names in _banks(channel):
            bank = memory.Memory(shape=sum(map(channel.bits, names)), depth=depth, init=[])
            m.submodules[f"{names[0]}_ram"] = bank
            write_port, read_port = bank.write_port(), bank.read_port(domain=read_domain)
            self._banks.append((names, write_port, read_port))

    def write(self, address: Value, entry: Port, enable: Value) -> None:
        address, enable = self._net("write_address", address), self._net("write_enable", enable)
        for names, port, _ in self._banks:
            word = Cat(getattr(entry, name) for name in names)
            self._m.d.comb += [port.addr.eq(address), port.data.eq(word), port.en.eq(enable)]

    def read(self, address: Value, entry: Port, enable: Value | None = None) -> None:
        address = self._net("read_address", address)
        enable = None if enable is None else self._net("read_enable", enable)
        for names, _, port in self._banks:
            word = Cat(getattr(entry, name) for name in names)
            self._m.d.comb += [port.addr.eq(address), word.eq(port.data)]
            if enable is not None:
                self._m.d.comb += port.en.eq(enable)

    def _net(self, name: str, value: Value) -> Signal:
        """Banks that share their addresses and enables are exported as one memory."""
        net = Signal(len(value), name=name)
        self._m.d.comb += net.eq(value)
        return net


def _banks(channel: Channel) -> list[list[str]]:
    banks: list[list[str]] = []
    for name in sorted(channel.fields, key=channel.bits, reverse=True):
        for bank in banks:
            if sum(map(channel.bits, [*bank, name])) <= _MACHINE_WORD_BITS:
                bank.append(name)
                break
        else:
            banks.append([name])
    return banks


class Fifo(wiring.Component):
    """Holds `depth` entries, and passes one a cycle. No path crosses it.

    Up to 16 entries it is LUT RAM, with a latency of one cycle. Beyond, it is block RAM, with a
    latency of two, and holds one entry more. `capacity` counts that entry, and so does `level`.
    """

    i: Port
    o: Port
    idle: Signal

    def __init__(self, channel: Channel, depth: int) -> None:
        super().__init__({"i": In(channel), "o": Out(channel), "idle": Out(1)})
        self._channel, self.depth = channel, depth
        self._is_block_ram = depth > _LUT_RAM_DEPTH
        self.capacity = depth + self._is_block_ram
        self._words = 1 << (depth - 1).bit_length()
        # One bit more than an address tells full from empty.
        self.written = Signal(range(2 * self._words))
        self.taken = Signal(range(2 * self._words))

    @property
    def level(self) -> Value:
        """The number of entries that it holds."""
        level: Value = self._stored + self.o.valid if self._is_block_ram else self._stored
        return level

    @property
    def _stored(self) -> Value:
        stored: Value = (self.written - self.taken)[: len(self.written)]
        return stored

    def elaborate(self, platform: object) -> Module:
        m = Module()
        ram = Ram(m, self._channel, self._words, "sync" if self._is_block_ram else "comb")
        written, taken = self.written, self.taken
        stored = written != taken

        # At a power of two, a full queue's pointers differ in the top bit alone.
        distance = written ^ taken if self.depth == self._words else self._stored
        m.d.comb += self.i.ready.eq(distance != self.depth)
        ram.write(written, self.i, fires(self.i))
        with m.If(fires(self.i)):
            m.d.sync += written.eq(written + 1)

        if self._is_block_ram:
            vacant = ~self.o.valid | self.o.ready
            take = stored & vacant
            ram.read(taken, self.o, take)
            m.d.sync += self.o.valid.eq(stored | ~vacant)
            m.d.comb += self.idle.eq(~stored & ~self.o.valid)
        else:
            take = stored & self.o.ready
            ram.read(taken, self.o)
            m.d.comb += [self.o.valid.eq(stored), self.idle.eq(~stored)]
        with m.If(take):
            m.d.sync += taken.eq(taken + 1)
        return m
