"""A result's runs as tables of text, for the terminal and the page alike."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nearmem.host_driver.blocks.dpu.titles import TITLES
from nearmem.sims.report import profiles
from nearmem.sims.report.quantities import MISSING, label, quantity, scaled

RunJson = Mapping[str, Any]
OPTIONS, COMMANDS = "Options", "The same runs in RTL"
"""The titles of a plan's tables."""
_MOST_COLUMNS = 7
_NOT_RUN = "not run"


@dataclass(frozen=True)
class TextTable:
    title: str
    header: list[str]
    rows: list[list[str]]

    @property
    def text_columns(self) -> list[bool]:
        """Which columns hold words, and so align left."""
        return [
            index == 0 or any(_is_words(row[index]) for row in self.rows)
            for index in range(len(self.header))
        ]


def _is_words(cell: str) -> bool:
    is_word = cell.lstrip("_./`")[:1].isalpha() and len(cell) > 3 and cell != _NOT_RUN
    return is_word or "\n" in cell


def keys_of(records: Iterable[Mapping[str, Any]]) -> list[str]:
    """The keys that have a value in some record, in order of appearance."""
    filled: dict[str, bool] = {}
    for record in records:
        for key, value in record.items():
            filled[key] = filled.get(key, False) or value is not None
    return [key for key, has_value in filled.items() if has_value]


def from_records(title: str, records: Sequence[Mapping[str, Any]]) -> TextTable:
    keys = keys_of(records)
    rows = [[quantity(key, record.get(key)) for key in keys] for record in records]
    return TextTable(title, [label(key) for key in keys], rows)


def by_run(title: str, runs: Sequence[RunJson], records: Sequence[Mapping[str, Any]]) -> TextTable:
    """A row a run; or a column a run, if that is narrower."""
    named = [{"run": run["name"], **record} for run, record in zip(runs, records, strict=True)]
    table = from_records(title, named)
    if len(table.header) <= max(_MOST_COLUMNS, len(runs) + 1):
        return table
    header, *rows = map(list, zip(table.header, *table.rows, strict=True))
    return TextTable(title, ["", *header[1:]], rows)


def summary(runs: Sequence[RunJson], metrics: Sequence[str] | None = None) -> TextTable:
    """`metrics` chooses among the runs' metrics; all by default."""
    records = [
        {
            "time_s": run.get("time_s"),
            "bound_s": run["metrics"].get("bound_s"),
            **{key: run.get(key) for key in ("link_bytes", "energy_j")},
            **{key: run["metrics"].get(key) for key in metrics or run["metrics"]},
            "verified": run.get("verified"),
        }
        | ({"time_s": _NOT_RUN} if run.get("not_run") else {})
        for run in runs
    ]
    return by_run("The whole run" * _has_steps(runs), runs, records)


def title_of(what: str, runs: Sequence[RunJson]) -> str:
    """The title of a breakdown. Where there are figures for one step too, it says which it is."""
    return f"Where the {what} went" + ", over the whole run" * _has_steps(runs)


def _has_steps(runs: Sequence[RunJson]) -> bool:
    return any("step_s" in run["metrics"] for run in runs)


def details(document: Mapping[str, Any], profile_rows: int = 8) -> Iterator[TextTable]:
    """Where the time and the energy went, then the result's own tables, then its runs'."""
    runs = [run for run in document["runs"] if not run.get("not_run")]
    if len(keys_of(times := [run["breakdown_s"] for run in runs])) > 1:
        yield by_run(title_of("time", runs), runs, [_shares(each, "s") for each in times])
    if keys_of(busy := [run.get("busy_s", {}) for run in runs]):
        cells = [{part: scaled(time_s, "s") for part, time_s in each.items()} for each in busy]
        yield by_run("The time that each part needs at its peak rate", runs, cells)
    if keys_of(parts := [run.get("energy_parts_j", {}) for run in runs]):
        yield by_run(title_of("energy", runs), runs, [_shares(each, "J") for each in parts])
    for title, records in document.get("tables", {}).items():
        if records:
            yield from_records(title, records)
    for run in runs:
        for title, records in run.get("tables", {}).items():
            whose = f" ({run['name']})" * (len(runs) > 1)
            if title in TITLES:
                for brief, rows in profiles.in_brief(title, records, profile_rows):
                    yield from_records(brief + whose, rows)
            elif records:
                yield from_records(title + whose, records)


def remarks(runs: Sequence[RunJson]) -> Iterator[str]:
    yield from remarks_on_runs_not_made(runs)
    runs = [run for run in runs if not run.get("not_run")]
    yield from _grouped("Bottleneck", runs, [run.get("bottleneck") for run in runs])
    yield from provenance(runs)


def remarks_on_runs_not_made(runs: Sequence[RunJson]) -> Iterator[str]:
    for run in runs:
        if reason := run.get("not_run"):
            yield f"Not run ({run['name']}): {reason.rstrip('.')}."


def provenance(runs: Sequence[RunJson]) -> Iterator[str]:
    """What was RTL, and what was modelled."""
    for heading, key in (("RTL", "rtl_parts"), ("Modelled", "modelled_parts")):
        yield from _grouped(heading, runs, [", ".join(run.get(key, ())) for run in runs])


def _grouped(heading: str, runs: Sequence[RunJson], texts: Sequence[str | None]) -> Iterator[str]:
    """A line for each distinct text, naming the runs that it is about unless that is all."""
    for text in dict.fromkeys(filter(None, texts)):
        names = [run["name"] for run, own in zip(runs, texts, strict=True) if own == text]
        whose = f" ({', '.join(names)})" * (len(names) < len(runs))
        yield f"{heading}{whose}: {text.rstrip('.')}."


def _shares(parts: Mapping[str, float | None], unit: str) -> dict[str, str]:
    total = sum(filter(None, parts.values())) or 1
    return {
        key: MISSING if part is None else f"{scaled(part, unit)} ({part / total:.0%})"
        for key, part in parts.items()
    }
