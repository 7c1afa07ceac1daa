"""Roofline estimates for training a linear model on a server CPU and on a GPU.

They are the times at the data sheets' peak rates, with every sample read once an epoch as FP32,
the model in cache, and nothing spent on synchronising. Real programs are slower.
"""

from typing import NamedTuple

_OPERATIONS_PER_VALUE = 4  # a multiply and an add for the margin, and again for the gradient


class Processor(NamedTuple):
    name: str
    flop_per_s: float
    memory_bytes_per_s: float
    memory_bytes: float = float("inf")
    link_bytes_per_s: float = float("inf")
    """The rate of its link. Data that does not fit in its memory crosses it in every epoch."""


# The baselines of PIM-Opt.
SERVER_CPU = Processor(
    "2 × EPYC 7742",
    flop_per_s=2 * 64 * 2.25e9 * 32,  # two 8-lane fused multiply-adds a core and cycle
    memory_bytes_per_s=2 * 8 * 25.6e9,  # eight channels of DDR4-3200 a socket
)
A100 = Processor("A100 80 GB", 19.5e12, 1935e9, memory_bytes=80e9, link_bytes_per_s=31.5e9)


class Estimate(NamedTuple):
    time_s: float
    limit: str


def epoch_estimate(processor: Processor, values: float, bytes_per_value: int) -> Estimate:
    """Estimates an epoch over `values` stored numbers, each with its index if sparse."""
    data_bytes = values * bytes_per_value
    return max(
        Estimate(values * _OPERATIONS_PER_VALUE / processor.flop_per_s, "arithmetic"),
        Estimate(data_bytes / processor.memory_bytes_per_s, "memory bandwidth"),
        Estimate(max(data_bytes - processor.memory_bytes, 0) / processor.link_bytes_per_s, "PCIe"),
    )
