"""What the trainer asks of the place where the rows live."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearmem.host_driver.embedding.host import Host
from nearmem.models.errors import InputError
from nearmem.models.learners.base import Batch, Floats, Ints, Parameters, StepGradients
from nearmem.models.machine import Machine
from nearmem.models.optimizers import SGD, Optimizer
from nearmem.models.reference.training import Trained
from nearmem.models.settings import Checked, setting, whole

REHEARSAL = float("nan")
"""The learning rate of a step that moves its bytes but changes no row."""


@dataclass(frozen=True, kw_only=True)
class Tuning(Checked):
    """The trainer's own settings. None of them changes a trained value."""

    lookahead: int = setting(
        10, whole(most=4096), "steps whose keys are known, the running one included"
    )
    backlog: int = setting(8, whole(most=1024), "steps' worth of writes that may wait on a device")
    chunk_kib: int = setting(128, whole(most=2**16), "the most that one flush carries")
    checkpoint_steps: int | None = setting(
        None,
        whole(most=2**62),
        "with --out: steps between checkpoints",
        "a million keys' worth",
        keyword=False,
    )


@dataclass(frozen=True)
class Training:
    """What is trained, on which machine, and by which rule."""

    model: Parameters
    machine: Machine
    optimizer: Optimizer = SGD
    tuning: Tuning = Tuning()
    values: bool = True
    """Without values, the same bytes move, but they are all zero."""


class Delivery(NamedTuple):
    """What reached the devices for one step."""

    bags: Floats
    """One row for each bag: device 0's, then device 1's."""
    dense: Sequence[Floats]
    """The dense parameters, as each device found them."""


class Store(ABC):
    """Holds the tables, and takes their rows to the devices and the gradients back.

    Steps are announced, read and written in order. All but `announce` concern the oldest step that
    has not been written.
    """

    pools_on_devices = False
    """Whether each device gets single rows, and sums its own bags."""
    has_peers = False
    """Whether the devices write into each other's memories."""

    def __init__(self, host: Host, training: Training) -> None:
        self.host, self.training = host, training

    @property
    @abstractmethod
    def rows_held(self) -> int:
        """The number of distinct rows that the announced steps have used."""

    @abstractmethod
    def load(self, trained: Trained) -> None:
        """Sets those rows that do not have their initial values."""

    @abstractmethod
    def unload(self) -> Trained:
        """Every row that was used, as it is after `drain`."""

    @abstractmethod
    def announce(self, number: int, batches: Sequence[Batch]) -> None: ...

    @abstractmethod
    def upkeep_operations(self) -> int:
        """The host's bookkeeping for the step, in operations on one key."""

    @abstractmethod
    def read(self) -> Floats:
        """Waits until the devices have the step's bags, and gives them."""

    def while_computing(self, end_ps: int) -> None:  # noqa: B027 - optional
        """May use the time until the devices have finished."""

    @abstractmethod
    def write(self, gradients: StepGradients) -> None: ...

    @abstractmethod
    def drain(self) -> None:
        """Waits until every write has been applied."""

    def unfinished_steps(self, number: int) -> int:
        """How many of the steps before step `number` may still have work under way."""
        return 2

    def state(self) -> dict[str, Ints]:
        """What a checkpoint keeps besides the rows, so that a resumed run moves the same bytes."""
        return {}

    def restore(self, state: Mapping[str, Ints]) -> None:  # noqa: B027 - optional
        """Follows `load`."""


def check_batches(model: Parameters, batches: Sequence[Batch]) -> None:
    if len(batches) != model.devices:
        raise InputError(f"the learner gave {len(batches)} batches for {model.devices} devices")
    keys = np.concatenate([batch.keys for batch in batches])
    if len(keys) and not 0 <= keys.min() <= keys.max() < model.first_keys[-1]:
        raise InputError(
            f"the learner asked for keys {keys.min()} to {keys.max()}, "
            f"but its tables hold 0 to {model.first_keys[-1] - 1}"
        )
