"""Parses the command line, runs the command, and turns failures into exit statuses."""

import argparse
import atexit
import gc
import importlib
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from types import ModuleType
from typing import TYPE_CHECKING, NoReturn

from nearmem.cli.output import printing, tell
from nearmem.models.errors import InputError, NearmemError
from nearmem.models.text import unknown

if TYPE_CHECKING:
    from nearmem.sims.result import Result

# A command's module is imported only when it is chosen, so that --help is quick.
COMMANDS = {
    "demo": "all three blocks and both schedulers, on built-in data",
    "plan": "what to buy for a trace: units, an expander, a card or GPUs",
    "linear": "train logistic regression or an SVM on DPUs",
    "pool": "pool a trace's embedding rows on the host, and near memory",
    "embed": "train embeddings over PCIe, under Frugal and its baselines",
    "kernel": "compile and run your own DPU program",
    "upmem": "build or run a program for UPMEM's SDK, on simulated DPUs",
    "generate": "save a generated trace",
    "machine": "print a machine description with every key explained, or measure this computer",
    "bench": "microbenchmarks",
    "validate": "every published figure beside ours",
    "sweep": "many runs, in parallel and resumable",
    "report": "an HTML page of plots and tables from saved results",
    "export": "a block's Verilog, C header, register page and testbench",
    "synth": "a block's area and Fmax in a cell library, or its bitstream for an FPGA board",
}
BENCHMARKS = {
    "dram": "the DRAM model's share of peak bandwidth",
    "pcie": "the DMA engine's throughput on a link",
    "dpu": "DPU kernels and host transfers",
    "queue": "Frugal's priority queue beside a heap",
    "read": "time and memory to read a click log",
    "speed": "cycles a second under each simulator",
}
_COMPARISONS = ("demo", "linear", "pool", "embed")
"""These set runs side by side, and so take `--sensitivity`."""
WRAPPERS = ("upmem",)
"""These run a command of the user's, which follows `--`."""
_INTERRUPTED = 130
_START_S = 2
_BLAS_THREADS = "OPENBLAS_NUM_THREADS"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # the process is ours
        _start_quickly()
    status = 0
    try:
        with printing():
            with _without_blas_threads() if argv is None else nullcontext():
                module, args = _parse(sys.argv[1:] if argv is None else argv)
            from nearmem.cli import running

            status = running.execute(module, args)
    except SystemExit as leaving:  # --help and --version
        return int(leaving.code or 0)
    except NearmemError as error:
        return _fail(str(error), error.exit_status)
    except MemoryError:
        return _fail("out of memory; try a smaller size, or --engine model --timing-only", 2)
    except KeyboardInterrupt:
        return _fail("interrupted", _INTERRUPTED)
    return status


def simulate(argv: Sequence[str], start: str = "default") -> "Result":
    """The result of a command line, without printing or saving it. `start` is `load_machine`'s."""
    from nearmem.cli import running

    module, args = _parse(argv)
    if not hasattr(module, "simulate"):
        raise InputError(f"`nearmem {argv[0]}` simulates nothing")
    args.start = start
    return running.simulate(module, args)


def _start_quickly() -> None:
    """Collecting garbage while importing, and again at exit, would be a fifth of a small run."""
    # A long run collects as usual, since its garbage may hold large arrays.
    usual = threading.Timer(_START_S, gc.set_threshold, gc.get_threshold())
    usual.daemon = True
    usual.start()
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)


@contextmanager
def _without_blas_threads() -> Iterator[None]:
    """As NumPy loads, its BLAS starts a thread for each core, which spins for 0.1 s. No run uses
    them. The variable is taken back, so that a user's command does not inherit it."""
    if _BLAS_THREADS in os.environ:
        yield
        return
    os.environ[_BLAS_THREADS] = "1"
    try:
        yield
    finally:
        del os.environ[_BLAS_THREADS]


def _fail(message: str, status: int) -> int:
    tell(f"nearmem: {message}")
    return status


def parser_for(words: Sequence[str]) -> tuple[ModuleType, argparse.ArgumentParser]:
    """`words` name a command, such as ["pool"] or ["bench", "dram"]."""
    module = importlib.import_module(".".join(["nearmem.cli", *words]))
    parser = _Parser(
        prog=" ".join(["nearmem", *words]),
        description=module.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # a later release's new option must not make a script ambiguous
    )
    module.add_arguments(parser)
    if hasattr(module, "simulate"):
        from nearmem.cli.options import add_common_options

        engines = getattr(module, "ENGINES", ("rtl", "model", "board"))
        machine = getattr(module, "MACHINE", None)
        add_common_options(parser, engines, machine, compares=words[0] in _COMPARISONS)
    if words[0] in WRAPPERS:
        parser.usage = "%(prog)s [options] -- COMMAND…"
    return module, parser


def _parse(argv: Sequence[str]) -> tuple[ModuleType, argparse.Namespace]:
    words = [_choose("nearmem", COMMANDS, argv)]
    if words == ["bench"]:
        words.append(_choose("nearmem bench", BENCHMARKS, argv[1:]))
    module, parser = parser_for(words)
    own, command = list(argv[len(words) :]), []
    if words[0] in WRAPPERS and "--" in own:
        own, command = own[: own.index("--")], own[own.index("--") + 1 :]
    args, strays = parser.parse_known_args(own)
    if flags := [word for word in strays if word.startswith("--")]:
        raise unknown("option", flags[0].partition("=")[0], parser._option_string_actions)
    if words[0] in WRAPPERS:
        if not command:
            parser.error(f"expected a command after --, as in `{parser.prog} -- make`")
        args.command = command
    if strays:
        parser.error(f"unexpected argument {strays[0]!r}")
    return module, args


def _choose(prog: str, choices: dict[str, str], argv: Sequence[str]) -> str:
    word = argv[0] if argv else "--help"
    if word.lower() in choices:
        return word.lower()
    if word == "--version":
        from importlib import metadata

        print(f"nearmem {metadata.version('nearmem')}")
    elif word in ("-h", "--help", "help"):
        print(f"usage: {prog} COMMAND [options]\n")
        print("\n".join(f"  {name:<10}{job}" for name, job in choices.items()))
        print(f"\n`{prog} COMMAND --help` lists a command's options.")
    else:
        raise unknown("command", word, choices)
    raise SystemExit(0)
