"""Gives the expressions of an Amaranth design the names that they have in its source."""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from amaranth.hdl import Const, Fragment, Module, Signal, Value

_PACKAGE = "nearmem.hdl."


def name_variables(component: Any) -> None:
    """Elaborates `component` ahead of its conversion. Each local variable that holds an expression
    becomes a net of that name: `fits = span <= room` shows in a waveform as `fits`.

    The nets drive nothing, so the logic stays as it is. Simulators are built without them.
    """
    found: list[dict[int, tuple[str, Value]]] = []  # for each `elaborate` that is under way

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        if not frame.f_globals.get("__name__", "").startswith(_PACKAGE):
            return None
        if frame.f_code.co_name == "elaborate":
            found.append({})
        frame.f_trace_lines = False
        return on_return if found else None

    def on_return(frame: FrameType, event: str, result: Any) -> Any:
        if event == "return":
            for name, value in _expressions(frame, result):
                found[-1].setdefault(id(value), (name, value))
            if frame.f_code.co_name == "elaborate":
                _add_nets(result, list(found.pop().values()))
        return on_return

    earlier = sys.gettrace()
    sys.settrace(on_call)
    try:
        fragment = Fragment.get(component, None)
    finally:
        sys.settrace(earlier)
    fragment.origins = ()  # or the conversion would count the component twice
    component.elaborate = lambda platform: fragment


def _expressions(frame: FrameType, result: Any) -> Iterator[tuple[str, Value]]:
    """A function's arguments and its result are left for its caller to name."""
    code = frame.f_code
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    if code.co_name.startswith("<"):  # a comprehension
        return
    for name, value in frame.f_locals.items():
        is_expression = isinstance(value, Value) and not isinstance(value, Signal | Const)
        if is_expression and len(value) and value is not result and name not in arguments:
            yield name, value


def _add_nets(module: Any, expressions: list[tuple[str, Value]]) -> None:
    if isinstance(module, Module):
        for name, value in expressions:
            module.d.comb += Signal(len(value), name=name).eq(value)
