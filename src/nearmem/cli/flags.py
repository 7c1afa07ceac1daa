"""The flags that follow from a class of settings."""

import inspect
from argparse import Action, ArgumentTypeError, BooleanOptionalAction, _ActionsContainer
from collections.abc import Callable, Collection
from typing import Any

from nearmem.models.errors import InputError
from nearmem.models.settings import SWITCH, Kind, Setting, declared


def add_flags(group: _ActionsContainer, *classes: type, without: Collection[str] = ()) -> None:
    """Adds the settings that these classes state themselves, so a base may have its own group."""
    for settings in classes:
        for name, about in declared(settings).items():
            if name in inspect.get_annotations(settings) and name not in without:
                add_flag(group, name, about)


def add_flag(group: _ActionsContainer, name: str, about: Setting) -> None:
    """The checked value is stored under `name`, where `settings.built` finds it."""
    word, text = about.flag or name, about.explained().replace("%", "%%")

    class Store(Action):
        def __call__(self, parser: Any, namespace: Any, value: Any, flag: Any = None) -> None:
            setattr(namespace, name, about.checked(word, about.kind.read(value)))

    flag = word.replace("_", "-")
    how: dict[str, Any] = {"action": Store, "metavar": about.kind.form}
    if about.kind is SWITCH and about.default:
        flag, text, how = f"no-{flag}", f"do not {text}", {"action": "store_false"}
    elif about.kind is SWITCH:
        how = {"action": BooleanOptionalAction if about.default is None else "store_true"}
    default = about.checked(word, about.default)
    group.add_argument(f"--{flag}", dest=name, default=default, help=text, **how)


def reader(name: str, kind: Kind) -> Callable[[str], Any]:
    """A kind as argparse's `type`, for a required argument or for a part of a flag's text."""

    def read(text: str) -> Any:
        try:
            return kind.check(name, kind.read(text))
        except InputError as error:  # argparse would put its own words in the place of ours
            raise ArgumentTypeError(str(error)) from None

    return read
