"""A setting is stated once, as a field of a frozen dataclass that extends `Checked`:

    dim: int = setting(64, whole("D", most=4096), "values in a row")

The class checks it, `keywords` makes it an argument of a public function, and `cli.flags` makes it
the flag `--dim D`. `declared` lists a class's settings for anything else that needs them.
"""

import functools
import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from nearmem.models import arguments
from nearmem.models.text import unknown

T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")


class Kind(NamedTuple):
    """The values that a setting takes."""

    form: str
    """What stands for the value in a command's help."""
    check: Callable[[str, Any], Any] = lambda name, value: value
    """Takes a name and a value, as the functions of `arguments` do."""
    read: Callable[[str], Any] = str
    """From a flag's text to what `check` takes. A text that it cannot read stays as it is."""


SWITCH = Kind("", arguments.switch)


def read_number(text: str) -> float | str:
    with suppress(ValueError):
        return float(text)
    return text


def read_whole(text: str) -> float | str:
    value = read_number(text)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def whole(form: str = "N", least: int = 1, most: int | None = None) -> Kind:
    return Kind(form, functools.partial(arguments.whole, least=least, most=most), read_whole)


def number(form: str, **limits: Any) -> Kind:
    """The limits are `least`, `above` and `most`."""
    return Kind(form, functools.partial(arguments.number, **limits), read_number)


def one_of(known: Iterable[str]) -> Kind:
    return Kind("|".join(known), functools.partial(arguments.choice, known=known))


def several(kind: Kind, form: str | None = None) -> Kind:
    """One value, a list, or a text with commas between the values. Each is kept once."""

    def check(name: str, value: Any) -> list[Any]:
        if isinstance(value, str):
            value = map(kind.read, value.strip(", ").split(","))
        if not (given := list(value) if isinstance(value, Iterable) else [value]):
            raise arguments.refused(name, value, "at least one value")
        found = [kind.check(name, each) for each in given]
        return [each for place, each in enumerate(found) if each not in found[:place]]

    return Kind(form or kind.form, check)


class Setting(NamedTuple):
    default: Any
    kind: Kind
    meaning: str
    """For a switch, this says what True does, and starts with a verb."""
    usual: str = ""
    """The default in words, where its value does not say it."""
    flag: str = ""
    """The flag's name without dashes, if that is not the field's."""
    is_keyword: bool = True

    def checked(self, name: str, value: Any) -> Any:
        """None is accepted where it is the default."""
        return None if value is None and self.default is None else self.kind.check(name, value)

    def explained(self) -> str:
        is_plain = self.default in (None, ()) or self.kind is SWITCH
        usual = self.usual or ("" if is_plain else str(self.default))
        return f"{self.meaning} (default: {usual})" if usual else self.meaning


def setting(
    default: T, kind: Kind, meaning: str, usual: str = "", *, flag: str = "", keyword: bool = True
) -> T:
    """A dataclass's field. Without `keyword`, only the command line offers it."""
    about = Setting(default, kind, meaning, usual, flag, keyword)
    return field(default=default, metadata={Setting: about})


def like(settings: type, name: str) -> Any:
    """A field that repeats another class's setting."""
    about = declared(settings)[name]
    return field(default=about.default, metadata={Setting: about})


def declared(settings: Any) -> dict[str, Setting]:
    """A dataclass's settings by name, the inherited ones first."""
    found = (each for each in fields(settings) if Setting in each.metadata)
    return {each.name: each.metadata[Setting] for each in found}


@dataclass(frozen=True)
class Checked:
    """A subclass's own `__post_init__` calls this one, and then checks how its settings combine."""

    def __post_init__(self) -> None:
        for name, about in declared(self).items():
            object.__setattr__(self, name, about.checked(name, getattr(self, name)))


def built(settings: type[T], source: object, **others: Any) -> T:
    """Builds `settings` from the attributes that `source` has of them, and from `others`."""
    names = declared(settings).keys() & vars(source).keys()
    return settings(**{name: getattr(source, name) for name in names} | others)


def keywords(given: Callable[P, T]) -> Callable[[Callable[[T], R]], Callable[P, R]]:
    """Turns a function of one dataclass into a function of its fields, also for type checkers."""

    def decorate(function: Callable[[T], R]) -> Callable[P, R]:
        build: Callable[..., T] = given
        return _with_fields(given, function, lambda values: function(build(**values)))

    return decorate


def attributes(
    given: Callable[P, Any],
) -> Callable[[Callable[[T], None]], Callable[Concatenate[T, P], None]]:
    """Makes an `__init__` that stores a dataclass's fields unchecked, as scikit-learn asks."""

    def store(values: dict[str, Any]) -> None:
        vars(values.pop("self")).update(values)

    return lambda method: _with_fields(given, method, store)


def _with_fields(
    given: Any, function: Callable[..., R], call: Callable[[dict[str, Any]], R]
) -> Callable[..., R]:
    own, about = inspect.signature(function), declared(given)
    parameters = [each for each in own.parameters.values() if each.name == "self"] + [
        each
        for name, each in inspect.signature(given).parameters.items()
        if name not in about or about[name].is_keyword
    ]
    signature = own.replace(parameters=parameters)
    names = signature.parameters

    @functools.wraps(function)
    def public(*args: Any, **kwargs: Any) -> R:
        try:
            if strays := [name for name in kwargs if name not in names]:
                raise TypeError(unknown("keyword", strays[0], names))
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{function.__qualname__}(): {error}") from None
        bound.apply_defaults()
        return call(bound.arguments)

    lines = [f"{name}: {about[name].explained()}" for name in names if name in about]
    public.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *lines])
    public.__annotations__ = {name: each.annotation for name, each in names.items()}
    public.__annotations__["return"] = signature.return_annotation
    vars(public)["__signature__"] = signature
    return public
