"""The AXI4 port to device memory, whose channels the reader and the writer share out."""

from typing import Any

from amaranth.hdl import Cat, Const, Value
from amaranth.lib import wiring

from nearmem.hdl.dma.interface import DEVICE_ADDRESS_BITS
from nearmem.hdl.lib.axi import BURST_INCR, AxiSignature
from nearmem.hdl.lib.streams import Channel, Port


def device_port(data_bits: int) -> AxiSignature:
    return AxiSignature(address_bits=DEVICE_ADDRESS_BITS, data_bits=data_bits)


def device_channel(name: str, data_bits: int) -> wiring.Member:
    channel: wiring.Member = device_port(data_bits).members[name]
    return channel


def burst_channel() -> Channel:
    return Channel(address=DEVICE_ADDRESS_BITS, last_beat=8)


def start_burst(port: Port, address: Value, last_beat: Value, data_bits: int) -> list[Any]:
    """Drives an address channel's fields, for whole beats from the one that holds `address`."""
    lane_bits = (data_bits // 8 - 1).bit_length()
    return [
        port.addr.eq(Cat(Const(0, lane_bits), address[lane_bits:])),
        port.len.eq(last_beat),
        port.size.eq(lane_bits),
        port.burst.eq(BURST_INCR),
    ]
