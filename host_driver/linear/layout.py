"""Which build of the kernel suits a job, and where its data lies. kernel/job.h is the other side.

The heap starts with: command | weights | saturation count | anchors or gradient | streams.
So the weights go down in one transfer with the command, and either result comes up with the count.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nearmem.hdl.dpu.interface import REISSUE_CYCLES
from nearmem.host_driver.blocks.dpu.compiler import DEFAULT_TASKLETS, compile_program
from nearmem.host_driver.blocks.dpu.program import Program
from nearmem.host_driver.linear import formats
from nearmem.host_driver.linear.formats import Array
from nearmem.models.errors import InputError
from nearmem.models.machine.dpu import DpuConfig

HEAP = "dpu_heap"
PIECE = 64
"""Products that the kernel sums in 32-bit parts before it carries, and weights in one DMA."""
RUN = 32
"""Non-zeros that the kernel takes from a stream between two checks for a refill."""
STREAM_BYTES = 256
"""What a tasklet reads ahead, unless its Kernel says more."""
COUNT_BYTES = 8
MOST_WIDTH = 2**23 - 1

_SOURCE = Path(__file__).parent / "kernel" / "main.c"
_STACK_BYTES = 256
_MOST_HELD = 2**15 - 1
"""A sparse row's header holds twice its non-zeros in two bytes."""
_LONGER_STREAM_BYTES = 1024, 512


class Command(NamedTuple):
    """32-bit words."""

    exports: int
    rewinds: int
    steps: int
    pull_period: int
    pull: int
    negative_gain: int
    positive_gain: int
    shift: int

    @property
    def pulls(self) -> int:
        """One follows each period, and the last step."""
        return self.pull_period and -(-self.steps // self.pull_period)


COMMAND_WORDS = len(Command._fields)


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """What is settled when the kernel is compiled."""

    loss: str
    is_sparse: bool
    is_binary: bool
    is_resident: bool
    """Whether the weights stay in the scratchpad during a launch."""
    tasklets: int
    stream_bytes: int = STREAM_BYTES

    def compile(self, config: DpuConfig) -> Program:
        shared = ("FEATURE_BITS", "WEIGHT_BITS", "WEIGHT_LIMIT", "RESIDUAL_BITS", "PULL_BITS")
        defines = {
            "HINGE": int(self.loss == "svm"),
            "SPARSE": int(self.is_sparse),
            "BINARY": int(self.is_binary),
            "RESIDENT": int(self.is_resident),
            "PIECE": PIECE,
            "RUN": RUN,
            "STREAM_BYTES": self.stream_bytes,
            "SLACK_BYTES": self.refill_bytes - self.stream_bytes,
            **{name: getattr(formats, name) for name in shared},
        }
        return compile_program(
            _SOURCE, config, tasklets=self.tasklets, stack_bytes=_STACK_BYTES, defines=defines
        )

    @property
    def index_bytes(self) -> int:
        return 2 if self.is_resident else 4

    @property
    def gathers(self) -> bool:
        """Whether each batch begins by copying the weights that it uses most to the scratchpad."""
        return self.is_sparse and not self.is_resident

    @property
    def value_bytes(self) -> int:
        return 0 if self.is_binary else 2

    @property
    def refill_bytes(self) -> int:
        """A refill reads on by a sparse header and a run, or by the rest of 16 dense values."""
        return self.stream_bytes + (8 + RUN * (2 + self.value_bytes) if self.is_sparse else 24)

    def __str__(self) -> str:
        kind = "one-hot" if self.is_binary else "sparse" if self.is_sparse else "dense"
        return f"{kind}, weights in {'the scratchpad' if self.is_resident else 'the bank'}"


@dataclass(frozen=True)
class Layout:
    kernel: Kernel
    width: int
    """Weights, with the bias."""
    batch: int
    places: int = 0
    """Weights that a batch may gather."""

    @property
    def held(self) -> int:
        return self.padded_width if self.kernel.is_resident else self.places

    @property
    def padded_width(self) -> int:
        return self.width + -self.width % 4

    @property
    def weights_at(self) -> int:
        return 4 * COMMAND_WORDS

    @property
    def count_at(self) -> int:
        return self.weights_at + 4 * self.padded_width

    @property
    def anchors_at(self) -> int:
        return self.count_at + COUNT_BYTES

    @property
    def streams_at(self) -> int:
        return self.anchors_at + 8 * self.padded_width

    @property
    def parts(self) -> int:
        """Tasklets that share one sample."""
        return 1 if self.kernel.is_sparse else max(self.kernel.tasklets // self.batch, 1)

    @cached_property
    def first_samples(self) -> Array:
        """A tasklet takes this sample of a batch and every `tasklets`-th after it."""
        tasklet = np.arange(self.kernel.tasklets)
        return np.where(tasklet < self.batch * self.parts, tasklet % self.batch, self.batch)

    @cached_property
    def row_ranges(self) -> Array:
        """Each tasklet's part of a dense sample, as its first feature and its end."""
        part = np.minimum(np.arange(self.kernel.tasklets) // self.batch, self.parts - 1)
        return np.asarray(self._ranges(self.parts)[part])

    @cached_property
    def column_ranges(self) -> Array:
        """The weights that each tasklet updates, as the first of them and their end."""
        return self._ranges(self.kernel.tasklets)

    def job_words(self, stream_bytes: Array) -> Array:
        """The kernel's `job`, given the room for each tasklet's stream."""
        starts = self.streams_at + np.cumsum(stream_bytes) - stream_bytes
        shares = np.column_stack([starts, self.first_samples, self.row_ranges, self.column_ranges])
        sizes = self.padded_width, self.held, self.batch, self.parts
        return np.append(sizes, shares).astype(np.uint32)

    def spare_bytes(self, program: Program) -> int:
        """The scratchpad that is left over, which is negative if the job does not fit."""
        return program.symbol("dpu_scratch").size_bytes - 4 * self.held - 2 * self.batch

    def with_places(self, program: Program) -> "Layout":
        """A kernel that gathers weights does so in all of the spare scratchpad."""
        places = min(max(self.spare_bytes(program), 0) // 4, _MOST_HELD)
        return replace(self, places=places * self.kernel.gathers)

    def _ranges(self, count: int) -> Array:
        """Fewer than `count` get work if that is quicker: a few stragglers starve the pipeline."""
        fours = self.padded_width // 4

        def slots(workers: int) -> int:
            rounds, rest = divmod(fours, workers)
            return rounds * max(workers, REISSUE_CYCLES) + (rest and max(rest, REISSUE_CYCLES))

        workers = min(range(count, 0, -1), key=slots) if count == self.kernel.tasklets else count
        edges = 4 * (fours * np.minimum(np.arange(count + 1), workers) // workers)
        return np.column_stack([edges[:-1], edges[1:]])


def tasklets_for(config: DpuConfig, wanted: int | None) -> int:
    """PIM-Opt's 16, unless the DPU has fewer, or too small a scratchpad for their buffers."""
    tasklet_bytes = 8 * PIECE + STREAM_BYTES + 5 * RUN + _STACK_BYTES + 64
    most = config.wram_bytes * 3 // 4 // tasklet_bytes
    if wanted is not None and wanted > most:
        raise InputError(
            f"{wanted} tasklets need {tasklet_bytes:,} B of scratchpad each, "
            f"and dpu.wram_kib = {config.wram_kib} has room for {most}"
        )
    return wanted or min(DEFAULT_TASKLETS, config.tasklets, most)


def fitted(layout: Layout, config: DpuConfig) -> tuple[Layout, Program]:
    """`layout` with its weights in the scratchpad if they fit there, and its program."""
    may_reside = layout.width <= _MOST_HELD and 4 * layout.width < config.wram_bytes
    for is_resident in (True, False) if may_reside else (False,):
        layout = replace(layout, kernel=replace(layout.kernel, is_resident=is_resident))
        if layout.spare_bytes(program := layout.kernel.compile(config)) >= 0:
            if (kernel := _with_longer_streams(layout, program, config)) != layout.kernel:
                return replace(layout, kernel=kernel), kernel.compile(config)
            return layout.with_places(program), program
    raise InputError(
        f"batch {layout.batch:,}: with dpu.wram_kib = {config.wram_kib} the scratchpad has room "
        f"for the residuals of at most {program.symbol('dpu_scratch').size_bytes // 2:,} samples"
    )


def _with_longer_streams(layout: Layout, program: Program, config: DpuConfig) -> Kernel:
    """With the dot product, a dense kernel waits for the bank, which is faster in long DMAs. They
    pay where a tasklet has a few of them in each half of a step."""
    kernel = layout.kernel
    if kernel.is_sparse or not config.dot_product:
        return kernel
    spare_bytes = layout.spare_bytes(program) // kernel.tasklets
    most_bytes = min(STREAM_BYTES + spare_bytes, layout.batch * layout.width // kernel.tasklets)
    fitting = (each for each in _LONGER_STREAM_BYTES if each <= most_bytes)
    return replace(kernel, stream_bytes=next(fitting, STREAM_BYTES))
