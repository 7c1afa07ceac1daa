"""The ways in which tables may be cut into pieces, before the pieces are given to units."""

import heapq
import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from nearmem.host_driver.blocks.pool.api import MAX_ROWS
from nearmem.host_driver.pooling.demand import Demand, Times
from nearmem.host_driver.pooling.layout import Layout, Shape

_GRID_BURSTS = (2, 4)  # the widths of a grid's pieces; single bursts would wait for activates
_SHORT_BAG = 1.5  # a split by row adds next to no partial sums


def ways_to_split(
    demands: Sequence[Demand],
    whole_ps: Sequence[float],
    units: int,
    room_bytes: float,
    fillers: Collection[int],
) -> Iterator[list[Layout]]:
    """Ways to split, from the coarsest. A piece is to take about a shrinking fraction of a unit's
    time, and no more than that of its room. With `fillers`, the pieces divide the units evenly,
    since no others could fill them all alike."""
    # Every replica would have to apply every update, so training gains little from one.
    styles = ["column", *_GRID_BURSTS, "row", *["replica"] * (not demands[0].training)]
    shapes, tried = [demand.shape for demand in demands], []
    is_tight = bool(fillers)
    has_sums = [not is_tight or each.lookups > _SHORT_BAG * each.batch for each in demands]
    for fraction in (math.inf, 2, 1, 1 / 2, 1 / 4, 1 / 8, 1e-9):
        wanted = np.array(whole_ps) * units / (fraction * sum(whole_ps) or 1)
        largest_bytes = room_bytes * np.clip(fraction / (1 + is_tight), 1 / 8 / (1 + is_tight), 1)
        needed = [math.ceil(shape.stored_bytes / largest_bytes) for shape in shapes]
        for table in fillers:
            needed[table] = max(needed[table], units // 2)
        for style in styles:
            own = [style if each else "row" for each in has_sums]
            counts = _apportioned(wanted, list(map(_most_runs, shapes, own)), units)
            if is_tight:
                counts = [_dividing(units, max(each)) for each in zip(counts, needed, strict=True)]
            tables = zip(shapes, own, counts, needed, strict=True)
            splits = [_styled(*table, units, room_bytes) for table in tables]
            if splits not in tried:
                tried.append(splits)
                yield splits


def _apportioned(wanted: Times, runs: Sequence[int], units: int) -> list[int]:
    """Whole numbers of pieces, as many in all as the large tables want. One table after another
    gets more, the one with the largest pieces first. Beyond its `runs`, that many at a time."""
    counts, is_large = [1] * len(wanted), wanted > 1 / 2
    spare = round(np.minimum(wanted, units)[is_large].sum()) - np.count_nonzero(is_large)
    largest = [(-own, table) for table, own in enumerate(wanted.tolist()) if is_large[table]]
    heapq.heapify(largest)
    while largest and spare > 0:
        table = heapq.heappop(largest)[1]
        count, most = counts[table], runs[table]
        more = most if count >= most else _dividing(most, count + 1) - count
        if more <= spare and count + more <= units:
            counts[table], spare = count + more, spare - more
            heapq.heappush(largest, (-wanted[table] / counts[table], table))
    return counts


def _dividing(number: int, least: int) -> int:
    """The least divisor of `number` from `least` on, or else the number itself."""
    return next((each for each in range(least, number) if number % each == 0), number)


def _most_runs(shape: Shape, style: object) -> int:
    """A `style` is a kind of layout, or the least number of bursts in a row of a grid's piece."""
    if isinstance(style, int):
        return shape.stripes // _dividing(shape.stripes, style)
    return shape.stripes if style == "column" else 1


def _styled(
    shape: Shape, style: object, count: int, needed: int, units: int, room_bytes: float
) -> Layout:
    """A table in about `count` pieces, or in the number `needed` for its size."""
    if style == "replica" and shape.stored_bytes <= room_bytes / 2 and shape.rows <= MAX_ROWS:
        return split(shape, "replica", count)
    count = min(max(count, needed), units)
    runs = min(_most_runs(shape, style), count)
    while style != "column" and shape.stripes % runs:
        runs -= 1
    least = math.ceil(max(shape.stored_bytes / runs / room_bytes, shape.rows / MAX_ROWS))
    parts = max(min(max(math.ceil(count / runs), least), units // runs, shape.rows), 1)
    if runs == 1 or parts == 1:
        return split(shape, "row" if runs == 1 else "column", runs * parts)
    return Layout(shape, "grid", tuple(range(runs * parts)), runs)


def split(shape: Shape, kind: str, most: int) -> Layout:
    """A layout of at most so many pieces, on units yet to be chosen."""
    count = min(most, {"table": 1, "row": shape.rows, "column": shape.stripes}.get(kind, most))
    return Layout(shape, kind, tuple(range(count))) if count > 1 else Layout(shape, "table", (0,))
