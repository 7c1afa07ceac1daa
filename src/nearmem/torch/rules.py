"""Which of the hardware's rules a PyTorch optimizer follows for a table."""

from typing import Any, NamedTuple

import numpy as np
import torch

from nearmem.models.learners.base import Floats
from nearmem.models.optimizers import OPTIMIZERS, SGD, Adagrad, Optimizer
from nearmem.models.reference.comparison import are_within, rounding_bound
from nearmem.models.tables import distinct
from nearmem.torch.gradients import Terms

_OPTIONS = "momentum", "weight_decay", "maximize", "differentiable"


class Rule(NamedTuple):
    """What one parameter group does to one table in one step."""

    name: str
    """The optimizer's class, with any option that the hardware lacks."""
    optimizer: Optimizer | None = None
    """The same rule as the hardware has it, if it does."""
    rate: float = 0
    option: str | None = None
    """The option that keeps it from being plain SGD."""


def rule_of(optimizer: Any, group: dict[str, Any], parameter: Any) -> Rule:
    """The rule of the step that has just been taken. A subclass may do anything besides, so
    `agree` has the last word."""
    name = type(optimizer).__name__
    if not isinstance(optimizer, torch.optim.SGD | torch.optim.Adagrad):
        return Rule(name)
    is_sgd = isinstance(optimizer, torch.optim.SGD)
    if option := next((each for each in _OPTIONS if group.get(each)), None):
        return Rule(f"{name} with {option}", option=option if is_sgd else None)
    if is_sgd:
        return Rule(name, SGD, float(group["lr"]))
    if group["eps"] != Adagrad.EPSILON:
        return Rule(f"{name} with an eps other than {Adagrad.EPSILON}")
    steps = float(optimizer.state.get(parameter, {}).get("step", 1))
    rate = float(group["lr"]) / (1 + max(steps - 1, 0) * group["lr_decay"])
    return Rule(name, OPTIMIZERS["adagrad"], rate)


def state_size(optimizer: Any, parameter: Any) -> int:
    """The floats that the optimizer keeps for each of a table's rows."""
    own = optimizer.state.get(parameter, {})
    kept = [each for each in own.values() if isinstance(each, torch.Tensor) and each.ndim]
    rows = len(parameter)
    return sum(each.numel() // rows for each in kept if len(each) == rows)


@np.errstate(all="ignore")
def agree(rule: Rule, terms: Terms, stored: Floats, values: Floats) -> bool:
    """Whether the rows as the hardware has `stored` them are PyTorch's `values`, to rounding."""
    dim = values.shape[1]
    if not len(rows := distinct(np.flatnonzero(stored[:, :dim] != values) // dim)):
        return True
    ours, state = np.hsplit(stored[rows], [dim])
    # AdaGrad magnifies the rounding of a gradient by as much as it does the gradient.
    slope = abs(rule.rate) / (np.sqrt(state) + Adagrad.EPSILON) if state.size else abs(rule.rate)
    bound = rounding_bound(np.abs(ours) + 2 * slope * terms.magnitudes[rows], terms.counts[rows])
    return are_within(bound, ours, values[rows])
