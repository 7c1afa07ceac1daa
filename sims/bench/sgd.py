"""One thread's SGD on this computer: the rates of `linear --algo cpu`, and a check of its model."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nearmem.host_driver.linear.formats import FEATURE_BITS, is_sparse
from nearmem.host_driver.linear.job import Samples
from nearmem.host_driver.linear.settings import Settings
from nearmem.host_driver.linear.synthetic import parse_synthetic
from nearmem.host_driver.linear.threads import BATCH, ThreadJob, index_bytes
from nearmem.host_driver.platform import perform
from nearmem.models.machine import Machine
from nearmem.models.reference.linear.kernel import Batches, Floating
from nearmem.models.units import PS_PER_NS
from nearmem.sims.bench.kernels import Array, Kernels, aligned, require
from nearmem.sims.system.platform import System

_NEAR_BYTES, _FAR_BYTES = 2**19, 2**27  # of samples: for a core's own caches, and for memory
_CHECKED_BATCHES = 16
_CRITEO = "sparse:features=1001471,nonzeros=39"
# With the bias, each dense width is a multiple of 32.
_SHORT, _LONG = "dense:features=31", "dense:features=1023"
_ONE_HOT = "sparse:features=1000,nonzeros=39"
_CHECKS = (
    ("127 dense features", "dense:features=127", _NEAR_BYTES),
    ("4,095 dense features", "dense:features=4095", _NEAR_BYTES),
    ("4,095 dense features", "dense:features=4095", _FAR_BYTES),
    ("14 of 123 one-hot features", "sparse:features=123,nonzeros=14", _NEAR_BYTES),
    ("39 of a million, by Zipf's law", _CRITEO, _FAR_BYTES),
    ("39 of a million, uniform", f"{_CRITEO},alpha=0", _FAR_BYTES),
)


class Sgd:
    def __init__(self, repeats: int, seed: int) -> None:
        self._kernels = Kernels(Path(__file__).with_suffix(".cpp"), {})
        self._repeats, self._seed, self._lanes = repeats, seed, self._kernels.lanes

    def rates(self) -> dict[str, float]:
        """Two dense widths tell a value's cost from a sample's."""
        (few, short_ns), (many, long_ns), (ones, one_hot_ns) = (
            (samples.summary.nonzeros, self._sample_ns(samples))
            for samples in (self._samples(each, _NEAR_BYTES) for each in (_SHORT, _LONG, _ONE_HOT))
        )
        value_ns = max(long_ns - short_ns, 0) / (many - few)
        sample_ns = max(short_ns - few * value_ns, 0)
        sparse_ns = max(one_hot_ns - sample_ns, 0) / ones
        return {"dense_value_ns": value_ns, "sparse_value_ns": sparse_ns, "sample_ns": sample_ns}

    def checks(self, machine: Machine) -> Iterator[tuple[str, float, float]]:
        """For other shapes: words, the loop's time for a value, and the model's on that machine."""
        for what, spec, size_bytes in _CHECKS:
            samples, is_near = self._samples(spec, size_bytes), size_bytes == _NEAR_BYTES
            job, system = ThreadJob.of(Settings(), samples, machine), System(machine)
            data, steps = samples.summary, job.plan.batches
            first = steps * is_near  # the first epoch reads from memory
            model_ps = perform(system, "steps", *job.stepping(range(first, first + steps)))
            yield (
                f"{what}, in " + ("the core's caches" if is_near else "memory"),
                self._sample_ns(samples) / data.nonzeros,
                model_ps / PS_PER_NS / data.samples / data.nonzeros,
            )

    def _samples(self, spec: str, size_bytes: int) -> Samples:
        """Some samples, which are repeated to about that size."""
        shape = parse_synthetic(spec, 1, self._seed)
        values = (shape.nonzeros or shape.features) + 1
        sample_bytes = values * (index_bytes(shape.features + 1) if shape.nonzeros else 2)
        count = min(size_bytes // sample_bytes, 2**20 // values) // BATCH * BATCH
        some = Samples.of(shape.draw(count), Settings(), Machine().dpu)
        total = size_bytes // sample_bytes // count * count
        return replace(some, summary=replace(some.summary, samples=total))

    def _sample_ns(self, samples: Samples) -> float:
        x, y, data = samples.x, samples.y, samples.summary
        copies, rate = data.samples // len(y), 1 / data.square_norm
        weights = aligned(data.width, np.float32)
        if is_sparse(x):
            x = x[:, np.argsort(-np.bincount(x.indices, minlength=data.width), kind="stable")]
            name, size = "sparse", index_bytes(data.width)
            arrays = [_repeated(_one_hot_bytes(x, y, size), copies)]
        else:
            name, size = "dense", data.width // (2 * self._lanes)
            fixed = np.rint(x * 2**FEATURE_BITS).astype(np.int16)
            pieces = fixed.reshape(-1, BATCH, size, 2, self._lanes).transpose(0, 2, 1, 4, 3)
            x, arrays = fixed / 2**FEATURE_BITS, [_repeated(pieces, copies), _repeated(y, copies)]

        self._kernels.best_ns(name, 1, *arrays, _CHECKED_BATCHES, size, weights, rate)
        require(name, weights, _descended(x, y, rate), tolerance=1e-3 * rate)
        repeats = 8 * self._repeats if copies == 1 else -(-self._repeats // 4)
        batches = data.samples // BATCH
        time_ns = self._kernels.best_ns(name, repeats, *arrays, batches, size, weights, rate)
        return time_ns / data.samples


def _one_hot_bytes(x: Any, y: Array, size: int) -> Array:
    """A generator's samples are all of one length."""
    indices = x.indices.astype("<u4").reshape(len(y), -1, 1)
    headers = (2 * indices.shape[1] + y.astype("<u2"))[:, None]
    return np.hstack([headers.view("u1"), indices.view("u1")[..., :size].reshape(len(y), -1)])


def _repeated(array: Array, copies: int) -> Array:
    """One more copy follows, into which a loop may read."""
    whole = aligned((copies + 1) * array.size, array.dtype)
    whole.reshape(copies + 1, -1)[:] = array.reshape(-1)
    return whole


def _descended(x: Any, y: Array, rate: float) -> Array:
    count, weights = _CHECKED_BATCHES * BATCH, np.zeros((1, x.shape[1]))
    batches = Batches(x[:count], y[:count].reshape(-1, 1, BATCH), "lr", Floating())
    for batch in range(_CHECKED_BATCHES):
        batches.step(weights, batch, batches.arithmetic.scaled((1, 1), rate))
    return np.asarray(weights[0])
