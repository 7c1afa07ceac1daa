"""The messages between a host program's library (host/library.c) and the simulator.

A request is a REQUEST, then a uint32 for each of its DPUs, then a name. The answer is a REPLY and
its text, which is a log or else says why the call failed. If a transfer is accepted, its bytes
follow, one DPU after another.
"""

import select
import socket
import struct
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.blocks.dpu.api import MAX_DPUS

VERSION = 0x6E6D_0001
SOCKET_VARIABLE = "NEARMEM_UPMEM_SOCKET"
ALL_DPUS = 2**32 - 1
REQUEST = struct.Struct("=6I3Q")
REPLY = struct.Struct("=6Q")
_MOST_NAME_BYTES = 1 << 16


class Call(IntEnum):
    ALLOCATE = 0
    """`size` is how many DPUs, or with an `offset` of 1, how many ranks."""
    FREE = 1
    LOAD = 2
    LAUNCH = 3
    SYNC = 4
    STATUS = 5
    TO_DPUS = 6
    BROADCAST = 7
    FROM_DPUS = 8
    LOG = 9
    PROBE = 10


class Error(IntEnum):
    """dpu_error_t of host/dpu.h."""

    OK = 0
    SYSTEM = 1
    ALLOCATION = 2
    INVALID_DPU_SET = 3
    ELF_INVALID_FILE = 4
    ELF_NO_SUCH_FILE = 5
    NO_PROGRAM_LOADED = 6
    UNKNOWN_SYMBOL = 7
    INVALID_SYMBOL_ACCESS = 8
    DPU_FAULT = 9


@dataclass(frozen=True)
class Request:
    call: Call
    allocation: int
    dpus: list[int]
    is_async: bool
    name: str
    offset: int
    size: int
    cpu_ns: int
    """The program's CPU time so far."""


class Connection:
    """The simulator's end of a program's socket. ConnectionError means that the program is gone."""

    def __init__(self, channel: socket.socket) -> None:
        self.channel = channel

    def request(self) -> Request:
        fields = REQUEST.unpack(self.receive(REQUEST.size).tobytes())
        version, call, allocation, dpus, is_async, name_bytes, *sizes = fields
        if (
            version != VERSION
            or call > max(Call)
            or dpus > MAX_DPUS
            or name_bytes > _MOST_NAME_BYTES
        ):
            self.reply(
                Error.SYSTEM, 0, text="another version of nearmem built this: build it again"
            )
            raise ConnectionError
        numbers = self.receive(4 * dpus).view(np.uint32).tolist()
        name = self.receive(name_bytes).tobytes().decode(errors="surrogateescape")
        return Request(Call(call), allocation, numbers, bool(is_async), name, *sizes)

    def reply(
        self, error: Error, waited_ns: int, values: tuple[int, ...] = (), text: str = ""
    ) -> None:
        encoded = text.encode()
        self.channel.sendall(
            REPLY.pack(error, waited_ns, *(*values, 0, 0, 0)[:3], len(encoded)) + encoded
        )

    def receive(self, size_bytes: int) -> NDArray[np.uint8]:
        data = np.empty(size_bytes, np.uint8)
        rest = data.data
        while rest:
            if not (received := self.channel.recv_into(rest)):
                raise ConnectionError
            rest = rest[received:]
        return data

    def require_alive(self) -> None:
        """A program sends nothing while it waits, so its socket is readable only once closed."""
        if select.select([self.channel], [], [], 0)[0]:
            raise ConnectionError
