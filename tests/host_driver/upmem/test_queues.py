"""Asynchronous calls, and sets of DPUs in several threads and processes."""

import pytest

from nearmem.host_driver.upmem import threads
from nearmem.models.machine import load_machine
from nearmem.models.timing.dpu import link
from tests.host_driver.upmem import SMALL_RANKS


def figures(run):
    return [run[key] for key in ("time_s", "energy_j", "breakdown_s", "counters", "tables")]


def test_callbacks_run_in_their_place_on_threads_of_their_own(upmem):
    status, _, printed = upmem("./queues pipeline", *SMALL_RANKS)
    total = sum(100 * turn + 10 * (dpu // 2) + 1 for turn in range(3) for dpu in range(4))
    assert (status, printed.splitlines()[-1]) == (0, f"4 calls, sum {total}"), printed
    assert "race" not in printed


def test_a_buffer_belongs_to_the_library_until_the_program_waits(upmem):
    _, run, printed = upmem("./queues reuse")
    assert "0 before dpu_sync, 2 after" in printed
    assert "asynchronous transfer to value changed after the call" in printed
    assert "ended without waiting" in printed and "launches" not in run["counters"]


def test_a_thread_that_spins_does_not_stop_the_dpus(upmem, monkeypatch):
    monkeypatch.setattr(threads, "PATIENCE_S", 0.05)
    status, run, _ = upmem("./queues spin")
    assert (status, run["counters"]["launches"]) == (0, 1)


@pytest.mark.parametrize(
    ("state", "wchan", "is_recent", "waits"),
    [
        ("S", "futex_wait", True, True),
        ("S", "hrtimer_nanosleep", True, False),
        ("S", "0", True, False),
        ("S", "0", False, True),
        ("Z", "0", True, True),
        ("R", "0", False, False),
    ],
)
def test_a_thread_waits_only_once_linux_says_for_what(
    tmp_path, monkeypatch, state, wchan, is_recent, waits
):
    monkeypatch.setattr(threads, "_ZERO_IS_QUEUED", is_recent)
    (tmp_path / "status").write_text(f"State:\t{state}\nvoluntary_ctxt_switches:\t3\n")
    (tmp_path / "wchan").write_text(wchan)
    assert bool(threads._waiting(str(tmp_path), None)) == waits


def test_a_forked_process_does_not_wait_for_its_parents_queues(upmem):
    status, run, printed = upmem("./queues inherit")
    assert (status, run["counters"]["launches"]) == (0, 1), printed


@pytest.mark.parametrize("how", ["sync", "async", "ranks"])
def test_ranks_share_the_hosts_bandwidth_however_they_are_called(upmem, how):
    _, run, _ = upmem(f"./queues fetch {how}", *SMALL_RANKS, "--set", "dpu.ranks_per_socket=3")
    config = load_machine("upmem").dpu.model_copy(
        update={"dpus_per_rank": 2, "ranks_per_socket": 3}
    )
    assert run["time_s"] == pytest.approx(link.transfer_ps(config, "from_dpu", 7, 65536) / 1e12)
    assert run["time_s"] > run["metrics"]["bound_s"] > 6 * 65536 / config.from_all_gb_per_s / 1e9


def test_threads_and_processes_overlap_unless_one_waits_for_another(upmem):
    once = "./queues once"
    alone = upmem(once)[1]
    together = ["./queues threads", "./queues forks", f"{once} & {once} & {once}; wait"]
    first, *others = (upmem(script)[1] for script in together)
    assert first["breakdown_s"]["kernel"] == alone["breakdown_s"]["kernel"]
    assert first["counters"]["cycles"] == 3 * alone["counters"]["cycles"]
    for run in others:
        assert figures(run)[:3] == figures(first)[:3]
    assert figures(upmem(together[0])[1]) == figures(first)
    for script in ("./queues locked", f"{once}; {once}; {once}"):
        run = upmem(script)[1]
        assert run["time_s"] == pytest.approx(3 * alone["time_s"])
        assert run["energy_j"] == pytest.approx(3 * alone["energy_j"])
