"""One look-up of a model, as the bags that the hardware is to pool."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from nearmem.bags import arguments
from nearmem.host_driver.data.types import Bags
from nearmem.host_driver.pooling.partials import bag_counts
from nearmem.models.errors import InputError
from nearmem.models.learners.base import Floats
from nearmem.torch.meta import NoValuesError
from nearmem.torch.weights import Weight


class Call:
    """A look-up with the arguments of `functional.embedding_bag`, or without a `mode` those of
    `functional.embedding`, whose every index is a bag of its own."""

    def __init__(self, weight: Weight, input: Any, options: dict[str, Any]) -> None:
        self.weight, shape = weight, [] if input.is_nested else list(input.shape)
        self.mode: str | None = options.get("mode")
        self.renormalises = options.get("max_norm") is not None
        padding, factors = options.get("padding_idx"), options.get("per_sample_weights")
        offsets, has_last = options.get("offsets"), bool(options.get("include_last_offset"))
        if input.is_meta or getattr(offsets, "is_meta", False):
            raise NoValuesError(
                f"{weight.name}: its {'ids' if input.is_meta else 'offsets'} are on the meta "
                "device, so they have no values to record. Keep them, and all that they are "
                "computed from, on the CPU."
            )
        self.learns_factors = torch.is_grad_enabled() and getattr(factors, "requires_grad", False)
        if factors is not None and factors.is_meta:  # their values do not change the time
            factors = np.ones(factors.shape, np.float32)
        try:
            if factors is not None and self.mode != "sum":
                raise InputError(f"per_sample_weights need mode 'sum', not {self.mode!r}")
            if self.mode is None:
                if input.is_nested:
                    raise InputError("nn.Embedding with a nested input is not supported")
                input = input.reshape(-1, 1)
            self.bags = arguments.bags(input, offsets, factors, has_last, len(weight.parameter))
            self.has_strays = not input.is_nested and len(self.bags.indices) < input.numel()
            """Whether indices lie past the last offset. PyTorch's kernels disagree on those."""
            if padding is not None:
                self.bags = arguments.without_padding(self.bags, padding)
        except InputError as error:
            raise InputError(f"{weight.name}: {error}") from None
        self.samples: int = len(self.bags) if self.mode or not shape else shape[0]
        self.could_pool = self.mode is None and len(shape) > 1 and shape[-1] > 1
        """Whether it gives several rows for each sample, which the model may go on to add."""
        self.is_trained: bool = torch.is_grad_enabled() and weight.parameter.requires_grad

    @cached_property
    def singles(self) -> Bags:
        """Each row in a bag of its own."""
        return replace(self.bags, offsets=np.arange(len(self.bags.indices) + 1), weights=None)

    @property
    def is_plain_sum(self) -> bool:
        return self.mode == "sum" and self.bags.weights is None and not self.has_strays

    def checked(self, result: Any) -> Any:
        """PyTorch 2.6 loses the last row of a matrix of indices under `include_last_offset`."""
        if self.mode and len(result) != len(self.bags):
            raise InputError(
                f"{self.weight.name}: PyTorch gave {len(result):,} rows for {len(self.bags):,} "
                "bags; leave include_last_offset off where the input has two dimensions"
            )
        return result

    def gives(self, result: Any, values: Floats) -> bool:
        """Whether this plain sum has the same `result` in a table of these `values`. That is found
        several times faster than whether each of its rows is the same."""
        arrays = self.bags.indices, values, self.bags.offsets[:-1]
        indices, matrix, starts = map(torch.from_numpy, arrays)
        return bool(functional.embedding_bag(indices, matrix, starts, mode="sum").equal(result))

    def for_sums(self, gradient: Any) -> Floats:
        """The gradient of each bag's plain or weighted sum, given that of the call's result."""
        values: Floats = gradient.detach().reshape(len(self.bags), gradient.shape[-1]).numpy()
        return values / bag_counts(self.bags.offsets) if self.mode == "mean" else values


def as_call(weight: Weight, function: Any, args: Any, kwargs: dict[str, Any]) -> Call | None:
    """The look-up that this operation makes in `weight`, if it is one."""
    if function in (functional.embedding, functional.embedding_bag):
        return Call(weight, args[0], kwargs) if args[1] is weight.parameter else None
    if not args or args[0] is not weight.parameter or weight.parameter.ndim != 2:
        return None
    given, indices = [*args[1:], *kwargs.values()], None
    if function is torch.Tensor.__getitem__:
        indices, *columns = given[0] if isinstance(given[0], tuple) and given[0] else given
        if any(not isinstance(each, slice) or each != slice(None) for each in columns):
            return None
    elif function in (torch.index_select, torch.Tensor.index_select) and len(given) == 2:
        indices, dim = given if isinstance(given[0], torch.Tensor) else given[::-1]
        indices = indices if dim in (0, -2) else None
    elif function is torch.embedding and len(given) == 1:
        indices = given[0]
    if isinstance(indices, torch.Tensor) and indices.dtype in (torch.int64, torch.int32):
        return Call(weight, indices + (indices < 0) * len(weight.parameter), {})
    return None
