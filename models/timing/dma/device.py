"""A device's compute time."""

from nearmem.models.learners.base import Batch, Parameters
from nearmem.models.machine.device import DeviceConfig
from nearmem.models.units import PS_PER_US, picoseconds


def compute_ps(device: DeviceConfig, model: Parameters, batch: Batch, *, pools: bool = True) -> int:
    """The user's measurement, else the learner's assumption, else a roofline.

    The roofline includes summing the bags only if the device `pools` them itself.
    """
    if given_us := device.measured_step_us or model.ASSUMED_STEP_US:
        return round(given_us * PS_PER_US)
    keys = len(batch.keys) * pools
    # Forward and backward, each key's row is touched once; each bag's is written, then read.
    floats = 2 * (keys + 2 * len(batch)) * model.dim + 3 * model.dense_size
    flops = model.flops(batch) + 2 * keys * model.dim
    roofline_ps = max(memory_ps(device, 4 * floats), picoseconds(flops / device.fp32_tflops / 1e12))
    return round(device.step_overhead_us * PS_PER_US) + roofline_ps


def memory_ps(device: DeviceConfig, size_bytes: int) -> int:
    return picoseconds(size_bytes / device.memory_gb_per_s / 1e9)
