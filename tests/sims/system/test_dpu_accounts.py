"""Time, bound, energy and bottleneck agree, for every command that runs DPUs."""

import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearmem.host_driver.blocks.dpu.api import Account
from nearmem.host_driver.platform import Work, perform
from nearmem.models.machine import load_machine
from nearmem.sims.bench.dpu import DpuJob, bench_kernel
from nearmem.sims.experiments.kernel.run import run_kernel
from nearmem.sims.experiments.kernel.settings import KernelJob
from nearmem.sims.experiments.upmem.run import run_upmem
from nearmem.sims.experiments.upmem.settings import UpmemJob
from nearmem.sims.setup import Setup
from nearmem.sims.system.dpus import dpu_ledger
from nearmem.sims.system.events import Part
from nearmem.sims.system.platform import System
from tests.host_driver.upmem.conftest import built  # noqa: F401
from tests.sims.experiments.linear import ALGORITHMS, train
from tests.sizes import given_some

RATE = st.sampled_from([1e-3, 0.3, 30])
LINK = {
    f"dpu.{way}_{who}_gb_per_s": RATE for way in ("to", "from") for who in ("one", "rank", "all")
}
KEYS = st.fixed_dictionaries(
    {},
    optional={
        **LINK,
        "dpu.dpus_per_rank": st.integers(1, 3),
        "dpu.ranks_per_socket": st.integers(0, 2),
        "dpu.launch_us": st.sampled_from([0, 5000]),
        "host.threads": st.integers(1, 8),
        "host.cache_mb": st.just(0),
        "host.memory_gb_per_s": RATE,
        "host.thread_gb_per_s": RATE,
    },
)
PHASES = {
    "kernel": "the kernel",
    "launch": "starting",
    "to_dpu": "sending",
    "from_dpu": "fetching",
    "host": "the host's work",
}
SLACK = 1 + 1e-6


def check(run, machine, dpus):
    """Works back from each part of the energy to a count, and to the time that it needs."""
    dpu, host, energy = machine.dpu, machine.host, machine.energy
    parts_s, parts_j = run.breakdown_s, run.energy_parts_j
    assert sum(parts_s.values()) == pytest.approx(run.time_s)
    assert sum(parts_j.values()) == pytest.approx(run.energy_j)

    def count(part, pj):
        return parts_j.get(part, 0) / pj * 1e12

    cycles = dpus * parts_s["kernel"] * dpu.clock_mhz * 1e6 * 1.001  # a period is whole picoseconds
    assert count("dpu_instructions", energy.dpu_instruction_pj) <= cycles
    assert count("dpu_bank", 32 * energy.dpu_bank_pj_per_bit) * dpu.bank_cycles_per_word <= cycles
    assert count("dpu_link", 8 * energy.dpu_link_pj_per_bit) == pytest.approx(run.link_bytes)
    assert count("dpu_standby", energy.dpu_standby_mw * 1e9) <= dpus * run.time_s * SLACK
    host_s = parts_s.get("host", 0) * SLACK
    memory_bytes = count("channel", 8 * energy.channel_pj_per_bit)
    peak_gb_per_s = machine.dram.peak_gb_per_s if host.same_dram else host.memory_gb_per_s
    assert memory_bytes <= peak_gb_per_s * 1e9 * host_s
    cache_bytes = count("host_cache", 8 * energy.host_cache_pj_per_bit)
    assert cache_bytes <= host.cache_gb_per_s * 1e9 * host_s
    transposing_s = sum(
        run.counters.get(f"{way}_dpu_bytes", 0) / getattr(dpu, f"{way}_all_gb_per_s") / 1e9
        for way in ("to", "from")
    )
    thread_s = count("host_cpu", energy.host_thread_w * 1e12)
    assert transposing_s / SLACK <= thread_s <= transposing_s * SLACK + host.threads * host_s

    busy_s = {Part[name.upper()].value: time_s for name, time_s in run.busy_s.items()}
    assert 0 < run.metrics["bound_s"] == max(busy_s.values()) <= run.time_s
    longest = max(parts_s, key=parts_s.get)
    assert run.bottleneck.startswith(PHASES[longest])
    assert f"({parts_s[longest] / run.time_s:.0%} of the time)" in run.bottleneck
    kernel_s = {part: busy_s.get(part, 0) for part in ("the DPUs' pipelines", "DMA to the banks")}
    fuller = max(kernel_s, key=kernel_s.get)
    share = re.search(f"{fuller}, (\\d+)% busy", run.bottleneck)
    assert min(kernel_s, key=kernel_s.get) not in run.bottleneck
    assert share or kernel_s[fuller] <= parts_s["kernel"] - kernel_s["the DPUs' pipelines"]
    assert not share or abs(int(share[1]) - 100 * kernel_s[fuller] / parts_s["kernel"]) <= 0.51


@settings(max_examples=25)
@given(
    KEYS,
    st.sampled_from(["server", "recnmp"]),
    st.sampled_from(["rtl", "model"]),
    st.sampled_from(["dense:per_dpu=32,features=12", "sparse:per_dpu=32,features=100"]),
    st.sampled_from(ALGORITHMS),
    st.integers(1, 5),
)
def test_linear(keys, preset, engine, data, algorithm, dpus):
    setup = Setup(machine=load_machine(preset, keys), engine=engine)
    (run,) = train(data, algorithm, setup, dpus=dpus, epochs=1, batch=16)
    check(run, setup.machine, dpus)
    assert run.energy_parts_j["host_cache"] > 0 < run.breakdown_s["host"]


@settings(max_examples=10)
@given(KEYS, st.sampled_from(["copy", "red"]), st.integers(1, 4), st.integers(1, 20_000))
def test_bench_dpu(keys, kernel, dpus, size):
    setup = Setup(machine=load_machine("recnmp", keys))
    check(bench_kernel(setup, kernel, DpuJob(dpus=dpus, size=size)).runs[0], setup.machine, dpus)


@settings(max_examples=10)
@given(KEYS, st.lists(st.integers(0, 3), min_size=1, unique=True), st.integers(0, 20_000))
def test_kernel(tmp_path_factory, keys, only, rounds):
    path = tmp_path_factory.getbasetemp() / "rounds.c"
    path.write_text("int rounds; int main(void) { for (volatile int i = 0; i < rounds; i++); }")
    setup = Setup(machine=load_machine("recnmp", keys))
    job = KernelJob(sources=[path], dpus=4, only=only, tasklets=2, broadcast={"rounds": rounds})
    check(run_kernel(job, setup).runs[0], setup.machine, 4)


@given_some(
    KEYS, st.sampled_from(["host subsets", "queues pipeline", "queues threads"]), examples=(5, 10)
)
def test_upmem(built, keys, command):  # noqa: F811
    setup = Setup(machine=load_machine("upmem", keys | {"dpu.dpus_per_rank": 2}))
    job = UpmemJob(command=["sh", "-c", f'cd "$0" && ./{command}', str(built)])
    result = run_upmem(job, setup)
    assert result.runs[0].counters["exit_status"] == 0
    check(result.runs[0], setup.machine, result.config["dpus"])


def test_the_host_adds_models_up_at_the_rates_of_its_threads():
    """Two threads each take one of two models of 4 KB, at 1 GB/s and 128 ns for each 128 B."""
    keys = {"host.threads": 2, "host.thread_gb_per_s": 1, "host.add_128b_ns": 128}
    system = System(load_machine("recnmp", keys))
    assert perform(system, "add", Work(cached_bytes=8000, added_bytes=8000)) == (4000 + 4000) * 1000
    overlapped = Work(cached_bytes=8000, added_bytes=2000, is_prefetched=True)
    assert perform(system, "add", overlapped) == 4000 * 1000


def test_a_busy_dpu_draws_what_upmem_says():
    second = Account(counters=Counter(instructions=350_000_000, dma_bytes=700_000_000))
    parts_j = dpu_ledger(load_machine("upmem"), second, 1, 10**12).energy_parts_j(10**12)
    assert sum(parts_j.values()) == pytest.approx(1.2 / 8, rel=0.01)
