"""A run's loss over time."""

from typing import Any

from nearmem.models.learners.base import Learner
from nearmem.models.learners.divergence import DivergenceWatch
from nearmem.models.units import seconds

_POINTS = 200


class History:
    """Its size does not depend on the number of steps. It also stops a run that diverges."""

    def __init__(self, learner: Learner) -> None:
        self.points: list[dict[str, float | None]] = []
        self.divergence = DivergenceWatch(learner)
        self._steps, self._loss_sum, self._losses = learner.steps, 0.0, 0

    def add_step(self, number: int, loss: float | None, time_ps: int) -> None:
        """Each point has the mean loss since the one before."""
        if loss is None:
            return
        self.divergence.check_loss(number, loss)
        self._loss_sum += loss
        self._losses += 1
        if self._losses * _POINTS >= self._steps or number + 1 == self._steps:
            mean = self._loss_sum / self._losses
            self.points.append({"time_s": seconds(time_ps), "step": number + 1, "loss": mean})
            self._loss_sum, self._losses = 0.0, 0

    def state(self) -> dict[str, Any]:
        loss = [self._loss_sum, self._losses, self.divergence.most_loss]
        return {"history": self.points, "loss": loss}

    def restore(self, state: dict[str, Any]) -> None:
        self.points = state["history"]
        self._loss_sum, self._losses, self.divergence.most_loss = state["loss"]
