"""Stages 2 to 6: a tasklet's program counter, its instruction, and its operands."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In

from nearmem.hdl.dpu.decoder import Decoder
from nearmem.hdl.dpu.interface import IRAM_BASE, MAX_TASKLETS, RETIRED
from nearmem.hdl.dpu.stages import CONTROL, PC_BITS, SLOT, TASKLET_BITS
from nearmem.hdl.lib.pipeline import View, named, staged
from nearmem.hdl.lib.registers import WindowPort, layout
from nearmem.models.machine.dpu import DpuConfig

PC_WRITE = data.StructLayout({"pc": PC_BITS, "tasklet": TASKLET_BITS, "valid": 1})
_Read = tuple[View, View]  # a place, and whether it is wanted


def address_of(pc: View) -> View:
    return Cat(Const(0, 2), pc) | Const(IRAM_BASE, 32)


class Frontend(wiring.Component):
    """Holds the program counters, IRAM and the register file, and delivers operands to stage 7.

    `s7_a` is rs1 or the program counter. `s7_b` is rs2 or the immediate. `s7_c` is a branch's
    offset, or else the decoder's third source. `s7_highs` are the high words of those that are
    pairs. An empty slot reads no memory, and goes on as the word 0, which is no instruction.
    """

    running: Signal
    s2_slot: View
    s5_tasklet: Signal
    s9_next: View
    s13_retired: View
    s13_pair: Signal
    s13_high: Signal

    def __init__(self, config: DpuConfig, windows: dict[str, WindowPort]) -> None:
        super().__init__(
            {
                "running": In(1),
                "s2_slot": In(SLOT),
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
        self.s7_highs = [Signal(32, name=f"s7_{name}_high", reset_less=True) for name in "abc"]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.decoder = decoder = Decoder(self._config)
        s3_pc, s3_valid = self._read_pc(m), staged(m, "s3_valid", self.s2_slot.valid)
        s4_word = Mux(staged(m, "s4_valid", s3_valid), self._fetch(m, s3_pc, s3_valid), 0)
        m.d.comb += decoder.s5_word.eq(staged(m, "s5_word", s4_word))
        s6_pc = staged(m, "s6_pc", staged(m, "s5_pc", staged(m, "s4_pc", s3_pc)))
        first, second, third = self._read_registers(m, decoder.s5_sources)

        control, immediate = decoder.s6_control, decoder.s6_immediate
        if self._config.extended_isa:
            first = (first << Mux(control.scaled, control.funct3[1:], 0))[:32]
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
            read.addr.eq(Mux(self.running, self.s2_slot.tasklet, host.index)),
            read.en.eq(self.s2_slot.valid | host.read),
            write.addr.eq(Mux(self.running, self.s9_next.tasklet, host.index)),
            write.data.eq(Mux(self.running, self.s9_next.pc, host.write_data)),
            write.en.eq(Mux(self.running, self.s9_next.valid, host.write)),
            host.read_data.eq(read.data),
            host.refuse.eq(self.running),
        ]
        return read.data

    def _fetch(self, m: Module, pc: View, wanted: View) -> View:
        words, host = self._config.iram_bytes // 4, self._windows["iram"]
        m.submodules.iram = iram = Memory(shape=32, depth=words, init=[])
        read, write = iram.read_port(), iram.write_port()
        allowed = named(m, "iram_allowed", ~self.running & (host.index < words))
        # The host's address and data hold for some cycles, so the write may come one late.
        writing = staged(m, "iram_writing", host.write & allowed & host.write_strobe.all())
        m.d.comb += [
            read.addr.eq(pc),
            read.en.eq(wanted & ~writing),
            write.addr.eq(host.index),
            write.data.eq(host.write_data),
            write.en.eq(writing),
            host.refuse.eq(~writing),
        ]
        return read.data

    def _read_registers(self, m: Module, sources: View) -> list[View]:
        """While the DPU is stopped, the first read port serves the host."""
        host, retired = self._windows["gprs"], self.s13_retired
        places = [Cat(source.register, self.s5_tasklet) for source in sources]
        from_host = Mux(host.read, host.index, 0)
        places[0] = named(m, "s5_first_place", Mux(self.running, places[0], from_host))
        # What the memory holds for x0 is unknown, so x0 is never read.
        reads = [(place, place[:5].any()) for place in places]
        target, depth = Cat(retired.rd[:5], retired.tasklet), 32 * self._config.tasklets
        if self._config.has_pairs:
            values = self._read_pairs(m, reads, [source.is_pair for source in sources], target)
        else:
            values = _bank(m, "registers", depth, reads, target, retired.value, retired.rd.any())
        m.d.comb += host.read_data.eq(values[0])
        beyond = host.index[5:] >= self._config.tasklets
        m.d.sync += host.refuse.eq(self.running | host.write | beyond)
        return values

    def _read_pairs(
        self, m: Module, reads: list[_Read], pairs: list[View], target: View
    ) -> list[View]:
        """The odd registers are kept apart, so that each port can reach both words of a pair."""
        retired, depth = self.s13_retired, 16 * self._config.tasklets
        writes, is_odd = retired.rd.any(), target[0]
        even_reads = [(place[1:], wanted & ~place[0]) for place, wanted in reads]
        odd_reads = [
            (place[1:], wanted & (place[0] | is_pair))
            for (place, wanted), is_pair in zip(reads, pairs, strict=True)
        ]
        odd_value = Mux(is_odd, retired.value, self.s13_high)
        odd_writes = writes & (is_odd | self.s13_pair)
        evens = _bank(m, "even", depth, even_reads, target[1:], retired.value, writes & ~is_odd)
        odds = _bank(m, "odd", depth, odd_reads, target[1:], odd_value, odd_writes)
        m.d.sync += [high.eq(odd) for high, odd in zip(self.s7_highs, odds, strict=True)]
        return [
            Mux(staged(m, f"s6_odd_{index}", place[0]), odds[index], evens[index])
            for index, (place, _) in enumerate(reads)
        ]


def _bank(
    m: Module, name: str, depth: int, reads: list[_Read], target: View, value: View, writes: View
) -> list[View]:
    """A memory of registers with one write port. A read that is not wanted gives zero."""
    m.submodules[name] = bank = Memory(shape=32, depth=depth, init=[])
    write, values = bank.write_port(), []
    m.d.comb += [write.addr.eq(target), write.data.eq(value), write.en.eq(writes)]
    for index, (place, wanted) in enumerate(reads):
        port = bank.read_port()
        m.d.comb += [port.addr.eq(place), port.en.eq(wanted)]
        was_read = staged(m, f"s6_{name}_{index}_was_read", port.en)
        values.append(named(m, f"s6_{name}_{index}", Mux(was_read, port.data, 0)))
    return values
