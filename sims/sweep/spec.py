"""A sweep's TOML file, and the command line of each of its points."""

import itertools
import math
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from nearmem.models.errors import InputError
from nearmem.models.machine import Machine
from nearmem.models.text import TomlFile, flattened, read_toml, unknown

FORMAT = 2
STARTS = {1: "recnmp", 2: "default"}
"""For each format, the preset that gives the machine keys that the spec does not."""
MOST_POINTS = 10_000
_KEYS = ("command", "input", "plot", "choose", "options", "grid", "cases")
PROGRAM, BUILD, FOLDER = PROGRAM_KEYS = ("program", "build", "folder")
"""These take the place of `input` for a command that runs a user's program."""
_NOT_FOR_A_POINT = ("out", "resume", "json", "waves", "help")
_PLACEHOLDER = re.compile(r"\{([\w.-]+)\}")


class Setting(NamedTuple):
    """The input, an option or a machine key. An option without `text` is a switch."""

    name: str
    text: str | None

    def with_files(self, replacement: Callable[[str], str | None]) -> "Setting":
        """Offers `replacement` each part of the text that could name a file, the longest first.

        Those are the whole text and its parts between commas, each also without the class of
        `FILE.py:Class` or the name of `NAME=FILE`. `replacement` gives None for what is no file.
        """

        def part(text: str) -> str:
            file, colon, kind = text.rpartition(":")
            name, equals, value = text.partition("=")
            forms = ("", text, ""), ("", file, colon + kind), (name + equals, value, "")
            for before, middle, after in forms:
                if middle.strip() and (new := replacement(middle.strip())):
                    return before + new + after
            return text

        if not self.text or self.name in (PROGRAM, BUILD):
            return self
        if whole := replacement(self.text):
            return Setting(self.name, whole)
        return Setting(self.name, ",".join(map(part, self.text.split(","))))

    def word(self) -> str:
        if self.name == "input":
            return str(self.text)
        if "." in self.name:
            return f"--set={self.name}={self.text}"
        return f"--{self.name}" if self.text is None else f"--{self.name}={self.text}"


@dataclass(frozen=True)
class Point:
    values: dict[str, Any]
    """The point's value on each axis."""
    command: str
    settings: tuple[Setting, ...]

    def argv(self, places: Mapping[str, str] | None = None) -> list[str]:
        """`places` says where each file that the spec names is to be found."""
        moved = [each.with_files(places.get) if places else each for each in self.settings]
        return [*self.command.split(), *(setting.word() for setting in moved)]

    def text_of(self, name: str) -> str:
        return next((each.text or "" for each in self.settings if each.name == name), "")

    def __str__(self) -> str:
        return ", ".join(f"{name} {_text(value)}" for name, value in self.values.items())


@dataclass(frozen=True)
class Spec:
    path: Path
    command: str
    options: dict[str, Any]
    """What all points share, `input` among it."""
    axes: dict[str, list[Any]]
    cases: dict[str, list[dict[str, Any]]]
    """For an axis whose values are only names, what each of them sets."""
    plot: list[str]
    choose: list[str]
    """The axes that, with the runs, make the designs of a map of the fastest."""
    variables: set[str]
    """The names that only fill a `{placeholder}`: the command takes no such option."""
    format: int = FORMAT
    repeated: Collection[str] = ()
    """The options that may be given several times. A list for any other is joined by commas."""

    def config(self) -> dict[str, Any]:
        parts = {"options": self.options, "cases": self.cases, "plot": self.plot}
        chosen = {"choose": self.choose} if self.choose else {}
        return {"format": self.format, "command": self.command, **parts, **chosen}

    def points(self) -> list[Point]:
        """The last axis changes fastest."""
        steps = [list(zip(self.axes[axis], self.changes(axis), strict=True)) for axis in self.axes]
        points, repeated = [], ("input", *self.repeated)
        for parts in itertools.product(*steps):
            values = {axis: value for axis, (value, _) in zip(self.axes, parts, strict=True)}
            changes = {name: value for _, part in parts for name, value in part.items()}
            settings = [
                setting
                for name, value in (self.options | changes).items()
                if name not in self.variables
                for each in (value if isinstance(value, list) and name in repeated else [value])
                for setting in _settings(name, each, self.options | values | changes)
            ]
            settings.sort(key=lambda setting: (setting.name != "input", setting.name))
            points.append(Point(values, self.command, tuple(settings)))
        return points

    def changes(self, axis: str) -> list[dict[str, Any]]:
        """The options and keys that each value of `axis` sets."""
        return self.cases.get(axis) or [{axis: value} for value in self.axes[axis]]


def read_spec(path: Path, options_of: Callable[[str], Collection[str]]) -> Spec:
    """`options_of` names a command's options, without their dashes, or raises InputError."""
    file = read_toml(path)
    version = file.take_format(FORMAT) or FORMAT
    for key in file.values:
        if key not in _KEYS + PROGRAM_KEYS:
            raise InputError(f"{file.at(key)}: {unknown('key', key, _KEYS + PROGRAM_KEYS)}")
    plot = _names(file, "plot", 'columns, such as plot = ["time_s"]')
    choose = [_option(name.lower()) for name in _names(file, "choose", 'axes, or "run"')]
    command, accepted = _command(file, options_of)
    placeholders = _placeholders(file.values)
    names = [*accepted, *sorted(placeholders)]
    options = _table(file, "options", file.values.get("options", {}), names)
    for key in ("input", *PROGRAM_KEYS):
        if key in file.values and key not in accepted:
            own = "`program`" if key == "input" else "`input`"
            raise InputError(f"{file.at(key)}: {command} takes no `{key}`; did you mean {own}?")
        if key in file.values:
            options[key] = _checked(file, key, file.values[key])
    variables = placeholders - {*accepted}
    spec = Spec(path, command, options, *_axes(file, names), plot, choose, variables, version)
    _require_clear_names(spec, placeholders)
    if PROGRAM in accepted:
        _require_commands(spec)
        if FOLDER not in spec.axes:
            options.setdefault(FOLDER, ".")
    for name in choose:
        if name not in (known := ["run", *spec.axes]):
            raise InputError(f"{file.at('choose')}: {unknown('axis', name, known)}")
    if choose and sum(len(v) > 1 for name, v in spec.axes.items() if name not in choose) < 2:
        raise InputError(f"{file.at('choose')}: its map needs two more axes of several values")
    return spec


def _names(file: TomlFile, key: str, expected: str) -> list[str]:
    value = file.values.get(key, [])
    names = value if isinstance(value, list) else [value]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{file.at(key)}: expected {expected}")
    return names


def _command(file: TomlFile, options_of: Callable[[str], Collection[str]]) -> tuple[str, list[str]]:
    """The command's name, and all options and keys that a spec may set for it."""
    if not isinstance(text := file.values.get("command"), str):
        raise InputError(f'{file.at("command")}: expected a line such as command = "pool"')
    command = " ".join(text.lower().split()).removeprefix("nearmem ")
    if command.startswith("upmem "):
        expected = 'command = "upmem", and a line such as program = "bin/host -i 1024"'
        raise InputError(f"{file.at('command')}: expected {expected}")
    try:
        options = options_of(command)
    except InputError as error:
        raise InputError(f"{file.at('command')}: {error}") from None
    keys = dict(flattened(Machine().model_dump()))
    return command, [*["input"] * (PROGRAM not in options), *options, *keys]


def _table(file: TomlFile, section: str, table: Any, names: list[str]) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InputError(f"{file.at(section)}: expected {section} to be a table of key = value")
    values = {}
    for key, value in flattened(table):
        place = section if section.startswith("cases.") else f"{section}.{key}"
        if (name := _option(key.removeprefix("--"))) in _NOT_FOR_A_POINT:
            raise InputError(f"{file.at(place)}: a point takes no --{name}; the sweep saves it")
        if name not in names:
            raise InputError(f"{file.at(place)}: {unknown('option or machine key', name, names)}")
        if name in values:
            raise InputError(f"{file.at(place)}: {name} is given twice; keep one")
        values[name] = _checked(file, place, value)
    return values


def _checked(file: TomlFile, key: str, value: Any, depth: int = 0) -> Any:
    if isinstance(value, list) and value and depth < 2:
        return [_checked(file, key, each, depth + 1) for each in value]
    if isinstance(value, int) or (isinstance(value, str) and value.strip() and "\0" not in value):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return int(value) if value.is_integer() else value
    raise InputError(
        f"{file.at(key)}: expected a number, a text, true, false or a list of them, not {value!r}"
    )


def _axes(
    file: TomlFile, names: list[str]
) -> tuple[dict[str, list[Any]], dict[str, list[dict[str, Any]]]]:
    """The axes of [grid] and then of [cases], and the options that each case sets."""
    grid = _table(file, "grid", file.values.get("grid", {}), names)
    axes = {name: each if isinstance(each, list) else [each] for name, each in grid.items()}
    for name, values in axes.items():
        if len(set(map(_text, values))) < len(values):
            raise InputError(f"{file.at(f'grid.{name}')}: expected each value of {name} once")
    cases, tables = {}, file.values.get("cases", {})
    for key, table in tables.items() if isinstance(tables, dict) else [("", None)]:
        if not (isinstance(table, dict) and table) or (axis := _option(key)) in axes:
            raise InputError(
                f"{file.at(f'cases.{key}')}: expected [cases.AXIS], with a name of its own, "
                "and under it lines such as gen3x8 = { pcie.generation = 3, pcie.lanes = 8 }"
            )
        axes[axis] = [
            int(name) if re.fullmatch("[1-9][0-9]{,17}", name) else name for name in table
        ]
        cases[axis] = [
            _table(file, f"cases.{key}.{name}", each, names) for name, each in table.items()
        ]
    if not axes:
        raise InputError(f"{file.path}: expected a [grid] of lists, such as ranks = [1, 2, 4]")
    if (count := math.prod(map(len, axes.values()))) > MOST_POINTS:
        raise InputError(f"{file.at('grid')}: {count:,} points, over the limit of {MOST_POINTS:,}")
    return axes, cases


def _require_clear_names(spec: Spec, placeholders: set[str]) -> None:
    """One axis at most sets each name, and each point has a value for each placeholder."""
    taken = spec.options.keys() & spec.axes.keys() - spec.cases.keys()
    varied: set[str] = set()
    everywhere = {*spec.options, *spec.axes}
    for axis in spec.axes:
        names = [set(change) for change in spec.changes(axis)]
        taken |= varied & set.union(*names)
        varied |= set.union(*names)
        everywhere |= set.intersection(*names)
    if taken:
        raise InputError(f"{spec.path}: {min(taken)} is given twice; keep one")
    if absent := placeholders - everywhere:
        name = min(absent)
        cause = (
            "some cases lack it" if name in varied else unknown("axis", name, sorted(everywhere))
        )
        raise InputError(f"{spec.path}: {{{name}}}: {cause}")


def _require_commands(spec: Spec) -> None:
    tables = [spec.options, *(change for axis in spec.axes for change in spec.changes(axis))]
    if not any(PROGRAM in table for table in tables):
        raise InputError(f'{spec.path}: expected a line such as program = "bin/host -i 1024"')
    for name, table in itertools.product(PROGRAM_KEYS, tables):
        if not isinstance(table.get(name, ""), str):
            raise InputError(f"{spec.path}: expected {name} to be one text, not {table[name]!r}")


def _placeholders(value: Any) -> set[str]:
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return set().union(*map(_placeholders, parts))
    return {_option(name.lower()) for name in _PLACEHOLDER.findall(str(value))}


def _settings(name: str, value: Any, variables: Mapping[str, Any]) -> Iterator[Setting]:
    def filled(placeholder: re.Match[str]) -> str:
        text = _text(variables[_option(placeholder[1].lower())])
        return shlex.quote(text) if name in (PROGRAM, BUILD) else text

    if isinstance(value, bool) and name != "input" and "." not in name:
        yield from [Setting(name, None)] * value
    else:
        yield Setting(name, _PLACEHOLDER.sub(filled, _text(value)))


def _option(name: str) -> str:
    return name if "." in name else name.replace("_", "-")


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
