"""Gathers the look-ups that the hardware may serve side by side."""

import inspect
from types import FrameType

import torch

from nearmem.host_driver.embedding.copies import Copy
from nearmem.host_driver.embedding.mirror import LookUp
from nearmem.models.learners.base import Ints


class ForwardPass:
    """The uses of the tables between two points at which the model waits.

    A backward pass or a step ends it. So does a table that is looked up again, or a change between
    training and evaluation, unless that happens within one call of a module's `forward`.
    """

    def __init__(self, *, is_training: bool) -> None:
        self.is_training = is_training
        self.lookups: list[LookUp] = []
        self.reads: dict[Copy, Ints] = {}
        """The rows that the host reads itself."""
        self.has_ended = False
        self._has_grad = torch.is_grad_enabled()
        self._first = running_forward()
        self._forwards: dict[tuple[Copy, bool], FrameType | None] = {}

    def admits(self, copy: Copy, *, is_lookup: bool) -> bool:
        """Whether a use that the model is making now belongs to this pass. If so, it is noted."""
        forward = running_forward()
        if torch.is_grad_enabled() != self._has_grad and (
            not forward or forward is not self._first
        ):
            return False
        if (key := (copy, is_lookup)) in self._forwards and (is_lookup or forward):
            return not self.has_ended and forward is not None and forward is self._forwards[key]
        self._forwards[key] = forward
        return not self.has_ended


def running_forward() -> FrameType | None:
    """The outermost call of a `forward` method. Libraries call those directly too, so a module's
    hooks would miss some, and a copy of the model would keep them."""
    frame, found = inspect.currentframe(), None
    while frame:
        found = frame if frame.f_code.co_name == "forward" else found
        frame = frame.f_back
    return found
