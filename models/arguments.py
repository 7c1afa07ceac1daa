"""How the public API checks its arguments.

Each function gives the value back as a plain Python type, or raises an InputError that names the
argument, the value and what would be accepted.
"""

import random
from collections.abc import Iterable
from numbers import Integral, Real

import numpy as np

from nearmem.models.errors import InputError
from nearmem.models.text import unknown

MOST_SEED = 2**32 - 1
_SHOWN_CHARACTERS = 60


def refused(name: str, value: object, expected: str) -> InputError:
    """The error for an argument that is not what was `expected`, such as "a file or an array"."""
    shown = " ".join(repr(value.item() if isinstance(value, np.generic) else value).split())
    shown = shown[:_SHOWN_CHARACTERS] + "…" * (len(shown) > _SHOWN_CHARACTERS)
    return InputError(f"{name} = {shown}: expected {expected}")


def whole(name: str, value: object, least: int = 1, most: int | None = None) -> int:
    """A whole number from `least` to `most`. NumPy's integers and `1e6` will do; a bool won't."""
    if isinstance(value, Real) and not isinstance(value, bool):
        found = _item(value)
        if found % 1 == 0 and least <= found and (most is None or found <= most):
            return int(found)
    limits = f"of {least:,} or more" if most is None else f"from {least:,} to {most:,}"
    raise refused(name, value, f"a whole number {limits}")


def optional_whole(name: str, value: object, least: int = 1, most: int | None = None) -> int | None:
    """As `whole`, but None stays None."""
    return None if value is None else whole(name, value, least, most)


def number(
    name: str,
    value: object,
    least: float | None = None,
    most: float | None = None,
    *,
    above: float | None = None,
) -> float:
    """A finite number. `least` and `most` are themselves allowed, and `above` is not."""
    if isinstance(value, Real) and not isinstance(value, bool) and abs(_item(value)) < 1e308:
        found = float(value)
        is_low = (least is not None and found < least) or (above is not None and found <= above)
        if not is_low and (most is None or found <= most):
            return found
    bounds = {"above": above, "of at least": least, "of at most": most}
    limits = " and ".join(f"{word} {each:g}" for word, each in bounds.items() if each is not None)
    raise refused(name, value, f"a number {limits}" if limits else "a finite number")


def switch(name: str, value: object) -> bool:
    """True or False. NumPy's bools, 0 and 1 will do."""
    if isinstance(value, np.bool_ | Integral) and value in (0, 1):
        return bool(value)
    raise refused(name, value, "True or False")


def choice(name: str, value: object, known: Iterable[str]) -> str:
    """One of the `known` names, given in any letter case. A misspelt one gets a suggestion."""
    names = {each.lower(): each for each in known}
    if not isinstance(value, str):
        raise refused(name, value, f"one of {', '.join(names.values())}")
    if value.strip().lower() not in names:
        raise unknown(name, value, names.values())
    return names[value.strip().lower()]


def seed(value: object) -> int:
    """A seed. None draws a fresh one, as in NumPy; a result's `config` then records it."""
    if value is None:
        return random.SystemRandom().randint(0, MOST_SEED)
    return whole("seed", value, 0, MOST_SEED)


def _item(value: Real) -> float:
    """A NumPy scalar as Python's own type. Python's integers stay exact, however large."""
    return int(value) if isinstance(value, Integral) else float(value)
