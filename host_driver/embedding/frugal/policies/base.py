"""What the store asks of a policy."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.embedding.frugal.devices import Devices
from nearmem.host_driver.embedding.frugal.queue import NEVER
from nearmem.host_driver.embedding.frugal.step import Step
from nearmem.models.learners.base import Floats, Ints


class Policy(ABC):
    """Where rows live, and how they get to the devices and back. One instance serves one run."""

    name: ClassVar[str]
    """Its run's name. Unless a subclass sets it, this is the class's name in lower case."""
    needs_whole_shard: ClassVar[bool] = False
    pools_at_owner: ClassVar[bool] = False
    needs_peer_to_peer: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()

    def __init__(self, devices: Devices) -> None:
        self.devices, self.host = devices, devices.host

    @abstractmethod
    def load(self, rows: Ints, owner: Ints, kept: NDArray[np.bool_], values: Floats) -> None:
        """Places the directory's newest rows. This stands for loading before the run."""

    @abstractmethod
    def unload(self, rows: Ints) -> Floats:
        """Their values, after `drain`."""

    def oldest_write(self) -> int:
        """The step that made the oldest pending write, or NEVER."""
        return NEVER

    def old_copies(self) -> Ints:
        """The rows whose owner's copy is out of date, which a checkpoint keeps."""
        return np.arange(0)

    def mark_old(self, rows: Ints) -> None:  # noqa: B027 - optional
        """Follows `load` in a resumed run."""

    def look_ahead(self, step: Step) -> None:  # noqa: B027 - optional
        """`step` has come into view."""

    def upkeep_operations(self, step: Step) -> int:
        """The host's bookkeeping for `step`: at the least, sending each key its way."""
        return step.table_uses

    def start_read(self, step: Step) -> None:  # noqa: B027 - optional
        """May start what `read` waits for, so that tables of several widths travel together."""

    @abstractmethod
    def read(self, step: Step) -> Floats:
        """Waits until the devices have their rows, and gives the row that each use found.

        Each may be followed by its state, which only `write` looks at.
        """

    def deliver_bags(self, step: Step, bags: Floats) -> Floats:
        """Takes the bags from where they were pooled to their readers, if that is elsewhere."""
        return bags

    def collect_gradients(self, step: Step, for_bags: Floats) -> Floats:
        """Takes the bags' gradients the opposite way."""
        return for_bags

    def skip_write(self, step: Step) -> None:  # noqa: B027 - optional
        """Takes the place of `write` for frozen tables."""

    def while_computing(self, step: Step, end_ps: int) -> None:  # noqa: B027 - optional
        """May use the time until `end_ps`."""

    @abstractmethod
    def write(self, step: Step, rows: Floats, gradients: Floats) -> None:
        """Takes each use's gradient. `rows` is what `read` gave."""

    def drain(self) -> None:  # noqa: B027 - optional
        """Waits until every write has been applied."""
