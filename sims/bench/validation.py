"""Every published or measured figure beside ours."""

import importlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from nearmem.host_driver import progress
from nearmem.sims.bench.published.figure import Figure
from nearmem.sims.report.quantities import MISSING
from nearmem.sims.result import Result, Run
from nearmem.sims.setup import Setup, Stopwatch

# Each is a module of `published`.
PARTS = {
    "host": "The simulated host against a real computer",
    "dpu": "The DPU against UPMEM's hardware",
    "linear": "Training on DPUs against PIM-Opt",
    "dram": "The DRAM model against DRAMsim3",
    "server": "The host's memory against a real server",
    "pool": "Pooling against published designs",
    "pcie": "The DMA engine against PCIe models and measurements",
    "frugal": "Embedding training against Frugal",
}
TITLE = "# Validation"
_INTRODUCTION = f"""\
{TITLE}

This page sets nearmem's figures beside measured and published ones. `nearmem validate --markdown`
recomputes and prints it. `nearmem validate --only PART` prints one part with all its rows, and
`--update docs/validation.md` replaces that part here.

In every table, error = ours / published − 1. A *calibrated* figure was used to choose a parameter
of the machine description, so its agreement is not independent evidence."""
_LONG_TABLE, _SMALL_ERROR = 12, 0.05

Row = Mapping[str, Any]


def validate(parts: Sequence[str], setup: Setup) -> Result:
    runs = []
    with progress.task("Recomputing published figures", len(parts)) as advance:
        for part in parts:
            module = importlib.import_module(f"nearmem.sims.bench.published.{part}")
            stopwatch = Stopwatch()
            with stopwatch.running():
                figures: list[Figure] = list(module.figures(setup.machine))
            rows = [{**asdict(figure), "error": figure.error} for figure in figures]
            counters: dict[str, int | None] = {
                "figures": len(figures),
                "recomputed": sum(figure.ours is not None for figure in figures),
            }
            runs.append(
                Run(
                    name=part,
                    engine=setup.engine,
                    time_s=None,
                    counters=counters,
                    wall_s=stopwatch.total_s,
                    tables={"figures": rows},
                )
            )
            advance(1)
    config = setup.config(parts=list(parts))
    return Result(command="validate", config=config, runs=runs, verdict=_agreement(runs))


def markdown(result: Result) -> str:
    return "\n\n".join([_INTRODUCTION, *map(_section, result)]) + "\n"


def updated(page: str, result: Result) -> str:
    """`page` with the result's parts in place of its own."""
    sections = {own.partition("\n")[0]: own.strip() for own in re.split(r"\n(?=## )", page)}
    sections |= {f"## {PARTS[run.name]}": _section(run) for run in result}
    kept = filter(None, (sections.get(f"## {title}") for title in PARTS.values()))
    return "\n\n".join([_INTRODUCTION, *kept]) + "\n"


class Table(NamedTuple):
    about: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]


def tables(run: Run, *, is_short: bool = False) -> Iterator[Table]:
    """One for each source. If it `is_short`, a long table sums up its small errors in a note."""
    figures = run.tables["figures"]
    for source in dict.fromkeys(row["source"] for row in figures):
        rows: list[Row] = [row for row in figures if row["source"] == source]
        about, summary = f"Source: {source}.", list[str]()
        if all_calibrated := all(row["calibrated"] for row in rows):
            about += " All these figures are calibrated."
        if is_short and len(rows) > _LONG_TABLE and run.name != "host":
            rows, summary = _shortened(rows)
        reasons = list(dict.fromkeys(row["why"] for row in rows if row["why"]))
        header = ["figure", "measured" if run.name == "host" else "published", "ours", "error"]
        cells = [_cells(row, is_marked=not all_calibrated) for row in rows]
        notes = reasons
        if reasons and any(row["why"] != reasons[0] for row in rows):
            header, notes = [*header, "note"], [f"{n}. {why}" for n, why in enumerate(reasons, 1)]
            for own, row in zip(cells, rows, strict=True):
                own.append(str(reasons.index(row["why"]) + 1) if row["why"] else "")
        yield Table(about, header, cells, [*summary, *filter(None, ["\n".join(notes)])])


def _section(run: Run) -> str:
    paragraphs = [f"## {PARTS[run.name]}", f"This is the part `{run.name}`. {_agreement([run])}"]
    for about, header, rows, notes in tables(run, is_short=True):
        lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
        cells = ([cell.replace("|", r"\|") for cell in line] for line in lines)
        paragraphs += [about, "\n".join(f"| {' | '.join(line)} |" for line in cells), *notes]
    return "\n\n".join(paragraphs)


def _agreement(runs: Sequence[Run]) -> str:
    errors = [row["error"] for run in runs for row in run.tables["figures"]]
    if not (known := [abs(error) for error in errors if error is not None]):
        return "No figure can be recomputed here."
    tenth, fifth = (sum(error <= most for error in known) for most in (0.1, 0.2))
    text = f"Of {len(known)} figures, {'all' if tenth == len(known) else tenth} agree within 10%"
    text += f" and {fifth} within 20%." if fifth > tenth else "."
    missing = len(errors) - len(known)
    return text + f" {missing} more cannot be recomputed here." * bool(missing)


def _shortened(rows: Sequence[Row]) -> tuple[list[Row], list[str]]:
    """Keeps the first row with each note or with none, and every row whose error is not small."""
    firsts, kept, errors = {row["why"]: row for row in reversed(rows)}, [], []
    for row in rows:
        if row is firsts[row["why"]] or row["error"] is None or abs(row["error"]) > _SMALL_ERROR:
            kept.append(row)
        else:
            errors.append(abs(row["error"]))
    if len(errors) < 2:
        return list(rows), []
    return kept, [f"The other {len(errors)} figures agree within {max(errors):.1%}."]


def _cells(row: Row, *, is_marked: bool) -> list[str]:
    def amount(value: float | None) -> str:
        if value is None:
            return MISSING
        digits = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        return digits + (row["unit"] if row["unit"] in ("", "%", "×") else f" {row['unit']}")

    return [
        row["what"] + " (calibrated)" * (is_marked and row["calibrated"]),
        amount(row["theirs"]),
        amount(row["ours"]),
        MISSING if row["error"] is None else f"{row['error']:+.1%}",
    ]
