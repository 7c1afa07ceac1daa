"""Reads a DPU program from an ELF file."""

import functools
import io
from dataclasses import replace
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from nearmem.hdl.dpu.interface import IRAM_BASE, MAX_TASKLETS, MRAM_BASE, REGISTERS, WRAM_BASE
from nearmem.host_driver.blocks.dpu.program import FREE_MEMORY, UPMEM_HEAP, Program, Symbol
from nearmem.models.errors import InputError

MAX_ELF_BYTES = 80 << 20
# The keys that the linker script records.
_NEEDS = ("extended_isa", "wide_loads", "dot_product", "rounding_shift", "locks", "multiplier")
_RUNTIME_MRAM = ("dpu_heap", "__log")


def read_elf(path: Path) -> Program:
    """A program that was linked with the runtime."""
    try:
        with path.open("rb") as file:
            image = file.read(MAX_ELF_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    try:
        return parse_elf(image)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


@functools.lru_cache(maxsize=8)
def parse_elf(image: bytes) -> Program:
    if len(image) > MAX_ELF_BYTES:
        raise InputError(f"expected an ELF file of at most {MAX_ELF_BYTES >> 20} MiB")
    try:
        return _program(ELFFile(io.BytesIO(image)), image)
    except InputError:
        raise
    except Exception as error:  # on damaged files pyelftools raises many kinds besides its own
        raise InputError(f"expected an intact ELF file ({error})") from None


def _program(elf: ELFFile, image: bytes) -> Program:
    kind = elf.elfclass, elf.little_endian, elf["e_machine"], elf["e_type"]
    if kind != (32, True, "EM_RISCV", "ET_EXEC") or elf["e_entry"] != IRAM_BASE:
        raise InputError(f"expected a 32-bit RISC-V executable that starts at {IRAM_BASE:#x}")
    variables, functions, constants = _symbols(elf)
    for name in ("__tasklets", "__stacks", "__stack_bytes"):
        if name not in constants:
            raise InputError(f"no symbol {name}: expected a program linked with nearmem's runtime")
    if not 1 <= constants["__tasklets"] <= MAX_TASKLETS:
        raise InputError(f"{constants['__tasklets']} tasklets: expected 1 to {MAX_TASKLETS}")
    origin = constants.get("__mram_origin", MRAM_BASE)
    has_mram_data = elf.get_section_by_name(".mram_data") is not None
    if origin != MRAM_BASE and "dpu_heap" in variables:
        variables[UPMEM_HEAP] = replace(variables["dpu_heap"], name=UPMEM_HEAP)
    marked = range(constants.get("__host_start", 0), constants.get("__host_end", 0))
    return Program(
        code=_contents(elf, image, ".text", IRAM_BASE, REGISTERS.windows["iram"].size_bytes),
        data=_contents(elf, image, ".data", WRAM_BASE, REGISTERS.windows["wram"].size_bytes),
        mram_data=_contents(elf, image, ".mram_data", origin, MAX_ELF_BYTES)
        if has_mram_data
        else b"",
        tasklets=constants["__tasklets"],
        stacks=constants["__stacks"],
        stack_bytes=constants["__stack_bytes"],
        variables=variables,
        host_variables={
            name: each
            for name, each in variables.items()
            if (each.in_mram or each.address in marked) and name not in _RUNTIME_MRAM
        },
        functions=tuple(functions),
        image=image,
        mram_origin=origin,
        needs={key: constants.get(f"__needs_{key}", 0) for key in _NEEDS},
    )


def _contents(elf: ELFFile, image: bytes, name: str, base: int, most_bytes: int) -> bytes:
    """A section, in whole words. The runtime's linker script makes one for each memory."""
    section = elf.get_section_by_name(name)
    if (
        section is None
        or not section["sh_flags"] & SH_FLAGS.SHF_ALLOC
        or section["sh_addr"] != base
    ):
        raise InputError(f"expected a section {name} at {base:#x}")
    start, size = section["sh_offset"], section["sh_size"]
    if size > most_bytes:
        raise InputError(f"section {name} has {size:,} B; expected at most {most_bytes:,}")
    contents = bytes(size) if section["sh_type"] == "SHT_NOBITS" else image[start : start + size]
    if len(contents) < size:
        raise InputError(f"the file ends within section {name}")
    return contents + bytes(-size % 4)


def _symbols(elf: ELFFile) -> tuple[dict[str, Symbol], list[Symbol], dict[str, int]]:
    table = elf.get_section_by_name(".symtab")
    if not isinstance(table, SymbolTableSection) or table["sh_entsize"] != 16:
        raise InputError("expected a symbol table: do not strip the program")
    variables, in_mram, functions, constants = {}, {}, [], {}
    sections = dict(enumerate(section.name for section in elf.iter_sections()))
    # Global symbols come last, so one of them wins over a static of the same name.
    for entry in table.iter_symbols():
        symbol = Symbol(entry.name, entry["st_value"], entry["st_size"])
        is_in_mram = sections.get(entry["st_shndx"], "").startswith(".mram")
        if entry["st_info"]["type"] == "STT_FUNC":
            functions.append(symbol)
        elif entry["st_info"]["type"] == "STT_OBJECT" and (
            is_in_mram or symbol.address >= WRAM_BASE
        ):
            variables[symbol.name], in_mram[symbol.name] = symbol, is_in_mram
        else:
            constants[symbol.name] = symbol.address
    for name in FREE_MEMORY:
        if name in constants and constants[name] <= constants.get(f"__{name}_end", 0):
            size_bytes = constants[f"__{name}_end"] - constants[name]
            variables[name] = Symbol(name, constants[name], size_bytes)
    shift = MRAM_BASE - constants.get("__mram_origin", MRAM_BASE)
    for name, each in variables.items():
        if in_mram.get(name, name == "dpu_heap"):
            variables[name] = replace(each, address=each.address + shift)
    return variables, functions, constants
