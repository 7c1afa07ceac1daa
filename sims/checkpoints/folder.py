"""Tells whether a command is the one that saved a folder's checkpoints, and how it goes on.

Only what the user has asked for is compared. Whatever nearmem chose, such as a preset's values or
an option's default, may have changed since, and the run keeps what was stored.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from nearmem.host_driver import progress
from nearmem.host_driver.checkpoint import FORMAT, Checkpoint, differences, read_header
from nearmem.host_driver.data.types import fingerprint
from nearmem.models.errors import InputError
from nearmem.models.machine import Machine
from nearmem.models.machine.files import load_machine, named_by
from nearmem.models.settings import Checked
from nearmem.models.text import flattened
from nearmem.sims.checkpoints import first_format
from nearmem.sims.identity import code_digest, simulator
from nearmem.sims.result import RESUMED_FROM, Result

_SUFFIX = ".checkpoint"
_Settings = TypeVar("_Settings", bound=Checked)


class Checkpoints:
    """`source` and `settings` are what the command gave as `--machine` and `--set`."""

    def __init__(self, folder: Path, source: str | None = None, settings: Sequence[str] = ()):
        self._folder, self._named = folder, named_by(source, settings)
        self._stored: dict[str, dict[str, Any]] = {}
        self._remarks: list[str] = []
        for path in sorted(folder.glob(f"*{_SUFFIX}")):
            header = read_header(path)
            if header["format"] < FORMAT:
                header |= first_format.upgraded(header)
            self._require_same(path.stem, self._machine_changes(header))
            self._stored[path.stem] = header
        fresh: dict[str, Any] = {"named": self._named, "machine": {}}
        self._first = next(iter(self._stored.values()), fresh)
        start = "default" if self._first["named"] else first_format.MACHINE
        self.machine = self._with_stored_keys(meant := load_machine(source, settings, start=start))
        """The stored machine, with today's values for the keys that were added since."""
        if self._stored and self.machine != (today := _if_valid(source, settings)):
            origin = f"starts from {start}, the default" if meant != today else "has the values"
            self._remarks.append(
                f"The run goes on with the machine in its checkpoints, which {origin} of that "
                "time. The same command with a new --out would simulate today's machine."
            )
            progress.note(self._remarks[0])

    def fingerprint(self, data: Any) -> str:
        """The hash by which `open` is told the data."""
        digest = fingerprint(data)
        old = [each["identity"] for each in self._stored.values() if each["format"] < FORMAT]
        for stored in old:
            if stored["data"] != digest and stored["data"] == first_format.other_fingerprint(data):
                stored["data"] = digest
        return digest

    def with_stored_defaults(
        self, runs: Iterable[str], settings: _Settings, job: Mapping[str, Any]
    ) -> _Settings:
        """`job` is what `settings` come to today. An option that was left out, and whose default
        has changed since one of the `runs` was saved, gets the value that it had."""
        header = next((self._stored[run] for run in runs if run in self._stored), {})
        then, now = header.get("identity", {}), _as_json(job)
        left_out = _left_out(settings) & {*header.get("left_out", ())} & now.keys()
        return _replaced(settings, {key: then[key] for key in left_out if then[key] != now[key]})

    def open(
        self, run: str, job: Mapping[str, Any], settings: Checked, code: Sequence[object] = ()
    ) -> Checkpoint:
        """`job` is what the dataclass `settings` comes to, with a fingerprint of the data.

        `code` holds the run's classes, such as its policy, or objects of them.
        """
        identity = _as_json({**job, "own_code": ", ".join(filter(None, map(code_digest, code)))})
        left_out, header = _left_out(settings), self._stored.get(run, {})
        if header:
            now = identity
            if header["format"] < FORMAT:
                now = identity | {"own_code": first_format.code_digests(code)}
                left_out.add("ranks")  # it was not stored where it had no effect
            # An option that the checkpoint does not mention was at its default.
            defaults = _options(type(settings)())
            given = {name: defaults[name] for name in defaults.keys() - left_out}
            self._require_same(run, differences(_as_json(given) | header["identity"], now))
        versions = list(dict.fromkeys([*header.get("versions", ()), simulator()]))
        about = {
            "identity": identity,
            "left_out": header.get("left_out", sorted(left_out & identity.keys())),
            "named": self._first["named"],
            "machine": self._first["machine"] or self.machine.model_dump(),
            "versions": versions,
        }
        return Checkpoint(self._path(run), about, is_foreign=len(versions) > 1)

    def annotate(self, result: Result) -> None:
        """Says so if the result has the stored machine, or times from another version."""
        result.remarks += self._remarks
        resumed = [run.name for run in result if run.name in self._stored]
        earlier = {
            run: versions
            for run in resumed
            if (versions := [v for v in self._stored[run]["versions"] if v != simulator()])
        }
        if versions := list(dict.fromkeys(v for each in earlier.values() for v in each)):
            count = "two" if len(versions) == 1 else len(versions) + 1
            result.versions[RESUMED_FROM] = ", ".join(versions)
            result.remarks.append(
                f"The time and energy of {', '.join(earlier)} come from {count} versions of "
                f"nearmem: {', '.join(versions)} before the checkpoint, and {simulator()} after it."
            )

    def _machine_changes(self, header: Mapping[str, Any]) -> list[str]:
        """Both commands are read as they would be today, so only the user's changes show."""
        if not header["named"]:
            return first_format.machine_changes(header["machine"], self._named)
        then, now = (
            load_machine(",".join(presets), keys).model_dump()
            for presets, keys in (header["named"], self._named)
        )
        return differences(then, now, "machine.")

    def _with_stored_keys(self, machine: Machine) -> Machine:
        known = dict(flattened(machine.model_dump()))
        stored = flattened(self._first["machine"])
        kept = load_machine(machine, {key: value for key, value in stored if key in known})
        return machine.model_copy(update=dict(kept))  # so its `given_keys` stay the user's

    def _require_same(self, run: str, changes: Sequence[str]) -> None:
        if changes:
            raise InputError(f"{self._path(run)} is from another run: {'; '.join(changes[:5])}")

    def _path(self, run: str) -> Path:
        return self._folder / f"{run}{_SUFFIX}"


def _if_valid(source: str | None, settings: Sequence[str]) -> Machine | None:
    """Keys that suited the earlier default need not suit today's."""
    try:
        return load_machine(source, settings)
    except InputError:
        return None


def _as_json(values: Mapping[str, Any]) -> dict[str, Any]:
    return dict(json.loads(json.dumps(values, default=str)))


def _options(settings: Checked) -> dict[str, Any]:
    """The value of each field, also of those in a dataclass within."""
    found: dict[str, Any] = {}
    for name, value in vars(settings).items():
        found |= _options(value) if isinstance(value, Checked) else {name: value}
    return found


def _left_out(settings: Checked) -> set[str]:
    defaults = _options(type(settings)())
    return {name for name, value in _options(settings).items() if value == defaults[name]}


def _replaced(settings: _Settings, values: Mapping[str, Any]) -> _Settings:
    own = vars(settings)
    inner = {key: _replaced(each, values) for key, each in own.items() if isinstance(each, Checked)}
    return replace(settings, **inner, **{key: values[key] for key in own.keys() & values.keys()})
