"""How an update is ordered, packed and cut up. None of it may change a bit."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nearmem.hdl.pool.interface import BYPASS, COMMAND, ENTRY, RowFormat, ways
from nearmem.host_driver.blocks.pool.api import UnitTable, Update
from nearmem.host_driver.blocks.pool.packets import update_packet
from nearmem.host_driver.blocks.pool.schedules import Banks, by_bank
from nearmem.host_driver.pooling.commands import Deferrals, within_buffer
from nearmem.models.machine.pool import PoolConfig
from tests.hdl.pool import jobs

BUFFER = PoolConfig(gradient_kib=4, cache_kib=1)  # 64 gradients of one burst


@st.composite
def updates(draw, dims=(1, 16, 40, 700), bags=(0, 1, 7, 30), rows=(1, 5, 100, 10**4)):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    optimizer = draw(st.sampled_from(["sgd", "rowwise-adagrad"]))
    dim, bags, rows = (draw(st.sampled_from(each)) for each in (dims, bags, rows))
    table = UnitTable(0, 64 * int(rng.integers(999)), rows, dim, RowFormat.FP32, 1)
    lengths, deferred_rows = rng.integers(4, size=bags), draw(st.sampled_from([0, 1, 4, 999]))
    job = jobs.update(rng, table, lengths, draw(st.booleans()), optimizer, deferred_rows)
    indices = job.indices.astype(draw(st.sampled_from([np.int64, np.uint64, np.int32, np.uint16])))
    return replace(job, indices=indices)


def closed_bags(packet, job):
    """Follows the entries as a unit does. Gives each row's index, as its bag closes, with the
    bytes of the gradients and weights that it got."""
    header = COMMAND.decode(int.from_bytes(packet[:64].tobytes(), "little"))
    end, width = 64 + 64 * header["gradient_size"], 1 + header["weighted"]
    gradients = packet[64:end].view("<f4").reshape(-1, 16 * header["chunks"])[:, : job.table.dim]
    way, open_bags = 0, defaultdict(list)
    for words in packet[end:].view("<u4").reshape(-1, width)[: header["entries"]]:
        entry = ENTRY.decode(int(words[0]))
        assert way < ways(job.table.dim)
        if entry["last"]:
            yield entry["index"], open_bags.pop(way)
        else:
            open_bags[way].append(gradients[entry["index"]].tobytes() + words[1:].tobytes())
        way = 0 if entry["turn"] else way + 1
    assert not open_bags


@given(updates(), st.sampled_from([1, 3, 16, 32]), st.sampled_from([64, 1024, 8192]))
def test_each_row_comes_once_with_its_gradients_in_index_order(job, banks, page_bytes):
    expected = defaultdict(list)
    for use, bag in enumerate(np.repeat(np.arange(len(job.lengths)), job.lengths)):
        weight = b"" if job.weights is None else job.weights[use].tobytes()
        expected[int(job.indices[use])].append(job.gradients[bag].tobytes() + weight)
    packet = update_packet(job, 0, 2**30, Banks(banks, page_bytes))
    closed = list(closed_bags(packet, job))
    assert len(packet) == job.command_bytes
    assert sorted((index & ~BYPASS, got) for index, got in closed) == sorted(expected.items())

    if job.deferred_rows:
        hot, cold = ([len(got) for i, got in closed if i & BYPASS == bit] for bit in (0, BYPASS))
        assert len(hot) <= job.deferred_rows
        assert min(hot, default=2**30) > max(cold, default=1)
        # A row with two uses is left out only if those with as many would be too many.
        most = max(cold, default=1)
        assert most == 1 or len(hot) + cold.count(most) > job.deferred_rows


@given(st.sampled_from([2, 16, 32]), st.integers(1, 9), st.sampled_from([16, 64, 1000]))
def test_rows_that_are_spread_evenly_reach_the_banks_in_turn(number, turns, dim):
    rng, banks = np.random.default_rng(turns), Banks(number, 8192)
    table = UnitTable(0, 3 * 8192, 10**7, dim, RowFormat.FP32)
    pages = (
        rng.choice(999, number * turns, replace=False) * number + np.arange(number * turns) % number
    )
    rows = -(-pages * 8192 // table.stride_bytes)
    step = {"gradients": np.ones((1, dim), np.float32), "learning_rate": 1}
    job = Update(table, rows, np.array([0, len(rows)]), **step)
    order, schedule = by_bank(job, banks)
    addresses = table.address + job.rows[order][schedule.closing_order] * table.stride_bytes
    assert (addresses // 8192 % number).tolist() == [*range(number)] * turns


def test_the_window_is_whole_rows_and_fits_its_field():
    narrow, wide = (UnitTable(0, 0, 1, dim, RowFormat.FP32, 1) for dim in (64, 4096))
    assert [Banks(number, 1024).window(narrow) for number in (1, 16, 32)] == [5, 70, 120]
    assert Banks(32, 1024).window(wide) == 2 ** COMMAND.fields["window"].bits - 1


@given(updates(dims=(3, 16), bags=(0, 60, 100, 400), rows=(20, 1500, 10**4)))
def test_the_pieces_of_a_job_have_distinct_rows_and_give_its_bits(job):
    pieces = list(within_buffer(job, BUFFER))
    assert sorted(row for piece in pieces for row in piece.rows) == job.rows.tolist()
    matrix = np.random.default_rng(0).random((job.table.rows, job.table.columns), np.float32)
    expected = jobs.updated(matrix, job)
    for piece in pieces:
        matrix = jobs.updated(matrix, piece)
    jobs.assert_same_bits(matrix, expected)
    assert all(piece.gradient_bytes <= 64 * BUFFER.gradient_bursts for piece in pieces[:-1])


def test_a_job_is_cut_only_if_it_is_too_large_and_shares_few_rows():
    def pieces(bags, rows, config=BUFFER):
        table, rng = UnitTable(0, 0, rows, 16, RowFormat.FP32), np.random.default_rng(0)
        return len(list(within_buffer(jobs.update(rng, table, [2] * bags), config)))

    assert [pieces(64, 10**9), pieces(65, 10**9), pieces(192, 2000), pieces(192, 9)] == [1, 2, 4, 1]
    assert pieces(192, 10**9, PoolConfig(gradient_kib=0)) == 1


def test_deferred_rows_are_written_back_now_and_then():
    table, deferrals = UnitTable(3, 0, 99, 16, RowFormat.FP32), Deferrals(BUFFER)
    job = replace(jobs.hot_update(np.random.default_rng(0), table, range(8)), deferred_rows=0)
    allowed = [deferrals.allow(job).deferred_rows for _ in range(36)]
    assert allowed == ([BUFFER.cache_lines // 2] * 17 + [0]) * 2
