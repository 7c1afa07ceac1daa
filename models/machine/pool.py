"""The pooling unit."""

from typing import Literal

from pydantic import Field

from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.machine.section import Section, outside_rtl

Kib = Literal[0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096]


class PoolConfig(Section):
    """The pooling unit, which adds embedding rows beside the DRAM that holds them."""

    lanes: Literal[2, 4, 8, 16] = 16
    """FP32 multiply-add lanes: 2, 4, 8 or 16. Sixteen take one 64 B burst a cycle."""
    clock_mhz: float = outside_rtl(900, ge=1, le=4000)
    """The unit's clock. DDR5-4800 delivers 300 million bursts a second, and the rest is for the
    rows and gradients that are on the chip. The logic meets it on ASAP7 (docs/findings.md),
    and the SRAMs are assumed to."""
    ranks_per_unit: int = outside_rtl(1, ge=1, le=16)
    """With 1 each rank has a unit, as in RecNMP (Ke et al., ISCA 2020). With more, the unit is
    in the module's buffer chip, and its ranks share one data bus."""
    reads_in_flight: int = Field(256, ge=2, le=1024)
    """64 B reads that a unit may have outstanding. Its memory answers them in order, so those
    behind a slow one must be enough to keep the DRAM busy."""
    command_bursts: int = Field(128, ge=16, le=1024)
    """Size of the command buffer, in 64 B bursts."""
    result_bursts: int = Field(128, ge=16, le=1024)
    """Size of the result buffer, in 64 B bursts."""
    rowwise_adagrad: bool = True
    """Whether the unit has the hardware for row-wise AdaGrad. Without it, the unit applies only
    SGD, and the host updates the rows for any other optimizer."""
    gradient_kib: Kib = 256
    """Size of the buffer that keeps an update's gradients on the chip: a power of two up to 4096.
    Those that do not fit, and at 0 all of them, go to DRAM and come back for each use."""
    cache_kib: Kib = 512
    """Size of the unit's write-back cache of rows: a power of two up to 4096, or 0 for no cache.
    RecNMP has 128, and only reads."""
    price_usd: float = outside_rtl(50, ge=0, le=1e9)
    """What one unit adds to the price of its memory. Assumed: its logic is small, so this is the
    package and the margin of one more chip that is made in low volume."""
    address_bits: int = Field(40, ge=12, le=44)
    """Width of a byte address. This alone limits the size of a unit's tables."""

    @property
    def optimizers(self) -> tuple[str, ...]:
        """The names of the optimizers that the unit can apply."""
        return ("sgd", "rowwise-adagrad") if self.rowwise_adagrad else ("sgd",)

    @property
    def cache_lines(self) -> int:
        """The 64 B bursts that the cache holds. It is no larger than the unit's address space."""
        return min(self.cache_kib << 10, 1 << self.address_bits) // BURST_BYTES

    @property
    def gradient_bursts(self) -> int:
        """The 64 B bursts that the gradient buffer holds, on the same terms."""
        return min(self.gradient_kib << 10, 1 << self.address_bits) // BURST_BYTES
