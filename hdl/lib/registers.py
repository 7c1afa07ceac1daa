"""The gateware side of a register map."""

from collections.abc import Iterable
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.lib.axi import DECERR, OKAY, SLVERR, AxiLiteSignature
from nearmem.hdl.lib.interface import WORD_BITS, WORD_BYTES, Access, Record, Register, RegisterMap
from nearmem.hdl.lib.pipeline import staged
from nearmem.hdl.lib.streams import Port

COUNTER_STEP_BITS = 16


def layout(record: Record) -> data.StructLayout:
    """The record's fields, for use as the shape of a signal."""
    return data.StructLayout({name: field.bits for name, field in record.fields.items()})


class WindowPort:
    """Word accesses to a window, which the block answers one cycle after `read` or `write`."""

    def __init__(self, name: str, size_bytes: int) -> None:
        self.index = Signal(range(size_bytes // WORD_BYTES), name=f"{name}_index")
        self.read = Signal(name=f"{name}_read")
        self.write = Signal(name=f"{name}_write")
        self.write_data = Signal(WORD_BITS, name=f"{name}_write_data")
        self.write_strobe = Signal(WORD_BYTES, name=f"{name}_write_strobe")
        # Driven by the block.
        self.read_data = Signal(WORD_BITS, name=f"{name}_read_data")
        self.refuse = Signal(name=f"{name}_refuse")


class Guard:
    """Lets the block refuse a write to a CONFIG register of one word, and zero that register."""

    def __init__(self, register: Register) -> None:
        # In the cycle of a write, `proposed` is what the register would hold after it.
        self.write = Signal(name=f"{register.name}_write")
        self.proposed = Signal(register.bits, name=f"{register.name}_proposed")
        # Driven by the block.
        self.refuse = Signal(name=f"{register.name}_refuse")
        self.clear = Signal(name=f"{register.name}_clear")


class RegisterFile(wiring.Component):
    """Serves a `RegisterMap` over AXI4-Lite, one access in four cycles.

    `file[name]` is a view with the register's fields (`.value` if it was declared by width):

    - CONFIG: what the host last wrote.
    - STATUS: the block drives it.
    - COMMAND: what the host wrote, for one cycle, in which `file.written[name]` is high.
    - EVENTS: the block drives a field high for a cycle, and the bit stays until cleared.
    - COUNTER: the block drives `.value` with this cycle's increment, below 2**16.

    `file.windows[name]` is a `WindowPort`, and `file.guards[name]` is the `Guard` of a register
    that is `guarded`. An unmapped address answers DECERR. A write to a read-only register, or an
    access that a window or a guard refuses, answers SLVERR.
    """

    s_axil: Port
    irq: Signal
    idle: Signal

    def __init__(self, registers: RegisterMap, guarded: Iterable[str] = ()) -> None:
        bus = AxiLiteSignature(address_bits=registers.address_bits)
        super().__init__({"s_axil": In(bus), "irq": Out(1), "idle": Out(1)})
        self._map = registers
        self._views: dict[str, Any] = {}
        for name, register in registers.registers.items():
            step = data.StructLayout({"value": COUNTER_STEP_BITS})
            shape = step if register.access is Access.COUNTER else layout(register)
            init = {field.name: field.reset for field in register if field.reset}
            self._views[name] = Signal(shape, name=name, init=init)
        self.guards = {name: Guard(registers.registers[name]) for name in guarded}
        self.written = {
            register.name: Signal(name=f"{register.name}_written")
            for register in registers.having(Access.CONFIG, Access.COMMAND)
        }
        self.windows = {
            name: WindowPort(name, window.size_bytes) for name, window in registers.windows.items()
        }

        self._address = Signal(registers.address_bits - 2, name="address", reset_less=True)
        self._data = Signal(WORD_BITS, name="data", reset_less=True)
        self._strobe = Signal(WORD_BYTES, name="strobe", reset_less=True)
        self._mask = Signal(WORD_BITS, name="mask")
        self._is_write = Signal(name="is_write")
        self._access = Signal(name="access")

    def __getitem__(self, name: str) -> Any:
        return self._views[name]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.d.comb += self["id"].eq(self._map.id)
        m.d.comb += self._mask.eq(Cat(Mux(self._strobe[i], 0xFF, 0) for i in range(4)))
        stored = {name: self._store(m, each) for name, each in self._map.registers.items()}
        self._drive_windows(m)

        # An access takes three steps: accept it, act on it, answer it.
        bus, answer = self.s_axil, Signal()
        busy = Signal()
        # Writes and reads take turns when both wait.
        take_write = bus.aw.valid & bus.w.valid & ~(bus.ar.valid & self._is_write)
        m.d.sync += [bus.aw.ready.eq(0), bus.w.ready.eq(0), bus.ar.ready.eq(0)]
        m.d.sync += [self._access.eq(0), answer.eq(self._access)]
        with m.If(~busy & (take_write | bus.ar.valid)):
            m.d.sync += [
                busy.eq(1),
                self._access.eq(1),
                self._is_write.eq(take_write),
                self._address.eq(Mux(take_write, bus.aw.addr, bus.ar.addr)[2:]),
                self._data.eq(bus.w.data),
                self._strobe.eq(bus.w.strb),
                bus.aw.ready.eq(take_write),
                bus.w.ready.eq(take_write),
                bus.ar.ready.eq(~take_write),
            ]
        with m.If(answer):
            m.d.sync += [bus.b.valid.eq(self._is_write), bus.r.valid.eq(~self._is_write)]
            self._answer(m, stored)
        with m.If(bus.b.valid & bus.b.ready | bus.r.valid & bus.r.ready):
            m.d.sync += [busy.eq(0), bus.b.valid.eq(0), bus.r.valid.eq(0)]
        m.d.comb += bus.b.resp.eq(bus.r.resp)
        if self.guards:
            refusals = Cat(guard.write & guard.refuse for guard in self.guards.values())
            with m.If(staged(m, "was_refused", refusals.any()) & answer):
                m.d.sync += bus.r.resp.eq(SLVERR)

        m.d.comb += self.irq.eq((stored["irq_status"] & stored["irq_enable"]).any())
        events = [self[each.name].as_value() for each in self._map.having(Access.EVENTS)]
        m.d.comb += self.idle.eq(~busy & ~Cat(events).any())
        return m

    def _store(self, m: Module, register: Register) -> Value:
        """Builds one register's storage, and returns what a read of it sees."""
        view: Value = self[register.name].as_value()
        first = self._map.addresses[register.name] // WORD_BYTES
        writes = [
            self._access & self._is_write & (self._address == first + word)
            for word in range(register.words)
        ]
        mask = self._mask
        if register.name in self.written:
            m.d.sync += self.written[register.name].eq(writes[-1])

        match register.access:
            case Access.CONFIG if guard := self.guards.get(register.name):
                m.d.comb += guard.write.eq(writes[0])
                m.d.comb += guard.proposed.eq(view & ~mask | self._data & mask)
                with m.If(guard.clear):
                    m.d.sync += view.eq(0)
                with m.Elif(guard.write & ~guard.refuse):
                    m.d.sync += view.eq(guard.proposed)
            case Access.CONFIG:
                for word, write in enumerate(writes):
                    part = view[word * WORD_BITS : (word + 1) * WORD_BITS]
                    with m.If(write):
                        m.d.sync += part.eq(part & ~mask | self._data & mask)
            case Access.COMMAND:
                m.d.sync += view.eq(Mux(writes[0], self._data & mask, 0))
                return Const(0, register.bits)
            case Access.EVENTS:
                pending = Signal(register.bits, name=f"{register.name}_pending")
                m.d.sync += pending.eq(pending & ~Mux(writes[0], self._data & mask, 0) | view)
                return pending
            case Access.COUNTER:
                total = Signal(register.bits, name=f"{register.name}_total")
                with m.If(view.any()):  # an enable, so that synthesis can gate its clock
                    m.d.sync += total.eq(total + view)
                return total
        return view

    def _in_window(self, name: str) -> Value:
        low_bits = len(self.windows[name].index)
        base = self._map.windows[name].address // WORD_BYTES
        hit: Value = self._address[low_bits:] == base >> low_bits
        return hit

    def _drive_windows(self, m: Module) -> None:
        for name, port in self.windows.items():
            m.d.comb += [
                port.index.eq(self._address),
                port.read.eq(self._access & ~self._is_write & self._in_window(name)),
                port.write.eq(self._access & self._is_write & self._in_window(name)),
                port.write_data.eq(self._data),
                port.write_strobe.eq(self._strobe),
            ]

    def _answer(self, m: Module, stored: dict[str, Value]) -> None:
        r = self.s_axil.r
        m.d.sync += [r.data.eq(0), r.resp.eq(DECERR)]
        with m.Switch(self._address):
            for name, register in self._map.registers.items():
                read_only = register.access in (Access.STATUS, Access.COUNTER)
                for word in range(register.words):
                    with m.Case(self._map.addresses[name] // WORD_BYTES + word):
                        m.d.sync += r.data.eq(stored[name][word * WORD_BITS :])
                        m.d.sync += r.resp.eq(Mux(self._is_write & read_only, SLVERR, OKAY))
        for name, port in self.windows.items():
            with m.If(self._in_window(name)):
                m.d.sync += [r.data.eq(port.read_data), r.resp.eq(Mux(port.refuse, SLVERR, OKAY))]
