"""Builds a LiteX SoC around an exported wrapper: `python soc.py BLOCK DRAM_PINS`, beside it.

It has LiteDRAM's controller, above LiteDRAM's model of a PHY and of DDR3. In place of a processor,
its bus has an AXI4-Lite port.
"""

import importlib
import json
import logging
import sys
from pathlib import Path

from litedram.modules import MT41K64M16
from litedram.phy.model import SDRAMPHYModel
from litex.build.generic_platform import Pins
from litex.build.sim import SimPlatform
from litex.soc.integration.export import get_csr_json
from litex.soc.integration.soc_core import SoCMini
from litex.soc.interconnect.axi import AXILiteInterface
from migen import ClockDomain

CLOCK_HZ = 100e6


class SmallDdr3(MT41K64M16):
    nrows, ncols = 2048, 128


def build(block, dram_pins):
    name = f"nearmem_{block}"
    platform = SimPlatform("SIM", [(pin, 0, Pins(1)) for pin in ("clk", "rst", "irq")], name="soc")
    soc = SoCMini(platform, CLOCK_HZ, with_ctrl=False)
    soc.cd_sys = ClockDomain()
    soc.comb += [soc.cd_sys.clk.eq(platform.request("clk"))]
    soc.comb += [soc.cd_sys.rst.eq(platform.request("rst"))]
    memory = SmallDdr3(CLOCK_HZ, "1:4")
    soc.phy = SDRAMPHYModel(memory, data_width=dram_pins, clk_freq=CLOCK_HZ, init=[])
    soc.add_sdram(phy=soc.phy, module=memory, origin=0x4000_0000, l2_cache_size=0)

    added = getattr(importlib.import_module(f"{name}_litex"), f"add_{name}")(
        soc, origin=0x8000_0000
    )

    soc.comb += platform.request("irq").eq(added.ev.irq)
    host = AXILiteInterface(data_width=32, address_width=32)
    soc.bus.add_master("host", host)
    platform.add_extension(host.get_ios("s_axil"))
    soc.comb += host.connect_to_pads(platform.request("s_axil"), mode="slave")
    soc.finalize()
    platform.finalize(fragment := soc.get_fragment())
    platform.get_verilog(fragment, name="soc", regular_comb=False).write("soc.v")
    Path("soc.json").write_text(get_csr_json(soc.csr_regions, soc.constants, soc.mem_regions))
    Path("sources.json").write_text(json.dumps([path for path, *_ in platform.sources]))


if __name__ == "__main__":
    logging.disable(logging.INFO)
    sys.path.insert(0, ".")
    build(sys.argv[1], int(sys.argv[2]))
