"""The costs that only a measured machine has."""

import numpy as np
import pytest

import nearmem

ROWS = 4096


def time_ns(keys, indices, rows, bag=16, threads=1):
    """The threads' time for each look-up of 256 B."""
    trace = {"indices": indices, "offsets": np.arange(0, len(indices) + 1, bag), "rows": rows}
    machine = {"host": {"threads": threads, **keys}}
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
