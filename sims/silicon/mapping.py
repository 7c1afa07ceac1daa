"""Maps a netlist to a library's cells, with Yosys and ABC."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from nearmem.hdl.fpga.export.srams import Sram
from nearmem.host_driver.tools import run_tool
from nearmem.sims.fpga.tools import find_tool
from nearmem.sims.silicon.cells import Library

# The script alone moves a path's delay by tens of percent, so there is only this one.
_ABC = """\
read_genlib cells.genlib
strash
&get -n
&st
&nf
&put
topo
buffer -p -N 10
topo
upsize
dnsize
"""
_YOSYS = """\
read_rtlil top.il
read_liberty -lib cells.liberty
hierarchy -check
proc -norom

# Of a register's many names, only the one in its own module stays.
setattr -set stored 1 t:$dff %co:+[Q] t:$memrd_v2 r:CLK_ENABLE>0 %i %co:+[DATA] %u w:* %i
flatten -noscopeinfo
rename -hide w:* a:stored %d

# Silicon has no initial values.
setattr -unset init
delete t:$meminit_v2

synth -nofsm -noshare -nordff -run coarse:fine
memory_map
opt -fast -full
techmap -map +/techmap.v -map +/choices/sklansky.v
opt -fast
dfflegalize -cell $_DFF_P_ x
rename -wire t:$_DFF_P_
dfflibmap -liberty cells.liberty
abc -liberty cells.liberty -constr abc.constr -script abc.script
opt_clean -purge
write_blif -noalias -conn -cname -impltf top.blif
"""


class Instance(NamedTuple):
    kind: str
    name: str
    nets: dict[str, str]
    """By pin. A bit of a bus is a pin such as `address[3]`."""


class Mapped(NamedTuple):
    instances: list[Instance]
    inputs: list[str]
    outputs: dict[str, str]
    """The net of each output."""


def map_to_cells(netlist: str, srams: Sequence[Sram], library: Library, work: Path) -> Mapped:
    """`netlist` is Amaranth's RTLIL. The tools' files go to the folder `work`."""
    load_ff = library.flip_flop.data_load_ff
    files = {
        "top.il": netlist + "".join(map(_black_box, srams)),
        "cells.liberty": library.as_liberty(),
        "cells.genlib": library.as_genlib(),
        "abc.constr": f"set_driving_cell {library.buffer}\nset_load {load_ff:f}\n",
        "abc.script": _ABC,
        "map.ys": _YOSYS,
    }
    for name, text in files.items():
        (work / name).write_text(text)
    run_tool([find_tool("yosys"), "-q", "-l", "map.log", "map.ys"], work)
    return _read_blif((work / "top.blif").read_text())


def _black_box(sram: Sram) -> str:
    wires = "".join(
        f"  wire width {pin.bits} {'output' if pin.is_output else 'input'} {n} \\{pin.name}\n"
        for n, pin in enumerate(sram.pins, 2)
    )
    return f"attribute \\blackbox 1\nmodule \\{sram.module}\n  wire input 1 \\clk\n{wires}end\n"


def _read_blif(text: str) -> Mapped:
    mapped = Mapped([], [], {})
    for keyword, *words in filter(None, map(str.split, text.splitlines())):
        if keyword == ".subckt":
            nets = dict(word.split("=", 1) for word in words[1:])
            mapped.instances.append(Instance(words[0], "", nets))
        elif keyword == ".cname":
            mapped.instances[-1] = mapped.instances[-1]._replace(name=words[0])
        elif keyword == ".inputs":
            mapped.inputs.extend(words)
        elif keyword == ".outputs":
            mapped.outputs.update(zip(words, words, strict=True))
        elif keyword == ".conn" and words[1] in mapped.outputs:
            mapped.outputs[words[1]] = words[0]
    return mapped
