"""The command that repeats an option's run in RTL."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from nearmem.host_driver.data import ReadOptions
from nearmem.models.errors import InputError
from nearmem.models.machine import Machine, load_machine
from nearmem.models.machine.prices import host_usd
from nearmem.models.settings import declared
from nearmem.sims.experiments.embed.settings import EmbedSettings
from nearmem.sims.experiments.plan.tried import Tried
from nearmem.sims.experiments.pool.settings import PoolJob
from nearmem.sims.setup import Setup
from nearmem.sims.unused_keys import unused_keys


def command(tried: Tried, trace: str, reading: ReadOptions, mine: str | None, seed: int) -> str:
    """`mine` is what the user gave as `--machine`."""
    option, machine = tried.option, tried.option.machine
    name, settings = ("embed", EmbedSettings) if option.gpus else ("pool", PoolJob)
    if option.gpus:  # so that it counts the same dollars
        machine = machine.changed("host", price_usd=host_usd(machine, machine.host_gib))
    unused = {*unused_keys(machine, name, option.config)}
    ways = [_machine_flags(machine, mine, unused)]
    with suppress(InputError):  # a card and an expander do not combine
        ways.append(_machine_flags(machine, ",".join(filter(None, [mine, option.preset])), unused))
    words = [
        *_flags(settings, tried.flags),
        *_flags(ReadOptions, asdict(reading)),
        *_flags(Setup, {"seed": seed}),
        *min(ways, key=len),
    ]
    return shlex.join(["nearmem", name, "./" * trace.startswith("-") + trace, *words])


def _flags(settings: type, values: Mapping[str, Any]) -> Iterator[str]:
    """Those that differ from their defaults."""
    for name, about in declared(settings).items():
        if (value := values.get(name, about.default)) == about.default:
            continue
        flag = (about.flag or name).replace("_", "-")
        if isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}"
        else:
            is_several = isinstance(value, list | tuple)
            yield from (
                f"--{flag}",
                ",".join(value) if is_several else str(getattr(value, "name", value)),
            )


def _machine_flags(machine: Machine, source: str | None, unused: set[str]) -> list[str]:
    words = []
    for key, value in machine.differences(load_machine(source)).items():
        if key not in unused:
            words += ["--set", f"{key}={str(value).lower().removesuffix('.0')}"]
    return ["--machine", source, *words] if source else words
