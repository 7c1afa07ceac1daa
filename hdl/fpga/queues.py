"""The host's end of a block's two streams."""

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.fpga.words import WORDS
from nearmem.hdl.lib.axi import OKAY, SLVERR
from nearmem.hdl.lib.fifo import Fifo
from nearmem.hdl.lib.interface import WORD_BITS
from nearmem.hdl.lib.streams import Channel, Port, fires

QUEUE_WORDS = 1024
_DEPTH = QUEUE_WORDS - 1  # a Fifo of block RAM holds one entry more


class Queues(wiring.Component):
    """Words that the host writes leave on `command`; those from `result` wait to be read.

    The payloads have `data`, of whole words, and `last`. A packet leaves only once it is whole or
    fills the queue, so that the block works at its own pace rather than the serial line's.
    `starved` is high while the block waits for the line all the same. A write to a full queue,
    or a read of an empty one, gets SLVERR.
    """

    host: Port
    command: Port
    result: Port
    room_words: Signal
    ready_words: Signal
    drained: Signal
    starved: Signal

    def __init__(self, *, command: wiring.Signature, result: wiring.Signature) -> None:
        super().__init__(
            {
                "host": In(WORDS),
                "command": Out(command),
                "result": In(result),
                "room_words": Out(range(QUEUE_WORDS + 1)),
                "ready_words": Out(range(QUEUE_WORDS + 1)),
                "drained": Out(1),
                "starved": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, host = Module(), self.host
        m.submodules.commands = commands = Fifo(Channel(word=WORD_BITS, last=1), _DEPTH)
        m.submodules.results = results = Fifo(Channel(word=WORD_BITS), _DEPTH)
        written, read = commands.i, results.o
        m.d.comb += written.word.eq(host.write_data)
        m.d.sync += [
            written.last.eq(host.address[2:].all()),
            written.valid.eq(host.start & host.write),
            read.ready.eq(host.start & ~host.write),
            host.done.eq(written.valid | read.ready),
            host.read_data.eq(read.word),
            host.response.eq(Mux(Mux(host.write, written.ready, read.valid), OKAY, SLVERR)),
            self.room_words.eq(QUEUE_WORDS - commands.level),
            self.ready_words.eq(results.level),
        ]
        awaits_words = self._feed(m, commands)
        self._collect(m, results.i)
        m.d.sync += self.starved.eq(awaits_words | ~results.i.ready)
        return m

    def _feed(self, m: Module, queue: Fifo) -> Signal:
        """Returns whether a packet that has begun to leave lacks its next word."""
        beat = self.command.payload
        words = len(beat.data) // WORD_BITS
        gathered, packets = Signal(range(words)), Signal(range(QUEUE_WORDS + 1))
        flowing, full, in_packet, awaits_words = Signal(), Signal(), Signal(), Signal()
        word, is_last = queue.o.word, queue.o.last
        arrived, left = Signal(), Signal()

        m.d.comb += queue.o.ready.eq(flowing & ~self.command.valid)
        m.d.comb += awaits_words.eq(in_packet & ~flowing)
        m.d.sync += [
            arrived.eq(fires(queue.i) & queue.i.last),
            left.eq(fires(queue.o) & is_last),
            packets.eq(packets + arrived - left),
            full.eq(~queue.i.ready),
            flowing.eq(queue.o.valid & (flowing | full | (packets != 0) & ~left)),
            self.drained.eq(queue.idle & ~self.command.valid),
        ]
        with m.If(self.command.ready):
            m.d.sync += self.command.valid.eq(0)
        with m.If(fires(queue.o)):
            m.d.sync += [
                beat.data.eq(Cat(beat.data[WORD_BITS:], word)),
                beat.last.eq(is_last),
                gathered.eq(gathered + 1),
                in_packet.eq(~is_last),
                self.command.valid.eq(gathered == words - 1),
            ]
            with m.If(is_last):
                m.d.sync += flowing.eq(0)
        return awaits_words

    def _collect(self, m: Module, queue: Port) -> None:
        beat = Signal.like(self.result.payload.data, reset_less=True)
        words = len(beat) // WORD_BITS
        words_left = Signal(range(words + 1))
        m.d.comb += [
            self.result.ready.eq(words_left == 0),
            queue.word.eq(beat),
            queue.valid.eq(words_left != 0),
        ]
        with m.If(self.result.ready):
            m.d.sync += beat.eq(self.result.payload.data)
            m.d.sync += words_left.eq(Mux(self.result.valid, words, 0))
        with m.Elif(queue.ready):
            m.d.sync += [beat.eq(beat[WORD_BITS:]), words_left.eq(words_left - 1)]
