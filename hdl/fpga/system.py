"""A block with all that it needs to work on a board, behind two UART pins."""

from amaranth.hdl import Cat, Const, Module, ResetInserter, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from nearmem.hdl.fpga.bridge import Bridge
from nearmem.hdl.fpga.interface import CONTROL, PROTOCOL, STATUS, Target
from nearmem.hdl.fpga.queues import Queues
from nearmem.hdl.fpga.ram import AxiRam
from nearmem.hdl.fpga.words import WORDS, AxiLiteManager
from nearmem.hdl.lib.axi import DECERR
from nearmem.hdl.lib.design import Design
from nearmem.hdl.lib.interface import WORD_BITS, WORD_BYTES
from nearmem.hdl.lib.registers import layout
from nearmem.hdl.lib.streams import Port


class Console(wiring.Component):
    """Serves `Target.BOARD`: a snapshot of `status`, and `restart`."""

    host: Port
    status: Port
    restart: Signal

    def __init__(self) -> None:
        super().__init__(
            {"host": In(WORDS), "status": In(layout(STATUS)), "restart": Out(1, init=1)}
        )

    def elaborate(self, platform: object) -> Module:
        m, host = Module(), self.host
        index = host.address[exact_log2(WORD_BYTES) : exact_log2(STATUS.size_bytes)]
        snapshot = Signal(STATUS.bits, reset_less=True)
        control = layout(CONTROL)(host.write_data[: CONTROL.bits])
        m.d.comb += host.read_data.eq(snapshot.word_select(index, WORD_BITS))
        m.d.sync += [
            self.restart.eq(host.start & host.write & control.restart),
            host.done.eq(host.start),
        ]
        with m.If(host.start & (index == 0)):
            m.d.sync += snapshot.eq(self.status)
        return m


class System(wiring.Component):
    """`design` behind a `Bridge`, with `memory_bytes` of block RAM on its port `m_axi`, and with
    `Queues` on its streams `command` and `result`, if it has them."""

    rx: Signal
    tx: Signal

    def __init__(self, design: Design, *, memory_bytes: int, cycles_per_bit: int) -> None:
        super().__init__({"rx": In(1, init=1), "tx": Out(1, init=1)})
        self._design, self._memory_bytes = design, memory_bytes
        self._bridge, self._console = Bridge(cycles_per_bit=cycles_per_bit), Console()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.bridge, m.submodules.console = bridge, console = self._bridge, self._console
        m.d.comb += [bridge.rx.eq(self.rx), self.tx.eq(bridge.tx)]
        wiring.connect(m, bridge.targets[Target.BOARD], console.host)
        m.submodules.unit = ResetInserter(console.restart)(self._unit())
        return m

    def _unit(self) -> Module:
        """All that a restart resets."""
        m, targets = Module(), self._bridge.targets
        m.submodules.block = block = self._design.component()
        manager = AxiLiteManager(address_bits=len(block.s_axil.ar.addr))
        bus = block.m_axi
        ram = AxiRam(
            size_bytes=self._memory_bytes,
            address_bits=len(bus.ar.addr),
            data_bits=len(bus.r.data),
            id_bits=len(bus.ar.id),
        )
        m.submodules.manager, m.submodules.ram = manager, ram
        wiring.connect(m, targets[Target.REGISTERS], manager.words)
        wiring.connect(m, manager.m_axil, block.s_axil)
        wiring.connect(m, targets[Target.MEMORY], ram.host)
        wiring.connect(m, bus, ram.s_axi)

        self._observe(m, block, manager.busy)
        return m

    def _observe(self, m: Module, block: Port, is_accessed: Value) -> None:
        status, bus = self._console.status, block.m_axi
        drained, starved = self._attach_queues(m, block)
        steps = [channel.valid & channel.ready for channel in (bus.r, bus.w)]
        if "retire" in block.signature.members:
            steps.append(block.retire.valid)
        at_work = Signal()
        stepped = Signal()
        m.d.comb += status.protocol.eq(PROTOCOL)
        m.d.comb += status.memory_bits.eq(exact_log2(self._memory_bytes))
        m.d.sync += [
            # The host's own accesses keep a block from being idle, but are no work of the block's.
            at_work.eq(~block.idle & ~is_accessed & ~starved),
            stepped.eq(Cat(steps).any()),
            status.busy_cycles.eq(status.busy_cycles + at_work),
            status.progress.eq(status.progress + stepped),
            status.irq.eq(block.irq),
            status.idle.eq(block.idle & drained),
        ]

    def _attach_queues(self, m: Module, block: Port) -> tuple[Value, Value]:
        """Returns `drained` and `starved`, as `Queues` has them."""
        host, status = self._bridge.targets[Target.STREAMS], self._console.status
        if "command" not in block.signature.members:
            m.d.sync += host.done.eq(host.start)
            m.d.comb += host.response.eq(DECERR)
            return Const(1), Const(0)
        queues = Queues(command=block.command.signature.flip(), result=block.result.signature)
        m.submodules.queues = queues
        wiring.connect(m, host, queues.host)
        wiring.connect(m, queues.command, block.command)
        wiring.connect(m, block.result, queues.result)
        m.d.comb += [
            status.room_words.eq(queues.room_words),
            status.ready_words.eq(queues.ready_words),
        ]
        return queues.drained, queues.starved
