"""What one pooling unit computes: bags of rows summed in index order, and exact updates.

Bag b is `indices[offsets[b]:offsets[b + 1]]`. A table's dtype tells its format: float32,
float16, or uint8 for rows of bytes followed by a float32 scale and a float32 bias.
"""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from nearmem.models.reference.pool.fma import NEW_NAN, fma, quieted
from nearmem.models.tables import INT8_TAIL_BYTES, stable_order

Floats = NDArray[np.float32]
Ints = NDArray[np.integer[Any]]

ADAGRAD_EPSILON = np.float32(1e-8)  # FBGEMM's default
SQUARES_GROUP = 64
"""Row-wise AdaGrad adds the squares of this many columns pairwise."""

_VALUES_AT_ONCE = 1 << 17  # few enough to stay in the processor's cache
_FEW_ROWS, _FEW_VALUES = 4096, 1 << 15  # below these, NumPy's calls cost more than its arithmetic


class Rows(Protocol):
    """A matrix, or anything else that gives a fresh copy of the rows at an array of indices."""

    def __getitem__(self, indices: Ints, /) -> NDArray[Any]: ...


def pool(
    table: Rows, indices: Ints, offsets: Ints, mode: str = "sum", weights: Floats | None = None
) -> Floats:
    """One row for each bag; zeros for an empty one.

    A sum starts at +0 and takes a fused multiply-add for each row. A maximum starts at the
    first row, and a later value replaces it only if greater.
    """
    lengths = _lengths(offsets)
    is_plain = mode == "sum" and weights is None and len(indices) <= _FEW_ROWS
    if is_plain and (sums := _sum_at_once(table, indices, lengths)) is not None:
        return sums
    longest_first = stable_order(lengths.max(initial=0) - lengths)
    starts = np.asarray(offsets, np.int64)[longest_first]
    nothing = table[indices[:0]]
    is_int8 = nothing.dtype == np.uint8
    totals = np.zeros((len(lengths), nothing.shape[1] - INT8_TAIL_BYTES * is_int8), np.float32)
    with np.errstate(all="ignore"):
        for positions, bags in _blocks(lengths, totals.shape[1]):
            uses = positions[:, None] + starts[:bags]
            rows = table[indices[uses.ravel()]].reshape(*uses.shape, -1)
            if mode == "max":
                _keep_greatest(totals[:bags], rows.astype(np.float32), positions[0] == 0)
            elif is_int8 or weights is not None or not _add_plainly(totals[:bags], rows):
                factors = np.ones(uses.shape, np.float32) if weights is None else weights[uses]
                add = _add_int8 if is_int8 else fma
                for row, factor in zip(rows, factors, strict=True):
                    totals[:bags] = add(row, factor[:, None], totals[:bags])
    places = np.empty_like(longest_first)
    places[longest_first] = np.arange(len(places))
    pooled = totals.take(places, axis=0)
    return quieted(pooled) if mode == "max" else pooled


def sgd(rows: Floats, sums: Floats, rate: float) -> Floats:
    """`rows` after one step, given the sum of each one's gradients.

    Columns past those of the gradients are state, which SGD leaves alone.
    """
    return _stepped(rows, sums, np.full((len(rows), 1), -np.float32(rate)))


def rowwise_adagrad(rows: Floats, sums: Floats, rate: float) -> Floats:
    """As `sgd`, for rows whose last column is their state.

    Every operation is rounded to FP32. The squares are added pairwise, neighbour to neighbour,
    within each group of 64 columns, and the groups' sums are then added from the first to the
    last. The state's sign is ignored. A state or a step size that is a NaN is NEW_NAN.
    """
    dim = sums.shape[1]
    with np.errstate(all="ignore"):
        state = np.abs(rows[:, dim:]) + _sum_of_squares(sums) / np.float32(dim)
        factors = -np.float32(rate) / (np.sqrt(state) + ADAGRAD_EPSILON)
    for each in (state, factors):
        each[np.isnan(each)] = NEW_NAN
    return np.hstack([_stepped(rows, sums, factors)[:, :dim], state])


UPDATE_RULES = {"sgd": sgd, "rowwise-adagrad": rowwise_adagrad}


def uses_by_row(
    indices: Ints, offsets: Ints, weights: Floats | None = None
) -> tuple[Ints, Ints, Ints, Floats | None]:
    """Turns bags inside out. Returns the distinct rows in rising order, and the indices, offsets
    and weights with which `pool` sums each one's gradients."""
    by_row = stable_order(indices)
    edges = run_edges(ordered := indices[by_row])
    bags = np.arange(len(offsets) - 1).repeat(_lengths(offsets))[by_row]
    return ordered[edges[:-1]], bags, edges, None if weights is None else weights[by_row]


def run_edges(ordered: Ints) -> Ints:
    """Where each run of equal values starts, and then where the last one ends."""
    is_edge = np.ones(len(ordered) + 1, np.bool_)
    is_edge[1:-1] = ordered[1:] != ordered[:-1]
    return is_edge.nonzero()[0]


def _lengths(offsets: Ints) -> NDArray[np.int64]:
    edges = np.asarray(offsets, np.int64)
    return edges[1:] - edges[:-1]


def _stepped(rows: Floats, sums: Floats, factors: Floats) -> Floats:
    """The rows with `sums × factors` added to their first columns."""
    changed, dim = rows.copy(), sums.shape[1]
    step = max(_VALUES_AT_ONCE // 4 // dim, 1)
    for first in range(0, len(rows), step):
        some = slice(first, first + step)
        changed[some, :dim] = fma(sums[some], factors[some], rows[some, :dim])
    return changed


def _sum_of_squares(values: Floats) -> Floats:
    """A column. Adding a zero changes no sum, so a narrow row is padded only to a power of two."""
    dim = values.shape[1]
    group = min(SQUARES_GROUP, 1 << (dim - 1).bit_length())
    groups = -(-dim // group)
    sums = np.zeros((len(values), groups * group), np.float32)
    np.square(values, out=sums[:, :dim])
    flat = sums.ravel()
    for _ in range(group.bit_length() - 1):
        flat = flat[::2] + flat[1::2]
    return np.add.accumulate(flat.reshape(-1, groups), axis=1)[:, -1:]


def _sum_at_once(table: Rows, indices: Ints, lengths: Ints) -> Floats | None:
    """The sums of a small job, in a few calls. Returns None if it takes more care: for int8 rows,
    many values, or a NaN, of which the processor may choose another."""
    nothing = table[indices[:0]]
    dim, has_single_rows = nothing.shape[1], bool((lengths == 1).all())
    if nothing.dtype == np.uint8 or not (has_single_rows or len(indices) * dim <= _FEW_VALUES):
        return None
    rows = table[indices].astype(np.float32, copy=False)
    sums = np.zeros((len(lengths), dim), np.float32)
    with np.errstate(all="ignore"):
        if has_single_rows:
            sums += rows
        else:
            places = np.arange(sums.size).reshape(sums.shape).repeat(lengths, axis=0)
            np.add.at(sums.ravel(), places.ravel(), rows.ravel())  # one by one, in index order
    return None if np.isnan(sums).any() else sums


def _blocks(lengths: Ints, dim: int) -> Iterator[tuple[Ints, int]]:
    """Rising runs of positions within a bag, each with the number of bags that reach so far."""
    first, bags = 0, len(lengths)
    distinct, counts = np.unique(lengths, return_counts=True)
    for end, ending in zip(distinct.tolist(), counts.tolist(), strict=True):
        step = max(_VALUES_AT_ONCE // (bags * dim), 1)
        for start in range(first, end, step):
            yield np.arange(start, min(start + step, end)), bags
        first, bags = end, bags - ending


def _add_plainly(totals: Floats, rows: NDArray[Any]) -> bool:
    """A fused multiply-add by 1 is a plain addition, which is far quicker. Returns False, having
    changed nothing, if a NaN arises, since the processor may choose another."""
    terms = rows.astype(np.float32, copy=False)
    sums = totals + terms[0]
    if len(terms) > 1:
        first, terms[0] = terms[0].copy(), sums
        # NumPy adds one by one along any axis but the fastest, where it adds in pairs.
        sums = np.add.reduce(terms) if totals.size > 1 else np.add.accumulate(terms)[-1]
        terms[0] = first
    if np.isnan(sums).any():
        return False
    totals[:] = sums
    return True


def _add_int8(rows: NDArray[np.uint8], weights: Floats, totals: Floats) -> Floats:
    """The steps of FBGEMM, which PyTorch uses: the weight goes into the scale and the bias."""
    tail = np.ascontiguousarray(rows[:, -INT8_TAIL_BYTES:]).view("<f4")
    scale, bias = np.hsplit(fma(tail, weights, -0.0), 2)
    return fma(rows[:, :-INT8_TAIL_BYTES], scale, fma(1, bias, totals))


def _keep_greatest(totals: Floats, rows: Floats, are_first: bool) -> None:
    if are_first:
        totals[:] = rows[0]
    for row in rows:
        np.copyto(totals, row, where=row > totals)
