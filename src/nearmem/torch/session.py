"""Drives the trainer from a PyTorch model's look-ups and gradients."""

from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from nearmem.host_driver.embedding.store import Training
from nearmem.models.errors import InputError
from nearmem.models.learners.bags import join
from nearmem.models.learners.base import Batch, Floats, Ints, StepGradients
from nearmem.models.reference.training import Trained
from nearmem.models.timing.dma.device import compute_ps
from nearmem.sims.experiments.embed.settings import Variant
from nearmem.sims.experiments.embed.stores import Stores
from nearmem.sims.setup import Setup
from nearmem.torch.lookups import Call
from nearmem.torch.tables import Tables


@dataclass(eq=False)
class _Use:
    """A look-up, where its bags are among those of its step, and the tensor that the model got."""

    call: Call
    places: Ints
    sums: Any = None


class Session:
    """With a policy, every step is announced, and the devices read all its bags at once. Without
    one, the host pools each look-up as the model makes it, unless it is told of a whole batch's."""

    def __init__(
        self,
        stack: ExitStack,
        training: Training,
        setup: Setup,
        variant: Variant,
        ranks: int,
        first: Sequence[Call],
        step: int,
    ) -> None:
        assert isinstance(training.model, Tables)
        self.model, self._has_devices = training.model, bool(variant.policy)
        batches = self._laid_out(first)[0]
        if not self._has_devices and len(first) == 1:
            batches = [self._alike(first[0])]
        stores = Stores(training, setup, ranks, batches, lambda: join(batches).keys)
        self.simulated = stack.enter_context(
            stores.open(variant, self.model, follows=self._has_devices)
        )
        self.trainer, self.samples = self.simulated.trainer, 0
        self.trainer.start(step=step)
        self._coming: deque[list[_Use]] = deque()
        self._uses: list[_Use] = []
        self._bags: Floats | None = None
        """What the running step's announced look-ups found."""

    @property
    def has_gradients(self) -> bool:
        return any(use.sums is not None and use.sums.grad is not None for use in self._uses)

    def announce(self, calls: Sequence[Call]) -> None:
        batches, uses = self._laid_out(calls)
        self._coming.append(uses)
        if self._has_devices:
            self.trainer.announce(batches)

    def begin_batch(self) -> None:
        """Fetches the bags of the oldest announced batch."""
        uses = self._coming.popleft()
        if self._has_devices:
            self._bags, self._uses = self.trainer.read().bags, uses
        else:
            self._bags = self.trainer.look_up(self._laid_out([use.call for use in uses])[0][0])
            self._uses = [use for use in self._uses if use.sums is not None] + uses

    def end_batch(self) -> None:
        """A batch whose step was left out moves its bytes, but changes no row."""
        if self._has_devices and self._bags is not None:
            self.step(float("nan"))
        self._bags = None

    def forget_coming(self) -> None:
        """For a loop that was left early. Devices cannot take back what was announced to them."""
        self.end_batch()
        while self._has_devices and self._coming:
            self.begin_batch()
            self.end_batch()
        self._coming.clear()

    def sums(self, call: Call) -> Any:
        """A tensor with a row for each of the call's bags, which collects their gradients."""
        is_trained = torch.is_grad_enabled() and call.weight.parameter.requires_grad
        waiting = (use for use in self._uses if use.sums is None and self._bags is not None)
        use = next((use for use in waiting if use.call.asks_the_same(call)), None)
        dim, first_key = (
            self.model.dim_of(call.weight.number),
            self.model.first_keys[call.weight.number],
        )
        if use and self._bags is not None:
            values = self._bags[use.places, :dim]
        elif torch.is_grad_enabled() and (self._has_devices or self._bags is not None):
            raise InputError(self._unannounced(call))
        else:
            use, values = (
                _Use(call, np.arange(0)),
                self.trainer.look_up(call.batch(first_key))[:, :dim],
            )
            self._uses += [use] * is_trained
        sums = torch.from_numpy(values)
        if is_trained:
            use.sums = sums.requires_grad_()
        return sums

    def step(self, rate: float) -> None:
        trained = [use for use in self._uses if use.sums is not None and use.sums.grad is not None]
        if self._has_devices:
            if self._bags is None:
                raise InputError("with a policy, call step() once for each batch of look_ahead")
            batches, device = self.trainer.announced[0], self.trainer.training.machine.device
            pools = self.trainer.store.pools_on_devices
            times_ps = [compute_ps(device, self.model, batch, pools=pools) for batch in batches]
            places = [use.places for use in trained]
        else:
            batches, uses = self._laid_out([use.call for use in trained])
            times_ps, places = [], [use.places for use in uses]
            self.trainer.announce(batches)
        for_bags = np.zeros((sum(map(len, batches)), self.model.dim), np.float32)
        for use, own in zip(trained, places, strict=True):
            if not np.isnan(rate):
                for_bags[own, : use.sums.shape[1]] = use.sums.grad.detach().numpy()
        no_dense = [self.model.initial_dense] * self.model.devices
        self.samples += trained[0].call.samples if trained else 0
        self._uses, self._bags = [], None
        self.trainer.write(StepGradients(for_bags, no_dense, rate), times_ps)

    def present(self) -> Trained:
        """The tables with every step so far applied. Getting them takes no simulated time."""
        if self._has_devices and self.trainer.reference:
            return self.trainer.reference.trained()
        self.trainer.drain()
        return self.trainer.store.unload()

    def _laid_out(self, calls: Sequence[Call]) -> tuple[list[Batch], list[_Use]]:
        """Each device's batch, which has its samples' bags of one call after another."""
        model, nothing = self.model, Batch(np.arange(0), np.zeros(1, np.int64))
        spans = [list(pairwise(call.edges(model.devices))) for call in calls]
        batches, places, count = [], [[np.arange(0)] for _ in calls], 0
        for device in range(model.devices):
            shares = [nothing]
            for call, own_spans, own_places in zip(calls, spans, places, strict=True):
                shares.append(call.batch(model.first_keys[call.weight.number], *own_spans[device]))
                own_places.append(np.arange(count, count := count + len(shares[-1])))
            batches.append(join(shares))
        return batches, [
            _Use(call, np.concatenate(own)) for call, own in zip(calls, places, strict=True)
        ]

    def _alike(self, call: Call) -> Batch:
        """A guess at a whole step from its first look-up: every table gets bags of those sizes."""
        firsts, asked = self.model.first_keys, call.asked
        scattered = np.random.default_rng(0).random(len(asked.indices))
        keys = (
            first + (scattered * (end - first)).astype(np.int64)
            for first, end in pairwise(firsts)
            if end > first
        )
        return join([Batch(own, asked.offsets) for own in keys])

    def _unannounced(self, call: Call) -> str:
        name = call.weight.name
        if self._bags is None:
            return (
                f"{name} was looked up outside a step: with a policy, loop over "
                "hardware.look_ahead(loader, inputs), and evaluate under torch.no_grad()"
            )
        announced = [use for use in self._uses if use.call.weight is call.weight]
        if not any(use.sums is None for use in announced):
            return (
                f"{name} was looked up more often than inputs(batch) announced; for a table that "
                "is used several times, give a list of tuples"
            )
        return f"{name} was looked up with other arguments than inputs(batch) announced for it"
