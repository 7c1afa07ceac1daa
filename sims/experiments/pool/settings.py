"""What is asked of `nearmem pool`, and whether it can be done."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nearmem.host_driver.data import limits
from nearmem.host_driver.data.types import Trace
from nearmem.host_driver.pooling.batches import BATCHES_IN_FLIGHT
from nearmem.host_driver.pooling.demand import Demand
from nearmem.host_driver.pooling.layout import Shape
from nearmem.host_driver.pooling.placement import PLACEMENTS
from nearmem.models.errors import InputError
from nearmem.models.machine import Machine
from nearmem.models.machine.dram import MAX_RANKS
from nearmem.models.optimizers import OPTIMIZERS, Optimizer
from nearmem.models.settings import SWITCH, Checked, declared, number, one_of, setting, whole
from nearmem.models.tables import MAX_DIM, ROW_FORMATS, ComputedRows, RowSource, SeededRows
from nearmem.sims.experiments.optimizers import OptimizerChoice, find_optimizer
from nearmem.sims.own_code import name_or_file
from nearmem.sims.setup import Setup

MODES = ("sum", "mean", "max")
DIM = 64
"""The width of a table for which neither the trace nor the job gives one."""
BATCH = 256
"""The same for the bags in a batch."""
_BYTES_PER_ROW_KEPT = 100  # besides its values: the hash tables that find it


@dataclass(frozen=True, kw_only=True)
class PoolJob(Checked):
    ranks: int | None = setting(
        None, whole("R", most=MAX_RANKS), "DRAM ranks, over all channels", "the machine's"
    )
    dim: int | None = setting(
        None, whole("D", most=MAX_DIM), "values in a row", f"the trace's own widths, or {DIM}"
    )
    placement: str = setting(
        "auto", one_of(PLACEMENTS), "where the tables lie; auto tries the others"
    )
    mode: str = setting("sum", one_of(MODES), "how a bag's rows are pooled")
    row_format: str = setting("fp32", one_of(ROW_FORMATS), "how rows are stored")
    batch: int | None = setting(
        None, whole("B"), "bags of each table that go together", f"a recorded model's, or {BATCH}"
    )
    samples: int | None = setting(
        None, whole("N"), "time only the first N samples; the others warm the CPU's cache", "all"
    )
    train: bool = setting(False, SWITCH, "update the rows after each batch")
    rate: float = setting(0.01, number("RATE", above=0, most=1e6), "the learning rate in training")
    optimizer: OptimizerChoice = setting("sgd", name_or_file(OPTIMIZERS), "the rule in training")
    qps: float | None = setting(
        None,
        number("Q", least=1, most=1e12),
        "batches arrive at random at this rate, whether or not earlier ones have finished",
        "back to back",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mode == "max" and self.row_format == "int8":
            raise InputError("mode max needs fp32 or fp16 rows, not int8")
        if self.train and self.mode == "max":
            raise InputError("training needs mode sum or mean, not max")
        if self.train and self.row_format != "fp32":
            raise InputError(f"training needs fp32 rows, not {self.row_format}")
        if self.train and self.qps:
            raise InputError("--qps is for serving; leave out either it or --train")
        if self.rule.name != "sgd" and not self.train:
            raise InputError(f"the optimizer {self.rule.name} needs --train")

    @cached_property
    def rule(self) -> Optimizer:
        return find_optimizer(self.optimizer)

    def batch_in(self, trace: Trace) -> int:
        return self.batch or trace.batch or BATCH

    def depth_in(self, trace: Trace) -> int:
        """The batches in flight. A recorded model waits for each, unless it serves requests."""
        return 1 if self.train or (trace.batch and not self.qps) else BATCHES_IN_FLIGHT

    def config(self, trace: Trace, machine: Machine) -> dict[str, Any]:
        """The settings as a result records them, with the defaults filled in."""
        dims = {shape.dim for shape in self.shapes(trace)}
        return {name: getattr(self, name) for name in declared(PoolJob)} | {
            "ranks": machine.ranks,
            "batch": self.batch_in(trace),
            "dim": dims.pop() if len(dims) == 1 else None,
            "optimizer": self.optimizer if isinstance(self.optimizer, str) else self.rule.name,
        }

    def shapes(self, trace: Trace) -> list[Shape]:
        dims = [self.dim or bags.dim or DIM for bags in trace.tables]
        return [
            Shape(max(bags.rows, 1), dim, self.row_format, int(self.rule.state_size(dim)))
            for bags, dim in zip(trace.tables, dims, strict=True)
        ]

    def demands(self, trace: Trace, machine: Machine) -> list[Demand]:
        in_unit = self.rule.name in machine.pool.optimizers
        return [
            Demand(shape, bags, self.batch_in(trace), self.train, in_unit)
            for shape, bags in zip(self.shapes(trace), trace.tables, strict=True)
        ]

    def sources(self, trace: Trace, seed: int) -> list[RowSource]:
        """The tables' first rows. An optimizer's state starts at zero."""

        def source(table: int, shape: Shape) -> RowSource:
            values, zeros = SeededRows(seed, table, shape.dim, self.row_format), shape.state_size
            if not zeros:
                return values
            return ComputedRows(lambda rows: np.pad(values[rows], ((0, 0), (0, zeros))))

        return [source(*each) for each in enumerate(self.shapes(trace))]

    def check(self, trace: Trace, setup: Setup) -> None:
        """Refuses a trace that this job cannot serve, before memory is taken for it."""
        if not any(len(bags.indices) for bags in trace.tables):
            raise InputError("the trace looks nothing up: expected at least one index")
        if self.mode != "sum" and any(bags.weights is not None for bags in trace.tables):
            raise InputError(f"the trace has weights, which need mode sum, not {self.mode}")
        if self.qps and len(trace) <= self.batch_in(trace):
            raise InputError(
                f"--qps needs a request to warm the caches and more to measure, but the trace's "
                f"{len(trace):,} bags make only one; use a longer trace"
                + ", or --batch 1"
                * (len(trace) > 1)
            )
        shapes = self.shapes(trace)
        if (widest := max(shape.dim for shape in shapes)) > MAX_DIM:
            raise InputError(
                f"the trace has rows of {widest:,} values, but a unit takes 1 to {MAX_DIM:,}; "
                f"--dim {MAX_DIM} gives every table that width"
            )
        if setup.timing_only:
            return
        batch_bytes = 4 * min(self.batch_in(trace), len(trace)) * sum(shape.dim for shape in shapes)
        limits.require_memory("a batch's results (see --batch)", 8 * batch_bytes)
        copies = (setup.engine != "model") + 4 * self.train
        touched_bytes = sum(
            min(bags.rows, len(bags.indices)) * (64 * shape.stored_bursts + _BYTES_PER_ROW_KEPT)
            for bags, shape in zip(trace.tables, shapes, strict=True)
        )
        what = "the rows touched, which --engine model --timing-only does not keep,"
        limits.require_memory(what, copies * touched_bytes)
