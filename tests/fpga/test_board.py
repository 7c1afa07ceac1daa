"""`--engine board`: whole commands through a pseudo-terminal, against the board designs."""

import os

import numpy as np
import pytest

from nearmem.hdl.lib.design import block_design
from nearmem.host_driver.blocks.uart import link as uart_link
from nearmem.models.machine import load_machine
from tests import ROOT
from tests.fpga.virtual import VirtualBoard, dropping
from tests.sizes import in_full

HISTOGRAM = ROOT / "examples" / "histogram.c"
POOL = "pool", "zipf:alpha=0.9,rows=100,tables=2,bags=24,bag=9", "--ranks", 1, "--dim", 48


@pytest.fixture(scope="module")
def dpu():
    return VirtualBoard(block_design("dpu", load_machine("fpga")))


@pytest.fixture(scope="module")
def pool():
    return VirtualBoard(block_design("pool", load_machine("fpga")))


def on(port):
    return "--machine", "fpga", "--engine", "board", "--port", port


def lossy(board):
    """Loses a byte of two requests and of a reply."""
    return board.plugged_in(dropping(20, 3000), dropping(60))


def test_a_kernel_runs_though_bytes_are_dropped(cli, dpu, tmp_path):
    values = np.random.default_rng(0).integers(0, 256, 2048, np.uint8)
    np.save(tmp_path / "values.npy", values)
    inputs = "--broadcast", f"values={tmp_path / 'values.npy'}", "--broadcast", "size=2048"
    with lossy(dpu) as port:
        outputs = "--gather", "counts", "--out", tmp_path / "out", "--json"
        (run,) = cli("kernel", HISTOGRAM, *inputs, *outputs, *on(port)).json["runs"]
    counts = np.load(tmp_path / "out" / f"{run['name']}.npz")["counts"]
    assert counts.ravel().tolist() == np.bincount(values >> 4).tolist()
    assert run["engine"] == "board"


def test_training_gives_the_references_model(cli, dpu, tmp_path):
    features = np.random.default_rng(0).normal(size=(64, 6))
    np.savez(tmp_path / "train.npz", X=features, y=features[:, 0] > 0)
    job = "linear", tmp_path / "train.npz", "--algo", "admm", "--dpus", 1, "--epochs", 2, "--json"
    with dpu.plugged_in() as port:
        (run,) = cli(*job, *on(port)).json["runs"]
    assert (run["engine"], run["verified"]) == ("board", True)
    assert run["metrics"]["accuracy"] > 0.8


@pytest.mark.parametrize("options", [in_full([]), ["--train"]], ids=["look-up", "update"])
@pytest.mark.parametrize("bags", [6, in_full(24)])
def test_pooling_gives_the_references_rows_though_bytes_are_dropped(cli, pool, options, bags):
    command = (str(word).replace("bags=24", f"bags={bags}") for word in POOL)
    with lossy(pool) as port:
        run = cli(*command, *options, *on(port), "--json").json["runs"][-1]
    assert (run["name"], run["engine"], run["verified"]) == ("near-memory", "board", True)
    assert run["time_s"] > 0


def test_what_the_board_cannot_hold_is_refused(cli, dpu, pool):
    with pool.plugged_in() as port:
        for command, message in [
            ((*POOL, "--ranks", 2), "a board holds one pool, not 2; use --ranks 1"),
            ((*POOL, "--dim", 1024), "the board has 65,536"),
            (("kernel", HISTOGRAM), "holds a pool; load what `nearmem synth dpu` builds"),
        ]:
            outcome = cli(*command, *on(port))
            assert (outcome.status, message in outcome.err) == (2, True), outcome.err
    with dpu.plugged_in() as port:
        outcome = cli("kernel", HISTOGRAM, *on(port), "--set", "dpu.tasklets=20")
    assert "built with tasklets = 24" in outcome.err


def test_a_silent_board_is_reported(cli, monkeypatch):
    monkeypatch.setattr(uart_link, "ATTEMPTS", 2)
    far, near = os.openpty()
    outcome = cli(*POOL, *on(os.ttyname(near)))
    os.close(far)
    os.close(near)
    assert outcome.status == 1
    assert "does not answer" in outcome.err
