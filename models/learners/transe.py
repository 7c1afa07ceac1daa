"""TransE (Bordes et al., NeurIPS 2013): head + relation should lie near tail."""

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

_EPSILON = 1e-4  # under the root, so that a distance of zero has a gradient
_SCORES_AT_ONCE = 2**22


class Graph(Protocol):
    train: Ints
    valid: Ints
    test: Ints
    entities: NDArray[np.str_]
    relations: NDArray[np.str_]


class TransE(Learner):
    """A softmax over L2 distances sets each triple against random heads, and random tails.

    A device's samples share their random entities, so their distances are one matrix product.
    """

    name = "transe"
    DIM = 64
    SAMPLES_PER_STEP = 512
    EPOCHS = 16
    RATE = 0.15
    ADAPTIVE_RATE = 0.3
    INITIAL_SIGMA = 0.1
    NEGATIVES = 64

    def __init__(self, data: Graph, options: Options) -> None:
        super().__init__(options, len(data.train))
        self._graph = data
        self.tables = (
            Table("entities", len(data.entities), data.entities),
            Table("relations", len(data.relations), data.relations),
        )

    def rate_at(self, step: int) -> float:
        return self.rate * (1 - step / self.steps)

    def batches(self, step: int) -> list[Batch]:
        entities = len(self._graph.entities)
        triples = self._graph.train[self.shuffled_samples(step)] + [0, entities, 0]
        negatives = self.random(step).integers(entities, size=(self.devices, self.NEGATIVES))
        keys = np.hstack([triples.transpose(0, 2, 1).reshape(self.devices, -1), negatives])
        return [Batch.of_keys(own) for own in keys]

    def gradients(self, batch: Batch, bags: Floats, dense: Floats) -> Gradients:
        size = self.batch
        head, relation, tail = bags[: 3 * size].reshape(3, size, -1)
        others = bags[3 * size :]
        error = head + relation - tail
        true = np.tile(np.sqrt((error * error).sum(axis=1) + _EPSILON), 2)
        queries = np.concatenate([head + relation, tail - relation])
        false = np.sqrt(_squared_distances(queries, others) + _EPSILON)

        nearest = np.minimum(true, false.min(axis=1))
        odds_true, odds_false = np.exp(nearest - true), np.exp(nearest[:, None] - false)
        total = odds_true + odds_false.sum(axis=1)
        loss = (np.log(total) + true - nearest).sum()

        pull = ((1 - odds_true / total) / true).reshape(2, size).sum(axis=0)[:, None] * error
        push = odds_false / (total[:, None] * false)
        for_queries = push @ others - push.sum(axis=1)[:, None] * queries
        for_others = push.T @ queries - push.sum(axis=0)[:, None] * others
        for_head, for_tail = pull + for_queries[:size], for_queries[size:] - pull
        for_relation = for_head - for_queries[size:]
        return Gradients(loss, np.concatenate([for_head, for_relation, for_tail, for_others]))

    def flops(self, batch: Batch) -> int:
        return self.batch * self.dim * (12 * self.NEGATIVES + 24)

    def evaluate(self, rows: RowSource, dense: Floats) -> dict[str, float | None]:
        """Filtered ranks of both heads and tails, on the test split or else the validation one."""
        graph = self._graph
        asked = graph.test if len(graph.test) else graph.valid
        if not len(asked):
            return {"mrr": None, "hits_at_10": None}
        entities, relations = np.split(rows(np.arange(self.first_keys[-1])), [len(graph.entities)])
        known = np.concatenate([graph.train, graph.valid, graph.test])
        ranks = np.concatenate(
            [
                filtered_ranks(asked, known, entities, relations),
                filtered_ranks(asked[:, ::-1], known[:, ::-1], entities, -relations),
            ]
        )
        return {"mrr": float(np.mean(1 / ranks)), "hits_at_10": float(np.mean(ranks <= 10))}


def filtered_ranks(
    asked: Ints, known: Ints, entities: Floats, relations: Floats
) -> NDArray[np.float64]:
    """The rank of each asked tail among entities that are no known tail. Ties count half."""
    from scipy import sparse  # slow to import, and only needed here

    pairs, pair_of_known = np.unique(
        known[:, 0] * len(relations) + known[:, 1], return_inverse=True
    )
    is_tail = sparse.csr_array(
        (np.ones(len(known), bool), (pair_of_known, known[:, 2])), (len(pairs), len(entities))
    )
    ranks = []
    at_once = max(1, _SCORES_AT_ONCE // len(entities))
    for first in range(0, len(asked), at_once):
        head, relation, tail = asked[first : first + at_once].T
        distances = _squared_distances(entities[head] + relations[relation], entities)
        true = distances[np.arange(len(tail)), tail][:, None]
        filtered = is_tail[np.searchsorted(pairs, head * len(relations) + relation)]
        distances[filtered.nonzero()] = np.inf
        ranks.append(1 + (distances < true).sum(axis=1) + (distances == true).sum(axis=1) / 2)
    return np.concatenate(ranks)


def _squared_distances(left: Floats, right: Floats) -> Floats:
    lengths = (left * left).sum(axis=1)[:, None] + (right * right).sum(axis=1)
    squares: Floats = np.maximum(lengths - 2 * (left @ right.T), 0)
    return squares
