"""One look-up in a table that the caller holds as a matrix."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.data.types import Bags
from nearmem.host_driver.platform import Work
from nearmem.host_driver.pooling.demand import Demand
from nearmem.host_driver.pooling.layout import Shape
from nearmem.host_driver.pooling.placement import place
from nearmem.models.errors import InputError
from nearmem.models.learners.bags import sum_runs
from nearmem.models.optimizers import SGD
from nearmem.models.reference.comparison import require_same_bits
from nearmem.models.reference.pool.table import ReferenceTable
from nearmem.models.tables import ArrayRows
from nearmem.sims.blocks.pool.open import open_tables
from nearmem.sims.experiments.pool.design import NAME, Tally, describe, rtl_estimate_s
from nearmem.sims.experiments.pool.settings import PoolJob
from nearmem.sims.result import Run
from nearmem.sims.setup import Setup, Stopwatch
from nearmem.sims.system.platform import System


def pool_matrix(
    matrix: NDArray[Any], bags: Bags, job: PoolJob, setup: Setup, *, fused: bool = True
) -> Run:
    """The result is the run's array "pooled".

    A unit rounds weight × row + sum once. Unless `fused`, each product is to be rounded first:
    the units then send every product over the channel, and the host adds them up.
    """
    if job.placement == "hybrid":
        raise InputError(
            "placement 'hybrid' learns the hot rows from earlier batches, and one look-up has "
            "none; use 'auto', or compare_pooling on a trace"
        )
    assert job.dim
    setup = setup.with_ranks(job.ranks)
    machine, stopwatch = setup.machine, Stopwatch()
    asked = bags if fused else replace(bags, offsets=np.arange(len(bags.indices) + 1))
    demands = [Demand(Shape(max(bags.rows, 1), job.dim, job.row_format), asked, len(asked))]
    layouts = place(demands, machine, machine.units, job.placement)
    setup.announce(NAME, rtl_estimate_s(demands, layouts, machine))
    with ExitStack() as stack:
        system, sources = System(machine), [ArrayRows(matrix)]
        tables = open_tables(stack, system, setup, demands, layouts, sources, SGD, values=True)
        with stopwatch.running():
            done = tables.look_up(0, asked, job.mode)
            tables.drain()
        assert done.values is not None
        spent_ps = Counter(lookup=system.clock.now_ps)
        if not fused:
            system.cpu.run("join", Work(joined_bytes=done.values.nbytes), lambda: None)
            system.clock.step()
            spent_ps["host"] = system.clock.now_ps - spent_ps.total()
        tally = Tally([len(asked.indices)], [spent_ps.total()], spent_ps)
        run = describe(system, tables, demands, setup, tally, stopwatch)
    pooled = done.values if fused else sum_runs(done.values, bags.offsets)
    if setup.verifies:
        reference = ReferenceTable(matrix, layouts[0].row_parts)
        expected = reference.look_up(asked.indices, asked.offsets, job.mode, asked.weights)
        require_same_bits("embedding_bag", {"pooled": done.values}, {"pooled": expected})
    return replace(run, arrays={"pooled": pooled})
