"""The placement and pooling schedulers, unchanged, train on the card as NumPy does."""

import os

import numpy as np

from nearmem.host_driver.data.types import Bags, Trace
from nearmem.host_driver.pooling.batches import Batches, batches_of
from nearmem.host_driver.pooling.demand import Demand
from nearmem.host_driver.pooling.layout import Shape
from nearmem.host_driver.pooling.placement import place
from nearmem.host_driver.pooling.tables import PlacedTables
from nearmem.models.optimizers import RowwiseAdagrad
from nearmem.models.reference.pool.table import ReferenceTable
from nearmem.models.tables import ArrayRows
from nearmem.sims.system.platform import System
from tests.cocotb.card.rig import IS_SHORT, MACHINE, on_card
from tests.hdl.pool.jobs import assert_same_bits

SCALE = int(os.environ.get("SCALE", "1"))
BATCH, STEPS, RATE, RULE = 5 * SCALE, 2 * SCALE, 0.1, RowwiseAdagrad()
SHAPES = [Shape(14 * SCALE, 20, state_size=1), Shape(6 * SCALE, 5, state_size=1)]


def train(units, placement="units", seed=0):
    """Returns the layouts, after every sum and every row has been compared."""
    rng, samples = np.random.default_rng(seed), BATCH * STEPS
    first_rows = [rng.random((each.rows, each.dim + 1), np.float32) for each in SHAPES]
    trace = Trace(tuple(_bags(rng, each.rows, samples) for each in SHAPES), "random")
    demands = [Demand(*each, BATCH, True) for each in zip(SHAPES, trace.tables, strict=True)]
    layouts = place(demands, MACHINE, units.units, placement)
    references = [
        ReferenceTable(rows.copy(), layout.row_parts, RULE)
        for rows, layout in zip(first_rows, layouts, strict=True)
    ]
    sources = [ArrayRows(rows) for rows in first_rows]
    tables = PlacedTables(System(MACHINE), units, layouts, sources, RULE, defers=True)
    before = [units.counters(unit)["lane_cycles"] for unit in range(units.units)]

    steps = Batches(tables, "sum").train(batches_of(trace, BATCH), RATE, np.sin)
    for number, step in enumerate(steps, 1):
        for reference, bags, pooled in zip(references, step.batch.tables, step.pooled, strict=True):
            expected = reference.look_up(bags.indices, bags.offsets)
            assert_same_bits(pooled, expected)
            reference.update(bags.indices, bags.offsets, np.sin(expected), RATE, step=number)
    assert number == STEPS
    for table, (reference, rows) in enumerate(zip(references, first_rows, strict=True)):
        assert_same_bits(tables.read(table, np.arange(len(rows))), reference.rows)
        assert (reference.rows != rows).any(axis=1).mean() > 0.5
    worked = [units.counters(unit)["lane_cycles"] > cycles for unit, cycles in enumerate(before)]
    assert sum(worked) >= 2
    return layouts


def _bags(rng, rows, samples):
    offsets = np.concatenate([[0], np.cumsum(rng.integers(5, size=samples))])
    return Bags(rows, rng.integers(rows, size=offsets[-1]), offsets)


@on_card(memory_ps=2903, stall=0.25)
def under_random_stalls_with_a_faster_memory_clock(host):
    train(host.driver())


@on_card(memory_ps=6151, prefers="reads", skip=IS_SHORT)
def behind_a_slower_memory_that_prefers_reads(host):
    assert {layout.kind for layout in train(host.driver(), "row", seed=1)} == {"row"}
    assert host.axi.contests


@on_card(memory_ps=3989, prefers="writes", skip=IS_SHORT)
def behind_a_memory_that_prefers_writes(host):
    train(host.driver(), "row", seed=2)
    assert host.axi.contests
