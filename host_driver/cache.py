"""A per-user cache of built things, keyed by content."""

import atexit
import functools
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import platformdirs

from nearmem.host_driver import progress

_SEAL = "sha256"


def cache_folder() -> Path:
    """`NEARMEM_CACHE`, or the platform's place for caches."""
    return Path(
        os.environ.get("NEARMEM_CACHE") or platformdirs.user_cache_path("nearmem")
    ).absolute()


def cached(kind: str, inputs: Iterable[str | Path], build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills, made only if no intact one exists for these inputs.

    A Path among the inputs counts by its name and content. Processes that want the same entry
    wait for the one that builds it.
    """
    name = f"{kind}-{fingerprint(inputs)[:24]}"
    if _is_intact(cache_folder() / name):
        return cache_folder() / name
    from filelock import FileLock  # slow to import, and a hit needs no lock

    entry = _writable(cache_folder()) / name
    with FileLock(entry.with_name(f"{name}.lock")):
        if not _is_intact(entry):
            draft = entry.with_name(f"{name}.draft")
            for stale in (entry, draft):
                shutil.rmtree(stale, ignore_errors=True)
            draft.mkdir()
            try:
                build(draft)
                (draft / _SEAL).write_text(_seal(draft))
                draft.rename(entry)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return entry


def fingerprint(inputs: Iterable[str | Path]) -> str:
    digest = hashlib.sha256()
    for each in inputs:
        parts = (
            (each.name.encode(), each.read_bytes()) if isinstance(each, Path) else (each.encode(),)
        )
        for part in parts:
            digest.update(len(part).to_bytes(8, "little") + part)
    return digest.hexdigest()


def _seal(entry: Path) -> str:
    return fingerprint(p for p in sorted(entry.rglob("*")) if p.is_file() and p.name != _SEAL)


def _is_intact(entry: Path) -> bool:
    try:
        return (entry / _SEAL).read_bytes() == _seal(entry).encode()
    except OSError:
        return False


@functools.cache
def _writable(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        progress.note(
            f"Cannot write to the cache {folder} ({error.strerror}), so builds last for this run "
            "only. Set NEARMEM_CACHE to a folder of yours to keep them."
        )
        folder = Path(tempfile.mkdtemp(prefix="nearmem-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
