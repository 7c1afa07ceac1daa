"""Time a kernel on DPUs, or the host's transfers, as they have been measured on UPMEM's hardware.

  copy   SIZE bytes within the DRAM bank, through the scratchpad
  va     adds two int32 vectors of SIZE elements
  red    sums SIZE int64 elements
  gemv   multiplies a SIZE × 64 uint32 matrix by a vector
  link   sends SIZE bytes to each DPU, and fetches as many

A kernel's SIZE is split over the DPUs. Unless --machine is given, `link` uses the preset upmem.
"""

from argparse import ArgumentParser, Namespace
from dataclasses import replace

from nearmem.cli.flags import add_flags, reader
from nearmem.models.machine import load_machine
from nearmem.models.settings import built, one_of
from nearmem.sims.bench.dpu import DpuJob, bench_kernel, bench_link
from nearmem.sims.bench.dpu.kernels import KERNELS
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup

ENGINES = ("rtl", "board")


def add_arguments(parser: ArgumentParser) -> None:
    add, names = parser.add_argument, (*KERNELS, "link")
    add("kernel", type=reader("kernel", one_of(names)), metavar="|".join(names))
    add_flags(parser, DpuJob)


def simulate(args: Namespace, setup: Setup) -> Result:
    if args.kernel == "link":
        setup = replace(setup, machine=load_machine(args.machine or "upmem", args.set))
        return bench_link(setup, dpus=args.dpus, size=args.size)
    return bench_kernel(setup, args.kernel, built(DpuJob, args))
