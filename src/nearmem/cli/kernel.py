"""Compile a C program for the DPU, run it once, and show its output and its profile.

Every tasklet of every DPU runs `main`. NAME is a global variable of the program.

  nearmem kernel my.c --dpus 4 --scatter input=x.npy --broadcast count=1024 --gather sum
"""

import shlex
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from nearmem.cli.console import show_result
from nearmem.cli.flags import add_flags, reader
from nearmem.host_driver.blocks.dpu import compiler
from nearmem.host_driver.blocks.dpu.api import MAX_DPUS
from nearmem.host_driver.data.arrays import read_npy
from nearmem.host_driver.data.source import load
from nearmem.models.settings import built, one_of, whole
from nearmem.models.text import printable
from nearmem.sims.experiments.kernel.run import OUTPUT, run_kernel
from nearmem.sims.experiments.kernel.settings import KernelJob
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup

ENGINES = ("rtl", "board")
_TYPES = (*(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)), "float32", "float64")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", type=Path, nargs="+", metavar="FILE.c", help="C or assembly, or one ELF file")
    add_flags(parser, KernelJob)
    add("--only", type=_dpus, metavar="0,2-5", help="the DPUs that take part (default: all)")
    for flags, kind, form, job in (
        (("-D", "--define"), _macro, "MACRO[=VALUE]", "for the C preprocessor"),
        (("-I", "--include"), Path, "DIR", "a folder of headers"),
        (
            ("--cflags",),
            shlex.split,
            "FLAGS",
            "more for the compiler, as in --cflags='-O3 -Werror'",
        ),
        (("--scatter",), _assignment, "NAME=FILE.npy", "split an array's first axis over the DPUs"),
        (("--broadcast",), _assignment, "NAME=FILE.npy|NUMBER", "give every DPU the same"),
        (
            ("--gather",),
            _wanted,
            "NAME[:TYPE[:COUNT,…]]",
            "read a variable, with one count or one for each DPU; --out saves it",
        ),
    ):
        add(*flags, type=kind, action="append", default=[], metavar=form, help=job)


def simulate(args: Namespace, setup: Setup) -> Result:
    job = replace(
        _job(args),
        scatter={name: _array(path) for name, path in args.scatter},
        broadcast={name: _number_or_array(text) for name, text in args.broadcast},
    )
    return run_kernel(job, setup)


def files_read(args: Namespace, setup: Setup) -> list[Path]:
    """The sources and headers that a sweep's point depends on."""
    return compiler.files_read(args.sources, setup.machine.dpu, **_job(args).compiler_options)


def _job(args: Namespace) -> KernelJob:
    return built(
        KernelJob,
        args,
        sources=args.sources,
        defines=dict(args.define),
        include=args.include,
        flags=[flag for flags in args.cflags for flag in flags],
        only=args.only,
        gather=dict(args.gather),
    )


def show(result: Result, args: Namespace) -> None:
    (run,) = result.runs
    if run.not_run:
        return
    for printed in run.tables[OUTPUT]:
        prefix = f"[DPU {printed['dpu']}] " * (args.dpus > 1)
        print(
            "".join(f"{prefix}{line}\n" for line in printable(printed["text"]).splitlines()), end=""
        )
    if run.tables[OUTPUT]:
        print()
    show_result(replace(result, runs=[replace(run, tables={**run.tables, OUTPUT: []})]))


def _macro(text: str) -> tuple[str, str]:
    name, is_given, value = text.partition("=")
    if not name.isidentifier():
        raise ArgumentTypeError(f"expected MACRO or MACRO=VALUE, not {text!r}")
    return name, value if is_given else "1"


def _assignment(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not (name and value):
        raise ArgumentTypeError(f"expected a variable's name, `=` and its value, not {text!r}")
    return name, value


def _wanted(text: str) -> tuple[str, tuple[str | None, int | list[int] | None]]:
    name, *rest = text.split(":", 2)
    dtype = reader("type", one_of(_TYPES))(rest[0]) if rest else None
    if not rest[1:]:
        return name, (dtype, None)
    if "," in rest[1]:
        return name, (dtype, list(map(reader("count", whole(least=0)), rest[1].split(","))))
    return name, (dtype, reader("count", whole())(rest[1]))


def _dpus(text: str) -> list[int]:
    read = reader("DPU", whole(least=0))
    spans = [[read(end) for end in span.split("-", 1)] for span in text.split(",")]
    if any(not span[0] <= span[-1] < MAX_DPUS for span in spans):
        raise ArgumentTypeError(f"expected DPUs such as 0,2-5, not {text!r}")
    return [dpu for span in spans for dpu in range(span[0], span[-1] + 1)]


def _number_or_array(text: str) -> int | float | NDArray[Any]:
    with suppress(ValueError):
        return int(text, 0 if text.lower().lstrip("+-").startswith("0x") else 10)
    with suppress(ValueError):
        return float(text)
    return _array(text)


def _array(path: str) -> NDArray[Any]:
    return read_npy(load(path)).arrays["array"]
