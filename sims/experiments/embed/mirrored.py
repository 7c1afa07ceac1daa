"""Opens a mirror on the simulated machine, and describes what it has done."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from nearmem.host_driver.embedding.mirror import EVALUATION, Meter, Mirror, Use
from nearmem.host_driver.pooling.placement import place
from nearmem.host_driver.pooling.tables import PlacedTables
from nearmem.models.learners.base import Floats, Ints
from nearmem.models.optimizers import Optimizer
from nearmem.models.tables import RowSource
from nearmem.models.units import seconds
from nearmem.sims.experiments.embed import summary
from nearmem.sims.experiments.embed.accounts import memory_counters
from nearmem.sims.experiments.embed.settings import Variant
from nearmem.sims.experiments.embed.stores import open_memory
from nearmem.sims.result import Run, digest_of
from nearmem.sims.setup import Setup, Stopwatch


def open_mirror(variant: Variant, setup: Setup, ranks: int, optimizer: Optimizer) -> Mirror:
    """Rows pass only through RTL. A model of the units would repeat the reference's arithmetic."""
    machine, has_units = setup.machine, variant.memory == "pool"
    has_values, verifies = has_units and setup.engine != "model", setup.verifies
    setup = replace(setup, timing_only=setup.engine == "model")

    def open_tables(
        stack: ExitStack, uses: Sequence[Use], sources: Sequence[RowSource]
    ) -> tuple[PlacedTables, Meter]:
        training, layouts = any(use.is_trained for use in uses), None
        demands = [use.demand(training=training, in_unit=mirror.in_unit) for use in uses]
        fetches: list[float] = [use.read_rows for use in uses]
        with Stopwatch.paused():
            if has_units:
                units = machine.dram.units(ranks, machine.pool.ranks_per_unit)
                layouts = place(demands, machine, units)
            else:
                fetches = [
                    max(demand.host_fetches(machine), use.read_rows, use.rewritten_rows)
                    for demand, use in zip(demands, uses, strict=True)
                ]
            shapes, cached = [use.shape for use in uses], any(fetches) or not has_units
            where = shapes, layouts, fetches if cached else None
            memory = open_memory(stack, setup, ranks, *where, optimizer)
        tables = memory.place(sources, values=has_values)
        return tables, partial(memory_counters, tables, memory.cache)

    mirror = Mirror(open_tables, machine, optimizer, has_values=has_values, verifies=verifies)
    return mirror


def describe(
    mirror: Mirror, variant: Variant, setup: Setup, ranks: int, steps: int, samples: int
) -> Run:
    """The run so far, with the rows that it has used."""
    assert mirror.host
    host, shapes = mirror.host, [use.shape for use in mirror.uses.values()]
    run = summary.measured(host, variant, setup, ranks, max(each.dim for each in shapes), devices=1)
    evaluation_ps = host.phases_ps[EVALUATION]
    training_s = seconds(host.time_ps - evaluation_ps)
    times = {"training_s": training_s, "evaluation_s": seconds(evaluation_ps)}
    run.metrics = times | summary.rates(training_s, steps, samples) | run.metrics
    load_bytes = sum(each.rows * (each.row_bytes + each.state_bytes) for each in shapes)
    counts = dict.fromkeys(("bags", "lookups", "host_read_rows", "host_written_rows"), 0)
    run.counters = {"steps": steps, "load_bytes": load_bytes} | counts | run.counters
    arrays, ids = dict[str, Floats](), dict[str, Ints]()
    for copy in mirror.uses:
        ids[f"{copy.name}_ids"] = used = np.flatnonzero(copy.is_used)
        arrays[copy.name] = copy.values.take(used, axis=0)
        if copy.state.size:
            arrays[f"{copy.name}_state"] = copy.state.take(used, axis=0)
    run.arrays, run.ids, run.digest = arrays, ids, digest_of(arrays)
    run.verified, run.rtl_cycles = mirror.is_verified or None, mirror.rtl_cycles
    return run
