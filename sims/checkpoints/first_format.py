"""Checkpoints of format 1, which the releases up to 0.3.0 wrote.

They hold the whole machine, but not the presets and keys that the command named. So
`first_presets.json` records what each preset set in those releases, with null for a key whose value
differed between them. It never changes.
"""

import hashlib
import json
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import CellType, CodeType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from nearmem.host_driver.cache import fingerprint
from nearmem.host_driver.checkpoint import differences
from nearmem.host_driver.data import types
from nearmem.models.machine.files import Named, load_machine
from nearmem.models.text import flattened
from nearmem.sims.identity import SHOWN_DIGITS, file_digests, stored_version
from nearmem.sims.own_code import own_classes

MACHINE = "recnmp"
"""The default machine of those releases."""
_FIRST_RELEASE = ("default", "ddr4-2400", "ddr4-3200", "fpga", "a30", "rtx3090", "rtx4090")


def upgraded(header: Mapping[str, Any]) -> dict[str, Any]:
    """The header as format 2 has it. What the command named and left out is not known."""
    identity = dict(header["identity"])
    version, machine = stored_version(identity), identity.pop("machine")
    if "rates" in identity:  # `linear` kept two later options in the keys that it had
        identity["data"], _, shards = identity["data"].partition(", ")
        identity |= {"rate": identity["rates"][0]} | ({"shards": shards} if shards else {})
        if str(identity["code"]).endswith("local steps"):
            identity["code"] = None
    return {"identity": identity, "machine": machine, "versions": [version], "named": None}


def machine_changes(stored: Mapping[str, Any], named: Named) -> list[str]:
    """How the `stored` machine differs from what the `named` one was in those releases."""
    presets = json.loads(Path(__file__).with_name("first_presets.json").read_bytes())
    existed = presets if "energy" in stored else [MACHINE, *_FIRST_RELEASE]
    if later := [name for name in named.presets if name not in existed]:
        return [f"it is older than the preset {later[0]}"]
    meant: dict[str, Any] = {}
    for name in (MACHINE, *named.presets):
        meant |= presets[name]
    meant = {key: value for key, value in meant.items() if value is not None}
    plain, own = (
        dict(flattened(load_machine(",".join(named.presets), keys, start=MACHINE).model_dump()))
        for keys in ({}, named.keys)
    )
    if "host.memory_gb_per_s" in named.keys:
        meant["host.same_dram"] = own["host.same_dram"]
    meant |= {key: own[key] for key in named.keys}
    if meant["host.same_dram"]:
        del meant["host.memory_gb_per_s"]  # it follows from the DRAM
    # A key that was added since had its default.
    then = {key: plain[key] for key in named.keys} | dict(flattened(stored))
    return differences(then, meant, "machine.")


def other_fingerprint(data: Any) -> str:
    """Releases 0.2.0 and 0.3.0 also hashed the `batch` of a trace that has none."""
    return types.fingerprint(data, counted=["batch"])


def code_digests(code: Iterable[object]) -> str:
    """What those releases stored for a user's classes, or objects of them."""
    return ", ".join(_code_digest(each) for each in code if own_classes(each))


def _code_digest(code: object) -> str:
    """The class's name, and a hash of its files, its members and the object's attributes."""
    parts: list[Any] = []
    for kind, file in own_classes(code).items():
        parts.append(file and list(file_digests({"": file}).values()))
        # A class from a notebook has no file, and one that a function makes has values of its own.
        members = {key: each for key, each in vars(kind).items() if not key.startswith("_abc")}
        parts.append({key: each for key, each in members.items() if key != "__module__"})
    if not isinstance(code, type):
        parts.append(getattr(code, "__dict__", None))
    name = (code if isinstance(code, type) else type(code)).__name__
    return f"{name} {fingerprint(_described(parts, depth=8))[:SHOWN_DIGITS]}"


def _described(value: Any, depth: int) -> Iterator[str]:
    """Texts that are the same in every process. What has no such text counts by its type only."""
    yield type(value).__name__
    if value is None or isinstance(value, str | int | float):
        yield json.dumps(value)
    elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        yield hashlib.sha256(value.tobytes()).hexdigest()
    elif depth and isinstance(value, list | tuple | dict):
        for each in value.items() if isinstance(value, dict) else value:
            yield from _described(each, depth - 1)
    elif depth and isinstance(value, SimpleNamespace | Namespace):
        yield from _described(vars(value), depth - 1)
    elif depth and is_dataclass(value):
        yield from _described(
            [getattr(value, each.name, None) for each in fields(value)], depth - 1
        )
    elif depth and isinstance(value, FunctionType):
        # An empty cell stands for a variable that was never set.
        captured = [cell.cell_contents for cell in value.__closure__ or () if cell != CellType()]
        yield from _described([value.__code__, value.__defaults__, captured], depth - 1)
    elif depth and isinstance(value, set | frozenset):
        yield from sorted("".join(_described(each, depth - 1)) for each in value)
    elif isinstance(value, staticmethod | classmethod | property):
        function = value.fget if isinstance(value, property) else value.__func__
        yield from _described(function, depth)
    elif isinstance(value, CodeType):
        yield from (value.co_code.hex(), *value.co_names)
        yield from _described(value.co_consts, depth=8)
