"""Option values as people type them."""

import math
from argparse import ArgumentTypeError
from collections.abc import Callable, Iterable

from nearmem.models.text import unknown


def number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ArgumentTypeError(f"expected a number, not {text!r}")
    return value


def whole(text: str) -> int:
    """A whole number of 0 or more, which may be written as `1e6`."""
    value = number(text)
    if value < 0 or not value.is_integer():
        raise ArgumentTypeError(f"expected a whole number, not {text!r}")
    return int(value)


def count(text: str) -> int:
    """A whole number of 1 or more."""
    if (value := whole(text)) < 1:
        raise ArgumentTypeError(f"expected 1 or more, not {text!r}")
    return value


def one_of(kind: str, known: Iterable[str]) -> Callable[[str], str]:
    """A name in any letter case. A misspelt one gets a suggestion."""
    names = list(known)

    def parse(text: str) -> str:
        if (name := text.strip().lower()) not in names:
            raise ArgumentTypeError(str(unknown(kind, text, names)))
        return name

    return parse


def some_of(kind: str, known: Iterable[str]) -> Callable[[str], list[str]]:
    """Names with commas between them, each kept once."""
    parse = one_of(kind, known)
    return lambda text: list(dict.fromkeys(map(parse, text.strip(", ").split(","))))
