"""A model that is trained on devices across PCIe, under a policy."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import accumulate, islice
from typing import Any, TypeVar

import numpy as np
import torch

from nearmem.host_driver.embedding.copies import rows_of
from nearmem.host_driver.embedding.frugal.policies import FlushPolicy
from nearmem.host_driver.embedding.store import REHEARSAL, Training
from nearmem.host_driver.embedding.trainer import Trainer
from nearmem.models import arguments
from nearmem.models.errors import InputError
from nearmem.models.learners.bags import join
from nearmem.models.learners.base import Floats, Ints, StepGradients
from nearmem.models.optimizers import OPTIMIZERS, SGD, Optimizer
from nearmem.models.reference.comparison import digest_of
from nearmem.models.reference.training import Trained
from nearmem.models.text import unknown
from nearmem.models.timing.dma.device import compute_ps
from nearmem.sims.experiments.embed import arrays, summary
from nearmem.sims.experiments.embed.stores import Simulated, Stores
from nearmem.sims.result import Run
from nearmem.sims.setup import Stopwatch
from nearmem.torch import roles
from nearmem.torch.announced import Announced
from nearmem.torch.gradients import Gradient, is_cleared
from nearmem.torch.lookups import Call
from nearmem.torch.roles import Reason
from nearmem.torch.rules import Rule, agree, rule_of
from nearmem.torch.session import Held, NamedRule, Session, Settings
from nearmem.torch.tables import Layers, Renumbered, Tables
from nearmem.torch.weights import Weight

_Batch = TypeVar("_Batch")
_ONE_STEP = "with a policy, take one step for each batch of look_ahead, for all tables together"


class DeviceSession(Session):
    """Every batch is announced, and the devices read all its bags at once. They send back one
    gradient for each bag, and so whatever cannot be said in those terms is refused.

    The trainer must know the rule, which a PyTorch optimizer shows only at its first step. What is
    asked of the trainer before then waits.
    """

    def __init__(self, weights: list[Weight], named: NamedRule | None, settings: Settings) -> None:
        super().__init__(weights, named, settings)
        for weight in weights:
            if any(module.max_norm is not None for module in weight.modules.values()):
                raise _cannot_carry(weight, "max_norm")
        starts = accumulate((len(weight.parameter) for weight in weights), initial=0)
        self._first_keys = dict(zip(weights, starts, strict=False))
        self._stack = ExitStack()
        self._simulated: Simulated | None = None
        self._final: Trained | None = None
        self._deferred: list[Callable[[Trainer], object]] = []
        self._first: Announced | None = None
        self._coming: deque[Announced] = deque()
        self._running: Announced | None = None
        self._announcing: list[Call] | None = None
        self._samples = 0
        self._steps: list[int] = []
        """For each batch so far, the number of the named rule's step."""

    def look_ahead(
        self, loader: Iterable[_Batch], inputs: Callable[[_Batch], Mapping[str, Any]]
    ) -> Iterator[_Batch]:
        with self.working():
            self._skip_step()
            while self._coming:  # a loop was left early, and devices cannot take its batches back
                self._begin_batch()
                self._skip_step()
        batches, coming = iter(loader), deque[_Batch]()
        while True:
            for batch in islice(batches, self.settings.tuning.lookahead - len(coming)):
                calls = self._calls_of(inputs(batch))
                with self.working():
                    self._announce(Announced(calls, self._first_keys, self.settings.devices))
                coming.append(batch)
            if not coming:
                return
            with self.working():
                self._begin_batch()
            yield coming.popleft()
            with self.working():
                self._skip_step()

    def look_up(self, call: Call, run: Callable[..., Any]) -> Any:
        if call.renormalises:
            raise _cannot_carry(call.weight, "max_norm")
        if call.is_trained and call.mode == "max":
            raise _cannot_carry(call.weight, "training through mode 'max'")
        if self._announcing is not None:
            self._announcing.append(call)
        elif torch.is_grad_enabled():
            if not self._running:
                raise InputError(
                    f"{call.weight.name} was looked up outside a step: with a policy, loop over "
                    "hardware.look_ahead(loader, inputs), and evaluate under torch.no_grad()"
                )
            self._running.match(call)
            self._backward[call.weight].follow(result := run(), call)
            return result
        return run()

    def describe(self) -> Run:
        if not self._simulated:
            return self._nothing()
        training, reference_s = self._trainer.training, self._trainer.reference_s
        run = summary.describe(self._simulated, self.settings.setup, self._samples)
        run.metrics = {"training_s": run.time_s, "evaluation_s": None} | run.metrics
        run.arrays, run.ids = arrays.tables(training.model, training.optimizer, self._present(), {})
        run.digest, run.wall_s = digest_of(run.arrays), self._watch.total_s - reference_s
        run.verified = run.verified if run.time_s else None
        return run

    def remarks(self) -> list[str]:
        if not self._simulated:
            return []
        assumed = (
            "A step's compute time is a roofline, which assumes that each sample uses each dense "
            "parameter once, as in an MLP. Set device.measured_step_us to your model's own time."
        )
        is_measured = self.settings.setup.machine.device.measured_step_us > 0
        return self._simulated.remarks() + [assumed] * (not is_measured)

    def states(self) -> dict[str, Floats]:
        if not self._simulated:
            return {}
        return self._model.state(self._simulated.trainer.training.optimizer, self._present())

    def finish(self) -> None:
        if self._first and not self._simulated:
            self._open(SGD, (), {})  # no optimizer has taken a step
        self._skip_step()
        if self._simulated:
            self._simulated.trainer.drain()
            self._final = self._simulated.trainer.trained()

    def close(self) -> None:
        self._stack.close()

    def _apply_named(self, gradients: Mapping[Weight, Gradient], rate: float) -> None:
        assert self.named
        if not (running := self._running):
            raise InputError(_ONE_STEP)
        self.named.step += 1
        if not gradients:
            self._skip_step()
            return
        if self.named.optimizer not in OPTIMIZERS.values():
            # A user's rule may move a row whose gradient is zero, as Adam does.
            reached = {part.call for each in gradients.values() for part in each.parts}
            unreached = Counter(call.weight for call in running.calls if call.is_trained)
            if unreached := unreached - Counter(call.weight for call in reached):
                what = "your rule past a look-up that got no gradient"
                raise _cannot_carry(next(iter(unreached)), what)
        self._require_unchanged(running)
        for weight, rows, stored in self._step(running, gradients, dict.fromkeys(gradients, rate)):
            weight.values()[rows] = stored[:, : weight.parameter.shape[1]]
            torch.autograd.graph.increment_version(weight.parameter)

    def _before_step(self, optimizer: Any, held: Held) -> None:
        if not (held := [each for each in held if each[0].parameter.requires_grad]):
            return
        if not self._running:
            raise InputError(_ONE_STEP)
        for weight, group in held:
            rule = rule_of(optimizer, group, weight.parameter)
            if not rule.optimizer or type(optimizer) not in (torch.optim.SGD, torch.optim.Adagrad):
                raise InputError(
                    f"{weight.name}: a policy cannot carry {rule.name}. It carries plain SGD, "
                    'Adagrad, and a rule that is named, as in offload(model, "rowwise-adagrad", lr)'
                )
            if not self._simulated:
                state = {each.name: _first_sums(optimizer, each) for each, _ in held}
                self._open(rule.optimizer, [each for each, _ in held], state)
            if rule.optimizer is not self._trainer.training.optimizer:
                raise _cannot_carry(weight, f"a change of the rule to {rule.name}")
        self._require_unchanged(self._running)

    def _after_step(self, optimizer: Any, held: Held) -> None:
        held = [each for each in held if each[0].parameter.requires_grad]
        if not held or not (running := self._running):
            return
        gradients, rules = dict[Weight, Gradient](), dict[Weight, Rule]()
        for weight, group in held:
            parts = self._backward[weight].take()
            if not is_cleared(weight.parameter):
                gradients[weight] = Gradient(weight.parameter.grad, parts)
                rules[weight] = rule_of(optimizer, group, weight.parameter)
        rates = {weight: rule.rate for weight, rule in rules.items()}
        for weight, rows, stored in self._step(running, gradients, rates):
            values = weight.values()
            if not agree(rules[weight], gradients[weight].terms, stored, rows_of(values, rows)):
                what = f"a step of {rules[weight].name} that a hook or a loaded state has changed"
                raise _cannot_carry(weight, what)
            values[rows] = stored[:, : values.shape[1]]

    def _step(
        self,
        running: Announced,
        gradients: Mapping[Weight, Gradient],
        rates: Mapping[Weight, float],
    ) -> list[tuple[Weight, Ints, Floats]]:
        """Writes the step. Gives the rows of each table that it has changed, as they are stored."""
        model, optimizer = self._model, self._trainer.training.optimizer
        for_bags = np.zeros((sum(map(len, running.batches)), model.dim), np.float32)
        rate, are_rescaled = max(rates.values(), key=abs, default=0.0), False
        for weight, gradient in gradients.items():
            if self.weights.index(weight) in model.frozen_tables:
                raise _cannot_carry(weight, "a table that was not trained in the first step")
            if rates[weight] != rate and optimizer is not SGD:
                raise _cannot_carry(weight, f"{optimizer.name} at a rate of its own for each table")
            if any(part.call not in running.made for part in gradient.parts):
                raise InputError(f"{weight.name} has gradients of an earlier batch: {_ONE_STEP}")
            if gradient.factor is None:
                raise _cannot_carry(
                    weight,
                    "a gradient other than its look-ups' own times one factor, as from a tied "
                    "layer, a penalty, a hook, clipping by value, scale_grad_by_freq or a missing "
                    "zero_grad",
                )
            are_rescaled |= gradient.factor != 1 or self._backward[weight].is_edited
            share = rates[weight] / rate if rate else 1
            running.add_gradients(for_bags, gradient.parts, gradient.factor * share)
        self._write(running, for_bags, rate, are_rescaled=are_rescaled)
        changed = []
        for weight, gradient in gradients.items():
            rows, dim = gradient.terms.rows, weight.parameter.shape[1]
            own = self._present(rows + self._first_keys[weight])
            stored = own.get(np.arange(len(rows)), dim, optimizer.state_size(dim))
            changed.append((weight, rows, stored))
        return changed

    def _require_unchanged(self, running: Announced) -> None:
        held = self._present(running.keys())
        for number, places in self._model.by_table(held.keys):
            weight, dim = self.weights[number], self._model.dim_of(number)
            values = weight.values((self._model.tables[number].rows, dim))
            truth = rows_of(values, held.keys[places] - self._first_keys[weight])
            if truth.tobytes() != held.rows[places, :dim].tobytes():
                what = "a change to its weight outside the step, such as a norm constraint"
                raise _cannot_carry(weight, what)

    def _announce(self, batch: Announced) -> None:
        self.has_begun, self._first = True, self._first or batch
        self._coming.append(batch)
        self._ask(lambda trainer: trainer.announce(batch.batches))

    def _begin_batch(self) -> None:
        trained = [weight for weight in self.weights if weight.parameter.requires_grad]
        if not self._simulated and self.named:
            self._open(self.named.optimizer, trained, self.named.state)
        elif not self._simulated and not trained:
            self._open(SGD, (), {})
        self._running = self._coming.popleft()
        self._ask(Trainer.read)

    def _skip_step(self) -> None:
        """A batch without a step moves its bytes, but changes no row."""
        if running := self._running:
            dim = max(weight.parameter.shape[1] for weight in self.weights)
            zeros = np.zeros((sum(map(len, running.batches)), dim), np.float32)
            self._write(running, zeros, REHEARSAL)

    def _write(
        self, running: Announced, for_bags: Floats, rate: float, *, are_rescaled: bool = False
    ) -> None:
        samples = running.calls[0].samples if running.made else 0
        layers = self._layers(samples)

        def write(trainer: Trainer) -> None:
            model, device = self._model, trainer.training.machine.device
            model.layers, pools = layers, trainer.store.pools_on_devices
            times_ps = [compute_ps(device, model, each, pools=pools) for each in running.batches]
            no_dense = [model.initial_dense] * model.devices
            trainer.write(StepGradients(for_bags, no_dense, rate, 0, are_rescaled), times_ps)

        self._samples += samples
        self._steps.append(self.named.step if self.named else 0)
        self._running = None
        self._ask(write)

    def _layers(self, samples: int) -> Layers:
        return Layers.of(self.settings.model, self.weights, -(-samples // self.settings.devices))

    def _ask(self, action: Callable[[Trainer], object]) -> None:
        if self._simulated:
            action(self._simulated.trainer)
        else:
            self._deferred.append(action)

    def _open(
        self, optimizer: Optimizer, trained: Collection[Weight], state: Mapping[str, Floats]
    ) -> None:
        """The tables are placed for the first batch."""
        assert self._first
        _, variant, setup, tuning, devices = self.settings
        if optimizer not in OPTIMIZERS.values():
            optimizer = Renumbered(optimizer, self._steps)
        self._model, batches = Tables(self.weights, trained, devices, state), self._first.batches
        self._model.layers = self._layers(0)
        training = Training(self._model, setup.machine, optimizer, tuning)
        with Stopwatch.paused():
            stores = Stores(training, setup, batches, lambda: join(batches).keys)
            opened = stores.open(variant, self._model, follows=True)
            self._simulated = self._stack.enter_context(opened)
        self._trainer = self._simulated.trainer
        self._trainer.start()
        for weight in self.weights:
            self._note_roles(weight, optimizer.name, is_trained=weight in trained)
        while self._deferred:
            self._deferred.pop(0)(self._trainer)

    def _note_roles(self, weight: Weight, rule: str, *, is_trained: bool) -> None:
        variant, known = self.settings.variant, self.settings.setup.machine.pool.optimizers
        if variant.memory == "cpu":
            lookups = updates = roles.ON_CPU
        elif variant.memory == "pool":
            lookups, updates = Reason(roles.UNITS, ""), roles.beside_units(rule, known)
        else:
            lookups = Reason(roles.DEVICES, f"Under {variant.name}, the devices pool the rows.")
            has_table = variant.policy and issubclass(variant.policy, FlushPolicy)
            updates = roles.has_rule(
                f"{roles.DEVICES} and {roles.HOST}" if has_table else roles.DEVICES, rule
            )
        self.roles[weight].lookups[lookups] = None
        if is_trained:
            self.roles[weight].updates[updates] = None

    def _present(self, keys: Ints | None = None) -> Trained:
        """The rows with every step so far applied. The devices' are compared with them as they are
        read, and as the block ends."""
        assert self._trainer.reference
        return self._final or self._trainer.reference.trained(keys)

    def _calls_of(self, inputs: Mapping[str, Any]) -> list[Call]:
        """Runs each table's own `forward`, so that its arguments mean just what they will mean."""
        modules = {name: each for weight in self.weights for name, each in weight.modules.items()}
        if not isinstance(inputs, Mapping):
            raise arguments.refused("inputs(batch)", inputs, "a dict from tables' names to tuples")
        self._announcing = calls = list[Call]()
        try:
            with torch.random.fork_rng(devices=[]):
                for name, given in inputs.items():
                    if name not in modules:
                        raise unknown("table", str(name), modules)
                    for each in given if isinstance(given, list) else [given]:
                        modules[name].forward(*(each if isinstance(each, tuple) else [each]))
        finally:
            self._announcing = None
        return calls


def _first_sums(optimizer: Any, weight: Weight) -> Floats:
    sums = optimizer.state.get(weight.parameter, {}).get("sum")
    return weight.values()[:, :0] if sums is None else sums.numpy().copy()


def _cannot_carry(weight: Weight, what: str) -> InputError:
    return InputError(
        f"{weight.name}: a policy cannot carry {what}. Leave out policy=, or leave this table to "
        "PyTorch by naming the others in tables="
    )
