"""Compiled units amid their DRAM and channels: what they sustain, and that no option matters."""

import functools
from contextlib import closing

import numpy as np
import pytest

from nearmem.hdl.pool.interface import COMMAND, Fault, Operation, RowFormat, Space
from nearmem.host_driver.blocks.pool.api import Lookup
from nearmem.host_driver.blocks.pool.driver import PoolDriver
from nearmem.models.machine import load_machine
from nearmem.sims.bench.dram import bench_dram
from nearmem.sims.blocks.pool.native import dram_commands, open_bus
from nearmem.sims.native.options import NativeOptions, Tape
from nearmem.sims.setup import Setup
from nearmem.sims.system.memory.controllers import Command
from tests.hdl.pool import jobs, packets
from tests.sanitizer import run_sanitized
from tests.sims.blocks.pool.timing_checker import broken_rules
from tests.sizes import in_full


def finish(units, count):
    completions = []
    while len(completions) < count:
        completions += units.wait()
    return completions


def history(**options):
    """Every kind of job on three units of one channel, with pauses between."""
    rng, seen = np.random.default_rng(0), []
    with closing(open_bus(jobs.DEFAULT, 3, NativeOptions(**options))) as bus:
        units = PoolDriver(bus, jobs.DEFAULT)
        for row_format, mode, weighted in jobs.LOOKUPS:
            for unit in range(3):
                table, _ = jobs.load(units, rng, 50, 20 + 30 * unit, row_format, unit)
                lengths = rng.integers(5, size=20)
                if row_format is RowFormat.FP32:
                    units.submit(jobs.update(rng, table, lengths, weighted))
                units.submit(Lookup(*jobs.bags(rng, table, lengths, weighted), mode=mode))
            while units.outstanding and (completions := units.wait()):
                seen += [
                    (c.ticket, c.finished_ps, np.float32(c.values).tobytes()) for c in completions
                ]
            units.advance(int(rng.integers(10**7)))
        seen += [units.counters(unit) | bus.model_counters(unit) for unit in range(3)]
        return seen, bus.rtl_cycles


def test_threads_and_skipping_change_nothing():
    plain, all_cycles = history(threads=1, skip_idle=False)
    for threads in (1, 3):
        seen, cycles = history(threads=threads)
        assert seen == plain
        assert cycles < all_cycles / 2


def test_the_backends_agree_cycle_for_cycle(backend, tmp_path):
    """A tape holds every change of an input, which the models make in answer to the outputs."""
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    seen = history(backend=backend, threads=2, tape=Tape(ours, 10**6))
    assert seen == history(backend="cxxrtl", threads=1, tape=Tape(theirs, 10**6))
    assert ours.stat().st_size > 50_000
    assert ours.read_bytes() == theirs.read_bytes()


def bursts_per_s(machine, row_bytes, ranks=1, bag=80, bursts=60_000):
    """This is for all units together, from the first command to the last result."""
    rng, count = np.random.default_rng(0), bursts * 64 // row_bytes // bag
    with closing(open_bus(machine, ranks)) as bus:
        units = PoolDriver(bus, machine)
        for unit in range(bus.units):
            table = units.allocate(unit, 10**7, row_bytes // 4)
            units.submit(Lookup(*jobs.bags(rng, table, [bag] * count)))
        finish(units, bus.units)
        return bus.units * count * bag * row_bytes / 64 / units.now_ps * 1e12


@pytest.mark.parametrize("row_bytes", [64, in_full(128), in_full(256), 512])
@pytest.mark.parametrize(
    ("preset", "ranks"), [("ddr4-2400", 1), ("ddr4-3200", 1), ("recnmp", 2), ("ddr5-4800", 1)]
)
def test_a_unit_sustains_what_its_memory_gives(preset, ranks, row_bytes):
    machine = load_machine(preset, {"pool.ranks_per_unit": ranks})
    (bench,) = bench_dram(Setup(machine=machine), row_bytes=row_bytes, ranks=ranks).runs
    share = bursts_per_s(machine, row_bytes, ranks) * 64 / (bench.metrics["gb_per_s"] * 1e9)
    assert 0.95 <= share <= 1.02


def test_results_pay_for_the_channel():
    """With one row a bag, every burst that is read crosses it, and a sixteenth more as entries."""
    peak = 1e12 / jobs.DEFAULT.dram.burst_ps
    for channels in (1, 2):
        machine = load_machine("recnmp", {"dram.channels": channels})
        rate = bursts_per_s(machine, 64, ranks=8, bag=1, bursts=3000)
        assert 0.8 < rate / (channels * peak) < 16 / 17


@pytest.mark.parametrize(
    ("row_format", "weighted", "count", "cycles_a_row"),
    [
        (RowFormat.FP32, True, 16, 4),
        (RowFormat.FP16, True, 16, 4),
        (RowFormat.INT8, False, 16, 8.5),
        (RowFormat.INT8, True, 16, 13),
        (RowFormat.FP32, False, 1, 9),
        (RowFormat.INT8, False, 1, 18),
    ],
)
def test_the_lanes_pace(row_format, weighted, count, cycles_a_row):
    """Rows of 64 values, from a memory that is far faster than the unit."""
    machine, rng = load_machine("recnmp", {"pool.clock_mhz": 30}), np.random.default_rng(0)
    with closing(open_bus(machine, 1)) as bus:
        units = PoolDriver(bus, machine)
        table = units.allocate(0, 10**6, 64, row_format)
        jobs.run(units, Lookup(*jobs.bags(rng, table, [1600 // count] * count, weighted)))
        assert units.counters(0)["busy_cycles"] / 1600 == pytest.approx(cycles_a_row, rel=0.06)


def one_channel(preset):
    return load_machine(preset, {"dram.channels": 1})


@pytest.mark.parametrize(
    ("preset", "optimizer", "most_activates"),
    [
        ("server-2dpc", "sgd", 1.35),
        ("server-2dpc", "rowwise-adagrad", 1.6),
        ("ddr5-4800", "sgd", 1.35),
        ("ddr5-4800", "rowwise-adagrad", 1.6),
        ("ddr4-2400", "sgd", 1.15),
        ("ddr4-2400", "rowwise-adagrad", 1.3),
    ],
)
def test_a_row_is_updated_within_one_activation(preset, optimizer, most_activates):
    """Rows of 256 B. A refresh closes every page, and a row with state may lie in two."""
    machine, rng = one_channel(preset), np.random.default_rng(0)
    with closing(open_bus(machine, 1, log_commands=True)) as bus:
        units = PoolDriver(bus, machine)
        table = units.allocate(0, 10**7, 64, state_size=optimizer != "sgd")
        rise = jobs.counted(units, job := jobs.update(rng, table, [20] * 100, optimizer=optimizer))
        log = dram_commands(bus, 0)
    assert broken_rules(log, machine.dram, 1) == set()
    assert set(log["command"]) == set(Command)
    bursts = len(job.rows) * table.stride_bytes // 64
    assert rise["dram_reads"] == rise["dram_writes"] == bursts  # so no gradient is among them
    activates, reopened = (
        rise["activates"] / len(job.rows),
        reopened_for_writes(log) / len(job.rows),
    )
    print(
        f"{preset}, {optimizer}: {activates:.2f} activations a row, {reopened:.2f} for no refresh"
    )
    assert activates < most_activates
    assert reopened < 0.15


def reopened_for_writes(log):
    """How often a page was opened for a write, though no refresh had come since it was read."""
    count, fresh, read = 0, set(), set()
    for _, command, *bank, row in log.tolist():
        page = *bank, row
        if command == Command.REFRESH:
            read.clear()
        elif command == Command.ACTIVATE:
            fresh.add(page)
        elif command in (Command.READ, Command.WRITE):
            count += command == Command.WRITE and page in fresh and page in read
            fresh.discard(page)
            if command == Command.READ:
                read.add(page)
    return count


def test_hot_rows_go_faster_than_dram_could_move_them():
    """Their write-back, and gradients that spill, break no timing rule either."""
    machine, rng = one_channel("server-2dpc"), np.random.default_rng(0)
    with closing(open_bus(machine, 1, log_commands=True)) as bus:
        units = PoolDriver(bus, machine)
        table, matrix = jobs.load(units, rng, 600, 64, state_size=1)
        update = jobs.hot_update(rng, table, range(600), "rowwise-adagrad")
        jobs.run(units, update)
        lookup = Lookup(*jobs.bags(rng, table, [80] * 32))
        for job, bursts in (update, 2 * 600 * 5), (lookup, 80 * 32 * 4):
            start_ps, rise = units.now_ps, jobs.counted(units, job)
            gain = bursts * machine.dram.burst_ps / (units.now_ps - start_ps)
            print(f"{type(job).__name__}: {gain:.2f} times the DRAM's peak")
            assert gain > 1.3
            assert rise["dram_reads"] == rise["dram_writes"] == 0
        jobs.run(units, large := jobs.update(rng, table, [1] * 1100))
        expected = functools.reduce(jobs.updated, (update, update, large), matrix)
        jobs.assert_same_bits(jobs.in_memory(bus, table), expected)
        assert broken_rules(dram_commands(bus, 0), machine.dram, 1) == set()
        units.write_rows(table, range(600), matrix)  # which must empty all of this large cache
        jobs.assert_same_bits(jobs.run(units, lookup), jobs.pooled(matrix, lookup))


def test_memory_keeps_the_last_bytes_written():
    rng, mirror = np.random.default_rng(0), np.zeros(2**16, np.uint8)
    with closing(open_bus(jobs.DEFAULT, 1)) as bus:
        for turn in range(300):
            start, size = rng.integers(2**15), rng.integers(1, 500)
            mirror[start : start + size] = rng.integers(256, size=size)
            bus.write_memory(0, Space.MEMORY, 2**39 + start, mirror[start : start + size])
            if turn % 10 == 0:
                assert (bus.read_memory(0, Space.MEMORY, 2**39, len(mirror)) == mirror).all()


def random_packet(rng, **fields):
    """Plausible in every field, with a few bits flipped, and sometimes of the wrong length."""
    operation, count = rng.choice(list(Operation)), int(rng.integers(40))
    words = rng.integers(9, size=count) | rng.choice([0, 1, 2, 2, 3, 3], count) << 30
    fields |= {"format": rng.choice([0, 0, 1, 2]), "weighted": rng.random() < 0.2}
    make = packets.update if operation == Operation.UPDATE else packets.lookup
    packet = bytearray(make(words, operation=operation, **fields))
    for bit in rng.integers(rng.choice([COMMAND.bits, 8 * len(packet)]), size=rng.integers(3)):
        packet[bit // 8] ^= 1 << bit % 8
    return bytes(packet + rng.bytes(64))[: max(len(packet) + rng.choice([0, 0, 0, 64, -64]), 64)]


def fuzz():
    """Two lanes make the longest bursts, and the least code to instrument."""
    machine = load_machine("fpga", {"pool.lanes": 2, "pool.ranks_per_unit": 2})
    rng, faults = np.random.default_rng(0), set()
    with closing(open_bus(machine, 4, NativeOptions(sanitize=True, threads=2))) as bus:
        PoolDriver(bus, machine)
        for turn in range(600):
            answer = packets.exchange(bus, random_packet(rng), unit=turn % 2)
            faults.add(packets.status_of(answer)["fault"])
        assert faults == set(Fault) - {Fault.READ_ERROR, Fault.WRITE_ERROR}
        units = PoolDriver(bus, machine)
        for kind in jobs.LOOKUPS:
            jobs.check_lookup(units, rng, 50, [3, 0, 1, 20], kind)
        jobs.check_update(units, rng, 50, [3, 0, 1, 20], weighted=True)


def test_random_commands_leave_the_cache_and_the_window_in_order():
    rng = np.random.default_rng(0)
    with closing(open_bus(jobs.COMPLETE, 1)) as bus:
        for _ in range(10):
            PoolDriver(bus, jobs.COMPLETE)
            for _ in range(200):
                flags = {name: rng.random() < 0.8 for name in ("deferring", "hinted")}
                sizes = {"window": rng.integers(4), "table_size": rng.choice([1, 16, 16, 16])}
                place = {"table_address": packets.TABLE_BURSTS - sizes["table_size"]}
                packets.exchange(bus, random_packet(rng, **flags, **sizes, **place))
            jobs.check_mix(PoolDriver(bus, jobs.COMPLETE), rng, turns=10)


def test_random_commands_under_address_sanitizer():
    run_sanitized(f"{__name__}:fuzz")


def test_results_from_an_expander_share_its_link():
    """With one row a bag every burst crosses the link, and with 80 the link is no limit."""
    cxl = load_machine("cxl")
    direct = load_machine(cxl, {"cxl.enabled": False})
    far, near = (bursts_per_s(each, 256, 8, bag=1, bursts=4000) for each in (cxl, direct))
    assert 0.95 < far * 64 / 26.4e9 < 1
    assert near > 2 * far
    assert bursts_per_s(cxl, 256, 8, bursts=4000) > 4 * far


def test_an_expander_adds_its_latency_to_a_job():
    def job_ps(latency_ns):
        machine = load_machine("cxl", {"cxl.latency_ns": latency_ns})
        return 1e12 * 4 / bursts_per_s(machine, 64, 4, bag=1, bursts=1)

    # The host looks at the units' buffers every 100 ns.
    assert job_ps(5000) - job_ps(0) == pytest.approx(5e6, abs=2e5)
