"""Gathers the look-ups that the hardware may serve side by side."""

import inspect
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch

from nearmem.host_driver.embedding.copies import Copy
from nearmem.host_driver.embedding.mirror import LookUp
from nearmem.models.learners.base import Ints
from nearmem.models.tables import distinct


class Site(NamedTuple):
    """Where in the user's program a table is being used."""

    forward: FrameType | None
    """The running call of the model's own `forward`, if there is one. Libraries also call that
    directly, so a module's hooks would miss it, and a copy of the model would keep them."""
    lines: tuple[int, ...]
    """The line that each running function is at."""
    has_grad: bool

    @classmethod
    def here(cls, model: Any) -> "Site":
        frame, forward, lines = inspect.currentframe(), None, []
        while frame and not forward:
            lines.append(frame.f_lineno)
            if frame.f_code.co_name == "forward" and frame.f_locals.get("self") is model:
                forward = frame
            frame = frame.f_back
        return cls(forward, tuple(lines), torch.is_grad_enabled())


class ForwardPass:
    """The uses of the tables between two points at which the model waits.

    A backward pass or a step ends it, and so does another call of the model's `forward`. Outside
    that method, it ends when gradients are turned on or off, and when a loop comes round to a use
    that the pass already has.
    """

    def __init__(self, site: Site, *, is_training: bool) -> None:
        self.is_training = is_training
        self.lookups: list[LookUp] = []
        self.reads: dict[Copy, Ints] = {}
        """The rows that the host reads itself."""
        self.has_ended = False
        self._forward, self._has_grad = site.forward, site.has_grad
        self._seen: set[tuple[object, tuple[int, ...]]] = set()

    def admits(self, table: object, site: Site) -> bool:
        """Whether a use belongs to this pass. If so, it is noted."""
        if site.forward and self._forward:
            return site.forward is self._forward and not self.has_ended
        if self.has_ended or site.has_grad != self._has_grad or (table, site.lines) in self._seen:
            return False
        self._forward = self._forward or site.forward
        self._seen.add((table, site.lines))
        return True

    def read(self, copy: Copy, rows: Ints) -> None:
        """The host reads these distinct rows itself. It is charged for each once in a pass."""
        earlier = self.reads.setdefault(copy, rows)
        if earlier is not rows and len(earlier) < copy.rows:
            self.reads[copy] = distinct(np.concatenate([earlier, rows]))
