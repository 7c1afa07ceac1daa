"""Verilator, where it is on PATH."""

from __future__ import annotations

import functools
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from nearmem.host_driver.cache import cached
from nearmem.host_driver.tools import run_tool
from nearmem.models.errors import ToolError
from nearmem.sims.native.backends.base import CXX, Backend
from nearmem.sims.native.compiler import Compiler

if TYPE_CHECKING:  # that module imports Amaranth, which a simulator that is built does not need
    from nearmem.hdl.lib.netlist import Pin

# Small code stays in the instruction cache. The glue calls private methods of the model.
_HOT_FLAGS = ("-Os", "-fno-access-control")


class Verilator(Backend):
    """Its output is compiled directly, so neither make nor Verilator's own compiler is needed."""

    name = "verilator"
    _OPTIONS = (
        *("--cc", "-O3", "--x-assign", "fast", "--x-initial", "fast", "--no-timing"),
        *("--timescale", "1ps/1ps", "-Wno-fatal", "-Wno-lint", "--prefix", "Vtop"),
    )
    # Finding out which inputs have changed takes longer than the little logic that they feed.
    # The warning is about Yosys's style, and would bury any error.
    _TUNING = ("-fno-ico-change-detect", "-Wno-IEEEMAYDEPRECATE")

    @property
    def version(self) -> str:
        return _ask_verilator("--version")

    def storage_bits(self, pin: Pin) -> int:
        return next((bits for bits in (8, 16, 32, 64) if pin.bits <= bits), 32)

    def compile(self, netlist: str, compiler: Compiler, folder: Path) -> None:
        from nearmem.hdl.lib.netlist import much_used_modules, to_verilog

        work = folder / "work"
        work.mkdir()
        (work / "top.v").write_text(to_verilog(netlist))
        trace = ["--trace"] * self.waves
        sharing = self._share_code(much_used_modules(netlist), work)
        options = [*self._OPTIONS, *_known(self._TUNING), *trace, *sharing]
        run_tool(["verilator", *options, "--Mdir", ".", "top.v"], work)
        sources = sorted(path.name for path in work.glob("Vtop*.cpp"))
        cold = [name for name in sources if "__Slow" in name or "__Syms" in name]
        hot = [*(name for name in sources if name not in cold), self.glue.name]
        paths = ["-I..", f"-I{CXX}", f"-I{self.glue.parent}"]
        self._compile_together(compiler, work, hot, folder / "rtl.o", *_HOT_FLAGS, *paths)
        self._compile_together(compiler, work, cold, folder / "setup.o", "-O0", *paths)
        shutil.rmtree(work)
        shutil.copy(self._runtime(compiler) / "runtime.o", folder)

    def _share_code(self, modules: dict[str, str], work: Path) -> list[str]:
        """Options that make a module with many instances one function, rather than as many copies,
        which overflow the instruction cache. Its ports must stay variables for that, and the
        data-flow optimiser must not reach through them."""
        rules = []
        for name, body in modules.items():
            rules.append(f'no_inline -module "{name}"')
            for port in re.findall(r"put \d+ +\\(?!clk$|rst$)(\w+)$", body, re.MULTILINE):
                rules.append(f'public_flat_rd -module "{name}" -var "{port}"')
        (work / "shared.vlt").write_text("\n".join(["`verilator_config", *rules, ""]))
        return ["-fno-dfg", "shared.vlt"] if rules else []

    def _runtime(self, compiler: Compiler) -> Path:
        names = ["verilated.cpp", "verilated_threads.cpp", *["verilated_vcd_c.cpp"] * self.waves]

        def build(folder: Path) -> None:
            self._compile_together(compiler, folder, names, folder / "runtime.o", "-O1")

        return cached("verilator", [self.version, compiler.identity, *names], build)

    def _compile_together(
        self, compiler: Compiler, folder: Path, names: list[str], target: Path, *flags: str
    ) -> None:
        """As one translation unit, which reads the headers once and inlines across files."""
        source = folder / f"all_{target.stem}.cpp"
        source.write_text("".join(f'#include "{name}"\n' for name in names))
        include = Path(_ask_verilator("--getenv", "VERILATOR_ROOT")) / "include"
        defines = ["-DVL_TIME_CONTEXT", "-DVM_SC=0", f"-DVM_TRACE={int(self.waves)}"]
        paths = [f"-I{include}", f"-I{include / 'vltstd'}"]
        compiler.run(folder, *flags, *defines, *paths, "-c", source.name, "-o", target)


@functools.cache
def _ask_verilator(*arguments: str) -> str:
    return run_tool(["verilator", *arguments]).strip()


def _known(options: tuple[str, ...]) -> Iterator[str]:
    """Those of `options` that this version of Verilator has."""
    for option in options:
        with suppress(ToolError):
            _ask_verilator(option, "--version")
            yield option
