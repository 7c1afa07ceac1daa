"""The command lines with which Zig's Clang compiles and links for one DPU."""

import importlib.util
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import ClassVar

from nearmem.hdl.dpu import interface
from nearmem.host_driver.blocks.dpu import extended
from nearmem.host_driver.tools import ZIG, run_tool
from nearmem.models.errors import InputError, ToolError
from nearmem.models.machine.dpu import DpuConfig

RUNTIME = Path(__file__).parent / "runtime"
ASSEMBLY = (".s", ".S")
_STACK_ALIGN_BYTES = 16
_FLAGS = (
    # Only in hosted C may `main` end without a `return`.
    *("-O2", "-g", "-fhosted", "-fno-builtin", "-fno-sanitize=undefined", "-fomit-frame-pointer"),
    *("-ffunction-sections", "-UNDEBUG", "-fno-data-sections", "-ffp-contract=off"),
    "-fno-delete-null-pointer-checks",
)
# Debugging information that tracks stores would be invalid once a store has become a call.
AS_IR = ("-S", "-emit-llvm", "-Xclang", "-fexperimental-assignment-tracking=disabled")
Words = Sequence[str | Path]


def compiler_version() -> str:
    try:
        return metadata.version("ziglang")
    except metadata.PackageNotFoundError:
        raise ToolError("the DPU's C compiler is missing: pip install ziglang") from None


def zig_library() -> Path:
    zig = importlib.util.find_spec("ziglang")
    if zig is None or zig.origin is None:
        raise ToolError("the DPU's C compiler is missing: pip install ziglang")
    return Path(zig.origin).parent / "lib"


@dataclass(frozen=True)
class Toolchain:
    """Its commands run in the current folder, where a user's flags may name files."""

    config: DpuConfig
    tasklets: int
    stack_bytes: int
    mram_origin: ClassVar[int] = interface.MRAM_BASE
    """Where the program's pointers have MRAM. The runtime moves them to MRAM_BASE for a DMA."""
    _code_flags: ClassVar[Words] = ()

    def __post_init__(self) -> None:
        tasklets, most_tasklets = self.tasklets, self.config.tasklets
        if not 1 <= tasklets <= most_tasklets:
            raise InputError(f"{tasklets} tasklets: expected 1 to {most_tasklets} (dpu.tasklets)")
        most_bytes = self.config.wram_bytes // tasklets
        if self.stack_bytes % _STACK_ALIGN_BYTES or not 0 < self.stack_bytes <= most_bytes:
            raise InputError(
                f"stacks of {self.stack_bytes:,} B: expected a multiple of {_STACK_ALIGN_BYTES}, "
                f"and at most {most_bytes:,} B for each of {tasklets} tasklets"
            )

    @property
    def constants(self) -> dict[str, int]:
        """The macros from which the runtime and its linker script learn the hardware."""
        config = self.config
        shared = ("IRAM_BASE", "WRAM_BASE", "MRAM_BASE", "DMA_MAX_BYTES", "SIGMOID_ENTRIES")
        opcodes = ("MULTIPLY_OPCODE", "SPECIAL_OPCODE", "EXTENDED_OPCODE", "PACKED_OPCODE")
        operations = *interface.Special, *interface.Extended, *interface.Packed
        values = {
            **{name: getattr(interface, name) for name in (*shared, *opcodes)},
            **{f"OP_{each.name}": each.value for each in operations},
            "TASKLETS": self.tasklets,
            "STACK_BYTES": self.stack_bytes,
            "MRAM_ORIGIN": self.mram_origin,
            "IRAM_BYTES": config.iram_bytes,
            "WRAM_BYTES": config.wram_bytes,
            "MRAM_BYTES": config.mram_bytes,
            "LOCKS": config.locks,
            "MULTIPLIER": config.multiplier,
            "EXTENDED_ISA": int(config.extended_isa),
            "WIDE_LOADS": int(config.has_wide_loads),
            "DOT_PRODUCT": int(config.dot_product),
            "ROUNDING_SHIFT": int(config.rounding_shift),
            "SIGMOID_LUT": int(config.sigmoid == "lut"),
        }
        return {f"DPU_{name}": value for name, value in values.items()}

    def clang(self, flags: Words, target: Words = ()) -> list[str | Path]:
        """Clang itself, with neither Zig's cache nor its linker. `flags` override ours."""
        riscv = "--target=riscv32-unknown-elf", f"-march={'_'.join(['rv32i', *self._extensions])}"
        headers: Words = "-isystem", RUNTIME, "-nostdinc", "-isystem", zig_library() / "include"
        loops = extended.FLAGS * self.config.extended_isa
        quiet = "-Wno-unused-command-line-argument"
        return [*ZIG, "clang", *(target or riscv), *self._flags, *loops, quiet, *flags, *headers]

    def compile(self, source: Path, flags: Words, output: Path) -> None:
        """Makes an object file, or assembly if the flags have -S. C goes by way of LLVM's IR."""
        if source.suffix in ASSEMBLY:
            run_tool([*self.clang(flags), "-c", source, "-o", output], show_warnings=True)
            return
        # Clang names its list of headers after its output, and that here is stdout.
        listed: list[str | Path] = []
        if {"-MD", "-MMD"} & set(flags):
            listed += ["-MF", output.with_suffix(".d")]
            if not any(str(flag).startswith(("-MT", "-MQ")) for flag in flags):
                listed += ["-MQ", output]
        module = self._optimized(source, [*listed, *flags])
        if self.config.extended_isa:
            module = extended.with_extended_instructions(module)
        with tempfile.TemporaryDirectory() as scratch:
            (lowered := Path(scratch) / "lowered.ll").write_text(module)
            back_end = self.clang(["-Xclang", "-disable-llvm-passes", *self._code_flags])
            run_tool([*back_end, "-S" if "-S" in flags else "-c", lowered, "-o", output])

    def link(self, inputs: Words, output: Path, flags: Words = ()) -> None:
        """Links object files or sources with the runtime, and with Zig's own for soft float."""
        with tempfile.TemporaryDirectory() as scratch:
            (script := Path(scratch) / "link.ld").write_text(self._script(RUNTIME))
            files = [*sorted(RUNTIME.glob("*.[cS]")), *inputs, "-T", script, "-o", output]
            run_tool([*self._zig_cc, *flags, "-I", RUNTIME, *files], show_warnings=True)

    def _optimized(self, source: Path, flags: Words) -> str:
        return run_tool([*self.clang(flags), *AS_IR, source, "-o", "-"], show_warnings=True)

    def _script(self, folder: Path) -> str:
        script = (folder / "link.ld").read_text()
        return re.sub(r"\bDPU_\w+", lambda found: str(self.constants[found[0]]), script)

    @property
    def _zig_cc(self) -> Words:
        return *ZIG, "cc", "-target", "riscv32-freestanding", f"-mcpu={self._cpu}", *self._flags

    @property
    def _cpu(self) -> str:
        return "+".join(["generic_rv32", *self._extensions, *["relax"] * self.config.extended_isa])

    @property
    def _extensions(self) -> list[str]:
        config = self.config
        has = {
            "zmmul": config.multiplier == 32,
            "zba": config.extended_isa,
            "zilsd": config.has_wide_loads,
        }
        return [name for name, is_there in has.items() if is_there]

    @property
    def _flags(self) -> list[str]:
        return [*_FLAGS, *(f"-D{name}={value}" for name, value in self.constants.items())]
