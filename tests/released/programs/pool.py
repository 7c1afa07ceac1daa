import numpy as np

import nearmem
from nearmem import Lookup

with nearmem.allocate_pool(ranks=1, engine="rtl") as units:
    table = units.allocate(0, rows=10**9, dim=16)
    units.write_rows(table, [5, 999_999_999], np.ones((2, 16), np.float32))
    units.submit(Lookup(table, indices=np.array([5, 999_999_999]), offsets=np.array([0, 2])))
    (done,) = units.wait()
    assert (done.values == 2).all()
    print(f"{done.finished_ps / 1e6:.2f} µs", [units.counters(n) for n in range(units.units)])
