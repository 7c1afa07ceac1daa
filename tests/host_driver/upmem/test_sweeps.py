"""`nearmem sweep` over programs for UPMEM's SDK."""

import json
import shutil
import signal
import tarfile

import psutil
import pytest

from nearmem.sims.sweep.programs import ProgramFolder
from tests import ROOT
from tests.sims.sweep.test_running import bench, finish, is_gone, until  # noqa: F401

pytestmark = pytest.mark.usefixtures("blank_plots")
SPEC = """
command = "upmem"
build = "make NR_DPUS=1"
program = "test ! -e left && touch left && bin/host && echo {word} && exit {status}"
grid.word = ["two words; $HOME"]
[cases.design]
usual = { status = 0 }
fast = { status = 0, dpu.clock_mhz = 700, dpu.bank_refresh_ns = 0 }
failing = { status = 3, build = "true", program = "echo the last words; exit {status}" }
"""


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOT / "examples" / "upmem", tmp_path / "my program")


def points(out):
    return json.loads((out / "sweep.json").read_text())["points"]


def test_points_build_and_run_in_copies_of_their_own(cli, folder):
    (spec := folder / "spec.toml").write_text(SPEC)
    before = {*folder.iterdir(), out := folder / "out"}
    outcome = cli("sweep", spec, "--out", out, "--workers", 1)
    assert outcome.status == 1 and "ended with status 3: the last words" in outcome.err
    assert set(folder.iterdir()) == before
    *results, failed = (point["result"] for point in points(out))
    assert failed is None and all(
        each["config"]["machine"]["dpu"]["locks"] == 256 for each in results
    )
    usual, fast = (each["runs"][0] for each in results)
    assert fast["breakdown_s"]["kernel"] == pytest.approx(usual["breakdown_s"]["kernel"] / 2, 0.05)
    assert fast["tables"]["Output"][0]["text"].endswith("are right\ntwo words; $HOME\n")
    assert "The results are right" in (out / "report.html").read_text()

    # Neither a log nor a shorter grid makes it another sweep, but a changed source does.
    (folder / "sweep.log").write_text(outcome.err)
    spec.write_text(SPEC.partition("failing")[0])
    assert "2 done, 0 to run" in cli("sweep", spec, "--out", out).err
    (folder / "common.h").write_text("#define ELEMENTS 1024\n")
    outcome = cli("sweep", spec, "--out", out)
    assert outcome.status == 2 and "the digest of common.h was" in outcome.err


def test_a_copy_keeps_links_and_makes_binaries_older_than_their_sources(folder, tmp_path):
    (folder / ".git").mkdir()
    (folder / "host").write_bytes(b"\x7fELF")
    (folder / "host").chmod(0o755)
    (folder / "inner").symlink_to(folder / "host.c")
    (folder / "data").symlink_to("..")
    ProgramFolder(folder, folder / "Makefile", tmp_path).pack(tmp_path / "packed")
    with tarfile.open(tmp_path / "packed") as tar:
        members = {member.name: member for member in tar}
    assert not members.keys() & {".git", "Makefile"}
    assert members["host"].mtime < members["host.c"].mtime and members["host"].mode == 0o755
    assert (members["inner"].linkname, members["data"].linkname) == ("host.c", str(tmp_path))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('command = "upmem"', 'expected a line such as program = "'),
        ('command = "upmem -- bin/host"', 'expected command = "upmem", and a line such as'),
        ('command = "upmem"\ninput = "bin/host"', "takes no `input`; did you mean `program`?"),
        ('command = "upmem"\nprogram = ["a", "b"]', "expected program to be one text"),
        ('command = "upmem"\nprogram = "a"\nfolder = "absent"', "folder absent: expected the"),
        ('command = "pool"\nbuild = "make"', "pool takes no `build`"),
    ],
)
def test_a_bad_spec(cli, tmp_path, lines, message):
    (spec := tmp_path / "spec.toml").write_text(f"{lines}\ngrid.dpu.clock_mhz = [350]")
    outcome = cli("sweep", spec, "--out", tmp_path / "out")
    assert outcome.status == 2 and message in outcome.err


@pytest.mark.full
def test_a_rebuilt_binary_outside_the_folder_makes_its_points_run_again(cli, folder, tmp_path):
    def build(tasklets):
        words = "make", "-W", "device.c", "-C", folder, "NR_DPUS=1", f"NR_TASKLETS={tasklets}"
        assert cli("upmem", "--", *words).status == 0

    def sweep():
        outcome = cli("sweep", spec, "--out", tmp_path / "out")
        assert outcome.status == 0, outcome.err
        return outcome.err, points(tmp_path / "out")[0]["result"]["runs"][0]["time_s"]

    (tmp_path / "empty").mkdir()
    (spec := tmp_path / "empty" / "spec.toml").write_text(
        f'command = "upmem"\nprogram = "cd \'{folder}\' && bin/host"\ngrid.dpu.clock_mhz = [350]'
    )
    build(16)
    _, first_s = sweep()
    assert "1 done" in sweep()[0]
    build(2)
    errors, second_s = sweep()
    assert "bin/device has changed" in errors and second_s > 2 * first_s


@pytest.mark.full
def test_the_folder_is_sent_to_a_scheduler_s_workers(bench, folder):  # noqa: F811
    local, contact = ("--host", "127.0.0.1", "--no-dashboard"), bench.folder / "scheduler.json"
    local += "--dashboard-address", "127.0.0.1:0"
    bench.start("dask", "scheduler", *local, "--port", 0, "--scheduler-file", contact)
    until(lambda: contact.exists() and contact.read_text().endswith("}"))
    address = json.loads(contact.read_text())["address"]
    (spec := folder / "spec.toml").write_text(SPEC.partition("failing")[0])
    process = bench.start("nearmem", "sweep", spec, "--out", bench.out, "--scheduler", address)
    until(lambda: "no workers" in process.stderr.readline())
    shutil.rmtree(folder)
    (bench.out / "points" / "0.tar").unlink()
    own = "--no-nanny", "--nthreads", 2, "--local-directory", bench.folder / "disk"
    bench.start("dask", "worker", address, *local, *own)
    assert finish(process)[0] == 0
    assert [point["result"]["config"]["dpus"] for point in bench.points()] == [1, 1]


@pytest.mark.full
def test_ctrl_c_ends_the_points_programs(bench, folder):  # noqa: F811
    (spec := folder / "spec.toml").write_text(
        'command = "upmem"\nprogram = "sleep 1000"\ngrid.dpu.clock_mhz = [350]'
    )
    process = bench.start("nearmem", "sweep", spec, "--out", bench.out)

    def sleepers():
        children = psutil.Process(process.pid).children(recursive=True)
        return [each.pid for each in children if not is_gone(each.pid) and each.name() == "sleep"]

    (sleeper,) = until(sleepers)
    process.send_signal(signal.SIGINT)
    assert finish(process)[0] == 130
    assert until(lambda: is_gone(sleeper))
