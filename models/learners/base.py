"""What a learner is: tables of rows, a batch for each device and step, and its gradients."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearmem.models.errors import InputError
from nearmem.models.settings import Checked, number, setting, whole

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
RowSource = Callable[[Ints], Floats]
"""Gives the row of each key."""

_MOST_KEYS = 2**56  # a key times the number of devices must fit in 63 bits
_NO_DENSE = np.zeros(0, np.float32)
_PALETTE_ROWS = (4093, 4099)  # coprime, so that 16 million rows in a row all differ


@dataclass(frozen=True, kw_only=True)
class Sizes(Checked):
    """The size of a job. The learner chooses what is None."""

    dim: int | None = setting(None, whole("D", most=4096), "floats in a row")
    batch: int | None = setting(None, whole("B", most=2**20), "samples a step on each device")
    steps: int | None = setting(None, whole("S", most=2**62), "steps to train for")
    rate: float | None = setting(None, number("RATE", above=0, most=1e30), "the learning rate")


@dataclass(frozen=True, kw_only=True)
class Options(Sizes):
    devices: int = setting(4, whole(most=64), "devices that train, from 1 to 64")
    seed: int = 0
    is_adaptive: bool = False
    """Whether the optimizer scales its own steps, as AdaGrad does, and so needs another rate."""


class Table(NamedTuple):
    name: str
    rows: int
    ids: NDArray[Any] | None = None
    """What each row stands for. A table without ids keeps only the rows that were read."""


@dataclass(frozen=True)
class Batch:
    """What one device looks up in one step.

    A key is a row's number, counted on through all tables. Bag b holds
    `keys[offsets[b]:offsets[b + 1]]`; the learner sees the sum of its rows.
    """

    keys: Ints
    offsets: Ints
    weights: Floats | None = None
    labels: Any = None
    """Whatever else the learner needs for these samples."""

    def __post_init__(self) -> None:
        for name, dtype in ("keys", np.int64), ("offsets", np.int64), ("weights", np.float32):
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, np.asarray(given, dtype))

    @classmethod
    def of_keys(cls, keys: Ints, labels: Any = None) -> "Batch":
        """Each key in a bag of its own."""
        return cls(np.ravel(keys).astype(np.int64), np.arange(np.size(keys) + 1), labels=labels)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def take(self, bags: Ints) -> "Batch":
        starts = self.offsets[bags]
        sizes = self.offsets[bags + 1] - starts
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        places = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], sizes)
        weights = None if self.weights is None else self.weights[places]
        return Batch(self.keys[places], offsets, weights)


class Gradients(NamedTuple):
    loss: float
    """This device's share of the step's loss."""
    bags: Floats
    """The loss's gradient for each bag's sum."""
    dense: Floats = _NO_DENSE


class StepGradients(NamedTuple):
    """The gradients of one step, over all devices."""

    bags: Floats
    """One row for each bag: device 0's, then device 1's."""
    dense: Sequence[Floats]
    """Each device's gradient of the dense parameters."""
    rate: float
    dense_rate: float = 0.0
    are_rescaled: bool = False
    """Whether a factor that the devices had to agree on is in them, as after clipping by norm."""


class Parameters(ABC):
    """What is trained: tables of rows, and dense parameters beside them.

    Where tables differ in width, `dim` is the widest. Rows, bags and gradients are then all passed
    as matrices of that width, in which a narrower row is followed by zeros.
    """

    ASSUMED_STEP_US: ClassVar[float | None] = None
    """A step's compute time, for a learner that stands in for a model and has no roofline."""
    devices: int
    dim: int
    tables: tuple[Table, ...]
    table_dims: Sequence[int] | None = None
    """The width of each table, if they differ."""
    frozen_tables: Collection[int] = ()
    """The numbers of the tables that are only read."""
    initial_dense: Floats = _NO_DENSE
    """Parameters outside the tables, which every device reads and writes in every step."""

    @property
    def dense_size(self) -> int:
        """The number of floats that the devices exchange. Someone else may keep their values."""
        return len(self.initial_dense)

    @abstractmethod
    def initial_rows(self, keys: Ints) -> Floats: ...

    def initial_state(self, keys: Ints, size: int) -> Floats:
        """The optimizer's state for these rows, before the first step."""
        return np.zeros((len(keys), size), np.float32)

    def initial_stored(self, keys: Ints, dim: int, state_size: int) -> Floats:
        """Rows of one width as they are stored: the values, and then the optimizer's state."""
        rows = np.asarray(self.initial_rows(keys), np.float32)[:, :dim]
        return np.hstack([rows, self.initial_state(keys, state_size)]) if state_size else rows

    def flops(self, batch: Batch) -> int:
        """The floating-point operations of one device's step, for the roofline."""
        return 6 * len(batch) * self.dim

    def dim_of(self, table: int) -> int:
        return self.table_dims[table] if self.table_dims else self.dim

    def by_table(self, keys: Ints) -> list[tuple[int, Ints]]:
        """Each table that has some of these rising keys, and where they are."""
        ends = np.searchsorted(keys, self.first_keys)
        return [(int(n), np.arange(*ends[n : n + 2])) for n in np.flatnonzero(np.diff(ends))]

    def table_of(self, keys: Ints) -> Ints:
        return np.searchsorted(self.first_keys, keys, "right") - 1

    @cached_property
    def first_keys(self) -> Ints:
        """The key of each table's row 0, and then the number of keys."""
        if (total := sum(table.rows for table in self.tables)) > _MOST_KEYS:
            raise InputError(f"the tables have {total:,} rows; the limit is {_MOST_KEYS:,}")
        return np.cumsum([0, *(table.rows for table in self.tables)], dtype=np.int64)


class Learner(Parameters):
    """A model whose parameters are rows of `dim` floats.

    A subclass is built as `Subclass(data, options)`, with `test=` if there is test data. It calls
    `super().__init__` with its number of samples, sets `tables`, and defines `batches` and
    `gradients`. Either may keep state or draw random numbers. Batches are asked for some steps
    ahead, and each run gets a learner of its own.
    """

    name: ClassVar[str] = "own"
    DIM: ClassVar[int] = 32
    SAMPLES_PER_STEP: ClassVar[int] = 1024
    """Over all devices."""
    EPOCHS: ClassVar[float] = 10
    RATE: ClassVar[float] = 0.01
    ADAPTIVE_RATE: ClassVar[float | None] = None
    """The default rate under an optimizer with state, if that is not `RATE`."""
    INITIAL_SIGMA: ClassVar[float] = 0.05

    constants: Mapping[str, float | Floats] = MappingProxyType({})
    """Saved with the tables: whatever else it takes to use them."""

    def __init__(self, options: Options, samples: int) -> None:
        if samples < 1:
            raise InputError("there are no samples to train on")
        self.devices, self.seed, self.samples = options.devices, options.seed, samples
        self.batch = options.batch or math.ceil(self.SAMPLES_PER_STEP / self.devices)
        self.dim = options.dim or self.DIM
        self.steps = options.steps or math.ceil(self.EPOCHS * samples / self.samples_per_step)
        self.rate = options.rate or (options.is_adaptive and self.ADAPTIVE_RATE) or self.RATE
        self._shuffled: tuple[int, Ints] = (-1, np.arange(0))

    @abstractmethod
    def batches(self, step: int) -> list[Batch]:
        """One for each device."""

    @abstractmethod
    def gradients(self, batch: Batch, bags: Floats, dense: Floats) -> Gradients:
        """`bags` has a row for each bag of `batch`: the sum of the rows that it looks up."""

    def evaluate(self, rows: RowSource, dense: Floats) -> dict[str, float | None]:
        """The trained model's quality."""
        return {}

    def rate_at(self, step: int) -> float:
        return self.rate

    def dense_rate_at(self, step: int) -> float:
        return self.rate_at(step)

    def initial_rows(self, keys: Ints) -> Floats:
        """A function of the key alone, so that a table costs only the rows that are read."""
        first, second = self._palettes
        rows: Floats = first.take(keys % len(first), axis=0)
        rows += second.take(keys % len(second), axis=0)
        return rows

    def checked_gradients(self, batch: Batch, bags: Floats, dense: Floats) -> Gradients:
        """`gradients` as float32, or an InputError if they have the wrong shape."""
        loss, for_bags, for_dense = self.gradients(batch, bags, dense)
        for what, given, values in (("bags", for_bags, bags), ("dense", for_dense, dense)):
            if np.shape(given) != values.shape:
                raise InputError(
                    f"the learner's gradient for {what} has shape {np.shape(given)}, "
                    f"but expected {values.shape}"
                )
        return Gradients(float(loss), *(np.asarray(g, np.float32) for g in (for_bags, for_dense)))

    @property
    def samples_per_step(self) -> int:
        return self.devices * self.batch

    def random(self, *stream: int) -> np.random.Generator:
        """The same numbers whenever the seed and `stream` are the same."""
        return np.random.default_rng([len(stream), self.seed, *stream])

    def shuffled_samples(self, step: int) -> Ints:
        """Each device's samples in `step`, a row a device. Every epoch has a new order."""
        position, parts = step * self.samples_per_step, []
        end = position + self.samples_per_step
        while position < end:
            epoch, first = divmod(position, self.samples)
            if self._shuffled[0] != epoch:
                self._shuffled = epoch, self.random(0, 0, epoch).permutation(self.samples)
            parts.append(self._shuffled[1][first : first + end - position])
            position += len(parts[-1])
        return np.concatenate(parts).reshape(self.devices, self.batch)

    @cached_property
    def _palettes(self) -> list[Floats]:
        sigma = np.float32(self.INITIAL_SIGMA / math.sqrt(2))
        sizes = [min(rows, int(self.first_keys[-1])) for rows in _PALETTE_ROWS]
        random = self.random()
        return [random.standard_normal((rows, self.dim), np.float32) * sigma for rows in sizes]
