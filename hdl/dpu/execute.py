"""Stages 7 and 8: integer arithmetic, the next program counter, and the checks for faults."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In

from nearmem.hdl.dpu.frontend import address_of
from nearmem.hdl.dpu.interface import IRAM_BASE, MAX_TASKLETS, MULTIPLY_FUNCTION, WRAM_BASE, Fault
from nearmem.hdl.dpu.stages import (
    COMPARE_BITS,
    CONTROL,
    PC_BITS,
    SIZE_BITS,
    SLOT,
    TASKLET_BITS,
    Alu,
    by_name,
    within,
)
from nearmem.hdl.dpu.steps import Steps
from nearmem.hdl.lib.pipeline import View, named, packed, staged
from nearmem.hdl.lib.registers import WindowPort, layout
from nearmem.models.machine.dpu import DpuConfig

_STACK_POINTER = 2
# The faults that an instruction can have. Of several, the first is reported.
INSTRUCTION_FAULTS = (
    Fault.BREAKPOINT,
    Fault.ILLEGAL_INSTRUCTION,
    Fault.BAD_ADDRESS,
    Fault.BAD_DMA,
    Fault.STACK_OVERFLOW,
    Fault.BAD_JUMP,
)
FAULTS = data.StructLayout({each.name.lower(): 1 for each in INSTRUCTION_FAULTS})


class Execute(wiring.Component):
    """Computes, but changes no state of the program: that waits for stage 9.

    `s9_result` is the address of a load or store, and the starting sum of a narrow multiply.
    The stack is checked whenever an addition or subtraction writes the stack pointer. A
    limit of 0 turns that check off, and the host has to set each limit after power-up.
    """

    running: Signal
    cycles: Signal
    instructions: Signal
    s7_control: View
    s7_pc: Signal
    s7_a: Signal
    s7_b: Signal
    s7_c: Signal
    s7_slot: View
    s8_tasklet: Signal
    s8_bad_dma: Signal

    def __init__(self, config: DpuConfig, limit_window: WindowPort) -> None:
        super().__init__(
            {
                "running": In(1),
                "s7_control": In(CONTROL),
                "s7_pc": In(PC_BITS),
                **dict.fromkeys(("cycles", "instructions", "s7_a", "s7_b", "s7_c"), In(32)),
                "s7_slot": In(SLOT),
                "s8_tasklet": In(TASKLET_BITS),
                "s8_bad_dma": In(1),
            }
        )
        self._config, self._limit_window = config, limit_window
        self.s9_control: View = Signal(CONTROL, reset_less=True)
        self.s9_faults: View = Signal(FAULTS, reset_less=True)
        self.s9_pc = Signal(PC_BITS, reset_less=True)
        self.s9_next_pc = Signal(PC_BITS, reset_less=True)
        self.s9_result = Signal(32, reset_less=True)
        self.s9_store_data = Signal(32, reset_less=True)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        control = staged(m, "s8_control", self.s7_control)
        pc = staged(m, "s8_pc", self.s7_pc)
        third = staged(m, "s8_c", self.s7_c)
        total = staged(m, "s8_sum", self._sum(m))
        less = staged(m, "s8_less", self._less())
        bitwise = staged(m, "s8_bitwise", self._bitwise())
        following = staged(m, "s8_following", self.s7_pc + 1)

        compares = control.funct3.matches(Alu.LESS, Alu.LESS_UNSIGNED)
        multiply: View = layout(MULTIPLY_FUNCTION)(Cat(control.funct3, control.funct7))
        wants_cycles, wants_instructions = control.funct7[:2]
        results = [
            (control.alu, Mux(compares, less, bitwise)),
            (control.jump, address_of(following)),
            (control.narrow_multiply, Mux(multiply.step, third, 0)),
            (control.query, Mux(wants_cycles, self.cycles, self.s8_tasklet)),
        ]
        if self._config.extended_isa:
            steps = self._steps(m)
            results.append((control.query & wants_instructions, self.instructions))
            results.append((control.step, steps.s8_result))
            following = named(m, "s8_after_skip", following + steps.s8_skipped)
        result = total
        for applies, value in results:
            result = Mux(applies, value, result)
        next_pc, bad_jump = self._next_pc(m, control, total, less, following)

        faults = packed(
            FAULTS,
            breakpoint=control.breakpoint,
            illegal_instruction=control.illegal,
            bad_address=(control.load | control.store) & ~self._is_reachable(control, total),
            bad_dma=(control.dma_read | control.dma_write) & self.s8_bad_dma,
            stack_overflow=self._overflows_stack(m, total),
            bad_jump=bad_jump & ~control.stop,
        )
        m.d.sync += [
            self.s9_control.eq(control),
            self.s9_faults.eq(faults),
            self.s9_pc.eq(pc),
            self.s9_next_pc.eq(next_pc),
            self.s9_result.eq(result),
            self.s9_store_data.eq(third),
        ]
        return m

    def _sum(self, m: Module) -> View:
        control, slot = self.s7_control, self.s7_slot
        subtracts = control.alternate
        terms = self.s7_a + (self.s7_b ^ subtracts.replicate(32))
        if not self._config.extended_isa:
            return (terms + subtracts)[:32]
        carries = Signal(MAX_TASKLETS)
        continues = control.carries & control.funct7[0]
        carry = Mux(continues, carries.bit_select(slot.tasklet, 1), subtracts)
        total = named(m, "s7_sum", (terms + carry)[:33])
        with m.If(slot.valid & control.carries):
            m.d.sync += carries.eq(carries & ~(1 << slot.tasklet) | total[32] << slot.tasklet)
        return total[:32]

    def _steps(self, m: Module) -> Steps:
        m.submodules.steps = steps = Steps()
        for name in ("s7_control", "s7_a", "s7_b", "s7_c"):
            m.d.comb += getattr(steps, name).eq(getattr(self, name))
        return steps

    def _less(self) -> View:
        """Flipping both sign bits turns a signed comparison into an unsigned one."""
        control = self.s7_control
        compare: View = COMPARE_BITS(control.funct3)
        unsigned = Mux(control.branch, compare.unsigned, control.funct3 == Alu.LESS_UNSIGNED)
        sign = Cat(Const(0, 31), ~unsigned)
        return (self.s7_a ^ sign) < (self.s7_b ^ sign)

    def _bitwise(self) -> View:
        a, b, control = self.s7_a, self.s7_b, self.s7_control
        distance, fill = b[:5], a[31] & control.alternate
        return by_name(
            control.funct3,
            {
                Alu.SHIFT_LEFT: (a << distance)[:32],
                Alu.SHIFT_RIGHT: (Cat(a, fill).as_signed() >> distance)[:32],
                Alu.XOR: a ^ b,
                Alu.OR: a | b,
                Alu.AND: a & b,
            },
        )

    def _next_pc(
        self, m: Module, control: View, total: Value, less: Value, following: Value
    ) -> tuple[Value, Value]:
        """Where the tasklet goes on, and whether that is outside IRAM or misaligned."""
        words = self._config.iram_bytes // 4
        equal = staged(m, "s8_equal", self.s7_a == self.s7_b)
        # With two spare bits, a target before the start or past the end does not wrap into IRAM.
        target = staged(m, "s8_target", (self.s7_pc + self.s7_c[2:])[: PC_BITS + 2])
        misaligned = staged(m, "s8_misaligned", self.s7_c[1])
        compare: View = COMPARE_BITS(control.funct3)
        holds = Mux(compare.ordered, less, equal) ^ compare.negated
        taken = named(m, "s8_taken", control.branch & holds)
        bad_jump = ~within(total, IRAM_BASE, self._config.iram_bytes) | total[1]
        bad_step = Mux(taken, (target >= words) | misaligned, following >= words)
        return (
            Mux(control.jump, total[2:], Mux(taken, target, following)),
            Mux(control.jump, bad_jump, bad_step),
        )

    def _is_reachable(self, control: View, address: Value) -> View:
        size: View = SIZE_BITS(control.funct3)
        misaligned = address[0] & (size.half | size.word) | address[1] & size.word
        if self._config.has_wide_loads:
            misaligned |= address[2] & control.pair
        return within(address, WRAM_BASE, self._config.wram_bytes) & ~misaligned

    def _overflows_stack(self, m: Module, total: Value) -> View:
        m.submodules.limits = limits = Memory(shape=32, depth=MAX_TASKLETS, init=[])
        read, write, host = limits.read_port(), limits.write_port(), self._limit_window
        m.d.comb += [
            read.addr.eq(self.s7_slot.tasklet),
            read.en.eq(self.s7_control.add & (self.s7_control.rd == _STACK_POINTER)),
            write.addr.eq(host.index),
            write.data.eq(host.write_data),
            write.en.eq(host.write & ~self.running),
        ]
        m.d.sync += host.refuse.eq(~write.en)
        return staged(m, "s8_sets_stack", read.en) & (total < read.data)
