"""The update rules of embedding training, for the devices and the host.

The pooling unit has its own in RTL, and the references keep theirs.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


class Optimizer(ABC):
    """Changes the rows that a step has read, given the sum of each row's gradients.

    A row's state starts at zero, and is stored and moved with the row. `update` must treat each
    row on its own and keep nothing in `self`, because rows are updated in any grouping, at
    different times and in different places.
    """

    name: ClassVar[str]
    """Unless a subclass sets it, this is the class's own name in lower case."""

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()

    def state_size(self, dim: int) -> int:
        """The number of floats that are kept for each row of `dim` values."""
        return 0

    @abstractmethod
    def update(
        self, rows: Floats, state: Floats, gradients: Floats, rate: float, step: int
    ) -> None:
        """Changes the matrices `rows` and `state` in place. The first `step` is 1."""

    def updated(self, stored: Floats, gradients: Floats, rate: float, step: int) -> Floats:
        """`update` for rows as they are stored: the values, and then the state."""
        dim = gradients.shape[1]
        rows, state = stored[:, :dim].copy(), stored[:, dim:].copy()
        self.update(rows, state, gradients, float(np.float32(rate)), step)
        return np.hstack([rows, state]) if state.size else rows


class Sgd(Optimizer):
    def update(
        self, rows: Floats, state: Floats, gradients: Floats, rate: float, step: int
    ) -> None:
        rows -= rate * gradients


class RowwiseAdagrad(Optimizer):
    """FBGEMM's exact row-wise AdaGrad, which keeps one sum of squares for a whole row."""

    name = "rowwise-adagrad"
    EPSILON = 1e-8

    def state_size(self, dim: int) -> int:
        return 1

    def update(
        self, rows: Floats, state: Floats, gradients: Floats, rate: float, step: int
    ) -> None:
        # Unlike `sum`, a running sum adds in the same order whatever the matrix's shape.
        state += np.cumsum(gradients * gradients, axis=1)[:, -1:] / rows.shape[1]
        rows -= rate / (np.sqrt(state) + self.EPSILON) * gradients


class Adagrad(Optimizer):
    """The rule of `torch.optim.Adagrad`, which keeps a sum of squares for each value."""

    EPSILON = 1e-10

    def state_size(self, dim: int) -> int:
        return dim

    def update(
        self, rows: Floats, state: Floats, gradients: Floats, rate: float, step: int
    ) -> None:
        state += gradients * gradients
        rows -= rate * (gradients / (np.sqrt(state) + self.EPSILON))


SGD = Sgd()
OPTIMIZERS: dict[str, Optimizer] = {each.name: each for each in (SGD, RowwiseAdagrad(), Adagrad())}
