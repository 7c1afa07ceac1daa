"""What readers and generators give, and schedulers take.

Each has a `description`: one line that says what it holds and where it came from.
"""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

_NAMES = ("description", "name")
_FIRST_DEFAULTS = ("weights", "seed", "nonzeros", "alpha")
"""The fields with a default that the first release's data sets and generators had."""


@dataclass(frozen=True)
class Labelled:
    """Samples of two classes."""

    x: Any
    """Finite floats, a row a sample: a 2-D NumPy array or a `scipy.sparse.csr_array`."""
    y: NDArray[np.uint8]
    """0 or 1, an index into `classes`."""
    classes: tuple[str, str]
    description: str


@dataclass(frozen=True)
class Bags:
    """The look-ups into one table: bag b is `indices[offsets[b]:offsets[b + 1]]`."""

    rows: int
    indices: NDArray[np.int64]
    offsets: NDArray[np.int64]
    weights: NDArray[np.float32] | None = None
    name: str | None = None
    dim: int | None = None
    """The number of values in each of the table's rows, if the trace states it."""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @classmethod
    def none(cls, rows: int) -> "Bags":
        """No bags at all, for a table of so many rows."""
        return cls(rows, np.arange(0), np.zeros(1, np.int64))

    def between(self, first: int, end: int) -> "Bags":
        offsets = self.offsets[first : end + 1]
        span = slice(offsets[0], offsets[-1])
        weights = None if self.weights is None else self.weights[span]
        indices = self.indices[span]
        return Bags(self.rows, indices, offsets - offsets[0], weights, self.name, self.dim)

    def padded(self, bags: int) -> "Bags":
        """The same look-ups, followed by empty bags until there are `bags` in all."""
        return replace(self, offsets=np.pad(self.offsets, (0, bags - len(self)), "edge"))


@dataclass(frozen=True)
class Trace:
    """Sample s looks up bag s of every table. Tables with fewer bags than others get empty ones."""

    tables: tuple[Bags, ...]
    description: str
    batch: int | None = None
    """The samples of one forward pass, if the trace is a model's, which waits for each pass."""

    def __post_init__(self) -> None:
        if len(counts := {len(table) for table in self.tables}) > 1:
            tables = tuple(table.padded(max(counts)) for table in self.tables)
            object.__setattr__(self, "tables", tables)

    def __len__(self) -> int:
        return len(self.tables[0])

    def between(self, first: int, end: int) -> "Trace":
        return replace(self, tables=tuple(table.between(first, end) for table in self.tables))


@dataclass(frozen=True)
class ClickLog:
    dense: NDArray[np.float32]
    """Samples × numeric columns, ready for a network: log-scaled, with 0 for what is missing."""
    trace: Trace
    """A table for each column of ids. Row 0 stands for values that training did not see."""
    y: NDArray[np.uint8]
    ids: tuple[NDArray[np.str_], ...]
    """For each table, the value that each row stands for."""
    description: str


@dataclass(frozen=True)
class Triples:
    """A knowledge graph. Each split's rows are head, relation and tail; a split may be empty."""

    train: NDArray[np.int64]
    valid: NDArray[np.int64]
    test: NDArray[np.int64]
    entities: NDArray[np.str_]
    relations: NDArray[np.str_]
    description: str


@dataclass(frozen=True)
class Ratings:
    """`user` and `item` index `users` and `items`, which training and test sets share."""

    user: NDArray[np.int64]
    item: NDArray[np.int64]
    rating: NDArray[np.float32]
    users: NDArray[np.str_]
    items: NDArray[np.str_]
    description: str


def fingerprint(*data: Any, counted: Collection[str] = ()) -> str:
    """Tells data sets apart by their content, whatever their files and tables are called.

    Checkpoints store it. So a field that is added later adds nothing while it has its default,
    unless it is named in `counted`.
    """
    digest, counted = hashlib.sha256(), {*counted, *_FIRST_DEFAULTS}
    pending = list(data)
    while pending:
        each = pending.pop()
        if is_dataclass(each):
            for field in fields(each):
                value = getattr(each, field.name)
                is_default = type(value) is type(field.default) and value == field.default
                if field.name not in _NAMES and (field.name in counted or not is_default):
                    pending.append(value)
        elif isinstance(each, tuple | list):
            pending += each
        elif hasattr(each, "indptr"):  # a sparse matrix, recognised without importing SciPy
            pending += [each.shape, each.data, each.indices, each.indptr]
        elif isinstance(each, np.ndarray):
            digest.update(f"{each.dtype}{each.shape}".encode())
            digest.update(np.ascontiguousarray(each).reshape(-1).view(np.uint8).data)
        else:
            digest.update(repr(each).encode())
    return digest.hexdigest()
