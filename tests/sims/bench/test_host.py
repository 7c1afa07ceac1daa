import tomllib
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearmem.models.errors import MismatchError
from nearmem.models.machine import Machine, load_machine
from nearmem.models.machine.sides import host_side
from nearmem.sims.bench import gathers, host, indices, sgd
from nearmem.sims.bench.gathers import Point
from nearmem.sims.bench.hierarchy import fit_hierarchy
from nearmem.sims.bench.host_file import measured_machine, measured_toml
from nearmem.sims.bench.kernels import Kernels
from nearmem.sims.bench.published.host import Case, simulated_ns
from nearmem.sims.system.memory.controllers import dram_rates

LAPTOP = host.Measurement(
    cpu="A laptop",
    table_bytes=2**30,
    keys={
        "threads": 4,
        "memory_gib": 15.5,
        "parallel_speedup": 2.5,
        "cache_mb": 8.0,
        "sort_ns": 4.0,
    },
    errors=[0.1],
    read_gb_per_s=30,
    update_gb_per_s=12,
    fills_memory=True,
    running_share=1,
)


@pytest.fixture
def measure(cli, monkeypatch, tmp_path):
    """Runs the command on a made-up measurement, and gives the file."""

    def run(*words, found=LAPTOP):
        monkeypatch.setattr(host, "measure_host", lambda threads: found)
        (path := tmp_path / "mine.toml").write_text(cli("machine", *words, "--measure").out)
        return path

    return run


def test_it_prints_a_machine_file_of_this_computer(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(host, "cpu_count", lambda: 2)
    monkeypatch.setattr(
        host, "measure_host", partial(host.measure_host, table_bytes=2**26, rounds=1)
    )
    printed = cli("machine", "--measure")
    (path := tmp_path / "mine.toml").write_text(printed.out)
    keys, mine = tomllib.loads(printed.out)["host"], load_machine(path).host
    assert "Timing gathers" in printed.err
    assert {key: getattr(mine, key) for key in keys} == keys
    unmeasured = {"reaction_ns", "barrier_ns", "memory_gb_per_s", "price_usd", "thread_price_usd"}
    assert {*type(mine).model_fields} - {*keys} == unmeasured
    assert mine.threads == 2 and 1 <= mine.parallel_speedup <= 2
    assert 0 < mine.add_128b_ns < mine.memory_latency_ns


@pytest.mark.parametrize(("gib", "mib"), [(0.1, 64), (1, 256), (3, 512), (1000, 2048)])
def test_the_table_suits_the_memory(monkeypatch, gib, mib):
    memory = host.psutil.virtual_memory()._replace(available=2**50)
    monkeypatch.setattr(host.psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(host, "memory_limit", lambda: int(gib * 2**30))
    assert host.largest_table_bytes() == mib * 2**20


@pytest.mark.parametrize(
    ("kernel", "work"),
    [
        ("pack", lambda kernels, table: indices.index_rates(kernels, 1)),
        ("gather", lambda kernels, table: table.lookup_ns(Point(2**20, 16))),
        ("apply", lambda kernels, table: table.update_gb_per_s(1)),
        ("chase", lambda kernels, table: table.latency_ns()),
    ],
)
def test_a_kernel_that_skips_its_work_is_caught(monkeypatch, kernel, work):
    monkeypatch.setattr(Kernels, "best_ns", lambda *arguments: 1)
    kernels = indices.host_kernels()
    with pytest.raises(MismatchError, match=f"`{kernel}` gave another result"):
        work(kernels, gathers.Gathers(kernels, 2**24, 1))


def test_sgd_on_other_data_is_caught(monkeypatch):
    repeated = sgd._repeated  # it also aligns and pads the data, as the kernels require
    monkeypatch.setattr(sgd, "_repeated", lambda array, copies: repeated(0 * array, copies))
    with pytest.raises(MismatchError, match="`dense` gave another result"):
        sgd.Sgd(repeats=1, seed=0).rates()


def test_the_fit_finds_a_known_cpu_and_the_simulation_follows_it():
    def true_ns(point):
        core, last, tlb, walk = (
            max(1 - mib * 2**20 / point.table_bytes, 0) for mib in (1, 16, 4, 128)
        )
        byte_ns = (1 - core) / 100 + (core - last) / 25 + last / 10
        return 1 + 8 / point.bag + point.row_bytes * byte_ns + 5 * tlb + 50 * walk

    shapes = (16, 32), (64, 32), (256, 32), (16, 2), (256, 2)
    points = [Point(2**bits, *shape) for bits in range(17, 32) for shape in shapes]
    fitted = fit_hierarchy({point: true_ns(point) for point in points})
    expected = {"core_cache_kib": 1024, "cache_mb": 16, "tlb_mib": 4, "walk_cache_mib": 128}
    expected |= {"core_gb_per_s": 100, "thread_gb_per_s": 25, "walk_miss_ns": 50, "bag_ns": 8}
    assert {key: fitted.keys[key] for key in expected} == pytest.approx(expected, rel=0.1)
    keys = fitted.keys | {"threads": 1, "memory_latency_ns": 16 * fitted.miss_ns}
    machine = load_machine({"host": keys})
    for mib, width, bag in (0.4, 32, 4), (6, 128, 40), (40, 32, 20), (700, 48, 80):
        point = Point(int(mib * 2**20), width, bag)
        assert simulated_ns(Case(mib, width, 0, bag), machine) == pytest.approx(
            true_ns(point), rel=0.07
        )


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    base=st.sampled_from(["server", "ddr4-3200", "cxl", "server,u280"]),
    read=st.floats(3, 500),
    update_share=st.floats(0.25, 0.45),
    gib=st.floats(1, 2000),
)
def test_the_simulated_memory_has_the_measured_rates(base, read, update_share, gib):
    found = LAPTOP._replace(
        read_gb_per_s=read, update_gb_per_s=read * update_share, keys={"memory_gib": gib}
    )
    rates = dram_rates(host_side(measured_machine(found, load_machine(base))))
    assert 64_000 / rates.read_ps == pytest.approx(read, rel=0.1)
    assert 64_000 / (rates.read_ps + rates.write_ps) == pytest.approx(read * update_share, rel=0.2)


def test_a_laptop_gets_a_laptops_dram(measure):
    mine = load_machine(measure())
    assert (mine.dram.channels, mine.ranks, mine.cxl.host_channels) == (2, 2, 2)
    assert mine.ranks * mine.dram.rank_gib == mine.host.memory_gib == 15.5


def test_threads_that_leave_the_memory_idle_do_not_slow_it(measure):
    found = LAPTOP._replace(read_gb_per_s=10, update_gb_per_s=9, fills_memory=False)
    mine = load_machine(measure("--set", "dram.channels=16", found=found))
    assert (mine.dram.channels, mine.host.memory_efficiency) == (16, 0.9)


def test_the_base_and_set_are_kept(measure):
    named = ["dram.channels=2", "dram.ranks=8", "host.cache_mb=12"]
    path = measure("ddr4-3200,rtx4090", *(word for key in named for word in ("--set", key)))
    mine, base = load_machine(path), load_machine("ddr4-3200,rtx4090", named)
    assert (mine.device, mine.energy, mine.pool) == (base.device, base.energy, base.pool)
    assert mine.dram == base.dram.model_copy(update={"rank_gib": 1.94})
    assert (mine.host.threads, mine.host.cache_mb, mine.host.same_dram) == (4, 12, True)
    assert mine.host.memory_efficiency == pytest.approx(30 / 51.2, rel=0.05)


def test_an_expander_keeps_its_own_dram(measure):
    mine = load_machine(measure("cxl"))
    assert (mine.dram, host_side(mine).dram.channels) == (load_machine("cxl").dram, 2)


def test_the_file_combines_with_a_preset_in_either_order(measure):
    path = measure()
    assert load_machine(f"{path},rtx4090") == load_machine(f"rtx4090,{path}")
    assert load_machine(tomllib.loads(path.read_text())) == load_machine(path)


def test_doubts_stand_in_the_file():
    base = load_machine(None, {"dram.channels": 1})
    text = measured_toml(LAPTOP._replace(running_share=0.4), base, ["dram.channels"])
    text = text.replace("\n# ", " ")
    assert "only 40% of the time" in text and "read 30 GB/s, but the DRAM that was named" in text
    assert "Other programs" not in measured_toml(LAPTOP, Machine())


def test_only_a_key_that_the_user_changed_is_named_as_unused(cli, measure):
    job = "pool", "zipf:rows=100,bags=4", "--engine", "model", "--machine", measure()
    assert "no effect" not in cli(*job).out
    assert "host.sort_ns has no effect" in cli(*job, "--set", "host.sort_ns=9").out
    assert "parallel_speedup" not in cli(*job).out
    assert "The 8 threads are only 2.5 times" in cli(*job, "--set", "host.threads=8").out
    assert {"host.cache_mb", "host.sort_ns"} <= load_machine(job[-1]).given_keys


def test_the_typical_time_ignores_a_rare_moment_and_lies_between_two_speeds():
    assert host.typical([0.1, *[10] * 4, *[16] * 4, 900]) == 13
