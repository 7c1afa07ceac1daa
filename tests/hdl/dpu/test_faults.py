import re

import numpy as np
import pytest

from nearmem.hdl.dpu.interface import IRAM_BASE, MRAM_BASE, REGISTERS, WRAM_BASE, Fault, Special
from nearmem.host_driver.blocks.dpu.driver import DpuDriver
from nearmem.host_driver.blocks.dpu.faults import DpuFault
from nearmem.host_driver.blocks.registers import Registers
from nearmem.models.errors import DeviceError
from nearmem.models.machine import Machine
from nearmem.models.machine.dpu import DpuConfig
from nearmem.sims.blocks.dpu.native import open_bus
from tests.hdl.dpu import DEFAULT, VARIANT, rtl_dpus
from tests.hdl.dpu.assembly import (
    JALR,
    LOAD,
    NOP,
    OP,
    OP_IMM,
    STOP,
    addi,
    assembled,
    branch,
    dma,
    i_type,
    jal,
    li,
    r_type,
    special,
    store,
)
from tests.hdl.dpu.test_instructions import fault_of

PROGRAM = """
volatile uintptr_t zero;
DPU_MRAM int far[4];
int result, deep(int n);
static void culprit(void) {{
  {}
}}
int deep(int n) {{ volatile int a[8] = {{n}}; return n ? deep(n - 1) * a[zero] : 0; }}
int main(void) {{
  if (dpu_tasklet() == 5) culprit();
  dpu_barrier();
}}"""
HERE = r"at pc 0x10[0-9a-f]{4} in culprit \(kernel.c:7\)"
OTHERS = r"tasklets 0, 1, 2, 3, 4, 6, 7 waiting at a barrier at pc \w+ in main \(kernel.c:12\)"


@pytest.mark.parametrize(
    ("statement", "cause", "message"),
    [
        ('__asm__(".word 0xffffffff");', "ILLEGAL_INSTRUCTION", f"5 {HERE}: illegal .* 0xffffffff"),
        ("result = *(int *)(zero + 4);", "BAD_ADDRESS", f"tasklet 5 {HERE}: bad address 0x4; "),
        ("*(int *)0 = 1;", "BAD_ADDRESS", f"tasklet 5 {HERE}: bad address 0x0; "),
        ("far[1] = 1;", "BAD_ADDRESS", f"5 {HERE}: bad address 0x80000004; that is MRAM"),
        (
            "dpu_read(dpu_scratch, far, 12);",
            "BAD_DMA",
            f"5 {HERE}: bad DMA of 12 B from MRAM at 0x80000000 to WRAM at 0x202",
        ),
        ("dpu_write(0, &result, 8);", "BAD_DMA", "8 B from WRAM at 0x20000. to MRAM at 0x0;"),
        ("dpu_sleep();", "DEADLOCK", f"{OTHERS}; tasklet 5 asleep {HERE}"),
        ("memset(0, 1, zero + 1);", "BAD_ADDRESS", "address 0x0; .* a store of 1 B"),
        ("((void (*)(void))zero)();", "BAD_JUMP", f"tasklet 5 {HERE}: bad jump"),
        (
            "result = deep(99);",
            "STACK_OVERFLOW",
            r"5 at pc \w+ in deep .*: stack overflow; its 1,024",
        ),
        ("dpu_assert(zero);", "BREAKPOINT", f"tasklet 5 {HERE}: failed assertion"),
        (
            "dpu_lock(3); dpu_lock(3);",
            "DEADLOCK",
            f"{OTHERS}; tasklet 5 waiting for a mutex {HERE}",
        ),
        ("dpu_barrier();", "DEADLOCK", "deadlock: tasklets 0, .* finished; tasklet 5 waiting at a"),
        (
            "while (!zero) continue;",
            "HALTED",
            f"limit of cycles: {OTHERS}; tasklet 5 running {HERE}",
        ),
    ],
    ids=lambda value: value if value.isupper() else "",
)
def test_a_fault_names_its_tasklet_pc_and_function(source, statement, cause, message):
    with rtl_dpus(max_cycles=50_000) as dpus:
        dpus.load(source(PROGRAM.format(statement)), tasklets=8)
        with pytest.raises(DpuFault) as raised:
            dpus.launch()
        assert raised.value.cause == Fault[cause]
        assert re.search(message, str(raised.value)), raised.value
        # Nothing of it stays: no lock, no sleeper.
        dpus.load(assembled([addi(1, 0, 3), special(Special.LOCK, rs1=1), STOP], DEFAULT))
        assert dpus.launch().counters["instructions"] == 3


def test_the_fault_says_which_dpu_and_what_it_had_printed(source):
    with rtl_dpus(count=3) as dpus:
        dpus.load(
            source('int ok; int main(void) { printf("so far"); dpu_assert(ok); }'), tasklets=1
        )
        dpus.scatter("ok", [1, 1, 0])
        with pytest.raises(DpuFault, match=r"(?s)^DPU 2: tasklet 0 .*printed:\nso far$"):
            dpus.launch()


def test_the_edges_of_wram(config):
    end = WRAM_BASE + config.wram_bytes
    addresses = [*range(WRAM_BASE - 4, WRAM_BASE + 4), *range(end - 4, end + 4)]
    with rtl_dpus(config) as dpus:
        for address in [*addresses, *(WRAM_BASE ^ 1 << bit for bit in range(15, 32))]:
            for size in range(3 + config.has_wide_loads):
                sound = WRAM_BASE <= address < end and address % (1 << size) == 0
                for access in (i_type(LOAD, size, 2, 1, 0), store(size, 1, 2, 0)):
                    fault = fault_of(dpus, [*li(1, address), access, STOP])
                    assert fault == (Fault.NONE if sound else Fault.BAD_ADDRESS), (address, size)


def test_the_edges_of_dma(config):
    wram_end, mram_end = WRAM_BASE + config.wram_bytes, MRAM_BASE + config.mram_bytes
    sound = [(WRAM_BASE, MRAM_BASE, 8), (wram_end - 2048, mram_end - 2048, 2048)]
    bad = [
        *((WRAM_BASE, MRAM_BASE, size) for size in (0, 1, 2, 4, 12, 2056, 4096 + 8, 2**31 + 8, -8)),
        *((at, MRAM_BASE, 16) for at in (0, WRAM_BASE - 8, WRAM_BASE + 4, wram_end - 8, MRAM_BASE)),
        *((WRAM_BASE, at, 16) for at in (0, MRAM_BASE - 8, MRAM_BASE + 4, mram_end - 8, -16)),
        (WRAM_BASE + (1 << 18), MRAM_BASE, 8),
        (WRAM_BASE, MRAM_BASE + (1 << 30), 8),
    ]
    with rtl_dpus(config) as dpus:
        for which in (Special.DMA_READ, Special.DMA_WRITE):
            for operands in sound + bad:
                fault = fault_of(dpus, [*dma(which, *operands), STOP])
                assert fault == (Fault.BAD_DMA if operands in bad else Fault.NONE), operands
        assert dpus.account.counters["dma_transfers"] == 2 * len(sound)


def test_the_edges_of_iram(config):
    size = config.iram_bytes

    def ending_in(*words):
        return [jal(0, size - 4 * len(words)), *[0] * (size // 4 - 1 - len(words)), *words]

    def jump_to(address):
        return [*li(1, address), i_type(JALR, 0, 0, 1, 0), STOP]

    sound = [ending_in(STOP), jump_to(IRAM_BASE + 13), [branch(1, 0, 0, -6), STOP]]
    bad = [
        ending_in(NOP),
        ending_in(branch(0, 0, 0, 8), STOP),
        *([jump] for by in (-4, 2) for jump in (jal(0, by), branch(0, 0, 0, by))),
        *([jal(0, 1 << bit)] for bit in range(15, 21)),
        *(jump_to(at) for at in (12, IRAM_BASE + 14, IRAM_BASE + size, IRAM_BASE + 12 + 2**31)),
    ]
    with rtl_dpus(config) as dpus:
        assert [fault_of(dpus, words) for words in sound] == [Fault.NONE] * len(sound)
        assert [fault_of(dpus, words) for words in bad] == [Fault.BAD_JUMP] * len(bad)


@pytest.mark.parametrize("tasklet", [0, 23])
def test_each_tasklet_has_its_own_stack_limit(tasklet):
    limit = WRAM_BASE + 64 * tasklet
    others_stop = [special(Special.QUERY, 3), addi(3, 3, -tasklet), branch(0, 3, 0, 8), STOP]
    words = [*others_stop, *li(1, limit), addi(4, 1, -8), addi(2, 1, 0), addi(2, 2, -1), STOP]
    with rtl_dpus() as dpus:
        dpus.load(assembled(words, DEFAULT, 24, stacks=WRAM_BASE, stack_bytes=64))
        with pytest.raises(DpuFault, match=f"tasklet {tasklet} at pc 0x100020 .*stack overflow"):
            dpus.launch()


def test_nothing_takes_effect_after_a_fault():
    """Tasklet t stores a byte at t, in consecutive cycles, but the fifth at a bad address."""
    own = [special(Special.QUERY, 1), addi(2, 1, -4), i_type(OP_IMM, 3, 2, 2, 1)]
    far = [i_type(OP_IMM, 1, 2, 2, 30), *li(3, WRAM_BASE)]
    add = [r_type(OP, 0, 3, 3, 1), r_type(OP, 0, 3, 3, 2)]
    with rtl_dpus() as dpus:
        dpus.load(
            assembled([*own, *far, *add, addi(4, 0, 7), store(0, 3, 4, 0), STOP], DEFAULT, 16)
        )
        with pytest.raises(DpuFault, match=r"tasklet 4 .* bad address 0x40200004"):
            dpus.launch()
        assert dpus.gather("wram", count=16)[0].tolist() == [7] * 4 + [0] * 12


@pytest.mark.parametrize("which", [Special.DMA_READ, Special.DMA_WRITE])
def test_an_error_from_the_bank_is_a_fault(monkeypatch, which):
    """The bank is smaller than the block was built for."""
    monkeypatch.setattr(DpuConfig, "gateware", lambda self: DEFAULT)
    bus = open_bus(Machine(dpu=DpuConfig(mram_kib=4)), 1)
    last_only = [special(Special.QUERY, 3), addi(3, 3, -6), branch(0, 3, 0, 8), STOP]
    with DpuDriver(bus, DEFAULT) as dpus:
        words = [*last_only, *dma(which, WRAM_BASE, MRAM_BASE + 4096, 64), NOP, STOP]
        dpus.load(assembled(words, DEFAULT, 7))
        with pytest.raises(DpuFault, match=r"tasklet 6 at pc 0x100028 .*bank answered"):
            dpus.launch()


def test_a_running_dpu_refuses_the_host_and_a_new_driver_halts_it():
    with rtl_dpus() as dpus:
        dpus.load(assembled([jal(0, 0)], DEFAULT))
        dpus.submit()
        registers = Registers(dpus.bus, 0, REGISTERS)
        for name in REGISTERS.windows:
            with pytest.raises(DeviceError, match="SLVERR"):
                registers.write_window(name, 0, np.full(1, STOP, np.uint32))
        registers.write("start", 0b110)
        dpus.bus.advance(1_000_000)
        assert (registers.fields("status")["running"], registers.read("alive")) == (1, 1)

        again = DpuDriver(dpus.bus, DEFAULT)
        assert registers.fields("status") == {"running": 0, "fault": Fault.HALTED, "tasklet": 0}
        assert registers.read_window("wram", 0, 4).tolist() == [0] * 4
        assert fault_of(again, [STOP]) == Fault.NONE
        registers.write("halt", 1)
        assert registers.fields("status")["fault"] == Fault.NONE


def test_dpus_can_be_used_again_after_ctrl_c(monkeypatch):
    def interrupted(deadline_ps):
        raise KeyboardInterrupt

    with rtl_dpus(count=2) as dpus:
        dpus.load(assembled([jal(0, 0)], DEFAULT))
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(dpus.bus, "wait", interrupted)
            dpus.launch()
        dpus.load(assembled([NOP, STOP], DEFAULT))
        assert dpus.launch().counters["instructions"] == 4


def test_windows_end_where_their_memories_do():
    with rtl_dpus(VARIANT) as dpus:
        registers, word = Registers(dpus.bus, 0, REGISTERS), np.ones(1, np.uint32)
        for name, size in (("iram", VARIANT.iram_bytes), ("wram", VARIANT.wram_bytes)):
            registers.write_window(name, size - 4, word)
            with pytest.raises(DeviceError, match="SLVERR"):
                registers.write_window(name, size, word)
        with pytest.raises(DeviceError, match="SLVERR"):
            registers.write_window("sigmoid", 0, word)
        with pytest.raises(DeviceError, match=r"built with tasklets = 32, but the machine .* 24"):
            DpuDriver(dpus.bus, DEFAULT)
