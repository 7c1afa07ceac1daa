"""A two-tower model on MovieLens, trained by PyTorch alone and then on four GPUs under Frugal.

python examples/pytorch/two_tower.py ratings.csv
"""

import sys

import torch
from pyarrow import csv
from sklearn.metrics import roc_auc_score
from torch import nn

import nearmem.torch

BATCH, EPOCHS, RATE = 512, 2, 0.05


class TwoTowers(nn.Module):
    """Says whether a user gives a film four stars or more. The two tables differ in width."""

    def __init__(self, users, items):
        super().__init__()
        self.user, self.item = nn.Embedding(users, 16), nn.Embedding(items, 32)
        self.user_tower, self.item_tower = nn.Linear(16, 16), nn.Linear(32, 16)
        for table in self.user, self.item:
            nn.init.normal_(table.weight, std=0.05)

    def forward(self, user, item):
        return (self.user_tower(self.user(user)) * self.item_tower(self.item(item))).sum(1)


def load(path):
    """Returns the training set and the test set, which has every tenth rating."""
    ratings = csv.read_csv(path)
    user, item, stars = (
        torch.tensor(ratings[name].to_numpy()) for name in ("userId", "movieId", "rating")
    )
    columns = user.unique(return_inverse=True)[1], item.unique(return_inverse=True)[1], stars >= 4
    is_test = torch.arange(len(ratings)) % 10 == 9
    return [each[~is_test] for each in columns], [each[is_test] for each in columns]


def train_on(model, batches):
    optimizer = torch.optim.Adagrad(model.parameters(), lr=RATE)
    for user, item, liked in batches:
        nn.functional.binary_cross_entropy_with_logits(model(user, item), liked.float()).backward()
        optimizer.step()
        optimizer.zero_grad()


def run(train, test, engine=None):
    """Returns the test AUC, and the hardware if there was any."""
    torch.manual_seed(0)
    users, items = (int(max(train[n].max(), test[n].max())) + 1 for n in (0, 1))
    model, hardware = TwoTowers(users, items), None
    orders = [torch.randperm(len(train[0])) for _ in range(EPOCHS)]
    batches = [[each[own] for each in train] for order in orders for own in order.split(BATCH)]
    if engine:
        options = {"policy": "frugal", "devices": 4, "engine": engine}
        with nearmem.torch.offload(model, **options) as hardware:
            ahead = hardware.look_ahead(batches, lambda b: {"user": (b[0],), "item": (b[1],)})
            train_on(model, ahead)
    else:
        train_on(model, batches)
    with torch.no_grad():
        user, item, liked = test
        return roc_auc_score(liked, model(user, item)), hardware


if __name__ == "__main__":
    ratings = load(sys.argv[1])
    for engine in (None, "rtl"):
        auc, hardware = run(*ratings, engine)
        print(f"{engine or 'PyTorch':8} AUC {auc:.4f}")
    print(f"Simulated: {hardware.run.time_s * 1e3:.2f} ms; verified: {hardware.run.verified}")
