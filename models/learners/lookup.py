"""The Frugal paper's microbenchmark: look rows up and write them back, with no model between."""

import math
from dataclasses import replace
from typing import ClassVar

import numpy as np

from nearmem.models.learners.base import Batch, Floats, Gradients, Learner, Options, Table
from nearmem.models.learners.traces import Samples, Trace, TraceGenerator


class Lookup(Learner):
    """Draws each bag's sum toward zero, so that what is written depends on what was read.

    The loss is Huber's, whose bounded gradient lets a row be as hot as it likes. A stored trace
    is replayed in its own order, which is what a look-ahead would see.
    """

    name = "lookup"
    DIM = 32
    EPOCHS = 1
    RATE = 0.001
    ASSUMED_STEP_US: ClassVar[float | None] = 500
    BATCH = 2048
    GENERATED_STEPS = 50
    _KEYS_PER_STEP = 2**16  # of one device, by default; large bags get a smaller batch

    def __init__(self, data: Trace | TraceGenerator, options: Options) -> None:
        if isinstance(data, TraceGenerator):
            self._source: Samples | TraceGenerator = data
            probe = Samples(data.batch(0, 16))
            batch = options.batch or self._batch_for(probe)
            samples = self.GENERATED_STEPS * options.devices * batch
        else:
            self._source = probe = Samples(data)
            samples = probe.count
            batch = options.batch or min(self._batch_for(probe), -(-samples // options.devices))
        super().__init__(replace(options, batch=max(batch, 1)), samples)
        names = [name or f"table{n}" for n, name in enumerate(probe.names)]
        self.tables = tuple(map(Table, names, probe.rows))
        if options.dim is None and any(probe.dims):  # a recorded trace knows its tables' widths
            self.table_dims = [dim or self.dim for dim in probe.dims]
            self.dim = max(self.table_dims)

    def batches(self, step: int) -> list[Batch]:
        places = np.arange(self.samples_per_step).reshape(self.devices, self.batch)
        if isinstance(self._source, Samples):
            samples = self._source
            places = (places + step * self.samples_per_step % samples.count) % samples.count
        else:
            samples = Samples(self._source.batch(step, self.samples_per_step))
        return [samples.take(own) for own in places]

    def gradients(self, batch: Batch, bags: Floats, dense: Floats) -> Gradients:
        slope = bags.clip(-1, 1)
        return Gradients(np.vdot(slope, bags) - np.vdot(slope, slope) / 2, slope)

    def _batch_for(self, samples: Samples) -> int:
        some = min(samples.count, 1024)
        keys_per_sample = max(len(samples.take(np.arange(some)).keys) / max(some, 1), 1)
        fitting = max(self._KEYS_PER_STEP / keys_per_sample, 1)
        return min(self.BATCH, 1 << int(math.log2(fitting)))


class TablesAlone(Lookup):
    """The job of `nearmem pool --train`, on the devices. No time is assumed for a model, so they
    only start their kernels, sum the bags and update the rows."""

    name = "tables"
    DIM = 64
    ASSUMED_STEP_US = None
