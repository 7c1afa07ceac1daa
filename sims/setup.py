"""What every experiment is told, besides its own job."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar, cast

from nearmem.host_driver import progress
from nearmem.models import arguments
from nearmem.models.errors import InputError
from nearmem.models.machine import Machine
from nearmem.models.machine.files import MachineSource, load_machine
from nearmem.models.settings import SWITCH, Checked, Kind, built, like, one_of, read_whole, setting
from nearmem.sims.native.options import NativeOptions

if TYPE_CHECKING:
    from nearmem.sims.checkpoints.folder import Checkpoints

T = TypeVar("T")
ENGINES = ("rtl", "model", "board")
LONG_RUN_S = 60
_SEED = Kind("SEED", lambda _, value: arguments.seed(value), read_whole)


class Parts(NamedTuple):
    """What ran as RTL, and what was modelled."""

    rtl: list[str]
    modelled: list[str]


@dataclass(frozen=True, kw_only=True)
class Simulation(Checked):
    """The settings that the public functions share."""

    machine: MachineSource = None
    engine: str = setting("rtl", one_of(ENGINES), "what runs the blocks")
    seed: int | None = setting(0, _SEED, "seeds all that is random")
    verify: bool = setting(True, SWITCH, "compare with the reference")


@dataclass(frozen=True, kw_only=True)
class Setup(Simulation):
    machine: Machine = field(default_factory=Machine)
    seed: int = like(Simulation, "seed")
    timing_only: bool = setting(False, SWITCH, "with --engine model: skip the values")
    port: str | None = setting(None, Kind("DEVICE"), "with --engine board: its serial device")
    checkpoints: "Checkpoints | None" = None
    """Where runs keep checkpoints. A run goes on from one that it finds there."""
    native: NativeOptions = field(default_factory=NativeOptions)
    kept: dict[str, Any] | None = None
    """What a run keeps for its trials: the data that it read, and the design that it chose."""
    trial_effort: int = 0
    """Above 0, the run only shows what a key changes, and the start of the job is enough. This is
    about how many look-ups of 256 B it may simulate, of which each update counts as one more."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.timing_only and self.engine != "model":
            raise InputError("--timing-only skips the values, so it needs --engine model")
        if (self.engine == "board") != (self.port is not None):
            raise InputError("--engine board and --port DEVICE go together")
        if self.native.waves and self.engine != "rtl":
            raise InputError("--waves needs --engine rtl")

    @classmethod
    def of(cls, given: Simulation) -> "Setup":
        return built(cls, given, machine=load_machine(given.machine))

    @property
    def verifies(self) -> bool:
        """Whether there are numbers from RTL to compare with the reference."""
        return self.verify and self.engine != "model"

    def once(self, name: str, make: Callable[[], T]) -> T:
        """What `make` gives, or what it gave in the run that this one repeats."""
        if self.kept is None:
            return make()
        if name not in self.kept:
            self.kept[name] = make()
        return cast(T, self.kept[name])

    def trial(self, machine: Machine, effort: int) -> "Setup":
        """For a quick repeat of this run, on another machine."""
        how: dict[str, Any] = {"engine": "model", "timing_only": True, "trial_effort": effort}
        return Setup(machine=machine, seed=self.seed, kept=self.kept, **how)

    def with_ranks(self, ranks: int | None) -> Self:
        return replace(self, machine=self.machine.with_ranks(ranks))

    def parts(self, block: str, *surroundings: str) -> Parts:
        if self.engine == "model":
            return Parts([], [block, *surroundings])
        return Parts([block], [*surroundings])

    def config(self, **job: Any) -> dict[str, Any]:
        """A result's `config`, given the experiment's own settings."""
        return self.with_common(job) | {"machine": self.machine.model_dump()}

    def with_common(self, job: Mapping[str, Any]) -> dict[str, Any]:
        return {**job, "engine": self.engine, "seed": self.seed, "timing_only": self.timing_only}

    def announce(self, run: str, estimate_s: float, model_estimate_s: float = 0) -> None:
        """Warns of a long run before it starts. The estimates are of wall time, by engine."""
        if self.engine == "rtl" and estimate_s > LONG_RUN_S:
            progress.note(
                f"{run} will take roughly {progress.duration(estimate_s)} in RTL. "
                "--engine model gives the same numbers sooner, with time from a model."
            )
        elif self.engine == "model" and model_estimate_s > LONG_RUN_S:
            progress.note(
                f"{run} will take roughly {progress.duration(model_estimate_s)}, "
                "even with --engine model."
            )


class Stopwatch:
    """Sums the wall time of the blocks that it times, for a run's `wall_s`."""

    _paused_s = 0.0

    def __init__(self) -> None:
        self.total_s = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        start_s = time.perf_counter() - Stopwatch._paused_s
        try:
            yield
        finally:
            self.total_s += time.perf_counter() - Stopwatch._paused_s - start_s

    @staticmethod
    @contextmanager
    def paused() -> Iterator[None]:
        """Stops every stopwatch, for one-time work that is no part of a run."""
        with (pause := Stopwatch()).running():
            yield
        Stopwatch._paused_s += pause.total_s
