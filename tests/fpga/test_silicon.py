"""`nearmem synth --liberty`."""

from typing import ClassVar

import pytest
from amaranth.hdl import Module, Signal
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

import nearmem
from nearmem.hdl.dpu.interface import REGISTERS
from nearmem.hdl.lib.design import BLOCKS, Design, block_design
from nearmem.models.machine.files import presets
from nearmem.sims.silicon import estimate, mapping, timing
from nearmem.sims.silicon.library import read_library
from nearmem.sims.silicon.mapping import Instance, Mapped
from tests.fpga.tiny_library import liberty

TABLE = wiring.Signature({"address": In(6), "write": In(1), "value": In(32), "word": Out(32)})


class Table(wiring.Component):
    size: ClassVar = {"shape": 32, "depth": 64}

    def __init__(self):
        super().__init__(TABLE)

    def elaborate(self, platform):
        m = Module()
        m.submodules.words = words = memory.Memory(**self.size, init=[])
        write, read = words.write_port(), words.read_port()
        m.d.comb += [write.addr.eq(self.address), write.en.eq(self.write)]
        m.d.comb += [write.data.eq(self.value), self.word.eq(read.data)]
        m.d.sync += (last := Signal(6, reset_less=True)).eq(self.address)
        m.d.comb += read.addr.eq(last)
        return m


class Toy(wiring.Component):
    """Two equal tables, and one XOR gate between a word's bit and a register."""

    def __init__(self, config):
        super().__init__({"tables": Out(TABLE).array(2), "bit": In(1), "y": Out(1)})

    def elaborate(self, platform):
        m = Module()
        for number, port in enumerate(self.tables):
            m.submodules[f"table{number}"] = table = Table()
            wiring.connect(m, wiring.flipped(port), table)
        parity = Signal(reset_less=True)
        later = Signal(reset_less=True)
        m.d.sync += [parity.eq(self.bit ^ table.word[3]), later.eq(parity)]
        m.d.comb += self.y.eq(later)
        return m


@pytest.fixture
def toy(cli, tmp_path, monkeypatch):
    """Runs the command with the toy in the place of the DPU."""
    config = nearmem.load_machine(None, {"dpu.clock_mhz": 5000}).dpu
    design = Design(f"{__name__}:Toy", config, REGISTERS)
    monkeypatch.setattr(estimate, "design_of", lambda *_: design)
    monkeypatch.setenv("NEARMEM_CACHE", str(tmp_path / "cache"))

    def run(text, *arguments):
        (path := tmp_path / "my 'cells'; $x.lib").write_text(text)
        return cli("synth", "dpu", "--liberty", path, *arguments)

    return run


def test_a_toy_has_the_area_and_the_clock_that_are_worked_out_by_hand(toy, monkeypatch):
    text = liberty(ps=1000, ff=1000).replace('("XOR")', '("X; shell [x]")')
    result = toy(text, "--json").json
    assert result["cells"] == {"DFF": 14, "X; shell [x]": 1}
    assert result["logic_mm2"] == pytest.approx((14 * 20 + 5) / 1e6)
    # The bit drives the gate and an output, 3 fF: 50 + 9 ps, with a transition of 25 ps.
    assert result["critical_path"] == {
        "start": "table1.words.read_data",
        "end": "parity",
        "gates": 1,
        "clock_to_q_ps": 59,
        "logic_ps": 30 + 3 + 2.5,
        "setup_ps": 7,
    }
    assert (result["fmax_mhz"], result["meets_timing"]) == (round(1e6 / 101.5, 1), True)
    assert (result["sram_bits"], result["sram_um2_per_bit"]) == (2 * 64 * 32, 20 / 8)
    assert result["memories"] == [
        {"module": f"nearmem_dpu_core_table{n}_words", "words": 64, "width": 32, "ports": "1R1W"}
        | {"bits": 2048, "mm2": pytest.approx(2048 * 2 * 2.5 / 1e6)}
        for n in range(2)
    ]

    monkeypatch.setattr(mapping, "map_to_cells", None)  # the cache has the rest
    shown = " ".join(toy(text, "--sram-um2-per-bit", "100", "--paths", "2").out.split())
    for words in ("before layout", "sram_mm2 0.8192 at 100 µm²", "meets the machine's 5000 MHz"):
        assert words in shown
    assert shown.count("→") == 3


def test_small_memories_and_an_inverting_flip_flop_cost_logic(toy, monkeypatch):
    monkeypatch.setattr(Table, "size", {"shape": 4, "depth": 2})
    result = toy(liberty(state="IQN"), "--json").json
    # Each table has two words, the word that was read, and one bit of an address.
    assert (result["sram_bits"], result["flip_flops"]) == (0, 2 * (2 * 4 + 4 + 1) + 2)
    assert result["cells"]["INV"] >= 8


def test_edges_loads_and_transitions_follow_a_path(tmp_path):
    (path := tmp_path / "x.lib").write_text(liberty())
    library = read_library(path)
    kinds = {gate.name: key for key, gate in library.gates.items()}
    instances = [
        Instance(kinds["NAND"], "", {"A": "n", "B": "$true", "Y": "d"}),
        Instance(kinds["INV"], "", {"A": "q", "Y": "n"}),
        Instance("flip_flop", "core.unit.count[3]$_DFF_P_", {"CLK": "clk", "D": "d", "Y": "q"}),
    ]
    looped, out = timing.longest_paths(Mapped(instances, ["clk"], {"y[0]": "n"}), library)
    # q rises into 1 fF, n falls into 2 fF, and d rises into 1 fF.
    assert looped == timing.TimedPath("unit.count", "unit.count", 2, 53, (14 + 1.5) + (18 + 2), 7)
    assert out == timing.TimedPath("unit.count", "y", 1, 53, 14 + 1.5, 8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "one of the arguments --liberty --board is required"),
        (["--liberty", "x", "--board", "ecpix5"], "not allowed with"),
        (["--liberty", "x", "--clock-mhz", "50"], "--clock-mhz needs --board"),
        (["--liberty", "x", "--out", "y"], "--out needs --board"),
        (["--board", "ecpix5", "--paths", "2"], "--paths needs --liberty"),
        (["--liberty", "x", "--sram-um2-per-bit", "0"], "above 0"),
    ],
)
def test_options_that_do_not_fit_are_refused(cli, arguments, message):
    outcome = cli("synth", "dpu", *arguments)
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err


def fastest_clocks(block):
    """For each RTL that a preset gives the block, the preset that clocks it fastest."""
    configs = {name: block_design(block, nearmem.load_machine(name)).config for name in presets()}
    by_clock = sorted(configs, key=lambda name: configs[name].clock_mhz)
    return {configs[name].gateware().model_dump_json(): name for name in by_clock}.values()


@pytest.mark.full
@pytest.mark.parametrize(
    ("block", "preset"), [(block, preset) for block in BLOCKS for preset in fastest_clocks(block)]
)
def test_each_presets_clocks_are_met_on_asap7(data, block, preset):
    if not (data / "asap7").is_dir():
        pytest.skip("needs ASAP7's Liberty files in $NEARMEM_DATA/asap7")
    result = nearmem.map_to_silicon(block, data / "asap7", machine=preset)
    assert result.meets_timing, (result.fmax_mhz, result.critical_path)
