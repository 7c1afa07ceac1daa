"""The DPU: a multithreaded RV32I core beside a DRAM bank."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.dpu.dma import BANK_PORT, DmaMover
from nearmem.hdl.dpu.interface import REGISTERS, STAGES, Fault, build_of
from nearmem.hdl.dpu.pipeline import RETIRE_PORT, Pipeline
from nearmem.hdl.lib.axi import AxiLiteSignature
from nearmem.hdl.lib.pipeline import named
from nearmem.hdl.lib.registers import RegisterFile
from nearmem.hdl.lib.streams import Port
from nearmem.models.machine.dpu import DpuConfig


class Dpu(wiring.Component):
    """Runs the program in its IRAM on up to 32 tasklets, at one instruction a cycle.

    - `s_axil`: registers, and windows onto the memories (see interface.py).
    - `m_axi`: the DRAM bank, 32 bits wide, from `bank_base` on. One burst is under way at a time.
    - `retire`: each instruction as it completes, for tracing. It may be left open.
    - `irq`: the DPU has stopped.

    A tasklet issues at most once in 11 cycles. At the first fault no further instruction takes
    effect; the DMAs under way finish, and the DPU stops with the cause in `status`. A tasklet's
    entry in the `pc` window is then the first instruction that it did not complete.
    """

    s_axil: Port
    m_axi: Port
    retire: Port
    irq: Signal
    idle: Signal

    def __init__(self, config: DpuConfig) -> None:
        super().__init__(
            {
                "s_axil": In(AxiLiteSignature(address_bits=REGISTERS.address_bits)),
                "m_axi": Out(BANK_PORT),
                "retire": Out(RETIRE_PORT),
                "irq": Out(1),
                "idle": Out(1),
            }
        )
        self._config = config
        self.registers = RegisterFile(REGISTERS)
        self.pipeline = Pipeline(config, self.registers.windows)
        self.mover = DmaMover()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.registers = registers = self.registers
        m.submodules.pipeline = pipeline = self.pipeline
        m.submodules.mover = mover = self.mover
        wiring.connect(m, wiring.flipped(self.s_axil), registers.s_axil)
        wiring.connect(m, wiring.flipped(self.m_axi), mover.m_axi)
        wiring.connect(m, wiring.flipped(self.retire), pipeline.retire)
        wiring.connect(m, pipeline.dma_queue.requests, mover.requests)
        wiring.connect(m, mover.wram, pipeline.scratchpad.dma)
        m.d.comb += [
            pipeline.scheduler.dma_done.eq(mover.done << mover.tasklet),
            self.irq.eq(registers.irq),
            self.idle.eq(registers.idle & ~pipeline.running),
        ]
        if slot_bytes := self._config.dma_slot_bytes:
            ends_slot = mover.wram.word[0] if slot_bytes == 8 else 1
            m.d.sync += pipeline.scheduler.hold.eq(mover.uses_wram & ends_slot)
        self._start_and_stop(m)
        self._report(m)
        self._count(m)
        return m

    def _start_and_stop(self, m: Module) -> None:
        pipeline, registers = self.pipeline, self.registers
        scheduler, commit, running = pipeline.scheduler, pipeline.commit, pipeline.running
        m.d.comb += [
            scheduler.start.eq(Mux(running, 0, registers["start"].value)),
            commit.start.eq(scheduler.start.any()),
            commit.outside_tasklet.eq(Mux(self.mover.error, self.mover.tasklet, 0)),
        ]
        # A new driver's base must not redirect the DMAs of a program that is still running.
        with m.If(commit.start):
            m.d.sync += self.mover.bank_base.eq(registers["bank_base"].value)
        for cause, raised in (
            (Fault.HALTED, registers["halt"].value & running),
            (Fault.DEADLOCK, scheduler.deadlock),
            (Fault.BANK_ERROR, self.mover.error),
        ):
            with m.If(raised):
                m.d.comb += commit.outside_fault.eq(cause.value)

        # Once nothing more can issue or move, the stages take this long to empty.
        draining = Signal(range(STAGES + 1))
        at_rest = pipeline.dma_queue.empty & self.mover.idle
        ending = named(m, "ending", running & (commit.faulted | ~scheduler.alive.any()) & at_rest)
        stopped = named(m, "stopped", draining == STAGES)
        m.d.sync += [
            draining.eq(Mux(ending & ~stopped, draining + 1, 0)),
            running.eq(commit.start | running & ~stopped),
            pipeline.cycles.eq(Mux(running, pipeline.cycles + 1, 0)),
        ]
        m.d.comb += registers["irq_status"].stopped.eq(stopped)

    def _report(self, m: Module) -> None:
        scheduler, commit, registers = self.pipeline.scheduler, self.pipeline.commit, self.registers
        for name in ("build", "features"):
            fields = build_of(self._config, name)
            m.d.comb += registers[name].eq(REGISTERS.registers[name].encode(**fields))
        m.d.comb += [
            registers["status"].running.eq(self.pipeline.running),
            registers["status"].fault.eq(commit.fault),
            registers["status"].tasklet.eq(commit.fault_tasklet),
            registers["fault_address"].eq(commit.fault_address),
            registers["alive"].eq(scheduler.alive),
            registers["at_barrier"].eq(scheduler.at_barrier | scheduler.asleep),
            registers["at_lock"].eq(scheduler.at_lock),
        ]

    def _count(self, m: Module) -> None:
        pipeline, scheduler = self.pipeline, self.pipeline.scheduler
        unused = named(m, "unused_slot", pipeline.running & ~scheduler.slot(2).valid)
        for_dma = named(m, "for_dma", scheduler.at_dma.any())
        sleepers = scheduler.at_barrier | scheduler.at_lock | scheduler.asleep
        for_sync = named(m, "for_sync", sleepers.any())
        for name, step in {
            "cycles": pipeline.running,
            "instructions": pipeline.retire.valid,
            "lock_retries": scheduler.outcome.blocked,
            "stall_dma": unused & for_dma,
            "stall_sync": unused & ~for_dma & for_sync,
            "stall_pipeline": unused & ~for_dma & ~for_sync,
            "dma_transfers": self.mover.done,
            "dma_bytes": self.mover.moved_words << 2,
        }.items():
            m.d.comb += self.registers[name].eq(step)
