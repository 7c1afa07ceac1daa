"""Machine descriptions from presets, files and `--set`, and back to TOML."""

import logging
import os
import re
import reprlib
import textwrap
import tomllib
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from nearmem.models.errors import InputError
from nearmem.models.machine.description import Machine
from nearmem.models.machine.section import Section
from nearmem.models.text import flattened, printable, read_toml, unknown

FORMAT = 2
_STARTS = {1: "recnmp", 2: "default"}
"""For each format, the preset that gives the keys that a file does not name."""
_FOREIGN = {".ini": "DRAMsim3", ".yaml": "Ramulator", ".yml": "Ramulator"}
_PRESETS = Path(__file__).parent / "presets"
_DEFAULT = Machine()
_HOST_BANDWIDTH = "host.memory_gb_per_s"

MachineSource = Machine | str | os.PathLike[str] | Mapping[str, object] | None
Settings = Mapping[str, object] | Iterable[str]


class _Setting(NamedTuple):
    key: str
    value: object
    place: str = ""
    """The file and line that it comes from, if any."""
    is_measured: bool = False


class _Layer(NamedTuple):
    """What one file, dict or list of settings changes."""

    settings: list[_Setting]
    start: str = ""
    """The preset that it starts from, or nothing if it only changes another machine."""
    unversioned: Path | None = None
    """The file, if it does not state its format."""


class Named(NamedTuple):
    """What a user has said about a machine: presets, and then keys. It holds none of our values."""

    presets: list[str]
    keys: dict[str, object]


def presets() -> dict[str, str]:
    """Each preset's name, and the line that describes it."""
    return {
        path.stem: path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")
        for path in sorted(_PRESETS.glob("*.toml"))
    }


def preset_keys(name: str) -> dict[str, object]:
    """The keys that the preset names itself."""
    return {each.key: each.value for each in _from_file(_preset(name))[-1].settings}


def load_machine(
    source: MachineSource = None, settings: Settings = (), *, start: str = "default"
) -> Machine:
    """The machine named by `source`, with `settings` applied.

    `source` is a Machine, a preset's name, a TOML file, or a dict of keys, nested or dotted.
    Presets and files combine, as in "server,rtx4090": each changes only the keys that it names,
    and the last one wins. `settings` is such a dict too, or lists `section.key=value` texts.

    The first file's format says which machine gives the keys that nothing names. Where there is
    no such file, the preset `start` gives them.
    """
    changes = _from_dict(settings).settings if isinstance(settings, Mapping) else _parse(settings)
    if isinstance(source, Machine):
        return _changed(source, [changes])
    if isinstance(source, Mapping):
        layers = [_from_dict(source)]
    elif isinstance(source, str | os.PathLike):
        layers = [layer for path in machine_files(source) for layer in _from_file(path)]
    elif source is None:
        layers = []
    else:
        raise InputError(
            f"machine = {reprlib.repr(source)}: expected a preset's name, a TOML file, "
            "a dict of keys or a Machine"
        )
    first = next((layer for layer in layers if layer.start), _Layer([], start))
    layers = [*_from_file(_preset(first.start)), *layers]
    machine = _changed(_DEFAULT, [*(layer.settings for layer in layers), changes])
    if first.unversioned:
        _name_the_start(first.unversioned)
    return machine


def named_by(source: str | None, settings: Iterable[str]) -> Named:
    """What `--machine` and `--set` name. A file counts by its keys, and by the preset that it
    extends or that its format starts from."""
    names, keys, starts = list[str](), dict[str, object](), list[str]()
    for path in machine_files(source) if source else ():
        *ours, last = layers = _from_file(path)
        if path.parent == _PRESETS:
            names, ours, last = [*names, path.stem], layers, _Layer([])
        elif ours:
            names.append(str(read_toml(path).values["extends"]).lower())
        starts += [each.start * (each is last) for each in layers if each.start]
        replaced = {each.key for layer in ours for each in layer.settings}
        keys = {key: value for key, value in keys.items() if key not in replaced}
        keys |= {each.key: each.value for each in last.settings}
    keys |= {each.key.lower(): each.value for each in _parse(settings)}
    return Named([*filter(None, starts[:1]), *names], keys)


def machine_files(source: str | os.PathLike[str]) -> list[Path]:
    """The files that `--machine` names, in order. A preset is one of the package's own."""
    text = os.fspath(source) or "default"
    if os.path.isfile(text):  # noqa: PTH113 (it never raises)
        return [Path(text)]
    if "," in text and isinstance(source, str):
        names = [name.strip() for name in text.split(",")]
        return [path for name in names if name for path in machine_files(name)]
    return [Path(text) if text.lower().endswith(".toml") else _preset(text)]


def machine_toml(machine: Machine) -> str:
    """A file that describes `machine`, with every key explained."""
    import tomlkit  # no run needs it

    lines = [f"format = {FORMAT}"]
    for name, section in machine:
        lines += ["", *_comment(type(section).__doc__), f"[{name}]"]
        for key, explanation in section.explanations().items():
            lines += _comment(explanation)
            is_derived = f"{name}.{key}" == _HOST_BANDWIDTH and machine.host.same_dram
            value = tomlkit.item(getattr(section, key)).as_string()
            lines.append(f"{'# ' * is_derived}{key} = {value}")
    return "\n".join(lines) + "\n"


def _comment(text: str | None) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(" ".join((text or "").split()), 96)]


def _preset(name: str) -> Path:
    if name.lower() not in presets():
        raise unknown("machine preset", name.lower(), presets())
    return _PRESETS / f"{name.lower()}.toml"


def _from_file(path: Path) -> list[_Layer]:
    """The layers of the preset that the file extends, if any, and then its own."""
    try:
        file = read_toml(path)
    except InputError:
        if (tool := _FOREIGN.get(path.suffix.lower())) is None:
            raise
        raise InputError(
            f"{path}: {tool}'s format is not read; expected TOML. Print a description with "
            "`nearmem machine`, and copy your timings into its section [dram]"
        ) from None
    version = file.take_format(FORMAT)
    layers = []
    if "extends" in file.values:
        try:
            layers = _from_file(_preset(str(file.values.pop("extends"))))
        except InputError as error:
            raise InputError(f"{file.at('extends')}: {error}") from None
    place = (lambda key: str(path)) if path.parent == _PRESETS else file.at  # lines take time
    if not isinstance(measured := file.values.pop("measured", []), list):
        raise InputError(f"{file.at('measured')}: measured = {measured!r}: expected a list of keys")
    settings = [
        _Setting(key, value, place(key), key in measured) for key, value in flattened(file.values)
    ]
    # A preset of GPUs, of a card or of DPU options leaves the rest to whatever it is combined with.
    is_part = path.parent == _PRESETS and version == FORMAT
    return [
        *layers,
        _Layer(settings, "" if is_part else _STARTS[version or 1], None if version else path),
    ]


@cache  # once for each file
def _name_the_start(path: Path) -> None:
    logging.getLogger("nearmem").warning(
        "nearmem: %s states no format, so the keys that it does not name are those of the preset "
        "recnmp. Begin it with `format = 2` for those of server, or `format = 1` to keep these.",
        printable(str(path)),
    )


def _from_dict(table: Mapping[Any, object], prefix: str = "") -> _Layer:
    settings, start = [], ""
    for key, value in table.items():
        if isinstance(value, Section):
            value = value.model_dump()
        if isinstance(value, Mapping):
            settings += _from_dict(value, f"{prefix}{key}.").settings
        elif (prefix, key) == ("", "format") and isinstance(value, int) and value in _STARTS:
            start = _STARTS[value]
        elif (prefix, key) != ("", "measured"):
            plain = value.item() if isinstance(value, np.generic) else value
            settings.append(_Setting(f"{prefix}{key}", plain))
    return _Layer(settings, start)


def _parse(texts: object) -> list[_Setting]:
    if isinstance(texts, str) or not isinstance(texts, Iterable):
        texts = [] if texts is None else [texts]
    settings = []
    for text in texts:
        key, equals, value = (part.strip() for part in str(text).partition("="))
        if not equals:
            raise InputError(f"cannot set {text!r}: expected section.key=value")
        settings.append(_Setting(key, _value(value)))
    return settings


def _value(text: str) -> object:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text  # a bare word, such as `software`


def _changed(machine: Machine, layers: Iterable[list[_Setting]]) -> Machine:
    sections: dict[str, dict[str, Any]] = machine.model_dump()
    places: dict[str, str] = {}
    given, measured = set(machine.given_keys), set(machine.measured_keys)
    for layer in layers:
        if any(setting.key.lower() == _HOST_BANDWIDTH for setting in layer):
            sections["host"]["same_dram"] = False
        for name, value, place, is_measured in layer:
            try:
                is_change = _assign(sections, name, value)
            except InputError as error:
                raise InputError(_placed(place, str(error))) from None
            places.pop(name.lower(), None)
            places[name.lower()] = place
            if is_measured:
                measured.add(name.lower())
            elif is_change:
                measured.discard(name.lower())
            if place.startswith(str(_PRESETS)):
                given.discard(name.lower())
            elif is_change or is_measured:
                given.add(name.lower())
    try:
        changed = Machine.model_validate(sections)
    except ValidationError as error:
        problems = (_placed(_blamed(each, places), _describe(each)) for each in error.errors())
        raise InputError("; ".join(problems)) from None
    changed._given_keys, changed._measured_keys = frozenset(given), frozenset(measured)
    return changed


def _assign(sections: dict[str, dict[str, Any]], name: str, value: object) -> bool:
    """Tells whether the key had another value before."""
    section, _, key = name.lower().partition(".")
    if key not in sections.get(section, ()):
        raise unknown("machine key", name, dict(flattened(sections)))
    default = getattr(getattr(_DEFAULT, section), key)
    if isinstance(value, str) and not isinstance(default, str):
        value = _value(value.lower())  # a number or a switch, in quotes
    if isinstance(value, bool) and not isinstance(default, bool):
        raise InputError(f"{name} = {str(value).lower()}: this key is not a switch")
    before = sections[section][key]
    sections[section][key] = value.lower() if isinstance(value, str) else value
    return not isinstance(value, int | float | str) or sections[section][key] != before


def _blamed(problem: Mapping[str, Any], places: Mapping[str, str]) -> str:
    """Where the bad key was set. If two keys conflict, it is the one that was set last."""
    section, *keys = problem["loc"] or [""]
    named = {f"{section}.{key}" for key in keys[:1] or re.findall(r"\w+", problem["msg"])}
    return next((places[key] for key in reversed(list(places)) if key in named), "")


def _placed(place: str, message: str) -> str:
    return f"{place}: {message}" if place else message


def _describe(problem: Mapping[str, Any]) -> str:
    place = ".".join(map(str, problem["loc"][:2])) or "machine"
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if len(problem["loc"]) < 2:
        return f"{place}: {reason}"
    return f"{place} = {problem['input']!r}: {reason}"
