"""Settings made definite, with defaults worked out from the data."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from nearmem.host_driver.linear.formats import Array, is_sparse
from nearmem.host_driver.linear.settings import EPOCH, Settings
from nearmem.models.errors import InputError

if TYPE_CHECKING:
    from nearmem.host_driver.linear.algorithms import LinearAlgorithm

_RHO_STEPS = 4
"""By default ρ pulls a DPU a quarter of the way to the consensus in one epoch."""
_MOST_PULLS = 16
_NONZEROS_PER_PULLED_WEIGHT = 32
"""A pull visits every weight, so it waits until the steps have done this much more work."""
# With sorted shards, a DPU that is alone for an epoch drifts towards its own class. These give the
# highest rate and ρ from the curvature for that case. Both were chosen on a9a.
_DRIFT_RATE = 2.5
_DRIFT_RHO = 1 / 64


@dataclass(frozen=True)
class Summary:
    """All that the defaults need to know of the scaled data, whose last feature is the bias."""

    samples: int
    width: int
    nonzeros: float
    """The mean number of non-zeros in a sample."""
    positive_share: float
    square_norm: float
    """The mean of ‖x‖², which sets how noisy one sample's gradient is."""
    top_eigenvalue: float
    """The largest eigenvalue of the mean of x·xᵀ. It limits even an exact gradient's step."""

    @classmethod
    def of(cls, x: Any, y: Array) -> "Summary":
        samples, width = x.shape
        values = x.data if is_sparse(x) else x.reshape(-1)
        square_norm = float(np.einsum("i,i", values, values, dtype=np.float64)) / samples
        some = x[:: math.ceil(samples / 4096)].astype(np.float64)
        vector = np.random.default_rng(0).random(width)
        for _ in range(12):
            vector = some.T @ (some @ (vector / np.linalg.norm(vector))) / some.shape[0]
        top = float(np.linalg.norm(vector))
        return cls(samples, width, values.size / samples, float(y.mean()), square_norm, top)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The fields mean what those of `Settings` do."""

    loss: str
    dpus: int
    samples: int
    batch: int
    batches: int
    """The number of batches that each DPU holds."""
    local_steps: int = 1
    rates: tuple[float, ...]
    """The step size of each epoch."""
    penalty: str
    strength: float
    rho: float
    relaxation: float
    class_weights: tuple[float, float]
    pull_period: int
    """The steps between two pulls towards an anchor."""

    def regularise(self, weights: Array, step: float) -> Array:
        """The penalty's proximal step: what minimises penalty(w) + ‖w − weights‖² / (2·step)."""
        amount = step * self.strength
        if self.penalty == "l1":
            shrunk = np.sign(weights) * np.maximum(np.abs(weights) - amount, 0)
        else:
            shrunk = weights / (1 + amount)
        shrunk[-1:] = weights[-1:]  # the bias
        return np.asarray(shrunk)


def make_plan(algorithm: "LinearAlgorithm", settings: Settings, data: Summary) -> Plan:
    if settings.dpus > data.samples:
        raise InputError(
            f"{settings.dpus:,} DPUs for {data.samples:,} samples would leave some with nothing; "
            f"use at most {data.samples:,}"
        )
    shard = math.ceil(data.samples / settings.dpus)
    batch = min(settings.batch or algorithm.default_batch(data.samples, settings.dpus), shard)
    batches = math.ceil(shard / batch)
    local_steps = algorithm.local_steps or settings.local_steps
    class_weights = _class_weights(settings, data)

    # A heavy class makes single gradients larger, but leaves their mean as it is.
    shares = np.array([1 - data.positive_share, data.positive_share])
    mean_weight = shares @ class_weights
    noise = shares @ np.square(class_weights) / mean_weight * data.square_norm / batch
    curvature = mean_weight * data.top_eigenvalue
    usual = algorithm.default_rate(curvature, noise, settings.dpus)
    if drifts := settings.shards == "sorted" and algorithm.exchanges_once:
        usual = min(usual, _DRIFT_RATE / curvature)
    # The hinge loss's gradient is full-sized where the logistic one's is a half.
    usual /= 2 if settings.loss == "svm" else 1
    rate = settings.rate or _two_digits(usual)

    values_per_weight = data.nonzeros * shard / data.width
    if drifts:
        # The pulls carry the duals, which cancel a DPU's drift only if they act along the way.
        pulls, rho = max(values_per_weight, _MOST_PULLS), curvature * _DRIFT_RHO
    else:
        pulls = min(max(values_per_weight // _NONZEROS_PER_PULLED_WEIGHT, 1), _MOST_PULLS)
        rho = 1 / (_RHO_STEPS * rate * batches)
    return Plan(
        loss=settings.loss,
        dpus=settings.dpus,
        samples=data.samples,
        batch=batch,
        batches=batches,
        local_steps=batches if local_steps == EPOCH else min(int(local_steps), batches),
        rates=tuple(
            rate * algorithm.decay(epoch / settings.epochs) for epoch in range(settings.epochs)
        ),
        penalty=settings.penalty or algorithm.default_penalty(settings.loss),
        strength=1 / data.samples if settings.strength is None else settings.strength,
        rho=settings.rho or _two_digits(rho),
        relaxation=settings.relaxation,
        class_weights=class_weights,
        pull_period=min(settings.pull_period or math.ceil(batches / pulls), batches),
    )


def _class_weights(settings: Settings, data: Summary) -> tuple[float, float]:
    if isinstance(settings.class_weight, tuple):
        return float(settings.class_weight[0]), float(settings.class_weight[1])
    if settings.class_weight == "balanced":
        return 0.5 / (1 - data.positive_share), 0.5 / data.positive_share
    return 1.0, 1.0


def _two_digits(value: float) -> float:
    """The last bits of a sum differ between computers. Rounding keeps them out of the digest."""
    return float(f"{value:.2g}")
