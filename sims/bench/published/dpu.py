"""The DPU against measurements of UPMEM's hardware."""

import functools
from collections.abc import Iterator

import numpy as np

from nearmem.models.machine import Machine, load_machine
from nearmem.models.reference.comparison import require_same_bits
from nearmem.models.timing.dpu import link as dpu_link
from nearmem.models.units import seconds
from nearmem.sims.bench.dpu import DpuJob, bench_kernel, bench_link, source_of
from nearmem.sims.bench.published.figure import Figure
from nearmem.sims.blocks.dpu.open import open_dpus
from nearmem.sims.result import Run
from nearmem.sims.setup import Setup

_PRIM = "PrIM (Gómez-Luna et al., arXiv 2105.03814), where a DMA takes α + bytes / 2 cycles"
_ALPHAS = {"read": 77, "write": 61}
_DMA_WHY = (
    "Our latencies are fitted to the copy below. Its loop has three instructions besides the DMAs, "
    "so the fitted latencies are shorter than PrIM's α."
)

_COPY = (
    "pim-memcpy (s9770652), which copies 31 MiB within MRAM. "
    "Ours is the time for 1/62 of that in RTL, times 62"
)
_COPIED_BYTES, _COPY_SCALE = 31 << 20, 62
_COPY_TASKLETS = (1, 4, 11)
# For each size of block, the milliseconds with each number of tasklets.
_COPY_MS = {
    8: (1919, 948, 948),
    32: (554, 312, 314),
    64: (327, 201, 209),
    256: (155, 126, 133),
    512: (126, 114, 119),
    2048: (108, 108, 110),
}

_KERNELS = (
    "PrIM's kernels on UPMEM's hardware, including the launch, from uPIMulator's validation sheet. "
    "We run our own version of each kernel in RTL on one DPU, since all DPUs do the same work"
)
_ON_UPMEM = "the same measurements, against the preset upmem"
_SAME_LOOPS = ("red", "va")  # our kernels whose inner loops are PrIM's
# Kernel, DPUs, size, milliseconds.
_KERNEL_MS = (
    ("gemv", 1, 8192, 36.415),
    ("gemv", 4, 2048, 2.553),
    ("gemv", 4, 4096, 4.83),
    ("gemv", 4, 8192, 9.334),
    ("gemv", 4, 16384, 18.274),
    ("gemv", 4, 24576, 27.277),
    ("gemv", 4, 32768, 36.139),
    ("gemv", 4, 65536, 72.403),
    ("red", 1, 2097152, 49.506),
    ("red", 4, 524288, 3.338),
    ("red", 4, 1048576, 6.426),
    ("red", 4, 2097152, 12.573),
    ("red", 4, 4194304, 24.905),
    ("red", 4, 8388608, 49.556),
    ("va", 1, 2097152, 61.45),
    ("va", 4, 524288, 4.465),
    ("va", 4, 1048576, 8.259),
    ("va", 4, 2097152, 15.866),
    ("va", 4, 4194304, 31.061),
    ("va", 4, 8388608, 61.436),
    ("va", 4, 9437184, 69.098),
)
_WHY = {
    "va": "Instructions limit this kernel and hide its DMA. Our compiler unrolls the loop to "
    "{instructions_per_element:.1f} instructions an element, where UPMEM's needs 8. The hardware "
    "also loses about 2 cycles an element to the DMA. The preset upmem models both effects.",
    "gemv": "The two programs differ. Ours keeps its sum in a register and reads only a row's "
    "256 B, in {instructions_per_row:,.0f} instructions. PrIM's stores its sum for every element "
    "and reads 2 KiB a row.",
}
_UPMEM_WHY = (
    "The preset assumes that a DMA takes an issue slot for every 8 B, which is inferred from "
    "PrIM's times. The hardware takes up to 1 more cycle an element, and 0.5 ms more for each run "
    "of va, for reasons that are not known."
)

_ADDITIONS = (
    "PrIM's Arithmetic-Throughput on UPMEM's hardware (prim-benchmarks, pull request 7), with 16 "
    "tasklets. Ours is the same loop on the preset upmem"
)
# C's type, NumPy's, and the cycles for an element with its load, its store and the loop.
_ADDITION_CYCLES = (
    ("int32_t", np.int32, 6.0),
    ("int64_t", np.int64, 7.0),
    ("float", np.float32, 71.1),
    ("double", np.float64, 105.2),
)

_LINK = (
    "downmem (benbii, November 2024), host transfers on UPMEM's hardware, against the preset upmem"
)
_LINK_WHY = (
    "The measurements are noisy and partly interpolated, and we fit one smooth formula to them all."
)
# DPUs, bytes for each, microseconds to them, microseconds back.
_LINK_US = (
    (64, 32, 59, 157),
    (64, 1024, 86, 212),
    (64, 16384, 260, 606),
    (64, 262144, 1817, 5589),
    (64, 4194304, 28931, 95012),
    (256, 32, 93, 160),
    (256, 1024, 134, 256),
    (256, 16384, 719, 1792),
    (256, 262144, 3988, 18382),
    (256, 4194304, 46687, 187987),
    (1024, 32, 215, 277),
    (1024, 1024, 260, 565),
    (1024, 16384, 1662, 4719),
    (1024, 262144, 9576, 41851),
    (1024, 4194304, 138075, 543608),
    (2048, 32, 276, 373),
    (2048, 1024, 484, 901),
    (2048, 16384, 2174, 5595),
    (2048, 262144, 18053, 46837),
    (2048, 4194304, 169915, 697146),
)


def figures(machine: Machine) -> Iterator[Figure]:
    """A machine that changes the DPU takes the place of the preset upmem too."""
    setup = Setup(machine=machine)
    upmem = Setup(machine=load_machine("upmem")) if machine.dpu == Machine().dpu else setup
    for part in (_dma_figures, copy_figures, kernel_figures):
        yield from part(setup)
    if upmem is not setup:
        yield from kernel_figures(upmem, on_upmem=True)
    yield from addition_figures(upmem)
    yield from link_figures(upmem)


def _dma_figures(setup: Setup) -> Iterator[Figure]:
    with open_dpus(setup, 1) as dpus:
        dpus.load(source_of("latency"), tasklets=1)
        dpus.broadcast("bytes", 8)
        dpus.launch()
        for way, alpha in _ALPHAS.items():
            ours = dpus.gather(f"{way}_cycles").item()
            yield Figure(_PRIM, f"one 8 B {way}", alpha + 4, ours, "cycles", why=_DMA_WHY)


def copy_figures(setup: Setup) -> Iterator[Figure]:
    for block_bytes, times_ms in _COPY_MS.items():
        for tasklets, theirs in zip(_COPY_TASKLETS, times_ms, strict=True):
            shape = {"tasklets": tasklets, "block_bytes": block_bytes}
            (run,) = bench_kernel(setup, "copy", DpuJob(size=_COPIED_BYTES // _COPY_SCALE, **shape))
            ours = 1e3 * _COPY_SCALE * run.breakdown_s["kernel"]
            what = f"{block_bytes} B blocks, {tasklets} tasklet{'s' * (tasklets > 1)}"
            yield Figure(_COPY, what, theirs, ours, "ms", calibrated=True)


def kernel_figures(setup: Setup, on_upmem: bool = False) -> Iterator[Figure]:
    @functools.cache
    def one_dpu(kernel: str, share: int) -> Run:
        return bench_kernel(setup, kernel, DpuJob(size=share)).runs[0]

    reasons: dict[str, str] = {}
    for kernel, dpus, size, theirs in _KERNEL_MS:
        if on_upmem and kernel not in _SAME_LOOPS:
            continue
        run = one_dpu(kernel, size // dpus)
        launch_s = seconds(dpu_link.launch_ps(setup.machine.dpu, dpus))
        ours = 1e3 * (run.breakdown_s["kernel"] + launch_s)
        why = reasons.setdefault(kernel, _WHY.get(kernel, "").format(**run.metrics))
        shape = f"size {size:,}, {dpus} DPU{'s' * (dpus > 1)}"
        if on_upmem:
            source, what = _ON_UPMEM, f"{kernel} on upmem, {shape}"
            yield Figure(source, what, theirs, ours, "ms", calibrated=True, why=_UPMEM_WHY)
        else:
            # The launch's time is where the line through the rows of `red` meets size 0.
            yield Figure(_KERNELS, f"{kernel}, {shape}", theirs, ours, "ms", kernel == "red", why)


def addition_figures(setup: Setup) -> Iterator[Figure]:
    with open_dpus(setup, 1) as dpus:
        for name, dtype, theirs in _ADDITION_CYCLES:
            dpus.load(source_of("add"), defines={"T": name})
            count = dpus.program.symbol("blocks").size_bytes // np.dtype(dtype).itemsize
            # PrIM adds the number of its elements to what rand() gives.
            scalar = 2**20
            values = np.random.default_rng(0).integers(2**30, size=count).astype(dtype)
            dpus.broadcast("blocks", values)
            dpus.broadcast("scalar", scalar)
            dpus.launch()
            require_same_bits(name, {"sums": dpus.gather("blocks")[0]}, {"sums": values + scalar})
            ours = dpus.gather("cycles").item() / count
            # The instructions of the two integer loops were chosen to be UPMEM's.
            yield Figure(_ADDITIONS, f"{name} addition", theirs, ours, "cycles", "int" in name)


def link_figures(setup: Setup) -> Iterator[Figure]:
    for dpus, size, *times_us in _LINK_US:
        (run,) = bench_link(setup, dpus=dpus, size=size)
        for word, theirs in zip(("to", "from"), times_us, strict=True):
            ours = 1e6 * run.breakdown_s[f"{word}_dpu"]
            what = f"{size:,} B {word} each of {dpus:,} DPUs"
            yield Figure(_LINK, what, theirs, ours, "µs", calibrated=True, why=_LINK_WHY)
