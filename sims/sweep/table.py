"""A sweep as one CSV, with a row for each run of each point."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nearmem.sims.report.spreadsheets import csv_text

_RUN_KEYS = ("engine", "verified", "time_s", "link_bytes", "energy_j")
_GROUPS = ("metrics", "breakdown_s", "energy_parts_j", "counters")
_LAST_KEYS = ("rtl_cycles", "wall_s", "digest")
_OWN_COLUMNS = {"run", "error", "version", *_RUN_KEYS, *_LAST_KEYS} - {"engine"}


def tidy_csv(points: Sequence[Mapping[str, Any]]) -> str:
    rows = [row for point in points for row in _rows(point)]
    names = dict.fromkeys(name for row in rows for name in row)
    last = [*_LAST_KEYS, "error"]
    return csv_text([name for name in names if name not in last] + last, rows)


def _rows(point: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    values = {
        f"grid.{name}" if name in _OWN_COLUMNS else name: value
        for name, value in point["values"].items()
    }
    if "version" in point:
        values["version"] = point["version"]
    if point["error"]:
        yield values | {"run": None, "error": point["error"]}
    for run in (point["result"] or {}).get("runs", ()):
        row = values | {"run": run["name"]} | {key: run.get(key) for key in _RUN_KEYS + _LAST_KEYS}
        row["error"] = run.get("not_run")
        yield row | {
            f"{group}.{key}": each for group in _GROUPS for key, each in run.get(group, {}).items()
        }
