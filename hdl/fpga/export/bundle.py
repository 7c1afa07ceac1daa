"""Fills the templates from a block's one definition."""

import inspect
import pkgutil
import re
from dataclasses import replace
from enum import IntEnum, IntFlag
from importlib import metadata
from pathlib import Path
from typing import Any

import jinja2
from amaranth.hdl import Fragment

from nearmem.hdl.fpga.export.source_names import name_variables
from nearmem.hdl.fpga.export.srams import without_srams
from nearmem.hdl.fpga.export.verilog import reviewable, zeroing
from nearmem.hdl.fpga.wrappers import WRAPPERS, wrapped
from nearmem.hdl.lib.design import Design
from nearmem.hdl.lib.netlist import port_pins, to_verilog
from nearmem.models.machine.section import Section

# Each is Verilator's view of how Yosys writes Verilog, not of the design.
LINT_WAIVERS = {
    "CASEINCOMPLETE": "a default assignment precedes each `casez`",
    "CASEOVERLAP": "the items of a `casez` are in order of priority",
    "WIDTH": "operands are left to Verilog's own rules of extension",
}


def export_files(design: Design, wrapper: str | None = None) -> dict[str, str]:
    """File names and contents, which depend on nothing but the arguments and the tools' versions.

    A `wrapper` adds files, and changes none of the others.
    """
    facts = _interface_facts(design) | _gateware_facts(design) | {"waivers": LINT_WAIVERS}
    module = facts["module"]
    names = {f"{module}.{suffix}": f"block.{suffix}" for suffix in ("v", "vlt", "md", "core")}
    names[f"test_{module}.py"] = "testbench.py"
    files = {name: _render(template, facts) for name, template in names.items()} | export_c(design)
    return files | (_wrapper_files(design, wrapper, facts) if wrapper else {})


def _wrapper_files(design: Design, wrapper: str, facts: dict[str, Any]) -> dict[str, str]:
    if WRAPPERS[wrapper].top is None:
        return export_litex(design)
    facts = facts | _gateware_facts(wrapped(design, wrapper)) | {"block_module": facts["module"]}
    templates = {"v": "block.v", "vlt": "block.vlt", "md": "wrapper.md"}
    return {f"{facts['module']}.{end}": _render(name, facts) for end, name in templates.items()}


def export_verilog(design: Design) -> str:
    """The Verilog of `export_files` alone."""
    return _render("block.v", _gateware_facts(design))


def export_c(design: Design) -> dict[str, str]:
    """The C files of `export_files` alone."""
    facts = _interface_facts(design)
    names = {".h": "block.h", "_driver.h": "driver.h", "_driver.c": "driver.c"}
    return {facts["module"] + end: _render(template, facts) for end, template in names.items()}


def export_litex(design: Design) -> dict[str, str]:
    """The file that the wrapper "litex" adds."""
    component = design.component()
    Fragment.get(component, None)  # Amaranth warns of a component that is never elaborated
    facts = _interface_facts(design) | {"pins": [pin for pin, _ in port_pins(component)]}
    return {f"{facts['module']}_litex.py": _render("litex.py", facts)}


def _titles(design: Design) -> dict[str, Any]:
    module, version = f"nearmem_{design.name}", metadata.version("nearmem")
    return {"block": design.registers.block, "module": module, "version": version}


def _interface_facts(design: Design) -> dict[str, Any]:
    interface = vars(pkgutil.resolve_name(f"nearmem.hdl.{design.name}.interface"))
    return _titles(design) | {
        "config": design.config,
        "protocol": inspect.cleandoc(interface["__doc__"]).partition("\n\n")[2],
        "map": design.registers,
        "records": interface["RECORDS"],
        "constants": {k: v for k, v in interface.items() if type(v) is int and k[0] != "_"},
        "enums": [value for value in interface.values() if _is_encoding(value)],
    }


def _gateware_facts(design: Design) -> dict[str, Any]:
    config, read_keys = _watched(design.config)
    titles, component = _titles(design), replace(design, config=config).component()
    name_variables(component)
    netlist, pins, srams = without_srams(component, titles["module"])
    return titles | {
        "description": inspect.getdoc(component),
        "parameters": design.config.model_dump(include=read_keys),
        "pins": pins,
        "srams": srams,
        "verilog": reviewable(to_verilog(netlist)),
    }


def _watched(config: Section) -> tuple[Section, set[str]]:
    """A copy that notes the keys that are read. The others describe a block's surroundings."""
    read_keys: set[str] = set()

    def get(section: Section, name: str) -> Any:
        read_keys.add(name)
        return object.__getattribute__(section, name)

    kind: Any = type("Watched", (type(config),), {"__getattribute__": get, "__module__": __name__})
    return kind.model_construct(**config.model_dump()), read_keys


def _render(template: str, facts: dict[str, Any]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"line": _one_line, "snake": _snake_case}
    return templates.get_template(f"{template}.j2").render(facts, zeroing=zeroing)


def _is_encoding(value: object) -> bool:
    """A block's `Space` concerns only the Python driver."""
    if not isinstance(value, type) or not issubclass(value, IntEnum | IntFlag):
        return False
    return len(value) > 0 and value.__name__ != "Space"


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
