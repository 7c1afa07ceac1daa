"""What both ways of offloading share: following a model's gradients and its optimizers' steps."""

import sys
import threading
import traceback
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook as after_every_step
from torch.optim.optimizer import register_optimizer_step_pre_hook as before_every_step

from nearmem.host_driver.embedding.store import Tuning
from nearmem.models.errors import DeviceError, InputError, MismatchError
from nearmem.models.learners.base import Floats
from nearmem.models.optimizers import Optimizer
from nearmem.sims.experiments.embed.settings import Variant
from nearmem.sims.result import Run
from nearmem.sims.setup import Setup, Stopwatch
from nearmem.torch.gradients import Backward, Gradient, is_cleared
from nearmem.torch.roles import Roles
from nearmem.torch.scaling import LossScaling
from nearmem.torch.watch import Handler, watching
from nearmem.torch.weights import Weight

Held = Sequence[tuple[Weight, dict[str, Any]]]
"""The tables that an optimizer holds, each with its parameter group."""


class Settings(NamedTuple):
    model: Any
    variant: Variant
    setup: Setup
    tuning: Tuning
    devices: int


@dataclass
class NamedRule:
    """The rule that `offload` was given. It takes the tables' steps in the optimizers' place."""

    optimizer: Optimizer
    step: int = 0
    state: dict[str, Floats] = field(default_factory=dict)
    """What each table's state was when the block began, if not zero."""

    def first_state(self, weight: Weight) -> Floats:
        rows, dim = weight.parameter.shape
        loaded = self.state.get(weight.name)
        size = self.optimizer.state_size(dim)
        return np.zeros((rows, size), np.float32) if loaded is None else loaded.copy()


class Session(Handler):
    """PyTorch runs the model as it would alone, and the hardware follows on a copy of the tables.

    A subclass hears of each look-up and each step. Where the hardware has applied an update, it
    puts the hardware's rows into the weight.
    """

    def __init__(self, weights: list[Weight], named: NamedRule | None, settings: Settings) -> None:
        self.weights, self.named, self.settings = weights, named, settings
        self.roles = {weight: Roles() for weight in weights}
        self.has_begun = False
        """Whether the model has used a table."""
        self._backward = {
            weight: Backward(weight.parameter, self._on_backward) for weight in weights
        }
        self._by_parameter = {id(weight.parameter): weight for weight in weights}
        self._scaling = LossScaling([weight.parameter for weight in weights])
        self._watch, self._lock = Stopwatch(), threading.RLock()
        self._fault: Exception | None = None
        self._is_stepping = False
        self._hidden: dict[Weight, Any] = {}
        self._passed_over: set[Weight] = set()

    @abstractmethod
    def describe(self) -> Run:
        """The run so far."""

    @abstractmethod
    def remarks(self) -> list[str]:
        """What the engine remarks on the times of the last `describe`."""

    @abstractmethod
    def states(self) -> dict[str, Floats]:
        """The named rule's state for each table, with a row for each of its rows."""

    @abstractmethod
    def finish(self) -> None:
        """Lets the hardware finish, and makes the last comparison with the reference."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _apply_named(self, gradients: Mapping[Weight, Gradient], rate: float) -> None: ...

    @abstractmethod
    def _before_step(self, optimizer: Any, held: Held) -> None: ...

    @abstractmethod
    def _after_step(self, optimizer: Any, held: Held) -> None:
        """PyTorch's own step has changed the weights, and the gradients are still there."""

    def _on_backward(self) -> None:
        """A backward pass has reached a table."""

    @contextmanager
    def following(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(watching(self.weights, self))
            stack.enter_context(before_every_step(self._step_begins))
            stack.enter_context(after_every_step(self._step_ends))
            if self.named:
                stack.enter_context(self._scaling.following())
            for backward in self._backward.values():
                stack.callback(backward.close)
            stack.callback(self._show_gradients)
            yield

    @contextmanager
    def working(self) -> Iterator[None]:
        """A fault is raised again and again, so that a loop cannot swallow it and go on."""
        if self._fault:
            raise self._fault
        with self._lock, self._watch.running(), torch._C.DisableTorchFunctionSubclass():
            try:
                yield
            except (DeviceError, MismatchError) as error:
                self._fault = error
                raise

    def has_gradient(self, weight: Weight) -> bool:
        """Whether a backward pass has reached the table since its last step."""
        return self._backward[weight].has_arrived

    def step_named(self, rate: float) -> None:
        """Applies the named rule to the tables that have a gradient, and clears it."""
        self._show_gradients()  # an optimizer's step may have ended in an exception
        self._require_seen()
        stepped = [weight for weight in self.weights if weight.parameter.grad is not None]
        for weight in self._passed_over:
            if is_cleared(weight.parameter):
                raise InputError(
                    f"{weight.name}: its gradient was cleared after your optimizer's step but "
                    "before hardware.step(); call hardware.step() before zero_grad()"
                )
        parts = {weight: backward.take() for weight, backward in self._backward.items()}
        for weight in stepped:
            grad = weight.parameter.grad
            is_scaled = self._scaling.is_scaled(weight.parameter)
            if is_scaled and Gradient(grad, parts[weight]).factor not in (0, 1, None):
                raise InputError(
                    f"{weight.name}: its gradient was rescaled while GradScaler's factor was still "
                    "in it; call scaler.unscale_(optimizer) first, with the tables in optimizer"
                )
        steps = self._scaling.unscale([weight.parameter for weight in stepped])
        gradients = {
            weight: Gradient(weight.parameter.grad, parts[weight])
            for weight, is_taken in zip(stepped, steps, strict=True)
            if is_taken
        }
        if gradients or not stepped:
            self._apply_named(gradients, rate)
        self._passed_over.clear()
        for weight in stepped:
            weight.parameter.grad = None

    def require_stepped(self) -> None:
        """As the block ends, no gradient may be waiting for the named rule."""
        self._require_seen()
        for weight, backward in self._backward.items():
            is_waiting = backward.has_arrived and not is_cleared(weight.parameter)
            if is_waiting or weight in self._passed_over:
                raise InputError(
                    f"{weight.name} got gradients that no hardware.step() applied. Call it after "
                    "backward(), or name no rule, so that your own optimizer trains the tables"
                )

    def _nothing(self) -> Run:
        """The run before the hardware has done anything."""
        times: dict[str, float | None] = {"training_s": 0.0, "evaluation_s": 0.0}
        counts: dict[str, int | None] = {"steps": 0, "load_bytes": 0}
        name, engine = self.settings.variant.name, self.settings.setup.engine
        return Run(name=name, engine=engine, time_s=0.0, metrics=times, counters=counts)

    def _require_seen(self) -> None:
        for weight in self.weights:
            if weight.is_replaced:
                raise InputError(
                    f"{weight.name} got a new Parameter inside the block, which the named rule "
                    "would not train; copy the values into the old one"
                )

    def _held(self, optimizer: Any) -> Held:
        return [
            (self._by_parameter[id(each)], group)
            for group in optimizer.param_groups
            for each in group["params"]
            if id(each) in self._by_parameter
        ]

    def _step_begins(self, optimizer: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self._is_stepping = True
        with self.working():
            if not self.named:
                if _is_outermost_step():
                    self._before_step(optimizer, self._held(optimizer))
                return None
            self._hide_gradients(optimizer)
        if callable(closure := kwargs.get("closure")):
            return args, kwargs | {"closure": self._hiding(optimizer, closure)}
        if len(args) > 1 and callable(args[1]):
            return (args[0], self._hiding(optimizer, args[1]), *args[2:]), kwargs
        return None

    def _step_ends(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if _is_outermost_step():
            self._is_stepping = False
            with self.working():
                self._show_gradients()
                if not self.named:
                    self._after_step(optimizer, self._held(optimizer))

    def _hide_gradients(self, optimizer: Any) -> None:
        """Under a named rule, the user's optimizers pass over the tables."""
        for weight, backward in self._backward.items():
            if backward.has_arrived and not is_cleared(weight.parameter):
                self._passed_over.add(weight)
        for weight, _ in self._held(optimizer):
            if (grad := weight.parameter.grad) is not None:
                self._hidden[weight], weight.parameter.grad = grad, None

    def _show_gradients(self) -> None:
        while self._hidden:
            weight, grad = self._hidden.popitem()
            weight.parameter.grad = grad

    def _hiding(self, optimizer: Any, closure: Callable[[], Any]) -> Callable[[], Any]:
        def run() -> Any:
            self._show_gradients()
            loss = closure()
            self._hide_gradients(optimizer)
            return loss

        return run


def _is_outermost_step() -> bool:
    """One optimizer's step may call another's, or its base class's, and the hooks then run for
    both. Counting the hooks would go wrong once a step has ended in an exception."""
    _, caller, *others = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return caller not in others
