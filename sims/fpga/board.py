"""Opens the Bus of `--engine board`."""

from nearmem.hdl.lib.interface import RegisterMap
from nearmem.host_driver.blocks.uart.bus import UartBus
from nearmem.host_driver.blocks.uart.link import Link
from nearmem.models.errors import InputError


def open_board(
    port: str,
    registers: RegisterMap,
    *,
    units: int,
    period_ps: int,
    streams: tuple[int, int] | None = None,
) -> UartBus:
    if units != 1:
        option = "--dpus" if registers.block == "dpu" else "--ranks"
        raise InputError(f"a board holds one {registers.block}, not {units}; use {option} 1")
    return UartBus(Link(port), registers, period_ps=period_ps, streams=streams)
