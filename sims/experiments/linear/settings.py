"""The runs that are asked of `nearmem linear`, and the algorithms that a user names."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from nearmem.host_driver.linear.algorithms import ALGORITHMS, LinearAlgorithm, MaSgd
from nearmem.host_driver.linear.threads import CPU
from nearmem.models import arguments
from nearmem.models.errors import InputError
from nearmem.models.settings import Checked, Kind, setting, several
from nearmem.sims.own_code import (
    load_class,
    name_or_file,
    names_file,
    require_complete,
    require_plain_name,
)

_NAMES = (*ALGORITHMS, CPU)
Choice = str | LinearAlgorithm | type[LinearAlgorithm]
"""A name, a Python file that defines a subclass, the subclass, or an object of it."""


@dataclass(frozen=True, kw_only=True)
class Runs(Checked):
    algo: Choice | Sequence[Choice] = setting(
        "admm",
        several(name_or_file(_NAMES), ",".join(_NAMES)),
        "one run for each; cpu uses no DPUs; FILE.py for your own",
    )
    scheduler: str | None = setting(
        None, Kind("ADDRESS"), "a Dask cluster whose workers run the DPUs' RTL, as tcp://HOST:PORT"
    )


def find_algorithms(
    choice: Choice | Sequence[Choice], local_steps: int | str = 1
) -> list[LinearAlgorithm | str]:
    """The baseline, which is no algorithm for DPUs, stays the name CPU."""
    listed = [choice] if isinstance(choice, str) or not isinstance(choice, Sequence) else choice
    found = [_find(each, local_steps) for each in listed]
    if not found or len({getattr(each, "name", each) for each in found}) < len(found):
        raise InputError("expected at least one algorithm, and a different `name` for each")
    return found


def is_built_in(algorithm: LinearAlgorithm) -> bool:
    return type(algorithm) is type(ALGORITHMS.get(type(algorithm).name))


def _find(choice: Choice, local_steps: int | str) -> LinearAlgorithm | str:
    if isinstance(choice, os.PathLike):
        choice = os.fspath(choice)
    if isinstance(choice, str) and names_file(choice):
        choice = load_class(choice, LinearAlgorithm)
    if isinstance(choice, type) and issubclass(choice, LinearAlgorithm):
        require_complete(choice)
        if issubclass(choice, MaSgd) and choice.__init__ is MaSgd.__init__:
            choice = choice(choice.local_steps or local_steps)
        else:
            choice = choice()
    if not isinstance(choice, LinearAlgorithm):
        name = arguments.choice("algorithm", str(choice), _NAMES)
        return MaSgd(local_steps) if name == MaSgd.name else ALGORITHMS.get(name, CPU)
    require_plain_name("an algorithm", choice.name)
    return choice
