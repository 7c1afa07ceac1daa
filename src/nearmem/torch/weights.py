"""Finds a model's embedding tables, and takes over every use of their weights.

A weight's class is swapped for one that PyTorch consults on each operation. So subclasses of the
modules, shared weights and direct calls of `torch.nn.functional` are all seen.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from nearmem.models import arguments
from nearmem.models.errors import InputError
from nearmem.models.text import unknown

Names = str | Iterable[str] | None

# These tell nothing about a weight's values.
_HARMLESS = {"__set__", "__len__", "__hash__", "size", "dim", "numel", "stride", "element_size"}
_HARMLESS |= {"is_floating_point", "is_contiguous", "is_complex", "requires_grad_"}
_VIEWS = {"data", "T", "mT", "H", "mH", "real"}


@dataclass(eq=False)
class Weight:
    """One table. Modules that share a weight share its table, which has the first one's name."""

    number: int
    name: str
    modules: dict[str, Any]
    parameter: Any


class Handler(ABC):
    @abstractmethod
    def look_up(self, weight: Weight, function: Any, input: Any, options: dict[str, Any]) -> Any:
        """Stands in for `function`, which is `functional.embedding` or `embedding_bag`."""

    def use(self, weight: Weight, name: str, run: Callable[[], Any]) -> Any:
        """Stands in for any other operation that reads or changes the weight's values."""
        return run()


_TAKEN: dict[int, tuple[Weight, Handler]] = {}


class _Watched(nn.Parameter):  # type: ignore[misc]
    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        with torch._C.DisableTorchFunctionSubclass():
            if (
                function in (functional.embedding, functional.embedding_bag)
                and id(args[1]) in _TAKEN
            ):
                weight, handler = _TAKEN[id(args[1])]
                return handler.look_up(weight, function, args[0], kwargs)
            run: Callable[[], Any] = partial(function, *args, **kwargs)
            if name == "__get__":
                name = function.__self__.__name__
                if name not in _VIEWS:
                    return run()
            if name not in _HARMLESS:
                for each in _flattened([args, kwargs]):
                    if id(each) in _TAKEN:
                        weight, handler = _TAKEN[id(each)]
                        run = partial(handler.use, weight, name, run)
            return run()


def find_weights(model: Any, tables: Names) -> list[Weight]:
    """The tables that `tables` names, as `named_modules` does, or else all of them."""
    if not isinstance(model, nn.Module):
        raise arguments.refused("model", model, "a torch.nn.Module")
    modules = {
        name: module
        for name, module in model.named_modules(remove_duplicate=False)
        if isinstance(module, nn.Embedding | nn.EmbeddingBag)
    }
    if not isinstance(tables, Iterable | None):
        raise arguments.refused("tables", tables, "a list of modules' names")
    chosen = list(modules if tables is None else [tables] if isinstance(tables, str) else tables)
    if not modules or not chosen:
        raise InputError("there is no table: expected an nn.Embedding or an nn.EmbeddingBag")
    if strangers := [name for name in chosen if name not in modules]:
        raise unknown("table", str(strangers[0]), modules)
    weights: dict[int, Weight] = {}
    for name in sorted(chosen, key=list(modules).index):
        parameter = modules[name].weight
        if id(parameter) in _TAKEN:
            raise InputError(f"{name} is already offloaded or being recorded")
        if type(parameter) is not nn.Parameter:
            raise InputError(
                f"{name}: its weight is a {type(parameter).__name__}; expected a plain nn.Parameter"
            )
        sharing = {other: each for other, each in modules.items() if each.weight is parameter}
        weights.setdefault(
            id(parameter), Weight(len(weights), name or "weight", sharing, parameter)
        )
    return list(weights.values())


@contextmanager
def taken_over(weights: Iterable[Weight], handler: Handler) -> Iterator[None]:
    taken = {id(weight.parameter): (weight, handler) for weight in weights}
    _TAKEN.update(taken)
    try:
        for weight, _ in taken.values():
            weight.parameter.__class__ = _Watched
        yield
    finally:
        for key, (weight, _) in taken.items():
            weight.parameter.__class__ = nn.Parameter
            del _TAKEN[key]


def _flattened(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | Mapping):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _flattened(each)
    else:
        yield value
