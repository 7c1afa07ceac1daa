"""Presets, how they combine, and what follows from their DRAM."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearmem.models.errors import InputError
from nearmem.models.machine import Machine, load_machine, machine_files, machine_toml


def test_the_server_is_eight_ddr5_channels_and_256_gib():
    server = load_machine("server")
    assert server.dram.peak_gb_per_s == pytest.approx(8 * 38.4)
    assert server.ranks * server.dram.rank_gib == 256
    assert 3e6 / server.pool.clock_mhz == pytest.approx(server.dram.burst_ps)


def test_two_modules_a_channel_hold_twice_as_much_and_no_timing_is_shorter():
    one, two = (load_machine(name) for name in ("server", "server-2dpc"))
    assert two.dram.peak_gb_per_s == pytest.approx(8 * 35.2)
    assert (two.ranks * two.dram.rank_gib, two.host, two.pool) == (512, one.host, one.pool)
    for key in (key for key in type(one.dram).model_fields if key[:2] in ("t_", "cl", "cw")):
        ours_ps, theirs_ps = (getattr(each.dram, key) * each.dram.cycle_ps for each in (two, one))
        assert ours_ps <= theirs_ps if key == "t_refi" else ours_ps >= theirs_ps - 1, key


def test_presets_and_files_combine_and_the_last_wins(tmp_path):
    (mine := tmp_path / "mine.toml").write_text("[host]\nthreads = 3\n")
    both = load_machine(f"Server, rtx4090,{mine}")
    assert (both.dram, both.device) == (load_machine("server").dram, load_machine("rtx4090").device)
    assert (both.host.threads, load_machine(f"{mine},server").host.threads) == (3, 56)
    assert machine_files(f"server,{mine}")[1] == mine
    assert load_machine("server,cxl") == load_machine("cxl")
    (odd := tmp_path / "a,b.toml").write_text('extends = "server"\n')
    assert load_machine(str(odd)) == load_machine("server")


@pytest.mark.parametrize("standard", ["ddr4-2400", "ddr4-3200", "ddr5-4800", "hbm2"])
def test_a_standard_replaces_the_whole_of_another(standard):
    for earlier in ("ddr5-4800", "hbm2"):
        alone, after = (
            load_machine(each, {"dram.ranks": 4}) for each in (standard, f"{earlier},{standard}")
        )
        assert (after.dram, after.pool, after.energy) == (alone.dram, alone.pool, alone.energy)


def test_the_default_is_the_server():
    server, small = load_machine("server"), load_machine("recnmp")
    assert server == Machine() == load_machine() == load_machine({}) == load_machine("default")
    assert load_machine("rtx4090") == load_machine("server,rtx4090")
    assert (load_machine("recnmp,server"), load_machine("server,recnmp")) == (server, small)
    assert load_machine(start="recnmp") == load_machine({"format": 1}) == small


@pytest.mark.parametrize("preset", ["ddr4-2400", "ddr4-3200", "ddr5-4800", "hbm2", "fpga", "upmem"])
def test_a_preset_of_one_channel_has_the_small_host(preset):
    machine = load_machine(preset)
    assert machine == load_machine(f"recnmp,{preset}")
    assert (machine.host.threads, machine.dram.channels) == (8, 1)


def test_giving_plain_memory_a_bandwidth_makes_it_a_second_memory(tmp_path):
    assert not load_machine({"host.memory_gb_per_s": 99}).host.same_dram
    assert load_machine({"host.same_dram": True, "host.memory_gb_per_s": 99}).host.same_dram
    printed = machine_toml(Machine()).replace("# memory_gb_per_s =", "memory_gb_per_s =")
    (path := tmp_path / "edited.toml").write_text(printed.replace("same_dram = true", ""))
    assert not load_machine(path).host.same_dram


def test_the_machines_ranks_fill_its_channels_evenly():
    assert Machine().ranks == 32
    assert load_machine("hbm2", {"dram.channels": 8}).ranks == 8
    assert load_machine("server", {"dram.channels": 12, "pool.ranks_per_unit": 2}).ranks == 48


@pytest.mark.parametrize(("ranks", "channels"), [(1, 1), (8, 8), (24, 12), (17, 1), (64, 16)])
def test_ranks_take_the_channels_that_they_fill_evenly(ranks, channels):
    server = load_machine("server")
    expected = load_machine("server", {"dram.ranks": ranks, "dram.channels": channels})
    assert server.with_ranks(ranks) == expected
    said = [f"only {channels} of the machine's 16 " in x for x in server.channels_remark(ranks)]
    assert said == [True] * (channels < 16)


@given(st.integers(1, 64), st.integers(1, 4), st.integers(1, 64))
def test_any_whole_number_of_units_can_be_had(channels, per_unit, units):
    keys = {"dram.channels": channels, "pool.ranks_per_unit": per_unit}
    machine = load_machine(keys).with_ranks(units * per_unit)
    assert machine.dram.units(machine.ranks, per_unit) == units
    assert machine.dram.channels <= channels
    assert (machine.dram.channels == channels) == (units % channels == 0)


@pytest.mark.parametrize(
    ("machine", "ranks", "fits_gib", "words"),
    [
        ("recnmp", 1, 4096, "one socket"),
        ("server", None, 256, "32 ranks"),
        ("server", 64, 512, "64 ranks"),
        ({"host.memory_gib": 10}, None, 10, "host.memory_gib"),
    ],
)
def test_tables_that_do_not_fit_are_remarked_on(machine, ranks, fits_gib, words):
    remark = load_machine(machine).with_ranks(ranks).capacity_remark
    assert remark(fits_gib * 2**30) == []
    assert words in remark(fits_gib * 2**30 + 1)[0]
    assert "4,656.6 GiB" in remark(5e12)[0]


def test_dicts_may_be_nested_or_dotted():
    expected = load_machine(None, ["host.threads=3", "pool.lanes=8"])
    assert load_machine({"host": {"threads": np.int64(3)}, "pool.lanes": 8}) == expected
    assert load_machine({"format": 2, "pool": expected.pool}, {"host": {"threads": 3}}) == expected
    assert load_machine(load_machine("cxl").model_dump()) == load_machine("cxl")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("server,rtx490", "did you mean 'rtx4090'"),
        ({"host": {"treads": 3}}, "did you mean 'host.threads'"),
        ({"host.cache_gb_per_s": 1e-300}, "greater than or equal to 0.001"),
        ({"dram.burst_length": 32}, "t_ccd_s must be at least 16"),
        (7, "expected a preset's name"),
    ],
)
def test_what_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        load_machine(source)


WORDS = st.sampled_from(["host", "threads", "host.threads", "dpu.sigmoid", "server", "a\0", ","])
ANYTHING = st.recursive(
    WORDS | st.none() | st.integers() | st.floats() | st.just(np.zeros(2)),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(WORDS | st.none(), inner, max_size=2)
    ),
    max_leaves=4,
)


@given(ANYTHING, ANYTHING)
def test_any_arguments_give_a_machine_or_an_input_error(source, settings):
    with suppress(InputError):
        assert isinstance(load_machine(source, settings), Machine)
