"""The modules that stand for large memories in the exported Verilog."""

import json
import random
import re

import pytest
from amaranth.hdl import Cat, Module
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out
from amaranth.sim import Simulator

import nearmem
from nearmem.hdl.dpu.interface import REGISTERS
from nearmem.hdl.fpga.export import export_verilog
from nearmem.hdl.lib.design import Design
from nearmem.hdl.lib.fifo import Ram
from nearmem.hdl.lib.streams import Channel
from nearmem.host_driver.tools import run_tool
from nearmem.sims.fpga.tools import find_tool

INPUT_BITS = {"a": 9, "b": 9, "c": 9, "enables": 6, "value": 72}
ENTRY = Channel(low=60, high=12)


class Memories(wiring.Component):
    """One of each kind."""

    def __init__(self, config=None):
        super().__init__({name: In(bits) for name, bits in INPUT_BITS.items()} | {"y": Out(208)})

    def elaborate(self, platform):
        m, words = Module(), []

        def add(name, width, depth, writes, reads, granularity=None):
            m.submodules[name] = ram = memory.Memory(shape=width, depth=depth, init=[])
            write = ram.write_port(granularity=granularity)
            m.d.comb += [write.addr.eq(writes), write.en.eq(self.enables)]
            m.d.comb += write.data.eq(self.value)
            for number, (address, how) in enumerate(reads):
                domain, sees = "comb" if how == "comb" else "sync", [write] * (how == "new")
                read = ram.read_port(domain=domain, transparent_for=sees)
                m.d.comb += read.addr.eq(address)
                if how != "comb":
                    m.d.comb += read.en.eq(self.enables[4 + number])
                words.append(read.data)

        add("masked", 32, 512, self.a, [(self.b, "new"), (self.c, "old")], granularity=8)
        add("single", 32, 500, self.a, [(self.a, "old")])
        add("small", 8, 32, self.a, [(self.b, "old")])
        add("unclocked", 32, 64, self.a, [(self.b, "comb")])
        banks, entry, stored = Ram(m, ENTRY, 512, "sync"), ENTRY.create(), ENTRY.create()
        m.d.comb += Cat(entry.low, entry.high).eq(self.value)
        banks.write(self.a ^ 1, entry, ~self.enables[0])
        banks.read(self.b ^ 2, stored, ~self.enables[5])
        m.d.comb += self.y.eq(Cat(*words, stored.low, stored.high))
        return m


@pytest.fixture(scope="module")
def verilog():
    return export_verilog(Design(f"{__name__}:Memories", nearmem.Machine().dpu, REGISTERS))


def test_only_large_clocked_memories_get_modules_and_banks_share_one(verilog):
    assert re.findall(
        r"^// (\d+ words.*?)\..*\n.*\nmodule nearmem_dpu_core_(\w+)", verilog, re.M
    ) == [
        ("512 words of 32 bits, 2R1W", "masked"),
        ("500 words of 32 bits, 1RW", "single"),
        ("512 words of 72 bits, 1R1W", "low_ram"),
    ]


def test_the_modules_do_what_amaranths_memories_do(verilog, tmp_path):
    rng, design, expected = random.Random(0), Memories(), []
    cases = [
        {name: rng.getrandbits(bits) for name, bits in INPUT_BITS.items()}
        | {name: rng.choice([0, 1, 2, 3, 259]) for name in "abc"}
        for _ in range(200)
    ]
    # A read port has no value until it has read.
    cases[0]["enables"], cases[1]["enables"] = 0b110000, 0

    async def bench(context):
        for case in cases:
            for name, value in case.items():
                context.set(getattr(design, name), value)
            await context.tick()
            expected.append(context.get(design.y))

    simulator = Simulator(design)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()

    steps = [" ".join(f"{name} = 72'd{value};" for name, value in case.items()) for case in cases]
    lines = [
        "module bench; reg clk = 0; wire [207:0] y;",
        *(f"reg [{bits - 1}:0] {name};" for name, bits in INPUT_BITS.items()),
        f"nearmem_dpu dut({', '.join(f'.{n}({n})' for n in (*INPUT_BITS, 'y', 'clk'))});",
        "initial begin",
        *(f'#1 {step} #1 clk = 1; #1 clk = 0; $display("%h", y);' for step in steps),
        "end endmodule",
    ]
    (tmp_path / "all.v").write_text("\n".join([verilog, *lines]))
    run_tool(["iverilog", "-g2005", "-s", "bench", "all.v"], tmp_path)
    printed = run_tool(["vvp", "a.out"], tmp_path).split()
    assert [int(each, 16) for each in printed[1:]] == expected[1:]


def test_an_fpga_tool_infers_block_ram_from_them(verilog, tmp_path):
    (tmp_path / "top.v").write_text(verilog)
    script = (
        "read_verilog top.v; synth_ecp5 -top nearmem_dpu -noflatten -run coarse:map_ffram; "
        "tee -o cells.json stat -json"
    )
    run_tool([find_tool("yosys"), "-q", "-p", script], tmp_path)
    modules = json.loads((tmp_path / "cells.json").read_text())["modules"]
    for name, block_rams in (("masked", 2), ("single", 1), ("low_ram", 2)):
        cells = modules[f"\\nearmem_dpu_core_{name}"]["num_cells_by_type"]
        assert sum(count for kind, count in cells.items() if "16KD" in kind) == block_rams, cells
