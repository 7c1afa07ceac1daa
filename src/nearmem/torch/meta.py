"""Runs a model that is partly or wholly on the `meta` device, on real ids.

A `meta` tensor has a shape but no values, and PyTorch refuses to mix it with a real one. Here they
may be mixed. What is computed from real tensors alone is real, and all else is on `meta`, so no
made-up value can become an id. Only a single float, such as a loss, can be read, and it is NaN.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from nearmem.models.errors import InputError

_READS = {"item", "tolist", "numpy", "__array__", "__float__", "__format__"}
_MOVES = {"to", "type_as"}
# These compare their arguments' devices before any operator is dispatched.
_STRICT = {"lstm", "gru", "rnn_tanh", "rnn_relu", "scaled_dot_product_attention"}
_STRICT |= {"multi_head_attention_forward"}
_VALUE_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class NoValuesError(InputError):
    """The program needs values that the `meta` device does not have."""


@contextmanager
def mixing(model: Any) -> Iterator[None]:
    """Inside the block, the model's `meta` tensors may meet real ones."""
    if not any(each.is_meta for each in [*model.parameters(), *model.buffers()]):
        yield
        return
    try:
        with _Operators() as operators, _Functions(operators):
            yield
    except NoValuesError as error:
        error.args = (f"{error}{_suspects(model)}",)
        raise


class _Operators(TorchDispatchMode):  # type: ignore[misc]
    """Runs an operator on `meta` if any of its arguments has no values."""

    def __init__(self) -> None:
        super().__init__()
        self.stale: WeakSet[Any] = WeakSet()
        """The memory of real tensors that were to be written or trained from `meta`. It is
        left as it was, and counts as having no values."""

    def lacks_values(self, tensor: Any) -> bool:
        is_dense = tensor.layout == torch.strided
        return bool(tensor.is_meta or (is_dense and tensor.untyped_storage() in self.stale))

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.is_view or not any(map(self.lacks_values, _tensors(args, kwargs))):
            return op(*args, **kwargs)
        named = dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs
        written = [
            named.get(each.name)
            for each in op._schema.arguments
            if each.alias_info and each.alias_info.is_write
        ]
        for target in _tensors(written):
            if not target.is_meta:
                if not target.is_floating_point():
                    raise _needs_values("writing them into a real tensor of whole numbers")
                self.stale.add(target.untyped_storage())
        if kwargs.get("device") is not None:
            kwargs = kwargs | {"device": torch.device("meta")}
        result = self._on_meta(op, args, kwargs)
        return written[0] if len(written) == 1 and isinstance(result, torch.Tensor) else result

    def _on_meta(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        def moved(values: Any, *, floats_only: bool = False) -> Any:
            def move(each: Any) -> Any:
                return each if floats_only and not each.is_floating_point() else each.to("meta")

            return tree_map_only(torch.Tensor, move, values)

        try:
            return op(*moved(args), **moved(kwargs))
        except RuntimeError:
            pass  # The result's shape may depend on a real mask, or on real lengths.
        try:
            return op(*moved(args[:1]), *moved(args[1:], floats_only=True), **moved(kwargs))
        except RuntimeError as error:
            if _VALUE_TAGS & set(op.tags):
                raise _needs_values(f"{op.overloadpacket.__name__}, or an `if` on it,") from error
            raise


class _Functions(TorchFunctionMode):  # type: ignore[misc]
    """Sees the calls that reach no operator, and those that would lose real values."""

    def __init__(self, operators: _Operators) -> None:
        super().__init__()
        self._lacks_values, self._stale = operators.lacks_values, operators.stale

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if name == "backward":
            losses = _tensors(args[0])
            if any(self._lacks_values(each) and each.grad_fn for each in losses):
                return self._give_gradients([each.grad_fn for each in losses])
        if name in _READS and self._lacks_values(args[0]):
            if args[0].numel() == 1 and args[0].is_floating_point():
                nan = torch.full(args[0].shape, math.nan, device="cpu")
                return function(nan, *args[1:], **kwargs)
            if name != "__format__":
                raise _needs_values(f"{name}()")
        if name in _STRICT and any(each.is_meta for each in _tensors(args, kwargs)):
            args, kwargs = tree_map_only(
                torch.Tensor, lambda x: x.to("meta") if x.is_floating_point() else x, (args, kwargs)
            )
        if name == "masked_select" and len(args) == 2:  # which, unlike indexing, has no meta kernel
            shape = torch.broadcast_shapes(*(each.shape for each in args))
            return args[0].expand(shape)[args[1].expand(shape)]
        result = function(*args, **kwargs)
        if isinstance(result, torch.Tensor) and result.is_meta:
            # Loops move their batches to the model's device, and models count positions there.
            if name in _MOVES and not args[0].is_meta:
                return args[0].to(result.dtype)
            is_whole = "device" in kwargs and not result.is_floating_point()
            if is_whole and not any(map(self._lacks_values, _tensors(args, kwargs))):
                return function(*args, **kwargs | {"device": "cpu"})
        return result

    def _give_gradients(self, nodes: list[Any]) -> None:
        """Stands in for a backward pass, which autograd cannot take from `meta` to a real tensor.
        A real leaf and a sparse table get no gradient, so optimizers skip them.
        """
        seen = set()
        while nodes:
            if (node := nodes.pop()) is None or node in seen:
                continue
            seen.add(node)
            if node.name() == "torch::autograd::AccumulateGrad":
                if (leaf := node.variable).is_meta:
                    leaf.grad = torch.empty_like(leaf)
                else:
                    self._stale.add(leaf.untyped_storage())
            inputs = [each for each, _ in node.next_functions]
            nodes += inputs[1:] if getattr(node, "_saved_sparse", False) else inputs


def _tensors(*values: Any) -> list[Any]:
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


def _needs_values(what: str) -> NoValuesError:
    return NoValuesError(
        f"a tensor that comes from the meta device has no values, but {what} needs them. Leave "
        "that step out while you record, or keep what the tensor is computed from on the CPU."
    )


def _suspects(model: Any) -> str:
    """Names the model's own whole numbers that are on `meta`, such as the offsets of fields."""
    names = [
        f"{prefix}.{name}".lstrip(".")
        for prefix, module in model.named_modules()
        for name, each in (vars(module) | module._buffers | module._parameters).items()
        if isinstance(each, torch.Tensor) and each.is_meta and not each.is_floating_point()
        if name != "num_batches_tracked"
    ]
    advice = (
        f" The model has lost the values of {', '.join(names[:5])}: assign them again as CPU "
        'tensors, or build the model on the CPU and give only its tables device="meta".'
    )
    return advice * bool(names)
