"""Compiling programs, and loading ELF files."""

import io
import random
import sys
from contextlib import suppress
from importlib import metadata

import pytest
from elftools.elf.elffile import ELFFile

from nearmem.host_driver.blocks.dpu import toolchain
from nearmem.host_driver.blocks.dpu.compiler import compile_program, files_read, program_from
from nearmem.host_driver.blocks.dpu.elf import parse_elf
from nearmem.models.errors import DeviceError, InputError, ToolError
from tests.hdl.dpu import DEFAULT, rtl_dpus

GREETING = 'int x = 3; static int f(void) { return x; } int main(void) { printf("%d", f()); }'


def test_paths_with_spaces_and_a_header_that_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("NEARMEM_CACHE", str(tmp_path / "a cache"))
    (folder := tmp_path / "my $HOME, é's (kernels)").mkdir()
    (path := folder / "-a b.c").write_text('#include "the size.h"\nint x[N]; int main(void) {}')
    for count in (3, 5):
        (folder / "the size.h").write_text(f"#define N {count}\n")
        assert compile_program(path, DEFAULT).symbol("x").size_bytes == 4 * count


def test_a_missing_compiler_is_named(source, monkeypatch):
    def missing(name):
        raise metadata.PackageNotFoundError(name)

    path = source(f"int main(void) {{ return {random.getrandbits(30)}; }}")
    monkeypatch.setattr(toolchain, "ZIG", (sys.executable, "-m", "ziglang_gone"))
    with pytest.raises(InputError, match="No module named ziglang_gone"):
        compile_program(path, DEFAULT)
    monkeypatch.setattr(metadata, "version", missing)
    with pytest.raises(ToolError, match="compiler is missing: pip install ziglang"):
        compile_program(path, DEFAULT)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("int main(void) { return y; }", {}, r"(?s)kernel.c:2:\d+: error: .*'y'"),
        ("int f(void) { return 0; }", {}, "undefined symbol: main"),
        ("int x[20000]; int main(void) {}", {}, r"needs dpu.wram_kib = 94.*, but that is 64"),
        ("char x[1 << 30]; int main(void) {}", {}, "dpu.wram_kib"),
        ("DPU_MRAM char x[65 << 20]; int main(void) {}", {}, "needs dpu.mram_kib = 66560"),
        ('int main(void) { __asm__(".zero 30000"); }', {}, "needs dpu.iram_kib = 29"),
        ("DPU_MRAM int x = 1; int main(void) {}", {}, "does not compile"),
        ("", {"defines": {"DPU_TASKLETS": 3}}, "the runtime's macro"),
        ("", {"tasklets": 25}, "25 tasklets: expected 1 to 24"),
        ("", {"stack_bytes": 100}, "expected a multiple of 16"),
    ],
)
def test_a_program_that_cannot_be_is_refused(source, text, options, message):
    with pytest.raises(InputError, match=message):
        compile_program(source(text), DEFAULT, **options)


def test_an_elf_file_is_known_by_its_content(source, tmp_path):
    program = compile_program(source(GREETING), DEFAULT)
    (path := tmp_path / "program").write_bytes(program.image)
    assert program_from(path, DEFAULT) == program
    with pytest.raises(InputError, match="compiled already, so its tasklets cannot be chosen"):
        program_from(path, DEFAULT, tasklets=2)
    with pytest.raises(InputError, match="expected a 32-bit RISC-V executable"):
        path.write_bytes(program.image[:18] + b"\x03" + program.image[19:])
        program_from(path, DEFAULT)


@pytest.mark.parametrize("rounds", [60, pytest.param(5000, marks=pytest.mark.full)])
def test_a_damaged_elf_file_is_refused_or_runs(source, rounds):
    image = compile_program(source(GREETING), DEFAULT, tasklets=2).image
    elf, rng = ELFFile(io.BytesIO(image)), random.Random(0)
    spans = [(0, 52), *[(elf["e_shoff"], 40 * elf["e_shnum"])] * 5]
    spans += [(each["sh_offset"], each["sh_size"]) for each in elf.iter_sections()]
    spans = [(start, size) for start, size in spans if 4 <= size <= len(image) - start]
    outcomes = set()
    with rtl_dpus(max_cycles=20_000) as dpus:
        for _ in range(rounds):
            damaged = bytearray(image if rng.randrange(10) else image[: rng.randrange(len(image))])
            for start, size in rng.choices(spans, k=rng.randint(1, 3)):
                at = start + rng.randrange(0, size - 3, 4)
                word = rng.choice((0, 1, 2**31, 2**32 - 1, rng.getrandbits(rng.randint(1, 32))))
                damaged[at : at + 4] = word.to_bytes(4, "little")
            outcome = "refused"
            with suppress(InputError):
                dpus.load(program := parse_elf(bytes(damaged)))
                assert len(program.places) == len(program.code) // 4
                try:
                    outcome = dpus.launch().output.get(0)
                except DeviceError:
                    outcome = "fault"
            outcomes.add(outcome)
    assert outcomes >= {"refused", "fault", "33"}


@pytest.mark.parametrize("way", ["macro", "CPATH", "include", "flags"])
def test_the_cache_follows_every_header_that_the_compiler_reads(tmp_path, monkeypatch, way):
    (path := tmp_path / "k.c").write_text(
        '#define H "v.h"\n#include H\nint x[N]; int main(void) {}'
    )
    (folder := tmp_path / ("" if way == "macro" else "a #$ folder")).mkdir(exist_ok=True)
    options = {"include": {"include": folder}, "flags": {"flags": f"-I '{folder}'"}}.get(way, {})
    if way == "CPATH":
        monkeypatch.setenv("CPATH", str(folder))
    for count in (3, 5):
        (folder / "v.h").write_text(f"#define N {count}\n")
        assert compile_program(path, DEFAULT, **options).symbol("x").size_bytes == 4 * count
    assert files_read(path, DEFAULT, **options) == [path, folder / "v.h"]
