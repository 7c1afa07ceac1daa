"""What a page begins with: the data, the machine and the sizes that its figures are about."""

from collections.abc import Mapping, Sequence
from typing import Any

from nearmem.models.machine import Machine, load_machine
from nearmem.models.machine.files import presets
from nearmem.models.text import flattened
from nearmem.sims.report.quantities import quantity

Config = Mapping[str, Any]

_DATA = ("train", "trace", "data", "sources", "program", "command", "description")
_SIZES = {
    "dpus": "{} DPU{s}",
    "tasklets": "{} tasklet{s}",
    "devices": "{} device{s}",
    "ranks": "{} rank{s}",
    "dim": "rows of {} value{s}",
    "batch": "batches of {}",
    "epochs": "{} epoch{s}",
    "steps": "{} step{s}",
    "qps": "{} request{s} a second",
}
_METHODS = ("learner", "loss", "optimizer", "mode", "row_format", "placement", "shards")
_ENGINES = {"rtl": "RTL, clocked cycle by cycle", "model": "the model", "board": "a board"}
_MOST_KEYS = 12


def opening(configs: Sequence[Config]) -> dict[str, str]:
    """Lines by their headings. Of a sweep's several `configs`, it says what they have in common."""
    config = _common(configs)
    if config.get("host_memory") == ["plain"]:
        config.pop("ranks", None)  # such a run has none
    if config.get("train") is False:
        config.pop("optimizer", None)
    sizes = (
        form.format(quantity(key, config[key]), s="s" * (config[key] != 1))
        for key, form in _SIZES.items()
        if config.get(key) is not None
    )
    methods = (f"{key.replace('_', ' ')} {config[key]}" for key in _METHODS if config.get(key))
    engine = _ENGINES.get(str(config.get("engine")), "")
    machines = [each["machine"] for each in configs if isinstance(each.get("machine"), dict)]
    data = dict.fromkeys(filter(None, (_words(config.get(key)) for key in _DATA)))
    lines = {
        # A file's name is left out where a description begins with it.
        "Data": "; ".join(a for a in data if not any(b.startswith(f"{a} (") for b in data)),
        "Machine": _machine(_common([dict(flattened(each)) for each in machines])),
        "Sizes": ", ".join(sizes),
        "Method": ", ".join(methods),
        "Time from": engine + ", without the values" * bool(config.get("timing_only")),
    }
    return {heading: text for heading, text in lines.items() if text}


def _common(configs: Sequence[Config]) -> dict[str, Any]:
    first, *others = configs or [{}]
    return {k: v for k, v in first.items() if all(other.get(k) == v for other in others)}


def _words(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(str, value))
    return value if isinstance(value, str) else ""


def _machine(keys: Mapping[str, Any]) -> str:
    """The presets that come nearest to a machine, and the keys in which it differs from them."""
    if not keys:
        return ""

    def differing(machine: Machine) -> list[str]:
        own = dict(flattened(machine.model_dump()))
        return [key for key, value in keys.items() if own.get(key, value) != value]

    known, chosen = presets(), list[str]()
    names = ["recnmp", *known]  # ddr4-2400 is the same machine, and the first of equals is taken
    left = differing(Machine())
    while left:
        trials = {}
        for name in names:
            try:
                trials[name] = differing(load_machine(",".join([*chosen, name])))
            except ValueError:
                continue  # these presets do not combine
        best = min(trials, key=lambda name: len(trials[name]))
        # One key in common with a preset is chance, unless the preset is then all of the machine.
        if trials[best] and len(trials[best]) > len(left) - 2:
            break
        chosen, left = [*chosen, best], trials[best]
    if load_machine(",".join(chosen)) != load_machine(",".join(chosen), start="recnmp"):
        chosen.insert(0, "server")  # at most its GPUs were changed
    text = " and ".join(f"{name} ({known[name].rstrip('.')})" for name in chosen)
    changes = ", ".join(f"{key} = {keys[key]}" for key in left[:_MOST_KEYS])
    more = f" and {len(left) - _MOST_KEYS} more keys" * (len(left) > _MOST_KEYS)
    return text + f", with {changes}{more}" * bool(left)
