"""Readers and generators. docs/reference/inputs.md says how a file is recognised."""

import importlib
from typing import TYPE_CHECKING, Any

# Each name loads its module at first use: a generator needs no Arrow, and `--help` no SciPy.
_HOMES = {
    "ReadOptions": "options",
    "TraceGenerator": "generators",
    "is_generator": "generators",
    "parse_generator": "generators",
    "read_click_log": "clicks",
    "read_labelled": "labelled",
    "read_ratings": "ratings",
    "read_trace": "traces",
    "read_triples": "triples",
    "write_trace": "traces",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from nearmem.host_driver.data.clicks import read_click_log as read_click_log
    from nearmem.host_driver.data.generators import TraceGenerator as TraceGenerator
    from nearmem.host_driver.data.generators import is_generator as is_generator
    from nearmem.host_driver.data.generators import parse_generator as parse_generator
    from nearmem.host_driver.data.labelled import read_labelled as read_labelled
    from nearmem.host_driver.data.options import ReadOptions as ReadOptions
    from nearmem.host_driver.data.ratings import read_ratings as read_ratings
    from nearmem.host_driver.data.traces import read_trace as read_trace
    from nearmem.host_driver.data.traces import write_trace as write_trace
    from nearmem.host_driver.data.triples import read_triples as read_triples


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
