"""One cache for the coefficients that `--engine model` measures on the RTL."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from nearmem.host_driver import progress
from nearmem.host_driver.cache import cached
from nearmem.sims.identity import simulator
from nearmem.sims.setup import Stopwatch


def fitted(block: str, inputs: Iterable[str], measure: Callable[[], Any]) -> Any:
    """What `measure` gives for these `inputs`, in JSON's types. It is measured only once."""

    def build(folder: Path) -> None:
        with progress.task(f"Fitting the {block} model to the RTL (once)"):
            (folder / "fit.json").write_text(json.dumps(measure()))

    with Stopwatch.paused():
        folder = cached(f"{block}-fit", [simulator(), *inputs], build)
        return json.loads((folder / "fit.json").read_text())
