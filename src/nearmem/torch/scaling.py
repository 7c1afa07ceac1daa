"""Makes `hardware.step()` a step that `torch.amp.GradScaler` knows about."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from torch.amp import GradScaler

from nearmem.torch.gradients import stored_values


class LossScaling:
    """A scaler unscales the gradients of the optimizers that it is given, and skips their step
    after an overflow. A named rule is not among them, and the scaler has no hooks, so two of its
    methods are wrapped for as long as the block lasts."""

    def __init__(self, parameters: Sequence[Any]) -> None:
        self._tables = set(map(id, parameters))
        self._scaler: Any = None
        self._scaled: set[int] = set()
        self._overflowed: set[int] = set()
        self._stand_in = SimpleNamespace()  # for an optimizer

    @contextmanager
    def following(self) -> Iterator[None]:
        scale, unscale = GradScaler.scale, GradScaler.unscale_

        def scaled(scaler: Any, outputs: Any) -> Any:
            results = scale(scaler, outputs)
            if scaler.is_enabled() and (reached := _leaves(results) & self._tables):
                self._scaler = scaler
                self._scaled |= reached
                self._overflowed -= reached
            return results

        def unscaled(scaler: Any, optimizer: Any) -> None:
            unscale(scaler, optimizer)
            held = [each for group in optimizer.param_groups for each in group["params"]]
            if own := self._scaled & set(map(id, held)):
                self._scaled -= own
                gradients = (stored_values(each.grad) for each in held if each.grad is not None)
                if not all(each.isfinite().all() for each in gradients):
                    self._overflowed |= own

        with patch.multiple(GradScaler, scale=scaled, unscale_=unscaled):
            yield

    def is_scaled(self, parameter: Any) -> bool:
        return id(parameter) in self._scaled

    def unscale(self, parameters: Sequence[Any]) -> list[bool]:
        """Unscales the gradients that still need it. Says for each whether to take the step."""
        if scaled := list(filter(self.is_scaled, parameters)):
            self._stand_in.param_groups = [{"params": scaled}]
            self._scaler.unscale_(self._stand_in)
        steps = [id(each) not in self._overflowed for each in parameters]
        self._scaled, self._overflowed = set(), set()
        return steps


def _leaves(outputs: Any) -> set[int]:
    """The tensors that a backward pass from these outputs will reach."""
    if not isinstance(outputs, torch.Tensor):
        return set().union(*map(_leaves, outputs if isinstance(outputs, list | tuple) else ()))
    seen, waiting = set(), [outputs.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [each for each, _ in node.next_functions]
    return {id(node.variable) for node in seen if hasattr(node, "variable")}
