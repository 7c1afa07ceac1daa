import numpy as np

import nearmem
from nearmem import HOST

with nearmem.allocate_dma(devices=1, engine="rtl") as dma:
    table, batch = dma.allocate(HOST, 1000, 128), dma.allocate(0, 3, 128)
    dma.write(table, np.arange(32_000, dtype=np.float32))
    ticket = dma.submit(0, table[np.array([7, 999, 7])], batch, background=False)
    assert [done.ticket for done in dma.wait()] == [ticket]
    assert dma.read(batch).view(np.float32)[1, 0] == 999 * 32
    print(f"{dma.now_ps / 1e6:.1f} µs", dma.counters())
