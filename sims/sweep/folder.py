"""A sweep's folder. A file for each point is the record; the rest derives from them."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from nearmem.host_driver import progress
from nearmem.host_driver.checkpoint import differences
from nearmem.host_driver.files import write_text
from nearmem.models.errors import InputError
from nearmem.sims.identity import file_digests, simulator, stored_version
from nearmem.sims.result import SCHEMA
from nearmem.sims.store import load_result
from nearmem.sims.sweep.spec import STARTS, Point, Setting, Spec
from nearmem.sims.sweep.table import tidy_csv
from nearmem.sims.sweep.task import OUTSIDE, Outcome

_OTHERS_OUTPUTS = ("result.json", "report.html", "sweep.csv", "*.checkpoint")


class SweepFolder:
    def __init__(
        self, path: Path, spec: Spec, files_of: Callable[[Point], Mapping[str, Path]]
    ) -> None:
        """`files_of` gives the files that a point reads, by their names in the spec."""
        self.path = path
        self._spec = spec
        self._keyed: list[tuple[str, Point]] = []
        self._digests: dict[str, dict[str, str]] = {}
        self._versions: dict[str, str] = {}
        self._files: dict[str, Mapping[str, Path]] = {}
        digests: dict[str, str] = {}
        known: dict[tuple[str, ...], dict[str, str]] = {}
        for point in spec.points():
            files = files_of(point)
            if (names := tuple(files)) not in known:
                known[names] = file_digests(files)
            digests |= known[names]
            self._keyed.append((key := _key(point, digests), point))
            self._digests[key], self._files[key] = known[names], files
        self._config = spec.config() | {"files": dict(sorted(digests.items()))}
        self.points: dict[str, Point] = dict(self._keyed)
        self.outcomes: dict[str, Outcome] = {}
        self.stale: list[str] = []
        """For each stored point that no longer holds, and so runs again, what has changed."""

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Holds the folder, and reads the points that it has."""
        self._require_same_sweep()
        try:
            (self.path / "points").mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / "points" / ".lock").acquire(timeout=0)
        except Timeout:
            raise InputError(f"another sweep is writing to {self.path}") from None
        except OSError as error:
            raise InputError(f"--out {self.path}: cannot write there: {error.strerror}") from None
        with lock:
            self.outcomes = {key: kept for key in self.points if (kept := self._load(key))}
            yield

    def missing(self) -> list[str]:
        """The points without a result; those that failed are among them."""
        return [key for key in self.points if not self.outcomes.get(key, Outcome()).result]

    def require_unchanged_files(self, key: str) -> None:
        """Refuses a point's result if one of its files was edited after the sweep began."""
        if changes := differences(self._digests[key], file_digests(self._files[key])):
            raise InputError(
                f"{changes[0].partition(' was ')[0]} changed while the sweep ran; "
                "undo that to go on, or choose another --out"
            )

    def keep(self, key: str, outcome: Outcome) -> None:
        identity = {"files": self._digests[key], "simulator": simulator()}
        point = {"argv": self.points[key].argv(), "format": self._spec.format, "identity": identity}
        record = {"schema": SCHEMA, **point, **outcome._asdict()}
        write_text(self._file(key), json.dumps(record, indent=1) + "\n")
        self.outcomes[key], self._versions[key] = outcome, simulator()

    def summarise(self) -> dict[str, Any]:
        """Writes sweep.json, which it returns, and sweep.csv."""
        points, done = [], self.points.keys() - self.missing()
        is_mixed = len({self._versions[key] for key in done}) > 1
        for key, point in self._keyed:
            result, error, _ = self.outcomes.get(key, Outcome())
            mark = {"version": self._versions[key]} if is_mixed and result else {}
            points.append({"values": point.values, **mark, "result": result, "error": error})
        document = {
            "schema": SCHEMA,
            "command": "sweep",
            "config": self._config,
            "axes": self._spec.axes,
            "points": points,
        }
        write_text(self.path / "sweep.json", json.dumps(document, indent=1) + "\n")
        write_text(self.path / "sweep.csv", tidy_csv(points))
        return document

    def _file(self, key: str) -> Path:
        return self.path / "points" / f"{key}.json"

    def _load(self, key: str) -> Outcome | None:
        """None for a point that is absent, damaged or stale: it is simply run again."""
        try:
            record = json.loads(self._file(key).read_bytes())
            version, outcome = record["schema"], Outcome(*map(record.__getitem__, Outcome._fields))
        except (OSError, ValueError, KeyError, TypeError):
            return None
        if version != SCHEMA:
            raise InputError(f"{self._file(key)}: schema {version!r}; this nearmem reads {SCHEMA}")
        # The first release stored no identity with a point. Its points are taken as they are.
        identity = record.get("identity") or {}
        changes = differences(identity.get("files", {}), self._digests[key])
        if changes := changes or _changed_outside(outcome):
            self.stale.append(changes[0])
            return None
        self._versions[key] = stored_version(identity)
        return outcome

    def _files_of_stored_points(self) -> set[str]:
        stored = (key for key in self.points if self._file(key).exists())
        return {name for key in stored for name in self._digests[key]}

    def _require_same_sweep(self) -> None:
        if not (self.path / "sweep.json").exists():
            found = [path.name for name in _OTHERS_OUTPUTS for path in self.path.glob(name)]
            if found and not (self.path / "points" / ".lock").exists():
                raise InputError(f"{self.path} already holds {found[0]}; choose another --out")
            return
        try:
            stored = load_result(self.path / "sweep.json")
        except InputError as error:
            raise InputError(f"{error}; if it is damaged, delete it: the points stay") from None
        if not any(point.get("result") for point in stored.get("points", ())):
            return  # nothing of it is worth keeping
        old, new = stored["config"], self._config
        if unknown := sorted(self._files_of_stored_points() - old.get("files", {}).keys()):
            progress.note(
                f"The stored points do not record the content of {unknown[0]}. "
                "If it has changed since they ran, choose another --out."
            )
        if changes := differences(
            _shared(old, stored["axes"], new), _shared(new, self._spec.axes, old)
        ):
            raise InputError(f"{self.path} holds another sweep: {changes[0]}; choose another --out")


def as_begun(spec: Spec, path: Path) -> Spec:
    """`spec` with the format, and so the default machine, of the finished points in `path`."""
    for file in path.glob("points/*.json"):
        with suppress(OSError, ValueError, KeyError, TypeError):  # a damaged point runs again
            record = json.loads(file.read_bytes())
            if record["result"] and (version := record.get("format", 1)) in STARTS:
                return replace(spec, format=version)
    return spec


def _changed_outside(outcome: Outcome) -> list[str]:
    """Only the run itself shows which DPU programs a host program loads."""
    stored = (outcome.result or {}).get("config", {}).get(OUTSIDE, {})
    now = file_digests({name: Path(name) for name in stored if Path(name).exists()})
    return [f"{name} has changed" for name in now if now[name] != stored[name]]


def _key(point: Point, digests: Mapping[str, str]) -> str:
    """The name of a point's file. It stays the same if the grid grows or is reordered."""
    settings = (Setting(name, digests.get(text or "", text)) for name, text in point.settings)
    words = replace(point, settings=tuple(settings)).argv()
    return hashlib.sha256(json.dumps(words).encode()).hexdigest()[:20]


def _shared(
    config: Mapping[str, Any], axes: Iterable[str], other: Mapping[str, Any]
) -> dict[str, Any]:
    """What all points share. An option that only the `other` sweep has counts as None here."""
    return {
        "command": config.get("command"),
        "options": dict.fromkeys(other.get("options", ())) | config.get("options", {}),
        "the list of axes": sorted(axes),
        **{f"the digest of {name}": each[:8] for name, each in config.get("files", {}).items()},
    }
