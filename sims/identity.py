"""What a run depends on besides its settings: nearmem's own source, and the user's files."""

import functools
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nearmem
from nearmem.host_driver.cache import fingerprint
from nearmem.models.errors import InputError
from nearmem.sims.own_code import local_modules, own_classes
from nearmem.sims.result import version_of

SHOWN_DIGITS = 16
_SMALL_BYTES = 1 << 20
_SOURCE_FOLDERS = ("hdl", "models", "host_driver", "sims")
_SOURCE_SUFFIXES = (".py", ".c", ".cpp", ".h", ".S", ".ld", ".toml")
_CHANGES_NO_FIGURE = ("hdl/fpga", "sims/fpga", "sims/report", "sims/sweep")


def simulator() -> str:
    """The release, with a hash of the source, so that an edited checkout is another version."""
    return f"{version_of('nearmem')}+{_simulator_digest()}"


def stored_version(identity: Mapping[str, Any]) -> str:
    """The `simulator()` of a sweep's point, or of a checkpoint of format 1."""
    version = identity.get("simulator", "0.1.0")  # the first release did not record it
    return version if isinstance(version, str) else "+".join(*version.items())


def code_digest(code: object) -> str:
    """The name of a user's class, and a hash of the files that define it. Ours give no text."""
    if not (classes := own_classes(code)):
        return ""
    files = (file_digests({"": file}) for file in classes.values() if file)
    digest = fingerprint(each for digests in files for each in digests.values())
    return f"{next(iter(classes)).__name__} {digest[:SHOWN_DIGITS]}"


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
    return fingerprint(files)[:SHOWN_DIGITS]
