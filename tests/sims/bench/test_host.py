import tomllib

import numpy as np
import pytest

from nearmem.models.errors import MismatchError
from nearmem.models.machine import load_machine
from nearmem.sims.bench import host, sgd


def test_it_prints_a_machine_file_of_this_computers_rates(cli, tmp_path):
    (path := tmp_path / "mine.toml").write_text(cli("bench", "host", "--repeats", 2).out)
    keys, mine = tomllib.loads(path.read_text())["host"], load_machine(path).host
    assert {key: getattr(mine, key) for key in keys} == keys
    assert {key for key in type(mine).model_fields if key.endswith("_ns")} - {*keys} == {
        "reaction_ns",
        "barrier_ns",
    }
    assert mine.threads == load_machine("server").host.threads
    assert 0 < mine.add_128b_ns < mine.sort_ns < mine.memory_latency_ns


def test_a_kernel_that_skips_its_work_is_caught(monkeypatch):
    monkeypatch.setattr(host._Kernels, "key_ns", lambda *arguments: 1.0)
    with pytest.raises(MismatchError, match="`pack` gave another result"):
        host.bench_host(repeats=1)


def test_sgd_on_other_data_is_caught(monkeypatch):
    monkeypatch.setattr(sgd, "_repeated", lambda array, copies: np.zeros_like(array))
    with pytest.raises(MismatchError, match="`dense` gave another result"):
        sgd.Sgd(repeats=1, seed=0).rates()
