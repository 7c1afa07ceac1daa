"""Printing to a pipe that may close, or to a disk that may be full."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from nearmem.models.errors import InputError
from nearmem.models.text import printable

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def printing() -> Iterator[None]:
    """A reader that has seen enough, such as `head`, ends the block and is no failure.

    Text is printed in UTF-8, since a locale's encoding may lack µ, and TOML requires it.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        _discard(sys.stdout)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        _discard(sys.stdout)
        target = error.filename or "the output"
        raise InputError(f"cannot write {target}: {error.strerror}") from None


def tell(text: str) -> None:
    """Prints a line on stderr. If that cannot be written, as in `2>&1 | head`, the run goes on."""
    try:
        print(printable(text), file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    """Python would otherwise try again at exit, and fail with a traceback."""
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
