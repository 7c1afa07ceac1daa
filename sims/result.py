"""What a command that simulates gives back."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from importlib import metadata
from typing import TYPE_CHECKING, Any

import numpy as np

from nearmem.host_driver.timeline import Timeline
from nearmem.models.reference.comparison import Arrays, digest_of

if TYPE_CHECKING:
    from nearmem.sims.system.ledger import Ledger

SCHEMA = 1
RESUMED_FROM = "resumed_from"
"""In `versions`: the other versions of nearmem whose checkpoints the runs went on from."""


@dataclass(kw_only=True)
class Run:
    """One run of one algorithm or policy. What is not modelled is None, never 0."""

    name: str
    engine: str
    verified: bool | None = None
    digest: str | None = None
    """A hash of `arrays`, unless it is given."""
    time_s: float | None
    time_error: float | None = None
    """The share by which the time that a verdict compares may be off. Under a load, that is p99."""
    is_possible: bool = True
    """False if the run assumes hardware that the machine lacks. It then wins no comparison."""
    not_run: str | None = None
    """Why the run could not be made, such as a table that does not fit. `time_s` is then None."""
    breakdown_s: dict[str, float] = field(default_factory=dict)
    busy_s: dict[str, float] = field(default_factory=dict)
    """For each part of the machine, the time that its busiest member needs at its peak rate."""
    link_bytes: int | None = None
    energy_j: float | None = None
    """The sum of `energy_parts_j`, unless it is given."""
    energy_parts_j: dict[str, float] = field(default_factory=dict)
    metrics: dict[str, float | None] = field(default_factory=dict)
    counters: dict[str, int | None] = field(default_factory=dict)
    rtl_cycles: int = 0
    wall_s: float = 0.0
    bottleneck: str | None = None
    """A sentence on what limits the run."""
    rtl_parts: list[str] = field(default_factory=list)
    modelled_parts: list[str] = field(default_factory=list)
    history: list[dict[str, float | None]] = field(default_factory=list)
    """Points of the run, each with `time_s` and the loss or quality reached by then."""
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """Further rows to show, by title: a profile, a placement, estimates for other hardware."""
    arrays: Arrays = field(default_factory=dict, repr=False, compare=False)
    """The final arrays, which the digest covers."""
    ids: Arrays = field(default_factory=dict, repr=False, compare=False)
    """Saved beside `arrays`, outside the digest: what their rows are called, how to use them."""
    timeline: Timeline | None = field(default=None, repr=False, compare=False)
    ledger: "Ledger | None" = field(default=None, repr=False, compare=False)
    """The counts behind the energy, from which it can be worked out for other constants."""

    def __post_init__(self) -> None:
        if self.arrays and self.digest is None:
            self.digest = digest_of(self.arrays)
        if self.energy_parts_j and self.energy_j is None:
            self.energy_j = sum(self.energy_parts_j.values())

    def to_json(self) -> dict[str, Any]:
        return {each.name: _plain(getattr(self, each.name)) for each in fields(self) if each.repr}


@functools.cache
def version_of(package: str) -> str:
    return metadata.version(package)


def _versions() -> dict[str, str]:
    return {name: version_of(name) for name in ("nearmem", "amaranth", "numpy", "ziglang")}


@dataclass(kw_only=True)
class Result:
    command: str
    config: dict[str, Any]
    """All settings and the whole machine, which are enough to repeat the run."""
    versions: dict[str, str] = field(default_factory=_versions)
    verdict: str = ""
    """The answer in a sentence or two."""
    remarks: list[str] = field(default_factory=list)
    """Sentences that qualify the answer: an option had no effect, a model is out of its range."""
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """Rows that compare the runs, by title."""
    sensitivity: list[dict[str, Any]] = field(default_factory=list)
    """With `--sensitivity`: for each compared figure, the range of the winner's gains."""
    runs: list[Run]

    def __iter__(self) -> Iterator[Run]:
        return iter(self.runs)

    def __getitem__(self, name: str) -> Run:
        return {run.name: run for run in self.runs}[name]

    def to_json(self) -> dict[str, Any]:
        own = {each.name: getattr(self, each.name) for each in fields(self)}
        return {"schema": SCHEMA, **_plain(own)}


def _plain(value: Any) -> Any:
    """`value` in JSON's own types, which have no NaN or infinity."""
    if isinstance(value, Run):
        return value.to_json()
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, float):
        return value if np.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
