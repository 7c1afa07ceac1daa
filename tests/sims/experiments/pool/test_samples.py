"""`--samples`: a trace's start, timed as if the trace had long been served."""

import pytest

from nearmem import compare_pooling
from nearmem.host_driver.data import parse_generator

HOW = {"engine": "model", "timing_only": True, "placement": "table", "batch": 64}


@pytest.mark.parametrize("cache_mb", [0.25, 1])
def test_the_cache_hits_as_often_as_it_would_late_in_the_trace(cache_mb):
    trace = parse_generator("zipf:alpha=0.9,rows=1e5,tables=2,bags=2048,bag=10").trace()

    def hits(trace, **more):
        machine = {"host.cache_mb": cache_mb, "dram.channels": 1, "dram.ranks": 1}
        run = compare_pooling(trace, machine=machine, **HOW, **more)["host"]
        return run.metrics["cache_hit_rate"] * run.counters["lookups"]

    steady = (hits(trace) - hits(trace.between(0, 1024))) / 8
    assert hits(trace, samples=128) == pytest.approx(steady, rel=0.07)
    assert hits(trace.between(0, 128)) < 0.92 * steady


def test_the_values_are_those_of_the_start():
    trace = parse_generator("zipf:rows=100,bags=20,bag=3").trace()
    cut, start, longer, whole = (
        compare_pooling(each, engine="model", samples=samples)["near-memory"].digest
        for each, samples in [(trace, 7), (trace.between(0, 7), None), (trace, 99), (trace, None)]
    )
    assert cut == start != longer == whole
