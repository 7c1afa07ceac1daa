"""The Bus to a block on an FPGA board."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearmem.hdl.fpga.interface import CONTROL, MAX_WORDS, PACKET_END, PROTOCOL, STATUS, Target
from nearmem.hdl.lib.interface import WORD_BYTES, RegisterMap
from nearmem.host_driver.blocks.bus import Bus, as_rows, refused
from nearmem.host_driver.blocks.registers import Registers
from nearmem.host_driver.blocks.uart.link import Link
from nearmem.models.errors import DeviceError, HangError, InputError

_WATCHDOG_CYCLES = 10**9  # about ten seconds


class UartBus(Bus):
    """One unit, in a design that `nearmem synth` has built. Opening the bus restarts it.

    `streams` are the spaces that are the host's end of the block's input and output stream; any
    other is the board's memory. The block runs freely. Its time is the cycles in which it worked,
    at `period_ps` each, which leaves the serial line out.
    """

    def __init__(
        self,
        link: Link,
        registers: RegisterMap,
        *,
        period_ps: int,
        streams: tuple[int, int] | None = None,
    ) -> None:
        self.units = 1
        self._busy_cycles = 0
        self._link, self._registers, self._period_ps = link, registers, period_ps
        self._commands_space = streams[0] if streams else None
        self._results_space = streams[1] if streams else None
        self._unsent: deque[bytes] = deque()
        self._results = bytearray()
        self._now_ps = self._unit_ps = 0
        with self.closed_on_error():
            self.memory_bytes = self._identify()
            self._write(Target.BOARD, 0, CONTROL.encode(restart=1).to_bytes(WORD_BYTES, "little"))

    @property
    def rtl_cycles(self) -> int:
        return self._busy_cycles

    def close(self) -> None:
        self._link.close()

    @property
    def now_ps(self) -> int:
        return self._now_ps

    def read_words(self, unit: int, address: int, count: int) -> NDArray[np.uint32]:
        words = self._read(Target.REGISTERS, address, count * WORD_BYTES)
        return np.frombuffer(words, "<u4").astype(np.uint32)

    def write_words(self, unit: int, address: int, words: ArrayLike) -> None:
        self._unit_ps = max(self._unit_ps, self._now_ps)
        self._write(Target.REGISTERS, address, np.asarray(words, "<u4").tobytes())

    def read_rows(
        self, unit: int, space: int, addresses: ArrayLike, row_bytes: int
    ) -> NDArray[np.uint8]:
        starts = np.asarray(addresses, np.uint64).reshape(-1)
        if space == self._results_space:
            found = self._take_results(len(starts) * row_bytes)
        else:
            found = b"".join(self._read_memory(*run) for run in _runs(starts, row_bytes))
        return np.frombuffer(found, np.uint8).reshape(len(starts), row_bytes).copy()

    def write_rows(self, unit: int, space: int, addresses: ArrayLike, rows: NDArray[Any]) -> None:
        starts, matrix = as_rows(addresses, rows)
        if space == self._commands_space:
            self._unit_ps = max(self._unit_ps, self._now_ps)
            self._unsent += (row.tobytes() for row in matrix)
            self._poll()
            return
        content, done_bytes = matrix.tobytes(), 0
        for address, size_bytes in _runs(starts, matrix.shape[1]):
            self._write_memory(address, content[done_bytes : done_bytes + size_bytes])
            done_bytes += size_bytes

    def wait(self, deadline_ps: int | None = None) -> list[int]:
        status = self._await_rest(deadline_ps)
        if status["irq"] and (deadline_ps is None or self._unit_ps <= deadline_ps):
            self._now_ps = max(self._now_ps, self._unit_ps)
            return [0]
        if deadline_ps is None:
            raise self._hang("is idle, yet the driver waits for an interrupt")
        self._now_ps = max(self._now_ps, deadline_ps)
        return []

    def advance(self, duration_ps: int) -> None:
        self._now_ps += duration_ps

    def _identify(self) -> int:
        """Checks that the board holds this block. Returns the size of its memory."""
        status, block = self._status(), self._registers.block
        where = f"the board on {self._link.port}"
        if status["protocol"] != PROTOCOL:
            raise InputError(f"{where} was built by another version of nearmem; build it again")
        if (found := Registers(self, 0, self._registers).read("id")) != self._registers.id:
            name = found.to_bytes(WORD_BYTES, "little").rstrip(b"\0").decode(errors="replace")
            raise InputError(f"{where} holds a {name}; load what `nearmem synth {block}` builds")
        return 1 << status["memory_bits"]

    def _status(self) -> dict[str, int]:
        found = self._read(Target.BOARD, 0, STATUS.size_bytes)
        return STATUS.decode(int.from_bytes(found, "little"))

    def _await_rest(self, deadline_ps: int | None) -> dict[str, int]:
        """Polls until the unit interrupts, has no more to do, or is past the deadline."""
        progress, moved_cycle = None, self._busy_cycles
        while True:
            had_input = bool(self._unsent)
            status = self._poll()
            is_late = deadline_ps is not None and self._unit_ps > deadline_ps
            if status["irq"] or is_late or (status["idle"] and not had_input):
                return status
            if status["progress"] != progress:
                progress, moved_cycle = status["progress"], self._busy_cycles
            elif self._busy_cycles - moved_cycle > _WATCHDOG_CYCLES:
                raise self._hang(f"has made no progress for {_WATCHDOG_CYCLES:,} cycles")

    def _poll(self) -> dict[str, int]:
        """Reads the board's status, then moves all that the streams allow."""
        status = self._status()
        self._unit_ps += (status["busy_cycles"] - self._busy_cycles) * self._period_ps
        self._busy_cycles = status["busy_cycles"]
        self._results += self._read(Target.STREAMS, 0, status["ready_words"] * WORD_BYTES)
        room_bytes = status["room_words"] * WORD_BYTES
        while self._unsent and room_bytes:
            packet = self._unsent.popleft()
            sent, rest = packet[:room_bytes], packet[room_bytes:]
            self._write(Target.STREAMS, PACKET_END - len(packet), sent)
            room_bytes -= len(sent)
            if rest:
                self._unsent.appendleft(rest)
        return status

    def _take_results(self, size_bytes: int) -> bytes:
        while len(self._results) < size_bytes:
            if not self._poll()["ready_words"]:
                raise DeviceError(f"{size_bytes} B of results were read before they had come")
        taken = bytes(self._results[:size_bytes])
        del self._results[:size_bytes]
        return taken

    def _hang(self, how: str) -> HangError:
        state = Registers(self, 0, self._registers).state()
        return HangError(f"{self._registers.block} on {self._link.port} {how}. Its state: {state}")

    def _whole_words(self, address: int, size_bytes: int) -> tuple[int, int]:
        """The first address of the words that hold these bytes, and the one past them."""
        end = address + size_bytes
        if end > self.memory_bytes:
            raise InputError(
                f"the job reaches {end:,} B into memory, but the board has {self.memory_bytes:,}; "
                "use less data, or build the board with a larger --memory-kib"
            )
        return address - address % WORD_BYTES, end + -end % WORD_BYTES

    def _read_memory(self, address: int, size_bytes: int) -> bytes:
        start, end = self._whole_words(address, size_bytes)
        return self._read(Target.MEMORY, start, end - start)[address - start :][:size_bytes]

    def _write_memory(self, address: int, content: bytes) -> None:
        start, end = self._whole_words(address, len(content))
        after = address + len(content)
        head = self._read_memory(start, address - start)
        tail = self._read_memory(after, end - after)
        self._write(Target.MEMORY, start, head + content + tail)

    def _read(self, target: Target, address: int, size_bytes: int) -> bytes:
        return b"".join(
            self._request(target, address + offset, part_bytes, None)
            for offset, part_bytes in _parts(size_bytes)
        )

    def _write(self, target: Target, address: int, content: bytes) -> None:
        for offset, size_bytes in _parts(len(content)):
            self._request(
                target, address + offset, size_bytes, content[offset : offset + size_bytes]
            )

    def _request(self, target: Target, address: int, size: int, written: bytes | None) -> bytes:
        response, found = self._link.request(target, address, size // WORD_BYTES, written)
        if response:
            raise refused(0, written is not None, address, response)
        return found


def _parts(size_bytes: int) -> Iterator[tuple[int, int]]:
    """The offset and size of each request."""
    most_bytes = MAX_WORDS * WORD_BYTES
    return ((at, min(most_bytes, size_bytes - at)) for at in range(0, size_bytes, most_bytes))


def _runs(addresses: NDArray[np.uint64], row_bytes: int) -> Iterator[tuple[int, int]]:
    """The address and size of each run of adjoining rows."""
    breaks = np.flatnonzero(addresses[1:] != addresses[:-1] + np.uint64(row_bytes)) + 1
    return ((int(run[0]), len(run) * row_bytes) for run in np.split(addresses, breaks) if len(run))
