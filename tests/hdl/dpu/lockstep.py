"""A DPU whose every retired instruction is replayed on unicorn, in the order of the RTL's trace.

Unicorn runs RV32IM, on one emulator a tasklet over the same WRAM. The custom instructions are the
references', and Zba and Zilsd, which unicorn lacks, follow their specifications here. A DMA takes
effect at once, so a program must not race with one.
"""

import numpy as np
from unicorn import UC_ARCH_RISCV, UC_MODE_RISCV32, UC_PROT_ALL, Uc
from unicorn.riscv_const import UC_RISCV_REG_PC, UC_RISCV_REG_X0

from nearmem.hdl.dpu.interface import (
    EXTENDED_OPCODE,
    IRAM_BASE,
    MRAM_BASE,
    MULTIPLY_FUNCTION,
    MULTIPLY_OPCODE,
    PACKED_OPCODE,
    REGISTERS,
    REISSUE_CYCLES,
    RETIRED,
    SPECIAL_OPCODE,
    WRAM_BASE,
    Extended,
    Packed,
    Space,
    Special,
)
from nearmem.host_driver.blocks.dpu.driver import DpuDriver
from nearmem.models.machine import Machine
from nearmem.models.reference.dpu import (
    divide_step,
    dot_product,
    multiply_step,
    narrow_product,
    rounding_shift,
    sigmoid,
    sum_with_carry,
)
from nearmem.sims.blocks.dpu.native import open_bus
from tests.hdl.dpu.assembly import LOAD, OP, STORE, bits

_MRAM_BYTES = 2900 << 10  # as much of the bank as these tests use


def trace_of(bus, unit=0, first=0):
    count = int(bus.read_memory(unit, Space.TRACE, 0, 8).view(np.uint64)[0])
    return bus.read_memory(unit, Space.TRACE, 8 + 8 * first, 8 * (count - first))


class LockstepDpu(DpuDriver):
    def __init__(self, config):
        bus = open_bus(Machine(dpu=config), 1, trace_limit=1 << 30)
        super().__init__(bus, config, max_cycles=10_000_000)
        self.compared, self._carries = 0, [0] * config.tasklets
        self._registers = [[0] * 32 for _ in range(config.tasklets)]

    def _memories(self):
        wram = self._get(0, WRAM_BASE, self.config.wram_bytes)
        return wram, self._get(0, MRAM_BASE, _MRAM_BYTES)

    def _start(self, program):
        self._oracle = _Oracle(
            program, self.config, self._registers, self._carries, *self._memories()
        )
        super()._start(program)

    def _take_output(self):  # which is the first to write to a DPU that has stopped
        self._left = self._memories()
        return super()._take_output()

    def _finish(self):
        launch, oracle = super()._finish(), self._oracle
        retired = RETIRED.unpack(trace_of(self.bus, first=self.compared))
        for record in zip(*(retired[name].tolist() for name in RETIRED.fields), strict=True):
            oracle.follow(*record)
        self.compared += len(retired["pc"])
        assert launch.counters["instructions"] == len(retired["pc"])
        assert (launch.counters["dma_transfers"], launch.counters["dma_bytes"]) == oracle.moved
        assert oracle.pcs == [None] * self.program.tasklets
        np.testing.assert_array_equal(self._left[0], oracle.wram)
        np.testing.assert_array_equal(self._left[1], oracle.mram)
        left = self.bus.read_words(0, REGISTERS.windows["gprs"].address, 32 * self.program.tasklets)
        assert left.reshape(-1, 32).tolist() == self._registers[: self.program.tasklets]
        return launch


def _is_extended(word):
    opcode, funct3 = word & 0x7F, bits(word, 14, 12)
    is_pair = opcode in (LOAD, STORE) and funct3 == 3
    is_scaled = (opcode, word >> 25) == (OP, 0x10)
    return opcode in (EXTENDED_OPCODE, PACKED_OPCODE) or is_pair or is_scaled


class _Oracle:
    def __init__(self, program, config, registers, carries, wram, mram):
        self._config, self._carries, self._retired = config, carries, 0
        self._wake_ups = [0] * 32  # or -1 for a tasklet that sleeps
        self.wram, self.mram, self.moved = wram, mram, (0, 0)
        self.pcs = [IRAM_BASE] * program.tasklets
        self._words, self._registers = np.frombuffer(program.code, "<u4").tolist(), registers
        self._locks, self._at_barrier, self._clocks = set(), set(), {}
        self._cores = [Uc(UC_ARCH_RISCV, UC_MODE_RISCV32) for _ in self.pcs]
        for core, values in zip(self._cores, registers, strict=False):
            core.ctl_set_tcg_buffer_size(1 << 22)
            core.mem_map(IRAM_BASE, 1 << 16)
            core.mem_write(IRAM_BASE, program.code)
            core.mem_map_ptr(WRAM_BASE, wram.nbytes, UC_PROT_ALL, wram.ctypes.data)
            for number, value in enumerate(values):
                core.reg_write(UC_RISCV_REG_X0 + number, value)

    def follow(self, value, place, rd, tasklet):
        pc, core, registers = self.pcs[tasklet], self._cores[tasklet], self._registers[tasklet]
        assert IRAM_BASE + 4 * place == pc and tasklet not in self._at_barrier
        assert self._wake_ups[tasklet] >= 0
        self._retired += 1
        word = self._words[place]
        named = bits(word, 11, 7)
        is_custom = word & 0x7F in (MULTIPLY_OPCODE, SPECIAL_OPCODE)
        if is_custom or _is_extended(word):
            self.pcs[tasklet] += 4
            shown = value if rd else None
            result = (
                self._custom(tasklet, word, shown) if is_custom else self._extended(tasklet, word)
            )
            if result is not None and named:
                core.reg_write(UC_RISCV_REG_X0 + named, result)
        else:
            core.emu_start(pc, 0, count=1)
            self.pcs[tasklet] = core.reg_read(UC_RISCV_REG_PC)
        if rd:
            registers[rd] = value
        expected = core.reg_read(UC_RISCV_REG_X0 + named)
        assert rd in (0, named) and registers[named] == expected, (
            f"tasklet {tasklet} at {pc:#x}, {word:#010x}: x{rd} = {value:#x}, not {expected:#x}"
        )

    def _extended(self, tasklet, word):
        registers, (rd, rs2) = self._registers[tasklet], (bits(word, 11, 7), bits(word, 24, 20))
        a, b = registers[bits(word, 19, 15)], registers[rs2]
        opcode, funct3, funct7 = word & 0x7F, bits(word, 14, 12), word >> 25
        if opcode == OP:
            return (a * 2 ** (funct3 // 2) + b) % 2**32
        if opcode in (LOAD, STORE):
            offset = (funct7 << 5 | (rs2 if opcode == LOAD else rd)) - (word >> 31 << 12)
            pair = self.wram[a + offset - WRAM_BASE :][:8].view("<u4")
            if opcode == STORE:
                pair[:] = registers[rs2 : rs2 + 2] if rs2 else 0
                return None
            return self._set_pair(tasklet, rd, int(pair.view("<u8")[0]))
        if opcode == PACKED_OPCODE:
            total, left = (self._pair(tasklet, each) for each in (rd, bits(word, 19, 15)))
            if funct3 == Packed.ROUND:
                return rounding_shift(left, b % 32)
            right, a_bits = (self._pair(tasklet, rs2), 16) if funct3 == Packed.DOT4 else (b, 32)
            return self._set_pair(tasklet, rd, dot_product(total, left, right, a_bits=a_bits))
        match funct3:
            case Extended.ADD_CARRY:
                carry = self._carries[tasklet] if funct7 & 1 else None
                total, self._carries[tasklet] = sum_with_carry(a, b, carry, subtracts=funct7 >= 32)
                return total
            case Extended.MULTIPLY_STEP:
                total, is_last = multiply_step(registers[rd], a, b, funct7)
                self.pcs[tasklet] += 4 * (31 - funct7) * is_last
                return total
            case Extended.DIVIDE_STEP:
                return divide_step(a, b)
        return 32 - a.bit_length()

    def _pair(self, tasklet, even):
        low, high = self._registers[tasklet][even : even + 2]
        return (high << 32 | low) if even else 0

    def _set_pair(self, tasklet, even, value):
        """The trace shows only the low word. Later instructions, and the end, show the high one."""
        if even:
            self._registers[tasklet][even + 1] = value >> 32
            self._cores[tasklet].reg_write(UC_RISCV_REG_X0 + even + 1, value >> 32)
        return value % 2**32

    def _custom(self, tasklet, word, shown):
        a, b, third = (self._registers[tasklet][bits(word, at + 4, at)] for at in (15, 20, 7))
        funct3, funct7 = bits(word, 14, 12), word >> 25
        if word & 0x7F == MULTIPLY_OPCODE:
            function = MULTIPLY_FUNCTION.decode(funct7 << 3 | funct3)
            return (function.pop("step") * third + narrow_product(a, b, **function)) % 2**32
        match funct3:
            case Special.DMA_READ | Special.DMA_WRITE:
                ends = self.wram[a - WRAM_BASE :][:third], self.mram[b - MRAM_BASE :][:third]
                np.copyto(*ends[:: 1 if funct3 == Special.DMA_READ else -1])
                self.moved = self.moved[0] + 1, self.moved[1] + third
            case Special.SIGMOID:
                return int(sigmoid(a - (a >> 31 << 32)))
            case Special.QUERY if not funct7:
                return tasklet
            case Special.QUERY if funct7 == 2:  # the one just before it is still committing
                assert shown in (None, self._retired - 1, self._retired - 2)
                return shown
            case Special.BARRIER if funct7:
                self._wake_ups[tasklet] -= 1
            case Special.UNLOCK if funct7:
                self._wake_ups[a % 32] = min(self._wake_ups[a % 32] + 1, 1)
            case Special.QUERY if shown is not None:  # only the RTL knows the time
                assert shown >= self._clocks.get(tasklet, -REISSUE_CYCLES) + REISSUE_CYCLES
                self._clocks[tasklet] = shown
                return shown
            case Special.LOCK if funct7:
                was_taken = a % self._config.locks in self._locks
                self._locks.add(a % self._config.locks)
                return int(was_taken)
            case Special.LOCK:
                assert a % self._config.locks not in self._locks
                self._locks.add(a % self._config.locks)
            case Special.UNLOCK:
                self._locks.discard(a % self._config.locks)
            case Special.BARRIER:
                self._at_barrier.add(tasklet)
                if len(self._at_barrier) == len(self.pcs):
                    self._at_barrier.clear()
            case Special.STOP:
                self.pcs[tasklet] = None
        return None
