"""Compiled DMA engines, each with a memory and a PCIe link, under one root complex."""

from pathlib import Path

from nearmem.hdl.dma.interface import PEER_WINDOW
from nearmem.hdl.lib.design import block_design
from nearmem.models.machine import Machine
from nearmem.models.timing.dma import link
from nearmem.models.units import PS_PER_NS, PS_PER_US, period_ps
from nearmem.sims.native.bus import NativeBus
from nearmem.sims.native.options import NativeOptions
from nearmem.sims.system.memory.controllers import main_rates

_PATIENCE_CYCLES = 1_000_000


def open_bus(
    machine: Machine, devices: int, options: NativeOptions | None = None, *, seed: int = 0
) -> NativeBus:
    """`seed` matters only with `pcie.jitter_ns`."""
    pcie, cycle_ps = machine.pcie, period_ps(machine.dma.clock_mhz)
    one_way_ps, rates = round(pcie.latency_ns * PS_PER_NS / 2), main_rates(machine)
    params = {
        "fs_per_byte": round(link.ps_per_byte(pcie) * 1000),
        "one_way_ps": one_way_ps,
        "jitter_ps": round(pcie.jitter_ns * PS_PER_NS),
        "max_payload_bytes": pcie.max_payload_bytes,
        "max_read_bytes": pcie.max_read_bytes,
        "header_credits": pcie.header_credits,
        "posted_credit_bytes": pcie.posted_credit_bytes,
        "completion_buffer_bytes": pcie.completion_buffer_bytes,
        "read_line_ps": rates.line_ps[False],
        "write_line_ps": rates.line_ps[True],
        "activate_ps": rates.activate_ps,
        "device_latency_cycles": round(machine.dma.device_latency_ns * PS_PER_NS / cycle_ps),
        "peer_window": PEER_WINDOW,
        "seed": seed,
    }
    return NativeBus(
        block_design("dma", machine),
        Path(__file__).with_name("world.h"),
        params,
        units=devices,
        period_ps=cycle_ps,
        quantum_ps=link.quantum_ps(machine),
        # An engine that waits for a lost completion is not stuck until its timeout has passed.
        watchdog_cycles=round(pcie.completion_timeout_us * PS_PER_US / cycle_ps) + _PATIENCE_CYCLES,
        options=options,
    )
