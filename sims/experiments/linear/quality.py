"""How good a model is, and when it first became good enough."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nearmem.host_driver.data.types import Labelled
from nearmem.host_driver.linear.formats import Array
from nearmem.host_driver.linear.model import LinearModel
from nearmem.host_driver.linear.plan import Plan
from nearmem.host_driver.linear.scaling import Scaling
from nearmem.models.errors import InputError
from nearmem.models.quality import auc
from nearmem.sims.result import Run

Target = tuple[str, float]
Point = dict[str, float | None]
"""A `time_s`, and the quality of the model that the host had at that time."""

SATURATIONS = ("saturations", "host_saturations")
_NEAR_BEST_AUC = 0.005
_EXACT_BITS = 6


@dataclass(frozen=True)
class Judge:
    """Measures the model as it would be saved, on unscaled data."""

    train: Labelled
    test: Labelled | None
    scaling: Scaling
    loss: str
    is_validation: bool = False
    """Whether `test` was held out from the training samples."""

    def __post_init__(self) -> None:
        if self.test and self.test.x.shape[1] != self.train.x.shape[1]:
            raise InputError(
                f"the test samples have {self.test.x.shape[1]:,} features, "
                f"but the training samples have {self.train.x.shape[1]:,}"
            )

    @property
    def data_name(self) -> str:
        return "validation" if self.is_validation else "test" if self.test else "training"

    def model(self, weights: Array) -> LinearModel:
        return LinearModel(*self.scaling.undo(weights), np.array(self.train.classes), self.loss)

    def quality(self, weights: Array) -> Point:
        """The accuracy and the AUC, on the test data if there is any."""
        held_out = self.test or self.train
        margins, y = self.model(weights).margins(held_out.x), held_out.y
        return {"accuracy": float(np.mean((margins > 0) == y)), "auc": auc(y != 0, margins)}

    def measures(self, weights: Array, class_weights: tuple[float, float]) -> Point:
        """The loss on the training data, and the quality."""
        loss = self.model(weights).mean_loss(self.train.x, self.train.y, class_weights)
        return {"loss": loss, **self.quality(weights)}


def add_quality(run: Run, plan: Plan, judge: Judge | None, floating: Array | None) -> None:
    """A gap is how much better the same algorithm does in floating point."""
    final = run.history[-1]
    run.metrics |= {name: final.get(name) for name in ("accuracy", "auc", "loss")}
    twin: dict[str, float | None] = {}
    if judge is None:
        run.counters |= dict.fromkeys(SATURATIONS)
    elif floating is not None and np.isfinite(floating).all():
        twin = judge.measures(floating, plan.class_weights)
    for name, sign in (("accuracy", 1), ("auc", 1), ("loss", -1)):
        ours, theirs = run.metrics[name], twin.get(name)
        gap = None if ours is None or theirs is None else sign * (theirs - ours)
        run.metrics[f"float_gap_{name}"] = gap


def split(data: Labelled, share: float, seed: int) -> tuple[Labelled, Labelled]:
    """The samples to train on, and that share of each class to validate on."""
    rng, is_held = np.random.default_rng([seed, 1]), np.zeros(len(data.y), bool)
    for label, name in enumerate(data.classes):
        own = np.flatnonzero(data.y == label)
        if len(own) < 2:
            raise InputError(
                f"--validation needs two samples of each class, and {name!r} has {len(own)}"
            )
        is_held[rng.choice(own, max(round(share * len(own)), 1), replace=False)] = True
    kept, held = (replace(data, x=data.x[rows], y=data.y[rows]) for rows in (~is_held, is_held))
    return kept, held


def is_measured(exchanges: int) -> bool:
    """Whether to measure the model after so many exchanges.

    Measuring takes a pass over the test data, so after the first 64 the points are 3% apart.
    """
    return exchanges % (1 << max(exchanges.bit_length() - _EXACT_BITS, 0)) == 0


def default_target(runs: Sequence[Run]) -> Target | None:
    """An AUC a little below the best of all runs."""
    aucs = [each for run in runs if (each := run.metrics["auc"])]
    return ("auc", round(max(aucs) - _NEAR_BEST_AUC, 3)) if aucs else None


def time_to_target(
    points: Sequence[Mapping[str, float | None]], target: Target | None
) -> float | None:
    quality, level = target or ("auc", math.inf)
    times = (each["time_s"] for each in points if (each.get(quality) or 0) >= level)
    return min(filter(None, times), default=None)
