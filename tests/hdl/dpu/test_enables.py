"""The DPU reads a memory, and loads the packed units' registers, only for what needs them."""

from collections import Counter
from random import Random

from amaranth.hdl import Fragment
from amaranth.sim import Simulator

from nearmem.hdl.dpu.interface import MRAM_BASE, PACKED_OPCODE, WRAM_BASE, Packed, Special
from nearmem.hdl.dpu.top import Dpu
from tests.hdl.dpu import VARIANT
from tests.hdl.dpu.assembly import LOAD, OP, STOP, addi, dma, i_type, r_type, special, store
from tests.hdl.parts import Parts

CONFIG = VARIANT.model_copy(update={"tasklets": 2, "iram_kib": 1, "wram_kib": 2, "sigmoid": "lut"})
PROGRAM = [
    *dma(Special.DMA_WRITE, WRAM_BASE, MRAM_BASE, 16),  # which sets x5, x6 and x7
    addi(2, 0, 64),
    i_type(LOAD, 3, 8, 5, 0),
    store(3, 5, 8, 8),
    r_type(OP, 0, 10, 0, 9),
    special(Special.SIGMOID, 11, 10),
    r_type(PACKED_OPCODE, Packed.DOT4, 12, 8, 6),
    r_type(PACKED_OPCODE, Packed.DOT2, 12, 8, 7),
    r_type(PACKED_OPCODE, Packed.ROUND, 14, 12, 2),
    STOP,
]


def test_each_word_is_read_once_and_each_packed_stage_is_loaded_once():
    dpu = Dpu(CONFIG)
    parts = Parts(Fragment.get(dpu, None))
    packed = {
        name: register
        for name, register in parts.registers.items()
        if name.startswith(("pipeline.dot.s", "pipeline.rounding.s"))
    }
    reads, loads, random = Counter(), Counter(), Random(0)

    async def testbench(context):
        for place, word in enumerate(PROGRAM):
            context.set(parts.memories["pipeline.frontend.iram"].data[place], word)
        for ready in dpu.m_axi.aw.ready, dpu.m_axi.w.ready:
            context.set(ready, 1)
        context.set(dpu.registers["start"].value, 1)
        for _ in range(11 * len(PROGRAM) + 80):
            for name, memory in parts.memories.items():
                ports = (port for port in memory.read_ports if port.domain == "sync")
                reads[name.rpartition(".")[2]] += sum(context.get(port.en) for port in ports)
            # With a random value in it, a load of the value that a register had shows too.
            for register in packed.values():
                context.set(register, random.getrandbits(len(register)))
            before = {name: context.get(register) for name, register in packed.items()}
            has_written = context.get(dpu.m_axi.w.valid & dpu.m_axi.w.last)
            await context.tick()
            context.set(dpu.m_axi.b.valid, has_written)
            loads.update(name for name, each in packed.items() if context.get(each) != before[name])
        assert context.get(dpu.idle)

    simulator = Simulator(parts.fragment)
    simulator.add_clock(1e-9)
    simulator.add_testbench(testbench)
    simulator.run()
    steps = len(PROGRAM)
    # The DMA reads four words and the load one row. The sources name 11 even and 15 odd registers.
    assert +reads == {
        **{"pcs": steps, "iram": steps, "even": 11, "odd": 15},
        **{"limits": 1, "table": 1, "order": 1, "wram": 4 + 1},
    }
    assert loads == {name: 2 if ".dot." in name else 1 for name in packed}
