"""Stages 2 to 6: a tasklet's program counter, its instruction, and its operands."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In

from nearmem.hdl.dpu.decoder import Decoder
from nearmem.hdl.dpu.interface import IRAM_BASE, MAX_TASKLETS, RETIRED
from nearmem.hdl.dpu.stages import CONTROL, PC_BITS, TASKLET_BITS
from nearmem.hdl.lib.pipeline import View, named, staged
from nearmem.hdl.lib.registers import WindowPort, layout
from nearmem.models.machine.dpu import DpuConfig

PC_WRITE = data.StructLayout({"pc": PC_BITS, "tasklet": TASKLET_BITS, "valid": 1})


def address_of(pc: View) -> View:
    return Cat(Const(0, 2), pc) | Const(IRAM_BASE, 32)


class Frontend(wiring.Component):
    """Holds the program counters, IRAM and the register file, and delivers operands to stage 7.

    `s7_a` is rs1 or the program counter. `s7_b` is rs2 or the immediate. `s7_c` is a branch's
    offset, or else the decoder's third source. `s7_high` is the high word of a pair to store.
    """

    running: Signal
    s2_tasklet: Signal
    s5_tasklet: Signal
    s9_next: View
    s13_retired: View
    s13_pair: Signal
    s13_high: Signal

    def __init__(self, config: DpuConfig, windows: dict[str, WindowPort]) -> None:
        super().__init__(
            {
                "running": In(1),
                "s2_tasklet": In(TASKLET_BITS),
                "s5_tasklet": In(TASKLET_BITS),
                "s9_next": In(PC_WRITE),
                "s13_retired": In(layout(RETIRED)),
                "s13_pair": In(1),
                "s13_high": In(32),
            }
        )
        self._config, self._windows = config, windows
        self.s7_control: View = Signal(CONTROL, reset_less=True)
        self.s7_pc = Signal(PC_BITS, reset_less=True)
        self.s7_a = Signal(32, reset_less=True)
        self.s7_b = Signal(32, reset_less=True)
        self.s7_c = Signal(32, reset_less=True)
        self.s7_high = Signal(32, reset_less=True)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.decoder = decoder = Decoder(self._config)
        s3_pc = self._read_pc(m)
        s4_word = self._fetch(m, s3_pc)
        m.d.comb += decoder.s5_word.eq(staged(m, "s5_word", s4_word))
        s6_pc = staged(m, "s6_pc", staged(m, "s5_pc", staged(m, "s4_pc", s3_pc)))
        first, second, third = self._read_registers(m, decoder.s5_sources)

        control, immediate = decoder.s6_control, decoder.s6_immediate
        if self._config.extended_isa:
            first = (first << Mux(control.scaled, control.funct3[1:], 0))[:32]
            m.d.sync += self.s7_high.eq(second)
        m.d.sync += [
            self.s7_control.eq(control),
            self.s7_pc.eq(s6_pc),
            self.s7_a.eq(Mux(control.from_pc, address_of(s6_pc), first)),
            self.s7_b.eq(Mux(control.from_immediate, immediate, second)),
            self.s7_c.eq(Mux(control.branch, immediate, third)),
        ]
        return m

    def _read_pc(self, m: Module) -> View:
        m.submodules.pcs = pcs = Memory(shape=PC_BITS, depth=MAX_TASKLETS, init=[])
        read, write, host = pcs.read_port(), pcs.write_port(), self._windows["pc"]
        m.d.comb += [
            read.addr.eq(Mux(self.running, self.s2_tasklet, host.index)),
            write.addr.eq(Mux(self.running, self.s9_next.tasklet, host.index)),
            write.data.eq(Mux(self.running, self.s9_next.pc, host.write_data)),
            write.en.eq(Mux(self.running, self.s9_next.valid, host.write)),
            host.read_data.eq(read.data),
            host.refuse.eq(self.running),
        ]
        return read.data

    def _fetch(self, m: Module, pc: View) -> View:
        words, host = self._config.iram_bytes // 4, self._windows["iram"]
        m.submodules.iram = iram = Memory(shape=32, depth=words, init=[])
        read, write = iram.read_port(), iram.write_port()
        allowed = named(m, "iram_allowed", ~self.running & (host.index < words))
        # The host's address and data hold for some cycles, so the write may come one late.
        writing = staged(m, "iram_writing", host.write & allowed & host.write_strobe.all())
        m.d.comb += [
            read.addr.eq(pc),
            read.en.eq(~writing),
            write.addr.eq(host.index),
            write.data.eq(host.write_data),
            write.en.eq(writing),
            host.refuse.eq(~writing),
        ]
        return read.data

    def _read_registers(self, m: Module, sources: Signal) -> list[View]:
        """While the DPU is stopped, the first read port serves the host."""
        host = self._windows["gprs"]
        places = [Cat(sources.word_select(index, 5), self.s5_tasklet) for index in range(3)]
        places[0] = named(m, "s5_first_place", Mux(self.running, places[0], host.index))
        values = []
        for name, place, stored in zip(
            ("first", "second", "third"), places, self._register_file(m, places), strict=True
        ):
            # What the memory holds for x0 is unknown.
            is_x0 = staged(m, f"s6_{name}_is_x0", ~place[:5].any())
            values.append(named(m, f"s6_{name}", Mux(is_x0, 0, stored)))
        m.d.comb += host.read_data.eq(values[0])
        beyond = host.index[5:] >= self._config.tasklets
        m.d.sync += host.refuse.eq(self.running | host.write | beyond)
        return values

    def _register_file(self, m: Module, places: list[View]) -> list[View]:
        """A load of a pair writes two registers at once, so then the odd ones are kept apart."""
        retired, depth = self.s13_retired, 32 * self._config.tasklets
        target, writes = Cat(retired.rd[:5], retired.tasklet), retired.rd.any()
        if not self._config.extended_isa:
            return _bank(m, "registers", depth, places, target, retired.value, writes)
        rows, is_odd = [place[1:] for place in places], target[0]
        odd_value = Mux(is_odd, retired.value, self.s13_high)
        odd_writes = writes & (is_odd | self.s13_pair)
        evens = _bank(m, "even", depth // 2, rows, target[1:], retired.value, writes & ~is_odd)
        odds = _bank(m, "odd", depth // 2, rows, target[1:], odd_value, odd_writes)
        return [
            Mux(staged(m, f"s6_odd_{index}", place[0]), odds[index], evens[index])
            for index, place in enumerate(places)
        ]


def _bank(
    m: Module, name: str, depth: int, sources: list[View], target: View, value: View, writes: View
) -> list[View]:
    """A memory of registers with one write port, and a read port for each source."""
    m.submodules[name] = bank = Memory(shape=32, depth=depth, init=[])
    write, reads = bank.write_port(), [bank.read_port() for _ in sources]
    m.d.comb += [write.addr.eq(target), write.data.eq(value), write.en.eq(writes)]
    m.d.comb += [read.addr.eq(source) for read, source in zip(reads, sources, strict=True)]
    return [read.data for read in reads]
