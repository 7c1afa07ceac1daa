"""Compiles C for the DPU, and keeps the result in the cache."""

import os
import pickle
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from nearmem.host_driver.blocks.dpu.program import Program
from nearmem.host_driver.blocks.dpu.toolchain import RUNTIME, Toolchain, compiler_version
from nearmem.host_driver.cache import cached, fingerprint
from nearmem.host_driver.tools import run_tool
from nearmem.models import arguments
from nearmem.models.errors import InputError, ToolError
from nearmem.models.machine.dpu import DpuConfig

DEFAULT_TASKLETS = 16
_SUFFIXES = (".c", ".s", ".S")
_ELF_MAGIC = b"\x7fELF"
_MAX_SOURCE_BYTES = 16 << 20
_DRIVER = Path(__file__).resolve().parents[2]
_HEADER_VARIABLES = ("CPATH", "C_INCLUDE_PATH")
Sources = str | Path | Sequence[str | Path]


@dataclass(frozen=True, kw_only=True)
class Options:
    """What `compile_program`, `files_read` and `Dpus.load` take besides the sources."""

    tasklets: int | None = None
    """By default there are 16, or all that the DPU has if that is fewer."""
    stack_bytes: int | None = None
    """By default each tasklet has a 64th of WRAM, but at least 256 B."""
    defines: Mapping[str, int | str] | None = None
    include: Sources = ()
    """Folders in which to look for headers."""
    flags: str | Sequence[str] = ()
    """More flags for Clang, as a list or as a shell would read them."""


def program_from(
    sources: Sources, config: DpuConfig, *, stack_check: bool = True, **options: Any
) -> Program:
    """Reads an ELF file, known by its content, or else calls `compile_program`."""
    paths = _paths("program", sources)
    if len(paths) != 1 or _head(paths[0], len(_ELF_MAGIC)) != _ELF_MAGIC:
        program = compile_program(paths, config, **options)
    elif given := [name for name, value in options.items() if value]:
        raise InputError(f"{paths[0]} is compiled already, so its {given[0]} cannot be chosen")
    else:
        program = _read_elf(paths[0])
        program.require_fit(config)
    return (
        program
        if arguments.switch("stack_check", stack_check)
        else replace(program, checks_stack=False)
    )


def compile_program(sources: Sources, config: DpuConfig, **options: Any) -> Program:
    """Compiles and links C files with some `Options`, or finds the result in the cache."""
    paths, (toolchain, flags) = _sources(sources), _settings(config, options)
    own = [*sorted(RUNTIME.iterdir()), *sorted(Path(__file__).parent.glob("*.py"))]
    settings = compiler_version(), repr(toolchain.constants), *flags
    recipe: list[str | Path] = [*settings, *own, *files_read(paths, config, **options)]

    def build(folder: Path) -> None:
        try:
            _build(toolchain, paths, flags, folder / "program.elf", fingerprint(recipe))
        except ToolError as error:
            raise InputError(f"{paths[0]} does not compile. {error}") from None
        # To read the ELF file on every run would take a tenth of a second.
        (folder / "program.pickle").write_bytes(pickle.dumps(_read_elf(folder / "program.elf")))

    program: Program = pickle.loads(
        (cached("kernel", recipe, build) / "program.pickle").read_bytes()
    )
    program.require_fit(config)
    return program


def files_read(sources: Sources, config: DpuConfig, **options: Any) -> list[Path]:
    """The files that `program_from` reads for these sources, as the compiler itself lists them.

    That takes in headers that a macro names, or that CPATH leads to. The runtime's are left out.
    """
    options.pop("stack_check", None)
    given = _paths("program", sources)
    if len(given) == 1 and _head(given[0], len(_ELF_MAGIC)) == _ELF_MAGIC:
        return given
    paths, (toolchain, flags) = _sources(sources), _settings(config, options)
    is_ours = all(_DRIVER in path.resolve().parents for path in paths)
    if is_ours and not any(map(os.environ.get, _HEADER_VARIABLES)):
        # The linear kernel has its headers beside it, and a short run should not wait for Clang.
        return [*paths, *sorted({each for path in paths for each in path.parent.glob("*.h")})]
    try:
        rules = run_tool([*toolchain.clang(flags), "-w", "-M", "-MT", "", *paths])
    except ToolError as error:
        raise InputError(f"{paths[0]} does not compile. {error}") from None
    # Make's rules: `: a.c b\ c.h`, with a backslash before each line that goes on.
    words = re.findall(r"(?:\\[ #]|\S)+", rules.replace("\\\n", " "))
    listed = (Path(re.sub(r"\\([ #])|\$(\$)", r"\1\2", word)) for word in words if word != ":")
    found = dict.fromkeys([*paths, *(path.absolute() for path in listed)])
    return [path for path in found if path.parent != RUNTIME and "ziglang" not in path.parts]


def _build(toolchain: Toolchain, paths: list[Path], flags: list[str], elf: Path, key: str) -> None:
    if not toolchain.config.extended_isa:
        # Zig has a cache of its own, which would not notice that CPATH has changed.
        toolchain.link(paths, elf, [*flags, f"-DDPU_BUILD_={key}"])
        return
    objects = [elf.with_name(f"{number}.o") for number in range(len(paths))]
    for path, target in zip(paths, objects, strict=True):
        toolchain.compile(path, flags, target)
    toolchain.link(objects, elf)


def _settings(config: DpuConfig, given: Mapping[str, Any]) -> tuple[Toolchain, list[str]]:
    for name in given:
        arguments.choice("option", name, [*(each.name for each in fields(Options)), "stack_check"])
    options = Options(**given)
    tasklets = arguments.optional_whole("tasklets", options.tasklets, 0)
    stack_bytes = arguments.optional_whole("stack_bytes", options.stack_bytes, 0)
    toolchain = Toolchain(
        config,
        min(DEFAULT_TASKLETS, config.tasklets) if tasklets is None else tasklets,
        max(config.wram_bytes // 64, 256) if stack_bytes is None else stack_bytes,
    )
    if not isinstance(defines := options.defines or {}, Mapping):
        raise arguments.refused("defines", defines, "a dict of macros and their values")
    if taken := sorted(toolchain.constants.keys() & defines.keys()):
        raise InputError(f"{taken[0]} is the runtime's macro: set it by its option or machine key")
    folders = _paths("include", options.include or ())
    if missing := [folder for folder in folders if not folder.is_dir()]:
        raise InputError(f"{missing[0]}: expected a folder of headers")
    macros = (f"-D{name}={value}" for name, value in defines.items())
    headers = (f"-I{folder.absolute()}" for folder in folders)
    return toolchain, ["-Wall", *macros, *headers, *_flags(options.flags or ())]


def _flags(flags: object) -> list[str]:
    try:
        words = shlex.split(flags) if isinstance(flags, str) else flags
    except ValueError as error:
        raise InputError(f"flags = {flags!r}: {error}") from None
    if not isinstance(words, Sequence) or not all(isinstance(word, str) for word in words):
        raise arguments.refused("flags", flags, "a string or a list of strings")
    return list(words)


def _paths(name: str, given: object) -> list[Path]:
    listed: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(each, str | os.PathLike) for each in listed):
        raise arguments.refused(name, given, "a path or a list of paths")
    return [Path(each) for each in listed]


def _sources(sources: Sources) -> list[Path]:
    if not (paths := [path.absolute() for path in _paths("program", sources)]):
        raise arguments.refused("program", sources, "at least one source file")
    for path in paths:
        if len(_head(path, _MAX_SOURCE_BYTES + 1)) > _MAX_SOURCE_BYTES:
            raise InputError(f"{path}: expected a source of at most {_MAX_SOURCE_BYTES >> 20} MiB")
        if path.suffix not in _SUFFIXES:
            raise InputError(f"{path}: expected source files named *.c or *.S, or one ELF file")
    return paths


def _read_elf(path: Path) -> Program:
    from nearmem.host_driver.blocks.dpu.elf import read_elf  # pyelftools is slow to import

    return read_elf(path)


def _head(path: Path, most_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(most_bytes)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
