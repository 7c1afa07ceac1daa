import subprocess
import sys

import pytest

import nearmem
from nearmem.cli.main import BENCHMARKS, COMMANDS

EVERY_COMMAND = [*COMMANDS, *(f"bench {name}" for name in BENCHMARKS)]


@pytest.mark.parametrize("command", EVERY_COMMAND)
def test_every_command_has_help(cli, command):
    outcome = cli(*command.split(), "--help")
    assert outcome.status == 0
    assert outcome.out.startswith(f"usage: nearmem {command}")


def test_help_imports_nothing_heavy():
    script = "import sys; from nearmem.cli.main import main; main(['--help']); print(*sys.modules)"
    words = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "demo" in words
    assert not words & {"amaranth", "dask", "matplotlib", "numpy", "sklearn"}


def test_every_public_name_exists():
    assert [name for name in nearmem.__all__ if not hasattr(nearmem, name)] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("poool", "did you mean 'pool'?"),
        ("bench dran", "did you mean 'dram'?"),
        ("demo --sead 1", "did you mean '--seed'?"),
        ("demo --seed x", "seed = 'x': expected a whole number from 0"),
        ("demo --engine modle", "did you mean 'model'?"),
        ("demo --set host.thread=2", "did you mean 'host.threads'?"),
        ("demo --set host.threads=0", "host.threads = 0"),
        ("demo --resume", "--resume needs --out DIR"),
        ("demo --timing-only", "needs --engine model"),
        ("demo extra", "unexpected argument 'extra'"),
        ("upmem make", "expected a command after --"),
        ("report nowhere.json --out x", "nowhere.json: No such file"),
    ],
)
def test_bad_input_exits_2_with_its_cause(cli, arguments, message):
    outcome = cli(*arguments.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_a_printed_machine_reads_back(cli, tmp_path):
    for preset in (line.split()[0] for line in cli("machine", "--list").out.splitlines()):
        path = tmp_path / f"{preset}.toml"
        path.write_text(cli("machine", preset, "--set", "host.threads=3").out)
        assert nearmem.load_machine(path) == nearmem.load_machine(preset, {"host.threads": 3})


def test_a_file_name_cannot_steer_the_terminal(cli):
    assert r"a\x1b[2J\udcff.json: No such" in cli("report", "a\x1b[2J\udcff.json", "--out", "x").err


@pytest.mark.parametrize("limit", ["ge", "le"])
@pytest.mark.parametrize(
    "job",
    [
        "pool zipf:rows=30,tables=2,bags=8,bag=8 --ranks 2 --train",
        "embed zipf:rows=60,tables=1,bag=3 --devices 2 --batch 4 --dim 4 --steps 3"
        " --set pcie.completion_timeout_us=5e5",
        "linear dense:samples=64,features=8 --dpus 2 --epochs 1",
    ],
    ids=lambda job: job.split()[0],
)
def test_the_hosts_and_the_devices_keys_work_at_their_limits(cli, job, limit):
    machine = nearmem.Machine()
    settings = [
        f"--set={name}.{key}={getattr(bound, limit)}"
        for name in ("host", "device", "energy")
        for key, field in type(getattr(machine, name)).model_fields.items()
        for bound in field.metadata
        if hasattr(bound, limit)
    ]
    outcome = cli(*job.split(), "--engine", "model", *settings, "--json")
    assert all(run["time_s"] > 0 for run in outcome.json["runs"])


def test_blas_starts_no_threads_and_the_environment_stays_as_it_was(monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    script = (
        "import os, threadpoolctl; from nearmem.cli.main import main; main(); "
        "pools = [p for p in threadpoolctl.threadpool_info() if p['internal_api'] == 'openblas']; "
        "print(all(p['num_threads'] == 1 for p in pools), 'OPENBLAS_NUM_THREADS' in os.environ)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, "pool", "--help"], text=True)
    assert output.splitlines()[-1] == "True False"
