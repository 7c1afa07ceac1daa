"""The trainer: one object that owns the tables, and that its caller drives."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from nearmem.host_driver.data.limits import require_memory
from nearmem.host_driver.embedding.dense import DenseParameters
from nearmem.host_driver.embedding.host import COMPUTE
from nearmem.host_driver.embedding.store import REHEARSAL, Delivery, Store, check_batches
from nearmem.host_driver.platform import Work
from nearmem.models.errors import MismatchError
from nearmem.models.learners.base import Batch, StepGradients
from nearmem.models.reference.comparison import require_same_bits
from nearmem.models.reference.training import Reference, Trained

_T = TypeVar("_T")
_ROWS_PER_CHECK = 2**16
_BOOKKEEPING_BYTES = 150
_COPIES_OF_A_ROW = 4  # in the simulated memory, in the result, and twice in the reference


class Trainer:
    """Trains the tables of `store` exactly synchronously.

        trainer.announce(batches)       for each coming step, as early as its keys are known
        bags, dense = trainer.read()
        trainer.write(gradients, compute_ps)
        trainer.drain()

    A `reference` follows on the same keys and gradients. If the trainer `verifies`, whatever
    differs from it raises MismatchError.
    """

    def __init__(
        self, store: Store, reference: Reference | None = None, *, verifies: bool = False
    ) -> None:
        self.store, self.host, self.training = store, store.host, store.training
        self.reference, self.verifies = reference, verifies
        self.step = 0
        """The number of the step that is to be read, or written, next."""
        self.announced: deque[Sequence[Batch]] = deque()
        """The batches of that step, and of those after it."""
        self.reference_s = 0.0
        """The wall time that the reference has taken, which is no part of a run's own."""
        self._rows_checked, self._upkeep = 0, list[Work]()

    def start(self, trained: Trained | None = None, step: int = 0) -> None:
        """Loads the initial values, or those of a checkpoint."""
        model, self.step = self.training.model, step
        nothing = Trained.zeros(model, self.training.optimizer, np.arange(0), model.initial_dense)
        self.store.load(trained := trained or nothing)
        peers = self.store.has_peers
        self._dense = DenseParameters(self.host, self.training, trained.dense, peers=peers)

    def announce(self, batches: Sequence[Batch]) -> None:
        """A coming step is now in view. It has one batch for each device."""
        check_batches(self.training.model, batches)
        self.store.announce(self.step + len(self.announced), batches)
        self.announced.append(batches)
        self._require_memory()

    @np.errstate(all="ignore")
    def read(self) -> Delivery:
        """Waits until the devices have the next step's bags, and gives them."""
        # Keys are known ahead, so the threads do a step's upkeep while the one before it runs.
        self._finish_upkeep()
        self._upkeep.append(work := Work(queue_operations=self.store.upkeep_operations()))
        if self.store.pools_on_devices:  # each gets a row once, however often it uses it
            work.counted_keys = sum(len(batch.keys) for batch in self.announced[0])
        self.host.cpu.run("upkeep", work, self._upkeep.pop, background=True)
        delivery = Delivery(self.store.read(), self._dense.read())
        if self.reference:
            expected = self._timed(self.reference.read, self.announced[0])
            if self.verifies:
                require_same_bits(f"step {self.step}", {"bags": delivery.bags}, {"bags": expected})
        return delivery

    @np.errstate(all="ignore")
    def write(self, gradients: StepGradients, compute_ps: Sequence[int]) -> None:
        """Lets each device's compute time pass, and then takes one gradient for each bag."""
        host, start_ps = self.host, self.host.now_ps
        if self.reference:
            self._timed(self.reference.write, self.announced[0], gradients, self.step)
        for device, own_ps in enumerate(compute_ps):
            span = start_ps, start_ps + own_ps
            host.timeline.add(f"device {device}/compute", f"step {self.step}", *span)
        self._dense.write(gradients.dense, gradients.dense_rate, max(compute_ps, default=0))
        if compute_ps:
            self.store.while_computing(end_ps := start_ps + max(compute_ps))
            host.sleep(COMPUTE, end_ps)
            host.sleep("sync", host.now_ps + host.reaction_ps)
        if gradients.are_rescaled:
            self._dense.agree()
        self.store.write(gradients)
        self.announced.popleft()
        self.step += 1

    def rehearse(self, compute_ps: Sequence[int]) -> None:
        """Moves the next step's bytes, but changes no row."""
        bags, dense = self.read()
        zeros = np.zeros_like(bags), [np.zeros_like(own) for own in dense]
        self.write(StepGradients(*zeros, REHEARSAL, REHEARSAL), compute_ps)

    @np.errstate(all="ignore")
    def drain(self) -> None:
        """Waits until every write has been applied."""
        self.store.drain()
        self._dense.wait()
        self._finish_upkeep()

    def trained(self) -> Trained:
        """The tables after `drain`, as the hardware holds them."""
        trained = self.store.unload()._replace(dense=self._dense.values)
        if self.reference and self.verifies:
            expected = self._timed(self.reference.trained, trained.keys)
            require_same_bits("after training", trained._asdict(), expected._asdict())
            if self.host.checksum != self.reference.checksum:
                raise MismatchError("a row or gradient changed on its way, by the checksum of all")
        return trained

    def _timed(self, function: Callable[..., _T], *arguments: object) -> _T:
        start_s = time.perf_counter()
        result = function(*arguments)
        self.reference_s += time.perf_counter() - start_s
        return result

    def _finish_upkeep(self) -> None:
        self.host.wait("upkeep", lambda: not self._upkeep)

    def _require_memory(self) -> None:
        """Rows take this computer's memory as they are first read, so the check follows them."""
        rows, training = self.store.rows_held, self.training
        if rows >= self._rows_checked + _ROWS_PER_CHECK:
            self._rows_checked, dim = rows, training.model.dim
            floats = training.values * (dim + training.optimizer.state_size(dim))
            row_bytes = _BOOKKEEPING_BYTES + _COPIES_OF_A_ROW * 4 * floats
            last = self.step + len(self.announced) - 1
            require_memory(f"the {rows:,} rows read by step {last:,}", rows * row_bytes)
