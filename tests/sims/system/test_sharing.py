"""The CPU, the DMA engines and the pooling units in one memory."""

from contextlib import ExitStack

import numpy as np
import pytest

from nearmem import compare_pooling, load_machine, train_embeddings
from nearmem.host_driver.blocks.dma.api import HOST
from nearmem.host_driver.data.types import Bags
from nearmem.host_driver.embedding.host import Host
from nearmem.host_driver.platform import Access, IdleError, Work
from nearmem.host_driver.pooling.layout import Layout, Shape
from nearmem.host_driver.pooling.tables import PlacedTables
from nearmem.models.tables import SeededRows
from nearmem.sims.bench.published.server import figures
from nearmem.sims.blocks.dma.open import open_dma
from nearmem.sims.blocks.pool.open import open_pool
from nearmem.sims.setup import Setup
from nearmem.sims.system.platform import System
from tests.sizes import in_full

ROWS, SHAPE = 2000, Shape(10**6, 64)
UNIFORM = "zipf:alpha=0,rows=1e7,tables=8,bags=512,bag=80"


def ends_ps(masters, engine, keys=(), bag=40):
    """Each master moves 2,000 rows of 256 B, on one channel of two ranks."""
    machine = load_machine("server", {"dram.channels": 1, "dram.ranks": 2, **dict(keys)})
    setup, system, ended = Setup(machine=machine, engine=engine), System(machine), {}
    rows = np.random.default_rng(0).choice(SHAPE.rows, ROWS, replace=False)
    layouts = [Layout(SHAPE, "table", (0,)), Layout(SHAPE, "host", ())]
    system.cpu.place(layouts)

    def end(name):
        return lambda *_: ended.__setitem__(name, system.clock.now_ps)

    with ExitStack() as stack:
        host = Host(system, dma := stack.enter_context(open_dma(setup, 1)))
        units = stack.enter_context(open_pool(setup, 2))
        tables = PlacedTables(system, units, layouts, [SeededRows(0, 0, 64, "fp32")] * 2)
        if "unit" in masters:
            tables.look_up(0, Bags(SHAPE.rows, rows, np.arange(0, ROWS + 1, bag))).then = end(
                "unit"
            )
        if "cpu" in masters:
            system.cpu.reach(Access.READ, 1, rows, Work(), end("cpu"))
        if "dma" in masters:
            ends = dma.allocate(HOST, SHAPE.rows, 256)[rows], dma.allocate(0, ROWS, 256)
            host.transfer("fetch", 0, *ends, then=end("dma"))
        host.wait("test", lambda: len(ended) == len(masters))
    return ended


@pytest.mark.parametrize("engine", ["rtl", "model"])
def test_masters_share_the_channel_and_the_ranks(engine):
    alone = {name: ends_ps([name], engine)[name] for name in ("cpu", "dma", "unit")}
    channel_ps = ROWS * 256 / 19.2 * 1000 / 0.9  # 29.6 µs, and a few percent more in refreshes
    assert all(channel_ps * 0.9 < each < 1.3 * channel_ps for each in alone.values())

    both = ends_ps(["cpu", "dma"], engine)
    assert both["dma"] == pytest.approx(alone["dma"], rel=0.03)
    assert both["cpu"] == pytest.approx(2 * alone["cpu"], rel=0.07)
    # Half of the others' rows lie on the unit's rank.
    for other in ("cpu", "dma"):
        lost_ps = ends_ps(["unit", other], engine)["unit"] - alone["unit"]
        assert lost_ps == pytest.approx(alone["cpu"] / 2, rel=0.15)
    # With bags of one row, the unit's results need the channel for as long as the others' rows.
    assert max(ends_ps(["unit", "dma"], engine, bag=1).values()) > 2 * channel_ps
    assert max(ends_ps(["unit", "dma", "cpu"], engine, bag=1).values()) > 3 * channel_ps


def test_a_plain_memory_of_its_own_takes_nothing_from_the_dram():
    keys = {"host.memory_gb_per_s": 20}
    alone_ps = ends_ps(["cpu"], "model", keys)["cpu"]
    assert ends_ps(["cpu", "dma"], "model", keys)["cpu"] == pytest.approx(alone_ps, abs=10)


def test_the_threads_take_urgent_work_first_and_fill_the_gaps_with_the_rest():
    keys = {"host.threads": 4, "host.sort_ns": 8, "host.pack_ns": 2, "host.queue_op_ns": 20}
    system, ended = System(load_machine(None, keys)), {}

    def run(name, work, **options):
        system.cpu.run(name, work, lambda: ended.update({name: system.clock.now_ps}), **options)

    run("upkeep", Work(queue_operations=1000), background=True)
    system.clock.step(1_000_000)
    run("pack", Work(sorted_keys=1000, packed_keys=1000))
    system.clock.step()
    system.clock.step()
    assert ended == {"pack": 3_500_000, "upkeep": 7_500_000}
    with pytest.raises(IdleError):
        system.clock.step()


def timed(trace, keys=(), **options):
    options = {"placement": "units", "engine": "model", "timing_only": True} | options
    return compare_pooling(trace, machine=dict(keys), **options)


def test_the_server_moves_what_the_real_one_does():
    assert [each for each in figures(load_machine()) if abs(each.error) > 0.06] == []
    host = timed(UNIFORM)["host"]
    assert host.link_bytes / host.time_s == pytest.approx(263e9, rel=0.05)


def test_fewer_threads_read_less():
    host = timed(UNIFORM, {"host.threads": 2})["host"]
    assert host.link_bytes / host.time_s == pytest.approx(2 * 16 * 64 / 114e-9, rel=0.05)
    assert host.bottleneck.startswith("the host's threads")


def test_the_hosts_write_back_overlaps_its_updates():
    def update_s(apply_ns):
        result = timed(UNIFORM, {"host.apply_128b_ns": apply_ns}, train=True, placement="table")
        return result["host"].breakdown_s["update"]

    free_s = update_s(0)
    assert update_s(5) == pytest.approx(free_s, rel=0.01)
    assert free_s == pytest.approx(327_680 * 256 / 195e9, rel=0.1)


@pytest.mark.parametrize(
    ("key", "options", "slowed"),
    [
        ("host.pack_ns", {}, ["near-memory"]),
        ("host.count_ns", {}, []),
        ("host.count_ns", {"placement": "hybrid"}, ["near-memory"]),
        ("host.sort_ns", {"train": True}, ["host", "near-memory"]),
        ("host.apply_128b_ns", {"train": True}, ["host"]),
        ("host.apply_128b_ns", {"train": True, "optimizer": "adagrad"}, ["host", "near-memory"]),
    ],
)
@pytest.mark.parametrize("size", ["tables=2,bags=128", in_full("tables=4,bags=256")])
def test_whoever_does_a_piece_of_work_pays_for_it(key, options, slowed, size):
    trace = f"zipf:alpha=0.6,rows=1e7,{size},bag=40"
    free, costly = (timed(trace, {key: time_ns}, batch=64, **options) for time_ns in (0, 500))
    for a, b in zip(free, costly, strict=True):
        more = b.time_s > 2 * a.time_s, b.energy_parts_j["host_cpu"] > a.energy_parts_j["host_cpu"]
        assert more == (a.name in slowed,) * 2


def test_at_saturation_the_full_channel_is_named_and_not_the_round_trip():
    trace, keys = (
        "zipf:alpha=0,rows=1e7,tables=2,bags=800,bag=1",
        {"dram.channels": 1, "dram.ranks": 8},
    )
    light, heavy = (timed(trace, keys, batch=4, qps=qps)["near-memory"] for qps in (1e4, 1e8))
    assert light.bottleneck.startswith("the round trip")
    assert heavy.bottleneck.startswith("the memory channels")


def test_gradients_that_the_host_applies_take_time_in_its_dram():
    """Every row is hot, so each device flushes a gradient for each."""
    keys = {"dram.channels": 1, "dram.ranks": 2, "device.measured_step_us": 1}
    job = {"batch": 2048, "steps": 4, "dim": 64, "engine": "model"}
    (run,) = train_embeddings("zipf:alpha=0,rows=200", "lookup", "frugal", 2, machine=keys, **job)
    # Each row is fetched twice, gets two gradients that are read again, and is read and written.
    assert run.metrics["bound_s"] == pytest.approx(4 * 200 * 8 * 256 / 19.2e9, rel=0.1)
    assert run.time_s > run.metrics["bound_s"]
