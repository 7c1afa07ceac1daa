"""The constants from which a run's counts become joules."""

from typing import Any

from pydantic import Field

from nearmem.models.machine.section import Section


def _constant(default: float) -> Any:
    return Field(default, ge=0, le=1e9)


class EnergyConfig(Section):
    """The energy of each event, and the power of each part. None of these changes a time. The
    keys that begin with dram are worked out from the chips' currents, without termination:
    DRAMsim3's for DDR4 and HBM2, and those of Micron's 16 Gb chips, from gem5, for DDR5."""

    dram_activate_nj: float = _constant(3.5)
    """Opening a row and closing it again. DDR5's is assumed, between 2.2 and 6.1."""
    dram_read_pj_per_bit: float = _constant(7.0)
    """Reading from an open row. DDR5's is assumed, between 5.0 and 11.1."""
    dram_write_pj_per_bit: float = _constant(7.1)
    """Writing to an open row. DDR5's is assumed, between 5.8 and 9.7."""
    dram_standby_mw: float = _constant(625)
    """A rank with rows open, which is how the controller leaves them."""
    dram_refresh_nj: float = _constant(176)
    """One refresh of a rank."""
    channel_pj_per_bit: float = _constant(8.8)
    """Crossing a memory channel, with its termination and the host's PHY. DDR4's is CACTI-IO's;
    those of DDR5 and HBM2 are assumed."""

    pool_hop_pj_per_bit: float = _constant(6.2)
    """Crossing a module, between its chips and the pooling unit in its buffer. Assumed to be 70%
    of the channel's, which is about CACTI-IO's ratio for a DDR4 module with a buffer."""
    pool_add_pj: float = _constant(7.89)
    """One FP32 addition in a pooling unit (RecNMP)."""
    pool_multiply_pj: float = _constant(25.2)
    """One FP32 multiplication in a pooling unit (RecNMP)."""
    pool_cache_pj: float = _constant(50)
    """Reading or writing 64 B of a pooling unit's cache or gradient buffer. Assumed."""
    pool_standby_mw: float = _constant(20)
    """A pooling unit's clock and leakage at 300 MHz. It rises in proportion to a faster clock.
    Assumed."""
    pool_sram_mw_per_mib: float = _constant(40)
    """The leakage of a pooling unit's cache and gradient buffer. Assumed."""

    host_thread_w: float = _constant(4.2)
    """One busy core, without the shared cache and the PHYs, which have keys of their own. Assumed:
    two thirds of a Xeon Platinum 8480+'s 350 W, over its 56 cores."""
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
    """One instruction. Assumed. Every instruction costs twice as much on a DPU with `dot_product`
    or `wide_loads`, whose operands are twice as wide."""
    dpu_bank_pj_per_bit: float = _constant(4)
    """A DMA between the bank and the scratchpad, with its activates. Assumed."""
    dpu_refresh_nj: float = _constant(5.4)
    """One refresh of a DPU's bank. Assumed: its share by capacity of a DDR4 rank's."""
    dpu_link_pj_per_bit: float = _constant(13)
    """A transfer between the host and a DPU, which crosses a DDR4-2400 channel (CACTI-IO)."""
