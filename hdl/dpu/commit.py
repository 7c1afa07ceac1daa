"""Stage 9: an instruction takes effect, or faults, or finds its lock taken."""

from amaranth.hdl import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.dpu.execute import FAULTS, INSTRUCTION_FAULTS
from nearmem.hdl.dpu.interface import MAX_TASKLETS, Fault
from nearmem.hdl.dpu.stages import CONTROL, OUTCOME, SLOT, TASKLET_BITS
from nearmem.hdl.lib.pipeline import View, named, packed, staged


class Commit(wiring.Component):
    """Holds the locks and the first fault. After that fault no instruction takes effect.

    `s9_sound` says that the instruction has no fault, and `s9_retires` that it is not blocked at
    a lock either. `outside_fault` is one that no instruction raises. `start` clears all state.
    """

    start: Signal
    s7_lock: Signal
    s9_slot: View
    s9_control: View
    s9_faults: View
    s9_address: Signal
    outside_fault: Signal
    outside_tasklet: Signal
    s9_sound: Signal
    s9_retires: Signal
    s10_outcome: View
    s10_unlocked: Signal
    s10_woken: Signal
    s10_was_taken: Signal
    faulted: Signal
    fault: Signal
    fault_tasklet: Signal
    fault_address: Signal

    def __init__(self, locks: int) -> None:
        super().__init__(
            {
                "start": In(1),
                "s7_lock": In(range(locks)),
                "s9_slot": In(SLOT),
                "s9_control": In(CONTROL),
                "s9_faults": In(FAULTS),
                "s9_address": In(32),
                "outside_fault": In(range(len(Fault))),
                "outside_tasklet": In(TASKLET_BITS),
                **dict.fromkeys(
                    ("s9_sound", "s9_retires", "s10_unlocked", "s10_was_taken", "faulted"), Out(1)
                ),
                "s10_outcome": Out(OUTCOME),
                "s10_woken": Out(MAX_TASKLETS),
                "fault": Out(range(len(Fault))),
                "fault_tasklet": Out(TASKLET_BITS),
                "fault_address": Out(32),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        control, sound = self.s9_control, self.s9_sound
        faulty = named(m, "faulty", self.s9_slot.valid & self.s9_faults.as_value().any())
        blocked = self._take_locks(m)
        m.d.comb += [
            sound.eq(self.s9_slot.valid & ~faulty & ~self.faulted),
            self.s9_retires.eq(sound & ~blocked),
        ]
        dma = control.dma_read | control.dma_write
        outcome = packed(
            OUTCOME,
            go_on=~Cat(dma, control.barrier, control.sleep, blocked, control.stop).any(),
            dma=dma,
            barrier=control.barrier,
            sleep=control.sleep,
            blocked=blocked,
            stop=control.stop,
        )
        m.d.sync += self.s10_outcome.eq(Mux(sound, outcome.as_value(), 0))

        # Until there is a fault these follow every instruction, which keeps their enable short.
        with m.If(~self.faulted):
            m.d.sync += [
                self.faulted.eq(faulty | self.outside_fault.any()),
                self.fault.eq(Mux(faulty, self._cause(), self.outside_fault)),
                self.fault_tasklet.eq(Mux(faulty, self.s9_slot.tasklet, self.outside_tasklet)),
                self.fault_address.eq(Mux(faulty, self.s9_address, 0)),
            ]
        with m.If(self.start):
            m.d.sync += self.faulted.eq(0)
        return m

    def _take_locks(self, m: Module) -> Value:
        """Returns whether the instruction wants a lock that is taken."""
        control, number = self.s9_control, staged(m, "s8_lock", self.s7_lock)
        # The locks are kept in rows of 32, since simulators are slow with wider values.
        rows = [Signal(32, name=f"locks_taken_{row}") for row in range(1 << len(number[5:]))]
        lock = staged(m, "s9_lock", 1 << number[:5])
        taken: View = Array(rows)[staged(m, "s9_lock_row", number[5:])] if rows[1:] else rows[0]
        with m.If(self.start):
            m.d.sync += [row.eq(0) for row in rows]
        # After a fault the locks no longer matter, so this need not wait for `s9_sound`.
        with m.Elif(self.s9_slot.valid & (control.lock | control.unlock)):
            m.d.sync += taken.eq(Mux(control.lock, taken | lock, taken & ~lock))
        m.d.sync += [
            self.s10_unlocked.eq(self.s9_sound & control.unlock),
            self.s10_woken.eq(Mux(self.s9_sound & control.wake, lock, 0)),
        ]
        was_taken, only_tries = (taken & lock).any(), control.funct7[0]
        m.d.sync += self.s10_was_taken.eq(was_taken)
        blocked: Value = named(m, "blocked", control.lock & was_taken & ~only_tries)
        return blocked

    def _cause(self) -> View:
        cause = Value.cast(Fault.NONE.value)
        for each in reversed(INSTRUCTION_FAULTS):
            cause = Mux(self.s9_faults[each.name.lower()], each.value, cause)
        return cause
