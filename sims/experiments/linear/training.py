"""What every run of `linear` keeps, wherever it trains: its history and its checkpoint."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from nearmem.host_driver import progress
from nearmem.host_driver.checkpoint import Checkpoint
from nearmem.host_driver.linear.algorithms import State
from nearmem.host_driver.linear.formats import Array, to_fixed, to_real
from nearmem.host_driver.linear.plan import Plan
from nearmem.host_driver.linear.settings import Settings
from nearmem.host_driver.progress import Advance
from nearmem.models.errors import InputError
from nearmem.models.units import seconds
from nearmem.sims.experiments.linear.data import Data
from nearmem.sims.experiments.linear.quality import Point
from nearmem.sims.result import Run
from nearmem.sims.setup import Setup, Stopwatch
from nearmem.sims.system.platform import System


class Training(ABC):
    """Making one checks that it can run, and `run` runs it."""

    plan: Plan

    def __init__(self, name: str, data: Data, settings: Settings, setup: Setup) -> None:
        self.name, self._data, self._setup, self._watch = name, data, setup, Stopwatch()
        self._system, self._checkpoint = System(setup.machine), Checkpoint()
        self._prepare(settings)
        if setup.checkpoints and not setup.timing_only:
            folder, job = setup.checkpoints, self._identity(settings)
            while (kept := folder.with_stored_defaults([name], settings, job)) != settings:
                self._prepare(settings := kept)
                job = self._identity(settings)
            job = setup.with_common(job) | {"data": folder.fingerprint(data.source)}
            self._checkpoint = folder.open(name, job, settings, self._code())
        self._saved = self._checkpoint.load()
        self._history: list[Point] = []
        self.within_epochs: list[Point] = []
        """The quality of the models that the host had between the ends of epochs."""

    @abstractmethod
    def run(self) -> Run: ...

    @abstractmethod
    def choices(self) -> dict[str, Any]:
        """What the defaults came to."""

    @abstractmethod
    def _prepare(self, settings: Settings) -> None:
        """Sets `plan`, or raises InputError."""

    @abstractmethod
    def _now_ps(self) -> int: ...

    @abstractmethod
    def _account(self) -> dict[str, Any]:
        """What a checkpoint keeps of the run's time and counters, besides the host's."""

    @abstractmethod
    def _restore(self, account: Mapping[str, Any]) -> None: ...

    @abstractmethod
    def _identity(self, settings: Settings) -> dict[str, Any]:
        """What the settings came to, by which a checkpoint is told from another run's."""

    def _code(self) -> list[object]:
        return []

    def _train(self, epochs_from: Callable[[State, int, Advance], Iterator[State]]) -> State:
        state, epochs = self._resume(), len(self.plan.rates)
        done, judge = len(self._history), self._data.judge
        with progress.task(f"Training with {self.name}", epochs) as advance:
            advance(done)
            states = epochs_from(state, done, advance)
            for epoch in range(done + 1, epochs + 1):
                with self._watch.running():
                    state = next(states)
                point = judge.measures(state["weights"], self.plan.class_weights) if judge else {}
                self._history.append({"epoch": epoch, "time_s": seconds(self._now_ps()), **point})
                if epoch == epochs or self._checkpoint.is_due():
                    self._save(state)
        return state

    def _measure(self, weights: Array) -> None:
        if (judge := self._data.judge) and np.isfinite(weights).all():
            with Stopwatch.paused():
                quality = judge.quality(to_real(to_fixed(weights)))
            self.within_epochs.append({"time_s": seconds(self._now_ps()), **quality})

    def _outcome(self, state: State) -> dict[str, Any]:
        """The fields of the Run that do not depend on where it trained."""
        judge = self._data.judge
        return {
            "name": self.name,
            "wall_s": self._watch.total_s,
            "history": self._history,
            "arrays": {"weights": to_fixed(state["weights"])} if judge else {},
            "ids": judge.model(state["weights"]).to_arrays() if judge else {},
        }

    def _save(self, state: State) -> None:
        so_far = self._account() | {
            "history": self._history,
            "within_epochs": self.within_epochs,
            "counts": self._system.counts(),
            "wall_s": self._watch.total_s,
        }
        self._checkpoint.save(so_far, {name: to_fixed(array) for name, array in state.items()})

    def _resume(self) -> State:
        """The saved state, or an empty one."""
        if self._saved is None:
            return {}
        so_far, arrays = self._saved
        try:
            self._history, self.within_epochs = so_far["history"], so_far.get("within_epochs", [])
            self._watch.total_s += so_far["wall_s"]
            self._system.restore({"counts": so_far.get("counts", {})})
            self._restore(so_far)
            is_whole = arrays["weights"].shape == (self._data.samples.summary.width,)
        except (KeyError, TypeError, ValueError):
            is_whole = False
        if not is_whole:
            raise InputError(f"{self._checkpoint.path}: damaged; delete it to start over")
        progress.note(f"{self.name} goes on after epoch {len(self._history)}.")
        return {name: to_real(array) for name, array in arrays.items()}
