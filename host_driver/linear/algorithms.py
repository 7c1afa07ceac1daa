"""The three algorithms of PIM-Opt (Rhyner et al., arXiv 2404.07164), and how to add a fourth."""

import math
from abc import ABC, abstractmethod

from nearmem.host_driver.linear import settings
from nearmem.host_driver.linear.formats import Array
from nearmem.host_driver.linear.plan import Plan
from nearmem.host_driver.linear.workers import Workers

State = dict[str, Array]


class LinearAlgorithm(ABC):
    """How the host and the DPUs share an epoch. A subclass needs only an `epoch`.

    All that outlives an epoch belongs in the state, which is what a checkpoint keeps. Between
    epochs, its arrays are rounded to the weights' fixed-point format.
    """

    name: str
    """The name of its run. By default it is the name of the class."""
    local_steps: int | str | None = None
    """What `plan.local_steps` is made from. With None, it follows the settings."""

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)

    @property
    def exchanges_once(self) -> bool:
        """Whether each DPU works alone for a whole epoch."""
        return self.local_steps == settings.EPOCH

    def start(self, workers: Workers) -> State:
        """The first state. Its "weights" are the model."""
        return {"weights": workers.zeros()}

    @abstractmethod
    def epoch(self, workers: Workers, state: State, plan: Plan, rate: float) -> State:
        """Goes once through the `plan.batches` batches that each DPU holds."""

    def default_batch(self, samples: int, dpus: int) -> int:
        """An exchange costs far more than a sample, so the batch is as large as quality allows.
        That leaves 64 exchanges an epoch, and fewer on little data."""
        exchanges = min(math.sqrt(samples) * 2 / 3, 64)
        return min(max(int(samples / dpus / exchanges), 1), 2048)

    def default_penalty(self, loss: str) -> str:
        return "l2"

    def default_rate(self, curvature: float, noise: float, dpus: int) -> float:
        """`curvature` limits even an exact gradient's step; `noise` is that of one DPU's batch."""
        return 8 / (curvature + noise / dpus)

    def decay(self, done: float) -> float:
        """The share of the rate that is left when that share of the epochs is `done`."""
        return 0.5 ** max(math.floor(10 * done) - 4, 0)


class GaSgd(LinearAlgorithm):
    """Gradient averaging: the DPUs share each batch, and the host takes the step."""

    name = "ga-sgd"
    local_steps = 1

    def epoch(self, workers: Workers, state: State, plan: Plan, rate: float) -> State:
        w = state["weights"]
        for _ in range(plan.batches):
            gradient = workers.gradient(w)
            w = workers.rounded(plan.regularise(w - rate * gradient, rate))
        return {"weights": w}


class MaSgd(LinearAlgorithm):
    """Model averaging: each DPU takes steps of its own, and the host averages the models.

    With several steps between two averages, the DPUs work alone as they do under ADMM. They then
    get ADMM's rates, and with one average an epoch its batch too.
    """

    name = "ma-sgd"

    def __init__(self, local_steps: int | str = 1, name: str | None = None) -> None:
        self.local_steps, self.name = settings.local_steps(local_steps), name or self.name

    def epoch(self, workers: Workers, state: State, plan: Plan, rate: float) -> State:
        w = state["weights"]
        for done in range(0, plan.batches, plan.local_steps):
            steps = min(plan.local_steps, plan.batches - done)
            local = workers.descend(w, rate, steps)
            w = workers.rounded(plan.regularise(local.mean(axis=0), rate * steps))
        return {"weights": w}

    def default_batch(self, samples: int, dpus: int) -> int:
        if self.exchanges_once:
            return Admm().default_batch(samples, dpus)
        return super().default_batch(samples, dpus)

    def default_rate(self, curvature: float, noise: float, dpus: int) -> float:
        if self.local_steps in (None, 1):
            return super().default_rate(curvature, noise, dpus)
        return Admm().default_rate(curvature, noise, dpus)

    def decay(self, done: float) -> float:
        return super().decay(done) if self.local_steps in (None, 1) else Admm().decay(done)


class Admm(LinearAlgorithm):
    """Consensus ADMM (Boyd et al., 2011, section 7.1), with one exchange an epoch.

    DPU i minimises its own loss + ρ/2·‖w − z + uᵢ‖² by a pass of SGD that starts from z.
    """

    name = "admm"
    local_steps = settings.EPOCH

    def start(self, workers: Workers) -> State:
        return {"weights": workers.zeros(), "duals": workers.zeros(each=True)}

    def epoch(self, workers: Workers, state: State, plan: Plan, rate: float) -> State:
        z, u = state["weights"], state["duals"]
        w = workers.descend(z, rate, steps=plan.batches, anchors=z - u, rho=plan.rho)
        w = workers.rounded(z + plan.relaxation * (w - z))
        z = workers.rounded(plan.regularise((w + u).mean(axis=0), 1 / plan.rho))
        return {"weights": z, "duals": u + w - z}

    def default_batch(self, samples: int, dpus: int) -> int:
        """Each of 16 tasklets gets a sample, unless that leaves fewer than 16 steps."""
        return max(
            batch for batch in (1, 2, 4, 8, 16) if batch == 1 or 16 * batch * dpus <= samples
        )

    def default_penalty(self, loss: str) -> str:
        return "l1" if loss == "lr" else "l2"

    def default_rate(self, curvature: float, noise: float, dpus: int) -> float:
        """A DPU takes many steps alone, so the noise is not averaged over the DPUs."""
        return 8 / (curvature / 2 + noise)

    def decay(self, done: float) -> float:
        return 0.5 ** max(math.floor(10 * done) - 7, 0)


ALGORITHMS: dict[str, LinearAlgorithm] = {each.name: each for each in (Admm(), MaSgd(), GaSgd())}
