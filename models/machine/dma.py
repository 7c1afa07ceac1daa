"""The DMA engine."""

from typing import Literal

from pydantic import Field

from nearmem.models.machine.section import Section, outside_rtl


class DmaConfig(Section):
    """The PCIe staging DMA engine, of which each device has one."""

    clock_mhz: float = outside_rtl(500, ge=10, le=4000)
    """Clock. At 512 bits, 500 MHz fills Gen4 x16; Gen5 x16 takes 1,000."""
    data_bits: Literal[64, 128, 256, 512] = 512
    """Width of the TLP payload streams and of the port to device memory."""
    tags: Literal[4, 8, 16, 32, 64, 128, 256] = 256
    """Reads in flight on the link. More than 32 need `pcie.extended_tags`."""
    index_blocks: Literal[2, 4, 8, 16, 32, 64] = 64
    """64-byte blocks of index list that each queue fetches ahead."""
    device_bursts: Literal[8, 16, 32, 64, 128, 256] = 64
    """Bursts in flight to device memory, each way."""
    foreground_burst: int = Field(15, ge=1, le=255)
    """Foreground requests that may pass a waiting background one before that is served."""
    device_latency_ns: float = outside_rtl(100, ge=0, le=1e5)
    """Time for device memory to answer the engine's read. Assumed."""

    @property
    def largest_request_bytes(self) -> int:
        """Whatever MPS and MRRS allow, a request and its unaligned ends must fit an AXI burst."""
        return min(4096, 128 * self.data_bits // 8)
