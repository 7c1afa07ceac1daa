"""DMA between WRAM and the DRAM bank."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from nearmem.hdl.dpu.interface import (
    BANK_ALIGN_BYTES,
    DMA_ALIGN_BYTES,
    DMA_MAX_BYTES,
    MAX_TASKLETS,
    MRAM_BASE,
    WRAM_BASE,
)
from nearmem.hdl.dpu.scratchpad import DMA_PORT, READ_LATENCY
from nearmem.hdl.dpu.stages import CONTROL, SLOT, TASKLET_BITS, WRAM_WORD_BITS, within
from nearmem.hdl.lib.axi import BURST_INCR, AxiSignature
from nearmem.hdl.lib.fifo import Ram
from nearmem.hdl.lib.pipeline import View, named, staged
from nearmem.hdl.lib.streams import Channel, Port, fires
from nearmem.models.machine.dpu import DpuConfig

BANK_PORT = AxiSignature(address_bits=32, data_bits=32)
_BURST_WORDS = 256  # AXI4's longest burst. Aligned to its size, it never crosses 4 KiB.
_MRAM_WORD_BITS = 28
_WRITE_BUFFER_WORDS = 8
_SIZE_BITS = DMA_MAX_BYTES.bit_length()

REQUEST = Channel(
    mram_word=_MRAM_WORD_BITS,
    wram_word=WRAM_WORD_BITS,
    words=_SIZE_BITS - 2,
    to_mram=1,
    tasklet=TASKLET_BITS,
)


class DmaQueue(wiring.Component):
    """Checks DMA instructions, and hands those that commit to the mover in order.

    A tasklet has at most one DMA under way, so its operands are put by in stage 7 under its own
    number, and the queue holds only numbers and cannot overflow. A request is offered no sooner
    than `dma_setup_cycles` after its commit.
    """

    s7_slot: View
    s7_control: View
    s7_wram: Signal
    s7_mram: Signal
    s7_bytes: Signal
    s8_bad: Signal
    s9_tasklet: Signal
    s9_commit: Signal
    requests: Port
    empty: Signal

    def __init__(self, config: DpuConfig) -> None:
        super().__init__(
            {
                "s7_slot": In(SLOT),
                "s7_control": In(CONTROL),
                **dict.fromkeys(("s7_wram", "s7_mram", "s7_bytes"), In(32)),
                "s8_bad": Out(1),
                "s9_tasklet": In(TASKLET_BITS),
                "s9_commit": In(1),
                "requests": Out(REQUEST),
                "empty": Out(1),
            }
        )
        self._config = config

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._check(m)
        control, tasklet = self.s7_control, self.s7_slot.tasklet
        request: Port = REQUEST.create(path=("s7_request",))
        m.d.comb += [
            request.mram_word.eq(self.s7_mram[2:]),
            request.wram_word.eq(self.s7_wram[2:]),
            request.words.eq(self.s7_bytes[2:]),
            request.to_mram.eq(control.dma_write),
            request.tasklet.eq(tasklet),
            request.valid.eq(self.s7_slot.valid & (control.dma_read | control.dma_write)),
        ]
        operands = Ram(m, REQUEST, self._config.tasklets, "comb")
        operands.write(tasklet, request, request.valid)
        operands.read(self._next_tasklet(m), self.requests)
        return m

    def _check(self, m: Module) -> None:
        wram, mram, size = self.s7_wram, self.s7_mram, self.s7_bytes
        wram_bits, mram_bits = WRAM_WORD_BITS + 2, _MRAM_WORD_BITS + 2
        aligned = ~((wram | mram | size) & DMA_ALIGN_BYTES - 1).any()
        placed = within(wram, WRAM_BASE, 1 << wram_bits) & within(mram, MRAM_BASE, 1 << mram_bits)
        with m.If(self.s7_control.dma_read | self.s7_control.dma_write):
            sound = staged(m, "s8_sound", aligned & placed & size.any() & (size <= DMA_MAX_BYTES))
            wram_end = staged(m, "s8_wram_end", wram[:wram_bits] + size[:_SIZE_BITS])
            mram_end = staged(m, "s8_mram_end", mram[:mram_bits] + size[:_SIZE_BITS])
        beyond = (wram_end > self._config.wram_bytes) | (mram_end > self._config.mram_bytes)
        m.d.comb += self.s8_bad.eq(~sound | beyond)

    def _next_tasklet(self, m: Module) -> View:
        """Queues the numbers of the tasklets, and drives the handshake for the one at the head."""
        m.submodules.order = order = Memory(shape=TASKLET_BITS, depth=MAX_TASKLETS, init=[])
        put, get = order.write_port(), order.read_port()
        tail, due, head = (Signal(TASKLET_BITS + 1, name=name) for name in ("tail", "due", "head"))
        setup = Signal(self._config.dma_setup_cycles + 1)
        m.d.comb += [
            put.addr.eq(tail),
            put.data.eq(self.s9_tasklet),
            put.en.eq(self.s9_commit),
            get.addr.eq(head),
            get.en.eq((due != head) & ~self.requests.valid),
            self.empty.eq(tail == head),
        ]
        taken = named(m, "request_taken", fires(self.requests))
        m.d.sync += [
            tail.eq(tail + self.s9_commit),
            setup.eq(Cat(self.s9_commit, setup)),
            due.eq(due + setup[-1]),
            head.eq(head + taken),
            self.requests.valid.eq((due != head) & ~taken),
        ]
        return get.data


class DmaMover(wiring.Component):
    """Carries out one request at a time, in bursts that end at multiples of 1 KiB in the bank.

    `done` is high for a cycle once the last word is in WRAM, or the bank has answered the last
    write; `tasklet` is whose it was. An error response raises `error` for a cycle, and the
    request runs on to its end. `moved_words` counts each burst as it begins, and
    `uses_wram` is high for each word that enters or leaves WRAM. `bank_base` is added to the
    bank's addresses.
    """

    requests: Port
    wram: View
    m_axi: Port
    tasklet: Signal
    done: Signal
    error: Signal
    idle: Signal
    moved_words: Signal
    uses_wram: Signal
    bank_base: Signal

    def __init__(self) -> None:
        super().__init__(
            {
                "requests": In(REQUEST),
                "wram": Out(DMA_PORT),
                "m_axi": Out(BANK_PORT),
                "tasklet": Out(TASKLET_BITS),
                **dict.fromkeys(("done", "error", "idle", "uses_wram"), Out(1)),
                "bank_base": In(32),
                "moved_words": Out(range(_BURST_WORDS + 1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus, wram, request = self.m_axi, self.wram, self.requests
        base_word = (self.bank_base & -BANK_ALIGN_BYTES)[2:32]
        mram_word = Signal(len(base_word), reset_less=True)
        words_left = Signal.like(request.words, reset_less=True)
        to_mram = Signal(reset_less=True)
        room = Signal.like(words_left, reset_less=True)  # up to the next multiple of 1 KiB
        length = Signal.like(bus.ar.len, reset_less=True)
        for channel in (bus.ar, bus.aw):
            m.d.comb += [channel.addr.eq(mram_word << 2), channel.len.eq(length)]
            m.d.comb += [channel.size.eq(2), channel.burst.eq(BURST_INCR)]
        m.d.comb += [
            bus.r.ready.eq(wram.write_free),
            bus.b.ready.eq(1),
            wram.write.eq(bus.r.valid & bus.r.ready),
            wram.write_data.eq(bus.r.data),
            self.requests.ready.eq(self.idle),
        ]
        m.d.sync += [self.error.eq(0), self.done.eq(0), self.moved_words.eq(0)]
        sender = _Sender(m, bus.w, wram, length)

        with m.FSM() as fsm:
            with m.State("idle"), m.If(self.requests.valid):
                m.d.sync += mram_word.eq(base_word + request.mram_word)
                m.d.sync += wram.word.eq(request.wram_word)
                m.d.sync += [words_left.eq(request.words), to_mram.eq(request.to_mram)]
                m.d.sync += self.tasklet.eq(request.tasklet)
                m.next = "measure"
            with m.State("measure"):
                m.d.sync += room.eq(_BURST_WORDS - mram_word[: len(length)])
                m.next = "split"
            with m.State("split"):
                words = Mux(words_left < room, words_left, room)
                m.d.sync += [self.moved_words.eq(words), length.eq(words - 1)]
                m.d.sync += [bus.ar.valid.eq(~to_mram), bus.aw.valid.eq(to_mram)]
                sender.begin(Mux(to_mram, words, 0))
                m.next = "move"
            with m.State("move"):
                m.d.comb += [wram.read.eq(sender.step()), self.uses_wram.eq(wram.write | wram.read)]
                m.d.sync += [
                    bus.ar.valid.eq(bus.ar.valid & ~bus.ar.ready),
                    bus.aw.valid.eq(bus.aw.valid & ~bus.aw.ready),
                    wram.word.eq(wram.word + self.uses_wram),
                    words_left.eq(words_left - self.moved_words),
                    self.error.eq(wram.write & bus.r.resp.any() | bus.b.valid & bus.b.resp.any()),
                ]
                with m.If(wram.write & bus.r.last | bus.b.valid):
                    m.next = "check"
            with m.State("check"):
                m.d.sync += [mram_word.eq(mram_word + room), room.eq(_BURST_WORDS)]
                m.d.sync += self.done.eq(words_left == 0)
                with m.If(words_left == 0):
                    m.next = "idle"
                with m.Else():
                    m.next = "split"
        m.d.comb += self.idle.eq(fsm.ongoing("idle"))
        return m


class _Sender:
    """Feeds the write channel from WRAM, through a buffer that covers WRAM's latency.

    `begin` and `step` add their logic to the state from which they are called.
    """

    def __init__(self, m: Module, channel: Port, wram: View, length: Signal) -> None:
        self._m, self._channel, self._wram = m, channel, wram
        self._to_fetch = Signal(range(_BURST_WORDS + 1), name="to_fetch", reset_less=True)
        # Words in the buffer, or on their way to it.
        self._claimed = Signal(range(_WRITE_BUFFER_WORDS + 1), name="claimed")
        self._arriving = Signal(READ_LATENCY, name="arriving")
        self._landed = Signal(range(2 * _WRITE_BUFFER_WORDS), name="landed")
        self._sent = Signal(len(length), name="sent")
        m.submodules.buffer = buffer = Memory(shape=32, depth=_WRITE_BUFFER_WORDS, init=[])
        put, get = buffer.write_port(), buffer.read_port(domain="comb")
        m.d.comb += [
            put.addr.eq(self._landed),
            put.data.eq(wram.read_data),
            put.en.eq(self._arriving[-1]),
            get.addr.eq(self._sent),
            channel.valid.eq(self._landed != self._sent[: len(self._landed)]),
            channel.data.eq(get.data),
            channel.last.eq(self._sent == length),
            channel.strb.eq(Const(-1, len(channel.strb))),
        ]

    def begin(self, words: Value) -> None:
        self._m.d.sync += [self._to_fetch.eq(words), self._landed.eq(0), self._sent.eq(0)]

    def step(self) -> Value:
        """High when a word is read from WRAM."""
        has_room = self._claimed != _WRITE_BUFFER_WORDS
        fetch: Value = self._to_fetch.any() & has_room & self._wram.read_free
        sending = fires(self._channel)
        self._m.d.sync += [
            self._to_fetch.eq(self._to_fetch - fetch),
            self._claimed.eq(self._claimed + fetch - sending),
            self._arriving.eq(Cat(fetch, self._arriving)),
            self._landed.eq(self._landed + self._arriving[-1]),
            self._sent.eq(self._sent + sending),
        ]
        return fetch
