"""What a sweep keeps, and what it shows."""

import csv
import io
import itertools
import json
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest

from nearmem.cli.console import ProgressLines
from nearmem.host_driver import progress
from nearmem.models.errors import InputError
from nearmem.sims import identity
from nearmem.sims.report.sweeps import Sweep
from nearmem.sims.result import Result, Run
from nearmem.sims.store import load_result
from nearmem.sims.sweep import inputs, running
from nearmem.sims.sweep.folder import SweepFolder
from nearmem.sims.sweep.spec import read_spec
from nearmem.sims.sweep.table import tidy_csv
from nearmem.sims.sweep.task import Outcome

STORED = Path(__file__).with_name("format-1")
SPEC = "command = 'pool'\ninput = 'trace'\noptions.dim = 8\ngrid.ranks = [1, 2]\n"


def result(name="host", engine="model", **run):
    run = Run(name=name, engine=engine, time_s=1.0, **run)
    return Result(command="pool", config={}, runs=[run]).to_json()


@pytest.fixture
def folder(tmp_path):
    def make(text=SPEC, content="a"):
        (trace := tmp_path / "trace").write_text(content)
        (path := tmp_path / "spec.toml").write_text(text)
        spec = read_spec(path, lambda _: ("dim", "ranks", "seed"))
        return SweepFolder(tmp_path / "out", spec, lambda point: {"trace": trace})

    with (first := make()).claimed():
        for key in first.points:
            first.keep(key, Outcome(result()))
        first.summarise()
    return make


def test_a_stored_sweep_resumes_with_nothing_to_run(cli, tmp_path):
    copy = Path(shutil.copytree(STORED, tmp_path / "copy"))
    outcome = cli("sweep", copy / "spec.toml", "--out", copy, "--json")
    assert "2 done, 0 to run" in outcome.err
    assert outcome.json == load_result(STORED)
    assert (copy / "sweep.csv").read_text() == (STORED / "sweep.csv").read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"text": SPEC.replace("8", "16")}, "options.dim was 8, and is now 16"),
        ({"text": SPEC + "options.seed = 1"}, "options.seed was None, and is now 1"),
        ({"text": SPEC + "grid.seed = [1]"}, "the list of axes"),
        ({"content": "b"}, "the digest of trace"),
    ],
)
def test_another_sweep_is_refused(folder, change, message):
    with pytest.raises(InputError, match=message), folder(**change).claimed():
        pass


def test_a_grid_may_change_and_a_damaged_point_runs_again(folder):
    grown = folder(SPEC.replace("[1, 2]", "[4, 2, 1]"))
    (grown.path / "points" / f"{list(grown.points)[1]}.json").write_text('{"sche')
    with grown.claimed():
        assert [grown.points[key].values["ranks"] for key in grown.missing()] == [4, 2]


def test_points_of_an_edited_simulator_are_kept_and_marked(folder, monkeypatch):
    before = identity.simulator()
    monkeypatch.setattr(identity, "_simulator_digest", lambda: "edited")
    with (grown := folder(SPEC.replace("[1, 2]", "[1, 2, 4]"))).claimed():
        assert "version" not in grown.summarise()["points"][0]
        grown.keep(*grown.missing(), Outcome(result()))
        document = grown.summarise()
    versions = [before, before, identity.simulator()]
    assert [point["version"] for point in document["points"]] == versions
    assert [row[-1] for row in Sweep(document).tables()[0].rows] == versions
    assert f"2 from {before} and 1 from {versions[2]}" in Sweep(document).verdict()


def test_a_file_that_changes_during_the_sweep_is_noticed(folder, tmp_path):
    key, _ = (started := folder()).points
    started.require_unchanged_files(key)
    (tmp_path / "trace").write_text("b")
    with pytest.raises(InputError, match="trace changed while the sweep ran"):
        started.require_unchanged_files(key)


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ('policy = "pol.py"', "--policy=@"),
        ('policy = "pol.py:Deadline"', "--policy=@:Deadline"),
        ('policy = ["frugal", "pol.py"]', "--policy=frugal,@"),
        ('policy = "frugal, pol.py:Deadline"', "--policy=frugal,@:Deadline"),
        ('machine = "server,pol.py"', "--machine=server,@"),
        ('scatter = "x=pol.py"', "--scatter=x=@"),
    ],
)
def test_a_file_is_found_in_every_spelling(tmp_path, line, word):
    (tmp_path / "pol.py").touch()
    (tmp_path / "frugal").touch()
    (path := tmp_path / "spec.toml").write_text(f"{SPEC}options.{line}")
    points = read_spec(path, lambda _: ("dim", "ranks", "policy", "machine", "scatter")).points()
    found = inputs.find_inputs(points, tmp_path)
    assert found == inputs.inputs_of(points[0], found) == {"pol.py": tmp_path / "pol.py"}
    assert word in points[0].argv({"pol.py": "@"})


def test_files_are_found_beside_a_spec_in_a_linked_folder(tmp_path):
    (real := tmp_path / "real/specs").mkdir(parents=True)
    (link := tmp_path / "link").symlink_to(real)
    for path in real / "near.py", real.parent / "far.py":
        path.touch()
    (link / "spec.toml").write_text(f'{SPEC}options.policy = ["near.py", "../far.py"]')
    points = read_spec(link / "spec.toml", lambda _: ("dim", "ranks", "policy")).points()
    expected = {"near.py": real / "near.py", "../far.py": real.parent / "far.py"}
    assert inputs.find_inputs(points, link) == expected


def test_points_that_recorded_no_files_are_kept_with_a_warning(folder, capsys):
    """The first release did not hash a class that was named in a list."""
    for path in folder().path.rglob("*.json"):
        stored = json.loads(path.read_text())
        stored.pop("identity", None)
        stored.get("config", {}).update(files={})
        path.write_text(json.dumps(stored))
    with progress.listening(ProgressLines()), (old := folder()).claimed():
        assert old.missing() == []
    assert "do not record the content of trace" in capsys.readouterr().err


def test_one_sweep_at_a_time(folder):
    with folder().claimed(), pytest.raises(InputError, match="another sweep"), folder().claimed():
        pass


def test_a_runs_folder_is_left_alone(cli, tmp_path):
    (tmp_path / "result.json").write_text("{}")
    outcome = cli("sweep", STORED / "spec.toml", "--out", tmp_path)
    assert outcome.status == 2 and "already holds result.json" in outcome.err


def test_inputs_too_large_to_send(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "SHIPPED_BYTES", 10)
    spec = read_spec(STORED / "spec.toml", lambda _: ("engine", "dim", "ranks"))
    with pytest.raises(InputError, match="--shared-disk"):
        inputs.Shipment("name", inputs.find_inputs(spec.points(), STORED).values())


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", "\r=1", "＝1"])
def test_formulas_stay_text(text):
    points = [
        {"values": {"input": text, "rate": -1.5}, "result": result(text), "error": None},
        {"values": {"input": 'a";=1', "rate": 0}, "result": None, "error": text},
    ]
    done, failed = csv.DictReader(io.StringIO(tidy_csv(points), newline=""))
    assert done["input"] == done["run"] == failed["error"] == f"'{text}"
    assert (done["rate"], failed["input"]) == ("-1.5", 'a";=1')


def sweep(results, plot=()):
    points = [{"values": {"n": n}, "result": each} for n, each in enumerate(results)]
    axes = {"n": list(range(len(points)))}
    return Sweep(json.loads(json.dumps({"config": {"plot": plot}, "axes": axes, "points": points})))


def test_a_misspelt_column_is_named():
    verdict = sweep([result(metrics={"speedup": 2}, verified=True)] * 2, ["sppedup"]).verdict()
    assert "2 of their 2 runs were verified" in verdict and "did you mean 'speedup'?" in verdict


def test_both_engines_are_accounted_for():
    runs = sweep([result(engine="rtl"), result(engine="model")]).one_run_of_each()
    assert [run["name"] for run in runs] == ["host on rtl", "host on model"]


def test_settings_are_ranked_by_their_mean_over_all_seeds():
    times = {(1, 0): 1, (1, 1): None, (2, 0): 2, (2, 1): 8, (3, 0): 3, (3, 1): 5}
    points = [
        {"values": {"n": n, "seed": seed}, "result": result(metrics={"wait_s": time_s})}
        for (n, seed), time_s in times.items()
    ]
    axes, config = {"n": [1, 2, 3], "seed": [0, 1]}, {"plot": ["wait_s"]}
    *_, means = Sweep({"config": config, "axes": axes, "points": points}).tables()
    assert means.rows == [["host, n 3", "4 s"], ["host, n 2", "5 s"], ["host, n 1", "–"]]


def test_many_lines_are_split_by_the_second_axis():
    axes = {"n": [1, 2], "link": ["old", "new"], "seed": [1, 2, 3, 4, 5]}
    points = [
        {"values": dict(zip(axes, values, strict=True)), "result": result()}
        for values in itertools.product(*axes.values())
    ]
    titles = [plot.title for plot in Sweep({"config": {}, "axes": axes, "points": points}).plots()]
    assert titles == [f"simulated time over n, link {link}" for link in axes["link"]]


def test_a_kernels_headers_belong_to_its_sweep(cli, tmp_path, monkeypatch):
    def at_once(client, tasks, keep):
        for key, task in tasks.items():
            keep(key, task())

    monkeypatch.setattr(running, "local_cluster", nullcontext)
    monkeypatch.setattr(running, "run_all", at_once)
    (tmp_path / "inc").mkdir()
    (tmp_path / "inc/v.h").write_text('#include "../deep.h"')
    (tmp_path / "deep.h").write_text("#define V 1")
    (tmp_path / "k.c").write_text(
        '#define H "v.h"\n#include H\nint v; int main(void) { v = V + A + B; return 0; }'
    )
    (tmp_path / "spec.toml").write_text(
        'command = "kernel"\ninput = "k.c"\ngrid.dpus = [1]\n'
        'options = { include = "inc", define = ["A=1", "B=2"] }'
    )
    sweep = ("sweep", tmp_path / "spec.toml", "--out", tmp_path / "out")
    assert "1 of 1 points ran" in cli(*sweep).out
    (tmp_path / "deep.h").write_text("#define V 2")
    assert "the digest of deep.h was" in cli(*sweep).err
