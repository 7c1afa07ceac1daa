"""Turns requests on a serial line into words on a bus."""

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from nearmem.hdl.fpga.framing import Deframer, Framer
from nearmem.hdl.fpga.interface import CRC_BYTES, FRAME_BYTES, REPLY, REQUEST, Target
from nearmem.hdl.fpga.uart import Receiver, Transmitter
from nearmem.hdl.fpga.words import WORDS
from nearmem.hdl.lib.axi import OKAY
from nearmem.hdl.lib.interface import WORD_BITS, WORD_BYTES
from nearmem.hdl.lib.registers import layout
from nearmem.hdl.lib.streams import Port


class Bridge(wiring.Component):
    """Serves the protocol of `interface.py`, with a port in `targets` for each `Target`.

    A request acts only once all of it has arrived intact. Until its reply has left, the line
    is ignored. A reply is kept until another request acts, in case the host asks again.
    """

    rx: Signal
    tx: Signal
    targets: Port
    _request: Port
    _reply: Port

    def __init__(self, *, cycles_per_bit: int) -> None:
        targets = Out(WORDS).array(len(Target))
        super().__init__({"rx": In(1, init=1), "tx": Out(1, init=1), "targets": targets})
        self._cycles_per_bit = cycles_per_bit
        self._deframer, self._framer = Deframer(), Framer()
        # The request lies in the first half, the words read in the second.
        self._buffer = Memory(shape=8, depth=2 * FRAME_BYTES, init=[])
        self._store, self._load = self._buffer.write_port(), self._buffer.read_port()

        self._request = Signal(layout(REQUEST), name="request")
        self._reply = Signal(layout(REPLY), name="reply")
        self._reply_words = Signal(layout(REQUEST)["words"].shape, name="reply_words")
        self._position = Signal(range(2 * FRAME_BYTES), name="position")
        self._word = Signal(WORD_BITS, name="word")
        self._listening = Signal(name="listening")
        self._words = WORDS.create(path=("words",))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.buffer = self._buffer
        self._connect_line(m)
        self._connect_targets(m)
        with m.FSM():
            self._receive(m)
            self._act(m)
            self._answer(m)
        return m

    def _connect_line(self, m: Module) -> None:
        m.submodules.receiver = receiver = Receiver(cycles_per_bit=self._cycles_per_bit)
        m.submodules.transmitter = transmitter = Transmitter(cycles_per_bit=self._cycles_per_bit)
        m.submodules.deframer, m.submodules.framer = self._deframer, self._framer
        wiring.connect(m, self._framer.line, transmitter.to_send)
        m.d.comb += [
            receiver.rx.eq(self.rx),
            self.tx.eq(transmitter.tx),
            self._deframer.line.payload.eq(receiver.received.payload),
            self._deframer.line.valid.eq(receiver.received.valid & self._listening),
        ]

    def _connect_targets(self, m: Module) -> None:
        words = self._words
        for index, port in enumerate(self.targets):
            chosen = self._request.target == index
            m.d.sync += port.start.eq(words.start & chosen)
            m.d.comb += [
                port.write.eq(self._request.write),
                port.address.eq(self._request.address),
                port.write_data.eq(self._word),
            ]
            with m.If(chosen):
                m.d.sync += [
                    words.done.eq(port.done),
                    words.read_data.eq(port.read_data),
                    words.response.eq(port.response),
                ]

    def _receive(self, m: Module) -> None:
        request, position, content = self._request, self._position, self._deframer.content
        expected = Signal.like(position)
        data_bytes = Mux(request.write, request.words * WORD_BYTES, 0)
        m.d.sync += expected.eq(data_bytes + (REQUEST.size_bytes + CRC_BYTES))
        m.d.comb += self._store.addr.eq(position)

        with m.State("listen"):
            m.d.comb += self._listening.eq(1)
            # Past the limit, `position` stays at a length that no request has.
            with m.If(content.valid & (position <= FRAME_BYTES)):
                m.d.comb += self._store.en.eq(position < FRAME_BYTES)
                m.d.comb += self._store.data.eq(content.payload)
                m.d.sync += position.eq(position + 1)
                with m.If(position < REQUEST.size_bytes):
                    m.d.sync += request.eq(Cat(request.as_value()[8:], content.payload))
            with m.If(self._deframer.ended):
                m.d.sync += position.eq(0)
                with m.If(self._deframer.intact & (position == expected)):
                    m.next = "accept"
        with m.State("accept"):
            with m.If(~request.first & (request.sequence == self._reply.sequence)):
                m.next = "answer"
            with m.Else():
                m.d.sync += [
                    self._reply.sequence.eq(request.sequence),
                    self._reply.response.eq(OKAY),
                    self._reply_words.eq(Mux(request.write, 0, request.words)),
                    position.eq(Mux(request.write, REQUEST.size_bytes, FRAME_BYTES)),
                ]
                m.next = "next word"

    def _act(self, m: Module) -> None:
        request, position, word, words = self._request, self._position, self._word, self._words
        word_ends = position[:2] == WORD_BYTES - 1
        m.d.comb += self._load.addr.eq(position)

        with m.State("next word"):
            with m.If(request.words == 0):
                m.next = "answer"
            with m.Elif(request.write):
                m.next = "gather"
            with m.Else():
                m.next = "start"
        with m.State("load"):
            m.next = "gather"
        with m.State("gather"):
            m.d.sync += [word.eq(Cat(word[8:], self._load.data)), position.eq(position + 1)]
            m.next = "load"
            with m.If(word_ends):
                m.next = "start"
        with m.State("start"):
            m.d.comb += words.start.eq(1)
            m.next = "await"
        with m.State("await"), m.If(words.done):
            m.d.sync += [
                word.eq(words.read_data),
                request.words.eq(request.words - 1),
                request.address.eq(request.address + WORD_BYTES),
            ]
            with m.If(words.response != OKAY):
                m.d.sync += [self._reply.response.eq(words.response), self._reply_words.eq(0)]
                m.next = "answer"
            with m.Elif(request.write):
                m.next = "next word"
            with m.Else():
                m.next = "scatter"
        with m.State("scatter"):
            m.d.comb += [self._store.en.eq(1), self._store.data.eq(word)]
            m.d.sync += [word.eq(word[8:]), position.eq(position + 1)]
            with m.If(word_ends):
                m.next = "next word"

    def _answer(self, m: Module) -> None:
        message, position, word = self._framer.message, self._position, self._word
        bytes_left = Signal(range(FRAME_BYTES))
        m.d.comb += [message.payload.data.eq(word), message.payload.last.eq(bytes_left == 1)]

        # The reply's own bytes lead, while those of the buffer shift in behind them.
        with m.State("answer"):
            m.d.sync += [
                word.eq(self._reply),
                position.eq(FRAME_BYTES),
                bytes_left.eq(self._reply_words * WORD_BYTES + REPLY.size_bytes),
            ]
            m.next = "fetch"
        with m.State("fetch"):
            m.next = "send"
        with m.State("send"):
            m.d.comb += message.valid.eq(1)
            with m.If(message.ready):
                m.d.sync += [
                    word.eq(Cat(word[8 : REPLY.bits], self._load.data)),
                    position.eq(position + 1),
                    bytes_left.eq(bytes_left - 1),
                ]
                m.next = "fetch"
                with m.If(message.payload.last):
                    m.d.sync += position.eq(0)
                    m.next = "listen"
