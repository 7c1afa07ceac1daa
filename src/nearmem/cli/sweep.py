"""Run a command over a grid of options and machine keys, in parallel.

Each point is saved as it ends. The same command runs only the points that are missing, or failed.

    command = "pool"
    input = "zipf:alpha=0,rows=1e6,tables=8,bag={bag}"

    [options]
    engine = "model"

    [grid]
    bag = [1, 8, 80]         # goes where {bag} stands
    ranks = [2, 8]           # an option
    pool.lanes = [8, 16]     # a machine key

For `upmem`, each point builds and runs a program in its own copy of a folder:

    command = "upmem"
    folder = "VA"
    build = "make NR_DPUS=4"
    program = "bin/host_code -i 65536"
    grid.dpu.clock_mhz = [350, 450]
"""

import json
from argparse import ArgumentParser, Namespace, _AppendAction
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType

from nearmem.cli import main
from nearmem.cli.console import show_table, show_text
from nearmem.cli.flags import reader
from nearmem.cli.options import setup_from
from nearmem.cli.output import printing
from nearmem.host_driver import progress
from nearmem.models.errors import InputError, NearmemError
from nearmem.models.settings import whole
from nearmem.models.text import unknown
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup
from nearmem.sims.sweep.spec import BUILD, FORMAT, PROGRAM_KEYS, STARTS, Point, Spec, read_spec


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("spec", type=Path, metavar="SPEC.toml")
    add("--out", type=Path, required=True, metavar="DIR", help="for the JSON, CSV and report")
    add("--json", action="store_true", help="print sweep.json, and nothing else")
    add("--resume", action="store_true", help="changes nothing: a sweep always resumes")
    place, count = parser.add_mutually_exclusive_group().add_argument, reader("workers", whole())
    place("--workers", type=count, metavar="N", help="local processes (default: one a core)")
    place("--scheduler", metavar="ADDRESS", help="an existing Dask cluster, as tcp://HOST:PORT")
    add("--shared-disk", action="store_true", help="workers see the input files: do not send them")


def run(args: Namespace) -> None:
    spec = _read_spec(args.spec)

    from nearmem.sims.report import PAGE, sweeps
    from nearmem.sims.sweep.folder import as_begun
    from nearmem.sims.sweep.running import Cluster, Command, run_sweep

    cluster = Cluster(args.scheduler, args.workers, args.shared_disk)
    stated, spec = spec.format, as_begun(spec, args.out)
    points = _Points(spec.command, start := STARTS[spec.format])
    simulate = _simulate_program if spec.command in main.WRAPPERS else main.simulate
    command = Command(partial(simulate, start=start), points.parse, points.files_read)
    if min(stated, spec.format) < FORMAT:
        cause = f"{args.spec} has" if stated == spec.format else f"The sweep in {args.out} has"
        origin = f"{start}, the earlier default" if spec.format < FORMAT else "today's default"
        progress.note(f"{cause} format {spec.format}, so its machines start from {origin}.")
    if spec.command in main.WRAPPERS:
        _warn_of_one_binary(spec, points)
    document, failures = run_sweep(spec, args.out, cluster, command)
    with printing():
        if args.json:
            print(json.dumps(document, indent=1))
        else:
            view = sweeps.Sweep(document)
            for table in view.tables():
                show_table(table)
            show_text(view.verdict())
            for remark in view.remarks():
                show_text(f"Note: {remark}")
    progress.note(f"Saved sweep.json and sweep.csv in {args.out}; open {args.out / PAGE}")
    if failures:
        worst = min(failures, key=lambda failure: failure.exit_status)
        kind = InputError if worst.exit_status == InputError.exit_status else NearmemError
        raise kind(f"{len(failures)} of {len(document['points'])} points failed: {worst.error}")


def _read_spec(path: Path) -> Spec:
    spec = read_spec(path, _options_of)
    actions = _parser_for(spec.command.split())[1]._option_string_actions.items()
    return replace(spec, repeated=[flag[2:] for flag, a in actions if isinstance(a, _AppendAction)])


def _options_of(command: str) -> list[str]:
    commands = [*main.COMMANDS, *(f"bench {name}" for name in main.BENCHMARKS)]
    commands.remove("bench")
    if command not in commands:
        raise unknown("command", command, commands)
    module, parser = _parser_for(command.split())
    if not hasattr(module, "simulate"):
        raise InputError(f"`nearmem {command}` simulates nothing")
    return [flag[2:] for flag in parser._option_string_actions if flag.startswith("--")]


def _parser_for(words: Sequence[str]) -> tuple[ModuleType, ArgumentParser]:
    module, parser = main.parser_for(words)
    for key in PROGRAM_KEYS * (words[0] in main.WRAPPERS):
        parser.add_argument(f"--{key}", required=key != BUILD)
    return module, parser


def _simulate_program(argv: Sequence[str], start: str) -> Result:
    from nearmem.sims.sweep.programs import run_in_copy

    module, parser = _parser_for(argv[:1])
    args = parser.parse_args(argv[1:], Namespace(start=start))
    job = module.job_of(args)
    return run_in_copy(Path(args.folder), args.build, args.program, job, setup_from(args))


def _warn_of_one_binary(spec: Spec, points: "_Points") -> None:
    """A binary for a lesser DPU runs on a better one, but gains nothing from it."""
    from nearmem.host_driver.blocks.dpu.toolchain import Toolchain

    targets = set()
    for point in spec.points():
        with suppress(NearmemError):
            if not point.text_of(BUILD):
                config = points.parse(point, {})[1].machine.dpu
                targets.add(tuple(Toolchain(config, 1, 16).constants.values()))
    if len(targets) > 1:
        progress.note(
            "These points differ in what the compiler builds for, but all run the binary that is "
            'there. A line such as build = "make" builds it again for each.'
        )


class _Points:
    """Reads the points' command lines without running them."""

    def __init__(self, command: str, start: str) -> None:
        self._words, self._start = command.split(), start
        self._module, self._parser = _parser_for(self._words)

    def parse(self, point: Point, places: Mapping[str, str]) -> tuple[Namespace, Setup]:
        words = point.argv(places)[len(self._words) :]
        args = self._parser.parse_args(words, Namespace(start=self._start))
        return args, setup_from(args)

    def files_read(self, point: Point, places: Mapping[str, str]) -> list[Path]:
        if not hasattr(self._module, "files_read"):
            return []
        try:
            return list(self._module.files_read(*self.parse(point, places)))
        except NearmemError:
            return []  # the point fails in the same way when it runs, and that is recorded
