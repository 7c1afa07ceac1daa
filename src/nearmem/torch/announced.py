"""The look-ups of one batch, as they were announced and are split over the devices."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from nearmem.host_driver.data.types import Bags
from nearmem.models.errors import InputError
from nearmem.models.learners.bags import join
from nearmem.models.learners.base import Batch, Floats, Ints
from nearmem.models.tables import distinct
from nearmem.torch.gradients import Part
from nearmem.torch.lookups import Call
from nearmem.torch.weights import Weight


class Announced:
    """Each device's batch has the bags of its samples, of one call after another."""

    def __init__(
        self, calls: Sequence[Call], first_keys: Mapping[Weight, int], devices: int
    ) -> None:
        self.calls = calls
        self.batches: list[Batch] = []
        spans = [list(pairwise(_edges(call, devices))) for call in calls]
        places, count = [[np.arange(0)] for _ in calls], 0
        for device in range(devices):
            shares = [Batch(np.arange(0), np.zeros(1, np.int64))]
            for call, own_spans, own_places in zip(calls, spans, places, strict=True):
                own = _asked(call).between(*own_spans[device])
                shares.append(
                    Batch(own.indices + first_keys[call.weight], own.offsets, own.weights)
                )
                own_places.append(np.arange(count, count := count + len(own)))
            self.batches.append(join(shares))
        self._waiting = {call: np.concatenate(own) for call, own in zip(calls, places, strict=True)}
        self.made: dict[Call, Ints] = {}
        """The look-ups that the model has made, each with the places of its bags among all."""

    def keys(self) -> Ints:
        return distinct(np.concatenate([batch.keys for batch in self.batches]))

    def match(self, call: Call) -> None:
        """Takes a look-up that the model makes for one of those that were announced."""
        name, waiting = (
            call.weight.name,
            [each for each in self._waiting if each.weight is call.weight],
        )
        if not waiting:
            raise InputError(
                f"{name} was looked up more often than inputs(batch) announced; for a table that "
                "is used several times, give a list of tuples"
            )
        if not (same := next((each for each in waiting if _ask_the_same(each, call)), None)):
            raise InputError(
                f"{name} was looked up with other arguments than inputs(batch) announced for it"
            )
        self.made[call] = self._waiting.pop(same)

    def add_gradients(self, for_bags: Floats, parts: Sequence[Part], factor: float) -> None:
        """Adds the parts' gradients, times `factor`, to a matrix with a row for each bag."""
        for call, gradient in parts:
            own = call.for_sums(gradient) * np.float32(factor)
            if _asked(call) is not call.bags:
                own = own.repeat(np.diff(call.bags.offsets), axis=0)
                own *= 1 if call.bags.weights is None else call.bags.weights[:, None]
            for_bags[self.made[call], : own.shape[1]] += own


def _asked(call: Call) -> Bags:
    """The hardware only sums here. For a maximum, and for per-sample weights that are themselves
    being learnt, each row comes back alone."""
    return call.singles if call.learns_factors or call.mode == "max" else call.bags


def _edges(call: Call, devices: int) -> list[int]:
    """Where each device's share of the asked bags begins, if the samples are split evenly."""
    samples = np.arange(devices + 1) * call.samples // devices
    edges = samples * (len(call.bags) // max(call.samples, 1))
    return list((edges if _asked(call) is call.bags else call.bags.offsets[edges]).tolist())


def _ask_the_same(first: Call, second: Call) -> bool:
    ours, theirs = _asked(first), _asked(second)
    names = "indices", "offsets", "weights"
    return all(np.array_equal(getattr(ours, name), getattr(theirs, name)) for name in names)
