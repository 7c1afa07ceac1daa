"""The pooling units' block API: tables, jobs on them, and the arithmetic that every engine keeps.

All arithmetic is IEEE 754 binary32, rounded to nearest even, with subnormals. `fma(a, b, c)` is
a * b + c, rounded once. If an operand is a NaN, the result is the first NaN of (c, a, b) with its
quiet bit set. A NaN that is made anew (inf - inf, 0 * inf) is 0xFFC00000, as on x86.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearmem.hdl.pool.interface import (
    BYPASS,
    CHUNK_VALUES,
    ENTRY,
    MAX_DIM,
    MAX_STATE_BURSTS,
    RowFormat,
    chunks,
    row_bursts,
)
from nearmem.host_driver.blocks.base import Block
from nearmem.models.errors import DeviceError, InputError
from nearmem.models.machine.dram import BURST_BYTES
from nearmem.models.machine.pool import PoolConfig
from nearmem.models.tables import INT8_TAIL_BYTES

MAX_ROWS = 1 << ENTRY.fields["index"].bits
MAX_STATE_SIZE = MAX_STATE_BURSTS * CHUNK_VALUES


@dataclass(frozen=True)
class UnitTable:
    """Rows in the memory of one unit. They hold zeros until they are written."""

    unit: int
    address: int
    rows: int
    dim: int
    row_format: RowFormat
    state_size: int = 0
    """The floats of optimizer state in each row. They start a new burst, after the values."""

    @property
    def value_bytes(self) -> int:
        """The bursts that hold a row's values, which are all that a look-up reads."""
        return row_bursts(self.dim, self.row_format) * BURST_BYTES

    @property
    def stride_bytes(self) -> int:
        """What a row takes in memory, with its state."""
        return self.value_bytes + chunks(self.state_size) * BURST_BYTES

    @property
    def pooled_bytes(self) -> int:
        """What a bag's result, or its gradient, takes on the channel."""
        return chunks(self.dim) * BURST_BYTES

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(("<f4", "<f2", "u1")[self.row_format])

    @property
    def columns(self) -> int:
        """The width of the arrays of `write_rows` and `read_rows`: the values, then the state.
        An INT8 row is laid out as PyTorch's: `dim` bytes, an FP32 scale and an FP32 bias."""
        return self.dim + self.state_size + INT8_TAIL_BYTES * (self.row_format is RowFormat.INT8)

    def check_rows(self, rows: NDArray[np.integer[Any]]) -> None:
        if rows.size and not 0 <= rows.min() <= rows.max() < self.rows:
            bad = rows[(rows < 0) | (rows >= self.rows)][0]
            raise InputError(f"index {bad} is out of range: expected 0 to {self.rows - 1}")


@dataclass(frozen=True, eq=False)
class _Bags:
    """Bag b is `indices[offsets[b]:offsets[b + 1]]`. `weights` has one value for each index."""

    table: UnitTable
    indices: NDArray[np.integer[Any]]
    offsets: NDArray[np.integer[Any]]
    weights: NDArray[np.float32] | None = None

    def __post_init__(self) -> None:
        offsets, count = self.offsets, len(self.indices)
        if not len(offsets) or offsets[0] or offsets[-1] != count or (self.lengths < 0).any():
            raise InputError(f"offsets must rise from 0 to {count}, the number of indices")
        if self.weights is not None and self.weights.shape != (count,):
            raise InputError(f"weights of shape {self.weights.shape} for {count} indices")
        self.table.check_rows(self.indices)

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        offsets = self.offsets.astype(np.int64, copy=False)
        return offsets[1:] - offsets[:-1]

    def _packet_bytes(self, entries: int) -> int:
        entry_bytes = ENTRY.size_bytes * (1 if self.weights is None else 2)
        return BURST_BYTES * (1 + -(-entries * entry_bytes // BURST_BYTES))


@dataclass(frozen=True, eq=False, kw_only=True)
class Lookup(_Bags):
    """Pools each bag into one FP32 row. An empty bag gives +0, and costs nothing.

    Each column goes through its bag's rows x in index order, with w = 1 if there are no weights.
    FP16 is widened exactly.

        sum             s = +0, then s = fma(x, w, s)
        sum of INT8     s = +0, then s = fma(q, w * scale, s + w * bias), as PyTorch's FBGEMM:
                        w * scale is fma(scale, w, -0), likewise w * bias; s + t is fma(1, t, s)
        max             s = the first x, then s = x where x > s. A NaN that stays is made quiet.
    """

    mode: str = "sum"
    bypass: NDArray[np.bool_] | None = None
    """For each index, whether its row should stay out of the unit's cache. A row that is there
    already is still a hit. This changes no value, and a unit without a cache ignores it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bypass is not None and self.bypass.shape != self.indices.shape:
            raise InputError(f"bypass of shape {self.bypass.shape} for {len(self.indices)} indices")
        if self.mode not in ("sum", "max"):
            raise InputError(f"mode {self.mode!r}: a unit computes 'sum' or 'max'")
        if self.mode == "max" and self.weights is not None:
            raise InputError("mode 'max' takes no weights")
        if self.mode == "max" and self.table.row_format is RowFormat.INT8:
            raise InputError("mode 'max' needs FP32 or FP16 rows, not int8")

    @property
    def hints(self) -> NDArray[np.bool_] | None:
        """`bypass` as the unit gets it. A table of over 2**29 rows leaves it no bit in an index."""
        if self.bypass is None or self.table.rows > BYPASS:
            return None
        return self.bypass.astype(np.bool_, copy=False)

    @cached_property
    def command_bytes(self) -> int:
        return self._packet_bytes(len(self.indices))

    @cached_property
    def result_bytes(self) -> int:
        return int(np.count_nonzero(self.lengths)) * self.table.pooled_bytes + BURST_BYTES


@dataclass(frozen=True, eq=False, kw_only=True)
class Update(_Bags):
    """An exact step on an FP32 table, given one gradient for each bag. For each distinct row:

        g = +0, then g = fma(gradients[bag], w, g) for each index that names it, in index order
        sgd               row = fma(g, -rate, row), where rate = float32(learning_rate)
        rowwise-adagrad   state = |state| + (the sum of g * g) / dim
                          row = fma(g, -rate / (sqrt(state) + 1e-8), row)

    Row-wise AdaGrad needs a table with `state_size=1`. Each of its operations is rounded, and
    `models.reference.pool.unit.rowwise_adagrad` gives the order in which the squares are added.

    The gradients of the bags that are not empty go into the unit's buffer, and those that do not
    fit into its memory. It reads one for each index, and reads and writes each distinct row once.
    """

    gradients: NDArray[np.float32]
    learning_rate: float
    optimizer: str = "sgd"
    deferred_rows: int = 0
    """The most rows that may be written only to the unit's cache. They are those that the job uses
    most, and at least twice. At 0, the unit first writes back all that earlier jobs deferred."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.table.row_format is not RowFormat.FP32:
            raise InputError(f"only FP32 tables can be trained, not {self.table.row_format.name}")
        if self.gradients.shape != (shape := (len(self.offsets) - 1, self.table.dim)):
            raise InputError(f"gradients of shape {self.gradients.shape}: expected {shape}")
        if self.deferred_rows < 0:
            raise InputError(f"deferred_rows is {self.deferred_rows}: expected 0 or more")
        if self.optimizer == "rowwise-adagrad" and self.table.state_size != 1:
            raise InputError(
                f"rowwise-adagrad needs a table with state_size=1, not {self.table.state_size}"
            )

    @property
    def gradient_bytes(self) -> int:
        return int(np.count_nonzero(self.lengths)) * self.table.pooled_bytes

    @cached_property
    def counted(self) -> tuple[NDArray[np.integer[Any]], NDArray[np.int64]]:
        """The distinct rows in rising order, and the uses of each."""
        return np.unique(self.indices, return_counts=True)

    @property
    def rows(self) -> NDArray[np.integer[Any]]:
        return self.counted[0]

    @cached_property
    def hints(self) -> NDArray[np.bool_] | None:
        """For each of `rows`, whether it must not be deferred. None if the job defers nothing, as
        on a table of over 2**29 rows, which leaves the unit no bit in an index."""
        if not self.deferred_rows or self.table.rows > BYPASS:
            return None
        uses = self.counted[1]
        too_few = np.sort(uses)[-self.deferred_rows - 1] if len(uses) > self.deferred_rows else 1
        return np.asarray(uses <= max(too_few, 1))

    @cached_property
    def command_bytes(self) -> int:
        return self._packet_bytes(len(self.indices) + len(self.rows)) + self.gradient_bytes

    @property
    def result_bytes(self) -> int:
        return BURST_BYTES

    @classmethod
    def write_back(cls, table: UnitTable) -> "Update":
        """A job that changes no row, and so only writes back what the table's unit has deferred."""
        nothing = np.zeros((0, table.dim), np.float32)
        return cls(table, np.arange(0), np.arange(1), gradients=nothing, learning_rate=0)


Job = Lookup | Update
Pooled = NDArray[np.float32] | None
"""A look-up gives one row for each bag, and an update gives None."""


class PoolUnits(Block[Pooled]):
    """Pooling units, numbered from 0. Each runs its jobs one at a time, in the order submitted,
    so a look-up sees every earlier update.

    A job's `command_bytes` and `result_bytes` cross the unit's memory channel, and the host
    learns of its end `host.reaction_ns` later. After a fault, a unit goes on with its next job.
    """

    def __init__(self, config: PoolConfig, units: int) -> None:
        super().__init__()
        self.units = units
        self.capacity_bytes = 1 << config.address_bits
        self.optimizers = config.optimizers
        """The names that an Update may give on these units."""
        self.on_start: Callable[[int, Job], None] = lambda ticket, job: None
        """Is told of each job with its ticket, so that a simulated machine can charge for it."""
        self.deferring: dict[int, UnitTable] = {}
        """The units whose caches may hold rows that are newer than memory, each with a table."""
        self._write_backs: dict[int, int] = {}  # for a unit, the ticket of one that is under way
        self._write_back_errors: dict[int, DeviceError | None] = {}  # how a unit's last one ended
        self._used_bytes = [0] * units
        self._gradient_areas = [(0, 0)] * units
        self._stale_caches = set(range(units))  # an earlier driver may have left rows in them

    def allocate(
        self,
        unit: int,
        rows: int,
        dim: int,
        row_format: RowFormat = RowFormat.FP32,
        state_size: int = 0,
    ) -> UnitTable:
        """Sets addresses aside. A simulator stores only the rows that are written."""
        if not 0 <= unit < self.units:
            raise InputError(f"no pooling unit {unit}: expected 0 to {self.units - 1}")
        if not 1 <= dim <= MAX_DIM:
            raise InputError(f"rows of {dim} values: a pooling unit takes 1 to {MAX_DIM}")
        if not 0 <= rows <= MAX_ROWS:
            raise InputError(f"a table of {rows:,} rows on one unit: the most is {MAX_ROWS:,}")
        if not 0 <= state_size <= MAX_STATE_SIZE:
            raise InputError(f"state_size is {state_size}: expected 0 to {MAX_STATE_SIZE:,} floats")
        if state_size and row_format is not RowFormat.FP32:
            raise InputError(f"only FP32 rows can have optimizer state, not {row_format.name}")
        table = UnitTable(unit, self._used_bytes[unit], rows, dim, row_format, state_size)
        self._reserve(unit, rows * table.stride_bytes)
        return table

    def _reserve(self, unit: int, size_bytes: int) -> int:
        address = self._used_bytes[unit]
        if address + size_bytes > self.capacity_bytes:
            raise InputError(
                f"pooling unit {unit} would need {address + size_bytes:,} B, "
                f"but pool.address_bits gives it {self.capacity_bytes:,} B"
            )
        self._used_bytes[unit] += size_bytes
        return address

    def _gradient_area(self, unit: int, size_bytes: int) -> int:
        """A unit's updates run one at a time, so they can all use the same area."""
        address, held_bytes = self._gradient_areas[unit]
        if size_bytes > held_bytes:
            if address + held_bytes == self._used_bytes[unit]:
                self._reserve(unit, size_bytes - held_bytes)
            else:
                address = self._reserve(unit, size_bytes)
            self._gradient_areas[unit] = address, size_bytes
        return address

    def _check(self, job: Job) -> None:
        table = job.table
        if table.address + table.rows * table.stride_bytes > self._used_bytes[table.unit]:
            raise InputError(f"{table} was not allocated on these pooling units")
        if isinstance(job, Update) and job.optimizer not in self.optimizers:
            known = " and ".join(self.optimizers)
            raise InputError(f"optimizer {job.optimizer!r}: these pooling units have only {known}")

    def write_rows(self, table: UnitTable, rows: ArrayLike, values: NDArray[Any]) -> None:
        """Stores `values`, of `table.dtype` and `table.columns`. No job that is under way may use
        these rows. It takes no time, unless the unit must first write deferred rows back. The
        unit's next job first empties its cache."""
        self._write_back(table.unit)
        self.load_rows(table, rows, values)
        self._stale_caches.add(table.unit)

    @abstractmethod
    def load_rows(self, table: UnitTable, rows: ArrayLike, values: NDArray[Any]) -> None:
        """As `write_rows`, but leaves the cache alone. No job may have read other values from
        these rows, so this suits a table that is loaded piece by piece, just before each use."""

    def read_rows(self, table: UnitTable, rows: ArrayLike) -> NDArray[Any]:
        """The inverse of `write_rows`, on the same terms."""
        self._write_back(table.unit)
        return self._read_rows(table, rows)

    @abstractmethod
    def _read_rows(self, table: UnitTable, rows: ArrayLike) -> NDArray[Any]: ...

    def submit(self, job: Job) -> int:
        """Queues a job, without limit, and returns its ticket. The arrays may then be reused."""
        self._check(job)
        unit, gradient_address = job.table.unit, 0
        if isinstance(job, Update):
            gradient_address = self._gradient_area(unit, job.gradient_bytes)
        ticket, flush = self._new_ticket(), unit in self._stale_caches
        self._stale_caches.discard(unit)
        if isinstance(job, Update) and job.hints is not None:
            self.deferring[unit] = job.table
        elif isinstance(job, Update) and unit in self.deferring:
            del self.deferring[unit]
            self._write_backs[unit] = ticket
        self.on_start(ticket, job)
        self._start(ticket, job, gradient_address, flush=flush)
        return ticket

    @abstractmethod
    def _start(self, ticket: int, job: Job, gradient_address: int, *, flush: bool) -> None:
        """With `flush`, the unit first empties its cache."""

    def _write_back(self, unit: int) -> None:
        """Returns when the unit's memory has every row that it has deferred. If that needs a job
        of its own, which fails, the error is raised here, as the caller has no ticket for it."""
        own = None
        if unit in self.deferring:
            own = self.submit(Update.write_back(self.deferring[unit]))
        while unit in self._write_backs:
            self._sleep(None)
        if own is None:
            return
        if error := self._write_back_errors.pop(unit, None):
            self._failures.remove(error)
            self.outstanding -= 1
            raise error
        self._withdraw(own)

    def _end(self, unit: int, ticket: int, error: DeviceError | None = None) -> None:
        """An engine calls this when a job has ended, with any error that it gives to `_fail`."""
        if self._write_backs.get(unit) == ticket:
            del self._write_backs[unit]
            self._write_back_errors[unit] = error

    def remarks(self) -> list[str]:
        """Sentences for the result of a run, if there is reason to doubt the times so far."""
        return []

    @abstractmethod
    def counters(self, unit: int) -> dict[str, int]:
        """The counters of `hdl.pool.interface.REGISTERS`, or those that are modelled, and
        those of the unit's DRAM. Those of a part that the unit lacks are left out."""
