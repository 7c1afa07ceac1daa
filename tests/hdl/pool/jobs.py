"""Random jobs for a pooling unit on any Bus, checked against the reference."""

import numpy as np

from nearmem.hdl.pool.interface import RowFormat, Space
from nearmem.host_driver.blocks.pool.api import Lookup, Update
from nearmem.host_driver.blocks.pool.packets import loaded_rows
from nearmem.models.machine import load_machine
from nearmem.models.reference.pool.unit import UPDATE_RULES, pool

DEFAULT, SMALL = load_machine("recnmp"), load_machine("fpga")
EXTRAS = {"pool.rowwise_adagrad": True, "pool.cache_kib": 2, "pool.gradient_kib": 1}
COMPLETE = load_machine("fpga", EXTRAS)  # small, but with every optional part
# A beat is a whole burst, and the cache takes several cycles to empty.
WIDE = load_machine(DEFAULT, EXTRAS | {"pool.cache_kib": 16})
# Format, mode, and whether there are weights.
LOOKUPS = [
    *((form, "sum", weighted) for form in RowFormat for weighted in (False, True)),
    (RowFormat.FP32, "max", False),
    (RowFormat.FP16, "max", False),
]


def values(rng, shape, dtype=np.float32, odd_share=0.04):
    """Ordinary numbers, among them zeros, subnormals, huge ones, infinities and NaNs."""
    info = np.finfo(dtype)
    odd = [0, info.smallest_subnormal, info.smallest_normal / 3, info.max, np.inf, np.nan]
    signed = rng.choice(odd, shape) * rng.choice([-1, 1], shape)
    return np.where(rng.random(shape) < odd_share, signed, rng.normal(size=shape)).astype(dtype)


def load(units, rng, rows, dim, row_format=RowFormat.FP32, unit=0, state_size=0):
    """A table of random rows on a unit, and the same as a matrix."""
    table = units.allocate(unit, rows, dim, row_format, state_size)
    if row_format is RowFormat.INT8:
        quantised = rng.integers(256, size=(rows, dim), dtype=np.uint8)
        matrix = np.hstack([quantised, values(rng, (rows, 2), odd_share=0.01).view(np.uint8)])
    else:
        matrix = values(rng, (rows, dim), table.dtype)
        # Some columns are all zeros of either sign, all equal, or all subnormal.
        matrix[:, 1::8], matrix[:, 3::8] = matrix[:, 1::8].clip(-1, 1) * 0, -1
        matrix[:, 5::8] = matrix[:, 5::8].clip(-1, 1) * np.finfo(table.dtype).smallest_normal
        matrix = np.hstack([matrix, values(rng, (rows, state_size), table.dtype)])
    units.write_rows(table, np.arange(rows), matrix)
    return table, matrix


def bags(rng, table, lengths, weighted=False):
    """The first arguments of a job."""
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
    weights = values(rng, offsets[-1], odd_share=0.01) if weighted else None
    return table, rng.integers(table.rows, size=offsets[-1]), offsets, weights


def update(rng, table, lengths, weighted=False, optimizer="sgd", deferred_rows=0):
    # One NaN would spoil a whole row under AdaGrad, and so hide everything else.
    odd_share = 0.01 if optimizer == "sgd" else 0.05 / table.dim
    step = {"gradients": values(rng, (len(lengths), table.dim), odd_share=odd_share)}
    step |= {"learning_rate": 0.3, "optimizer": optimizer, "deferred_rows": deferred_rows}
    return Update(*bags(rng, table, lengths, weighted), **step)


def hot_update(rng, table, rows, optimizer="sgd"):
    """Uses each of these rows twice, and defers them all."""
    step = {"gradients": rng.random((2, table.dim), np.float32), "learning_rate": 0.3}
    step |= {"optimizer": optimizer, "deferred_rows": len(rows)}
    return Update(table, np.tile(rows, 2), np.arange(3) * len(rows), **step)


def in_memory(bus, table):
    """The table as someone who goes past the unit and its driver finds it."""
    addresses = table.address + np.arange(table.rows) * table.stride_bytes
    stored = bus.read_rows(table.unit, Space.MEMORY, addresses, table.stride_bytes)
    return loaded_rows(table, stored)


def counted(units, job):
    """How much each counter rises during a job."""
    before = units.counters(0)
    run(units, job)
    return {name: count - before[name] for name, count in units.counters(0).items()}


def run(units, job):
    ticket = units.submit(job)
    (completion,) = units.wait()
    assert completion.ticket == ticket
    return completion.values


def pooled(matrix, job):
    return pool(matrix, job.indices, job.offsets, job.mode, job.weights)[:, : job.table.dim]


def updated(matrix, job):
    by_row = np.argsort(job.indices, kind="stable")
    rows, starts = np.unique(job.indices[by_row], return_index=True)
    bag_of_use = np.repeat(np.arange(len(job.lengths)), job.lengths)[by_row]
    weights = None if job.weights is None else job.weights[by_row]
    sums = pool(job.gradients, bag_of_use, np.append(starts, len(by_row)), "sum", weights)
    after = matrix.copy()
    after[rows] = UPDATE_RULES[job.optimizer](matrix[rows], sums, job.learning_rate)
    return after


def assert_same_bits(found, expected):
    np.testing.assert_array_equal(found.view(np.uint32), expected.view(np.uint32), strict=True)


def check_lookup(units, rng, dim, lengths, kind=LOOKUPS[0], rows=40):
    row_format, mode, weighted = kind
    table, matrix = load(units, rng, rows, dim, row_format)
    job = Lookup(*bags(rng, table, lengths, weighted), mode=mode)
    assert_same_bits(run(units, job), pooled(matrix, job))


def check_update(units, rng, dim, lengths, weighted=False, rows=40, state_size=0, **options):
    """A look-up is queued right behind the update, and the next table must stay as it is."""
    (table, matrix), (neighbour, guard) = (
        load(units, rng, count, dim, state_size=state_size) for count in (rows, 1)
    )
    job = update(rng, table, lengths, weighted, **options)
    after, lookup = updated(matrix, job), Lookup(table, job.indices[::-1], job.offsets)
    tickets, completions = [units.submit(job), units.submit(lookup)], []
    while len(completions) < 2:
        completions += units.wait()
    assert [completion.ticket for completion in completions] == tickets
    assert_same_bits(completions[1].values, pooled(after, lookup))
    assert_same_bits(units.read_rows(table, np.arange(rows)), after)
    assert_same_bits(units.read_rows(neighbour, [0]), guard)


def check_adagrad(units, rng, dim, lengths, weighted=False, rows=40, **options):
    options |= {"optimizer": "rowwise-adagrad", "state_size": 1}
    check_update(units, rng, dim, lengths, weighted, rows, **options)


def check_mix(units, rng, turns, mishap=None):
    """Look-ups, updates and the host's writes in random order, on a few rows that they share.
    Most updates defer rows, and some have more gradients than the buffer of COMPLETE holds.

    `mishap(table)`, if given, runs a job that fails and changes no row.
    """
    loaded = [load(units, rng, rows, dim, state_size=1) for rows, dim in ((6, 5), (12, 20))]
    for _ in range(turns):
        table, matrix = loaded[rng.integers(len(loaded))]
        lengths, weighted = rng.integers(4, size=rng.integers(1, 4)), rng.random() < 0.3
        match rng.choice(["look up", "update", "write", "fail"], p=[0.42, 0.38, 0.1, 0.1]):
            case "look up":
                bypass = rng.random(lengths.sum()) < 0.2 if rng.random() < 0.5 else None
                job = Lookup(*bags(rng, table, lengths, weighted), bypass=bypass)
                assert_same_bits(run(units, job), pooled(matrix, job))
            case "update":
                lengths = np.append(lengths, [1] * rng.choice([2, 2, 9]))
                optimizer, deferred_rows = rng.choice(units.optimizers), rng.choice([0, 2, 9, 9])
                job = update(rng, table, lengths, weighted, optimizer, deferred_rows)
                run(units, job)
                matrix[:] = updated(matrix, job)
            case "write":
                matrix[:] = rng.random(matrix.shape)  # which also clears the NaNs that have spread
                units.write_rows(table, range(table.rows), matrix)
            case "fail" if mishap:
                mishap(table)
    for table, matrix in loaded:
        assert_same_bits(units.read_rows(table, range(table.rows)), matrix)
