"""What a worker does with one point."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from distributed import get_worker
from threadpoolctl import threadpool_limits

from nearmem.models.errors import NearmemError, ToolError
from nearmem.sims.identity import simulator
from nearmem.sims.result import Result
from nearmem.sims.sweep.spec import Point

OUTSIDE = "outside_files"
"""In a result's `config`: the digest of each DPU program that a point loaded from elsewhere."""
Simulate = Callable[[Sequence[str]], Result]
"""Runs a command line. Workers import it, so it is a function of some module."""


class Outcome(NamedTuple):
    result: dict[str, Any] | None = None
    error: str | None = None
    exit_status: int = 0

    @classmethod
    def of_failure(cls, error: BaseException) -> "Outcome":
        if isinstance(error, NearmemError):
            return cls(None, str(error), error.exit_status)
        return cls(None, f"{type(error).__name__}: {error}", NearmemError.exit_status)


def run_point(
    simulate: Simulate,
    point: Point,
    places: Mapping[str, str],
    shipment: str | None,
    expected: str,
) -> Outcome:
    """`places` are absolute, or else below this worker's folder for the `shipment`.

    `expected` is the client's `simulator()`, under which the result will be stored.
    """
    if simulator() != expected:
        reason = "a worker's nearmem differs from this one; install the same there, and restart it"
        return Outcome.of_failure(ToolError(reason))
    if shipment:
        folder = Path(get_worker().local_directory, shipment)
        places = {name: str(folder / place) for name, place in places.items()}
    # The limit is never lifted: on a worker of several threads, another run may still need it.
    threadpool_limits(1)
    try:
        outcome = Outcome(simulate(point.argv(places)).to_json())
    except (Exception, SystemExit) as error:
        outcome = Outcome.of_failure(error)
    # Files get back the names that the spec gave them.
    text = json.dumps(outcome)
    for name, place in sorted(places.items(), key=lambda each: -len(each[1])):
        text = text.replace(json.dumps(place)[1:-1], json.dumps(name)[1:-1])
    return Outcome(*json.loads(text))
