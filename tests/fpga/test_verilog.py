"""The export's rewriting of Verilog changes how it reads, and not what it computes."""

import operator
import random
import re

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.sim import Simulator

from nearmem.hdl.fpga.export.verilog import reviewable
from nearmem.hdl.lib.netlist import to_rtlil, to_verilog
from nearmem.host_driver.tools import run_tool

INPUT_BITS = {"a": 1, "b": 1, "c": 3, "d": 3, "e": 5}
OUTPUTS, OUTPUT_BITS = 240, 7
BINARY = [
    getattr(operator, name)
    for name in ["add", "sub", "mul", "and_", "or_", "xor", "eq", "ne", "lt", "ge"]
]
BINARY += [operator.and_, operator.or_, Cat, lambda x, y: x << y[:2], lambda x, y: x >> y[:2]]
UNARY = [operator.invert, operator.invert, operator.neg, lambda x: x.as_signed(), lambda x: x[-1]]
UNARY += [lambda x: x.any(), lambda x: x.all(), lambda x: x.xor(), lambda x: x[:2]]


class Expressions(wiring.Component):
    def __init__(self):
        inputs = {name: In(bits) for name, bits in INPUT_BITS.items()}
        super().__init__({**inputs, "y": Out(OUTPUTS * OUTPUT_BITS)})

    def elaborate(self, platform):
        m, rng = Module(), random.Random(0)

        def tree(depth):
            if not depth:
                return rng.choice([*(getattr(self, name) for name in INPUT_BITS), Const(2)])
            operands = (tree(rng.randrange(depth)) for _ in range(2))
            return rng.choice(
                [
                    lambda: rng.choice(UNARY)(tree(depth - 1)),
                    lambda: rng.choice(BINARY)(tree(depth - 1), next(operands)),
                    lambda: rng.choice(BINARY)(next(operands), tree(depth - 1)),
                    lambda: Mux(tree(depth - 1), *operands),
                ]
            )()

        for number in range(OUTPUTS):
            result = Signal(rng.randint(1, OUTPUT_BITS), name=f"result{number}")
            m.d.comb += self.y.word_select(number, OUTPUT_BITS).eq(result)
            if number % 4:
                m.d.comb += result.eq(tree(3))
                continue
            with m.If(tree(2).as_unsigned()):
                m.d.comb += result.eq(tree(2))
        return m


def test_random_expressions_keep_their_values(tmp_path):
    rng, design, expected = random.Random(1), Expressions(), []
    cases = [{name: rng.getrandbits(bits) for name, bits in INPUT_BITS.items()} for _ in range(40)]

    async def bench(context):
        for case in cases:
            for name, value in case.items():
                context.set(getattr(design, name), value)
            expected.append(context.get(design.y))

    simulator = Simulator(design)
    simulator.add_testbench(bench)
    simulator.run()

    raw = to_verilog(to_rtlil(Expressions(), "dut")[0])
    verilog = reviewable(raw)
    assert verilog.count("assign") < 0.8 * raw.count("assign") and "\\" not in verilog
    steps = [" ".join(f"{name} = {value};" for name, value in case.items()) for case in cases]
    lines = [
        "module bench;",
        *(f"reg [{bits - 1}:0] {name};" for name, bits in INPUT_BITS.items()),
        f"wire [{len(design.y) - 1}:0] y;",
        f"dut dut({', '.join(f'.{name}({name})' for name in (*INPUT_BITS, 'y'))});",
        "initial begin",
        *(f'#1 {step} #1 $display("%h", y);' for step in steps),
        "end endmodule",
    ]
    (tmp_path / "all.v").write_text("\n".join([verilog, *lines]))
    run_tool(["iverilog", "-g2005", "-s", "bench", "all.v"], tmp_path)
    printed = re.findall(r"\w+", run_tool(["vvp", "a.out"], tmp_path))
    assert [int(each, 16) for each in printed] == expected
