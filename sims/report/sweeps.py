"""What the page shows of a sweep."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from nearmem.models.text import unknown
from nearmem.sims.report import plots
from nearmem.sims.report.opening import opening
from nearmem.sims.report.plots import Plot
from nearmem.sims.report.quantities import MISSING, label, quantity
from nearmem.sims.report.tables import RunJson, TextTable, keys_of, remarks_on_runs_not_made
from nearmem.sims.report.verdicts import LEAST_ERROR, factor, is_close, speed

OUTPUT = "Output"
_GROUPS = ("metrics", "counters", "breakdown_s", "energy_parts_j")
_MOST_CURVES = 8
_MOST_PLOTS = 8
"""The most plots of each kind that one column gets."""
_MOST_REMARKS = 5
_DEFAULT_METRICS = 2


@dataclass(frozen=True)
class _Row:
    """One run of one point."""

    settings: Mapping[str, Any]
    run: RunJson
    version: str = ""
    """The version of nearmem that ran it, if the points differ in that."""

    @cached_property
    def numbers(self) -> dict[str, float]:
        """The run's numbers by key. A metric or counter is also there as `group.key`."""
        groups = {group: self.run.get(group) or {} for group in _GROUPS}
        dotted = {f"{name}.{key}": each[key] for name, each in groups.items() for key in each}
        found = {**groups["counters"], **groups["metrics"], **self.run, **dotted}
        return {key: value for key, value in found.items() if isinstance(value, int | float)}

    @property
    def compared_s(self) -> float:
        """What a verdict compares: the time, or under a given load the p99 latency."""
        return self.numbers.get("p99_s" if "max_qps" in self.numbers else "time_s", 0)

    def place(self, *axes: str) -> list[str]:
        return [f"{axis} {quantity(axis, self.settings[axis])}" for axis in axes]

    def name(self, *axes: str) -> str:
        """Two versions' rows differ in name, so that no curve or heat map joins them."""
        return ", ".join(filter(None, [self.run["name"], *self.place(*axes), self.version]))


class Sweep:
    def __init__(self, document: Mapping[str, Any]) -> None:
        self._points, config = document["points"], document["config"]
        options = config.get("options", {})
        self._source = options.get("input") or options.get("program", "")
        self._job = f"{config.get('command', '')} {self._source}".strip()
        self._axes = {
            name: [_hashable(value) for value in values]
            for name, values in document["axes"].items()
            if len(values) > 1
        }
        self._rows = [
            _Row(
                {name: _hashable(point["values"].get(name)) for name in self._axes},
                run,
                str(point.get("version", "")),
            )
            for point in self._points
            for run in (point.get("result") or {}).get("runs", ())
        ]
        metrics = keys_of(row.run["metrics"] for row in self._rows)[:_DEFAULT_METRICS]
        self._columns: list[str] = config.get("plot") or ["time_s", *metrics]
        self._choose: list[str] = config.get("choose") or []
        self._results = [point["result"] for point in self._points if point.get("result")]
        self._versions = Counter(str(each["version"]) for each in self._points if "version" in each)

    def opening(self) -> dict[str, str]:
        lines = {"Data": str(self._source)} | opening([each["config"] for each in self._results])
        lines["Varied"] = "; ".join(
            f"{name} {' / '.join(quantity(name, value) for value in values)}"
            for name, values in self._axes.items()
        )
        return {heading: text for heading, text in lines.items() if text}

    def remarks(self) -> list[str]:
        """The commonest remarks of the points, and why runs were not made."""
        counts = Counter(remark for each in self._results for remark in each.get("remarks", ()))
        counts.update(remarks_on_runs_not_made([row.run for row in self._rows]))
        found = [
            f"{text} ({count:,} of {len(self._results):,} points)"
            for text, count in counts.most_common(_MOST_REMARKS)
        ]
        rest = len(counts) - len(found)
        return found + [f"sweep.json holds {rest:,} more remarks."] * bool(rest)

    def one_run_of_each(self) -> list[RunJson]:
        """One run of each name, or of each name and engine if the points differ in that."""
        runs = [row.run for row in self._rows]
        if len({(run["name"], run.get("engine")) for run in runs}) > len(
            {run["name"] for run in runs}
        ):
            runs = [{**run, "name": f"{run['name']} on {run.get('engine')}"} for run in runs]
        return list({run["name"]: run for run in runs}.values())

    def verdict(self) -> str:
        return " ".join([self._counts(), *self._mixture(), *self._range(), *self._absent_columns()])

    def plots(self) -> Iterator[Plot]:
        yield from self._winner_map()
        for column in self._columns if self._axes else ():
            yield from itertools.islice(self._curves(column), _MOST_PLOTS)
            yield from itertools.islice(self._heat_maps(column), _MOST_PLOTS)

    def tables(self) -> list[TextTable]:
        rows = [
            [quantity(name, value) for name, value in row.settings.items()]
            + [row.run["name"]]
            + [quantity(_key(column), row.numbers.get(column)) for column in self._columns]
            + [row.version] * bool(self._versions)
            for row in self._rows
        ]
        header = [*self._axes, "run", *(label(_key(column)) for column in self._columns)]
        header += ["version"] * bool(self._versions)
        failures = [[_name(point), point["error"]] for point in self._points if point.get("error")]
        found = [
            TextTable("Failed points", ["point", "error"], failures),
            TextTable("Points", header, rows),
            self._means(),
        ]
        return [table for table in found if table.rows]

    def outputs(self) -> TextTable:
        """What each point's program printed."""
        rows = [
            [_name(point), quantity("text", printed.get("text"))]
            for point in self._points
            for run in (point.get("result") or {}).get("runs", ())
            for printed in run.get("tables", {}).get(OUTPUT, ())
        ]
        return TextTable(OUTPUT, ["point", "text"], [row for row in rows if row[1]])

    def _means(self) -> TextTable:
        """Each setting over the axis `seed`, by the first column. A mean needs every seed."""
        axes, groups = [name for name in self._axes if name != "seed"], defaultdict(list)
        for row in self._rows if "seed" in self._axes else ():
            groups[row.run["name"], row.version, *map(row.settings.get, axes)].append(row)

        def mean(rows: list[_Row], column: str) -> float | None:
            values = [row.numbers[column] for row in rows if column in row.numbers]
            return fmean(values) if len(values) == len(self._axes["seed"]) else None

        def order(rows: list[_Row]) -> float:
            return math.inf if (first := mean(rows, self._columns[0])) is None else first

        header = ["run", *(label(_key(column)) for column in self._columns)]
        cells = [
            [rows[0].name(*axes), *(quantity(_key(c), mean(rows, c)) for c in self._columns)]
            for rows in sorted(groups.values(), key=order)
        ]
        return TextTable("Means over the seeds", header, cells)

    def _counts(self) -> str:
        done = sum(bool(point.get("result")) for point in self._points)
        text = f"{self._job}: " * bool(self._job) + f"{done:,} of {len(self._points):,} points ran"
        if failed := sum(bool(point.get("error")) for point in self._points):
            text += f", and {failed:,} failed"
        if verified := sum(bool(row.run.get("verified")) for row in self._rows):
            text += f"; {verified:,} of their {len(self._rows):,} runs were verified bit for bit"
        return f"{text}."

    def _mixture(self) -> Iterator[str]:
        if self._versions:
            shares = " and ".join(
                f"{count:,} from {name}" for name, count in self._versions.items()
            )
            yield (
                f"The points come from {len(self._versions)} versions of nearmem, whose figures "
                f"may differ: {shares}. A new --out would run them all under one."
            )

    def _range(self) -> Iterator[str]:
        column = self._columns[0]
        if rows := [row for row in self._rows if column in row.numbers]:
            ends = [pick(rows, key=lambda row: row.numbers[column]) for pick in (min, max)]
            least, most = (_in_words(column, row.numbers[column]) for row in ends)
            first, last = (row.name(*self._axes) for row in ends)
            if least == most:
                yield f"The {label(_key(column))} is the same at every point ({least})."
            else:
                yield f"The {label(_key(column))} goes from {least} ({first}) to {most} ({last})."

    def _absent_columns(self) -> Iterator[str]:
        known = keys_of(row.numbers for row in self._rows)
        for column in self._columns:
            if known and column not in known and column != "time_s":
                yield f"Not drawn: {unknown('column', column, known)}"

    def _winner_map(self) -> Iterator[Plot]:
        """The fastest design at each place. A design is a run with the chosen axes' values."""
        chosen = [name for name in self._choose if name in self._axes]
        axes = [name for name in self._axes if name not in chosen]
        if not self._choose or len(axes) < 2:
            return
        x_key, y_key, *others = axes
        places: dict[tuple[str, Any, Any], list[_Row]] = defaultdict(list)
        for row in self._rows:
            if row.compared_s and row.run.get("is_possible", True):
                panel = ", ".join(row.place(*others))
                places[panel, row.settings[x_key], row.settings[y_key]].append(row)
        if not places:
            return
        # A run that the chosen axes never affect, such as a baseline, is one design.
        affected = {
            row.run["name"]
            for rows in places.values()
            for row, other in itertools.combinations(rows, 2)
            if row.run["name"] == other.run["name"] and row.run["time_s"] != other.run["time_s"]
        }

        def design(row: _Row) -> str:
            words = [row.settings[name] for name in chosen]
            values = [
                w if isinstance(w, str) else at
                for w, at in zip(words, row.place(*chosen), strict=True)
            ]
            return ", ".join([row.run["name"], *values * (row.run["name"] in affected)])

        designs = list(dict.fromkeys(design(row) for row in self._rows))
        panels: dict[str, dict[tuple[Any, Any], tuple[str, str]]] = defaultdict(dict)
        for (panel, x, y), rows in places.items():
            times_s = {design(row): row.compared_s for row in rows}
            # Earlier releases stored no errors.
            errors = {design(row): row.run.get("time_error") or LEAST_ERROR for row in rows}
            fastest = min(times_s, key=times_s.__getitem__)
            best, *tied = (
                name
                for name in designs
                if name in times_s
                and is_close(times_s[name], times_s[fastest], max(errors[name], errors[fastest]))
            )
            gain = factor(times_s.get(designs[0], 0) / times_s[fastest])
            text = gain * (fastest != designs[0]) if designs[0] in times_s else MISSING
            panels[panel][x, y] = best, text + "*" * bool(tied)
        title = (
            f"The fastest design, and how many times faster it is than {designs[0]}\n"
            "* Too close to call: the colour is that of the legend's first design among the tied"
        )
        title += "\nThe points come from several versions of nearmem" * bool(self._versions)
        settings = {key: self._axes[key] for key in (x_key, y_key)}
        yield plots.winner_map(title, settings, designs, panels)

    def _curves(self, column: str) -> Iterator[Plot]:
        """Curves along the first axis. If they are many, each value of the second gets a plot."""
        x_key, *others = self._axes
        rows = [row for row in self._rows if column in row.numbers]
        split = int(len({row.name(*others) for row in rows}) > _MOST_CURVES)
        panels: dict[str, dict[str, list[tuple[Any, float]]]] = defaultdict(dict)
        for row in rows:
            title = ", ".join(
                [f"{label(_key(column))} over {label(x_key)}", *row.place(*others[:split])]
            )
            line = panels[title].setdefault(row.name(*others[split:]), [])
            line.append((row.settings[x_key], row.numbers[column]))
        for title, panel in panels.items():
            lines = list(panel.items())
            for first in range(0, len(lines), _MOST_CURVES):
                series = dict(lines[first : first + _MOST_CURVES])
                yield plots.curves(title, x_key, _key(column), series, grid=True)

    def _heat_maps(self, column: str) -> Iterator[Plot]:
        """A map over the first two axes, for each run and each setting of the other axes."""
        if len(self._axes) < 2:
            return
        x_key, y_key, *others = self._axes
        maps: dict[str, dict[tuple[Any, Any], float]] = defaultdict(dict)
        for row in self._rows:
            if (value := row.numbers.get(column)) is not None:
                maps[row.name(*others)][row.settings[x_key], row.settings[y_key]] = value
        xs, ys = self._axes[x_key], self._axes[y_key]
        for name, cells in maps.items():
            if len(set(cells.values())) > 1:
                grid = [[cells.get((x, y), math.nan) for x in xs] for y in ys]
                title = f"{label(_key(column))}: {name}"
                yield plots.heat_map(title, _key(column), {x_key: xs, y_key: ys}, grid)


def _name(point: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in point["values"].items())


def _in_words(column: str, value: float) -> str:
    return speed(1, value) if _key(column) == "speedup" else quantity(_key(column), value)


def _key(column: str) -> str:
    """The last part of a column's name, with its unit: `breakdown_s.kernel` is `kernel_s`."""
    group, _, key = column.rpartition(".")
    return key + {"breakdown_s": "_s", "energy_parts_j": "_j"}.get(group, "")


def _hashable(value: Any) -> Any:
    return str(value) if isinstance(value, list | dict) else value
