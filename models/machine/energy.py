"""The constants from which `nearmem.models.energy` works out joules."""

from typing import Any

from pydantic import Field

from nearmem.models.machine.section import Section


def _constant(default: float) -> Any:
    return Field(default, ge=0, le=1e9)


class EnergyConfig(Section):
    """The energy of each event, and the power of each part. None of these changes a time. The
    keys that begin with dram are worked out from DRAMsim3's currents for DDR4 and HBM2, without
    termination. For DDR5 they are assumed: DDR4-3200's, scaled to 1.1 V and half the chips."""

    dram_activate_nj: float = _constant(1.8)
    """Opening a row and closing it again (DRAMsim3)."""
    dram_read_pj_per_bit: float = _constant(4.6)
    """Reading from an open row (DRAMsim3)."""
    dram_write_pj_per_bit: float = _constant(3.9)
    """Writing to an open row (DRAMsim3)."""
    dram_standby_mw: float = _constant(230)
    """A rank with rows open, which is how the controller leaves them (DRAMsim3)."""
    dram_refresh_nj: float = _constant(560)
    """One refresh of a rank (DRAMsim3)."""
    channel_pj_per_bit: float = _constant(18.5)
    """Crossing a memory channel. DDR4's is RecNMP's (Ke et al., ISCA 2020); those of DDR5 and
    HBM2 are assumed."""

    pool_hop_pj_per_bit: float = _constant(4)
    """Crossing a module, between its chips and the pooling unit in its buffer. Assumed."""
    pool_add_pj: float = _constant(7.89)
    """One FP32 addition in a pooling unit (RecNMP)."""
    pool_multiply_pj: float = _constant(25.2)
    """One FP32 multiplication in a pooling unit (RecNMP)."""
    pool_cache_pj: float = _constant(50)
    """Reading or writing 64 B of a pooling unit's cache. Assumed."""
    pool_standby_mw: float = _constant(20)
    """A pooling unit's clock and leakage. Assumed."""

    host_thread_w: float = _constant(6.25)
    """One busy thread of the host. Assumed: a Xeon Platinum 8480+'s 350 W over its 56 cores."""
    host_cache_pj_per_bit: float = _constant(1)
    """Reading or writing the host's last-level cache. Assumed."""
    pcie_pj_per_bit: float = _constant(4.4)
    """Crossing a PCIe link (Gu et al., ASPLOS 2025, "CENT")."""
    cxl_pj_per_bit: float = _constant(4.4)
    """Crossing a CXL link (CENT; M2NDP takes 8)."""

    gpu_busy_w: float = _constant(350)
    """A GPU while it computes. Assumed: its rated board power, by default an RTX 3090's."""
    gpu_idle_w: float = _constant(25)
    """A GPU while it waits. Assumed."""

    dpu_standby_mw: float = _constant(120)
    """A DPU and its bank, running or not. Assumed, so that with the next three a busy DPU draws
    about 150 mW, an eighth of the 1.2 W a chip that UPMEM announced (heise, 2019)."""
    dpu_instruction_pj: float = _constant(20)
    """One instruction. Assumed."""
    dpu_bank_pj_per_bit: float = _constant(4)
    """A DMA between the bank and the scratchpad, with its activates. Assumed."""
    dpu_refresh_nj: float = _constant(5.4)
    """One refresh of a DPU's bank. Assumed: its share by capacity of a DDR4 rank's."""
    dpu_link_pj_per_bit: float = _constant(22)
    """A transfer between the host and a DPU, which crosses a DDR4 channel (RecNMP)."""
