import numpy as np

from nearmem.host_driver.blocks.dma import HOST
from nearmem.sims.dma import open_dma
from nearmem.sims.setup import Setup

with open_dma(Setup(engine="rtl"), devices=1) as sim:
    dma = sim.dma
    table, batch = dma.allocate(HOST, 1000, 128), dma.allocate(0, 3, 128)
    dma.write(table, np.arange(32_000, dtype=np.float32))
    ticket = dma.submit(0, table[np.array([7, 999, 7])], batch, background=False)
    assert dma.wait_any() == [ticket]
    assert dma.read(batch).view(np.float32)[1, 0] == 999 * 32
    print(f"{dma.now_ps / 1e6:.1f} µs", sim.counters())
