"""The register-level driver of the DMA engines."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from nearmem.hdl.dma.interface import (
    COMPLETION,
    DESCRIPTOR,
    DEVICE_ADDRESS_BITS,
    INDEX_BLOCK_BYTES,
    INDEX_BYTES,
    PEER_WINDOW,
    REGISTERS,
    SEQUENCE_BITS,
    SMALLEST_TLP_LIMIT_BYTES,
    Queue,
    Space,
)
from nearmem.host_driver.blocks.bus import Bus
from nearmem.host_driver.blocks.dma.api import HOST, ROWS_PER_DESCRIPTOR, Dma, Rows, Transfer
from nearmem.host_driver.blocks.registers import Registers
from nearmem.models.errors import HangError
from nearmem.models.machine import Machine
from nearmem.models.units import PS_PER_NS, PS_PER_US

RING_ENTRIES = 128
_INDEX_LIST_BYTES = 2 * INDEX_BYTES * ROWS_PER_DESCRIPTOR
_POLL_PS = PS_PER_US
_RESET_PATIENCE_PS = 2_000_000 * PS_PER_US
_SEQUENCE_MASK = (1 << SEQUENCE_BITS) - 1


def configure(registers: Registers, machine: Machine, *, requester_id: int, entries: int) -> None:
    """Tells an engine about its link and the size of its rings, and enables its interrupt."""
    pcie = machine.pcie
    registers.write("control", enable=1, bus_master=1, extended_tags=pcie.extended_tags)
    registers.write(
        "link",
        requester_id=requester_id,
        max_payload=(pcie.max_payload_bytes // SMALLEST_TLP_LIMIT_BYTES).bit_length() - 1,
        max_read=(pcie.max_read_bytes // SMALLEST_TLP_LIMIT_BYTES).bit_length() - 1,
    )
    registers.write("read_room", pcie.completion_buffer_bytes // INDEX_BLOCK_BYTES)
    registers.write("timeout_cycles", round(pcie.completion_timeout_us * machine.dma.clock_mhz))
    registers.write("ring_bits", entries.bit_length() - 1)
    registers.write("irq_enable", completion=1)


def reset_queues(bus: Bus, device: int) -> None:
    """Ends whatever an earlier driver left running, after which the rings may move."""
    registers, end_ps = Registers(bus, device, REGISTERS), bus.now_ps + _RESET_PATIENCE_PS
    registers.identify()
    registers.write("queue_reset", (1 << len(Queue)) - 1)
    while registers.fields("queue_status")["resetting"]:
        if bus.now_ps > end_ps:
            raise HangError(f"DMA engine {device} does not come to rest: {registers.state()}")
        bus.advance(_POLL_PS)
    registers.write("irq_status", completion=1)


@dataclass(slots=True, eq=False)
class _Ring:
    """One queue's share of host memory, and how far it has got."""

    device: int
    queue: Queue
    descriptors: int
    completions: int
    index_lists: int
    completed: int = 0
    tickets: deque[int] = field(default_factory=deque)
    """The ticket of each descriptor in the ring."""
    waiting: deque[tuple[int, Transfer]] = field(default_factory=deque)
    """The transfers that wait for a free entry."""


class DmaDriver(Dma):
    """Drives one engine for each unit of `bus`. Like a real driver, it learns of progress only
    from interrupts and from the completion rings.

    Each device is taken to have a host thread of its own, so that a doorbell delays its transfer
    by `pcie.doorbell_ns` and the caller not at all.
    """

    bus: Bus

    def __init__(self, bus: Bus, machine: Machine) -> None:
        super().__init__(bus.units)
        self.bus = bus
        self._doorbell_ps = round(machine.pcie.doorbell_ns * PS_PER_NS)
        self._reaction_ps = round(machine.host.reaction_ns * PS_PER_NS)
        self._registers = [Registers(bus, device, REGISTERS) for device in range(bus.units)]
        self._rings: list[list[_Ring]] = []
        # All engines share host memory, so each must be at rest before any ring is laid out.
        for device in range(bus.units):
            reset_queues(bus, device)
        for device, registers in enumerate(self._registers):
            # Device 0 of a bus of its own, as enumeration would have it.
            configure(registers, machine, requester_id=device + 1 << 8, entries=RING_ENTRIES)
            self._rings.append(self._open_rings(device))
        self._doorbells: deque[tuple[int, dict[_Ring, int]]] = deque()

    @property
    def now_ps(self) -> int:
        return self.bus.now_ps

    def advance(self, duration_ps: int) -> None:
        end_ps = self.now_ps + duration_ps
        while self._doorbells and self._doorbells[0][0] <= end_ps:
            self.bus.advance(max(self._doorbells[0][0] - self.now_ps, 0))
            self._ring_doorbells()
        self.bus.advance(max(end_ps - self.now_ps, 0))

    def counters(self, device: int = 0) -> dict[str, int]:
        return self._registers[device].counters()

    def _open_rings(self, device: int) -> list[_Ring]:
        entries, tables = len(Queue) * RING_ENTRIES, []
        for name, entry in (("descriptors", DESCRIPTOR), ("completions", COMPLETION)):
            # Twice the room holds a stretch that is aligned to its size.
            room = self.allocate(HOST, 2 * entries, entry.size_bytes)
            tables.append(room[-room.address // entry.size_bytes % entries :])
            self._registers[device].write(name, tables[-1].address)
        # An earlier driver's completions would pass for ours.
        self.write(tables[-1][:entries], np.zeros(entries, np.uint32))
        tables.append(self.allocate(HOST, entries, _INDEX_LIST_BYTES))

        def ring(queue: Queue) -> _Ring:
            descriptors, completions, lists = (t[queue * RING_ENTRIES :].address for t in tables)
            return _Ring(device, queue, descriptors, completions, lists)

        return [ring(queue) for queue in Queue]

    def _read(self, rows: Rows) -> NDArray[np.uint8]:
        return self.bus.read_rows(*_locate(rows), rows.addresses(), rows.row_bytes)

    def _write(self, rows: Rows, values: NDArray[np.uint8]) -> None:
        self.bus.write_rows(*_locate(rows), rows.addresses(), values)

    def _start(self, ticket: int, transfer: Transfer) -> None:
        ring = self._rings[transfer.near.place][transfer.queue]
        ring.waiting.append((ticket, transfer))
        self._refill(ring)

    def _refill(self, ring: _Ring) -> None:
        while ring.waiting and len(ring.tickets) < RING_ENTRIES:
            ticket, transfer = ring.waiting.popleft()
            submitted = ring.completed + len(ring.tickets)
            self._post(ring, submitted % RING_ENTRIES, transfer)
            ring.tickets.append(ticket)
            due_ps = self.now_ps + self._doorbell_ps
            if not self._doorbells or self._doorbells[-1][0] != due_ps:
                self._doorbells.append((due_ps, {}))
            self._doorbells[-1][1][ring] = submitted + 1

    def _post(self, ring: _Ring, entry: int, transfer: Transfer) -> None:
        near, far = transfer.near, transfer.far
        index_address = transfer.index_address
        if index_address is None and transfer.index_bytes:
            index_address = ring.index_lists + entry * _INDEX_LIST_BYTES
            self.bus.write_memory(ring.device, Space.HOST, index_address, transfer.index_list())
        window = 0 if far.place == HOST else PEER_WINDOW + (far.place << DEVICE_ADDRESS_BITS)
        word = DESCRIPTOR.encode(
            host_address=window + far.address,
            device_address=near.address,
            pitch_bytes=near.pitch_bytes if near.count > 1 or transfer.index_bytes else 0,
            host_indexed=far.index is not None,
            device_indexed=near.index is not None,
            index_on_device=transfer.index_address is not None,
            index_address=index_address or 0,
            row_bytes=near.row_bytes,
            rows=near.count,
        )
        descriptor = np.frombuffer(word.to_bytes(DESCRIPTOR.size_bytes, "little"), np.uint8)
        address = ring.descriptors + entry * DESCRIPTOR.size_bytes
        self.bus.write_memory(ring.device, Space.HOST, address, descriptor)

    def _ring_doorbells(self) -> None:
        for ring, submitted in self._doorbells.popleft()[1].items():
            doorbell = f"{ring.queue.prefix}_doorbell"
            self._registers[ring.device].write(doorbell, submitted & _SEQUENCE_MASK)

    def _sleep(self, deadline_ps: int | None) -> None:
        while self._doorbells and (deadline_ps is None or self._doorbells[0][0] <= deadline_ps):
            if self.bus.wait(self._doorbells[0][0]):
                break
            self._ring_doorbells()
        if self.bus.wait(deadline_ps):
            left_ps = self._reaction_ps if deadline_ps is None else deadline_ps - self.now_ps
            self.advance(max(min(self._reaction_ps, left_ps), 0))

    def _collect(self) -> None:
        # Acknowledge first: a completion that lands after its ring was read interrupts again.
        for device in self.bus.wait(self.now_ps):
            self._registers[device].write("irq_status", completion=1)
            for ring in self._rings[device]:
                if ring.tickets:
                    self._harvest(ring)

    def _harvest(self, ring: _Ring) -> None:
        size_bytes = RING_ENTRIES * COMPLETION.size_bytes
        words = self.bus.read_memory(ring.device, Space.HOST, ring.completions, size_bytes)
        while ring.tickets:
            word = int(words.view("<u4")[ring.completed % RING_ENTRIES])
            if (word ^ ring.completed + 1) & _SEQUENCE_MASK:
                break
            ring.completed += 1
            self._finish(ring.tickets.popleft(), word >> SEQUENCE_BITS)
        self._refill(ring)


def _locate(rows: Rows) -> tuple[int, Space]:
    return (0, Space.HOST) if rows.place == HOST else (rows.place, Space.DEVICE)
