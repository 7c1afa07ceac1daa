"""The link to a memory expander."""

from pydantic import Field

from nearmem.models.machine.dram import BURST_BYTES, MAX_RANKS
from nearmem.models.machine.section import Section
from nearmem.models.units import PS_PER_NS


class CxlConfig(Section):
    """A CXL link between the host and all channels of the section dram. The pooling units are on
    the DRAM's side of it."""

    enabled: bool = False
    """Whether the DRAM is in an expander behind this link, rather than on the host's channels."""
    gb_per_s: float = Field(26.4, ge=1e-3, le=1e6)
    """Data rate each way. Assumed: PCIe Gen5 x8, less 4 B of each 68 B flit and one header slot
    for eight of data."""
    latency_ns: float = Field(190, ge=0, le=1e5)
    """What the link adds to a round trip. Assumed: the middle of the 100 to 280 ns by which four
    expanders exceed local DRAM (Liu et al., ASPLOS 2025, "Melody")."""
    host_channels: int = Field(16, ge=1, le=64)
    """Channels of the host's own DRAM beside the expander. It has the standard of section dram."""
    host_ranks: int = Field(32, ge=0, le=MAX_RANKS)
    """Ranks on those channels. At 0 the host has no DRAM but the expander's."""
    price_usd: float = Field(1000, ge=0, le=1e9)
    """Price of the expander's controller and board, without its modules and units. Assumed."""

    @property
    def burst_ps(self) -> float:
        """The time for which 64 B occupy one direction of the link, or 0 if there is no link."""
        return BURST_BYTES * PS_PER_NS / self.gb_per_s if self.enabled else 0

    @property
    def round_trip_ps(self) -> float:
        return self.latency_ns * PS_PER_NS if self.enabled else 0

    def busy_ps(self, down_bytes: float, up_bytes: float) -> float:
        """The time that the link needs for these bytes. Its two directions work at once."""
        return max(down_bytes, up_bytes) / BURST_BYTES * self.burst_ps
