"""Writes `rtl.h`, the one view of a block's pins that serves every backend."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # that module imports Amaranth, which a simulator that is built does not need
    from nearmem.hdl.lib.netlist import Pin


def rtl_header(pins: Sequence[Pin], storage_bits: Sequence[int], lanes: int = 1) -> str:
    """`storage_bits[i]` is the width of the integers in which the backend keeps pin i."""
    members = "\n".join(
        _accessors(pin, index, bits)
        for index, (pin, bits) in enumerate(zip(pins, storage_bits, strict=True))
    )
    table = ", ".join(f"{{{pin.bits}, {pin.size_bytes}, {int(pin.is_output)}}}" for pin in pins)
    return f"""// Generated from the block's ports.
#pragma once
#include "rtl_base.h"
namespace nearmem {{
class Rtl : public RtlBase {{
 public:
  // This many instances are evaluated together. The first owns the model of them all.
  static constexpr unsigned LANES = {lanes};
  Rtl() : RtlBase(pins_) {{}}
  Rtl(const Rtl &first, unsigned lane) {{
    for (unsigned i = 0; i < {len(pins)}; i++) pins_[i] = (uint32_t *)first.pins_[i] + lane;
  }}
  static constexpr struct {{ unsigned bits, bytes; bool is_output; }} PINS[] = {{{table}}};
  void get_pin(unsigned i, void *to) const {{ get<uint32_t, LANES>(pins_[i], to, PINS[i].bits); }}
  void put_pin(unsigned i, const void *in) {{ put<uint32_t, LANES>(pins_[i], in, PINS[i].bits); }}
{members}
 private:
  void *pins_[{len(pins)}];
}};
}}
"""


def pin_list(names: Sequence[str]) -> str:
    """`pins.inc`, from which a backend fills the table of pins."""
    return "".join(f"PIN({name})\n" for name in names)


def _accessors(pin: Pin, index: int, storage_bits: int) -> str:
    name, layout, at = pin.name, f"uint{storage_bits}_t, LANES", f"pins_[{index}]"
    lines = [f"static constexpr unsigned {name}_bits = {pin.bits};"]
    if pin.is_output:
        lines.append(f"void get_{name}(void *to) const {{ get<{layout}>({at}, to, {pin.bits}); }}")
        narrow = f"uint64_t {name}() const {{ return load<{layout}, {pin.bits}>({at}); }}"
    else:
        lines.append(f"void put_{name}(const void *in) {{ put<{layout}>({at}, in, {pin.bits}); }}")
        narrow = f"void {name}(uint64_t value) {{ store<{layout}, {pin.bits}>({at}, value); }}"
    return "\n".join(f"  {line}" for line in lines + [narrow] * (pin.bits <= 64))
