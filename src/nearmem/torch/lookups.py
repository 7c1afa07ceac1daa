"""One call of `embedding` or `embedding_bag`, as sums of rows and what PyTorch makes of those."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from nearmem.bags import arguments
from nearmem.host_driver.data.types import Bags
from nearmem.models.errors import InputError
from nearmem.models.learners.base import Batch
from nearmem.torch.weights import Weight


class Call:
    """The hardware only sums. A mean is divided afterwards. For a maximum, and for per-sample
    weights that are themselves being learnt, each row comes back alone and PyTorch pools them."""

    def __init__(self, weight: Weight, function: Any, input: Any, options: dict[str, Any]) -> None:
        self.weight, self._shape = weight, () if input.is_nested else input.shape
        self.mode: Any = options.get("mode") if function is functional.embedding_bag else None
        self._padding, self._factors = options.get("padding_idx"), options.get("per_sample_weights")
        offsets, has_last = options.get("offsets"), bool(options.get("include_last_offset"))
        rows = len(weight.parameter)
        try:
            if self._factors is not None and self.mode != "sum":
                raise InputError(f"per_sample_weights need mode 'sum', not {self.mode!r}")
            if self.mode is None:
                if input.is_nested:
                    raise InputError("nn.Embedding with a nested input is not supported")
                input = input.reshape(-1, 1)
            self._unpadded = self.bags = arguments.bags(
                input, offsets, self._factors, has_last, rows
            )
            if self._padding is not None:
                self.bags = arguments.without_padding(self.bags, self._padding)
        except InputError as error:
            raise InputError(f"{weight.name}: {error}") from None
        self.samples = len(self.bags) if self.mode or not self._shape else self._shape[0]
        is_learnt = torch.is_grad_enabled() and getattr(self._factors, "requires_grad", False)
        self._is_unpooled = is_learnt or self.mode == "max"
        self.asked: Bags = self.bags
        """The bags whose sums the hardware is to give."""
        if self._is_unpooled:
            singles = np.arange(len(self.bags.indices) + 1)
            self.asked = replace(self.bags, offsets=singles, weights=None)

    def batch(self, first_key: int, first: int = 0, end: int | None = None) -> Batch:
        own = self.asked if end is None else self.asked.between(first, end)
        return Batch(own.indices + first_key, own.offsets, own.weights)

    def edges(self, devices: int) -> list[int]:
        """Where each device's share of the asked bags begins, if the samples are split evenly."""
        edges = (
            np.arange(devices + 1)
            * self.samples
            // devices
            * (len(self.bags) // max(self.samples, 1))
        )
        return list((self.bags.offsets[edges] if self._is_unpooled else edges).tolist())

    def asks_the_same(self, other: "Call") -> bool:
        ours, theirs = self.asked, other.asked
        parts = (
            (getattr(ours, name), getattr(theirs, name))
            for name in ("indices", "offsets", "weights")
        )
        return self.weight is other.weight and all(np.array_equal(*both) for both in parts)

    def result(self, sums: Any) -> Any:
        """What the call returns, given a tensor with a row for each asked bag."""
        if self._is_unpooled:
            factors = self._factors
            if factors is not None:
                kept = np.flatnonzero(~self._is_padding())
                factors = (factors.values() if factors.is_nested else factors).reshape(-1)[kept]
            places, offsets = torch.arange(len(sums)), torch.from_numpy(self.bags.offsets[:-1])
            return functional.embedding_bag(
                places, sums, offsets, mode=self.mode, per_sample_weights=factors
            )
        if self.mode == "mean":
            return (
                sums
                / torch.from_numpy(np.diff(self.bags.offsets).clip(1).astype(np.float32))[:, None]
            )
        if self.mode is None and self._padding is not None:  # it has a value, but no gradient
            padding_row = self.weight.parameter.detach()[self._padding]
            sums = torch.where(torch.from_numpy(self._is_padding())[:, None], padding_row, sums)
        # A copy, because the model may change its result in place.
        return sums.clone() if self.mode else sums.reshape(*self._shape, sums.shape[1]).clone()

    def _is_padding(self) -> Any:
        rows = self._unpadded.rows
        return self._unpadded.indices == (-1 if self._padding is None else self._padding % rows)
