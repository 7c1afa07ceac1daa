"""Labelled samples made from a short text, such as `dense:samples=851968,features=4096`."""

import math
from dataclasses import dataclass

import numpy as np

from nearmem.host_driver.data.limits import require_memory
from nearmem.host_driver.data.spec import parse_spec
from nearmem.host_driver.data.types import Labelled
from nearmem.host_driver.data.zipf import draw_ranks, scatter
from nearmem.host_driver.linear.layout import MOST_WIDTH
from nearmem.models.errors import InputError

_DEFAULTS: dict[str, dict[str, float]] = {
    "dense": {"samples": 4096, "per_dpu": 0, "features": 64},
    "sparse": {"samples": 4096, "per_dpu": 0, "features": 1000, "nonzeros": 39, "alpha": 1.5},
}
_MOST = {
    "samples": 2**40,
    "per_dpu": 2**24,
    "features": MOST_WIDTH - 1,
    "nonzeros": MOST_WIDTH - 1,
    "alpha": 10,
}
_MARGIN_SPREAD = 4.0
"""The spread of the hidden model's margins. It makes the best possible accuracy about 0.87."""
_MOST_TEST_SAMPLES = 10_000


@dataclass(frozen=True)
class Synthetic:
    """Labels come from a hidden logistic model. Dense features are Gaussian; sparse ones are
    one-hot in each of `nonzeros` equal fields, where they follow Zipf's law."""

    samples: int
    features: int
    nonzeros: int | None = None
    """None if dense."""
    alpha: float = 0.0
    seed: int = 0

    @property
    def description(self) -> str:
        kind = "dense" if self.nonzeros is None else f"{self.nonzeros} set, Zipf {self.alpha:g}"
        return f"generated: {self.samples:,} samples of {self.features:,} features ({kind})"

    def train_and_test(self) -> tuple[Labelled, Labelled]:
        tests = min(max(self.samples // 4, 2), _MOST_TEST_SAMPLES)
        return self.draw(self.samples), self.draw(tests, stream=2)

    def draw(self, count: int, stream: int = 1) -> Labelled:
        values = self.nonzeros or self.features
        require_memory(
            f"generating {count:,} samples (--timing-only does not)", 40 * count * values
        )
        hidden = np.random.default_rng([self.seed, 0]).standard_normal(self.features)
        rng = np.random.default_rng([self.seed, stream])
        if self.nonzeros is None:
            x = rng.standard_normal((count, values), np.float32)
            margins = np.einsum("sf,f->s", x, hidden)
        else:
            size = self.features // values
            ranks = draw_ranks(rng, self.alpha, size, count * values)
            fields = np.tile(np.arange(values), count)
            indices = fields * size + scatter(ranks, size, fields.astype(np.uint64))
            kind = np.int32 if len(indices) < 2**31 else np.int64
            places = indices.astype(kind), np.arange(count + 1, dtype=kind) * values
            from scipy import sparse

            x = sparse.csr_array(
                (np.ones(len(indices), np.float32), *places), (count, self.features)
            )
            margins = x @ hidden - self._mean_margin(hidden, values)
        chances = (1 + np.tanh(margins * _MARGIN_SPREAD / math.sqrt(values) / 2)) / 2
        y = (rng.random(count) < chances).astype(np.uint8)
        y[:2] = (0, 1)[:count]  # both classes, however few the samples
        return Labelled(x, y, ("0", "1"), self.description)

    def _mean_margin(self, hidden: np.ndarray, fields: int) -> float:
        """Taking it off keeps the classes about even, though a few features are in most samples."""
        size = self.features // fields
        shares = np.arange(1.0, size + 1) ** -self.alpha
        field, rank = np.divmod(np.arange(fields * size), size)
        by_rank = hidden[field * size + scatter(rank, size, field.astype(np.uint64))]
        return float((by_rank.reshape(fields, size) * shares).sum() / shares.sum())


def parse_synthetic(spec: str, dpus: int, seed: int = 0) -> Synthetic:
    """`per_dpu=N` stands for `samples` of N × `dpus`, for weak scaling."""
    kind, given = parse_spec(spec, _DEFAULTS, _MOST)
    if given.keys() >= {"samples", "per_dpu"}:
        raise InputError(f"{spec}: expected samples or per_dpu, not both")
    values = _DEFAULTS[kind] | given
    samples, features = int(values["per_dpu"] * dpus or values["samples"]), int(values["features"])
    if kind == "dense":
        return Synthetic(samples, features, seed=seed)
    if values["nonzeros"] > features:
        raise InputError(f"{spec}: {values['nonzeros']:g} nonzeros in only {features} features")
    return Synthetic(samples, features, int(values["nonzeros"]), values["alpha"], seed)
