"""A program as a C header, for a driver that has no ELF loader and no operating system."""

import textwrap
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nearmem.hdl.dpu import interface
from nearmem.hdl.dpu.interface import MRAM_BASE, REGISTERS, WRAM_BASE
from nearmem.host_driver.blocks.dpu.driver import sigmoid_table
from nearmem.host_driver.blocks.dpu.program import Program
from nearmem.models.errors import InputError
from nearmem.models.machine.dpu import DpuConfig

HEADER = "dpu_image.h"
_INTRODUCTION = """\
// A DPU program, written by `nearmem kernel --image`.
//
// Write each array to the start of the window of its name, and `mram` to the start of the bank.
// An array with 0 words is left out. Before each start, write 0 to the first DPU_IMAGE_TASKLETS
// words of the `pc` window. A variable's offset is from the start of WRAM or of the bank.
#pragma once

#include <stdint.h>
"""


def write_image(program: Program, config: DpuConfig, folder: Path) -> None:
    """Writes the header and the ELF file. Those of an earlier image are replaced."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / HEADER).write_text(_header(program, config))
        (folder / "program.elf").write_bytes(program.image)
    except OSError as error:
        raise InputError(f"--image {folder}: {error.strerror}") from None


def _header(program: Program, config: DpuConfig) -> str:
    wram, table = np.frombuffer(program.data, np.uint8).copy(), sigmoid_table().reshape(-1)
    if in_software := program.variables.get("__sigmoid_table"):
        wram[in_software.address - WRAM_BASE :][: table.size] = table
    arrays = {
        "iram": np.frombuffer(program.code, "<u4"),
        "wram": wram.view("<u4"),
        "stack_limit": program.stack_limits,
        "sigmoid": table.view("<u4")[: None if config.sigmoid == "lut" else 0],
        "mram": np.frombuffer(program.mram_data, "<u4"),
    }
    lines = [_INTRODUCTION, f"#define DPU_IMAGE_TASKLETS {program.tasklets}"]
    for name in ("build", "features"):
        word = REGISTERS.registers[name].encode(**interface.build_of(config, name))
        lines.append(
            f"#define DPU_IMAGE_{name.upper()} {word:#x}ull  // what that register must hold"
        )
    for name, symbol in sorted(program.variables.items()):
        if name.isascii() and name.isidentifier() and not name.startswith("__"):
            offset = symbol.address - (MRAM_BASE if symbol.in_mram else WRAM_BASE)
            memory = "MRAM" if symbol.in_mram else "WRAM"
            lines += ["", f"#define DPU_IMAGE_{memory}_OFFSET_{name} {offset:#x}"]
            lines.append(f"#define DPU_IMAGE_BYTES_{name} {symbol.size_bytes}")
    return "\n".join([*lines, *(_array(name, words) for name, words in arrays.items())]) + "\n"


def _array(name: str, words: NDArray[np.uint32]) -> str:
    # C has no empty arrays.
    values = ", ".join(f"{word:#010x}" for word in words.tolist()) or "0"
    body = textwrap.fill(values, 100, initial_indent="  ", subsequent_indent="  ")
    count = f"#define DPU_IMAGE_{name.upper()}_WORDS {len(words)}"
    return f"\n{count}\nstatic const uint32_t dpu_image_{name}[] = {{\n{body}\n}};"
