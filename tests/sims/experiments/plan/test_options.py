"""The machines that a plan tries, their prices, and how much of a trace it times."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearmem import load_machine
from nearmem.models.machine.sides import host_side
from nearmem.sims.experiments.plan.options import options
from nearmem.sims.experiments.plan.settings import PlanJob
from nearmem.sims.experiments.pool.workload import Workload

GIB = 2**30


def of(source=None, keys=(), table_bytes=GIB):
    found = options(load_machine(source, keys), table_bytes, train=True)
    return {each.name: each for each in found}


def test_on_the_server_they_are_the_presets():
    presets = {"host": "server", "units-1dpc": "server", "cxl": "cxl", "card": "u280"}
    presets |= {f"{count}-gpus": "rtx4090" for count in (2, 4, 8)}
    found = of()
    assert found.pop("units-2dpc").machine.dram == load_machine("server-2dpc").dram
    assert {name: each.machine for name, each in found.items()} == {
        name: load_machine(preset) for name, preset in presets.items()
    }


def test_every_part_has_its_price():
    host = 56 * 250 + 256 * 12
    assert {name: each.price_usd() for name, each in of().items()} == {
        "host": host,
        "units-1dpc": host + 32 * 50,
        "units-2dpc": host + 256 * 12 + 64 * 50,
        "cxl": host + 1000 + 64 * 12 + 8 * 50,
        "card": host + 8000,
        **{f"{count}-gpus": host + count * 1599 for count in (2, 4, 8)},
    }


def test_the_price_of_my_box_includes_only_the_memory_that_it_has():
    found = of(keys={"host.price_usd": 9000, "dram.gib_price_usd": 5, "device.price_usd": 400})
    assert found["host"].price_usd() == 9000
    assert found["units-2dpc"].price_usd() == 9000 + 256 * 5 + 64 * 50
    assert found["4-gpus"].price_usd() == 9000 + 4 * 400
    assert not found["4-gpus"].machine.device.peer_to_peer  # the rest is still an RTX 4090's


@pytest.mark.parametrize("source", ["server,ddr4-3200", "recnmp", "server-2dpc", "cxl", "u280"])
@pytest.mark.parametrize("table_gib", [1, 300])
def test_every_option_keeps_my_host(source, table_gib):
    found = of(source, {"host.threads": 12, "host.cache_mb": 7}, table_gib * GIB)
    host = found["host"].machine
    assert not host.has_two_drams and host.pool.clock_mhz != 200
    for name, option in found.items():
        own = host_side(option.machine)
        assert (own.host.threads, own.host.cache_mb) == (12, 7)
        assert (own.dram.channels, own.dram.burst_length) == (
            host.dram.channels,
            host.dram.burst_length,
        )
        if "dpc" not in name:
            assert (own.ranks, option.machine.host_gib) == (host.ranks, host.host_gib)
    one, two = (found[f"units-{modules}dpc"].machine for modules in (1, 2))
    assert min(found, key=lambda name: found[name].price_usd()) == "host"
    assert two.host_gib == 2 * one.host_gib and host in (one, two)


def test_my_own_gpus_and_expander_are_kept():
    found = of("cxl,a30", {"cxl.gb_per_s": 50, "dram.ranks": 16, "device.measured_step_us": 9})
    assert (found["cxl"].machine.cxl.gb_per_s, found["cxl"].machine.units) == (50, 16)
    device = found["2-gpus"].machine.device
    assert (device.price_usd, device.measured_step_us) == (5885, 0)


def test_the_expander_is_as_large_as_the_tables_need():
    option = of(table_bytes=200 * GIB)["cxl"]
    assert option.machine.ranks * option.machine.dram.rank_gib == 256
    assert option.price_usd() - of()["cxl"].price_usd() == 192 * 12


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    tables=st.integers(1, 40),
    bags=st.integers(1, 3000),
    bag=st.integers(1, 30),
    train=st.booleans(),
    batch=st.none() | st.integers(1, 5000),
    dim=st.sampled_from([4, 64, 1024]),
)
def test_what_is_left_out_of_a_trace_is_said(tables, bags, bag, train, batch, dim):
    workload = Workload.read(f"zipf:alpha=0,tables={tables},bags={bags},bag={bag}", None, 0)
    job, remarks = PlanJob(train=train, batch=batch, dim=dim).sized(workload, cache_mb=0)
    timed, said = len(workload.timed(job)), " ".join(remarks)
    assert 1 <= job.batch <= timed <= bags and (timed % job.batch == 0 or not train)
    assert (f"first {timed:,} of" in said) == (timed < bags)
    assert ("would take long" in said) == bool(batch and job.batch < min(batch, bags))
    assert timed * tables * bag * max(dim / 64, 1) * (1 + train) <= 6 << 20
