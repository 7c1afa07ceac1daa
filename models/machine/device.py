"""The accelerator behind each DMA engine."""

from pydantic import Field

from nearmem.models.machine.section import Section


class DeviceConfig(Section):
    """The accelerator behind each DMA engine. The defaults are an RTX 3090's figures, with
    peer-to-peer allowed so that every policy can be tried."""

    price_usd: float = Field(1310, gt=0, le=1e9)
    """Price of one device (Xie et al., ASPLOS 2025)."""
    memory_gb: float = Field(24, gt=0, le=1e6)
    """Memory for its share of the rows and for its transfer buffers."""
    memory_gb_per_s: float = Field(936, ge=0.001, le=1e9)
    """Bandwidth of that memory: one side of the roofline."""
    fp32_tflops: float = Field(35.6, ge=1e-6, le=1e9)
    """Peak single-precision rate: the other side."""
    step_overhead_us: float = Field(50, ge=0, le=1e9)
    """Added to the roofline in each step. Assumed: ten kernel launches of 5 µs."""
    measured_step_us: float = Field(0, ge=0, le=1e9)
    """One step's compute time as you measured it, without communication. Above 0, it replaces
    the roofline and the 500 µs that the lookup learner assumes."""
    transfer_us: float = Field(0, ge=0, le=1e6)
    """Software time of each call that starts transfers. A call takes all that a device has been
    given by then. The default leaves it out, and the GPU presets take it from measurements."""
    peer_to_peer: bool = True
    """Whether one device can reach another's memory. Without it, a run of the p2p policy is
    marked as one that this machine could not make."""
