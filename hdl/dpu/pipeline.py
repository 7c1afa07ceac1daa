"""The 14 stages, joined up.

| Stage | Work |
|---|---|
| 0, 1 | pick a ready tasklet; encode its number |
| 2, 3, 4 | read its program counter; read IRAM; register the word |
| 5, 6 | decode, and read three registers; select the operands |
| 7, 8 | add, shift, compare, start to multiply; select the result, check for faults |
| 9 | commit: program counter, store, lock, DMA request |
| 10, 11 | access WRAM, add the narrow product, tell the scheduler; register the word |
| 12, 13 | select the late results; write the register |
"""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.dpu.commit import Commit
from nearmem.hdl.dpu.dma import DmaQueue
from nearmem.hdl.dpu.execute import Execute
from nearmem.hdl.dpu.frontend import PC_WRITE, Frontend
from nearmem.hdl.dpu.interface import RETIRED
from nearmem.hdl.dpu.multiplier import NarrowMultiplier, WideMultiplier
from nearmem.hdl.dpu.packed import DotProduct, RoundingShift
from nearmem.hdl.dpu.scheduler import Scheduler
from nearmem.hdl.dpu.scratchpad import Scratchpad, loaded_value
from nearmem.hdl.dpu.sigmoid import Sigmoid
from nearmem.hdl.lib.pipeline import View, packed, staged
from nearmem.hdl.lib.registers import WindowPort, layout
from nearmem.models.machine.dpu import DpuConfig

RETIRE_PORT = wiring.Signature({"valid": Out(1), "record": Out(RETIRED.bits)})


class Pipeline(wiring.Component):
    """An instruction spends one cycle in each stage: nothing stalls, and nothing is bypassed."""

    running: Signal
    cycles: Signal
    retire: View

    def __init__(self, config: DpuConfig, windows: dict[str, WindowPort]) -> None:
        super().__init__({"running": In(1), "cycles": In(32), "retire": Out(RETIRE_PORT)})
        self._config, self._sigmoid_window = config, windows["sigmoid"]
        self.scheduler = Scheduler(config.tasklets, config.lock_keeps_turn)
        self.frontend = Frontend(config, windows)
        self.execute = Execute(config, windows["stack_limit"])
        self.commit = Commit(config.locks)
        self.scratchpad = Scratchpad(config.wram_bytes, windows["wram"], config.has_wide_loads)
        self.dma_queue = DmaQueue(config)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        for name in ("scheduler", "frontend", "execute", "commit", "scratchpad", "dma_queue"):
            m.submodules[name] = getattr(self, name)
        for part in (self.frontend, self.execute, self.scratchpad):
            m.d.comb += part.running.eq(self.running)
        self._join_operands(m)
        self._join_commit(m)
        self._write_back(m)
        return m

    def _join_operands(self, m: Module) -> None:
        slot, front, queue = self.scheduler.slot, self.frontend, self.dma_queue
        execute = self.execute
        m.d.comb += [
            front.s2_slot.eq(slot(2)),
            front.s5_tasklet.eq(slot(5).tasklet),
            execute.cycles.eq(self.cycles),
            execute.s7_control.eq(front.s7_control),
            execute.s7_pc.eq(front.s7_pc),
            execute.s7_a.eq(front.s7_a),
            execute.s7_b.eq(front.s7_b),
            execute.s7_c.eq(front.s7_c),
            execute.s7_slot.eq(slot(7)),
            execute.s8_tasklet.eq(slot(8).tasklet),
            execute.s8_bad_dma.eq(queue.s8_bad),
            queue.s7_slot.eq(slot(7)),
            queue.s7_control.eq(front.s7_control),
            queue.s7_wram.eq(front.s7_a),
            queue.s7_mram.eq(front.s7_b),
            queue.s7_bytes.eq(front.s7_c),
            self.commit.s7_lock.eq(front.s7_a),
        ]

    def _join_commit(self, m: Module) -> None:
        scheduler, execute, commit, wram = (
            self.scheduler,
            self.execute,
            self.commit,
            self.scratchpad,
        )
        slot, control = scheduler.slot(9), execute.s9_control
        following = {"pc": execute.s9_next_pc, "tasklet": slot.tasklet, "valid": commit.s9_retires}
        m.d.comb += [
            commit.s9_slot.eq(slot),
            commit.s9_control.eq(control),
            commit.s9_faults.eq(execute.s9_faults),
            commit.s9_address.eq(execute.s9_result),
            self.frontend.s9_next.eq(packed(PC_WRITE, **following)),
            wram.s9_load.eq(slot.valid & control.load),
            wram.s9_store.eq(slot.valid & control.store),
            wram.s9_commit.eq(commit.s9_sound),
            wram.s9_size.eq(control.funct3),
            wram.s9_address.eq(execute.s9_result),
            wram.s9_data.eq(execute.s9_store_data),
            self.dma_queue.s9_tasklet.eq(slot.tasklet),
            self.dma_queue.s9_commit.eq(commit.s9_sound & (control.dma_read | control.dma_write)),
            scheduler.outcome.eq(commit.s10_outcome),
            scheduler.unlocked.eq(commit.s10_unlocked),
            scheduler.woken.eq(commit.s10_woken),
            scheduler.abort.eq(commit.faulted),
        ]

    def _write_back(self, m: Module) -> None:
        execute, record = self.execute, layout(RETIRED)
        retiring = Signal(4)  # in stages 10 to 13
        m.d.sync += retiring.eq(retiring << 1 | self.commit.s9_retires)
        s10_control = staged(m, "s10_control", execute.s9_control)
        s12_control = staged(m, "s12_control", staged(m, "s11_control", s10_control))
        s11_place = packed(
            record,
            pc=staged(m, "s10_pc", execute.s9_pc),
            rd=Mux(retiring[0], s10_control.rd, 0),
            tasklet=self.scheduler.slot(10).tasklet,
        ).as_value()[32:]
        s12_place = staged(m, "s12_place", staged(m, "s11_place", s11_place))

        product = self._multiplier(m, "narrow", NarrowMultiplier()).s10_product
        s10_result = (staged(m, "s10_result", execute.s9_result) + product)[:32]
        if self._config.extended_isa:
            s10_result = Mux(s10_control.lock, self.commit.s10_was_taken, s10_result)
        if self._config.rounding_shift:
            s10_result = Mux(s10_control.rounds, self._rounded(m), s10_result)
        s11_result = staged(m, "s11_result", s10_result)
        value = self._late_result(m, s12_control, staged(m, "s12_result", s11_result))
        if self._config.has_wide_loads or self._config.dot_product:
            value = self._write_pairs(m, s12_control, value)
        s13_record = staged(m, "s13_record", Cat(value[:32], s12_place))
        m.d.comb += [
            self.frontend.s13_retired.eq(s13_record),
            self.retire.valid.eq(retiring[-1]),
            self.retire.record.eq(s13_record),
        ]
        if self._config.extended_isa:
            counted = execute.instructions
            m.d.sync += counted.eq(Mux(self.running, counted + self.commit.s9_retires, 0))

    def _rounded(self, m: Module) -> View:
        front = self.frontend
        m.submodules.rounding = rounding = RoundingShift()
        m.d.comb += [
            rounding.s7_control.eq(front.s7_control),
            rounding.s7_a.eq(Cat(front.s7_a, front.s7_highs[0])),
            rounding.s7_distance.eq(front.s7_b),
        ]
        return rounding.s10_word

    def _write_pairs(self, m: Module, s12_control: View, low: Value) -> Value:
        """Gives the low word of the result, and hands the high word to the register file."""
        front, wram = self.frontend, self.scratchpad
        s9_high = staged(m, "s9_high", staged(m, "s8_high", front.s7_highs[2]))
        high: Value = wram.s12_high
        if self._config.dot_product:
            m.submodules.dot = dot = DotProduct()
            m.d.comb += [
                dot.s7_control.eq(front.s7_control),
                dot.s7_a.eq(Cat(front.s7_a, front.s7_highs[0])),
                dot.s7_b.eq(Cat(front.s7_b, front.s7_highs[1])),
                dot.s9_sum.eq(Cat(self.execute.s9_store_data, s9_high)),
            ]
            low = Mux(s12_control.dot, dot.s12_sum[:32], low)
            high = Mux(s12_control.dot, dot.s12_sum[32:], high)
        m.d.comb += [
            wram.s9_high.eq(s9_high),
            front.s13_pair.eq(staged(m, "s13_pair", s12_control.pair)),
            front.s13_high.eq(staged(m, "s13_high", high)),
        ]
        return low

    def _late_result(self, m: Module, control: View, result: Value) -> Value:
        loaded = loaded_value(self.scratchpad.s12_word, result[:2], control.funct3)
        result = Mux(control.load, loaded, result)
        if self._config.multiplier == 32:
            product = self._multiplier(m, "wide", WideMultiplier()).s12_product
            half = product.word_select(control.funct3[:2].any(), 32)
            result = Mux(control.wide_multiply, half, result)
        if self._config.sigmoid == "lut":
            m.submodules.sigmoid = sigmoid = Sigmoid(self._sigmoid_window)
            m.d.comb += [
                sigmoid.running.eq(self.running),
                sigmoid.s7_wanted.eq(self.frontend.s7_control.sigmoid),
                sigmoid.s7_x.eq(self.frontend.s7_a),
            ]
            result = Mux(control.sigmoid, sigmoid.s12_y, result)
        else:
            m.d.comb += self._sigmoid_window.refuse.eq(1)
        return result

    def _multiplier(self, m: Module, name: str, unit: NarrowMultiplier | WideMultiplier) -> View:
        m.submodules[name] = unit
        front = self.frontend
        m.d.comb += unit.s7_control.eq(front.s7_control)
        m.d.comb += [unit.s7_a.eq(front.s7_a), unit.s7_b.eq(front.s7_b)]
        return unit
