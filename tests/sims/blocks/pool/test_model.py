"""The model of the pooling units beside their RTL."""

from contextlib import closing

import numpy as np
import pytest

from nearmem.host_driver.blocks.pool.api import Lookup
from nearmem.host_driver.blocks.pool.driver import PoolDriver
from nearmem.models.machine import load_machine
from nearmem.sims.blocks.pool.model.block import ModelPool
from nearmem.sims.blocks.pool.native import open_bus
from nearmem.sims.blocks.pool.open import open_pool
from nearmem.sims.setup import Setup
from tests.hdl.pool import jobs

EXACT = ("read_bursts", "write_bursts", "lane_cycles", "cache_hits", "cache_misses", "cache_fills")


def run_batches(units, bags, bag, optimizer=None, dim=64, batches=2, skewed=False):
    """Each unit pools some bags, and then trains on them if there is an optimizer."""
    rng, state_size = np.random.default_rng(0), int(optimizer == "rowwise-adagrad")
    tables = [
        units.allocate(unit, 10**6, dim, state_size=state_size) for unit in range(units.units)
    ]
    for table in tables * batches:
        update = jobs.update(rng, table, [bag] * bags, optimizer=optimizer or "sgd")
        if skewed:
            update.indices[:] = rng.zipf(1.2, bags * bag) % table.rows * 7919 % table.rows
        _, rows, uses = np.unique(update.indices, return_inverse=True, return_counts=True)
        units.submit(Lookup(table, update.indices, update.offsets, bypass=uses[rows] < 3))
        if optimizer:
            units.submit(update)
    units.drain()
    return units.now_ps


def assert_model_follows(machine, ranks, *job, **options):
    optimizer = options.get("optimizer", "sgd")
    with open_pool(Setup(machine=machine), ranks, optimizer) as rtl:
        model = ModelPool(machine, ranks, values=False)
        expected_ps = run_batches(rtl, *job, **options)
        assert run_batches(model, *job, **options) == pytest.approx(expected_ps, rel=0.1)
        ours, theirs = model.counters(0), rtl.counters(0)
        assert [ours.get(name, 0) for name in EXACT] == [theirs.get(name, 0) for name in EXACT]
        assert not model.remarks()


def test_a_random_mix_gives_the_same_values_and_the_same_hits():
    """The gradients' area grows between the jobs, and the host's writes empty the cache."""
    counters = []
    with closing(open_bus(jobs.COMPLETE, 1)) as bus:
        for units in PoolDriver(bus, jobs.COMPLETE), ModelPool(jobs.COMPLETE, 1):
            jobs.check_mix(units, np.random.default_rng(1), turns=150)
            counters.append({name: units.counters(0)[name] for name in EXACT})
    assert counters[0] == counters[1]
    assert counters[0]["cache_hits"] > 50


@pytest.mark.parametrize("optimizer", ["sgd", "rowwise-adagrad"])
def test_training(optimizer):
    assert_model_follows(jobs.DEFAULT, 1, 64, 16, optimizer=optimizer)


@pytest.mark.full
@pytest.mark.parametrize("optimizer", ["sgd", "rowwise-adagrad", None])
@pytest.mark.parametrize("clock_mhz", [300, 600])
def test_a_cache(optimizer, clock_mhz):
    machine = load_machine("recnmp", {"pool.cache_kib": 128, "pool.clock_mhz": clock_mhz})
    options = {"optimizer": optimizer} if optimizer else {}
    assert_model_follows(machine, 1, 128, 40, skewed=True, **options)


@pytest.mark.parametrize("preset", ["ddr5-4800", "hbm2", "server", "cxl"])
def test_other_memories(preset):
    machine = load_machine(preset)
    assert_model_follows(machine, machine.dram.channels, 96, 32, batches=1)


def test_results_queue_for_a_cxl_link():
    machine = load_machine("cxl")
    assert_model_follows(machine, machine.ranks, 600, 1, batches=1)


@pytest.mark.parametrize(
    ("ranks", "bags", "bag", "reason"),
    [(1, 4, 20, "With batches that take"), (64, 8, 40, "With small jobs that wait")],
)
def test_a_run_outside_the_checked_range_says_so(ranks, bags, bag, reason):
    model = ModelPool(jobs.DEFAULT, ranks, values=False)
    assert not model.remarks()
    run_batches(model, bags, bag)
    (remark,) = model.remarks()
    assert remark.startswith(reason)


def test_leaving_adagrad_out_changes_no_cycle_of_another_job():
    seen = []
    for optimizer in None, "sgd":
        with open_pool(Setup(machine=jobs.DEFAULT), 2, optimizer) as units:
            seen.append((run_batches(units, 30, 5, "sgd"), units.counters(1)))
            assert ("rowwise-adagrad" in units.optimizers) == (optimizer is None)
    assert seen[0] == seen[1]
