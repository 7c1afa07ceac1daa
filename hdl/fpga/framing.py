"""Frames on the serial line, as `interface.py` defines them."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.crc.catalog import CRC32_ISO_HDLC
from amaranth.lib.wiring import In, Out

from nearmem.hdl.fpga.interface import CRC_BYTES, END, ESCAPE, ESCAPED_END, ESCAPED_ESCAPE
from nearmem.hdl.lib.streams import Port, stream_of

MESSAGE_BYTE = data.StructLayout({"data": 8, "last": 1})


class Deframer(wiring.Component):
    """Passes on each frame's bytes, its CRC included, then raises `ended` for a cycle.

    `intact` is valid with `ended`. Bytes must arrive at least three cycles apart.
    """

    line: Port
    content: Port
    ended: Signal
    intact: Signal

    def __init__(self) -> None:
        flow = stream_of(8, always_ready=True)
        super().__init__(
            {"line": In(flow), "content": Out(flow), "ended": Out(1), "intact": Out(1)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.crc = crc = CRC32_ISO_HDLC(8).create()
        m.d.comb += [
            crc.data.eq(self.content.payload),
            crc.valid.eq(self.content.valid),
            crc.start.eq(self.ended),
        ]
        byte, escaped = self.line.payload, Signal()
        m.d.sync += [self.content.valid.eq(0), self.ended.eq(0), self.intact.eq(crc.match_detected)]
        with m.If(self.line.valid):
            m.d.sync += [
                escaped.eq(byte == ESCAPE),
                self.ended.eq(byte == END),
                self.content.valid.eq((byte != END) & (byte != ESCAPE)),
                self.content.payload.eq(byte),
            ]
            with m.If(escaped & (byte == ESCAPED_END)):
                m.d.sync += self.content.payload.eq(END)
            with m.If(escaped & (byte == ESCAPED_ESCAPE)):
                m.d.sync += self.content.payload.eq(ESCAPE)
        return m


class Framer(wiring.Component):
    """Sends each message as a frame."""

    message: Port
    line: Port

    def __init__(self) -> None:
        super().__init__({"message": In(stream_of(MESSAGE_BYTE)), "line": Out(stream_of(8))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.crc = crc = CRC32_ISO_HDLC(8).create()
        byte, message_ended = Signal(8), Signal()
        crc_bytes_sent = Signal(range(CRC_BYTES + 1))
        m.d.comb += crc.data.eq(byte)

        def send(value: object, then: str) -> None:
            m.d.comb += [self.line.valid.eq(1), self.line.payload.eq(value)]
            with m.If(self.line.ready):
                m.next = then

        with m.FSM():
            with m.State("rest"):
                m.d.comb += crc.start.eq(1)
                m.d.sync += [message_ended.eq(0), crc_bytes_sent.eq(0)]
                with m.If(self.message.valid):
                    # The first END closes whatever noise the host has gathered.
                    send(END, "fetch")
            with m.State("fetch"):
                with m.If(~message_ended):
                    m.d.comb += self.message.ready.eq(1)
                    m.d.sync += byte.eq(self.message.payload.data)
                    with m.If(self.message.valid):
                        m.d.sync += message_ended.eq(self.message.payload.last)
                        m.next = "sum"
                with m.Elif(crc_bytes_sent != CRC_BYTES):
                    m.d.sync += byte.eq(crc.crc.word_select(crc_bytes_sent[:2], 8))
                    m.d.sync += crc_bytes_sent.eq(crc_bytes_sent + 1)
                    m.next = "send"
                with m.Else():
                    send(END, "rest")
            with m.State("sum"):
                m.d.comb += crc.valid.eq(1)
                m.next = "send"
            with m.State("send"):
                with m.If((byte == END) | (byte == ESCAPE)):
                    send(ESCAPE, "send escaped")
                with m.Else():
                    send(byte, "fetch")
            with m.State("send escaped"):
                send(Mux(byte == END, ESCAPED_END, ESCAPED_ESCAPE), "fetch")
        return m
