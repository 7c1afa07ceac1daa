"""A run's output folder: claiming it, filling it, and reading results back."""

import fcntl
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from nearmem.host_driver import progress
from nearmem.host_driver.blocks.dpu.titles import TITLES
from nearmem.host_driver.checkpoint import differences
from nearmem.host_driver.files import unused, write_arrays, write_text
from nearmem.models.errors import InputError
from nearmem.models.text import read_text
from nearmem.sims.report import PAGE, write_report
from nearmem.sims.report.perfetto import trace_events
from nearmem.sims.report.spreadsheets import csv_text
from nearmem.sims.result import RESUMED_FROM, SCHEMA, Result

RESULT = "result.json"
_SWEEP = "sweep.json"
_MOST_BYTES = 1 << 30
_TIMELINE = "timeline.json"
_OUTPUTS = (RESULT, _SWEEP, PAGE, _TIMELINE, "*.checkpoint")


@contextmanager
def claimed(folder: Path, *, resume: bool | None) -> Iterator[None]:
    """Holds `folder` for one run. Unless it resumes, no other run's output may be there.

    `resume` is None where the caller is no command, and so has no such flag.
    """
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        handle = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"--out {folder}: cannot make this folder: {error.strerror}") from None
    try:
        _lock(handle, folder)
        found = [path.name for name in _OUTPUTS for path in sorted(folder.glob(name))]
        if _SWEEP in found or (found and not resume):
            advice = "" if _SWEEP in found else ", or add --resume to go on with that run"
            other = "folder" if resume is None else f"--out{advice}"
            raise InputError(f"{folder} already holds {found[0]}; choose another {other}")
        if resume and not found:
            progress.note(f"{folder} holds no checkpoint, so the run starts from the beginning.")
        try:
            yield
        finally:
            if is_new:
                with suppress(OSError):
                    folder.rmdir()  # only if the run failed and left it empty
    finally:
        os.close(handle)


def _lock(handle: int, folder: Path) -> None:
    if not os.access(folder, os.W_OK):
        raise InputError(f"--out {folder}: this folder is read-only")
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError(f"another run is writing to {folder}; choose another --out") from None
    except OSError:
        pass  # some network file systems have no locks


def save_result(result: Result, folder: Path, *, resume: bool = False) -> None:
    """Writes `result.json`, each run's arrays and profile, the report and the timeline."""
    document = result.to_json()
    if (folder / RESULT).exists():
        _require_same_run(load_result(folder / RESULT), document, folder)
    write_text(folder / RESULT, json.dumps(document, indent=1) + "\n")
    for run in result.runs:
        if run.arrays:
            path = folder / f"{run.name.replace('/', '-')}.npz"
            write_arrays(path if resume else unused(path), {**run.arrays, **run.ids})
        for title, rows in run.tables.items():
            if rows and title in TITLES:
                path = folder / f"{title.lower().replace(' ', '-')}.csv"
                write_text(path if resume else unused(path), csv_text(list(rows[0]), rows))
    if events := trace_events(result.runs):
        write_text(folder / _TIMELINE, json.dumps({"traceEvents": events, "displayTimeUnit": "ns"}))
    write_report([document], folder)


def _require_same_run(old: dict[str, Any], new: dict[str, Any], folder: Path) -> None:
    def identity(document: dict[str, Any]) -> dict[str, Any]:
        runs = document["runs"]
        found = {"command": document["command"], "runs": [run["name"] for run in runs]}
        if RESUMED_FROM in new["versions"]:  # the checkpoints have been compared instead
            return found
        return {**document["config"], **found, "digests": [run.get("digest") for run in runs]}

    if changes := differences(identity(old), identity(new)):
        raise InputError(f"not saved: {folder} holds another run's result: {changes[0]}")


class _StoredRun(BaseModel):
    name: str
    time_s: float | None
    not_run: str | None = None
    breakdown_s: dict[str, float | None]
    energy_parts_j: dict[str, float | None] = {}
    metrics: dict[str, Any]
    counters: dict[str, Any] = {}
    history: list[dict[str, float | None]] = []
    tables: dict[str, list[dict[str, Any]]] = {}
    bottleneck: str | None = None
    rtl_parts: list[str] = []
    modelled_parts: list[str] = []


class _StoredResult(BaseModel):
    command: str
    config: dict[str, Any]
    runs: list[_StoredRun]
    verdict: str = ""
    remarks: list[str] = []
    tables: dict[str, list[dict[str, Any]]] = {}


class _StoredPoint(BaseModel):
    values: dict[str, Any]
    result: _StoredResult | None = None
    error: str | None = None


class _StoredSweep(BaseModel):
    config: dict[str, Any]
    axes: dict[str, list[Any]]
    points: list[_StoredPoint]


def _finite(text: str) -> float | None:
    """Other tools write NaN and Infinity into JSON. Both mean a missing figure, as null does."""
    return value if math.isfinite(value := float(text)) else None


def load_result(path: Path) -> dict[str, Any]:
    """A saved result or sweep, as JSON. `path` is the file, or the folder that holds it."""
    if path.is_dir():
        path /= _SWEEP if (path / _SWEEP).exists() else RESULT
    try:
        document = json.loads(
            read_text(path, _MOST_BYTES), parse_float=_finite, parse_constant=_finite
        )
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path}: expected a result in JSON: {error}") from None
    if not isinstance(document, dict) or "schema" not in document:
        raise InputError(f"{path}: expected a result of nearmem, which has the key 'schema'")
    if document["schema"] != SCHEMA:
        raise InputError(f"{path}: schema {document['schema']!r}, but this nearmem reads {SCHEMA}")
    shape = _StoredSweep if document.get("command") == "sweep" else _StoredResult
    try:
        shape.model_validate(document, strict=True)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            f"{path}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}"
        ) from None
    return document
