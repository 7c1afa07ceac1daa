"""Every published figure beside ours."""

import importlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from nearmem.host_driver import progress
from nearmem.sims.bench.published.figure import Figure
from nearmem.sims.report.quantities import MISSING
from nearmem.sims.result import Result, Run
from nearmem.sims.setup import Setup, Stopwatch

# Each is a module of `published`.
PARTS = {
    "dpu": "The DPU against UPMEM's hardware",
    "linear": "Training on DPUs against PIM-Opt",
    "dram": "The DRAM model against DRAMsim3",
    "server": "The host's memory against a real server",
    "pool": "Pooling against published designs",
    "pcie": "The DMA engine against PCIe models and measurements",
    "frugal": "Embedding training against Frugal",
}
_INTRODUCTION = """\
# Validation

This page is the output of `nearmem validate --markdown`, which recomputes each of our figures.
The error is ours over theirs, less one. A *calibrated* point was used to choose a parameter of
the machine description, so agreement there is no independent evidence. A number in the last
column refers to a note under the table."""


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
    errors = [row["error"] for run in runs for row in run.tables["figures"]]
    known = [error for error in errors if error is not None]
    verdict = (
        f"Of {len(errors)} published figures, {len(known)} are recomputed here, "
        f"and {sum(abs(error) <= 0.1 for error in known)} of those agree within 10%."
    )
    config = setup.config(parts=list(parts))
    return Result(command="validate", config=config, runs=runs, verdict=verdict)


def markdown(result: Result) -> str:
    paragraphs = [_INTRODUCTION, result.verdict]
    for run in result:
        paragraphs.append(f"## {PARTS[run.name]}")
        for source, rows, notes in by_source(run):
            lines = [HEADER, ["---", *["--:"] * 3, "---", "---"], *rows]
            cells = ([cell.replace("|", r"\|") for cell in line] for line in lines)
            paragraphs += [source, "\n".join(f"| {' | '.join(line)} |" for line in cells)]
            paragraphs += ["\n".join(notes)] * bool(notes)
    return "\n\n".join(paragraphs) + "\n"


HEADER = ["figure", "theirs", "ours", "error", "calibrated", "note"]


def by_source(run: Run) -> Iterator[tuple[str, list[list[str]], list[str]]]:
    """For each source: a line about it, its rows under `HEADER`, and their numbered notes."""
    figures = run.tables["figures"]
    for source in dict.fromkeys(row["source"] for row in figures):
        rows = [row for row in figures if row["source"] == source]
        reasons = list(dict.fromkeys(row["why"] for row in rows if row["why"]))
        notes = [f"{number}. {why}" for number, why in enumerate(reasons, 1)]
        yield f"Source: {source}.", [_cells(row, reasons) for row in rows], notes


def _cells(row: Mapping[str, Any], reasons: list[str]) -> list[str]:
    def amount(value: float | None) -> str:
        if value is None:
            return MISSING
        digits = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        return digits + (row["unit"] if row["unit"] in ("", "%", "×") else f" {row['unit']}")

    return [
        row["what"],
        amount(row["theirs"]),
        amount(row["ours"]),
        MISSING if row["error"] is None else f"{row['error']:+.1%}",
        "yes" if row["calibrated"] else "no",
        str(reasons.index(row["why"]) + 1) if row["why"] else "",
    ]
