"""Finds a C++ compiler and runs it."""

import functools
import os
import platform
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from nearmem.host_driver.tools import ZIG, run_tool
from nearmem.models.errors import ToolError

_FLAGS = ("-std=c++17", "-O3", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-pthread", "-w")
_SANITIZE = ("-O0", "-g1", "-fsanitize=address")


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    flags: tuple[str, ...]
    version: str

    @property
    def identity(self) -> str:
        """All that a cached build depends on, of the compiler and the system that it builds for."""
        system = platform.system(), platform.machine(), *platform.libc_ver()
        return shlex.join((self.version, *system, *_FLAGS, *self.flags))

    def run(self, folder: Path, *arguments: str | Path) -> None:
        """Finds headers in `folder`. This compiler's `flags` override those among `arguments`."""
        # By its full name: to Zig's own cache, the same words in another folder are the same build.
        headers = f"-I{folder.absolute()}"
        run_tool([*self.command, *_FLAGS, headers, *arguments, *self.flags], folder)


def find_compiler(*, sanitize: bool = False) -> Compiler:
    """`CXX`, else clang++, else g++, else the one in the ziglang package.

    `NEARMEM_CXXFLAGS` adds flags. Sanitized builds take g++, which always has the runtime.
    """
    flags = tuple(shlex.split(os.environ.get("NEARMEM_CXXFLAGS", "")))
    if sanitize:
        return _probe(("g++",), flags + _SANITIZE)
    if chosen := tuple(shlex.split(os.environ.get("CXX", ""))):
        try:
            return _probe(chosen, flags)
        except ToolError as error:
            raise ToolError(f"CXX names no working compiler ({error}); mend or unset it") from None
    for name in ("clang++", "g++"):
        if shutil.which(name):
            return _probe((name,), flags)
    # Zig would tune for this very CPU, and a cache may be shared between machines.
    return _probe((*ZIG, "c++"), (*flags, "-mcpu=baseline", "-g0"))


@functools.cache
def _probe(command: tuple[str, ...], flags: tuple[str, ...]) -> Compiler:
    return Compiler(command, flags, run_tool([*command, "--version"]).partition("\n")[0])
