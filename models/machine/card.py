"""The FPGA card."""

from typing import Literal, Self

from pydantic import Field, model_validator

from nearmem.models.machine.section import Section, outside_rtl


class CardConfig(Section):
    """A PCIe card with one DMA engine and several pooling units, as `nearmem export card` writes
    it. The sections `dma` and `pool` size those, and `pcie` is its link."""

    enabled: bool = outside_rtl(False)
    """Whether the pooling units are on this card, rather than in the host's DRAM."""
    units: int = Field(2, ge=1, le=32)
    """Pooling units, each with a memory port of its own."""
    address_bits: int = Field(29, ge=16, le=35)
    """Each unit has 2 to this power bytes of the card's memory, for its tables and its rings.
    On a card, this takes the place of `pool.address_bits`."""
    ring_kib: Literal[1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384] = 4096
    """Size of each unit's ring of commands, and of its ring of results: a power of two up to
    16384. A command or a result that is longer passes through in pieces."""
    memory_gib: float = outside_rtl(8, gt=0, le=1024)
    """The card's HBM2, which the units' shares must not exceed. The defaults are an Alveo U280's.
    Its timings in cycles, and its chips' energy, are those of the preset hbm2."""
    memory_channels: int = outside_rtl(16, ge=1, le=64)
    """Its channels of 128 bits. Each unit takes one."""
    memory_mt_per_s: float = outside_rtl(1800, ge=100, le=20000)
    """Its rate, at which 16 channels have 460 GB/s (AMD's UG1393)."""
    memory_latency_ns: float = outside_rtl(90, ge=0, le=1e5)
    """What the FPGA's switch and controller add to each access. Assumed, so that a read from an
    open page takes the 107 ns that are quoted from Shuhai (Wang et al., FCCM 2020)."""
    standby_w: float = outside_rtl(35, ge=0, le=1e9)
    """The board's power besides that of its units and its HBM: the FPGA's leakage, transceivers
    and DMA engine, and the regulators. Assumed, from one published reading of a U280's sensors."""
    logic_energy_factor: float = outside_rtl(10, ge=0, le=1e9)
    """A unit's arithmetic, SRAMs and standby take so many times a chip's energy. Assumed."""
    hop_pj_per_bit: float = outside_rtl(4.7, ge=0, le=1e9)
    """Crossing from the HBM to a unit. Assumed, so that a read takes the 7 pJ a bit that AMD gives
    for this memory."""
    price_usd: float = outside_rtl(8000, ge=0, le=1e9)
    """Price of the whole card. Assumed."""

    @model_validator(mode="after")
    def _check_rings(self) -> Self:
        if 4 * self.ring_kib << 10 > 1 << self.address_bits:
            raise ValueError(
                f"two rings of {self.ring_kib} KiB take more than half of a unit's "
                f"{2**self.address_bits >> 10} KiB; lower ring_kib, or raise address_bits"
            )
        return self

    @property
    def table_bytes(self) -> int:
        """What a unit's memory holds besides its rings."""
        return (1 << self.address_bits) - 2 * (self.ring_kib << 10)

    @property
    def access_ns(self) -> float:
        """What a unit waits for each access beyond its DRAM's own time."""
        return self.memory_latency_ns * self.enabled
