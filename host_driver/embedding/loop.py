"""The trainer's caller for a Learner: its steps, its checkpoints, and going on from one."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nearmem.host_driver import progress
from nearmem.host_driver.checkpoint import Checkpoint, Saved
from nearmem.host_driver.embedding.history import History
from nearmem.host_driver.embedding.store import Delivery
from nearmem.host_driver.embedding.trainer import Trainer
from nearmem.models.errors import MismatchError
from nearmem.models.learners import LEARNERS
from nearmem.models.learners.base import Batch, Learner, StepGradients
from nearmem.models.reference.comparison import Arrays, require_same_bits
from nearmem.models.reference.training import Trained, UnitOrder
from nearmem.models.timing.dma.device import compute_ps

_KEYS_PER_CHECKPOINT = 2**20
_STEPS_PER_CHECKPOINT = (4, 200)


class Loop:
    """Runs a learner's steps on `trainer`, with `tuning.lookahead` of them in view.

    A checkpoint takes its rows from the trainer's reference, which never has a write pending, so
    saving leaves the simulated machine alone. The resumed run rehearses the last few steps, and so
    finds its queues as the unbroken run had them.
    """

    def __init__(self, learner: Learner, trainer: Trainer) -> None:
        self._learner, self._trainer, self._tuning = learner, trainer, trainer.training.tuning
        self.history = History(learner)
        self._drawn: deque[Sequence[Batch]] = deque()  # batches that are yet to be announced

    @np.errstate(all="ignore")  # divergence is told by the history, not by warnings
    def train(
        self,
        checkpoint: Checkpoint | None = None,
        advance: Callable[[float], None] = lambda steps: None,
        begin: Callable[[int], None] = lambda step: None,
    ) -> Trained:
        """Goes on from `checkpoint` if that holds one. Calls `begin` with the first step that is
        left, and `advance` with the steps done."""
        checkpoint, trainer, steps = checkpoint or Checkpoint(), self._trainer, self._learner.steps
        if saved := checkpoint.load():
            self._resume(saved, checkpoint)
        else:
            trainer.start()
        begin(first := trainer.step)
        advance(first)
        interval = 0
        for number in range(first, steps):
            batches = self._look_ahead()
            interval = interval or self._checkpoint_interval(batches)
            loss, gradients = self._compute(number, batches, trainer.read())
            trainer.write(gradients, self._compute_ps(batches))
            self.history.add_step(number, loss, trainer.host.time_ps)
            advance(1)
            if trainer.step % interval == 0 and trainer.step < steps and checkpoint.is_due():
                self._save(checkpoint)
        trainer.drain()
        trained = trainer.trained()
        self.history.divergence.check_values(steps - 1, trained.rows, trained.dense)
        if checkpoint.path and first < steps:
            self._save(checkpoint)
        return trained

    def _look_ahead(self) -> Sequence[Batch]:
        """Announces the steps that have come into view, and gives the next step's batches."""
        trainer, learner = self._trainer, self._learner
        end = min(trainer.step + self._tuning.lookahead, learner.steps)
        for number in range(trainer.step + len(trainer.announced), end):
            trainer.announce(self._drawn.popleft() if self._drawn else learner.batches(number))
        return trainer.announced[0]

    def _compute(
        self, number: int, batches: Sequence[Batch], delivery: Delivery
    ) -> tuple[float | None, StepGradients]:
        """Each device's work on the rows that reached it."""
        learner = self._learner
        rates = learner.rate_at(number), learner.dense_rate_at(number)
        if not self._trainer.training.values:
            return None, StepGradients(*delivery, *rates)
        bags = np.split(delivery.bags, np.cumsum([len(batch) for batch in batches])[:-1])
        results = map(learner.checked_gradients, batches, bags, delivery.dense)
        losses, for_bags, for_dense = zip(*results, strict=True)
        return sum(losses), StepGradients(np.concatenate(for_bags), for_dense, *rates)

    def _compute_ps(self, batches: Sequence[Batch]) -> list[int]:
        device, pools = self._trainer.training.machine.device, self._trainer.store.pools_on_devices
        return [compute_ps(device, self._learner, batch, pools=pools) for batch in batches]

    def _checkpoint_interval(self, batches: Sequence[Batch]) -> int:
        keys = sum(len(batch.keys) for batch in batches)
        usual = int(np.clip(_KEYS_PER_CHECKPOINT // max(keys, 1), *_STEPS_PER_CHECKPOINT))
        return self._tuning.checkpoint_steps or usual

    def _save(self, checkpoint: Checkpoint) -> None:
        trainer = self._trainer
        arrays = trainer.reference.trained()._asdict() if trainer.reference else {}
        record = trainer.host.account() | self.history.state()
        unfinished = min(trainer.store.unfinished_steps(trainer.step), trainer.step)
        rehearsed = unfinished * (trainer.step < self._learner.steps)
        state = {"steps": trainer.step, "record": record, "rehearsed": rehearsed}
        checkpoint.save(state, arrays | trainer.store.state())

    def _resume(self, saved: Saved, checkpoint: Checkpoint) -> None:
        trainer, learner = self._trainer, self._learner
        state, arrays = saved if "rehearsed" in saved.state else _upgraded(saved, learner)
        first, rehearsed, trained = state["steps"], state["rehearsed"], None
        if trainer.training.values:
            trained = Trained(*(arrays[name] for name in Trained._fields))
            self._catch_up(trained, first, rehearsed, arrays, checkpoint)
        trainer.start(trained, first - rehearsed)
        trainer.store.restore(arrays)
        for _ in range(rehearsed):
            trainer.rehearse(self._compute_ps(self._look_ahead()))
        trainer.host.restore(state["record"])
        self.history.restore(state["record"])

    def _catch_up(
        self, trained: Trained, first: int, kept: int, arrays: Arrays, checkpoint: Checkpoint
    ) -> None:
        """Takes the reference through the steps before a checkpoint. That verifies the checkpoint,
        and brings a learner's own state up to date. The last `kept` steps' batches are kept."""
        learner, reference = self._learner, self._trainer.reference
        assert reference
        reference.restore(arrays)
        is_built_in = type(learner) in LEARNERS.values()
        if self._trainer.verifies or not is_built_in:
            initial = reference.trained(trained.keys)
            coming, done = deque[Sequence[Batch]](), deque[Sequence[Batch]](maxlen=kept)
            for number in range(first):
                end = min(number + self._tuning.lookahead, learner.steps)
                coming.extend(map(learner.batches, range(number + len(coming), end)))
                done.append(batches := coming.popleft())
                delivery = Delivery(reference.read(batches), [reference.dense] * len(batches))
                reference.write(batches, self._compute(number, batches, delivery)[1], number)
            self._drawn = deque([*done, *coming])
            expected = reference.trained(trained.keys)
            try:
                require_same_bits("the checkpoint", trained._asdict(), expected._asdict())
            except MismatchError:
                # Another version may have placed pooled tables otherwise, which changes their
                # last bits. Without a seal, only the size of the difference tells that from damage.
                may_differ = checkpoint.is_foreign and (
                    checkpoint.is_sealed
                    or (isinstance(reference, UnitOrder) and _is_near(trained, expected, initial))
                )
                if is_built_in and not may_differ:
                    raise
                progress.note(
                    "The steps before the checkpoint do not repeat, so the run goes on from the "
                    "checkpoint's tables, and only the steps from there on are verified."
                )
        reference.load(trained)


def _is_near(stored: Trained, expected: Trained, initial: Trained) -> bool:
    """Training can amplify a rounding error, but hardly beyond the distance that it has covered."""
    arrays = (each._asdict().values() for each in (stored, expected, initial))
    return all(
        own.shape == theirs.shape
        and np.allclose(own, theirs, 0, np.abs(theirs - first).max(initial=0) / 2)
        for own, theirs, first in zip(*arrays, strict=True)
    )


def _upgraded(saved: Saved, learner: Learner) -> Saved:
    """A checkpoint of the first release, which drained all writes before it saved. In plain host
    memory its keys were in order of first use, and the dense parameters were among its rows."""
    state, arrays = saved
    record: dict[str, Any] = {**state["record"], "counters": state.get("counters", {})}
    keys, rows = arrays["keys"], arrays["rows"]
    order = keys.argsort() if len(rows) else np.arange(0)
    tables, rest = np.split(order, [np.searchsorted(keys[order], learner.first_keys[-1])])
    upgraded = {
        "keys": keys[tables],
        "rows": rows[tables],
        "state": rows[tables, :0],
        "dense": arrays.get("dense", rows[rest].ravel()[: len(learner.initial_dense)]),
        "old_keys": keys[arrays.get("old_copies", np.arange(0))],
    }
    if "dense" in arrays:
        upgraded["splits_bags"] = np.array(False)
    return Saved({"steps": state["steps"], "record": record, "rehearsed": 0}, upgraded)
