"""The DMA engine between a root complex and a device memory, with a host that knows what is due."""

import itertools
import random
from collections import deque
from dataclasses import dataclass, field

import numpy as np
from cocotb.task import bridge
from cocotb.triggers import ClockCycles
from cocotbext.axi import AxiBus, AxiSlave

from nearmem.hdl.dma.interface import (
    COMPLETION,
    DESCRIPTOR,
    DEVICE_ADDRESS_BITS,
    REGISTERS,
    SEQUENCE_BITS,
    Queue,
    Space,
)
from nearmem.host_driver.blocks.registers import Registers
from tests.cocotb.bus import CocotbBus, stall_channels
from tests.cocotb.dma.pcie_core import PAGE, Memory, PcieCore
from tests.cocotb.serial_memory import SerialMemory

PERIOD_PS = 2000
GUARD_BYTES = 80
READ, WRITE = Queue.READ_FOREGROUND, Queue.WRITE_FOREGROUND
# Below 4 GiB, above it, and with the top bits in use.
LOW, HIGH, TOP = 0x1230_0000, 0x5_4320_0000, 0x7ABC_DEF1_2340_0000
_DESCRIPTORS, _COMPLETIONS = 0x6543_0000_0010_0000, 0x7000_0000


@dataclass
class Job:
    """What a descriptor should do. `targets` are its rows, each with guard bytes around it."""

    queue: Queue
    faults: int
    targets: list = field(default_factory=list)
    is_done: bool = False


class Rig:
    """Checks each descriptor's bytes in the instant that its completion lands in host memory."""

    def __init__(self, dut, seed=0, stall=0.0, prefers=None):
        """With `prefers`, device memory serves one transaction at a time."""
        self.dut, self.random = dut, random.Random(seed)
        self.core, self.device = PcieCore(dut, seed, stall), Memory(1 << DEVICE_ADDRESS_BITS)
        self.host = self.core.host
        if prefers:
            self.axi = SerialMemory(dut, prefers, self.device.bytes)
        else:
            self.axi = AxiSlave(AxiBus.from_prefix(dut, "m_axi"), dut.clk, dut.rst, self.device)
        spaces = {Space.HOST: self.host.bytes, Space.DEVICE: self.device.bytes}
        self.bus = CocotbBus(dut, spaces, PERIOD_PS, watchdog_cycles=20_000)
        if stall and not prefers:
            stall_channels(self.axi, seed, stall)
        self._places = itertools.count(0, 16 * PAGE)
        self.finished = []

    async def start(self):
        await self.bus.start()
        await self.core.start()
        return self

    async def configure(self, *, max_payload=128, max_read=128, room=4096, timeout=0, bits=3):
        self.core.set_link(max_payload, max_read, room)
        self.core.on_write, self._entries = self._check_completion, 1 << bits
        self._jobs = {queue: deque() for queue in Queue}
        self._posted = dict.fromkeys(Queue, 0)
        link = REGISTERS.registers["link"].encode(
            requester_id=int(self.core.function.pcie_id),
            max_payload=(max_payload // 128).bit_length() - 1,
            max_read=(max_read // 128).bit_length() - 1,
        )
        await self.write(link=link, read_room=room // 64, timeout_cycles=timeout, ring_bits=bits)
        await self.write(descriptors=_DESCRIPTORS, completions=_COMPLETIONS, irq_enable=1)
        return self

    async def write(self, **values):
        """Returns the response to the last write."""
        for name, value in values.items():
            data = value.to_bytes(4 * REGISTERS.registers[name].words, "little")
            answer = await self.bus.control.write(REGISTERS.addresses[name], data)
        return answer.resp

    def forget(self, queue):
        """Drops the queue's jobs and starts its count again, as a new driver does."""
        self._jobs[queue].clear()
        self._posted[queue] = 0

    async def read(self, name):
        return await bridge(Registers(self.bus, 0, REGISTERS).read)(name)

    def place(self):
        """An offset that no other job uses, with pages to spare on either side."""
        return next(self._places) + 4 * PAGE

    async def copy(self, queue, host, device, row_bytes, *, ring=True, **options):
        """Posts a descriptor. `host_index` and `device_index` are lists; `faults` are expected."""
        rows, pitch = options.get("rows", 1), options.get("pitch", 0)
        lists = [options.get(name) for name in ("host_index", "device_index")]
        job = Job(queue, options.get("faults", 0))
        ends = [
            (memory.bytes, [base + pitch * n for n in index or range(rows)])
            for memory, base, index in zip(
                (self.host, self.device), (host, device), lists, strict=True
            )
        ]
        if row_bytes:
            self._prepare(job, *(ends[::-1] if queue >= WRITE else ends), row_bytes)
        if job.faults and not options.get("untouched"):
            job.targets.clear()
        elif job.faults:
            job.targets = [(at, size, to, to.read(at, size)) for at, size, to, _ in job.targets]

        on_device = options.get("index_on_device", False)
        at = options.get(
            "index_address", self.place() - 64 + (0x80_0000_0000 if on_device else TOP)
        )
        if given := [index for index in lists if index]:
            entries = np.array(given, "<u4").T.tobytes() + self.random.randbytes(64)
            (self.device if on_device else self.host).bytes.write(at, entries)
        word = DESCRIPTOR.encode(
            host_address=host,
            device_address=device,
            pitch_bytes=pitch,
            host_indexed=lists[0] is not None,
            device_indexed=lists[1] is not None,
            index_on_device=on_device,
            index_address=at,
            row_bytes=row_bytes,
            rows=rows,
            _reserved=options.get("reserved", 0),
        )
        await self._post(job, word, ring)
        return job

    async def ring(self, queue):
        await self.write(**{f"{queue.prefix}_doorbell": self._posted[queue]})

    async def until(self, condition, cycles=20_000):
        for _ in range(cycles // 8):
            if condition():
                return
            await ClockCycles(self.dut.clk, 8)
        raise AssertionError(f"still waiting after {cycles} cycles")

    async def finish(self):
        """Waits for every job. The engine must then be at rest, and have done no more."""
        await self.until(lambda: not any(self._jobs.values()))
        await ClockCycles(self.dut.clk, 8)
        assert self.dut.idle.value and self.dut.irq.value
        assert await self.read("tags_in_use") == 0
        for queue in Queue:
            assert await self.read(f"{queue.prefix}_completed") == self._posted[queue]
        for job in self.finished:
            self._check_bytes(job)
        await self.write(irq_status=1)

    def _prepare(self, job, source, target, row_bytes):
        for memory, addresses in (source, target):
            for at in addresses:
                memory.write(at - GUARD_BYTES, self.random.randbytes(row_bytes + 2 * GUARD_BYTES))
        (memory, starts), size = target, row_bytes + 2 * GUARD_BYTES
        rows = {to: source[0].read(at, row_bytes) for at, to in zip(source[1], starts, strict=True)}
        for at in starts:
            due = bytearray(memory.read(at - GUARD_BYTES, size))
            for to, row in rows.items():
                first = to - at + GUARD_BYTES
                if -row_bytes < first < size:
                    due[max(first, 0) : first + row_bytes] = row[max(-first, 0) : size - first]
            job.targets.append((at - GUARD_BYTES, size, memory, bytes(due)))

    async def _post(self, job, word, ring):
        queue = job.queue
        await self.until(lambda: len(self._jobs[queue]) < self._entries)
        entry = queue * self._entries + self._posted[queue] % self._entries
        size = DESCRIPTOR.size_bytes
        self.host.bytes.write(_DESCRIPTORS + entry * size, word.to_bytes(size, "little"))
        self._jobs[queue].append(job)
        self._posted[queue] += 1
        if ring:
            await self.ring(queue)

    def _check_completion(self, tlp):
        entry = (tlp.address - _COMPLETIONS) // COMPLETION.size_bytes
        if 0 <= entry < len(Queue) * self._entries:
            queue, place = divmod(entry, self._entries)
            number = self._posted[queue] - len(self._jobs[queue])
            job = self._jobs[queue].popleft()
            word = int.from_bytes(self.host.bytes.read(tlp.address, 4), "little")
            assert (place, tlp.length) == (number % self._entries, 1)
            assert divmod(word, 1 << SEQUENCE_BITS) == (job.faults, number + 1)
            self._check_bytes(job)
            job.is_done = True
            self.finished.append(job)

    @staticmethod
    def _check_bytes(job):
        for at, size, memory, due in job.targets:
            assert memory.read(at, size) == due, f"{job.queue.name}: wrong bytes from {at:#x} on"


async def started(dut, seed=0, stall=0.0, prefers=None, **link):
    rig = await Rig(dut, seed, stall, prefers).start()
    return await rig.configure(**link)
