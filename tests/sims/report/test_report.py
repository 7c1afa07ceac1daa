import base64
import itertools
import json
import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearmem.cli.console import show_result
from nearmem.host_driver.timeline import Timeline
from nearmem.models.machine import load_machine
from nearmem.sims.report import plots, write_report
from nearmem.sims.report.opening import opening
from nearmem.sims.report.perfetto import trace_events
from nearmem.sims.report.quantities import label, quantity
from nearmem.sims.report.sweeps import Sweep
from nearmem.sims.report.verdicts import speed
from nearmem.sims.result import Result, Run
from nearmem.sims.store import load_result, save_result

NASTY = "_<script>alert(1)<b> $x^$ [red] & 名"


def result(name="admm", time_s=3e-3):
    history = [{"epoch": n, "time_s": n * time_s / 3, "auc": 0.8 + n / 100} for n in (1, 2, 3)]
    run = Run(
        name=name,
        engine="rtl",
        time_s=time_s,
        breakdown_s={"kernel": time_s * 2 / 3, "host": time_s / 3},
        metrics={"auc": 0.83},
        history=history,
        tables={name: [{name: name}]},
        rtl_parts=["the core"],
        modelled_parts=["the bank"],
    )
    return Result(command="linear", config={name: name}, runs=[run], verdict=name).to_json()


def plot_texts(page):
    plots = [base64.b64decode(each) for each in re.findall(r'base64,([^"]+)"', page)]
    return [[text.strip() for text in ElementTree.fromstring(svg).itertext()] for svg in plots]


@pytest.mark.parametrize(
    ("key", "value", "text"),
    [
        ("time_s", 0.00123456, "1.23 ms"),
        ("time_s", 0.99996, "1 s"),
        ("time_s", 4321.0, "4,320 s"),
        ("time_s", 0, "0 s"),
        ("link_bytes", 24_600_000_000, "24.6 GB"),
        ("samples_per_s", 2.5e7, "25 M"),
        ("energy_j", None, "–"),
        ("accuracy", 0.849712, "0.8497"),
        ("retired", 1234567, "1,234,567"),
        ("verified", True, "yes"),
    ],
)
def test_quantities(key, value, text):
    assert quantity(key, value) == text


def test_labels_drop_units_but_keep_rates():
    assert label("exposed_s") == "exposed"
    assert label("samples_per_s_per_dollar") == "samples/s/$"


def test_the_page_is_self_contained_and_says_what_was_rtl(tmp_path):
    page = write_report([result()], tmp_path).read_text()
    assert "RTL: the core." in page and "Modelled: the bank." in page
    assert "2 ms (67%)" in page
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))
    breakdown, quality = plot_texts(page)
    assert "AUC against time" in quality and "3 ms" in breakdown


def test_users_text_stays_text(tmp_path):
    page = write_report([result(NASTY)], tmp_path).read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert all(NASTY in texts for texts in plot_texts(page))


def test_a_sweep_has_curves_a_heat_map_and_its_failures(tmp_path):
    axes = {"dpus": [1, 4, 16], "link": ["gen3x8", "gen4x16"]}
    points = [
        {"values": {"dpus": n, "link": link}, "result": result(time_s=speed / n), "error": None}
        for n in axes["dpus"]
        for speed, link in zip((2, 1), axes["link"], strict=True)
    ]
    points[0] |= {"result": None, "error": "too small"}
    sweep = {"command": "sweep", "config": {"plot": ["time_s"]}, "axes": axes, "points": points}
    page = write_report([sweep], tmp_path).read_text()
    assert "5 of 6 points ran, and 1 failed" in page and "too small" in page
    assert "from 62.5 ms (admm, dpus 16, link gen4x16)" in page
    curves, heat_map = plot_texts(page)
    assert "admm, link gen3x8" in curves
    assert {"500 ms", "125 ms", "1 s", "250 ms", "62.5 ms"} <= set(heat_map)


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 10**5), st.integers(1, 10**4))))
def test_no_two_slices_overlap_on_a_thread(spans):
    timeline = Timeline()
    for track, start_ps, length_ps in spans:
        timeline.add(track, "flush", start_ps, start_ps + length_ps)
    run = Run(name="frugal", engine="rtl", time_s=1.0, timeline=timeline)
    slices = [each for each in json.loads(json.dumps(trace_events([run]))) if each["ph"] == "X"]
    assert len(slices) == len(spans)
    ends_ns = {}
    for each in slices:
        assert round(each["ts"] * 1000) >= ends_ns.get(each["tid"], 0)
        ends_ns[each["tid"]] = round((each["ts"] + each["dur"]) * 1000)


def test_control_characters_leave_the_plots_valid(tmp_path):
    page = write_report([result("a\x1b[2Jb")], tmp_path).read_text()
    assert all(r"a\x1b[2Jb" in texts for texts in plot_texts(page))


def fills(page):
    """For each plot, the colour of each name in its legend."""
    for each in re.findall(r'base64,([^"]+)"', page):
        legend = base64.b64decode(each).decode().partition('id="legend_1"')[2]
        yield {
            name: colour
            for colour, name in re.findall(r"fill: (#\w+).*?>([^<>]+)</text>", legend, re.DOTALL)
        }


def document(*runs, **config):
    return Result(command="embed", config=config, runs=list(runs)).to_json()


def test_the_page_begins_with_the_data_the_machine_and_the_sizes(tmp_path):
    machine = load_machine("ddr4-3200,rtx4090", {"host.threads": 3}).model_dump()
    shown = result() | {"config": {"data": "a9a", "machine": machine, "dpus": 1, "epochs": 2000}}
    page = write_report([shown], tmp_path).read_text().partition('class="verdict"')[0]
    data, machine, sizes = re.findall("<dd>(.*)</dd>", page)
    assert (data, sizes) == ("a9a", "1 DPU, 2,000 epochs")
    assert "ddr4-3200 (" in machine and "rtx4090 (" in machine
    assert machine.endswith("), with host.threads = 3")


@pytest.mark.parametrize("names", ["server", "server,a30", "recnmp", "recnmp,a30", "hbm2"])
def test_the_page_names_the_machine_that_the_other_presets_change(names):
    line = opening([{"machine": load_machine(names).model_dump()}])["Machine"]
    assert re.findall(r"(?:^|\) and )(\S+) \(", line) == names.split(",")


def test_a_phase_keeps_its_colour_whatever_stands_beside_it(tmp_path):
    phases = ["kernel", "launch", "mine"], ["host", "mine", "kernel"]
    runs = [Run(name="a", engine="rtl", time_s=3, breakdown_s=dict.fromkeys(p, 1)) for p in phases]
    first, second = fills(write_report([document(run) for run in runs], tmp_path).read_text())
    assert len({*first.values(), *second.values()}) == 4
    assert (first["kernel"], first["mine"]) == (second["kernel"], second["mine"])


def test_energy_the_bound_remarks_and_a_run_that_was_not_made(tmp_path, capsys):
    made = Run(
        name="frugal",
        engine="rtl",
        time_s=2.0,
        breakdown_s={"fetch": 2.0},
        energy_parts_j={"pcie": 1.0, "gpu_idle": 3.0},
        metrics={"bound_s": 1.5, "step_s": 0.1},
    )
    unmade = Run(name="p2p", engine="rtl", time_s=None, not_run="the table does not fit")
    both = Result(command="embed", config={}, runs=[made, unmade], remarks=["--ranks is idle."])
    save_result(both, tmp_path)
    show_result(both, metrics=["auc"])
    page = write_report([load_result(tmp_path)], tmp_path).read_text()
    for text in (page, capsys.readouterr().out):
        assert "Not run (p2p): the table does not fit." in text and "--ranks is idle." in text
        assert "4 J" in text and "3 J (75%)" in text and "1.5 s" in text
        assert "Where the time went, over" in page and "The whole run" in text
    time, energy = plot_texts(page)
    assert {"lower bound", "not run", "p2p"} <= set(time) and "GPU idle" in energy


def test_rows_by_table_are_drawn(tmp_path):
    rows = [{"table": "users", "lookups": 5}, {"table": "items", "lookups": 70}]
    run = Run(name="near", engine="rtl", time_s=1.0, tables={"By table": rows})
    (texts,) = plot_texts(write_report([document(run)], tmp_path).read_text())
    assert texts.index("table items") < texts.index("table users") and "70" in texts


def test_a_map_names_the_fastest_design_and_its_gain(monkeypatch):
    def point(bag, rows, placement):
        near_s = {"auto": 4 / bag, "hybrid": (0.97 if rows == 10 else 0.5) * 4 / bag}[placement]
        times_s = {"host": 3.0, "near": near_s}
        runs = [Run(name=name, engine="model", time_s=each) for name, each in times_s.items()]
        values = {"bag": bag, "rows": rows, "placement": placement}
        return {"values": values, "result": document(*runs)}

    axes = {"bag": [1, 8], "rows": [10, 20], "placement": ["auto", "hybrid"]}
    points = [point(*values) for values in itertools.product(*axes.values())]
    sweep = Sweep({"config": {"choose": ["placement"]}, "axes": axes, "points": points})
    assert "near, hybrid" in next(sweep.plots()).svg
    monkeypatch.setattr(plots, "winner_map", lambda *arguments: arguments)
    _, _, designs, panels = next(sweep.plots())
    assert designs == ["host", "near, auto", "near, hybrid"]
    assert panels[""] == {
        (1, 10): ("host", ""),
        (1, 20): ("near, hybrid", "1.50×"),
        (8, 10): ("near, auto", "6.2×*"),
        (8, 20): ("near, hybrid", "12.0×"),
    }


@pytest.mark.parametrize(
    ("time_s", "words"),
    [
        (1, "4.0× faster than b"),
        (5, "1.25× slower than b"),
        (4.01, "as fast as b"),
        (0, "faster than b"),
    ],
)
def test_a_ratio_is_never_bare(time_s, words):
    assert speed(time_s, 4, "b") == words


def test_a_long_profile_is_brief_in_the_terminal_and_whole_in_the_files(tmp_path, capsys):
    states = {f"{state}_tasklets": 2.0 for state in ("running", "dma", "barrier", "mutex")}
    launches = [{"program": NASTY, "launch": n, "last_launch": None} for n in range(1, 601)]
    lines = [{"line": f"=a.c:{n}", "function": "main", "helper": "__mulsi3"} for n in range(50)]
    tables = {
        "Profile by line": lines,
        "Launches": [each | states for each in launches],
        "Active tasklets": [each | {"from_s": 0, "to_s": 1e-6} | states for each in launches[:8]],
    }
    run = Run(name="upmem", engine="rtl", time_s=1.0, tables=tables)
    save_result(whole := Result(command="upmem", config={}, runs=[run]), tmp_path)
    show_result(whole)
    shown = capsys.readouterr().out
    assert shown.count("main → __mulsi3") == 8 and "the first 8 of 600" in shown
    assert len(shown.splitlines()) < 35
    page = (tmp_path / "report.html").read_text()
    assert "=a.c:49" in page and "<script>" not in page
    titles = [text for plot in plot_texts(page) for text in plot if text.startswith("Active")]
    assert [title.rpartition(" ")[2] for title in titles] == ["mean", "1", "2", "3", "4", "8"]
    assert (
        (tmp_path / "profile-by-line.csv").read_text().endswith('"\'=a.c:49","main","__mulsi3"\n')
    )
    assert len((tmp_path / "launches.csv").read_text().splitlines()) == 601


def test_a_flat_sweep_names_no_ends(tmp_path):
    points = [{"values": {"dpus": n}, "result": result(), "error": None} for n in (1, 2)]
    sweep = {"command": "sweep", "config": {"plot": ["time_s"]}, "axes": {"dpus": [1, 2]}}
    page = write_report([sweep | {"points": points}], tmp_path).read_text()
    assert "The simulated time is the same at every point (3 ms)." in page
