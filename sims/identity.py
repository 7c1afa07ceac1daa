"""What a run depends on. Checkpoints, sweeps and fitted models all ask this one function."""

import functools
import hashlib
import json
import os
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import CellType, CodeType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np

import nearmem
from nearmem.host_driver.cache import fingerprint
from nearmem.models.errors import InputError
from nearmem.sims.own_code import local_modules, own_classes
from nearmem.sims.result import version_of

_SHOWN_DIGITS = 16
_SMALL_BYTES = 1 << 20
_SOURCE_FOLDERS = ("hdl", "models", "host_driver", "sims")
_SOURCE_SUFFIXES = (".py", ".c", ".cpp", ".h", ".S", ".ld", ".toml")
_CHANGES_NO_FIGURE = ("hdl/fpga", "sims/fpga", "sims/report", "sims/sweep")


def identity(
    settings: Mapping[str, Any], *, files: Mapping[str, Path] = {}, code: Iterable[object] = ()
) -> dict[str, Any]:
    """All that decides a run's figures, in JSON's types. `checkpoint.differences` compares two.

    `settings` holds the command's settings and the machine. `files` are the files and folders that
    the run reads, by the names that a person knows them by. `code` holds the classes that it runs,
    or objects of them; those of nearmem itself may be among them, and are part of the simulator.
    """
    own = [each for each in code if own_classes(each)]
    return {
        **settings,
        "files": file_digests(files),
        "own_code": ", ".join(map(_code_digest, own)),
        "simulator": simulator(),
    }


def simulator() -> dict[str, str]:
    """The hash of nearmem's own source, under its version.

    So an edited checkout differs from what it was, while a later release, which has no key in
    common with this one, opens what this one stored.
    """
    return {version_of("nearmem"): _simulator_digest()}


def file_digests(files: Mapping[str, Path]) -> dict[str, str]:
    """A hash of each file or folder, and of each local module that a Python file imports."""
    digests = {}
    for name, path in files.items():
        digests[name] = _content_digest(path)
        for place, module in imported_files(path).items():
            digests[f"{place} (imported by {name})"] = _content_digest(module)
    return digests


def files_of(path: Path) -> list[Path]:
    """What a run reads of `path`: the files in a folder, or else the file itself."""
    files = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
    return [file for file in files if file.is_file()]


def imported_files(path: Path) -> dict[Path, Path]:
    """The local modules of a Python file, each under the relative path that its name stands for."""
    modules = local_modules(path) if path.suffix.lower() == ".py" else {}
    found = {}
    for name, file in modules.items():
        *packages, last = name.split(".")
        found[Path(*packages, last if file.stem == "__init__" else "", file.name)] = file
    return found


def _content_digest(path: Path) -> str:
    """It stays the same if `path` is moved or renamed."""
    digest = hashlib.sha256()
    try:
        for file in files_of(path):
            status = file.stat()
            # Two writes of a small file may fall into one tick of the file system's clock.
            hashed = _hashed if status.st_size > _SMALL_BYTES else _hashed.__wrapped__
            digest.update(os.fsencode(file.relative_to(path)))
            digest.update(hashed(file, (status.st_ino, status.st_size, status.st_ctime_ns)))
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from None
    return digest.hexdigest()


@functools.cache
def _hashed(file: Path, stamp: object) -> bytes:
    """Cached, so that a sweep reads a large file again only if its `stamp` has changed."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


@functools.cache
def _simulator_digest() -> str:
    """A hash of the source of the RTL, the C++ models, the drivers and the experiments."""
    root = Path(nearmem.__file__).parent
    left_out = tuple(str(root / name) for name in _CHANGES_NO_FIGURE)
    files = sorted(
        Path(folder, name)
        for top in _SOURCE_FOLDERS
        for folder, _, names in os.walk(root / top)
        for name in names
        if name.endswith(_SOURCE_SUFFIXES) and not folder.startswith(left_out)
    )
    return fingerprint(files)[:_SHOWN_DIGITS]


def _code_digest(code: object) -> str:
    """The class's name, and a hash of its files, its members and the object's attributes."""
    parts: list[Any] = []
    for kind, file in own_classes(code).items():
        parts.append(file and list(file_digests({"": file}).values()))
        # A class from a notebook has no file, and one that a function makes has values of its own.
        members = {key: each for key, each in vars(kind).items() if not key.startswith("_abc")}
        parts.append({key: each for key, each in members.items() if key != "__module__"})
    if not isinstance(code, type):
        parts.append(getattr(code, "__dict__", None))
    name = (code if isinstance(code, type) else type(code)).__name__
    return f"{name} {fingerprint(_described(parts, depth=8))[:_SHOWN_DIGITS]}"


def _described(value: Any, depth: int) -> Iterator[str]:
    """Texts that are the same in every process. What has no such text counts by its type only."""
    yield type(value).__name__
    if value is None or isinstance(value, str | int | float):
        yield json.dumps(value)
    elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        yield hashlib.sha256(value.tobytes()).hexdigest()
    elif depth and isinstance(value, list | tuple | dict):
        for each in value.items() if isinstance(value, dict) else value:
            yield from _described(each, depth - 1)
    elif depth and isinstance(value, SimpleNamespace | Namespace):
        yield from _described(vars(value), depth - 1)
    elif depth and is_dataclass(value):
        yield from _described(
            [getattr(value, each.name, None) for each in fields(value)], depth - 1
        )
    elif depth and isinstance(value, FunctionType):
        # An empty cell stands for a variable that was never set.
        captured = [cell.cell_contents for cell in value.__closure__ or () if cell != CellType()]
        yield from _described([value.__code__, value.__defaults__, captured], depth - 1)
    elif depth and isinstance(value, set | frozenset):
        yield from sorted("".join(_described(each, depth - 1)) for each in value)
    elif isinstance(value, staticmethod | classmethod | property):
        function = value.fget if isinstance(value, property) else value.__func__
        yield from _described(function, depth)
    elif isinstance(value, CodeType):
        yield from (value.co_code.hex(), *value.co_names)
        yield from _described(value.co_consts, depth=8)
