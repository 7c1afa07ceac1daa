"""From a design to a shared library, in three cached steps.

Each step is keyed by its own inputs. So a change that leaves the netlist as it was, or that
touches only the models around a block, does not compile the RTL again.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import astuple, replace
from importlib import metadata
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from nearmem.hdl.lib.design import Design
from nearmem.host_driver import progress
from nearmem.host_driver.cache import cached
from nearmem.host_driver.tools import cores
from nearmem.sims.native import adapter
from nearmem.sims.native.backends import CXX, Backend, find_backend
from nearmem.sims.native.compiler import Compiler, find_compiler
from nearmem.sims.native.options import NativeOptions

if TYPE_CHECKING:  # that module imports Amaranth, which a simulator that is built does not need
    from nearmem.hdl.lib.netlist import Pin

_MEMORY = Path(__file__).parents[1] / "system" / "memory"


def simulator_library(design: Design, world: Path, options: NativeOptions, units: int = 1) -> Path:
    """The library of api.cpp, for `design` amid the models of the header `world`."""
    compiler = find_compiler(sanitize=options.sanitize)
    backend = backend_for(design, options, units)
    rtl = compiled_rtl(design, backend, compiler)
    sources = _model_sources(world)

    def link(folder: Path) -> None:
        with progress.task(f"Compiling the models around the {design.name} block"):
            # A fused multiply-add would round the models' numbers differently on some CPUs.
            flags = ["-shared", *backend.flags, "-ffp-contract=off"]
            flags += [f"-I{rtl}", f"-I{CXX}", f"-I{_MEMORY}", "-include", str(world)]
            compiler.run(folder, *flags, sources[0], *sorted(rtl.glob("*.o")), "-o", "sim.so")

    return cached(f"{design.name}-sim", [rtl.name, world.name, *sources], link) / "sim.so"


def backend_for(design: Design, options: NativeOptions, units: int) -> Backend:
    return find_backend(options, units, _elaborated(design) / "top.il")


def compile_together(
    designs: Sequence[Design], options: NativeOptions, units: Sequence[int]
) -> None:
    """Fills the cache for several blocks at once, on all cores.

    The backend depends on how many `units` of each design will run.
    """
    from multiprocessing.pool import ThreadPool

    compiler = find_compiler(sanitize=options.sanitize)
    title = "Preparing the RTL; the first time, this takes a minute or two"
    with progress.task(title, len(designs)) as advance, ThreadPool(cores()) as threads:
        # The netlists are made on this thread, since Amaranth is not safe in others.
        builds = [
            threads.apply_async(compiled_rtl, (each, backend_for(each, options, count), compiler))
            for each, count in zip(designs, units, strict=True)
        ]
        for build in builds:
            build.get()
            advance(1)


def pins_of(design: Design) -> list[Pin]:
    """In the order of the table in `rtl.h`."""
    from nearmem.hdl.lib.netlist import Pin

    stored = json.loads((_elaborated(design) / "pins.json").read_text())
    return [Pin(*each) for each in stored]


def _model_sources(world: Path) -> list[Path]:
    headers = (sorted(folder.glob("*.h")) for folder in (CXX, _MEMORY, world.parent))
    return [CXX / "api.cpp", *chain(*headers)]


def _elaborated(design: Design) -> Path:
    """A folder with the RTLIL netlist `top.il`, and its pins in `pins.json`."""
    design = replace(design, config=design.config.gateware())

    def elaborate(folder: Path) -> None:
        from nearmem.hdl.lib.netlist import to_rtlil

        with progress.task(f"Elaborating the {design.name} block"):
            # A simulator is never reset, and testing `rst` costs a tenth of its time.
            netlist, pins = to_rtlil(design.component(), "top", reset=False)
        (folder / "top.il").write_text(netlist)
        (folder / "pins.json").write_text(json.dumps([astuple(pin) for pin in pins]))

    parameters = design.config.model_dump_json()
    inputs: list[str | Path] = [design.top, parameters, *design.sources()]
    return cached(f"{design.name}-netlist", [*inputs, metadata.version("amaranth")], elaborate)


def compiled_rtl(design: Design, backend: Backend, compiler: Compiler) -> Path:
    source = _elaborated(design)

    def build(folder: Path) -> None:
        pins = pins_of(design)
        header = adapter.rtl_header(
            pins, [backend.storage_bits(pin) for pin in pins], backend.lanes
        )
        (folder / "rtl.h").write_text(header)
        (folder / "pins.inc").write_text(adapter.pin_list([backend.pin_entry(p) for p in pins]))
        with progress.task(f"Compiling the {design.name} block with {backend.name} (once)"):
            backend.compile((source / "top.il").read_text(), compiler, folder)

    recipe = [Path(adapter.__file__), *backend.recipe]
    tools = [backend.version, compiler.identity, f"waves={backend.waves}"]
    return cached(f"{design.name}-{backend.name}", [source / "top.il", *recipe, *tools], build)
