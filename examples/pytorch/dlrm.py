"""A DLRM on a Criteo click log, trained by PyTorch alone and then with its tables offloaded.

python examples/pytorch/dlrm.py train.csv dev.csv test.csv
"""

import sys
import time
from contextlib import nullcontext

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

import nearmem.torch
from nearmem.host_driver.data import read_click_log

DIM, BATCH, EPOCHS, RATE = 16, 512, 2, 0.01


class Dlrm(nn.Module):
    def __init__(self, features, table_rows):
        super().__init__()
        self.tables = nn.ModuleList(
            nn.EmbeddingBag(n, DIM, mode="sum", sparse=True) for n in table_rows
        )
        for table in self.tables:
            nn.init.normal_(table.weight, std=0.01)
        self.bottom = nn.Sequential(nn.Linear(features, 32), nn.ReLU(), nn.Linear(32, DIM))
        self.pairs = torch.tril_indices(len(table_rows) + 1, len(table_rows) + 1, -1)
        self.top = nn.Sequential(
            nn.Linear(DIM + self.pairs.shape[1], 32), nn.ReLU(), nn.Linear(32, 1)
        )

    def forward(self, dense, ids):
        below = self.bottom(dense)
        vectors = torch.stack(
            [below, *(each(ids[:, [n]]) for n, each in enumerate(self.tables))], 1
        )
        dots = (vectors @ vectors.mT)[:, self.pairs[0], self.pairs[1]]
        return self.top(torch.cat([below, dots], 1))[:, 0]


def tensors(log, mean):
    ids = np.stack([table.indices for table in log.trace.tables], axis=1)
    return torch.tensor(log.dense - mean), torch.tensor(ids), torch.tensor(log.y).float()


def run(train, test, engine=None):
    """Returns the test AUC, the wall time of a step, and the hardware if there was any."""
    torch.manual_seed(0)
    dense, ids, clicked = tensors(train, mean := train.dense.mean(axis=0))
    model = Dlrm(dense.shape[1], [table.rows for table in train.trace.tables])
    optimizer = torch.optim.Adagrad(model.parameters(), lr=RATE)
    block = nearmem.torch.offload(model, engine=engine) if engine else nullcontext()
    with block as hardware, torch.sparse.check_sparse_tensor_invariants(False):
        times_s = []
        for _ in range(EPOCHS):
            for own in torch.randperm(len(ids)).split(BATCH):
                start_s = time.process_time()
                logits = model(dense[own], ids[own])
                nn.functional.binary_cross_entropy_with_logits(logits, clicked[own]).backward()
                optimizer.step()
                optimizer.zero_grad()
                times_s.append(time.process_time() - start_s)
    with torch.no_grad():
        dense, ids, clicked = tensors(test, mean)
        return roc_auc_score(clicked, model(dense, ids)), np.median(times_s), hardware


if __name__ == "__main__":
    logs = read_click_log(sys.argv[1], sys.argv[2:])
    for engine in (None, "model", "rtl"):
        auc, step_s, hardware = run(*logs, engine)
        print(f"{engine or 'PyTorch':8} AUC {auc:.4f}, {step_s * 1e3:.1f} ms of CPU time a step")
    print(f"Simulated: {hardware.run.time_s * 1e3:.2f} ms; verified: {hardware.run.verified}")
