"""What the page shows of a result, and its HTML."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from nearmem.host_driver.blocks.dpu.titles import ACTIVE_TASKLETS, TITLES
from nearmem.models.text import flattened
from nearmem.sims.report import plots, sweeps, tables
from nearmem.sims.report.activity import activity_plots
from nearmem.sims.report.opening import opening
from nearmem.sims.report.plots import Plot
from nearmem.sims.report.quantities import label
from nearmem.sims.report.tables import RunJson, TextTable

_COUNTS_OF_PROGRESS = ("time_s", "epoch", "step")
_MOST_BARS = 12
_PROFILE_ROWS = 20


@dataclass(frozen=True)
class Part:
    """Runs that can be compared."""

    heading: str
    plots: list[Plot]
    summary: TextTable | None
    remarks: list[str]
    tables: list[TextTable]


@dataclass(frozen=True)
class Section:
    title: str
    opening: dict[str, str]
    verdict: str
    remarks: Sequence[str]
    parts: list[Part]
    folded: list[TextTable]
    """Shown only when the reader asks."""


def render(sections: Sequence[Section]) -> str:
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(template).render(sections=sections)


def section(document: Mapping[str, Any]) -> Section:
    settings = [_listing(name.title(), document.get(name, {})) for name in ("config", "versions")]
    title = f"nearmem {document['command']}"
    if document["command"] == "sweep":
        sweep = sweeps.Sweep(document)
        drawn, remarks = list(sweep.plots()), list(tables.provenance(sweep.one_run_of_each()))
        part = Part("", drawn, None, remarks, sweep.tables())
        folded = [sweep.outputs(), *settings]
        return Section(title, sweep.opening(), sweep.verdict(), sweep.remarks(), [part], folded)
    runs = document["runs"]
    facts = [{key: run.get(key) for key in ("engine", "rtl_cycles", "wall_s")} for run in runs]
    counters = [{**fact, **run.get("counters", {})} for fact, run in zip(facts, runs, strict=True)]
    digests = [{"digest": run.get("digest")} for run in runs]
    folded = [tables.by_run("Counters", runs, counters), tables.by_run("Digests", runs, digests)]
    return Section(
        title,
        opening([document["config"]]),
        document.get("verdict", ""),
        document.get("remarks", []),
        [_plan(document)] if document["command"] == "plan" else list(_parts(document)),
        [*_whole_profiles(runs), *folded, *settings],
    )


def _parts(document: Mapping[str, Any]) -> Iterator[Part]:
    """Runs named `job/variant` get a part for each job. The result's own tables come last."""
    jobs: dict[str, list[RunJson]] = {}
    for run in document["runs"]:
        job, _, variant = run["name"].rpartition("/")
        jobs.setdefault(job, []).append({**run, "name": variant})
    for number, (job, runs) in enumerate(jobs.items(), 1):
        shared = document.get("tables", {}) if number == len(jobs) else {}
        drawn = [*_breakdown_plots(runs), *_quality_plots(runs), *_plots_by_table(runs, shared)]
        drawn += [plot for run in runs for plot in activity_plots(run.get("tables", {}))]
        details = list(tables.details({"runs": runs, "tables": shared}, _PROFILE_ROWS))
        yield Part(job, drawn, tables.summary(runs), list(tables.remarks(runs)), details)


def _plan(document: Mapping[str, Any]) -> Part:
    runs, speed, value = document["runs"], "samples_per_s", "samples_per_s_per_dollar"
    keys = "price_usd", speed, f"least_{speed}", f"most_{speed}"
    fitting = {run["name"]: run["metrics"] for run in runs if not run.get("not_run")}
    points: dict[str, Any] = {name: [each[key] for key in keys] for name, each in fitting.items()}
    drawn = []
    if fitting:
        title = "Speed against price, with the range of the assumed rates"
        drawn.append(plots.labelled_points(title, "price_usd", speed, points))
        for title, key in ("Speed for each dollar", value), ("Energy of a sample", "sample_j"):
            bars = {name: {"lookup": each[key]} for name, each in fitting.items()}
            drawn.append(plots.stacked_bars(title, key, bars, legend=False))
    options, *others = (tables.from_records(*each) for each in document["tables"].items())
    return Part("", drawn, options, list(tables.remarks(runs)), others if fitting else [])


def _whole_profiles(runs: Sequence[RunJson]) -> Iterator[TextTable]:
    for run in runs:
        for title, rows in run.get("tables", {}).items():
            if title in TITLES and title != ACTIVE_TASKLETS:
                yield tables.from_records(f"{title}, in full", rows)


def _breakdown_plots(runs: Sequence[RunJson]) -> Iterator[Plot]:
    def bars(key: str, without: str = "") -> dict[str, dict[str, float]]:
        """A run that could not be made keeps its place, as an empty bar."""
        found = {
            run["name"]: {
                part: size for part, size in run.get(key, {}).items() if size and part != without
            }
            for run in runs
            if run.get("not_run") or any(run.get(key, {}).values())
        }
        return found if any(found.values()) else {}

    if times := bars("breakdown_s"):
        bounds = {run["name"]: each for run in runs if (each := run["metrics"].get("bound_s"))}
        yield plots.stacked_bars(tables.title_of("time", runs), "time_s", times, bounds)
    if (exposed := bars("breakdown_s", without="compute")) and exposed != times:
        yield plots.stacked_bars("The same time, without the devices' compute", "time_s", exposed)
    if energy := bars("energy_parts_j"):
        yield plots.stacked_bars(tables.title_of("energy", runs), "energy_j", energy)


def _plots_by_table(runs: Sequence[RunJson], shared: Mapping[str, Any]) -> Iterator[Plot]:
    """Bars for the rows that describe each embedding table, the largest tables first."""
    for whose, own in [("", shared), *((f" ({r['name']})", r.get("tables", {})) for r in runs)]:
        for rows in (rows for title, rows in own.items() if title.startswith("By table")):
            for key in tables.keys_of(rows) if len(rows) > 1 else ():
                values = {
                    f"table {row.get('table')}": row[key]
                    for row in rows
                    if isinstance(row.get(key), int | float) and row[key] > 0
                }
                if values and (key == "lookups" or key.endswith(("_s", "_share"))):
                    largest = sorted(values, key=lambda name: -values[name])[:_MOST_BARS]
                    title = f"{_capital(label(key))} by table{whose}"
                    title += f", the {_MOST_BARS} largest" * (len(values) > _MOST_BARS)
                    bars = {name: {"lookup": values[name]} for name in largest}
                    yield plots.stacked_bars(title, key, bars, legend=False)


def _quality_plots(runs: Sequence[RunJson]) -> Iterator[Plot]:
    for key in tables.keys_of(point for run in runs for point in run.get("history", ())):
        series = {
            run["name"]: points
            for run in runs
            if len(points := list(_points(run.get("history", ()), key))) > 1
        }
        if series and key not in _COUNTS_OF_PROGRESS:
            yield plots.curves(f"{_capital(label(key))} against time", "time_s", key, series)


def _points(history: Sequence[Mapping[str, Any]], key: str) -> Iterator[tuple[float, float]]:
    for point in history:
        if point.get(key) is not None and point.get("time_s") is not None:
            yield point["time_s"], point[key]


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def _listing(title: str, settings: Mapping[str, Any]) -> TextTable:
    rows = [
        [key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)]
        for key, value in flattened(settings)
    ]
    return TextTable(title, ["key", "value"], rows)
