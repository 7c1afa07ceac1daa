"""Programs written as for UPMEM's SDK, built and run by `nearmem upmem`."""

import shlex
import subprocess
import sys

import psutil
import pytest

from nearmem.cli.main import main
from tests import ROOT
from tests.host_driver.upmem import CLANG, PROGRAMS, SMALL_RANKS


@pytest.mark.parametrize("machine", ["upmem", pytest.param("default", marks=pytest.mark.full)])
def test_every_call_of_the_dpu(upmem, machine):
    source = shlex.quote(str(PROGRAMS / "device.c"))
    script = f"{CLANG} -O2 -Wall -Werror -DNR_TASKLETS=12 -o every {source}; ./host every"
    status, run, printed = upmem(script, "--machine", machine)
    assert status == 0 and printed.endswith("1099511627776 \\x1b[2J\n"), printed
    assert {"synchronize", "reach_mram"} <= {row["function"] for row in run["tables"]["Profile"]}


def test_subsets_ranks_and_refusals(upmem, built):
    status, run, printed = upmem("./host subsets", *SMALL_RANKS)
    assert (status, printed.split()[-5:]) == (0, ["1", "11", "22", "2", "42"]), printed
    assert run["counters"]["to_dpu_bytes"] == run["counters"]["from_dpu_bytes"] == 4 * 8
    assert (
        sum(row["instructions"] for row in run["tables"]["Profile"])
        == run["counters"]["instructions"]
    )
    assert (built / "adder.d").read_text().startswith("adder.o: ")


def test_places_alignment_and_topology(upmem):
    keys = "--set", "dpu.dpus_per_rank=10", "--set", "dpu.ranks_per_socket=2"
    status, _, printed = upmem("./host names", *keys)
    assert status == 0, printed


def test_scatter_and_gather(upmem):
    status, run, printed = upmem("./host blocks", *SMALL_RANKS)
    assert (status, run["counters"]["to_dpu_bytes"]) == (0, 2 * 3 * 16), printed


def test_ranks_overlap_and_the_programs_clocks_show_simulated_time(upmem):
    """At 1 MHz a launch takes so long that the program's CPU time hardly counts."""
    status, run, printed = upmem("./host asynchronous", *SMALL_RANKS, "--set", "dpu.clock_mhz=1")
    assert status == 0, printed
    joules, *times_s = map(float, printed.split()[-5:])
    launch_s = run["counters"]["cycles"] / 6 / 1e6
    assert run["breakdown_s"]["kernel"] == pytest.approx(2 * launch_s, rel=0.01)
    assert run["metrics"]["bound_s"] == pytest.approx(run["counters"]["instructions"] / 4 / 1e6)
    assert times_s == pytest.approx([launch_s] * 4, rel=0.2)
    assert joules == pytest.approx(run["energy_j"] / 2, rel=0.05)
    assert sum(run["breakdown_s"].values()) == pytest.approx(run["time_s"])


def test_a_fault_names_its_place_its_addresses_and_its_size(upmem):
    status, run, printed = upmem("./host fault")
    assert status == run["counters"]["exit_status"] == 1
    assert "DPU 2: tasklet 0 at pc" in printed
    assert (
        "in main (adder.c:10): bad DMA of 16 B from MRAM at 0x4100040 to WRAM at 0x2000" in printed
    )


def test_each_rank_reports_its_own_fault(upmem):
    status, _, printed = upmem("./host faults", *SMALL_RANKS)
    assert (status, printed.splitlines()[-3:]) == (0, ["1 1", "0 0", "1 1"]), printed


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("mem_alloc(70000);", "no room left for 70,000 B. The last call was from main (bad.c:4)"),
        ("sem_take(&never);", "deadlock: tasklet 0 asleep at pc"),
    ],
)
def test_a_mistake_with_the_runtime_is_named(upmem, built, statement, message):
    start = "#include <alloc.h>\n#include <sem.h>\nSEMAPHORE_INIT(never, 0);\n"
    (built / "bad.c").write_text(f"{start}int main() {{ {statement} }}")
    status, _, printed = upmem(f"{CLANG} -o bad bad.c; ./host bad")
    assert status == 1 and message in printed, printed


@pytest.mark.parametrize("compiler", [CLANG, "cc `dpu-pkg-config --libs dpu`"])
def test_a_call_that_is_lacking_fails_the_build_by_name(upmem, built, compiler):
    (built / "lacks.c").write_text("int main() { return dpu_lacking(); }")
    status, _, printed = upmem(f"{compiler} -o lacks lacks.c")
    assert status == 1 and "dpu_lacking" in printed and not (built / "lacks").exists()


def test_a_program_for_another_machine_is_refused(upmem):
    status, _, printed = upmem("./host add1", "--machine", "default")
    assert status == 1 and "needs dpu.extended_isa = true, but that is false" in printed


def test_exit_statuses(upmem, capfd):
    assert upmem("exit 42")[0] == 42
    assert upmem("exec ./host killed")[0] == 128 + 9
    status, _, printed = upmem("./host endless", "--max-cycles", "1e4")
    assert status == 1 and "halted at its limit of cycles" in printed
    assert main(["upmem", "--", "./nowhere"]) == 2
    assert "cannot run ./nowhere" in capfd.readouterr().err
    alone = subprocess.run(["./host", "add1"], capture_output=True, text=True, check=False)
    assert alone.returncode == 1 and "nearmem upmem -- COMMAND" in alone.stderr


@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_no_process_outlives_the_simulator_and_it_has_no_network_port(built, how):
    command = [sys.executable, "-m", "nearmem", "upmem", "--", "sh", "-c", "./host endless; exit"]
    with psutil.Popen(command, cwd=built, stdout=subprocess.PIPE) as simulator:
        try:
            assert simulator.stdout.readline()
            children = simulator.children(recursive=True)
            ports = [each for each in psutil.net_connections() if each.pid == simulator.pid]
        finally:
            getattr(simulator, how)()
        assert (
            simulator.stdout.read() == b""
        )  # which returns once all that share the pipe have ended
    assert len(children) == 2 and ports == []


def test_a_program_that_cannot_be_loaded_ends_with_its_error_and_no_summary(
    built, monkeypatch, capfd
):
    monkeypatch.chdir(built)
    assert main(["upmem", "--machine", "server", "--", "./queues", "once"]) != 0
    out, err = capfd.readouterr()
    assert out == "" and "build it again" in err


def test_the_example_with_its_summary_and_waves(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    assert (
        main(["upmem", "--", "make", "-sf", str(ROOT / "examples/upmem/Makefile"), "NR_DPUS=2"])
        == 0
    )
    assert capfd.readouterr().out == ""
    assert main(["upmem", "--out", "out", "--waves", "1:0:100", "--", "bin/host"]) == 0
    shown = capfd.readouterr().out
    assert (
        shown.index("The results are right")
        < shown.index("Where the energy went")
        < shown.index("scale")
    )
    assert (tmp_path / "out/waves.vcd").stat().st_size and (tmp_path / "out/result.json").exists()
