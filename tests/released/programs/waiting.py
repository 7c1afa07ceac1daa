import numpy as np
import pytest

import nearmem
from nearmem import HOST, Update
from nearmem.host_driver.data import parse_generator
from nearmem.host_driver.embedding.frugal.policies.flushing import Frugal

with nearmem.allocate_dpus(1) as dpus:
    dpus.load("examples/histogram.c")
    with pytest.raises(nearmem.InputError):
        dpus.wait()
    assert dpus.submit() == 0
    dpus.advance(1000)
    assert dpus.wait(dpus.now_ps + 1000) == []
    assert dpus.wait()[0].values.counters["instructions"] > 0

for engine in ("rtl", "model"):
    with nearmem.allocate_dma(devices=1, engine=engine) as dma:
        with pytest.raises(nearmem.InputError):
            dma.wait()
        dma.submit(0, dma.allocate(HOST, 1, 8), dma.allocate(0, 1, 8))
        assert dma.wait(1000) == []
        dma.drain()
        assert bool(dma.rtl_cycles) == (engine == "rtl")

    with nearmem.allocate_pool(ranks=1, engine=engine) as units:
        table, ones = units.allocate(0, rows=4, dim=16), np.ones((1, 16), np.float32)
        bags = np.array([3]), np.array([0, 1])
        ticket = units.submit(Update(table, *bags, gradients=ones, learning_rate=0.5))
        assert [done.ticket for done in units.wait()] == [ticket]
        assert units.drain() == []
        assert (units.read_rows(table, [3]) == -0.5).all()
        assert len([units.counters(n) for n in range(units.units)]) == 1

(run,) = nearmem.train_embeddings(parse_generator("zipf:rows=99", 0), policy=Frugal, steps=1)
assert run.verified
