"""Matrix factorisation with biases (Koren, Bell and Volinsky, IEEE Computer 2009)."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from nearmem.models.learners.base import (
    Batch,
    Floats,
    Gradients,
    Ints,
    Learner,
    Options,
    RowSource,
    Table,
)


class Ratings(Protocol):
    user: Ints
    item: Ints
    rating: Floats
    users: NDArray[np.str_]
    items: NDArray[np.str_]


class MatrixFactorisation(Learner):
    """A row's last column is its bias.

    A rating is `mean + spread * (user · item + both biases)`, with the training ratings' mean and
    standard deviation, so that one rate suits any scale of ratings.
    """

    name = "mf"
    DIM = 32
    SAMPLES_PER_STEP = 1024
    EPOCHS = 20
    RATE = 0.02
    ADAPTIVE_RATE = 0.05
    INITIAL_SIGMA = 0.05
    L2 = 0.1
    # A row's gradients in a step add up, and overshoot once rate × count passes 2.
    _MOST_RATE_TIMES_COUNT = 0.6

    def __init__(self, data: Ratings, options: Options, test: Ratings | None = None) -> None:
        super().__init__(options, len(data.rating))
        self._train, self._test = data, test
        self.tables = (
            Table("users", len(data.users), data.users),
            Table("items", len(data.items), data.items),
        )
        self._mean = float(data.rating.mean(dtype=np.float64))
        self._spread = float(data.rating.std(dtype=np.float64)) or 1.0
        self.constants = {"mean": self._mean, "spread": self._spread}
        if options.rate is None and not options.is_adaptive:
            hottest = max(np.bincount(data.user).max(), np.bincount(data.item).max())
            count = float(hottest) * self.samples_per_step / self.samples
            self.rate = min(self.RATE, self._MOST_RATE_TIMES_COUNT / count)

    def batches(self, step: int) -> list[Batch]:
        data, samples = self._train, self.shuffled_samples(step)
        keys = np.hstack([data.user[samples], data.item[samples] + len(data.users)])
        targets = (data.rating[samples] - self._mean) / self._spread
        return [Batch.of_keys(*own) for own in zip(keys, targets, strict=True)]

    def gradients(self, batch: Batch, bags: Floats, dense: Floats) -> Gradients:
        user, item = np.split(bags, 2)
        error = _predict(user, item) - batch.labels
        partners = np.concatenate([item, user])
        partners[:, -1] = 1
        loss = (error @ error + self.L2 * np.vdot(bags, bags)) / 2
        return Gradients(loss, np.tile(error, 2)[:, None] * partners + self.L2 * bags)

    def evaluate(self, rows: RowSource, dense: Floats) -> dict[str, float | None]:
        test, seen = self._test, self._train.rating
        if test is None or not len(test.rating):
            return {"rmse": None}
        scores = _predict(rows(test.user), rows(test.item + len(test.users)))
        ratings = np.clip(self._mean + self._spread * scores, seen.min(), seen.max())
        return {"rmse": float(np.sqrt(np.mean(np.square(ratings - test.rating, dtype=np.float64))))}


def _predict(user: Floats, item: Floats) -> Floats:
    scores: Floats = (user[:, :-1] * item[:, :-1]).sum(axis=1) + user[:, -1] + item[:, -1]
    return scores
