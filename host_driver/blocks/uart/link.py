"""Words to and from a board, over a serial line that may lose or damage bytes."""

import time
import zlib

import serial

from nearmem.hdl.fpga.interface import (
    BAUD,
    CRC_BYTES,
    END,
    ESCAPE,
    ESCAPED_END,
    ESCAPED_ESCAPE,
    FRAME_BYTES,
    REPLY,
    REQUEST,
    Target,
)
from nearmem.models.errors import DeviceError, HangError, InputError

# A USB serial adapter may hold bytes back for 16 ms, and a full frame takes up to 21 ms each way.
FIRST_TIMEOUT_S = 0.2
ATTEMPTS = 5  # each waits twice as long as the one before
_POLL_S = 0.02

_END, _ESCAPE = bytes([END]), bytes([ESCAPE])
_ESCAPED_END, _ESCAPED_ESCAPE = bytes([ESCAPE, ESCAPED_END]), bytes([ESCAPE, ESCAPED_ESCAPE])


def frame(message: bytes) -> bytes:
    content = message + zlib.crc32(message).to_bytes(CRC_BYTES, "little")
    return _END + content.replace(_ESCAPE, _ESCAPED_ESCAPE).replace(_END, _ESCAPED_END) + _END


class Deframer:
    """Finds the intact messages in what a line delivers, however it is cut into pieces."""

    def __init__(self) -> None:
        self._unfinished = b""

    def feed(self, received: bytes) -> list[bytes]:
        *frames, unfinished = (self._unfinished + received).split(_END)
        # No frame is longer, even with every byte escaped: endless noise takes no memory.
        self._unfinished = unfinished[: 2 * FRAME_BYTES + 1]
        messages = []
        for each in frames:
            content = each.replace(_ESCAPED_END, _END).replace(_ESCAPED_ESCAPE, _ESCAPE)
            message = content[:-CRC_BYTES]
            if message and frame(message) == _END + each + _END:
                messages.append(message)
        return messages


class Link:
    """Makes each request act exactly once, repeating it until its reply arrives."""

    def __init__(self, port: str, first_timeout_s: float = FIRST_TIMEOUT_S) -> None:
        self.port, self._first_timeout_s = port, first_timeout_s
        self.repeats = 0
        self._requests = 0
        self._deframer = Deframer()
        patience_s = first_timeout_s * 2**ATTEMPTS
        try:
            self._line = serial.Serial(
                port, BAUD, timeout=_POLL_S, write_timeout=patience_s, exclusive=True
            )
        except (OSError, ValueError) as error:
            raise InputError(f"cannot use {port} as a serial port: {error}") from None

    def close(self) -> None:
        self._line.close()

    def request(
        self, target: Target, address: int, words: int, written: bytes | None = None
    ) -> tuple[int, bytes]:
        """Reads, or writes `written`. Returns the AXI response and the bytes read."""
        sequence = self._requests % (1 << REQUEST.fields["sequence"].bits)
        header = REQUEST.encode(
            sequence=sequence,
            target=target,
            write=written is not None,
            first=self._requests == 0,
            words=words,
            address=address,
        )
        self._requests += 1
        outgoing = frame(header.to_bytes(REQUEST.size_bytes, "little") + (written or b""))
        try:
            return self._exchange(outgoing, sequence)
        except OSError as error:
            raise DeviceError(f"lost the board on {self.port}: {error}") from None

    def _exchange(self, outgoing: bytes, sequence: int) -> tuple[int, bytes]:
        heard_bytes = 0
        for attempt in range(ATTEMPTS):
            self.repeats += attempt > 0
            self._line.write(outgoing)
            deadline_s = time.monotonic() + self._first_timeout_s * 2**attempt
            while time.monotonic() < deadline_s:
                received = self._line.read(max(self._line.in_waiting, 1))
                heard_bytes += len(received)
                for message in self._deframer.feed(received):
                    reply = REPLY.decode(int.from_bytes(message[: REPLY.size_bytes], "little"))
                    # A line that loops back, or a terminal that echoes, returns the request.
                    if reply["sequence"] == sequence and frame(message) != outgoing:
                        return reply["response"], message[REPLY.size_bytes :]
        heard = f"{heard_bytes} bytes, but no reply among them" if heard_bytes else "nothing"
        raise HangError(
            f"the board on {self.port} does not answer: {ATTEMPTS} attempts at {BAUD:,} baud "
            f"brought {heard}. Is it powered, and loaded with a bitstream from `nearmem synth`?"
        )
