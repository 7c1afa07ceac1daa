"""A file's bytes, unpacked, and its text as UTF-8 with plain line ends."""

import bz2
import gzip
import io
import lzma
import re
import stat
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nearmem.host_driver.data import limits
from nearmem.host_driver.data.foreign import refuse_by_start
from nearmem.host_driver.data.options import File
from nearmem.models.errors import InputError
from nearmem.models.text import EXPECTED_TEXT, decode

_Opener = Callable[[io.BytesIO], io.BufferedIOBase]
_PACKINGS: dict[bytes, tuple[str, _Opener]] = {
    rb"\x1f\x8b": ("gzip", lambda stream: gzip.GzipFile(fileobj=stream)),
    rb"BZh[1-9](1AY&SY|\x17rE8P)": ("bzip2", bz2.BZ2File),
    rb"\xfd7zXZ\0": ("xz", lzma.LZMAFile),
}
_SAMPLE_BYTES, _SAMPLE_LINES, _FEWEST_LINES = 1 << 18, 300, 30


@dataclass(frozen=True)
class Source:
    name: str
    content: bytes
    remarks: tuple[str, ...] = ()
    """What is worth telling of how it was stored."""

    def at(self, offset: int) -> str:
        """The place of a byte of text."""
        line = self.content.count(b"\n", 0, offset) + 1
        return f"{self.name}, line {line}"

    @cached_property
    def first_lines(self) -> list[str]:
        """The lines by which text is recognised. There are fewer of them if they are long."""
        head = self.content[:_SAMPLE_BYTES]
        blank = len(head) - len(head.lstrip(b"\n"))
        lines = head.split(b"\n", blank + _SAMPLE_LINES)[:-1]
        if len(lines) < (fewest := blank + _FEWEST_LINES):
            lines = self.content[: 2 * limits.LINE_BYTES].split(b"\n", fewest)[:-1]
        return [line.decode() + "\n" for line in lines]


def load(file: File) -> Source:
    path, name = Path(file), str(file)
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            found = "a folder" if path.is_dir() else "a pipe or device"
            raise InputError(f"{name}: expected a file, but this is {found}")
        limits.require_size(name, status.st_size, status.st_size)
        return unpacked(name, path.read_bytes())
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}") from None


def unpacked(name: str, stored: bytes) -> Source:
    for signature, (packing, opener) in _PACKINGS.items():
        if re.match(signature, stored):
            return Source(name, _unpack(name, stored, packing, opener), (packing,))
    return Source(name, stored)


def _unpack(name: str, stored: bytes, packing: str, opener: _Opener) -> bytes:
    """Unpacks twice, keeping nothing the first time: no header tells the size reliably."""
    size = 0
    try:
        with opener(io.BytesIO(stored)) as stream:
            while block := stream.read(1 << 22):
                size += len(block)
                limits.require_size(name, size, len(stored))
        with opener(io.BytesIO(stored)) as stream:
            return stream.read(size)
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{name}: this {packing} file is cut off or damaged ({error})") from None


def as_text(source: Source) -> Source:
    name, remarks = source.name, source.remarks
    refuse_by_start(name, source.content)
    decoded, encoding = decode(source.content, name)
    # Marked files that were joined end to end have a byte-order mark in the middle.
    content = decoded.replace("\ufeff", "").encode()
    if encoding != "utf_8":
        remarks += (encoding.upper().replace("_", "-"),)
    refuse_by_start(name, content)
    if not content or content.isspace():
        raise InputError(f"{name}: the file is empty")
    if not content.endswith(b"\n"):
        content += b"\n"
        remarks += ("no line end after the last line",)
    text = Source(name, content, remarks)
    if (nul := content.find(b"\0")) >= 0:
        raise InputError(f"{text.at(nul)}: found a NUL byte; {EXPECTED_TEXT}")
    return text
