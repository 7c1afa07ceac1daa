"""A cache that is preloaded by Che's approximation hits as often as one that was warmed by use."""

from collections import OrderedDict
from itertools import count

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nearmem
from nearmem.host_driver.data.generators import parse_generator
from nearmem.host_driver.data.zipf import scatter
from nearmem.host_driver.pooling.layout import Shape
from nearmem.sims.system.memory.warm import warm_rows
from tests import recnmp
from tests.sizes import in_full

LINES = 4096


class Lru:
    def __init__(self, row_bytes):
        self.row_bytes, self.lines = row_bytes, OrderedDict()

    def read(self, table, rows):
        """Gives whether each line was a hit."""
        size, hits = self.row_bytes[table], []
        for row in rows.tolist():
            for line in range(row * size // 64, ((row + 1) * size - 1) // 64 + 1):
                hits.append(self.lines.pop((table, line), False))
                self.lines[table, line] = True
                if len(self.lines) > LINES:
                    self.lines.popitem(last=False)
        return hits

    def hit_rate(self, batches):
        tables = (each for batch in batches for each in enumerate(batch.tables))
        return np.mean([hit for table, bags in tables for hit in self.read(table, bags.indices)])


@pytest.mark.parametrize(
    ("spec", "row_bytes"),
    [
        ("zipf:alpha=0,rows=3000,tables=2,bag=8", [64, 128]),
        ("zipf:alpha=0.9,rows=1e5,tables=2,bag=8", [128, 128]),
        ("zipf:alpha=1.2,rows=1e9,bag=16", [256]),
        ("zipf:alpha=0.6,rows=4e4,bag=16", [16]),
        ("zipf:alpha=0.3,rows=8000,bag=16", [72]),
        ("mlperf:rows=2000", [64] * 26),
    ],
)
@pytest.mark.parametrize("lookups", [1500, in_full(6000)])
def test_a_preloaded_cache_hits_as_often_as_one_that_has_long_been_in_use(spec, row_bytes, lookups):
    generator = parse_generator(spec, seed=1)
    per_step = sum(generator.bag_sizes)
    batches = [generator.batch(step, 1) for step in range(lookups // per_step)]
    used, preloaded, cold = Lru(row_bytes), Lru(row_bytes), Lru(row_bytes)
    used.hit_rate(generator.batch(10**6 + step, 4) for step in range(8000 // per_step))
    shapes = [Shape(generator.table_rows, size // 4) for size in row_bytes]
    for table, rows in warm_rows(generator, batches, shapes, LINES / 2**14).items():
        preloaded.read(table, rows)
    expected = used.hit_rate(batches)
    assert preloaded.hit_rate(batches) == pytest.approx(expected, abs=0.03)
    assert cold.hit_rate(batches) < expected - 0.03


def test_tables_that_fit_are_held_whole_unless_their_state_takes_the_room():
    generator = parse_generator("zipf:rows=1000,bag=8")
    trace = generator.trace()
    used = np.unique(trace.tables[0].indices)
    assert np.array_equal(warm_rows(generator, [trace], [Shape(1000, 16)], 1 / 16)[0], used)
    assert (
        len(warm_rows(generator, [trace], [Shape(1000, 16, "fp32", 32)], 1 / 16)[0]) < len(used) / 2
    )
    assert not len(warm_rows(generator, [trace], [Shape(1000, 16)], 0)[0])


def test_an_endless_run_is_followed_only_until_it_has_refilled_the_cache():
    generator, steps = parse_generator("zipf:alpha=0,rows=1e9,bag=10"), count()
    batches = (generator.batch(step, 10) for step in steps)
    warm_rows(generator, batches, [Shape(10**9, 16)], 950 / 2**14)
    assert next(steps) == 10


@given(st.integers(1, 2**40), st.integers(0, 2**64 - 1))
def test_a_row_leads_back_to_its_rank(rows, key):
    ranks, keys = np.linspace(0, rows - 1, 50).astype(np.int64), np.full(50, key, np.uint64)
    assert np.array_equal(scatter(scatter(ranks, rows, keys), rows, keys, back=True), ranks)


SMALL_CACHE = {"machine": recnmp({"host.cache_mb": 4}), "engine": "model"}


@pytest.mark.parametrize("train", [False, in_full(True)])
@pytest.mark.parametrize("law", ["alpha=0,rows=4000", "alpha=1,rows=1e6"])
def test_short_and_long_traces_of_one_distribution_give_the_same_ratio(law, train):
    options = {"batch": 16, "dim": 32, "train": train, "timing_only": True, **SMALL_CACHE}
    options["placement"] = "table"
    short, long = (
        nearmem.compare_pooling(f"zipf:{law},tables=4,bag=40,bags={bags}", **options)
        for bags in (256, 2048)
    )
    for run, key, error in (("near-memory", "speedup", 0.1), ("host", "cache_hit_rate", 0.02)):
        assert short[run].metrics[key] == pytest.approx(long[run].metrics[key], rel=error)


def test_only_a_generator_starts_warm_and_a_stored_trace_says_that_it_did_not():
    generator = parse_generator("zipf:rows=4000,bag=20,bags=64")
    drawn, stored = (
        nearmem.compare_pooling(each, **SMALL_CACHE) for each in (generator, generator.trace())
    )
    assert drawn["host"].metrics["cache_hit_rate"] == 1 > stored["host"].metrics["cache_hit_rate"]
    assert drawn["host"].digest == stored["host"].digest
    assert "began empty" in str(stored.remarks) and "began empty" not in str(drawn.remarks)


def test_a_cpu_that_pools_for_training_starts_warm():
    def step_bytes(steps):
        job = {"host_memory": "cpu", "batch": 32, "steps": steps, **SMALL_CACHE}
        (run,) = nearmem.train_embeddings("zipf:alpha=0,rows=1e4,bag=20", **job)
        return run.counters["channel_bytes"] / steps

    assert step_bytes(2) == pytest.approx(step_bytes(20), rel=0.05)
