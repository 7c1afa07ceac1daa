import errno
import hashlib
import itertools
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

from nearmem.host_driver.timeline import Timeline
from nearmem.models.errors import InputError, MismatchError
from nearmem.models.reference.comparison import digest_of, require_same_bits
from nearmem.sims.result import Result, Run
from nearmem.sims.store import claimed, load_result, save_result
from tests import recnmp


def result(seed=0):
    timeline = Timeline()
    timeline.add("host", "average", 0, 5000)
    arrays, ids = {"w": np.arange(3) + seed}, {"file": np.array(["=a", "b"])}
    run = Run(name="admm", engine="rtl", time_s=1.0, arrays=arrays, ids=ids, timeline=timeline)
    return Result(command="linear", config={"seed": seed}, runs=[run])


def test_the_digest_is_of_little_endian_bytes_in_name_order():
    arrays = {"b": np.array([1], ">u2"), "a": np.array([[2, 3], [4, 5]], "u1").T}
    assert digest_of(arrays) == hashlib.sha256(bytes([2, 4, 3, 5, 1, 0])).hexdigest()


def test_bits_are_compared_rather_than_values():
    nans = {"w": np.array([np.nan, 0.0], np.float32)}
    require_same_bits("pool", nans, nans)
    with pytest.raises(MismatchError, match=r"1 of 2 values of w .* w\[1\] is -0.0, not 0.0"):
        require_same_bits("pool", {"w": np.array([np.nan, -0.0], np.float32)}, nans)


def test_a_saved_result_opens_whole(tmp_path):
    save_result(result(), tmp_path)
    names = ["admm.npz", "report.html", "result.json", "timeline.json"]
    assert sorted(path.name for path in tmp_path.iterdir()) == names
    assert load_result(tmp_path) == result().to_json()
    with np.load(tmp_path / "admm.npz") as saved:
        assert (saved["w"].tolist(), saved["file"].tolist()) == ([0, 1, 2], ["=a", "b"])


def test_a_result_of_format_1_opens_whole(cli, tmp_path):
    stored = Path(__file__).with_name("result-1.json")
    document = load_result(stored)
    assert document == json.loads(stored.read_text())
    assert recnmp(document["config"]["machine"]).dpu.tasklets == 24
    assert cli("report", stored, "--out", tmp_path).status == 0
    assert document["runs"][0]["digest"][:12] in (tmp_path / "report.html").read_text()


def test_another_runs_output_is_never_replaced(tmp_path):
    (tmp_path / "admm.npz").write_text("mine")
    with claimed(tmp_path, resume=False):
        with pytest.raises(InputError, match="another run is writing"):
            claimed(tmp_path, resume=False).__enter__()
        save_result(result(), tmp_path)
    assert (tmp_path / "admm.npz").read_text() == "mine"
    assert (tmp_path / "admm-2.npz").exists()
    with pytest.raises(InputError, match=r"already holds result\.json.*--resume"):
        claimed(tmp_path, resume=False).__enter__()
    with claimed(tmp_path, resume=True), pytest.raises(InputError, match="another run's result"):
        save_result(result(seed=1), tmp_path, resume=True)
    assert load_result(tmp_path)["config"] == {"seed": 0}


def test_a_full_disk_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    save_result(result(), tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match=r"cannot write .*No space left"):
        save_result(result(), tmp_path, resume=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"schema": 1, "comm', "expected a result in JSON.*line 1"),
        ("[1]", "has the key 'schema'"),
        ('{"schema": 2}', "schema 2, but this nearmem reads 1"),
        ('{"schema": 1, "command": "pool", "config": {}, "runs": [{}]}', "runs.0.name"),
    ],
)
def test_what_is_no_result_is_named(tmp_path, text, message):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(InputError, match=message):
        load_result(tmp_path / "r.json")


def test_a_result_redirected_by_powershell_opens(tmp_path):
    (tmp_path / "r.json").write_text(json.dumps(result().to_json()), encoding="utf-16")
    assert load_result(tmp_path / "r.json") == result().to_json()


@pytest.mark.parametrize(("word", "first"), [("NaN", 0), ("-Infinity", 1), ("1e999", 2)])
def test_a_figure_that_is_not_finite_counts_as_missing(cli, tmp_path, word, first):
    stored, count = Path(__file__).with_name("result-1.json"), itertools.count()
    text = re.sub(
        r"(?<=: )\d+\.[\de-]+",
        lambda figure: word if next(count) % 3 == first else figure[0],
        stored.read_text(),
    )
    (tmp_path / "r.json").write_text(text)
    assert word in text and "nan" not in repr(load_result(tmp_path / "r.json"))
    assert cli("report", tmp_path / "r.json", "--out", tmp_path).status == 0
