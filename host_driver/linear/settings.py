"""What a user may choose about training. Whatever is left as None comes from the data."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearmem.models import arguments
from nearmem.models.errors import InputError

ALGORITHM_NAMES = ("admm", "ma-sgd", "ga-sgd")
LOSSES = ("lr", "svm")
PENALTIES = ("l1", "l2")
QUALITIES = ("accuracy", "auc")
SHARDS = ("shuffled", "sorted")
EPOCH = "epoch"
MOST_DPUS = 65_536
MOST_BATCH = 8192
"""A batch's residuals stay in the scratchpad, and its 32-bit partial sums must not overflow."""

_WHOLE = {
    "pull_period": 2**31 - 1,
    "dpus": MOST_DPUS,
    "epochs": 100_000,
    "batch": MOST_BATCH,
    "tasklets": 32,
}
_REAL = {"rate": (1e-7, 1e6), "strength": (0, 1e6), "rho": (1e-12, 1e6), "relaxation": (0.1, 1.9)}
_CHOICES = {"loss": LOSSES, "penalty": PENALTIES, "shards": SHARDS}
_REQUIRED = ("loss", "dpus", "epochs", "relaxation", "shards")


@dataclass(frozen=True, kw_only=True)
class Settings:
    loss: str = "lr"
    """Logistic regression, or "svm" for the hinge loss."""
    dpus: int = 16
    epochs: int = 10
    batch: int | None = None
    """Samples that one DPU takes in one step."""
    local_steps: int | str = 1
    """The steps that a DPU takes under MA-SGD between two averages, or "epoch" for all it has."""
    shards: str = "shuffled"
    """With "sorted", the samples are dealt out by label, so that most DPUs see one class only."""
    rate: float | None = None
    """The step size at first; each algorithm lowers it towards the end."""
    penalty: str | None = None
    strength: float | None = None
    """λ in: mean loss + λ·‖w‖₁, or + λ/2·‖w‖². The bias is not penalised."""
    rho: float | None = None
    """How firmly ADMM holds each DPU to the consensus."""
    pull_period: int | None = None
    """The steps between two of ADMM's pulls towards the consensus."""
    relaxation: float = 1.5
    """ADMM's over-relaxation (Boyd et al., 2011, section 3.4.3); 1 turns it off."""
    class_weight: str | tuple[float, float] | None = None
    """"balanced", or the weights of the negative and the positive class."""
    scale: bool = True
    """Whether features are standardised or, if sparse, rescaled."""
    tasklets: int | None = None
    target: tuple[str, float] | None = None
    """The quality to report the time to, such as ("accuracy", 0.84)."""

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            if value is not None or name in _REQUIRED:
                object.__setattr__(self, name, _checked(name, value))
        object.__setattr__(self, "scale", bool(self.scale))
        object.__setattr__(self, "local_steps", self.local_steps or 1)


def _checked(name: str, value: Any) -> Any:
    if name in _WHOLE:
        return arguments.whole(name, value, 1, _WHOLE[name])
    if name in _REAL:
        return arguments.number(name, value, *_REAL[name])
    if name in _CHOICES:
        return arguments.choice(name, value, _CHOICES[name])
    if name == "scale":
        return arguments.switch(name, value)
    return {"local_steps": local_steps, "class_weight": _class_weight, "target": _target}[name](
        value
    )


def local_steps(value: object) -> int | str:
    if isinstance(value, str) and value.strip().lower() == EPOCH:
        return EPOCH
    try:
        return arguments.whole("local_steps", value)
    except InputError:
        raise arguments.refused("local_steps", value, f"1 or more, or {EPOCH}") from None


def _class_weight(value: Any) -> str | tuple[float, ...]:
    if isinstance(value, str):
        return arguments.choice("class_weight", value, ["balanced"])
    with suppress(InputError):
        if _is_pair(value):
            return tuple(arguments.number("class_weight", each, above=0) for each in value)
    expected = "balanced, or two numbers above 0 for the negative and the positive class"
    raise arguments.refused("class_weight", value, expected)


def _target(value: Any) -> tuple[str, float]:
    if not _is_pair(value):
        raise arguments.refused("target", value, 'a quality and its level, such as ("auc", 0.9)')
    quality, level = arguments.choice("quality", value[0], QUALITIES), value[1]
    if not 0 <= (level := arguments.number("target", level)) <= 1:
        raise InputError(f"target {quality}={level:g}: expected a fraction from 0 to 1")
    return quality, level


def _is_pair(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return bool(value.shape == (2,))
    return isinstance(value, list | tuple) and len(value) == 2
