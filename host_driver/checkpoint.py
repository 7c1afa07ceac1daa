"""A long run's state on disk, from which it can go on."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearmem.host_driver.files import write_arrays
from nearmem.models.errors import InputError

FORMAT = 1
_HEADER = "checkpoint.json"


class Saved(NamedTuple):
    state: dict[str, Any]
    arrays: dict[str, NDArray[Any]]


class Checkpoint:
    """One file, replaced atomically. With no `path`, nothing is kept.

    `identity` holds, as JSON, all that decides the outcome: the settings, and a fingerprint of
    the data. A file with another identity is refused.
    """

    def __init__(self, path: Path | None = None, identity: Mapping[str, Any] | None = None) -> None:
        self.path = path
        self._identity = json.loads(json.dumps(identity or {}, default=str))
        self._next_s = 0.0

    def is_due(self) -> bool:
        """Whether to save now: as often as possible, while saving takes under 5% of the time."""
        return self.path is not None and time.monotonic() >= self._next_s

    def save(self, state: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> None:
        if self.path is None:
            return
        start_s = time.monotonic()
        header = json.dumps({"format": FORMAT, "identity": self._identity, "state": state})
        write_arrays(self.path, {**arrays, _HEADER: np.frombuffer(header.encode(), np.uint8)})
        self._next_s = start_s + 21 * (time.monotonic() - start_s)

    def load(self) -> Saved | None:
        """What was last saved, or None if nothing was."""
        if self.path is None or not self.path.exists():
            return None
        try:
            with self.path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                if stored.zip.testzip():
                    raise ValueError
                arrays = dict(stored)
            header = json.loads(arrays.pop(_HEADER).tobytes())
            version, identity, state = header["format"], header["identity"], header["state"]
        except Exception:  # zipfile and its decompressors each have their own for damage
            raise InputError(
                f"{self.path}: damaged, or no checkpoint; delete it to start over"
            ) from None
        if version != FORMAT:
            raise InputError(f"{self.path}: format {version!r}, but this nearmem reads {FORMAT}")
        if changes := differences(identity, self._identity):
            raise InputError(f"{self.path} is from another run: {'; '.join(changes[:5])}")
        return Saved(state, arrays)


def differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> list[str]:
    """A phrase for each key that differs.

    A key that only one side has was added by a later release, and does not count.
    """
    found = []
    for key in sorted(old.keys() & new.keys()):
        if isinstance(old[key], dict) and isinstance(new[key], dict):
            found += differences(old[key], new[key], f"{prefix}{key}.")
        elif old[key] != new[key]:
            found.append(f"{prefix}{key} was {old[key]!r}, and is now {new[key]!r}")
    return found
