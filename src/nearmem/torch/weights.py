"""Finds the weights of a model that are, or may turn out to be, embedding tables."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from nearmem.models import arguments
from nearmem.models.errors import InputError
from nearmem.models.learners.base import Floats
from nearmem.models.tables import MAX_DIM
from nearmem.models.text import unknown

Names = str | Iterable[str] | None
_DENSE_LAYERS = nn.Linear, nn.MultiheadAttention, nn.RNNBase, nn.RNNCellBase, nn.LayerNorm


@dataclass(eq=False)
class Weight:
    """One table. Modules that share a weight share its table, which has the first one's name."""

    name: str
    modules: dict[str, Any]
    """None hold a bare `Parameter`."""
    parameter: Any
    """None if the module computes its weight."""
    is_certain: bool = True
    """Otherwise it is a bare matrix, which counts as a table only once it is looked up."""
    is_chosen: bool = True
    """Otherwise `tables` names others."""
    left_out: str | None = None
    """Why it stays with PyTorch alone, if it does."""

    @property
    def unfit(self) -> str | None:
        """What keeps the hardware from holding it as it is now."""
        parameter = self.parameter
        if parameter.dtype != torch.float32 or parameter.device.type != "cpu":
            return f"it is {parameter.dtype} on {parameter.device}, and not float32 on the CPU"
        if parameter.ndim != 2 or parameter.layout != torch.strided or not len(parameter):
            return "it is not a dense matrix with at least one row"
        if parameter.is_inference():
            return "it was made in inference mode"
        if not 1 <= parameter.shape[1] <= MAX_DIM:
            return f"its rows have {parameter.shape[1]:,} values, and not 1 to {MAX_DIM:,}"
        return None

    @property
    def is_replaced(self) -> bool:
        return any(_weight_of(each) is not self.parameter for each in self.modules.values())

    def values(self, shape: tuple[int, ...] | None = None) -> Floats:
        """The weight's own memory. It must still have the `shape` that the hardware holds."""
        parameter = self.parameter
        if parameter.dtype != torch.float32 or not parameter.is_cpu:
            raise InputError(f"{self.name} was converted inside the block: {self.unfit}")
        if shape and parameter.shape != shape:
            raise InputError(
                f"{self.name} was resized inside the block, from {list(shape)} to "
                f"{list(parameter.shape)}; resize it before the block"
            )
        values: Floats = parameter.detach().numpy()
        return values


def find_weights(model: Any, tables: Names) -> list[Weight]:
    """The model's tables, and then its bare matrices. Those not in `tables` are left out."""
    if not isinstance(model, nn.Module):
        raise arguments.refused("model", model, "a torch.nn.Module")
    if not isinstance(tables, Iterable | None):
        raise arguments.refused("tables", tables, "a list of modules' names")
    by_name, by_parameter = dict[str, Weight](), dict[int, Weight]()
    modules = list(model.named_modules(remove_duplicate=False))
    for name, module in modules:
        if isinstance(module, nn.Embedding | nn.EmbeddingBag):
            parameter = _weight_of(module)
            weight = Weight(name or "weight", {}, parameter)
            key = id(module if parameter is None else parameter)
            by_name[name] = weight = by_parameter.setdefault(key, weight)
            weight.modules[name] = module
    for prefix, module in modules:
        for name, parameter in module.named_parameters(prefix, recurse=False):
            is_dense = isinstance(module, _DENSE_LAYERS) or nn.parameter.is_lazy(parameter)
            if not is_dense and parameter.ndim == 2 and id(parameter) not in by_parameter:
                weight = Weight(name, {}, parameter, is_certain=False)
                by_name[name] = by_parameter[id(parameter)] = weight
    chosen = list(by_name if tables is None else [tables] if isinstance(tables, str) else tables)
    if not by_name or not chosen:
        raise InputError(
            "there is no table: expected an nn.Embedding, an nn.EmbeddingBag or a bare matrix"
        )
    if strangers := [name for name in chosen if name not in by_name]:
        raise unknown("table", str(strangers[0]), by_name)
    kept = {by_name[name] for name in chosen}
    for weight in by_parameter.values():
        if weight not in kept:
            weight.is_chosen, weight.left_out = False, "it is not named in tables="
        elif weight.parameter is None:
            weight.left_out = "its module computes its weight from other tensors"
        elif type(weight.parameter).__module__.startswith(__package__):
            raise InputError(f"{weight.name} is already offloaded or being recorded")
        elif type(weight.parameter) is not nn.Parameter:
            weight.left_out = f"it is a {type(weight.parameter).__name__}, and no plain Parameter"
        weight.is_certain |= tables is not None and weight in kept
    return list(by_parameter.values())


def taken(weights: list[Weight], tables: Names, *, needs_all: bool = False) -> list[Weight]:
    """Those that are not left out. There must be some, and all that `tables` names. A named rule
    `needs_all`, since a table that it passed over might not be trained."""
    kept = [weight for weight in weights if not weight.left_out]
    for weight in weights:
        is_needed = not kept or tables is not None or (needs_all and weight.is_certain)
        if weight.left_out and weight.is_chosen and is_needed:
            advice = ". Name the other tables in tables= to leave it to PyTorch" * bool(kept)
            raise InputError(f"{weight.name} cannot be taken, since {weight.left_out}{advice}")
    return kept


def _weight_of(module: Any) -> Any:
    """Reading `module.weight` would run a parametrization, which may have side effects."""
    return dict(module.named_parameters(recurse=False, remove_duplicate=False)).get("weight")
