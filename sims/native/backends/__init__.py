"""The three ways from a netlist to machine code, and the choice among them."""

import os
import shutil
from pathlib import Path

from nearmem.host_driver.tools import cores
from nearmem.models.errors import ToolError
from nearmem.models.text import unknown
from nearmem.sims.native.backends.base import CXX as CXX
from nearmem.sims.native.backends.base import Backend as Backend
from nearmem.sims.native.backends.cxxrtl import Cxxrtl
from nearmem.sims.native.backends.simd import Simd, unsupported
from nearmem.sims.native.backends.verilator import Verilator
from nearmem.sims.native.options import BACKENDS, NativeOptions


def find_backend(options: NativeOptions, units: int = 1, netlist: Path | None = None) -> Backend:
    """The one that the user names, or else the fastest for `units` instances of the netlist."""
    installed = shutil.which("verilator") is not None
    name = (options.backend or os.environ.get("NEARMEM_BACKEND", "")).lower()
    if name and name not in BACKENDS:
        raise unknown("backend", name, BACKENDS)
    if name == "verilator" and not installed:
        raise ToolError("Verilator is not on PATH; install it, or use the simd or cxxrtl backend")
    if name in ("", "simd") and not options.waves:  # simd keeps no names to write a waveform with
        simd = Simd(on_a_thread := units / (options.threads or cores()))
        is_faster = not installed or on_a_thread > simd.extension.break_even
        # Vector code relies on the optimizer, which a sanitized build turns off.
        is_wanted = is_faster and not options.sanitize
        if name or (is_wanted and netlist and not unsupported(netlist.read_text())):
            return simd
    backend = Verilator if installed and name != "cxxrtl" else Cxxrtl
    return backend(waves=options.waves is not None)
