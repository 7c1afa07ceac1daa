"""The DPUs as an algorithm sees them: real numbers go in, and real numbers come out."""

import math
from collections.abc import Callable

import numpy as np

from nearmem.host_driver.blocks.dpu.api import Dpus
from nearmem.host_driver.linear import formats
from nearmem.host_driver.linear.formats import Array, to_fixed, to_real
from nearmem.host_driver.linear.layout import COUNT_BYTES, HEAP, Command, Layout
from nearmem.host_driver.linear.plan import Plan
from nearmem.host_driver.platform import Platform, Work, perform
from nearmem.host_driver.progress import Advance
from nearmem.models import arguments
from nearmem.models.errors import InputError
from nearmem.models.units import PS_PER_NS

_SUM_BITS = formats.FEATURE_BITS + formats.RESIDUAL_BITS
_MOST_SHIFT, _LEAST_SHIFT = 31, -20
_MOST_WEIGHT = formats.WEIGHT_LIMIT >> formats.WEIGHT_BITS


class Workers:
    """Each call takes every DPU's next batches; after the last comes the first again.

    The last weight is the bias. Without `has_values` arrays have no columns, and only time passes.
    `on_model` is shown each model that is about to go to all DPUs alike.
    """

    def __init__(
        self,
        dpus: Dpus,
        layout: Layout,
        plan: Plan,
        host: Platform,
        has_values: bool = True,
        on_progress: Advance = lambda epochs: None,
        on_model: Callable[[Array], None] = lambda weights: None,
    ) -> None:
        self._on_progress, self._on_model = on_progress, on_model
        self.dpus = dpus
        self._layout, self._plan, self._host = layout, plan, host
        self._width = layout.width if has_values else 0
        self._next_batch = 0

    def zeros(self, each: bool = False) -> Array:
        """A model, or with `each`, one for each DPU."""
        return np.zeros((self.dpus.count, self._width) if each else self._width)

    def rounded(self, weights: Array) -> Array:
        """The nearest that a DPU can hold. Sums of such numbers are exact, in any order."""
        return to_real(self._fixed(weights))

    def descend(
        self, start: Array, rate: float, steps: int, anchors: Array | None = None, rho: float = 0.0
    ) -> Array:
        """Every DPU takes `steps` steps of SGD from `start`. Gives their models, a row each.

        `start` is one model for all, or has a row for each DPU.
        With `anchors`, DPU i adds rho/2·‖w − anchors[i]‖² to its loss.
        """
        steps = arguments.whole("steps", steps, least=0)
        rewinds, period, pull = self._advance(steps), 0, 0
        if anchors is not None:
            # An implicit step, which is stable however large rho is.
            period = self._plan.pull_period
            stiffness = rate * rho * steps / math.ceil(steps / period)
            whole = 1 << formats.PULL_BITS
            pull = min(math.floor(stiffness / (1 + stiffness) * whole), whole - 1)
            self._send(anchors, self._layout.anchors_at)
        self._launch(Command(0, rewinds, steps, period, pull, *self._gains(rate)), start)
        words = self._gather(np.int32, self._layout.weights_at)
        self._count_saturations(words[:, self._layout.padded_width])
        return to_real(words[:, : self._width])

    def gradient(self, weights: Array) -> Array:
        """The mean gradient of the loss over one batch of every DPU."""
        command = Command(1, self._advance(1), 1, 0, 0, *self._gains(1.0))
        self._launch(command, weights)
        words = self._gather(np.int64, self._layout.count_at)
        self._count_saturations(words[:, 0])
        total = words[:, 1 : 1 + self._width].sum(axis=0)
        return np.asarray(total / 2.0 ** (formats.WEIGHT_BITS + command.shift) / self.dpus.count)

    def rewind(self) -> None:
        """Makes the first batch the next."""
        self._next_batch = 0

    def _advance(self, steps: int) -> bool:
        """Whether these steps start from the first batch."""
        first, batches = self._next_batch, self._plan.batches
        if not 1 <= steps <= batches - first:
            raise InputError(f"{steps} steps: expected 1 to the {batches - first} batches left")
        self._next_batch = (first + steps) % batches
        return first == 0

    def _gains(self, rate: float) -> tuple[int, int, int]:
        """Class weight × rate / batch, as a mantissa for each class and one shift."""
        plan = self._plan
        factor = rate / (plan.samples / (plan.batches * plan.dpus))
        exponent = math.frexp(max(plan.class_weights) * factor)[1]
        shift = min(_SUM_BITS - formats.WEIGHT_BITS - exponent, _MOST_SHIFT)
        if shift < _LEAST_SHIFT or not 0 <= rate < math.inf:
            raise InputError(
                f"rate {rate:g} times the class weight is beyond what fixed point holds"
            )
        bits = formats.WEIGHT_BITS - formats.FEATURE_BITS + shift
        negative, positive = (round(math.ldexp(each * factor, bits)) for each in plan.class_weights)
        return negative, positive, shift

    def _launch(self, command: Command, weights: Array) -> None:
        if np.shape(weights) == (self._width,):
            self._on_model(weights)
        self._send(weights, 0, command)
        self.dpus.launch()
        counters = self.dpus.account.counters
        counters["gradients" if command.exports else "steps"] += command.steps
        counters["pulls"] += command.pulls
        self._on_progress(command.steps / self._plan.batches)

    def _send(self, weights: Array, offset: int, head: tuple[int, ...] = ()) -> None:
        """`head`, then one model for all DPUs or a row of `weights` for each."""
        count, shape = self.dpus.count, np.shape(weights)
        if shape not in ((self._width,), (count, self._width)):
            raise InputError(
                f"weights of shape {shape}: expected that of workers.zeros(), {(self._width,)}, "
                f"or a row of it for each of the {count:,} DPUs"
            )
        rows = shape[:-1] if self._width else ()
        words = np.zeros((*rows, len(head) + self._layout.padded_width), np.int32)
        words[..., : len(head)] = head
        if self._width:
            words[..., len(head) : len(head) + self._width] = self._fixed(weights)
        models = count if len(shape) == 2 else 1
        self._host_work(models * 4 * self._layout.padded_width, updates=True)
        self.dpus.scatter(HEAP, np.broadcast_to(words, (count, words.shape[-1])), offset)

    def _fixed(self, weights: Array) -> Array:
        if not np.abs(weights).max(initial=0) <= _MOST_WEIGHT:
            if np.isnan(weights).any():
                raise InputError("the algorithm has made a weight NaN; try a lower rate")
            beyond = np.count_nonzero(np.abs(weights) > _MOST_WEIGHT)
            self.dpus.account.counters["host_saturations"] += int(beyond)
        return to_fixed(weights)

    def _gather(self, dtype: type, offset: int) -> Array:
        """A value for each weight, and the count of saturations that lies beside them."""
        size_bytes = np.dtype(dtype).itemsize
        count = self._layout.padded_width + COUNT_BYTES // size_bytes
        words = self.dpus.gather(HEAP, dtype, count, offset)
        self._host_work(words.nbytes, updates=False)
        return words

    def _count_saturations(self, counts: Array) -> None:
        self.dpus.account.counters["saturations"] += int(counts.sum())

    def _host_work(self, size_bytes: int, *, updates: bool) -> None:
        """The host adds up what it receives, and updates and writes out what it sends. Whatever
        does not fit in its cache is in memory."""
        machine = self._host.machine
        missed_bytes = max(size_bytes - round(machine.host.cache_mb * 2**20), 0)
        work = Work(
            cached_bytes=size_bytes - missed_bytes,
            read_bytes=missed_bytes,
            row_bytes=machine.dram.page_bytes,
        )
        if updates:
            work.applied_bytes = work.stored_bytes = size_bytes
            work.written_bytes = 2 * missed_bytes
        else:
            work.added_bytes = size_bytes
        reaction_ps = 0 if updates else round(machine.host.reaction_ns * PS_PER_NS)
        self.dpus.advance(reaction_ps + perform(self._host, "models", work))
