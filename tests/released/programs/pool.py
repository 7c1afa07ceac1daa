import numpy as np

from nearmem.host_driver.blocks.pool import Lookup
from nearmem.sims.pool import open_pool
from nearmem.sims.setup import Setup

with open_pool(Setup(engine="rtl"), ranks=1) as sim:
    table = sim.units.allocate(0, rows=10**9, dim=16)
    sim.units.write_rows(table, [5, 999_999_999], np.ones((2, 16), np.float32))
    sim.units.submit(Lookup(table, indices=np.array([5, 999_999_999]), offsets=np.array([0, 2])))
    (done,) = sim.units.wait_any()
    assert (done.values == 2).all()
    print(f"{done.finished_ps / 1e6:.2f} µs", sim.counters())
