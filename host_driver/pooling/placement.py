"""Deciding where tables lie."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import compress

import numpy as np

from nearmem.host_driver.blocks.pool.api import MAX_ROWS
from nearmem.host_driver.pooling.demand import Demand, Times, batch_ps
from nearmem.host_driver.pooling.hybrid import HotRows
from nearmem.host_driver.pooling.layout import Layout, Shape
from nearmem.models.errors import InputError
from nearmem.models.machine import Machine
from nearmem.models.machine.dram import MAX_RANKS
from nearmem.models.text import unknown

__all__ = ["PLACEMENTS", "Demand", "batch_ps", "capacity_bytes", "fullest_bytes", "place"]

PLACEMENTS = ("table", "row", "column", "auto", "hybrid")
_WORTH_A_CHANGE = 1.03  # a finer split costs memory or bits, so it must be this much quicker
_GRID_DOUBT = 1.1  # many small pieces are estimated less surely, so they must promise more
_WORTH_POOLING = 0.75  # results must take less than this share of the rows' bytes
_WORTH_PADDING = 0.05  # the units must serve this share of a table that is stored their way
_OVERFLOW = 1.25  # tables that cannot fit may fill one unit this much more than the mean
_GRID_BURSTS = (2, 4)  # the widths of a grid's pieces; single bursts would wait for activates
_USABLE = 0.99  # of a unit's addresses, which leaves room for gradients


def place(
    demands: Sequence[Demand], machine: Machine, units: int, placement: str = "auto"
) -> list[Layout]:
    """A layout for each table. It depends on the arguments alone, so on no engine."""
    if placement not in PLACEMENTS:
        raise unknown("placement", placement, PLACEMENTS)
    if placement == "auto":
        layouts = _quickest(demands, machine, units)
    elif placement == "hybrid":
        layouts = _beside_the_host(demands, machine, units)
    else:
        layouts = _plain(demands, machine, units, placement)
    if not _is_addressable(layouts, machine):
        raise _too_large(demands, machine, placement)
    return layouts


def fullest_bytes(layouts: Sequence[Layout]) -> int:
    """What the fullest unit holds."""
    units = np.array([unit for layout in layouts for unit in layout.units], np.int64)
    sizes = [float(piece.stored_bytes) for layout in layouts for piece in layout.pieces()]
    return int(np.bincount(units, sizes).max(initial=0))


def capacity_bytes(machine: Machine) -> int:
    """What the ranks behind one unit hold."""
    return int(machine.dram.rank_gib * 2**30) * machine.pool.ranks_per_unit


def _plain(demands: Sequence[Demand], machine: Machine, units: int, kind: str) -> list[Layout]:
    """Every table is split in the same way, over as many units as it can be."""
    splits = [_split(demand.shape, kind, units) for demand in demands]
    return _balance(demands, splits, machine, units, Demand.weights_ps, capacity_bytes(machine))


def _beside_the_host(demands: Sequence[Demand], machine: Machine, units: int) -> list[Layout]:
    """The host keeps the tables for which pooling would save little traffic, and those that it
    would serve by itself anyway. The others are spread as widely as costs no time, so that the
    host can relieve all units alike."""

    def saves_traffic(demand: Demand) -> bool:
        sent_bytes = demand.load(machine, _split(demand.shape, "table", 1)).lookup.up_bytes.sum()
        return bool(sent_bytes < _WORTH_POOLING * demand.lookups * demand.shape.row_bytes)

    def placed(is_pooled: Sequence[bool]) -> list[Layout]:
        pooled = list(compress(demands, is_pooled))
        layouts = iter(_quickest(pooled, machine, units, finest=True) if pooled else ())
        return [
            next(layouts) if on_units else Layout(demand.shape, "host", ())
            for demand, on_units in zip(demands, is_pooled, strict=True)
        ]

    layouts = placed(tried := [saves_traffic(demand) for demand in demands])
    kept = (HotRows(demands, layouts, machine).trial() >= _WORTH_PADDING).tolist()
    return layouts if kept == tried else placed(kept)


def _quickest(
    demands: Sequence[Demand], machine: Machine, units: int, *, finest: bool = False
) -> list[Layout]:
    """The quickest of the candidates that fit, or that overflow little more than they must. Of
    those that are about as quick, it is the coarsest, or else the `finest`."""
    mean_bytes = sum(demand.shape.stored_bytes for demand in demands) / units
    room_bytes = max(capacity_bytes(machine), 1.05 * mean_bytes)
    if mean_bytes > capacity_bytes(machine):
        room_bytes = _OVERFLOW * mean_bytes
    whole_ps = [_unit_ps(each, machine, _split(each.shape, "table", 1)).item() for each in demands]

    def candidates() -> Iterator[list[Layout]]:
        yield _plain(demands, machine, units, "table")
        for splits in _splits(demands, whole_ps, units, room_bytes):
            yield _balance(demands, splits, machine, units, _unit_ps, room_bytes)
        for kind in ("column", "row"):
            yield _plain(demands, machine, units, kind)

    timed, ideal_ps = [], sum(whole_ps) / units
    for layouts in candidates():
        if fullest_bytes(layouts) <= room_bytes and _is_addressable(layouts, machine):
            is_grid = any(layout.kind == "grid" for layout in layouts)
            timed.append((batch_ps(demands, layouts, machine) * _GRID_DOUBT**is_grid, layouts))
            if timed[-1][0] < _WORTH_A_CHANGE * ideal_ps and len(demands) > units:
                break
    if not timed:
        return _plain(demands, machine, units, "row")
    allowed_ps = _WORTH_A_CHANGE * min(time_ps for time_ps, _ in timed)
    quick = [layouts for time_ps, layouts in timed if time_ps <= allowed_ps]
    if finest:  # a split by row comes last, since the host would have to join more
        return max(quick, key=lambda each: sum(len(own.units) // own.row_parts for own in each))
    return quick[0]


def _splits(
    demands: Sequence[Demand], whole_ps: Sequence[float], units: int, room_bytes: float
) -> Iterator[list[Layout]]:
    """Ways to split, from the coarsest. No piece is to take more than a shrinking fraction of a
    unit's time, or of its room."""
    # Every replica would have to apply every update, so training gains little from one.
    styles = ["column", *_GRID_BURSTS, "row", *["replica"] * (not demands[0].training)]
    tried = []
    for fraction in (math.inf, 1, 1 / 2, 1 / 4, 1 / 8, 1e-9):
        longest_ps, largest_bytes = fraction * sum(whole_ps) / units, min(fraction, 1) * room_bytes
        for style in styles:
            splits = []
            for demand, time_ps in zip(demands, whole_ps, strict=True):
                shape = demand.shape
                count = max(math.ceil(time_ps / longest_ps - 1e-6), 1)
                needed = math.ceil(shape.stored_bytes / max(largest_bytes, room_bytes / 8))
                splits.append(_styled(shape, style, count, needed, units, room_bytes))
            if splits not in tried:
                tried.append(splits)
                yield splits


def _styled(
    shape: Shape, style: object, count: int, needed: int, units: int, room_bytes: float
) -> Layout:
    """A table in about `count` pieces, or in the number `needed` for its size. A `style` is a
    kind of layout, or the least number of bursts in a row of a grid's piece."""
    if style == "replica" and shape.stored_bytes <= room_bytes / 2 and shape.rows <= MAX_ROWS:
        return _split(shape, "replica", min(count, units))
    count = min(max(count, needed), units)
    widest = {"column": shape.stripes, "row": 1, "replica": shape.stripes}.get(str(style))
    runs = max(min(widest or shape.stripes // int(str(style)), count), 1)
    while style != "column" and shape.stripes % runs:
        runs -= 1
    least = math.ceil(max(shape.stored_bytes / runs / room_bytes, shape.rows / MAX_ROWS))
    parts = least if style == "column" else max(math.ceil(count / runs), least)
    parts = max(min(parts, units // runs, shape.rows), 1)
    if runs == 1 or parts == 1:
        return _split(shape, "row" if runs == 1 else "column", runs * parts)
    return Layout(shape, "grid", tuple(range(runs * parts)), runs)


def _split(shape: Shape, kind: str, most: int) -> Layout:
    """A layout of at most so many pieces, on units yet to be chosen."""
    count = min(most, {"table": 1, "row": shape.rows, "column": shape.stripes}.get(kind, most))
    return Layout(shape, kind, tuple(range(count))) if count > 1 else Layout(shape, "table", (0,))


def _unit_ps(demand: Demand, machine: Machine, layout: Layout) -> Times:
    return demand.load(machine, layout).unit_ps


def _balance(
    demands: Sequence[Demand],
    splits: Sequence[Layout],
    machine: Machine,
    units: int,
    cost: Callable[[Demand, Machine, Layout], Times],
    room_bytes: float,
) -> list[Layout]:
    """Greedily gives the longest pieces to the least busy units that have room for them."""
    busy_ps, stored_bytes = np.zeros(units), np.zeros(units)
    costs = [cost(demand, machine, split) for demand, split in zip(demands, splits, strict=True)]
    layouts = list(splits)
    for table in sorted(range(len(splits)), key=lambda table: -costs[table].max()):
        split, cost_ps = splits[table], costs[table]
        sizes = [float(piece.stored_bytes) for piece in split.pieces()]
        overflow = np.maximum(stored_bytes + max(sizes) - room_bytes, 0)
        chosen = np.empty(len(sizes), np.int64)
        chosen[np.argsort(-cost_ps, kind="stable")] = np.lexsort((busy_ps, overflow))[: len(sizes)]
        busy_ps[chosen] += cost_ps
        stored_bytes[chosen] += sizes
        layouts[table] = Layout(split.shape, split.kind, tuple(chosen.tolist()), split.runs)
    return layouts


def _is_addressable(layouts: Sequence[Layout], machine: Machine, usable: float = 1) -> bool:
    most_rows = max((piece.rows for layout in layouts for piece in layout.pieces()), default=0)
    return most_rows <= MAX_ROWS and fullest_bytes(layouts) <= usable * 2**machine.pool.address_bits


def _too_large(demands: Sequence[Demand], machine: Machine, placement: str) -> InputError:
    """Names the fewest ranks that would do, if any number would."""
    shapes, pool = [demand.shape for demand in demands], machine.pool
    rows, size_bytes = max(shape.rows for shape in shapes), sum(s.stored_bytes for s in shapes)
    fact = (
        f"the tables take {size_bytes:,} B and have up to {rows:,} rows, but one unit addresses "
        f"{MAX_ROWS:,} rows of a table and {2**pool.address_bits:,} B (pool.address_bits)"
    )
    step = machine.dram.channels * pool.ranks_per_unit
    for ranks in range(step, MAX_RANKS + 1, step):
        splits = [_split(shape, "row", ranks // pool.ranks_per_unit) for shape in shapes]
        if _is_addressable(splits, machine, _USABLE):
            flag = " --placement row" * (placement in ("table", "column"))
            return InputError(f"{fact}; split them by row with --ranks {ranks}{flag}")
    ranks = MAX_RANKS // step * step
    units = ranks // pool.ranks_per_unit
    share = min(units * MAX_ROWS / rows, _USABLE * units * 2**pool.address_bits / size_bytes)
    return InputError(
        f"{fact}, and there are at most {MAX_RANKS} ranks; with --ranks {ranks} --placement row, "
        f"the tables may have up to {int(0.999 * share * rows):,} rows"
    )
