"""A block's area and clock in a library of standard cells, before layout."""

import json
import os
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from pathlib import Path
from typing import Any

from nearmem.hdl.fpga.export.srams import Sram, without_srams
from nearmem.hdl.lib.design import BLOCKS
from nearmem.host_driver import progress
from nearmem.host_driver.cache import cached
from nearmem.host_driver.tools import run_tool
from nearmem.models.arguments import choice
from nearmem.models.machine.files import MachineSource
from nearmem.models.settings import Checked, Kind, keywords, number, setting, several, whole
from nearmem.sims.fpga.export import design_of
from nearmem.sims.fpga.synthesis import SCHEMA
from nearmem.sims.fpga.tools import find_tool
from nearmem.sims.silicon import mapping, timing
from nearmem.sims.silicon.cells import FlipFlop, Gate, Library
from nearmem.sims.silicon.library import read_library
from nearmem.sims.silicon.timing import TimedPath

# Liberty does not name its process, so the density of SRAM follows the flip-flop. Assumed.
SRAM_BITS_A_FLIP_FLOP = 8
_MOST_PATHS = 1000


@dataclass(frozen=True, kw_only=True)
class Silicon:
    """All figures are before layout: they have no wires, no clock tree and no empty space."""

    block: str
    config: dict[str, Any]
    clock_mhz: float
    logic_mm2: float
    cells: dict[str, int]
    """How many there are of each."""
    flip_flops: int
    paths: list[TimedPath]
    """The longest, each into another register."""
    memories: list[Sram]
    sram_um2_per_bit: float

    @property
    def critical_path(self) -> TimedPath:
        return self.paths[0]

    @property
    def fmax_mhz(self) -> float:
        return round(1e6 / self.critical_path.period_ps, 1)

    @property
    def meets_timing(self) -> bool:
        return self.fmax_mhz >= self.clock_mhz

    @property
    def sram_bits(self) -> int:
        return sum(memory.bits for memory in self.memories)

    @property
    def sram_mm2(self) -> float:
        return sum(map(self.memory_mm2, self.memories))

    def memory_mm2(self, memory: Sram) -> float:
        return memory.bits * memory.port_count * self.sram_um2_per_bit / 1e6

    def to_json(self) -> dict[str, Any]:
        derived = ("fmax_mhz", "meets_timing", "sram_bits", "sram_mm2")
        listed = ("module", "words", "width", "ports", "bits")
        return {
            "schema": SCHEMA,
            "command": "synth",
            "stage": "before layout",
            **asdict(self),
            **{name: getattr(self, name) for name in derived},
            "critical_path": asdict(self.critical_path),
            "memories": [
                {name: getattr(each, name) for name in listed} | {"mm2": self.memory_mm2(each)}
                for each in self.memories
            ],
        }


@dataclass(frozen=True, kw_only=True)
class SiliconJob(Checked):
    dont_use: str | Sequence[str] | None = setting(
        None,
        several(Kind("", lambda name, value: str(value)), "PATTERN,…"),
        "cells to leave out, such as '*_lp*'",
    )
    sram_um2_per_bit: float | None = setting(
        None,
        number("AREA", above=0, most=1e6),
        "the area of a bit of SRAM, for each of its ports",
        f"1/{SRAM_BITS_A_FLIP_FLOP} of the flip-flop's",
    )
    paths: int = setting(1, whole(most=_MOST_PATHS), "how many of the longest paths to list")


@dataclass(frozen=True)
class _Arguments(SiliconJob):
    block: str
    liberty: str | os.PathLike[str]
    _: KW_ONLY
    machine: MachineSource = None


@keywords(_Arguments)
def map_to_silicon(job: _Arguments) -> Silicon:
    """Maps a block to the cells in `liberty`: a Liberty file, or a folder or archive of them."""
    design = design_of(choice("block", job.block, BLOCKS), job.machine)
    config = design.config.model_dump()
    with progress.task("Reading the cell library"):
        library = read_library(Path(job.liberty), job.dont_use or ())
    with progress.task(f"Elaborating the {design.name}"):
        netlist, _, srams = without_srams(design.component(), f"nearmem_{design.name}")
    with progress.task(f"Mapping the {design.name} to cells (once); this may take minutes"):
        kinds, paths = measure(netlist, srams, library)
    cells: dict[str, Gate | FlipFlop] = {"flip_flop": library.flip_flop, **library.gates}
    return Silicon(
        block=design.name,
        config=config,
        clock_mhz=config["clock_mhz"],
        logic_mm2=sum(cells[kind].area_um2 * count for kind, count in kinds.items()) / 1e6,
        cells=dict(sorted((cells[kind].name, count) for kind, count in kinds.items())),
        flip_flops=kinds["flip_flop"],
        paths=paths[: job.paths],
        memories=srams,
        sram_um2_per_bit=job.sram_um2_per_bit or library.flip_flop.area_um2 / SRAM_BITS_A_FLIP_FLOP,
    )


def measure(
    netlist: str, srams: list[Sram], library: Library
) -> tuple[dict[str, int], list[TimedPath]]:
    """How many cells of each kind the netlist takes, and its longest paths."""

    def build(folder: Path) -> None:
        with tempfile.TemporaryDirectory(prefix="nearmem-synth-") as work:
            mapped = mapping.map_to_cells(netlist, srams, library, Path(work))
        memories = {sram.module for sram in srams}
        kinds = Counter(each.kind for each in mapped.instances if each.kind not in memories)
        paths = timing.longest_paths(mapped, library)[:_MOST_PATHS]
        (folder / "result.json").write_text(json.dumps([kinds, list(map(asdict, paths))]))

    recipe = [Path(__file__).with_name(f"{name}.py") for name in ("cells", "mapping", "timing")]
    version = run_tool([find_tool("yosys"), "-V"])
    folder = cached("silicon", [netlist, repr(library), version, *recipe], build)
    kinds, paths = json.loads((folder / "result.json").read_text())
    return kinds, [TimedPath(**path) for path in paths]
