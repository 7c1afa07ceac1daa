"""What is asked of `nearmem pool`, and whether it can be done."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from nearmem.host_driver.data import limits
from nearmem.host_driver.data.types import Trace
from nearmem.host_driver.pooling.batches import BATCHES_IN_FLIGHT
from nearmem.host_driver.pooling.demand import Demand
from nearmem.host_driver.pooling.layout import Layout, Shape
from nearmem.host_driver.pooling.placement import PLACEMENTS
from nearmem.models import arguments
from nearmem.models.errors import InputError
from nearmem.models.machine import Machine
from nearmem.models.optimizers import Optimizer
from nearmem.models.tables import MAX_DIM, ROW_FORMATS, ComputedRows, RowSource, SeededRows
from nearmem.sims.experiments.optimizers import OptimizerChoice, find_optimizer
from nearmem.sims.experiments.pool.host import HostTables
from nearmem.sims.setup import Setup

MODES = ("sum", "mean", "max")
DIM = 64
"""The width of a table for which neither the trace nor the job gives one."""
BATCH = 256
"""The same for the bags in a batch."""
_BYTES_PER_ROW_KEPT = 100  # besides its values: the hash tables that find it


@dataclass(frozen=True, kw_only=True)
class PoolJob:
    ranks: int | None = None
    """None stands for the machine's own."""
    dim: int | None = None
    """Replaces the widths that the trace gives its tables."""
    placement: str = "auto"
    mode: str = "sum"
    row_format: str = "fp32"
    batch: int | None = None
    """Bags of each table that are submitted together. None stands for the trace's own number."""
    train: bool = False
    rate: float = 0.01
    optimizer: OptimizerChoice = "sgd"
    qps: float | None = None
    """The batches that arrive in a second. With None, each follows the last as soon as it can."""

    def __post_init__(self) -> None:
        checked = {
            "ranks": arguments.optional_whole("ranks", self.ranks),
            "dim": arguments.optional_whole("dim", self.dim, 1, MAX_DIM),
            "placement": arguments.choice("placement", self.placement, PLACEMENTS),
            "mode": arguments.choice("mode", self.mode, MODES),
            "row_format": arguments.choice("row format", self.row_format, ROW_FORMATS),
            "batch": arguments.optional_whole("batch", self.batch),
            "train": arguments.switch("train", self.train),
            "rate": arguments.number("rate", self.rate, most=1e6, above=0),
            "qps": None if self.qps is None else arguments.number("qps", self.qps, 1, 1e12),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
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

    def ranks_on(self, machine: Machine) -> int:
        return self.ranks or machine.ranks

    def units_on(self, machine: Machine) -> int:
        return machine.dram.units(self.ranks_on(machine), machine.pool.ranks_per_unit)

    def config(self, trace: Trace, machine: Machine) -> dict[str, Any]:
        """The settings as a result records them, with the defaults filled in."""
        dims = {shape.dim for shape in self.shapes(trace)}
        return {each.name: getattr(self, each.name) for each in fields(self)} | {
            "ranks": self.ranks_on(machine),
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

    def host_tables(
        self, demands: Sequence[Demand], setup: Setup, layouts: Sequence[Layout] = ()
    ) -> HostTables:
        """The host's own way to the tables, of which `layouts` may put some on the units."""
        fetches = [demand.host_fetches(setup.machine) for demand in demands]
        return HostTables(
            setup.machine,
            self.ranks_on(setup.machine),
            [demand.shape for demand in demands],
            fetches if setup.engine == "model" else None,
            {table for table, layout in enumerate(layouts) if layout.units},
        )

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
