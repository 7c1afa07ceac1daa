"""Text as people save and type it."""

import difflib
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nearmem.models.errors import InputError

TEXT_BYTES = 16 << 20
EXPECTED_TEXT = (
    "expected text in UTF-8, UTF-16 with a byte-order mark, or Windows-1252; "
    "if it is text and is whole, save it as UTF-8"
)
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
# What a web page or a word processor does to text that is copied from it.
_COPYING_FAULTS = {
    "```|~~~": "remove the code fence, at the top and at the bottom",
    "[“”„‘’«»]": 'replace the typographic quotes with plain ones, "',
    "[\xa0\u202f]": "replace the no-break spaces with plain ones",
    "[−–]": "replace the typographic minus sign with a plain one, -",
}


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is none of `known`, with the one that was probably meant."""
    names = list(known)
    lowered = {each.lower(): each for each in names}
    # A key without its section, or in the wrong one, is nearer than any misspelling.
    close = [each for each in lowered if each.endswith("." + name.lower().rpartition(".")[2])]
    if len(close) != 1:
        close = difflib.get_close_matches(name.lower(), lowered, n=1)
    listed = ", ".join(names[:30]) + ", …" * (len(names) > 30)
    advice = f"did you mean {lowered[close[0]]!r}?" if close else f"expected one of {listed}"
    return InputError(f"unknown {kind} {name!r}; {advice}")


def decode(raw: bytes, name: object) -> tuple[str, str]:
    """A file's text with plain line ends, and the name of its encoding."""
    from charset_normalizer import from_bytes

    # With no sample to judge by, the library takes the first encoding in which all the bytes are
    # valid. Its statistics are meant for prose, and take some tables in UTF-8 for another encoding.
    match = from_bytes(
        raw, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None:
        raise InputError(f"{name}: {EXPECTED_TEXT}")
    return str(match).replace("\r\n", "\n").replace("\r", "\n"), match.encoding


def printable(text: str) -> str:
    """Escapes the characters that would steer a terminal, or could not be encoded."""
    return "".join(c if c.isprintable() or c in "\n\t\xa0" else repr(c)[1:-1] for c in text)


def read_text(path: Path, most_bytes: int = TEXT_BYTES) -> str:
    """A small text file, in whichever encoding and line ending it was saved."""
    try:
        with path.open("rb") as file:
            # `read` allocates all that it is asked for, so a plain file's size comes first.
            raw = file.read(min(path.stat().st_size or most_bytes, most_bytes) + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(raw) > most_bytes:
        raise InputError(f"{path}: expected a text file of at most {most_bytes >> 20} MiB")
    if "\0" in (text := decode(raw, path)[0]):
        raise InputError(f"{path}: {EXPECTED_TEXT}")
    return text


@dataclass(frozen=True)
class TomlFile:
    path: Path
    text: str
    values: dict[str, Any]
    """The keys are in lower case."""

    def at(self, key: str) -> str:
        """The file and, where it can be told, the line of a dotted key."""
        table = ""
        for number, line in enumerate(self._bare_lines, 1):
            if line.startswith("["):
                table = line.strip("[").partition("]")[0] + "."
            if key.lower() in (table[:-1], table + line.partition("=")[0]):
                return f"{self.path}, line {number}"
        return str(self.path)

    @cached_property
    def _bare_lines(self) -> list[str]:
        return re.sub(r"[ \t\"']", "", self.text.lower()).split("\n")

    def take_format(self, newest: int) -> int | None:
        """Removes the `format` key and gives its number, if there is one. Refuses a later one."""
        if (version := self.values.pop("format", None)) is None:
            return None
        known = [str(each) for each in range(1, newest + 1)]
        if (number := str(version).removesuffix(".0")) not in known:
            raise InputError(
                f"{self.at('format')}: format = {version!r}, "
                f"but this nearmem reads format {' or '.join(known)}"
            )
        return int(number)


def read_toml(path: Path) -> TomlFile:
    text = read_text(path)
    try:
        values = tomllib.loads(text)
        if not values:
            raise InputError(f"{path}: the file is empty; expected TOML's key = value")
        return TomlFile(path, text, _lowered(path, values))
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise _not_toml(path, text, str(error)) from None


def flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value under its dotted key."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _lowered(path: Path, table: dict[str, Any]) -> dict[str, Any]:
    lowered = {}
    for key, value in table.items():
        if key.lower() in lowered:
            raise InputError(f"{path}: {key!r} is given twice, in different letter cases")
        lowered[key.lower()] = _lowered(path, value) if isinstance(value, dict) else value
    return lowered


def _not_toml(path: Path, text: str, reason: str) -> InputError:
    if not (place := re.search(r" \(at line (\d+), column \d+\)", reason)):
        return InputError(f"{path}: expected TOML: {reason}")
    line = text.split("\n")[int(place[1]) - 1].strip(" \t")
    advice = reason[: place.start()]
    code = line.partition("#")[0]
    if copied := [cure for sign, cure in _COPYING_FAULTS.items() if re.search(sign, code)]:
        advice = ", and ".join(copied)
    elif re.search(r"=\s*-?\d+,\d", line):
        advice = "write numbers with a decimal point and no commas"
    elif re.search(r"=\s*[^\W\d]", line) and advice == "Invalid value":
        advice = "put text in quotes, and true or false in lower case"
    elif "\\" in line:
        advice += "; put a path with backslashes in single quotes"
    return InputError(f"{path}, line {place[1]}: expected TOML, but found {line[:80]!r}: {advice}")
