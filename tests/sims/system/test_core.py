"""What a thread pays for rows, for bags, and for its core's own cache and TLB."""

import numpy as np
import pytest

import nearmem
from nearmem.sims.system.events import Event

ROWS = 4096


def time_ns(keys, indices, rows, bag=16, threads=1):
    """The threads' time for each look-up of 256 B."""
    trace = {"indices": indices, "offsets": np.arange(0, len(indices) + 1, bag), "rows": rows}
    machine = {"host": {"threads": threads, "core_gb_per_s": 0, **keys}}
    result = nearmem.compare_pooling(
        trace, machine=machine, engine="model", timing_only=True, placement="table", ranks=1
    )
    return 1e9 * result["host"].busy_s["threads"] / len(indices)


@pytest.mark.parametrize(
    ("keys", "further_ns"),
    [
        ({"lookup_ns": 3}, 3),
        ({"bag_ns": 32, "sum_128b_ns": 8}, 3),
        ({"row_miss_ns": 16}, 2),
        ({"tlb_mib": 1, "tlb_miss_ns": 80}, 10),
        ({"walk_cache_mib": 8, "walk_miss_ns": 80}, 10),
        ({"held_row_ns": 2, "held_128b_ns": 1}, 4 * (7 / 8 - (7 / 8) ** 16)),
        ({"core_gb_per_s": 256}, 7 / 8 * (1 - 256 / 11.3)),
        ({"core_gb_per_s": 11.3, "core_held_row_ns": 8}, 7),
    ],
)
def test_each_cost_where_one_row_in_eight_is_new(keys, further_ns):
    indices = np.zeros(ROWS, np.int64)
    indices[::8] = np.random.default_rng(0).integers(2**30, size=ROWS // 8)
    further = time_ns(keys, indices, 2**30) - time_ns({}, indices, 2**30)
    assert further == pytest.approx(further_ns, rel=0.03)


def test_a_table_that_the_tlb_covers_never_misses_it():
    indices = np.arange(ROWS)
    assert time_ns({"tlb_mib": 2, "tlb_miss_ns": 80}, indices, ROWS) == time_ns({}, indices, ROWS)


@pytest.mark.parametrize(("threads", "speedup"), [(1, 1), (2, 2), (8, 2.5)])
def test_threads_gain_no_more_than_was_measured(threads, speedup):
    indices = np.arange(ROWS)
    shared_ns = time_ns({"parallel_speedup": 2.5}, indices, ROWS, threads=threads)
    assert time_ns({}, indices, ROWS) / shared_ns == pytest.approx(speedup)


@pytest.mark.parametrize(
    ("threads", "train", "share"), [(8, False, 0), (1, True, 0), (8, True, 1 / 2)]
)
def test_a_row_that_another_core_updates_leaves_the_cores_own_cache(threads, train, share):
    """Each thread's part of a batch reads 32 rows twice, and `share` of those reads miss."""
    bags = np.tile(np.arange(32), (16 * 40, 1))
    how = {"engine": "model", "timing_only": True, "placement": "table", "ranks": 1, "batch": 16}
    run = nearmem.compare_pooling(bags, machine={"host.threads": threads}, train=train, **how)[
        "host"
    ]
    reached_bytes = 256 * (bags.size + train * 40 * 32)
    beyond_bytes = reached_bytes - run.ledger.total(Event.CORE_HIT_BYTE)
    updates = 40 * 32 * bool(share)
    assert beyond_bytes / 256 == pytest.approx(share * bags.size + updates, abs=64)


def test_the_server_pools_small_tables_faster_than_its_units():
    trace = "zipf:rows=1000,tables=2,bags=256,bag=80"
    result = nearmem.compare_pooling(trace, engine="model", timing_only=True, placement="table")
    assert result["host"].time_s < 2 * 256 * 80 * 256 / 560e9 / 3  # the last level's time
    assert result["host"].time_s < result["near-memory"].time_s
