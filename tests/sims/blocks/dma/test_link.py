"""Rates and delays, against theory and the published model."""

import numpy as np
import pytest

from nearmem.host_driver.blocks.dma.api import HOST
from nearmem.sims.bench.pcie import DIRECTIONS
from nearmem.sims.bench.published.pcie import GBPS

QUICK = [("gen3x8", 128), ("gen4x16", 64), ("gen4x16", 1024)]


def gb_per_s(dma, size_bytes, routes):
    """For all of `routes` together, each a device with a source and a target place."""
    for device, *places in routes:
        dma.submit(device, *(dma.allocate(place, size_bytes, 1) for place in places))
    dma.drain()
    return len(routes) * size_bytes / dma.now_ps * 1000


READ, WRITE = [(0, HOST, 0)], [(0, 0, HOST)]


@pytest.mark.parametrize(
    "row",
    [row if row in QUICK else pytest.param(row, marks=pytest.mark.full) for row in GBPS],
    ids=str,
)
def test_bench_pcie_is_within_5_percent_of_the_published_model(cli, engine, row):
    for direction, gbps in zip(DIRECTIONS, GBPS[row], strict=True):
        options = "--link", row[0], "--bytes", row[1], "--direction", direction
        (run,) = cli("bench", "pcie", *options, "--engine", engine, "--json").json["runs"]
        assert 0.95 * gbps < run["metrics"]["gbps"] < gbps
        assert run["metrics"]["link_limit_gbps"] == pytest.approx(gbps, rel=0.002)
        assert (run["verified"], run["bottleneck"]) == (engine == "rtl" or None, "the link")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--link=x16", "such as gen4x16"),
        ("--link=gen6x16", "pcie.generation = 6"),
        ("--link=gen4x0", "pcie.lanes = 0"),
        ("--bytes=1e6", "from 1 to 65,536"),
        ("--direction=up", "direction"),
    ],
)
def test_bench_pcie_refuses_bad_options(cli, option, message):
    outcome = cli("bench", "pcie", option)
    assert outcome.status == 2 and message in outcome.err


@pytest.mark.parametrize(
    ("generation", "lanes", "raw_gbps"), [(1, 4, 8), (2, 3, 12), (3, 1, 7.877), (5, 2, 63.02)]
)
def test_generation_and_lanes_set_the_rate(simulate, generation, lanes, raw_gbps):
    dma = simulate(pcie__generation=generation, pcie__lanes=lanes, pcie__latency_ns=20)
    share = gb_per_s(dma, int(raw_gbps * 1e4), WRITE) * 8 / raw_gbps / (256 / 280)
    assert 0.84 < share < 0.97  # the rest goes to the link layer


@pytest.mark.parametrize(
    ("keys", "routes", "in_flight_bytes"),
    [
        ({"pcie__posted_credit_bytes": 4096}, WRITE, 4096),
        ({"pcie__header_credits": 4}, WRITE, 4 * 256),
        ({"pcie__header_credits": 4}, READ, 4 * 512),
        ({"pcie__completion_buffer_bytes": 4096}, READ, 7 * 512),
    ],
)
def test_credits_and_room_allow_so_much_each_round_trip(
    simulate, engine, keys, routes, in_flight_bytes
):
    dma = simulate(engine, pcie__latency_ns=1000, **keys)
    rate = gb_per_s(dma, 100 * in_flight_bytes, routes)
    assert rate == pytest.approx(in_flight_bytes / 1000, rel=0.08)


def test_devices_share_the_hosts_memory(simulate, engine):
    dma = simulate(engine, 3, host__memory_gb_per_s=30)
    rate = gb_per_s(dma, 1 << 20, [(0, HOST, 0), (1, HOST, 1), (2, 2, HOST)])
    assert rate == pytest.approx(30, rel=0.04)


def test_peers_share_the_wire_of_the_one_that_they_write_to(simulate, engine):
    dma = simulate(engine, 3, host__memory_gb_per_s=1)
    assert gb_per_s(dma, 1 << 20, [(1, 1, 0), (2, 2, 0)]) == pytest.approx(26, rel=0.05)


@pytest.mark.parametrize(("routes", "trips"), [(READ, 2.5), (WRITE, 1.5)])
def test_a_small_transfer_takes_its_round_trips(simulate, engine, routes, trips):
    dma = simulate(engine, pcie__latency_ns=20_000, host__reaction_ns=10)
    gb_per_s(dma, 4, routes)
    assert 300 < dma.now_ps / 1000 - trips * 20_000 < 550  # the doorbell, and the engine itself


@pytest.mark.parametrize("step", [1, -1], ids=["read", "write"])
def test_the_background_gets_one_request_in_sixteen(simulate, engine, step):
    dma, order = simulate(engine), np.arange(4096)
    ends = dma.allocate(HOST, 4096, 128)[order], dma.allocate(0, 4096, 128)
    urgent = [dma.submit(0, *ends[::step]) for _ in range(6)]
    patient = dma.submit(0, *(end[:1152] for end in ends[::step]), background=True)
    finished = [done.ticket for done in dma.drain()]
    assert finished == [*urgent[:4], patient, *urgent[4:]]
