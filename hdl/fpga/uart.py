"""A UART: eight data bits, no parity, one stop bit."""

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from nearmem.hdl.lib.streams import Port, stream_of

_FRAME_BITS = 10


class Receiver(wiring.Component):
    """Samples `rx` in the middle of each bit. A byte without its stop bit is dropped."""

    rx: Signal
    received: Port

    def __init__(self, *, cycles_per_bit: int) -> None:
        received = stream_of(8, always_ready=True)
        super().__init__({"rx": In(1, init=1), "received": Out(received)})
        self._cycles_per_bit = cycles_per_bit

    def elaborate(self, platform: object) -> Module:
        m = Module()
        line = Signal(init=1)
        m.submodules.synchronizer = FFSynchronizer(self.rx, line, init=1)
        timer = Signal(range(self._cycles_per_bit))
        bits_left = Signal(range(_FRAME_BITS + 1))
        byte = self.received.payload

        m.d.sync += [timer.eq(timer - 1), self.received.valid.eq(0)]
        with m.If(bits_left == 0):
            m.d.sync += timer.eq(self._cycles_per_bit // 2 - 1)
            with m.If(~line):
                m.d.sync += bits_left.eq(_FRAME_BITS)
        with m.Elif(timer == 0):
            m.d.sync += [timer.eq(self._cycles_per_bit - 1), bits_left.eq(bits_left - 1)]
            with m.If((bits_left == _FRAME_BITS) & line):
                m.d.sync += bits_left.eq(0)  # a glitch, not a start bit
            with m.Elif(bits_left == 1):
                m.d.sync += self.received.valid.eq(line)
            with m.Else():
                m.d.sync += byte.eq(Cat(byte[1:], line))
        return m


class Transmitter(wiring.Component):
    tx: Signal
    to_send: Port

    def __init__(self, *, cycles_per_bit: int) -> None:
        super().__init__({"to_send": In(stream_of(8)), "tx": Out(1, init=1)})
        self._cycles_per_bit = cycles_per_bit

    def elaborate(self, platform: object) -> Module:
        m = Module()
        timer = Signal(range(self._cycles_per_bit))
        bits_left = Signal(range(_FRAME_BITS + 1))
        byte = Signal(8)

        m.d.comb += self.to_send.ready.eq(bits_left == 0)
        m.d.sync += timer.eq(timer - 1)
        with m.If(self.to_send.ready):
            m.d.sync += [timer.eq(self._cycles_per_bit - 1), byte.eq(self.to_send.payload)]
            with m.If(self.to_send.valid):
                m.d.sync += [bits_left.eq(_FRAME_BITS), self.tx.eq(0)]
        with m.Elif(timer == 0):
            m.d.sync += [timer.eq(self._cycles_per_bit - 1), bits_left.eq(bits_left - 1)]
            m.d.sync += Cat(self.tx, byte).eq(Cat(byte, 1))
        return m
