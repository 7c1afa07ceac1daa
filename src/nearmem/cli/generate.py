"""Save a generated trace as .npz, to inspect it or to use it elsewhere."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from nearmem.cli.flags import add_flag
from nearmem.models.errors import InputError
from nearmem.models.settings import Setting, whole


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "spec",
        metavar="SPEC",
        help="zipf:alpha=0.9,rows=1e7,tables=8,bags=512,bag=80 or mlperf:alpha=0,rows=1e6",
    )
    parser.add_argument("file", metavar="FILE.npz", type=Path)
    add_flag(parser, "seed", Setting(0, whole("SEED", least=0), "as in the other commands"))
    parser.add_argument("--force", action="store_true", help="replace a file that differs")


def run(args: Namespace) -> None:
    from nearmem.host_driver.data import parse_generator, write_trace

    trace = parse_generator(args.spec, args.seed).trace()
    if args.file.exists() and not args.force and not _holds(args.file, trace):
        raise InputError(f"{args.file} holds something else; choose another name, or say --force")
    write_trace(args.file, trace)
    lookups = sum(len(table.indices) for table in trace.tables)
    print(f"Wrote {args.file}: {lookups:,} look-ups; {trace.description}")


def _holds(path: Path, trace: object) -> bool:
    from nearmem.host_driver import progress
    from nearmem.host_driver.data import read_trace
    from nearmem.host_driver.data.types import fingerprint

    try:
        with progress.listening(progress.Listener()):
            return fingerprint(read_trace(path)) == fingerprint(trace)
    except InputError:
        return False
