import numpy as np

import nearmem

values = np.random.default_rng(0).integers(256, size=(2, 4096), dtype=np.uint8)
with nearmem.allocate_dpus(2) as dpus:
    dpus.load("examples/histogram.c", tasklets=16)
    dpus.scatter("values", values)  # a row to each DPU
    dpus.broadcast("size", 4096)
    launch = dpus.launch()  # .cycles, .counters, .output
    print(dpus.gather("counts"), dpus.profile()[0], dpus.account.breakdown_s)
