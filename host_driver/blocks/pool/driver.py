"""The register-level driver of the pooling units."""

import secrets
from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearmem.hdl.lib.interface import Access
from nearmem.hdl.pool.interface import REGISTERS, STATUS, Fault, Space
from nearmem.host_driver.blocks.bus import Bus
from nearmem.host_driver.blocks.pool import packets
from nearmem.host_driver.blocks.pool.api import Job, Lookup, PoolUnits, UnitTable
from nearmem.host_driver.blocks.pool.schedules import Banks, Integers
from nearmem.host_driver.blocks.registers import Registers
from nearmem.models.errors import DeviceError
from nearmem.models.machine import Machine
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.machine.pool import PoolConfig
from nearmem.models.units import PS_PER_NS

_TAGS = 1 << STATUS.fields["tag"].bits
_COMPLETED_LIMIT = 1 << REGISTERS.registers["completed"].bits


class _Sent(NamedTuple):
    ticket: int
    result_bytes: int
    shape: tuple[int, int] | None = None
    """The shape of a look-up's values."""
    bags: Integers | None = None
    """The bag of each row of a look-up's result."""


@dataclass
class _Unit:
    registers: Registers
    completed: int
    sent: deque[_Sent] = field(default_factory=deque)


class PoolDriver(PoolUnits):
    """Runs jobs on the units of any Bus. The scheduler is charged for packing the commands."""

    bus: Bus

    def __init__(self, bus: Bus, machine: Machine) -> None:
        super().__init__(machine.pool, bus.units)
        self.bus = bus
        self._banks = Banks.of(machine)
        sizes = {"cache": machine.pool.cache_kib, "gradient": machine.pool.gradient_kib}
        names = (each.name for each in REGISTERS.having(Access.COUNTER))
        self._counters = [name for name in names if sizes.get(name.partition("_")[0], True)]
        self._reaction_ps = round(machine.host.reaction_ns * PS_PER_NS)
        # An interrupt that an earlier driver left on one unit would cut short the wait for another.
        for unit in range(bus.units):
            registers = Registers(bus, unit, REGISTERS)
            registers.identify()
            registers.write("irq_enable")
        self._units = [self._attach(unit, machine.pool) for unit in range(bus.units)]

    @property
    def now_ps(self) -> int:
        return self.bus.now_ps

    def load_rows(self, table: UnitTable, rows: ArrayLike, values: NDArray[Any]) -> None:
        stored = packets.stored_rows(table, values)
        self.bus.write_rows(table.unit, Space.MEMORY, _addresses(table, rows), stored)

    def _read_rows(self, table: UnitTable, rows: ArrayLike) -> NDArray[Any]:
        addresses = _addresses(table, rows)
        stored = self.bus.read_rows(table.unit, Space.MEMORY, addresses, table.stride_bytes)
        return packets.loaded_rows(table, stored)

    def _start(self, ticket: int, job: Job, gradient_address: int, *, flush: bool) -> None:
        table, tag, sent = job.table, ticket % _TAGS, _Sent(ticket, job.result_bytes)
        if isinstance(job, Lookup):
            packet, bags = packets.lookup_packet(job, tag, flush=flush)
            sent = sent._replace(shape=(len(job.offsets) - 1, table.dim), bags=bags)
        else:
            packet = packets.update_packet(job, tag, gradient_address, self._banks, flush=flush)
        self.bus.write_memory(table.unit, Space.COMMANDS, 0, packet)
        self._units[table.unit].sent.append(sent)

    def advance(self, duration_ps: int) -> None:
        end_ps = self.now_ps + duration_ps
        while self.now_ps < end_ps:
            self._sleep(end_ps)

    def counters(self, unit: int) -> dict[str, int]:
        registers = self._units[unit].registers
        own = {name: registers.read(name) for name in self._counters}
        return own | self.bus.model_counters(unit)

    def _attach(self, unit: int, config: PoolConfig) -> _Unit:
        registers = Registers(self.bus, unit, REGISTERS)
        built = registers.fields("build")
        if built["address_bits"] < config.address_bits:
            raise DeviceError(
                f"pooling unit {unit} was built with {built['address_bits']} address bits, "
                f"but pool.address_bits is {config.address_bits}"
            )
        if config.rowwise_adagrad and not built["rowwise_adagrad"]:
            self.optimizers = ("sgd",)
        registers.write("irq_enable", done=1)
        if registers.read("busy_cycles"):
            self._take_over(unit, registers)
        return _Unit(registers, completed=registers.read("completed"))

    def _take_over(self, unit: int, registers: Registers) -> None:
        """Lets the jobs of an earlier driver end, wherever it stopped, and drops their results.

        A burst of zeros ends a packet that was left half sent. As entries, zeros close no bag, so
        no row is written with a part of its gradients. An echo then marks the end of the old
        results. Its token is random, because the earlier driver may have been doing just this.
        Neither packet is `deferring`, so the old driver's rows are in memory afterwards.
        """
        token = secrets.randbits(32) | 1
        for packet in np.zeros(BURST_BYTES, np.uint8), packets.echo_packet(token):
            self.bus.write_memory(unit, Space.COMMANDS, 0, packet)
        while True:
            registers.acknowledge()
            if registers.read("echo") == token:
                break
            self.bus.wait()
        registers.acknowledge()
        # A write-back that fails is a fault of the old jobs, even if the echo reports it.
        faults = Fault.NONE, Fault.WRITE_ERROR
        ends = {STATUS.encode(entry=token, fault=f).to_bytes(BURST_BYTES, "little") for f in faults}
        while self.bus.read_memory(unit, Space.RESULTS, 0, BURST_BYTES).tobytes() not in ends:
            pass

    def _sleep(self, deadline_ps: int | None) -> None:
        for unit in self.bus.wait(deadline_ps):
            state = self._units[unit]
            # Clear first: a packet that leaves after the count is read then interrupts again.
            state.registers.write("irq_status", done=1, fault=1)
            completed = state.registers.read("completed")
            for _ in range((completed - state.completed) % _COMPLETED_LIMIT):
                self._receive(unit, state.sent.popleft())
            state.completed = completed

    def _receive(self, unit: int, sent: _Sent) -> None:
        packet = self.bus.read_memory(unit, Space.RESULTS, 0, sent.result_bytes)
        status = STATUS.decode(int.from_bytes(packet[-BURST_BYTES:].tobytes(), "little"))
        if status["tag"] != sent.ticket % _TAGS or status["fault"]:
            self._fail(error := _failure(unit, sent.ticket, status))
            self._end(unit, sent.ticket, error)
            return
        self._end(unit, sent.ticket)
        values = None
        if sent.shape is not None and sent.bags is not None:
            values = np.zeros(sent.shape, np.float32)
            if len(sent.bags):
                rows = packet[:-BURST_BYTES].view("<f4").reshape(len(sent.bags), -1)
                values[sent.bags] = rows[:, : sent.shape[1]]
        self._complete(sent.ticket, values, self.now_ps + self._reaction_ps)


def _addresses(table: UnitTable, rows: ArrayLike) -> NDArray[np.int64]:
    numbers = np.asarray(rows, np.int64).reshape(-1)
    table.check_rows(numbers)
    return table.address + numbers * table.stride_bytes


def _failure(unit: int, ticket: int, status: dict[str, int]) -> DeviceError:
    if status["tag"] != ticket % _TAGS:
        return DeviceError(f"pooling unit {unit} answered job {ticket} with another's status")
    fault = Fault(status["fault"])
    place = f" at entry {status['entry']}" if fault in (Fault.BAD_INDEX, Fault.BAD_BAGS) else ""
    return DeviceError(f"pooling unit {unit} failed job {ticket}: {fault.name}{place}")
