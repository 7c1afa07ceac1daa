import gc
import json
import os
import shutil
import signal
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import tests
from nearmem.cli.main import main
from nearmem.sims.native.options import BACKENDS

pytest_plugins = ["tests.fixtures.dma", "tests.fixtures.dpu"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=50,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

# Otherwise cocotb rewrites the assertions of NumPy and of all else that a testbench imports.
os.environ.setdefault("COCOTB_REWRITE_ASSERTION_FILES", "tests/*.py test_*.py")

# Idle BLAS threads spin, in every process that a test starts, and slow the tests beside it.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# A shell's background job ignores Ctrl-C, and so would its children, which some tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """What has been imported stays, so the garbage collector need not visit it again and again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets."""
    if not (folder := os.environ.get("NEARMEM_DATA")):
        pytest.skip("needs real data sets: NEARMEM_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def torch():
    return tests.need_torch()


@pytest.fixture(params=BACKENDS)
def backend(request):
    if request.param == "verilator" and not shutil.which("verilator"):
        pytest.skip("Verilator is not on PATH")
    return request.param


@pytest.fixture
def without_dask(monkeypatch):
    """A sweep runs its points in this process, one after another."""

    def at_once(client, tasks, keep):
        for key, task in tasks.items():
            keep(key, task())

    monkeypatch.setattr("nearmem.sims.sweep.running.local_cluster", nullcontext)
    monkeypatch.setattr("nearmem.sims.sweep.running.run_all", at_once)


@pytest.fixture
def blank_plots(monkeypatch):
    """Plots are composed but not rendered, for tests that save many results and look at none."""
    monkeypatch.setattr("nearmem.sims.report.plots._svg", lambda figure: "<svg/>")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Runs `nearmem` with the given arguments, in this process."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return run
