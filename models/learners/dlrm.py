"""DLRM (Naumov et al., arXiv 1906.00091): a click from the dot products of pooled rows."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from nearmem.models.errors import InputError
from nearmem.models.learners.bags import Pooling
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
from nearmem.models.learners.mlp import Mlp
from nearmem.models.learners.traces import Samples, Trace, TraceGenerator
from nearmem.models.quality import auc

_SAMPLES_AT_ONCE = 4096
_MOST_TABLES = 1024  # the top network has an input for each pair


class ClickLog(Protocol):
    dense: Floats
    trace: Trace
    y: NDArray[np.uint8]
    ids: tuple[NDArray[np.str_], ...]


class _Clicks:
    """Samples with their numeric features and labels."""

    def __init__(self, samples: Samples, features: Floats, clicked: NDArray[np.uint8]) -> None:
        self.samples, self.features, self.clicked = samples, features, clicked

    def take(self, places: Ints) -> Batch:
        labels = self.features[places], self.clicked[places].astype(np.float32)
        return replace(self.samples.take(places), labels=labels)

    def pieces(self) -> Iterator[Batch]:
        for first in range(0, self.samples.count, _SAMPLES_AT_ONCE):
            yield self.take(np.arange(first, min(first + _SAMPLES_AT_ONCE, self.samples.count)))


class Dlrm(Learner):
    """A bag for each table and sample, of any size. The loss is the mean over all devices.

    A generated trace gets made-up features and labels, so its quality says only that it learns.
    """

    name = "dlrm"
    DIM = 16
    SAMPLES_PER_STEP = 128
    EPOCHS = 6
    RATE = 4.0
    ADAPTIVE_RATE = 0.0025
    DENSE_RATE_RATIO = 0.1
    """A dense parameter has a gradient from every sample, where most rows have one from few."""
    INITIAL_SIGMA = 0.01
    HIDDEN = 32
    GENERATED_STEPS = 50
    GENERATED_FEATURES = 13
    _STEPS_TO_SETTLE = 400

    def __init__(
        self, data: ClickLog | TraceGenerator, options: Options, test: ClickLog | None = None
    ) -> None:
        self._test = _Clicks(Samples(test.trace), test.dense, test.y) if test else None
        if isinstance(data, TraceGenerator):
            super().__init__(replace(options, steps=options.steps or self.GENERATED_STEPS), 1)
            self._source: _Clicks | TraceGenerator = data
            self.tables = tuple(Table(f"table{n}", rows) for n, rows in enumerate(data.rows))
            features = self.GENERATED_FEATURES
            mean, spread = np.zeros(features), np.ones(features)
        else:
            super().__init__(options, len(data.y))
            if options.steps is None:  # a mean's gradient is no larger for a larger batch
                usual_steps = math.ceil(self.EPOCHS * self.samples / self.SAMPLES_PER_STEP)
                self.steps = max(self.steps, min(usual_steps, self._STEPS_TO_SETTLE))
            self._source = _Clicks(Samples(data.trace), data.dense, data.y)
            self.tables = tuple(Table(f"table{n}", len(ids), ids) for n, ids in enumerate(data.ids))
            features = data.dense.shape[1]
            mean, spread = data.dense.mean(axis=0, dtype=float), data.dense.std(axis=0, dtype=float)
        # Features are centred, and narrowed if wide. Widening a rare one would make it an outlier.
        self._mean, self._spread = np.array([mean, np.maximum(spread, 1)], np.float32)
        scale = min(self.samples_per_step / self.SAMPLES_PER_STEP, 1)
        if options.rate is None and not options.is_adaptive:
            self.rate *= scale
        # The dense parameters take plain SGD, whatever the tables take.
        self._sgd_rate = self.RATE * scale if options.is_adaptive else None
        if len(self.tables) > _MOST_TABLES:
            raise InputError(f"{len(self.tables):,} tables; dlrm takes up to {_MOST_TABLES:,}")
        self._pairs = np.tril_indices(len(self.tables) + 1, -1)
        self._bottom = Mlp(features, self.HIDDEN, self.dim)
        self._top = Mlp(self.dim + len(self._pairs[0]), self.HIDDEN, 1)
        random = self.random(0, 0)
        self.initial_dense = np.concatenate([m.initial(random) for m in (self._bottom, self._top)])
        self._bag_scale = self._mean_pooling()
        self.constants = {"mean": self._mean, "spread": self._spread, "bag_scale": self._bag_scale}

    def rate_at(self, step: int) -> float:
        return self.rate * (1 - step / self.steps)

    def dense_rate_at(self, step: int) -> float:
        rate = self._sgd_rate * (1 - step / self.steps) if self._sgd_rate else self.rate_at(step)
        return rate * self.DENSE_RATE_RATIO

    def batches(self, step: int) -> list[Batch]:
        if isinstance(self._source, _Clicks):
            return [self._source.take(own) for own in self.shuffled_samples(step)]
        clicks = self._made_up(self._source, step, self.samples_per_step)
        places = np.arange(self.samples_per_step).reshape(self.devices, self.batch)
        return [clicks.take(own) for own in places]

    def gradients(self, batch: Batch, bags: Floats, dense: Floats) -> Gradients:
        features, clicked = batch.labels
        below, vectors, above = self._forward(features, bags, dense)
        logits = above[-1][:, 0]
        loss = (np.logaddexp(0, logits) - clicked * logits).sum() / self.samples_per_step
        slope = (_sigmoid(logits) - clicked)[:, None] / self.samples_per_step

        bottom, top = np.split(dense, [self._bottom.size])
        for_inputs, for_top = self._top.backward(top, above, slope)
        for_dots = np.zeros((len(logits), vectors.shape[1], vectors.shape[1]), vectors.dtype)
        for_dots[:, *self._pairs] = for_inputs[:, self.dim :]
        for_vectors = (for_dots + for_dots.transpose(0, 2, 1)) @ vectors
        for_output = (for_vectors[:, 0] + for_inputs[:, : self.dim]) * (below[-1] > 0)
        _, for_bottom = self._bottom.backward(bottom, below, for_output)
        for_bags = (for_vectors[:, 1:] * self._bag_scale).transpose(1, 0, 2).reshape(bags.shape)
        return Gradients(loss, for_bags, np.concatenate([for_bottom, for_top]))

    def flops(self, batch: Batch) -> int:
        interaction = (len(self.tables) + 1) ** 2 * self.dim
        return self.batch * (6 * len(self.initial_dense) + 4 * interaction)

    def evaluate(self, rows: RowSource, dense: Floats) -> dict[str, float | None]:
        test = self._test
        if test is None and not isinstance(self._source, _Clicks):
            test = self._made_up(self._source, self.steps, 1024)
        if test is None:
            return {"auc": None, "accuracy": None}
        logits = np.concatenate([self._logits(batch, rows, dense) for batch in test.pieces()])
        return {
            "auc": auc(test.clicked, logits),
            "accuracy": float(np.mean((logits > 0) == test.clicked)),
        }

    def _logits(self, batch: Batch, rows: RowSource, dense: Floats) -> Floats:
        keys, places = np.unique(batch.keys, return_inverse=True)
        bags = Pooling(batch, places, len(keys)).forward(rows(keys))
        return self._forward(batch.labels[0], bags, dense)[2][-1][:, 0]

    def _forward(
        self, features: Floats, bags: Floats, dense: Floats
    ) -> tuple[list[Floats], Floats, list[Floats]]:
        """The bottom network's values, the vectors that interact, and the top network's values."""
        bottom, top = np.split(dense, [self._bottom.size])
        below = self._bottom.forward(bottom, (features - self._mean) / self._spread)
        output = np.maximum(below[-1], 0)
        pooled = bags.reshape(len(self.tables), len(features), self.dim).transpose(1, 0, 2)
        vectors = np.concatenate([output[:, None], pooled * self._bag_scale], axis=1)
        dots = (vectors @ vectors.transpose(0, 2, 1))[:, *self._pairs]
        return below, vectors, self._top.forward(top, np.hstack([output, dots]))

    def _mean_pooling(self) -> Floats:
        """One over each table's usual bag size, so that one rate suits bags of 1 and of 100."""
        sizes = np.diff(self.batches(0)[0].offsets).reshape(len(self.tables), -1).mean(axis=1)
        scale: Floats = (1 / np.maximum(sizes, 1))[:, None].astype(np.float32)
        return scale

    def _made_up(self, generator: TraceGenerator, step: int, count: int) -> _Clicks:
        """A click is likelier with a large first feature, and with odd ids in the first table."""
        trace, random = generator.batch(step, count), self.random(step)
        features = random.standard_normal((count, self.GENERATED_FEATURES), np.float32)
        first = trace.tables[0]
        owners = np.repeat(np.arange(count), np.diff(first.offsets))
        logits = features[:, 0] + np.bincount(owners, first.indices % 2 * 2 - 1, count)
        return _Clicks(
            Samples(trace), features, (random.random(count) < _sigmoid(logits)).view("u1")
        )


def _sigmoid(logits: NDArray[Any]) -> Any:
    from scipy.special import expit  # slow to import, and no other learner needs it

    return expit(logits)
