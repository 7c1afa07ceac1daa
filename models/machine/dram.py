"""The DRAM behind the pooling units."""

from typing import Self

from pydantic import Field, model_validator

from nearmem.models.errors import InputError
from nearmem.models.machine.section import Section

BURST_BYTES = 64
MAX_RANKS = 256


class DramConfig(Section):
    """The DRAM behind the pooling units, and behind the host that they are compared with.
    Timings are in DRAM clock cycles. The defaults are eight DDR5-4800 modules of 16 Gb x8 chips
    (Ramulator 2's DDR5_4800AN), with the controller of DRAMsim3."""

    mt_per_s: float = Field(4800, ge=100, le=20000)
    """Millions of transfers a second: twice the clock."""
    burst_length: int = Field(16, ge=2, le=64, multiple_of=2)
    """Transfers in a 64 B burst: 8 on DDR4's 64 bits, 16 on DDR5's 32, and 4 on HBM2's 128."""
    channels: int = Field(16, ge=1, le=64)
    """Data buses, over which the ranks are spread evenly. A DDR5 module has two."""
    ranks: int = Field(32, ge=1, le=MAX_RANKS)
    """Ranks on all channels together, unless --ranks says otherwise. The number is rounded up
    until every channel has equally many pooling units."""
    rank_gib: float = Field(8, ge=1e-9, le=16384)
    """What a rank holds. Placement replicates tables only within it. Larger tables are still
    simulated, with the same timing, and the result says that they would not fit."""
    gib_price_usd: float = Field(12, ge=0, le=1e9)
    """Price of a module for each GiB, without pooling units. Assumed."""
    bank_groups: int = Field(8, ge=1, le=8)
    """Bank groups in a rank."""
    banks_per_group: int = Field(4, ge=1, le=8)
    """Banks in a group."""
    page_bytes: int = Field(4096, ge=64, le=65536, multiple_of=BURST_BYTES)
    """Size of a bank's open row, over all chips of a rank."""
    row_command_bus: bool = False
    """Whether activates and precharges have a command bus of their own, as in HBM."""
    cl: int = Field(34, ge=1, le=200)
    """From a read to its data."""
    cwl: int = Field(32, ge=1, le=200)
    """From a write to its data."""
    t_rcd: int = Field(34, ge=1, le=200)
    """From an activate to a read or write."""
    t_rp: int = Field(34, ge=1, le=200)
    """From a precharge to an activate."""
    t_ras: int = Field(77, ge=1, le=400)
    """From an activate to a precharge."""
    t_rrd_s: int = Field(8, ge=1, le=100)
    """Between activates in different bank groups."""
    t_rrd_l: int = Field(12, ge=1, le=100)
    """Between activates in one bank group."""
    t_faw: int = Field(48, ge=1, le=400)
    """The window in which a rank takes at most four activates."""
    t_ccd_s: int = Field(8, ge=1, le=100)
    """Between reads, or writes, in different bank groups."""
    t_ccd_l: int = Field(12, ge=1, le=100)
    """Between reads, or writes, in one bank group."""
    t_ccd_l_wr: int = Field(48, ge=0, le=400)
    """Between writes in one bank group, where that is longer than t_ccd_l, as in DDR5."""
    t_wtr_s: int = Field(6, ge=0, le=100)
    """From the end of write data to a read in another bank group."""
    t_wtr_l: int = Field(24, ge=0, le=100)
    """From the end of write data to a read in the same bank group."""
    t_wr: int = Field(72, ge=1, le=200)
    """From the end of write data to a precharge."""
    t_rtp: int = Field(18, ge=1, le=100)
    """From a read to a precharge."""
    t_rtrs: int = Field(2, ge=0, le=20)
    """Gap on the data bus when its driver changes."""
    t_rfc: int = Field(710, ge=1, le=5000)
    """Length of a refresh."""
    t_refi: int = Field(9375, ge=1000, le=10**9)
    """Between two refreshes of a rank. The ranks take turns."""
    read_queue: int = Field(32, ge=1, le=1024)
    """Reads that wait in the controller for room in their bank's queue."""
    write_buffer: int = Field(32, ge=1, le=1024)
    """Writes that the controller gathers before it turns the bus round."""
    bank_queue: int = Field(8, ge=1, le=64)
    """Requests queued at each bank, of which those to the open row go first."""

    @model_validator(mode="after")
    def _check_timings(self) -> Self:
        for short, long in (
            ("t_rrd_s", "t_rrd_l"),
            ("t_ccd_s", "t_ccd_l"),
            ("t_wtr_s", "t_wtr_l"),
            ("t_rcd", "t_ras"),
        ):
            if getattr(self, short) > getattr(self, long):
                raise ValueError(f"{short} must not exceed {long}")
        if self.t_ccd_s < self.burst_cycles:
            raise ValueError(f"t_ccd_s must be at least {self.burst_cycles}, half of burst_length")
        least = 2 * (self.t_rfc + self.t_ras + self.t_rp + self.t_faw)
        if self.t_refi < least:
            raise ValueError(f"t_refi leaves no time between refreshes; expected {least} or more")
        return self

    @property
    def cycle_ps(self) -> float:
        return 2e6 / self.mt_per_s

    @property
    def burst_cycles(self) -> int:
        return self.burst_length // 2

    @property
    def burst_ps(self) -> float:
        """The time for which 64 B occupy a data bus."""
        return self.burst_cycles * self.cycle_ps

    @property
    def peak_gb_per_s(self) -> float:
        """The rate of all channels together."""
        return self.channels * BURST_BYTES * self.mt_per_s / self.burst_length / 1000

    def units(self, ranks: int, ranks_per_unit: int = 1) -> int:
        """The number of pooling units on so many ranks. Unit u is on channel u % channels."""
        step = self.channels * ranks_per_unit
        if not 1 <= ranks <= MAX_RANKS:
            raise InputError(f"{ranks} ranks: expected 1 to {MAX_RANKS}")
        if ranks % step:
            raise InputError(
                f"{ranks} ranks: expected a multiple of {step}, "
                "which is dram.channels times pool.ranks_per_unit"
            )
        return ranks // ranks_per_unit
