"""From what a user names as data, to a learner that is ready to train."""

import hashlib
import inspect
import os
from pathlib import Path
from typing import Any

import numpy as np

from nearmem.host_driver import data as readers
from nearmem.host_driver import progress
from nearmem.host_driver.data.limits import require_memory
from nearmem.host_driver.data.options import Files, ReadOptions
from nearmem.host_driver.data.types import ClickLog, Trace
from nearmem.host_driver.embedding.store import Tuning
from nearmem.models.errors import InputError
from nearmem.models.learners import LEARNERS, Learner, Options
from nearmem.sims.experiments.embed.settings import TAKES, family

_COPIES_OF_A_STEP = 12  # buffers, outboxes and temporaries
_BYTES_PER_KEY = 100  # the scheduler's own arrays
_COPIES_OF_A_TABLE = 5  # host, devices, reference, result


def read_for(
    learner: type[Learner], source: Any, test: Files | None, options: ReadOptions | None, seed: int
) -> tuple[Any, Any]:
    """The training and test data. What is no file or generator's text is passed on as it is."""
    if family(learner) == "lookup" and isinstance(source, dict | np.ndarray | list):
        return readers.read_trace(source, options, seed), test
    if (name := family(learner)) is None or not isinstance(source, str | os.PathLike):
        return source, test
    is_generator = readers.is_generator(source)
    if test and (is_generator or name == "lookup"):
        raise InputError("--test has no use with a generator or with --learner lookup")
    if is_generator:
        if readers.TraceGenerator not in TAKES[name]:
            raise InputError(f"{name} needs a file; generators serve lookup and dlrm")
        generator = readers.parse_generator(str(source), seed)
        progress.note(generator.description)
        return generator, None
    if name == "transe":
        return readers.read_triples(source, test, options), None
    if name == "mf":
        return readers.read_ratings(source, test, options)
    if name == "dlrm":
        return readers.read_click_log(source, test, options)
    return readers.read_trace(source, options, seed), None


def build_learner(kind: type[Learner], data: Any, test: Any, options: Options) -> Learner:
    """Refuses a job that this computer cannot hold, before the memory is taken."""
    if name := family(kind):
        types = TAKES[name]
        if not isinstance(data, types):
            raise InputError(
                f"{name} takes a file or a {types[0].__name__}, not a {type(data).__name__}"
            )
        if test is not None and not (name in ("mf", "dlrm") and isinstance(test, type(data))):
            raise InputError(f"{name} cannot be tested on a {type(test).__name__}")
    least_keys = options.devices * (options.batch or 1) * _keys_per_sample(data)
    _require_step_memory(least_keys, options.dim or kind.DIM)
    learner = _construct(kind, data, test, options)
    _require_step_memory(keys_per_step(learner), learner.dim)
    named_rows = sum(table.rows for table in learner.tables if table.ids is not None)
    size_bytes = _COPIES_OF_A_TABLE * named_rows * 4 * learner.dim
    require_memory(f"{named_rows:,} rows of dim {learner.dim}", size_bytes)
    return learner


def require_window_memory(learner: Learner, tuning: Tuning, *, values: bool) -> None:
    """The steps in view have their keys worked out and their rows loaded, and writes pile up."""
    keys, row_bytes = keys_per_step(learner), 4 * learner.dim * values
    in_view = min(tuning.lookahead, learner.steps) * keys
    loaded = min(in_view, int(learner.first_keys[-1]))
    pending = min(tuning.backlog, learner.steps) * keys
    require_memory(
        f"a look-ahead of {tuning.lookahead:,} steps and a backlog of {tuning.backlog:,}",
        (in_view + tuning.backlog * keys) * _BYTES_PER_KEY + (loaded + pending) * row_bytes,
    )


def job_data(learner: Learner, data: Any, test: Any) -> list[Any]:
    """What tells this data from any other. A user's learner reads its files itself."""
    if type(learner) in LEARNERS.values():
        return [data, test]
    named = [data, *(test if isinstance(test, list) else [test])]
    tables = [(table.name, table.rows, table.ids) for table in learner.tables]
    return [type(learner), [_content(each) for each in named], tables]


def keys_per_step(learner: Learner) -> int:
    return sum(len(batch.keys) for batch in learner.batches(0))


def _construct(kind: Any, data: Any, test: Any, options: Options) -> Learner:
    if test is not None and "test" not in inspect.signature(kind).parameters:
        raise InputError(f"{kind.__name__} takes no `test`, so --test has no use")
    try:
        learner: Learner = kind(data, options) if test is None else kind(data, options, test=test)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    if not hasattr(learner, "steps") or not getattr(learner, "tables", None):
        raise InputError(f"{kind.__name__} must call Learner.__init__, and then set `tables`")
    return learner


def _content(source: Any) -> Any:
    if not (isinstance(source, str | os.PathLike) and os.access(source, os.R_OK)):
        return source
    if (path := Path(source)).is_dir():
        return [_content(each) for each in sorted(path.iterdir()) if each.is_file()]
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _keys_per_sample(data: Any) -> int:
    if isinstance(data, readers.TraceGenerator):
        return sum(data.bag_sizes)
    trace = data.trace if isinstance(data, ClickLog) else data
    if isinstance(trace, Trace):
        return max(sum(len(table.indices) for table in trace.tables) // max(len(trace), 1), 1)
    return 1


def _require_step_memory(keys: int, dim: int) -> None:
    require_memory(
        f"a step of {keys:,} keys at dim {dim}", _COPIES_OF_A_STEP * keys * (4 * dim + 32)
    )
