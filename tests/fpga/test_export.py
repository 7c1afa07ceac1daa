"""`nearmem export`, judged by the tools that its users would run."""

import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

import nearmem
from nearmem.hdl.card.design import DESIGNS
from nearmem.hdl.dma.interface import DESCRIPTOR
from nearmem.hdl.lib.design import BLOCKS
from nearmem.host_driver.tools import ZIG, run_tool
from nearmem.sims.fpga.export import design_of
from tests.fpga.builds import built_from_the_sources
from tests.sizes import in_full

SMALLEST = {
    "dpu": "tasklets=1 iram_kib=1 wram_kib=2 mram_kib=4 sigmoid=software dma_setup_cycles=0",
    "pool": "lanes=2 reads_in_flight=2 command_bursts=16 result_bursts=16 address_bits=12",
    "dma": "data_bits=64 tags=4 index_blocks=2 device_bursts=8 foreground_burst=1",
    "card": "units=1 address_bits=16 ring_kib=1",
}
ODD = {
    "dpu": "tasklets=31 iram_kib=3 wram_kib=37 mram_kib=1000 multiplier=32 dma_setup_cycles=63",
    "pool": "lanes=8 reads_in_flight=77 command_bursts=17 result_bursts=999 address_bits=44",
    "dma": "data_bits=128 tags=32 index_blocks=8 device_bursts=256 foreground_burst=255",
    "card": "units=5 address_bits=35 ring_kib=16384",
}
needs_verilator = pytest.mark.skipif(not shutil.which("verilator"), reason="Verilator is missing")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """All three blocks, and the card."""
    folder = tmp_path_factory.mktemp("exported")
    for block in DESIGNS:
        export = partial(nearmem.export, block, machine="fpga")
        built = built_from_the_sources(f"{block}-export", [Path(__file__)], export)
        shutil.copytree(built, folder, dirs_exist_ok=True)
    return folder


def lint(folder, block):
    run_tool(["verilator", "--lint-only", f"nearmem_{block}.vlt", f"nearmem_{block}.v"], folder)


def run_its_testbench(folder, block, simulator="icarus"):
    # Under pytest, cocotb's runner would name its files after this test.
    env = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    command = [sys.executable, f"test_nearmem_{block}.py", simulator]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert (done.returncode, "TESTS=2 PASS=2" in done.stdout) == (0, True), (
        done.stdout + done.stderr
    )
    return done.stdout


@pytest.mark.parametrize("block", BLOCKS)
def test_its_testbench_passes_and_no_large_memory_is_read_while_idle(folder, block, tmp_path):
    def watched(module):
        enables = ", ".join(re.findall(r"input (read\d*_enable);", module[0]))
        reads = f"|{{{enables}}} !== 0 && nearmem_{block}.rst === 0"
        told = f'$display("read: %m %b", nearmem_{block}.idle)'
        return f"{module[0]}  always @(posedge clk) if ({reads}) {told};\n"

    verilog = (folder / f"nearmem_{block}.v").read_text()
    verilog = re.sub(r"(?s)`ifndef NEARMEM.*?(?=endmodule)", watched, verilog)
    (tmp_path / f"nearmem_{block}.v").write_text(verilog)
    shutil.copy(folder / f"test_nearmem_{block}.py", tmp_path)
    seen = set(re.findall(r"read: (\S+) (\w)", run_its_testbench(tmp_path, block)))
    assert seen and not {name for name, idle in seen if idle != "0"}
    assert not {name for name, _ in seen if "indices" in name}, "the DMA's job has no index list"


def test_the_cards_testbench_passes(folder):
    run_its_testbench(folder, "card")


def test_the_cards_units_share_one_module(folder):
    verilog = (folder / "nearmem_card.v").read_text()
    assert re.findall(r"^  nearmem_card_unit (\w+) ", verilog, re.MULTILINE) == ["unit0", "unit1"]


def test_rings_that_do_not_fit_a_card_are_refused(cli, tmp_path):
    refused = cli("export", "card", "--set", "card.address_bits=23", "--out", tmp_path)
    assert (refused.status, list(tmp_path.iterdir())) == (2, [])
    assert "two rings of 4096 KiB take more than half of a unit's 8192 KiB" in refused.err


def test_a_macro_takes_the_place_of_a_memory_that_the_page_lists(folder, tmp_path):
    name = "nearmem_dma_core_dispatcher_word_0"
    assert f"| `{name}` | 32 | 64 | 1R1W | 64 | old |" in (folder / "nearmem_dma.md").read_text()
    macro = f"""`define {name.upper()}
        module {name}(input clk, write_enable, read_enable, input [4:0] write_address, read_address,
                      input [63:0] write_data, output [63:0] read_data);
          reg [63:0] inverted [0:31], word;
          assign read_data = ~word;
          always @(posedge clk) if (write_enable) inverted[write_address] <= ~write_data;
          always @(posedge clk) if (read_enable) word <= inverted[read_address];
          always @(posedge clk) if (read_enable) $display("the macro is read");
        endmodule\n"""
    shutil.copy(folder / "test_nearmem_dma.py", tmp_path)
    (tmp_path / "nearmem_dma.v").write_text(macro + (folder / "nearmem_dma.v").read_text())
    assert "the macro is read" in run_its_testbench(tmp_path, "dma")


@needs_verilator
@pytest.mark.parametrize("block", DESIGNS)
def test_lint_finds_only_what_is_waived(folder, block):
    lint(folder, block)


@pytest.mark.parametrize("block", ["dma", in_full("pool")])
def test_another_process_elsewhere_writes_the_same_bytes(folder, tmp_path, block):
    command = [
        sys.executable,
        "-m",
        "nearmem",
        "export",
        block,
        "--machine",
        "fpga",
        "--out",
        "a b",
    ]
    names = run_tool(command, tmp_path, {"PYTHONHASHSEED": "7"}).splitlines()
    assert len(names) == 8
    for name in names:
        assert (tmp_path / name).read_bytes() == (folder / Path(name).name).read_bytes()


@pytest.mark.parametrize("block", DESIGNS)
def test_names_suit_another_design_and_no_path_leaks(folder, block):
    verilog = (folder / f"nearmem_{block}.v").read_text()
    modules = re.findall(r"^module (\S+?) ?\(", verilog, re.MULTILINE)
    assert all(re.fullmatch(rf"nearmem_{block}\w*", module) for module in modules)
    assert len(set(modules)) == len(modules) > 3
    ports = re.search(rf"module nearmem_{block}\((.*?)\);", verilog, re.DOTALL)[1].split(",")
    memory = "m_axi_unit1" if block == "card" else "m_axi"
    expected = {"clk", "rst", "s_axil_awaddr", f"{memory}_araddr", f"{memory}_wstrb"}
    assert expected <= {*map(str.strip, ports)}
    assert ".py" not in verilog


@pytest.mark.parametrize("block", DESIGNS)
def test_the_verilog_has_names_and_no_memory_contents(folder, block):
    verilog = (folder / f"nearmem_{block}.v").read_text()
    assert "$" not in verilog.replace("$signed", "")
    for_synthesis = re.sub(r"`ifndef SYNTHESIS.*?`endif", "", verilog, flags=re.DOTALL)
    assert set(re.findall(r"\binitial .*", for_synthesis)) == {"initial time_zero_ = 0;"}


def test_a_variable_of_the_source_is_a_net_that_the_logic_uses(folder):
    verilog = (folder / "nearmem_dma.v").read_text()
    assert "assign fits = (span <= host_span) & (span <= device_span);" in verilog


@pytest.mark.parametrize("block", DESIGNS)
def test_its_driver_needs_no_library_on_a_bare_risc_v(folder, block, tmp_path):
    target = "-target riscv32-freestanding -mcpu=generic_rv32+m -O2 -ffreestanding -std=c99"
    source = folder / f"nearmem_{block}_driver.c"
    warnings = "-Wall", "-Wextra", "-pedantic", "-Werror"
    run_tool([*ZIG, "cc", *target.split(), *warnings, "-c", source, "-o", "driver.o"], tmp_path)
    with (tmp_path / "driver.o").open("rb") as file:
        symbols = list(ELFFile(file).get_section_by_name(".symtab").iter_symbols())
    needed = {each.name for each in symbols if each["st_shndx"] == "SHN_UNDEF"} - {""}
    assert needed <= ({"nearmem_dma_open", "nearmem_dma_copy"} if block == "card" else set())


def test_a_wrapper_for_another_block_is_refused(cli, tmp_path):
    refused = cli("export", "dpu", "--wrapper", "ultrascale-plus", "--out", tmp_path)
    assert (refused.status, list(tmp_path.iterdir())) == (2, [])
    assert "does not fit the dpu, which takes litex" in refused.err


@pytest.mark.full
@needs_verilator
@pytest.mark.parametrize("block", ["dma", "card"])
@pytest.mark.parametrize(
    ("wrapper", "port"), [("link-port", "link_bus_master"), ("ultrascale-plus", "s_axis_rq_tuser")]
)
def test_a_wrapper_adds_files_and_changes_none(folder, tmp_path, block, wrapper, port):
    for path in nearmem.export(block, tmp_path, machine="fpga", wrapper=wrapper):
        plain = folder / path.name
        assert not plain.exists() or plain.read_bytes() == path.read_bytes()
    name = f"{block}_{wrapper.replace('-', '_')}"
    assert f"| `{port}` |" in (tmp_path / f"nearmem_{name}.md").read_text()
    lint(tmp_path, name)


def test_all_compile_together(folder, tmp_path):
    instances = "".join(f"  nearmem_{block} {block}();\n" for block in DESIGNS)
    (tmp_path / "all.v").write_text(f"module all;\n{instances}endmodule\n")
    run_tool(["iverilog", "-s", "all", "all.v", *sorted(folder.glob("*.v"))], tmp_path)


def test_fusesoc_builds_the_core(folder, tmp_path):
    places = {f"XDG_{kind}_HOME": str(tmp_path) for kind in ("CACHE", "CONFIG", "DATA")}
    fusesoc = [Path(sys.executable).with_name("fusesoc"), "--cores-root", folder]
    run_tool([*fusesoc, "run", "--target", "icarus", "--build", "nearmem:ip:dma"], tmp_path, places)
    assert list(tmp_path.glob("build/*/icarus/nearmem_ip_dma_*[0-9]"))


def test_the_headers_agree_with_the_driver(folder, tmp_path):
    values = {field.name: 0x9E3779B97F4A7C15 >> 64 - field.bits for field in DESCRIPTOR}
    fields = {f"NEARMEM_DMA_DESCRIPTOR_{name.upper()}": value for name, value in values.items()}
    maps = [design_of(block, "fpga").registers for block in DESIGNS]
    checks = [f"NEARMEM_GET(words, {field}) == {value}u" for field, value in fields.items()]
    checks += [
        f"NEARMEM_{each.block}_{name}_OFFSET == {address}".upper()
        for each in maps
        for name, address in each.addresses.items()
    ]
    source = [
        "#include <stdio.h>",
        *(f'#include "nearmem_{block}.h"' for block in DESIGNS),
        "int main(void) {",
        "uint32_t words[NEARMEM_DMA_DESCRIPTOR_BYTES / 4] = {0};",
        *(f"NEARMEM_SET(words, {field}, UINT64_MAX);" for field in fields),
        *(f"NEARMEM_SET(words, {field}, {value}u);" for field, value in fields.items()),
        'for (int i = 7; i >= 0; i--) printf("%08x", words[i]);',
        f"return !({' && '.join(checks)});}}",
    ]
    (tmp_path / "main.c").write_text("\n".join(source))
    compiler = ["cc"] if shutil.which("cc") else [*ZIG, "cc"]
    run_tool(
        [*compiler, "-std=c99", "-Wall", "-Werror", "-I", folder, "main.c", "-o", "a"], tmp_path
    )
    assert int(run_tool([tmp_path / "a"]), 16) == DESCRIPTOR.encode(**values)


def test_the_page_lists_registers_and_records(folder):
    page = (folder / "nearmem_dma.md").read_text()
    assert "| 0x004 | `irq_enable` | 1 | read/write |" in page
    assert "| 63:0 | `host_address` |" in page
    page = (folder / "nearmem_card.md").read_text()
    for row in "0x3000 | `unit1`", "63:0 | `host_address`", "3:0 | `operation`", "`card.units` | 2":
        assert f"| {row} |" in page


def test_a_file_that_differs_is_replaced_only_by_force(cli, folder, tmp_path, monkeypatch):
    files = {path.name: path.read_text() for path in folder.glob("nearmem_pool*")}
    monkeypatch.setattr("nearmem.sims.fpga.export.export_files", lambda *_: files)
    command = "export", "pool", "--machine", "fpga", "--out", tmp_path
    (header := tmp_path / "nearmem_pool.h").write_text("mine")
    refused = cli(*command)
    assert (refused.status, "another nearmem_pool.h" in refused.err) == (2, True)
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(header, "mine")]
    assert cli(*command, "--force").status == 0
    assert header.read_text() == (folder / header.name).read_text()


@pytest.mark.full
@needs_verilator
@pytest.mark.parametrize("block", DESIGNS)
@pytest.mark.parametrize("settings", [{}, SMALLEST, ODD], ids=["default", "smallest", "odd"])
def test_other_parameters_work_too(tmp_path, block, settings):
    keys = [f"{name}.{each}" for name, text in settings.items() for each in text.split()]
    nearmem.export(block, tmp_path, machine=nearmem.load_machine(None, keys))
    lint(tmp_path, block)
    run_its_testbench(tmp_path, block)


@pytest.mark.full
@needs_verilator
@pytest.mark.parametrize("block", DESIGNS)
def test_its_testbench_passes_under_verilator(folder, block):
    run_its_testbench(folder, block, "verilator")
