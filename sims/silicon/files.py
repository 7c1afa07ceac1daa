"""Finds the files of a cell library."""

import io
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from nearmem.host_driver.data.limits import require_size
from nearmem.host_driver.data.source import Source, load, unpacked
from nearmem.models.errors import InputError

_FILE = re.compile(r"[^.].*\.lib(erty)?(\.(gz|bz2|xz))?", re.IGNORECASE)
_ARCHIVE = re.compile(r".*\.(zip|tgz|tar(\.(gz|bz2|xz))?)", re.IGNORECASE)


def library_files(path: Path) -> Iterator[Source]:
    """The file itself, or the Liberty files of a folder or an archive. Each may be packed."""
    is_empty = True
    for source in _sources(path):
        is_empty = False
        yield source
    if is_empty:
        raise InputError(f"{path} holds no cell library: expected *.lib, or *.lib.gz, .bz2 or .xz")


def _sources(path: Path) -> Iterator[Source]:
    try:
        if path.is_dir():
            yield from (load(each) for each in sorted(path.iterdir()) if _FILE.fullmatch(each.name))
        elif _ARCHIVE.fullmatch(path.name):
            yield from _members(load(path))
        else:
            yield load(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{path}: this archive cannot be read ({error})") from None


def _members(archive: Source) -> Iterator[Source]:
    """They are read in memory, so their names lead nowhere on the disk."""

    def is_wanted(name: str, size_bytes: int) -> bool:
        if is_library := bool(_FILE.fullmatch(PurePosixPath(name).name)):
            require_size(f"{archive.name}/{name}", size_bytes, len(archive.content))
        return is_library

    if archive.name.lower().endswith(".zip"):
        with zipfile.ZipFile(io.BytesIO(archive.content)) as zipped:
            for info in zipped.infolist():
                if is_wanted(info.filename, info.file_size):
                    yield unpacked(f"{archive.name}/{info.filename}", zipped.read(info))
        return
    with tarfile.open(fileobj=io.BytesIO(archive.content), mode="r:") as tar:
        for each in tar:
            if (
                each.isfile()
                and is_wanted(each.name, each.size)
                and (file := tar.extractfile(each))
            ):
                yield unpacked(f"{archive.name}/{each.name}", file.read())
