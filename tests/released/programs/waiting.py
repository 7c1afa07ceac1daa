import numpy as np
import pytest

import nearmem
from nearmem.host_driver.blocks.dma import HOST
from nearmem.host_driver.blocks.pool import Update
from nearmem.host_driver.data import parse_generator
from nearmem.host_driver.frugal.policies.flushing import Frugal
from nearmem.sims.dma import open_dma
from nearmem.sims.pool import open_pool
from nearmem.sims.setup import Setup

with nearmem.allocate_dpus(1) as dpus:
    dpus.load("examples/histogram.c")
    with pytest.raises(nearmem.InputError):
        dpus.wait_any()
    assert dpus.submit() == 1
    dpus.host_work(1000)
    assert dpus.wait_any(dpus.now + 1000) is None
    assert dpus.wait_any().counters["instructions"] > 0

for engine in ("rtl", "model"):
    with open_dma(Setup(engine=engine), devices=1) as sim:
        with pytest.raises(nearmem.DeviceError):
            sim.dma.wait_any()
        sim.dma.submit(0, sim.dma.allocate(HOST, 1, 8), sim.dma.allocate(0, 1, 8))
        assert sim.dma.wait_any(1000) == []
        sim.dma.drain()
        assert bool(sim.rtl_cycles) == bool(sim.rtl_parts) == (engine == "rtl")

    with open_pool(Setup(engine=engine), ranks=1) as sim:
        table, ones = sim.units.allocate(0, rows=4, dim=16), np.ones((1, 16), np.float32)
        bags = np.array([3]), np.array([0, 1])
        ticket = sim.units.submit(Update(table, *bags, gradients=ones, learning_rate=0.5))
        assert [done.ticket for done in sim.units.wait_any()] == [ticket]
        assert sim.units.wait_any() == []
        assert (sim.units.read_rows(table, [3]) == -0.5).all()
        assert len(sim.counters()) == 1
        assert "DRAM" in sim.modelled_parts

(run,) = nearmem.train_embeddings(parse_generator("zipf:rows=99", 0), policy=Frugal, steps=1)
assert run.verified
