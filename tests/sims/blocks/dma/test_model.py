"""Without RTL, training gives the same tables, moves the same bytes, and takes the same time."""

import pytest

from nearmem.host_driver.embedding.frugal.policies import POLICIES
from nearmem.models.machine import load_machine
from nearmem.sims.blocks.dma.model.checked import SHORTEST_RUN_S, unchecked
from nearmem.sims.blocks.dma.model.fit import fitted_delays
from tests.sizes import in_full

# The links decide: with its usual 500 µs of compute, a step would hide any error.
LINK_BOUND = ["device.measured_step_us=3", "host.queue_op_ns=0", "host.apply_128b_ns=1"]
ZIPF = "zipf:alpha=0.9,rows=1e6"
JOBS = {
    "many rows": (f"{ZIPF} --devices 8 --batch 1024", []),
    "few rows": (f"{ZIPF} --devices 4 --batch 16 --dim 400", []),
    "all hot": ("zipf:alpha=0,rows=2000 --devices 4 --batch 1024", []),
    "slow link": (
        f"{ZIPF} --devices 2 --batch 128 --dim 13",
        ["pcie.generation=1", "pcie.lanes=4"],
    ),
    "starved link": (
        f"{ZIPF} --devices 1 --batch 64 --dim 32",
        ["pcie.generation=1", "pcie.lanes=1"],
    ),
    "32 tags": (f"{ZIPF} --devices 2 --batch 512", ["pcie.extended_tags=false"]),
    "short": (f"{ZIPF} --devices 2 --batch 2 --dim 8", []),
    "slow engine": (f"{ZIPF} --devices 2 --batch 2048 --dim 8", ["pcie.generation=5"]),
    "slow host": (
        f"{ZIPF} --devices 3 --batch 1024 --dim 16",
        ["pcie.latency_ns=3000", "host.memory_gb_per_s=20"],
    ),
}


@pytest.mark.parametrize(
    "job",
    [
        in_full(job) if job in ("many rows", "all hot", "slow link", "slow engine") else job
        for job in JOBS
    ],
)
def test_every_policy_is_within_10_percent_of_the_rtl(cli, job):
    options, keys = JOBS[job]
    command = f"embed {options} --learner lookup --steps 3 --policy {','.join(POLICIES)}".split()
    command += ["--no-verify", "--json", *(f"--set={key}" for key in LINK_BOUND + keys)]
    rtl, model = (cli(*command, "--engine", engine).json["runs"] for engine in ("rtl", "model"))
    for ours, theirs in zip(model, rtl, strict=True):
        assert ours["digest"] == theirs["digest"]
        assert ours["link_bytes"] == pytest.approx(theirs["link_bytes"], rel=0.02)
        assert ours["time_s"] == pytest.approx(theirs["time_s"], rel=0.1), ours["name"]
    machine, devices = load_machine(None, keys), int(options.split("--devices ")[1].split()[0])
    assert not unchecked(machine, devices, max(run["time_s"] for run in model))
    assert job != "short" or min(run["time_s"] for run in model) <= SHORTEST_RUN_S


@pytest.mark.parametrize(
    ("keys", "devices", "time_s", "reason"),
    [
        ([], 2, 5e-6, "a run of less than 20 µs"),
        ([], 9, 1, "9 devices"),
        (["pcie.latency_ns=20", "dma.tags=4"], 2, 1, "pcie.latency_ns = 20, or dma.tags = 4"),
        (["pcie.header_credits=1"], 2, 1, "pcie.header_credits = 1"),
        (["host.memory_gb_per_s=1"], 2, 1, "host memory of 1 GB/s"),
        (["pcie.generation=5", "pcie.lanes=32"], 2, 1, "a gen5x32 link"),
    ],
)
def test_a_run_outside_that_range_says_so(keys, devices, time_s, reason):
    (remark,) = unchecked(load_machine(None, keys), devices, time_s)
    assert f"with RTL for {reason}, so" in remark


def test_the_delays_follow_the_machine():
    settings = {}, {"pcie.latency_ns": 1570}, {"dma.device_latency_ns": 600}
    usual, far, slow = (fitted_delays(load_machine(None, each))[1] for each in settings)
    assert far.host_trip_ps - usual.host_trip_ps == pytest.approx(1_000_000, abs=10_000)
    assert slow.device_trip_ps - usual.device_trip_ps == pytest.approx(500_000, abs=10_000)


def test_the_delays_are_measured_at_the_bandwidth_of_the_hosts_own_dram():
    narrow = fitted_delays(load_machine("cxl", {"cxl.gb_per_s": 1}))
    assert narrow == fitted_delays(load_machine(None, {"host.memory_gb_per_s": 1}))
