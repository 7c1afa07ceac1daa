"""The DRAM model: its timing rules, its bandwidth, and the host's way to it."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearmem.models.machine import load_machine
from nearmem.sims.bench.published.dram import DRAMSIM3, OTHER_STANDARDS, compared
from nearmem.sims.system.memory.controllers import Command, Controllers, Mode, in_unit
from tests.sims.blocks.pool.timing_checker import broken_rules
from tests.sizes import in_full

GAPS = ["t_rcd", "t_ras", "t_rp", "t_rrd_s", "t_rrd_l", "t_faw", "t_ccd_s", "t_ccd_l"]
GAPS += ["t_wtr_s", "t_wtr_l", "t_wr", "t_rtp", "t_rtrs", "t_rfc"]
STANDARDS = ["ddr4-2400", "ddr4-3200", "ddr5-4800", "hbm2"]


def machine_with(preset="recnmp", cache_mb=0, **dram):
    changes = {f"dram.{key}": value for key, value in dram.items()}
    return load_machine(preset, {"host.cache_mb": cache_mb, **changes})


def log_of(machine, ranks, rows=600, in_flight=None):
    """Reads and updates of short rows and of long ones, scattered and crowded."""
    memory = Controllers(machine.with_ranks(ranks), bursts_in_flight=in_flight, log_commands=True)
    rng = np.random.default_rng(0)
    for row_bytes, span_bytes in ((64, 2**33), (256, 2**33), (128, 2**18)):
        for write in (False, True):
            memory.access(rng.integers(span_bytes // 64, size=rows) * 64, row_bytes, Mode(write))
    return memory.commands()


@pytest.mark.parametrize("preset", STANDARDS)
@pytest.mark.parametrize(("ranks", "in_flight"), [(1, None), (1, 2), in_full(2, None), (8, None)])
def test_no_rule_is_broken(preset, ranks, in_flight):
    machine = machine_with(preset)
    log = log_of(machine, ranks, in_flight=in_flight)
    assert set(log["command"]) == set(Command)
    assert broken_rules(log, machine.dram, ranks) == set()


@st.composite
def odd_memories(draw):
    values = {name: draw(st.integers(4, 40)) for name in (*GAPS, "cl", "cwl")}
    for short in ("t_rrd", "t_ccd", "t_wtr"):
        values[f"{short}_l"] += values[f"{short}_s"] - 4
    values |= {"t_ras": values["t_ras"] + values["t_rcd"], "t_rtrs": draw(st.integers(0, 4))}
    values |= {"t_ccd_l_wr": draw(st.integers(0, 90)), "row_command_bus": draw(st.booleans())}
    values |= {
        "burst_length": 2 * draw(st.integers(1, values["t_ccd_s"]).filter(lambda n: n <= 32))
    }
    sizes = ("bank_groups", "banks_per_group", "read_queue", "write_buffer", "bank_queue")
    values |= {name: draw(st.integers(1, 5)) for name in sizes}
    return machine_with(**values, t_refi=1000, page_bytes=64 * draw(st.integers(1, 9)))


@settings(max_examples=30)
@given(odd_memories(), st.sampled_from([1, 2, 3, 40]))
def test_no_rule_is_broken_with_any_timings(machine, ranks):
    assert broken_rules(log_of(machine, ranks, rows=40), machine.dram, ranks) == set()


@pytest.mark.parametrize("name", GAPS)
def test_the_checker_finds_a_gap_that_is_a_cycle_short(name):
    strict = machine_with(t_ccd_s=5).dram if name == "t_ccd_s" else machine_with().dram
    hasty = machine_with(**{name: getattr(strict, name) - 1})
    assert broken_rules(log_of(hasty, 2, rows=300), strict, 2) == {name}


@pytest.mark.parametrize(
    ("preset", "change", "rule"),
    [
        ("ddr5-4800", {"t_ccd_l_wr": 47}, "t_ccd_l_wr"),
        ("ddr5-4800", {"burst_length": 8}, "data collide"),
        ("ddr4-2400", {"row_command_bus": True}, "one command a cycle"),
    ],
)
def test_the_checker_tells_the_standards_apart(preset, change, rule):
    log = log_of(machine_with(preset, **change), 2, rows=300)
    assert rule in broken_rules(log, machine_with(preset).dram, 2)


def test_the_checker_finds_commands_that_are_missing_or_misplaced():
    machine = machine_with(t_refi=2000)
    log = log_of(machine, 1, rows=100)
    for missing, rule in {
        Command.ACTIVATE: "access to a row that is not open",
        Command.PRECHARGE: "activate of an open bank",
        Command.PRECHARGE_ALL: "refresh with a bank open",
        Command.REFRESH: "t_refi",
    }.items():
        assert rule in broken_rules(log[log["command"] != missing], machine.dram, 1)
    assert {"one command a cycle", "data collide"} < broken_rules(log.repeat(2), machine.dram, 1)
    assert "read to write" in broken_rules(log, machine_with(cl=18).dram, 1)


def test_each_burst_goes_to_the_bank_and_row_that_its_address_names():
    memory = Controllers(machine_with().with_ranks(4), log_commands=True)
    addresses = np.random.default_rng(0).integers(2**35, size=500)
    memory.access(addresses, 1, Mode.UPDATE)
    log = memory.commands()
    places = (addresses >> 17 & 3, addresses >> 13 & 3, addresses >> 15 & 3, addresses >> 19)
    for command in (Command.READ, Command.WRITE):
        served = log[log["command"] == command][["rank", "group", "bank", "row"]].tolist()
        assert Counter(served) == Counter(zip(*places, strict=True))


def test_latencies_are_the_sums_of_their_timings():
    machine = machine_with()
    memory, t = Controllers(machine.with_ranks(1)), machine.dram
    closed_bank, same_row, other_row = (memory.access([at], 64).time_ps for at in (0, 64, 2**17))
    assert closed_bank == pytest.approx((t.t_rcd + t.cl + 4) * t.cycle_ps)
    assert same_row == pytest.approx((t.cl + 4) * t.cycle_ps)
    assert other_row == pytest.approx((t.t_rp + t.t_rcd + t.cl + 4) * t.cycle_ps)


def test_bandwidth_is_within_three_points_of_dramsim3():
    figures = list(compared(load_machine("ddr4-2400"), DRAMSIM3))
    assert len(figures) == 17
    assert [figure for figure in figures if abs(figure.ours - figure.theirs) > 3] == []


@pytest.mark.parametrize("preset", ["ddr5-4800", "hbm2"])
def test_the_other_standards_are_within_two_points(preset):
    figures = list(compared(load_machine(preset), OTHER_STANDARDS[preset]))
    assert len(figures) == 6
    assert [figure for figure in figures if abs(figure.ours - figure.theirs) > 2] == []


def test_the_host_reaches_an_expander_through_its_link():
    cxl = load_machine(machine_with("cxl"), {"host.memory_efficiency": 1})
    direct = load_machine(cxl, {"cxl.enabled": False})
    rows = np.random.default_rng(0).integers(2**26, size=5000) * 256

    def time_ps(machine, rows, row_bytes=256, write=False, **options):
        return (
            Controllers(machine.with_ranks(8), **options)
            .access(rows, row_bytes, Mode(write))
            .time_ps
        )

    link_ps = 5000 * 256 / 26.4 * 1000
    assert 2 * time_ps(direct, rows) < time_ps(cxl, rows) == pytest.approx(link_ps, rel=0.01)
    assert time_ps(cxl, rows, write=True) < 1.3 * link_ps  # both directions work at once
    far_ps, near_ps = (time_ps(each, [0], bursts_in_flight=1) for each in (cxl, direct))
    assert far_ps - near_ps == pytest.approx(4 * 190_000, rel=0.01)


@pytest.mark.parametrize("preset", STANDARDS)
def test_short_rows_are_bound_by_the_activate_window(cli, preset):
    (run,) = cli("bench", "dram", "--machine", preset, "--json").json["runs"]
    t = load_machine(preset).dram
    bound = 100 * 4 * t.burst_cycles / t.t_faw * (1 - t.t_rfc / t.t_refi)
    assert 0.97 * bound < run["metrics"]["percent_of_peak"] < bound


def test_channels_add_up(cli):
    one, two = (
        cli("bench", "dram", "--ranks", count, "--set", f"dram.channels={count}", "--json").json
        for count in (1, 2)
    )
    assert one["runs"][0]["time_s"] / two["runs"][0]["time_s"] == pytest.approx(2, rel=0.03)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--row-bytes", 100], "a multiple of 64"),
        (["--pattern", "updte"], "update"),
        (["--ranks", 257], "1 to 256"),
        (["--ranks", 3, "--set", "pool.ranks_per_unit=2"], "a multiple of 2"),
        (["--set", "dram.t_rrd_s=13"], "must not exceed t_rrd_l"),
        (["--set", "dram.t_rfc=5000"], "no time between refreshes"),
    ],
)
def test_the_bench_refuses_bad_input(cli, arguments, message):
    outcome = cli("bench", "dram", *arguments)
    assert outcome.status == 2
    assert message in outcome.err


def test_the_cache_writes_a_first_update_back_at_once_and_keeps_later_ones():
    memory, rows = Controllers(machine_with(cache_mb=1)), np.arange(1000) * 4096
    first, second, third = (memory.access(rows, 128, Mode.UPDATE) for _ in range(3))
    assert (first.hits, first.reads, first.writes) == (0, 2000, 2000)
    assert second == third == (0, 2000, 0, 0, 0, 0)
    assert (memory.flush().writes, memory.flush().writes) == (2000, 0)


def test_a_full_cache_pushes_out_its_oldest_rows():
    memory, rows = Controllers(machine_with(cache_mb=1 / 16)), np.arange(8192) * 64
    assert memory.access(rows.repeat(2), 64, Mode.UPDATE).writes == 8192 + 8192 - 1024
    assert memory.access(np.concatenate([rows[-100:], rows[:100]]), 64).hits == 100


def test_rows_that_were_dirty_before_the_run_cost_it_no_write():
    memory, rows = Controllers(machine_with(cache_mb=1)), np.arange(1000) * 4096
    assert memory.access(rows, 64, Mode.PRELOAD_UPDATED).time_ps == 0
    assert memory.access(rows, 64, Mode.UPDATE) == (0, 1000, 0, 0, 0, 0)
    assert memory.flush().writes == 0


def test_an_idle_channel_begins_an_access_that_was_queued_ahead():
    pages = np.arange(200) * 2 * 8192

    def times_ps(ahead_ps):
        memory = Controllers(machine_with(channels=2, ranks=2))
        first_ps = memory.access(pages, 256).time_ps
        return first_ps, memory.access(pages + 512, 256, ahead_ps=ahead_ps).time_ps

    (first_ps, waiting_ps), (_, early_ps) = times_ps(0), times_ps(10**6)
    assert waiting_ps == pytest.approx(first_ps, rel=0.15)
    assert early_ps == pytest.approx(waiting_ps - 10**6, rel=0.02)


@pytest.mark.parametrize("unit", range(4))
def test_the_cpu_finds_a_units_rows_on_that_units_channel_and_rank(unit):
    memory = Controllers(machine_with(channels=2, ranks=4), log_commands=True)
    memory.access(in_unit(unit, 0) + np.random.default_rng(0).integers(2**33, size=200), 1)
    reads = (log := memory.commands())[log["command"] == Command.READ]
    assert reads["rank"].tolist() == [unit // 2] * 200 * (unit % 2 == 0)
