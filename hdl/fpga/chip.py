"""The top level of an FPGA: pins, clock and reset."""

from typing import Any

from amaranth.hdl import ClockDomain, Elaboratable, Module, Signal
from amaranth.lib import io
from amaranth.lib.cdc import FFSynchronizer

from nearmem.hdl.fpga.boards import Board
from nearmem.hdl.fpga.clock import PLLS
from nearmem.hdl.fpga.interface import BAUD
from nearmem.hdl.fpga.keepalive import KeepAlive
from nearmem.hdl.fpga.system import System
from nearmem.hdl.lib.design import Design
from nearmem.hdl.lib.streams import Port


class Chip(Elaboratable):
    """A `System` around a block that has an AXI4 port. The DMA engine has none, and no board
    here offers it PCIe, so it is only kept alive."""

    def __init__(self, design: Design, board: Board, *, clock_mhz: int, memory_bytes: int) -> None:
        self._board, self._clock_mhz = board, clock_mhz
        self._core: KeepAlive | System
        if design.name == "dma":
            self._core = KeepAlive(design.component())
        else:
            cycles_per_bit = clock_mhz * 10**6 // BAUD
            self._core = System(design, memory_bytes=memory_bytes, cycles_per_bit=cycles_per_bit)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.domains.sync = sync = ClockDomain()
        m.submodules.core = core = self._core
        oscillator = platform.request(platform.default_clk, dir="-")
        source: Port = io.Buffer("i", oscillator)
        m.submodules.oscillator = source

        locked = Signal()
        pll = PLLS[self._board.family](self._board.oscillator_mhz, self._clock_mhz)
        m.submodules += pll.instances(source.i, sync.clk, locked)
        m.submodules.reset = FFSynchronizer(~locked, sync.rst, init=1)

        uart = platform.request("uart", dir="-")
        rx: Port = io.Buffer("i", uart.rx)
        tx: Port = io.Buffer("o", uart.tx)
        m.submodules.rx, m.submodules.tx = rx, tx
        m.d.comb += [core.rx.eq(rx.i), tx.o.eq(core.tx)]
        return m
