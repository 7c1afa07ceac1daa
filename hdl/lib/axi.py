"""AXI4 and AXI4-Lite signatures, seen from the manager (Arm IHI 0022).

Each channel follows the handshake rules of `amaranth.lib.stream`. Its fields are separate
members rather than one payload, so that compiled simulators never pack and unpack a wide word.
"""

from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.lib.streams import Channel

OKAY = 0
SLVERR = 2
DECERR = 3
BURST_INCR = 1
PAGE_BYTES = 4096  # no burst may cross a multiple of this


class AxiLiteSignature(wiring.Signature):
    def __init__(self, *, address_bits: int) -> None:
        super().__init__(
            {
                "aw": Out(Channel(addr=address_bits)),
                "w": Out(Channel(data=32, strb=4)),
                "b": In(Channel(resp=2)),
                "ar": Out(Channel(addr=address_bits)),
                "r": In(Channel(data=32, resp=2)),
            }
        )


class AxiSignature(wiring.Signature):
    def __init__(self, *, address_bits: int, data_bits: int, id_bits: int = 1) -> None:
        request = Channel(id=id_bits, addr=address_bits, len=8, size=3, burst=2)
        super().__init__(
            {
                "aw": Out(request),
                "w": Out(Channel(data=data_bits, strb=data_bits // 8, last=1)),
                "b": In(Channel(id=id_bits, resp=2)),
                "ar": Out(request),
                "r": In(Channel(id=id_bits, data=data_bits, resp=2, last=1)),
            }
        )
