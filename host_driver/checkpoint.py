"""A long run's state on disk, from which it can go on."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.files import write_arrays
from nearmem.models.errors import InputError
from nearmem.models.reference.comparison import digest_of

FORMAT = 2
_HEADER = "checkpoint.json"


class Saved(NamedTuple):
    state: dict[str, Any]
    arrays: dict[str, NDArray[Any]]


class Checkpoint:
    """One file, replaced atomically. With no `path`, nothing is kept.

    `about` says in JSON's types which run this is, and goes into the file's header. `is_foreign`
    says that another version of nearmem has made some of the run's steps.
    """

    def __init__(
        self, path: Path | None = None, about: Mapping[str, Any] = {}, *, is_foreign: bool = False
    ) -> None:
        self.path, self._about, self.is_foreign = path, about, is_foreign
        self.is_sealed = False
        """Whether the arrays that `load` gave were checked against a hash. Format 1 has none."""
        self._next_s = 0.0

    def is_due(self) -> bool:
        """Whether to save now: as often as possible, while saving takes under 5% of the time."""
        return self.path is not None and time.monotonic() >= self._next_s

    def save(self, state: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> None:
        if self.path is None:
            return
        start_s = time.monotonic()
        header = json.dumps(
            {**self._about, "format": FORMAT, "seal": digest_of(arrays), "state": state}
        )
        write_arrays(self.path, {**arrays, _HEADER: np.frombuffer(header.encode(), np.uint8)})
        self._next_s = start_s + 21 * (time.monotonic() - start_s)

    def load(self) -> Saved | None:
        """What was last saved, or None if nothing was."""
        if self.path is None or not self.path.exists():
            return None
        header = read_header(self.path)
        with _opened(self.path) as stored:
            arrays = {name: stored[name] for name in stored if name != _HEADER}
            self.is_sealed = header["format"] > 1
            if stored.zip.testzip() or (self.is_sealed and header["seal"] != digest_of(arrays)):
                raise ValueError
            return Saved(header["state"], arrays)


def read_header(path: Path) -> dict[str, Any]:
    with _opened(path) as stored:
        header: dict[str, Any] = json.loads(stored[_HEADER].tobytes())
        version = header["format"]
    if version not in range(1, FORMAT + 1):
        raise InputError(f"{path}: format {version!r}, but this nearmem reads up to {FORMAT}")
    return header


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            yield stored
    except MemoryError:
        raise
    except Exception:  # zipfile and its decompressors each have their own for damage
        raise InputError(f"{path}: damaged, or no checkpoint; delete it to start over") from None


def differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> list[str]:
    """A phrase for each key that both sides have, and in which they differ."""
    found = []
    for key in sorted(old.keys() & new.keys()):
        if isinstance(old[key], dict) and isinstance(new[key], dict):
            found += differences(old[key], new[key], f"{prefix}{key}.")
        elif old[key] != new[key]:
            found.append(f"{prefix}{key} was {old[key]!r}, and is now {new[key]!r}")
    return found
