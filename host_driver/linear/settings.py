"""What a user may choose about training. Whatever is left as None comes from the data."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearmem.models import arguments
from nearmem.models.errors import InputError
from nearmem.models.settings import (
    SWITCH,
    Checked,
    Kind,
    number,
    one_of,
    read_number,
    read_whole,
    setting,
    whole,
)

LOSSES = ("lr", "svm")
PENALTIES = ("l1", "l2")
QUALITIES = ("accuracy", "auc")
SHARDS = ("shuffled", "sorted")
EPOCH = "epoch"
MOST_DPUS = 65_536
MOST_BATCH = 8192
"""A batch's residuals stay in the scratchpad, and its 32-bit partial sums must not overflow."""


def local_steps(value: object) -> int | str:
    if isinstance(value, str) and value.strip().lower() == EPOCH:
        return EPOCH
    try:
        return arguments.whole("local_steps", value)
    except InputError:
        raise arguments.refused("local_steps", value, f"1 or more, or {EPOCH}") from None


def _class_weight(name: str, value: Any) -> str | tuple[float, ...]:
    if isinstance(value, str) and value.strip().lower() == "balanced":
        return "balanced"
    with suppress(InputError):
        if _is_pair(value):
            return tuple(arguments.number(name, each, above=0) for each in value)
    expected = "balanced, or two numbers above 0 for the negative and the positive class"
    raise arguments.refused(name, value, expected)


def _target(name: str, value: Any) -> tuple[str, float]:
    if not _is_pair(value):
        raise arguments.refused(name, value, 'a quality and its level, such as ("auc", 0.9)')
    quality, level = arguments.choice("quality", value[0], QUALITIES), value[1]
    if not 0 <= (level := arguments.number(name, level)) <= 1:
        raise InputError(f"target {quality}={level:g}: expected a fraction from 0 to 1")
    return quality, level


def _is_pair(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return bool(value.shape == (2,))
    return isinstance(value, list | tuple) and len(value) == 2


def _read_weights(text: str) -> object:
    return tuple(map(read_number, text.split(","))) if "," in text else text


def _read_target(text: str) -> object:
    quality, _, level = text.rpartition("=")
    return quality or "accuracy", read_number(level)


@dataclass(frozen=True, kw_only=True)
class Steps(Checked):
    """The settings of the steps, whose defaults suit most data."""

    batch: int | None = setting(None, whole("B", most=MOST_BATCH), "samples in one DPU's step")
    rate: float | None = setting(
        None, number("RATE", least=1e-7, most=1e6), "the first epochs' step size"
    )
    penalty: str | None = setting(
        None, one_of(PENALTIES), "the weights' penalty", "l1 for lr under admm, else l2"
    )
    strength: float | None = setting(
        None, number("LAMBDA", least=0, most=1e6), "the penalty's factor", "1/samples"
    )
    """λ in: mean loss + λ·‖w‖₁, or + λ/2·‖w‖². The bias is not penalised."""
    rho: float | None = setting(
        None, number("RHO", least=1e-12, most=1e6), "how firmly ADMM holds DPUs to the consensus"
    )
    pull_period: int | None = setting(None, whole(most=2**31 - 1), "steps between ADMM's pulls")
    relaxation: float = setting(
        1.5, number("R", least=0.1, most=1.9), "ADMM's over-relaxation; 1 turns it off"
    )
    """See Boyd et al., 2011, section 3.4.3."""
    scale: bool = setting(True, SWITCH, "standardise or rescale the features")
    tasklets: int | None = setting(None, whole("T", most=32), "threads on each DPU", "16")
    cpu_rate: float | None = setting(
        None, number("RATE", least=1e-7, most=1e6), "the first step size under cpu"
    )
    cpu_steps: int | None = setting(
        None, whole(most=2**31 - 1), "steps under cpu between two averages", "ever more"
    )


@dataclass(frozen=True, kw_only=True)
class Settings(Steps):
    loss: str = setting("lr", one_of(LOSSES), "logistic regression, or the hinge loss")
    dpus: int = setting(16, whole(most=MOST_DPUS), "DPUs that share the samples")
    epochs: int = setting(10, whole("E", most=100_000), "passes over the samples")
    local_steps: int | str = setting(
        1,
        Kind("N|epoch", lambda _, value: local_steps(value), read_whole),
        "steps that a DPU takes under ma-sgd between two averages",
    )
    shards: str = setting(
        "shuffled", one_of(SHARDS), "sorted deals the samples out by label, so that DPUs differ"
    )
    class_weight: str | tuple[float, float] | None = setting(
        None,
        Kind("balanced|NEG,POS", _class_weight, _read_weights),
        "what each class's samples count for",
        "1,1",
    )
    validation: float | None = setting(
        None,
        number("SHARE", above=0, most=0.5),
        "hold out this share of the training samples, and measure quality on them",
    )
    target: tuple[str, float] | None = setting(
        None,
        Kind("accuracy=A|auc=A", _target, _read_target),
        "report the time to this quality",
        "an AUC 0.005 below the best",
        keyword=False,
    )
