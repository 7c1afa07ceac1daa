"""A DLRM on a Criteo click log, trained by PyTorch alone and then with its tables offloaded.

python examples/pytorch/dlrm.py train.csv dev.csv test.csv

The files are in Criteo's own layout. The first is for training, and the others are for testing.
"""

import sys
import time
from contextlib import nullcontext

import numpy as np
import pyarrow as pa
import torch
from pyarrow import csv
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OrdinalEncoder
from torch import nn

import nearmem.torch

DIM, BATCH, EPOCHS, RATE = 16, 512, 2, 0.01
COUNTS, CATEGORIES = [f"I{n}" for n in range(13)], [f"C{n}" for n in range(26)]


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


def read(paths):
    """Returns the scaled counts, the categories and the labels."""
    types = dict.fromkeys(["label", *COUNTS], "float32") | dict.fromkeys(CATEGORIES, "string")
    options = {
        "read_options": csv.ReadOptions(column_names=list(types)),
        "parse_options": csv.ParseOptions(delimiter="\t"),
        "convert_options": csv.ConvertOptions(column_types=types),
    }
    log = pa.concat_tables(csv.read_csv(path, **options) for path in paths)
    counts = np.nan_to_num(np.column_stack([log[name] for name in COUNTS])).clip(min=0)
    return np.log1p(counts), np.column_stack([log[name] for name in CATEGORIES]), log["label"]


def load(train_path, *test_paths):
    """Returns the training set and the test set. Row 0 of a table is for unseen categories."""
    train, test = read([train_path]), read(test_paths)
    encoder = OrdinalEncoder(dtype=np.int64, handle_unknown="use_encoded_value", unknown_value=-1)
    encoder.fit(train[1])
    return [
        (
            torch.tensor(counts - train[0].mean(axis=0)),
            torch.tensor(encoder.transform(categories) + 1),
            torch.tensor(labels.to_numpy()),
        )
        for counts, categories, labels in (train, test)
    ]


def run(train, test, engine=None):
    """Returns the test AUC, the CPU time of a step, and the hardware if there was any."""
    torch.manual_seed(0)
    dense, ids, clicked = train
    model = Dlrm(dense.shape[1], (ids.amax(0) + 1).tolist())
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
        dense, ids, clicked = test
        return roc_auc_score(clicked, model(dense, ids)), np.median(times_s), hardware


if __name__ == "__main__":
    logs = load(*sys.argv[1:])
    for engine in (None, "model", "rtl"):
        auc, step_s, hardware = run(*logs, engine)
        print(f"{engine or 'PyTorch':8} AUC {auc:.4f}, {step_s * 1e3:.1f} ms of CPU time a step")
    print(f"Simulated: {hardware.run.time_s * 1e3:.2f} ms; verified: {hardware.run.verified}")
