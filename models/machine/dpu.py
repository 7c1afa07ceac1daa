"""The DPU, its DRAM bank, and the host's link to it."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from nearmem.models.machine.section import Section, outside_rtl


def _as_number(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.isdecimal() else value


class DpuConfig(Section):
    """The DPU. Its defaults are UPMEM's (Gómez-Luna et al., arXiv 2105.03814, "PrIM")."""

    clock_mhz: float = outside_rtl(350, ge=1, le=5000)
    """Clock of the pipeline."""
    tasklets: int = Field(24, ge=1, le=32)
    """Hardware threads. Each issues at most once in 11 cycles, so 11 fill the pipeline."""
    iram_kib: int = Field(24, ge=1, le=64)
    """Instruction memory."""
    wram_kib: int = Field(64, ge=2, le=256)
    """Scratchpad, which holds a program's variables and stacks."""
    mram_kib: int = Field(65536, ge=4, le=2**20)
    """DRAM bank, which a program reaches only by DMA."""
    multiplier: Annotated[Literal[8, 32], BeforeValidator(_as_number)] = 8
    """Operand bits of the multiplier: 8, or 32 to add RISC-V's full multiplications."""
    sigmoid: Literal["lut", "software"] = "lut"
    """Where the sigmoid is: lut, in the pipeline, or software, which gives the same bits."""
    extended_isa: bool = False
    """Adds what UPMEM's instructions do and RV32I's do not: 64-bit loads and stores, a carry,
    scaled indices, and steps of one bit, from which `*` and `/` are then built."""
    wide_loads: bool = False
    """Adds 64-bit loads and stores of a pair of registers (Zilsd), which `extended_isa` has too."""
    dot_product: bool = False
    """Adds dot products of packed 16-bit numbers, with a 64-bit sum in a pair of registers."""
    rounding_shift: bool = False
    """Adds an instruction that shifts a 64-bit sum right, rounds it, and saturates it to a word."""
    locks: Annotated[Literal[32, 256], BeforeValidator(_as_number)] = 32
    """Hardware locks: 32, or 256 as UPMEM has."""
    lock_keeps_turn: bool = False
    """A tasklet that waits for a lock keeps its turn to issue, and spends it on another try."""
    dma_slot_bytes: Annotated[Literal[0, 4, 8], BeforeValidator(_as_number)] = 0
    """A DMA takes one issue slot from the tasklets for every 4 or 8 bytes, or with 0, none."""
    dma_setup_cycles: int = Field(14, ge=0, le=63)
    """The part of a DMA's latency that overlaps with other tasklets' DMAs. Fitted to UPMEM."""

    bank_read_cycles: int = outside_rtl(39, ge=1, le=10_000)
    """From a burst's address to its first word read. Fitted to UPMEM."""
    bank_write_cycles: int = outside_rtl(22, ge=1, le=10_000)
    """From a burst's address to its first word written. Fitted to UPMEM."""
    bank_cycles_per_word: int = outside_rtl(2, ge=1, le=64)
    """Cycles for each 4 bytes of a burst (PrIM: 2 bytes a cycle)."""
    bank_refresh_interval_ns: float = outside_rtl(7800, ge=100, le=1e9)
    """Time from one refresh of the bank to the next (DDR4's tREFI)."""
    bank_refresh_ns: float = outside_rtl(350, ge=0, le=10_000)
    """Time for which a refresh blocks the bank (DDR4's tRFC at 8 Gb)."""

    dpus_per_rank: int = outside_rtl(64, ge=1, le=4096)
    """DPUs that share one rank's bus. Ranks transfer side by side."""
    ranks_per_socket: int = outside_rtl(0, ge=0, le=4096)
    """Ranks that share one CPU, which is filled before the next. With 0, all share one."""
    cold_kib: float = outside_rtl(0, ge=0, le=2**20)
    """How many bytes of a long buffer cost the host further work, before it streams at its full
    rate. A shorter buffer has fewer."""
    launch_us: float = outside_rtl(250, ge=0, le=1e6)
    """Host time to start a rank and to notice that it has stopped. Fitted to UPMEM."""
    rank_setup_us: float = outside_rtl(9, ge=0, le=1e6)
    """Host time for each rank that a transfer or a launch involves. Fitted to UPMEM."""
    to_dpu_latency_us: float = outside_rtl(60, ge=0, le=1e6)
    """Fixed time of a transfer to the DPUs. Fitted to UPMEM, as are the next two."""
    to_rank_gb_per_s: float = outside_rtl(10.8, ge=1e-6, le=1e6)
    """Bandwidth into one rank."""
    to_all_gb_per_s: float = outside_rtl(39, ge=1e-6, le=1e6)
    """Rate at which the host lays out bytes for the ranks, shared by those of one CPU."""
    to_cold_gb_per_s: float = outside_rtl(14.4, ge=1e-6, le=1e6)
    """Rate of the further work on the first `cold_kib` for each DPU. Fitted to UPMEM."""
    to_one_gb_per_s: float = outside_rtl(0.33, ge=1e-6, le=1e6)
    """Bandwidth into one DPU (PrIM)."""
    from_dpu_latency_us: float = outside_rtl(150, ge=0, le=1e6)
    """Fixed time of a transfer from the DPUs. Fitted to UPMEM, as are the next two."""
    from_rank_gb_per_s: float = outside_rtl(3.5, ge=1e-6, le=1e6)
    """Bandwidth out of one rank."""
    from_all_gb_per_s: float = outside_rtl(9.7, ge=1e-6, le=1e6)
    """Rate at which the host reassembles bytes from the ranks, shared by those of one CPU."""
    from_cold_gb_per_s: float = outside_rtl(6.5, ge=1e-6, le=1e6)
    """Rate of the further work on the first `cold_kib` from each DPU. Fitted to UPMEM."""
    from_one_gb_per_s: float = outside_rtl(0.12, ge=1e-6, le=1e6)
    """Bandwidth out of one DPU (PrIM)."""

    @model_validator(mode="after")
    def _refresh_leaves_time(self) -> Self:
        if 2 * self.bank_refresh_ns > self.bank_refresh_interval_ns:
            raise ValueError("bank_refresh_ns must be at most half of bank_refresh_interval_ns")
        return self

    @property
    def has_wide_loads(self) -> bool:
        return self.wide_loads or self.extended_isa

    @property
    def has_pairs(self) -> bool:
        """Whether any instruction takes two neighbouring registers as one operand."""
        return self.has_wide_loads or self.dot_product or self.rounding_shift

    @property
    def iram_bytes(self) -> int:
        return self.iram_kib * 1024

    @property
    def wram_bytes(self) -> int:
        return self.wram_kib * 1024

    @property
    def mram_bytes(self) -> int:
        return self.mram_kib * 1024
