import numpy as np

import nearmem

rng = np.random.default_rng(0)
lengths = rng.integers(1, 30, size=(4, 64))  # 4 tables of 64 bags, table after table
indices = rng.integers(1_000_000, size=lengths.sum())
np.savez("trace.npz", indices=indices, lengths=lengths.ravel(), rows=[1_000_000] * 4)

result = nearmem.compare_pooling("trace.npz", ranks=8, dim=32)
print(result.verdict)
print(result["near-memory"].metrics["p99_s"])

weight = rng.standard_normal((1000, 48), np.float32)
out = nearmem.embedding_bag([3, 7, 7, 999, 0], weight, [0, 2], mode="sum", ranks=1)
print(out.values.shape, out.run.time_s, out.run.verified)
