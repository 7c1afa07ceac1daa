"""Sees every use of a table's weight, and changes the outcome of none.

A weight's class is swapped for one that PyTorch consults on each operation. So subclasses of the
modules, shared weights and direct calls of `torch.nn.functional` are all seen.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from nearmem.torch.lookups import Call, as_call
from nearmem.torch.weights import Weight

# These attributes give the weight's values. All others, and these methods, tell nothing of them.
_VIEWS = {"data", "T", "mT", "H", "mH", "real"}
_HARMLESS = {"__len__", "__hash__", "size", "dim", "ndimension", "numel", "nelement", "stride"}
_HARMLESS |= {"is_floating_point", "is_contiguous", "is_complex", "element_size", "requires_grad_"}
_HARMLESS |= {"register_hook", "register_post_accumulate_grad_hook", "backward", "grad"}
# These read no row themselves. Saving a model goes through them, and so does writing by hand.
_ALIASES = {"data", "detach"}
# These go over all rows in place, however few they change.
_CONSTRAINTS = {"renorm_", "clamp_", "clamp_min_", "clamp_max_", "clip_"}


class Handler(ABC):
    @abstractmethod
    def look_up(self, call: Call, run: Callable[..., Any]) -> Any:
        """Gives the result of `run`, which is the model's own look-up."""

    def use(self, weight: Weight, read: range, outputs: list[Any]) -> None:  # noqa: B027 - optional
        """Another operation has made `outputs` from the rows `read`, and may have changed any."""


_WATCHED: dict[int, tuple[Weight, Handler]] = {}


class _Watched(nn.Parameter):  # type: ignore[misc]
    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """A copy is an ordinary parameter."""
        return nn.Parameter(*args, **kwargs)

    def detach(self) -> Any:
        """`nn.Parameter(weight)` insists that this gives the weight's own class, and then sets
        `_is_param`, at which the result can become an ordinary parameter."""
        detached = super().detach()
        if sys._getframe(1).f_code is nn.Parameter.__new__.__code__:
            (detached := nn.Parameter(detached)).__class__ = _Watched
        return detached

    _is_param = property(fset=lambda self, _: setattr(self, "__class__", nn.Parameter))

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if name in ("__get__", "__set__"):
            name = getattr(function.__self__, "__name__", "")
            name = name if name in _VIEWS else "grad"
        if name in _HARMLESS and len(args) == 1:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **kwargs)
        involved = [each for each in _tensors([*args, *kwargs.values()]) if type(each) is cls]
        watched = [_WATCHED[id(each)] for each in involved if id(each) in _WATCHED]
        # As plain parameters, they leave other subclasses among the arguments their say.
        with _swapped(involved, cls, nn.Parameter):
            for weight, handler in watched:
                if call := as_call(weight, function, args, kwargs):
                    return handler.look_up(call, partial(_run, call, function, args, kwargs))
            result = function(*args, **kwargs)
            for weight, handler in watched if name not in _HARMLESS else ():
                made = _tensors([result] if name != "tolist" else [])
                outputs = [each for each in made if each is not weight.parameter]
                reads = outputs or (name in _CONSTRAINTS and result is weight.parameter)
                handler.use(weight, _rows_read(weight, name, args) if reads else range(0), outputs)
            return result


@contextmanager
def watching(weights: Iterable[Weight], handler: Handler) -> Iterator[None]:
    """Compiled code would hide the look-ups, so `torch.compile` runs eagerly meanwhile."""
    own = {id(weight.parameter): (weight, handler) for weight in weights}
    _WATCHED.update(own)
    parameters = [weight.parameter for weight, _ in own.values()]
    try:
        with _swapped(parameters, nn.Parameter, _Watched), torch.compiler.set_stance("force_eager"):
            yield
    finally:
        for key in own:
            del _WATCHED[key]


@contextmanager
def _swapped(parameters: list[Any], usual: type, meanwhile: type) -> Iterator[None]:
    for each in parameters:
        each.__class__ = meanwhile
    try:
        yield
    finally:
        for each in parameters:
            each.__class__ = usual


def _run(call: Call, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    return call.checked(function(*args, **kwargs))


def _rows_read(weight: Weight, name: str, args: Any) -> range:
    if name in _ALIASES or name.endswith("_like") or name.startswith("new"):
        return range(0)
    rows = range(len(weight.parameter))
    if name == "__getitem__":
        first = args[1][0] if isinstance(args[1], tuple) and args[1] else args[1]
        if type(first) is int:
            return range(rows[first], rows[first] + 1)
        if isinstance(first, slice):
            return rows[first]
    return rows


def _tensors(values: Iterable[Any]) -> Iterator[Any]:
    for each in values:
        if isinstance(each, list | tuple):
            yield from _tensors(each)
        elif isinstance(each, torch.Tensor):
            yield each
